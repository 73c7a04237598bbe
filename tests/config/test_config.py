import copy

import pytest

from tests.helpers import ROOT
from wavejax import InputError, models, tasks
from wavejax.config import (
    apply_overrides,
    base_config,
    build_model,
    flatten_config,
    list_unused_keys,
    load_config,
    resolve_config,
)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("augment.flip", "false", False),
        ("train.learning_rate", "1", 1.0),
        ("train.weight_decay", "1e-3", 0.001),
        ("train.milestones", "(30, 60)", (30, 60)),
        ("train.milestones", "5", (5,)),
        ("train.no_decay", "bias,gains_*", ("bias", "gains_*")),
        ("train.no_decay", "", ()),
        ("model.swap", "12", "12"),
        ("model.pool", "None", None),
        ("data.size", "None", None),
    ],
)
def test_text_is_read_as_the_fields_type(key, text, value):
    actual = flatten_config(apply_overrides(base_config(), {key: text}))[key]
    assert (actual, type(actual)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("model.pol", "max", "Did you mean 'model.pool'"),
        ("epochs", "3", "train.epochs"),
        ("train.epochs", "2.5", "an integer"),
        ("train.epochs", "None", "an integer"),
        ("train.epochs", "0", "at least 1"),
        ("augment.flip", "maybe", "true or false"),
        ("train.learning_rate", "nan", "a number"),
        ("train.learning_rate", "1e999", "finite"),
        ("train.milestones", "a,b", "a number"),
        ("train.schedule", "cosine", "constant, step, one_cycle"),
        ("train.schedule", "step", "needs train.milestones"),
        ("data.test_fraction", "0", "above 0"),
        ("model.pool", "lift+", "Unknown pool ''"),
        ("model.dropout", "1", "at most 0.99"),
        ("task.name", "clasification", "Did you mean 'classification'"),
        ("model.wavelet", "bd2", "haar"),
    ],
)
def test_bad_values_are_named(key, text, message):
    with pytest.raises(InputError, match=message):
        resolve_config(apply_overrides(base_config(), {key: text}))


def test_a_typo_in_a_config_file_is_named_with_its_line(tmp_path):
    lines = ["from wavejax.config import base_config", "def get_config():", "    c = base_config()"]
    (tmp_path / "mine.py").write_text("\n".join([*lines, "    c.train.epoch = 3", "    return c"]))
    with pytest.raises(InputError, match=r"mine\.py, line 4.*'epoch'.*'epochs'"):
        load_config(tmp_path / "mine.py")


def test_the_docs_describe_every_field():
    page = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("config.md", "data.md"))
    assert [key for key in flatten_config(base_config()) if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("changes", "refused"),
    [
        ({"train.milestones": "5"}, "train.milestones"),
        ({"train.decay_factor": 0.5}, "train.decay_factor"),
        ({"train.loss": "svm", "train.label_smoothing": 0.1}, "train.label_smoothing"),
        ({"data.patch_size": 32}, "data.patch_size"),
        ({"data.fold": 1}, "data.fold"),
        ({"augment.test_time": True}, "augment.test_time"),
        ({"train.head_learning_rate": 1}, "train.head_learning_rate"),
        ({"model.name": "pixels", "model.copies": 5}, "model.copies"),
        ({"svm.c": 2}, "svm.c"),
        ({"svm.gamma": 2}, "svm.gamma"),
        ({"train.optimizer": "adamw", "train.nesterov": True}, "train.nesterov"),
        ({"train.steps": 10, "train.epochs": 3}, "train.epochs"),
        ({"model.pool": "max", "model.wavelet": "db2"}, "model.wavelet"),
        ({"model.name": "rbf_svm", "train.learning_rate": 0.1}, "train.learning_rate"),
        ({"model.name": "resnet18", "data.pixel_divisor": 255}, "data.pixel_divisor"),
    ],
)
def test_a_setting_with_no_effect_is_refused(changes, refused):
    with pytest.raises(InputError, match=rf"^{refused}=.* has no effect"):
        resolve_config(apply_overrides(base_config(), changes))


def test_a_setting_that_a_later_layer_disables_is_reset():
    config = resolve_config(load_config("cifar10_liftmax_tuned", {"model.name": "resnet"}))
    assert ("norm" in config.model, config.model.pool) == (False, "lift+max")
    config = resolve_config(load_config("cifar10_liftmax_tuned", {"train.loss": "svm"}))
    assert config.train.label_smoothing == 0
    in_steps = apply_overrides(base_config(), {"train.steps": 500})
    assert resolve_config(apply_overrides(in_steps, {"train.epochs": 20})).train.steps is None
    assert resolve_config(apply_overrides(in_steps, {"seed": 1})).train.steps == 500
    with pytest.raises(InputError, match=r"resnet has no setting model\.norm"):
        resolve_config(
            load_config("cifar10_liftmax", {"model.name": "resnet", "model.norm": "batch"})
        )


def test_a_new_field_of_a_class_is_a_setting_and_its_default_is_stored(monkeypatch):
    class Deeper(models.MODELS["resnet"]):
        blocks: int = 2

    monkeypatch.setitem(models.MODELS, "deeper", Deeper)
    assert resolve_config(load_config("digits_liftmax", {"model.name": "deeper"})).model.blocks == 2
    config = resolve_config(
        load_config("digits_liftmax", {"model.name": "deeper", "model.blocks": "5"})
    )
    assert build_model(config.model, 10).blocks == 5


def test_a_copy_keeps_its_layers_and_an_assignment_is_a_new_one():
    original = load_config("cifar10_liftmax_tuned")
    config = copy.deepcopy(original)
    config.train.loss = "svm"
    assert resolve_config(config).train.label_smoothing == 0
    assert (original.train.loss, original.train.label_smoothing) == ("softmax", 0.1)
    config.train.label_smoothing = 0.2
    with pytest.raises(InputError, match=r"label_smoothing=0\.2 has no effect with train\.loss"):
        resolve_config(config)


def test_classification_settings_do_not_apply_to_a_registered_task(monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "regression", tasks.Task)
    config = load_config("images_liftmax", {"task.name": "regression"})
    resolved = resolve_config(config)
    assert (resolved.train.class_weights, resolved.augment.flip) == ("none", True)
    with pytest.raises(InputError, match=r"unless task\.name=classification"):
        resolve_config(apply_overrides(config, {"train.loss": "svm"}))
    with pytest.raises(InputError, match="pixels is a model for classification"):
        resolve_config(apply_overrides(config, {"model.name": "pixels"}))


def test_unused_keys_are_listed_without_executing_the_model_file():
    values = flatten_config(resolve_config(load_config("images_scattering", {"data.path": "a"})))
    unused = list_unused_keys(values)
    assert {"data.name", "train.optimizer", "train.epochs", "svm.c", "task.loss"} <= unused
    assert not {"model.name", "train.class_weights", "augment.shift", "data.max_size"} & unused
    unused = list_unused_keys(values | {"model.file": "missing.py", "model.depth": 2})
    assert ("model.name" in unused, "train.optimizer" in unused) == (True, False)
