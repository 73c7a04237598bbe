import jax
import numpy as np
import pytest

from tests.helpers import make_stripes, mark_slow_cases, start_command, wait_for_process
from wavejax import InputError
from wavejax.cli import main
from wavejax.config import MODELS, build_model, is_network, load_config, resolve_config
from wavejax.data import Preprocessing
from wavejax.models import restoration
from wavejax.training import Run, export, load
from wavejax.training.model_functions import init_variables

WITH_JAX_ALONE = """
import sys
sys.modules.update(wavejax=None, flax=None)
import jax, numpy
model = jax.export.deserialize(bytearray(open("model.jax", "rb").read()))
numpy.savez("scores.npz", *(model.call(numpy.load("pixels.npy")[:n]) for n in (1, 5)))
"""


def test_the_file_scores_any_batch_with_jax_alone(finished, tmp_path, capsys):
    pixels = make_stripes(5)[0]
    np.save(tmp_path / "pixels.npy", pixels)
    assert main(["export", str(finished), str(tmp_path / "model.jax")]) == 0
    assert "takes uint8 pixels of shape (N, 12, 12, 1)" in capsys.readouterr().out
    wait_for_process(start_command(program=("-c", WITH_JAX_ALONE), cwd=tmp_path))
    run = load(finished)
    for scores in np.load(tmp_path / "scores.npz").values():
        np.testing.assert_allclose(scores, run.scores(pixels[: len(scores)]), atol=1e-5)
    with pytest.raises(InputError, match="exists already"):
        export(run, tmp_path / "model.jax")


NETWORKS = [
    name for name in MODELS if is_network({"name": name}) and name not in restoration.MODELS
]


@pytest.mark.parametrize("name", mark_slow_cases(NETWORKS, "hybrid_kdef"))
def test_every_network_exports_for_images_of_more_than_8_bits(name, tmp_path):
    random_weights = {"model.pretrained": ""} if name.startswith(("resnet18", "resnet50")) else {}
    fields = {"model.name": name, "model.width": 0.1, **random_weights}
    config, shape = resolve_config(load_config("kdef_liftmax", fields)), (128, 128, 3)
    model = build_model(config.model, 3)
    preprocessing = Preprocessing(shape, (2000.0,) * 3, (1000.0,) * 3, (0.0, 4095.0))
    variables = jax.jit(lambda: init_variables(model, shape))()
    run = Run(config, model, variables, preprocessing, ("a", "b", "c"))
    export(run, tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    pixels = np.random.RandomState(0).uniform(0, 4095, (3, *shape)).astype(np.float32)
    np.testing.assert_allclose(exported.call(pixels), run.scores(pixels), atol=1e-4)
