"""`train.init_from`, and pretrained weights."""

import logging

import chex
import numpy as np
import pytest

from tests.helpers import make_tiny_config, write_npz
from tests.models.resnet_weights import write_seeded_weights
from wavejax import InputError
from wavejax.config import apply_overrides, base_config
from wavejax.models import imagenet
from wavejax.training import load, train

pytestmark = pytest.mark.usefixtures("no_plots")


def make_frozen_config(data, source, **changes):
    """A config whose weights keep their initial values."""
    return make_tiny_config(
        data, train__init_from=source, train__learning_rate=0, train__epochs=1, **changes
    )


def test_all_weights_are_copied_for_the_same_classes(finished, data, tmp_path):
    train(make_frozen_config(data, finished), tmp_path)
    chex.assert_trees_all_equal(*(load(f).variables["params"] for f in (finished, tmp_path)))


def test_other_classes_get_a_new_head_and_the_source_normalisation(finished, tmp_path, caplog):
    other = write_npz(tmp_path / "two.npz", classes=2)
    np.savez(other, **{k: v // 2 if v.ndim > 1 else v for k, v in np.load(other).items()})
    with caplog.at_level(logging.INFO, "wavejax"):
        train(make_frozen_config(other, finished), tmp_path / "run")
    assert "Not copied, because the classes differ: head/bias, head/kernel" in caplog.text
    old, new = load(finished), load(tmp_path / "run")
    chex.assert_trees_all_equal(*(run.variables["params"]["Conv_0"] for run in (old, new)))
    assert new.variables["params"]["head"]["bias"].tolist() == [0, 0]
    assert new.preprocessing.mean == old.preprocessing.mean


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data__split_seed": 1}, r"trained on \d+ of this run's 6 validation images"),
        ({"model__width": 2}, "no layer of .* fits"),
        ({"data__pixel_divisor": 255}, "expect pixels divided by"),
    ],
)
def test_an_invalid_source_run_is_refused(changes, message, finished, data, tmp_path):
    with pytest.raises(InputError, match=message):
        train(make_frozen_config(data, finished, **changes), tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.full
def test_a_frozen_backbone_keeps_its_weights_and_loads_without_their_file(data, tmp_path):
    weights = write_seeded_weights(tmp_path / "weights.safetensors")
    fields = {"model.name": "resnet18", "model.pretrained": weights, "model.frozen": True}
    fields |= {"data.path": data, "train.steps": 2, "train.batch_size": 4}
    train(apply_overrides(base_config(), fields), tmp_path / "run")
    _, expected = imagenet.load(str(weights))
    weights.unlink()
    run = load(tmp_path / "run")
    assert run.variables["params"].pop("head")["bias"].any()
    del expected["params"]["head"]
    chex.assert_trees_all_equal(run.variables, expected)
    assert run.preprocessing.mean == pytest.approx([123.675, 116.28, 103.53])


def test_missing_weights_are_reported_before_the_data_is_read(tmp_path):
    fields = {"model.name": "resnet18", "model.pretrained": tmp_path / "missing.safetensors"}
    with pytest.raises(InputError, match=r"missing\.safetensors"):
        train(apply_overrides(base_config(), {**fields, "data.path": "nowhere"}), tmp_path / "run")
