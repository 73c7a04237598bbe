"""The networks of release 0.1 with seeded variables."""

import math
import zlib
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from wavejax import config as configs

REFERENCES = Path(__file__).parents[1] / "fixtures" / "models.json"
NARROW = {"width": 1 / 16}
CASES = {
    "hybrid_mnist": NARROW,
    "hybrid_cifar10": NARROW | {"pool": "learned+select", "wavelet": "db2", "norm": "batch"},
    "hybrid_svhn": NARROW | {"pool": "lift2"},
    "hybrid_kdef": NARROW,
    "resnet": {"widths": (2, 4), "pool": "blur"},
    "scatnet_a": NARROW,
    "scatnet_b": NARROW,
    "scatnet_c": NARROW,
    "scatnet_d": NARROW,
    "vgg": NARROW | {"swap": "AC", "mixing": "smooth"},
    "small_conv": {},
    "small_invariant": {"mixing": "dct"},
    "gain": NARROW | {"swap": "2", "levels": 2, "activation": "magnitude_relu"},
    "ckm": {},
    "convmlp": {"width": 1 / 4},
}


def compute_shapes_and_outputs(name):
    model = configs.build_model({"name": name, **CASES[name]}, 3)
    x = np.random.RandomState(0).normal(size=(2, 21, 18, 2)).astype(np.float32)
    leaves = traverse_util.flatten_dict(jax.eval_shape(model.init, jax.random.key(0), x), sep="/")
    variables = {path: _make_seeded_values(path, leaf.shape) for path, leaf in leaves.items()}
    outputs = jax.jit(model.apply)(traverse_util.unflatten_dict(variables, sep="/"), x)
    return {path: list(leaf.shape) for path, leaf in leaves.items()}, outputs.tolist()


def _make_seeded_values(path, shape):
    """Returns values at scales that let the images, and not only the biases, reach the outputs."""
    values = np.random.RandomState(zlib.crc32(path.encode())).uniform(-1, 1, shape)
    if len(shape) > 1:
        return np.float32(values * math.sqrt(6 / math.prod(shape[:-1])))
    return np.float32(0.1 * values + path.endswith(("scale", "var")))
