"""A trained model as one file that JAX alone can load."""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

from wavejax.errors import InputError
from wavejax.files import parse_local_path, write_atomically
from wavejax.training.trained_model import Run

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


def export(run: Run, file: str | Path) -> None:
    """Writes a run's weights and preprocessing in the format of `jax.export`.

    `jax.export.deserialize(bytearray(content)).call(pixels)` then gives `run.scores(pixels)`, for
    `(N, H, W, C)` pixels with any `N`. Their dtype is `run.pixel_dtype`.

    Args:
      run: From `wavejax.training.load`.
      file: Where to write. It must not exist.

    Raises:
      InputError: If the file exists, or its directory does not.
    """
    path = check_new_file(file)
    variables = jax.device_get(run.variables)

    def compute_scores(pixels: Array) -> Array:
        weights = jax.tree.map(jnp.asarray, variables)
        return run.task.compute_scores(run.apply(weights, pixels).astype(jnp.float32))

    def compute_scores_per_image(pixels: Array) -> Array:
        return jax.vmap(lambda image: compute_scores(image[None])[0])(pixels)

    shape = (
        *jax.export.symbolic_shape("batch"),
        *run.task.get_inference_shape(run.preprocessing.shape),
    )
    pixels = jax.ShapeDtypeStruct(shape, run.pixel_dtype)
    try:
        exported = jax.export.export(jax.jit(compute_scores), platforms=PLATFORMS)(pixels)
    except TypeError, jax.errors.InconclusiveDimensionOperation:
        # A model that calls len(x) needs a batch of a known size, which vmap gives it.
        exported = jax.export.export(jax.jit(compute_scores_per_image), platforms=PLATFORMS)(pixels)
    write_atomically(path, bytes(exported.serialize()))


def check_new_file(file: str | Path) -> Path:
    """Returns the path, or raises `InputError` if it exists or its directory does not."""
    path = parse_local_path(file)
    if path.exists():
        raise InputError(f"{path} exists already. Remove it, or pass another name.")
    if not path.parent.is_dir():
        raise InputError(f"The directory {path.parent} does not exist.")
    return path
