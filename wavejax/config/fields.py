"""Every field of the base config, by dotted key. A model's class declares its own settings."""

from typing import Any, Literal

from wavejax.closed_form import CrossValidated, FixedModel, RbfSvm
from wavejax.config.model_fields import is_trainable
from wavejax.config.schema import (
    MODEL_CLASS,
    MODEL_KEYS,
    Condition,
    Field,
    Values,
    add_conditions,
    exclude_value,
    require_any,
    require_model,
    require_unset,
    require_value,
)
from wavejax.data.settings import MAX_SIDE, SOURCE_DEPENDENT_DEFAULTS, parse_image_size
from wavejax.errors import InputError
from wavejax.ranges import POSITIVE, Range

MAX_FOLDS = 1000

_DEFAULTS = SOURCE_DEPENDENT_DEFAULTS  # The data package refuses these if a source ignores them.
_DISTORTION_KEYS = ("augment.scale", "augment.rotation", "augment.color", "augment.erase")

RANDOM_AUGMENTATION = require_any("augment.shift", *_DISTORTION_KEYS)
"""The condition of a closed-form model's `model.copies`."""

_CLASSIFICATION = require_value("task.name", "classification")
_RESTORATION = require_value("task.name", "restoration")
_NOT_RESTORATION = exclude_value("task.name", "restoration")
_NAMED_SET = (require_unset("data.path", "ignore"),)
_AUTO_SIZE = (require_value("data.size", "auto", "ignore"),)
_STEP_SCHEDULE = (require_value("train.schedule", "step"),)
_NORMALIZED_MUON = (require_value("train.optimizer", "normalized_muon"),)
_GRADIENT_DESCENT = require_model(
    is_trainable, "on {model}, which is not trained by gradient descent"
)
_RBF_SVM = require_model(lambda model: issubclass(model, RbfSvm), "unless model.name=rbf_svm")
_NOT_RBF_SVM = require_model(lambda model: not issubclass(model, RbfSvm), "on {model}")
_NOT_STANDARDIZED = require_model(
    lambda model: not issubclass(model, CrossValidated),
    "on {model}, which standardises its own features",
)
_NOT_PRETRAINED = Condition(
    ("model.pretrained", *MODEL_KEYS),
    lambda values: not values.get("model.pretrained"),
    "with pretrained weights, which have their own normalisation",
)
_HAS_COPIES = Condition(
    ("model.copies", *MODEL_KEYS),
    lambda values: _GRADIENT_DESCENT.is_met(values) or values.get("model.copies"),
    "with model.copies=0",
)
_SVM_OBJECTIVE = Condition(
    ("train.loss", *MODEL_KEYS),
    lambda values: (
        _RBF_SVM.is_met(values)
        or (_GRADIENT_DESCENT.is_met(values) and values["train.loss"] == "svm")
    ),
    "unless model.name=rbf_svm, or a network has train.loss=svm",
)


def _parse_size(value: Any) -> int | str | None:
    """Returns the canonical form of a `data.size`: a side, `"HxW"`, `"auto"` or `None`."""
    if sides := parse_image_size(value):
        return sides[0] if sides[0] == sides[1] else f"{sides[0]}x{sides[1]}"
    return "auto" if value == "auto" else None


_COMMON_FIELDS = {
    "seed": Field(int, 0, Range(0, 2**31 - 1)),
    "task.name": Field(str, "classification"),  # Its choices are the registered tasks.
    "task.noise_sigma": Field(
        float | tuple[float, float] | None,
        None,
        Range(0, 255, excludes_minimum=True),
        (_RESTORATION, require_unset("data.target_path")),
    ),
    "task.loss": Field(Literal["l2", "l1", "wavelet"], "l2", conditions=(_RESTORATION,)),
    "model.name": Field(str, "hybrid_cifar10"),
    "model.file": Field(str, None, path="fingerprinted"),
    "data.path": Field(str, "", path="fingerprinted"),
    "data.group_pattern": Field(str, _DEFAULTS["group_pattern"]),
    "data.channels": Field(int | None, None),
    "data.validation_fraction": Field(float, _DEFAULTS["validation_fraction"], Range(0, 0.9)),
    "data.test_fraction": Field(
        float | None,
        _DEFAULTS["test_fraction"],
        Range(0, 0.9, excludes_minimum=True),
        (require_unset("data.folds", "refuse"), require_unset("data.test_path")),
    ),
    "data.split": Field(Literal["group", "random"], "group"),
    "data.split_seed": Field(int, _DEFAULTS["split_seed"], Range(0, 2**31 - 1)),
    "data.folds": Field(int | None, None, Range(2, MAX_FOLDS)),
    "data.fold": Field(
        int, 0, Range(0, MAX_FOLDS - 1), (require_any("data.folds", policy="refuse"),)
    ),
    "data.tuning": Field(bool, False),
}
_LABELLED_DATA_FIELDS = {
    "data.name": Field(str, "digits", conditions=_NAMED_SET),
    "data.validation_split": Field(str, _DEFAULTS["validation_split"], conditions=_NAMED_SET),
    "data.attribute": Field(str, _DEFAULTS["attribute"], conditions=_NAMED_SET),
    "data.checksums": Field(bool, _DEFAULTS["checksums"], conditions=_NAMED_SET),
    "data.layout": Field(str, _DEFAULTS["layout"]),
    "data.file_column": Field(str, _DEFAULTS["file_column"]),
    "data.label_column": Field(str, _DEFAULTS["label_column"]),
    "data.group_column": Field(str, _DEFAULTS["group_column"]),
    "data.size": Field(int | str | None, 32, parser=_parse_size),
    "data.min_size": Field(int, 16, Range(2, MAX_SIDE), _AUTO_SIZE),
    "data.max_size": Field(int, 64, Range(2, MAX_SIDE), _AUTO_SIZE),
    "data.resize": Field(Literal["stretch", "crop", "pad"], "stretch"),
    "data.pixel_divisor": Field(
        float | None,
        None,
        POSITIVE,
        (_NOT_STANDARDIZED, _NOT_PRETRAINED),
        # A divisor that was chosen for a network does not carry over to a closed-form model.
        superseded_by=lambda values: (
            MODEL_KEYS if issubclass(values[MODEL_CLASS], FixedModel) else ()
        ),
    ),
    "data.train_per_class": Field(int | None, None, Range(1, 10**9)),
    "data.extra_validation": Field(
        bool, False, conditions=(require_any("data.train_per_class", policy="refuse"),)
    ),
}
_RESTORATION_FIELDS = {
    "data.target_path": Field(str, "", path="fingerprinted"),
    "data.test_path": Field(str, "", path="fingerprinted"),
    "data.test_target_path": Field(str, "", path="fingerprinted"),
    "data.patch_size": Field(int, 48, Range(16, 512)),
}
_GRADIENT_DESCENT_FIELDS = {
    "train.epochs": Field(int, 20, Range(1, 10**6), (require_unset("train.steps"),)),
    "train.steps": Field(
        int | None, None, Range(1, 10**9), superseded_by=lambda values: ("train.epochs",)
    ),
    "train.min_epochs": Field(
        int,
        0,
        Range(0, 10**6),
        (require_any("train.steps"),),
        superseded_by=lambda values: ("train.epochs", "train.steps"),
    ),
    "train.distort_up_to": Field(
        int | None,
        None,
        Range(1, 10**9),
        (_NOT_RESTORATION, require_any(*_DISTORTION_KEYS)),
        superseded_by=lambda values: [key for key in _DISTORTION_KEYS if values[key]],
    ),
    "train.batch_size": Field(int, 64, Range(1, 2**20)),
    "train.loss": Field(Literal["softmax", "svm"], "softmax", conditions=(_CLASSIFICATION,)),
    "train.label_smoothing": Field(
        float, 0.0, Range(0, 0.9), (_CLASSIFICATION, exclude_value("train.loss", "svm"))
    ),
    "train.optimizer": Field(Literal["sgd", "adamw", "muon", "normalized_muon"], "sgd"),
    "train.learning_rate": Field(float, 1e-3, Range(0)),
    "train.bias_learning_rate": Field(float, 0.053, Range(0), _NORMALIZED_MUON),
    "train.head_learning_rate": Field(float, 0.67, Range(0), _NORMALIZED_MUON),
    "train.momentum": Field(float, 0.9, Range(0, 1)),
    "train.nesterov": Field(
        bool,
        False,
        conditions=(exclude_value("train.optimizer", "adamw"), exclude_value("train.momentum", 0)),
    ),
    "train.weight_decay": Field(float, 1e-4, Range(0)),
    "train.no_decay": Field(
        tuple[str, ...], ("bias",), conditions=(exclude_value("train.weight_decay", 0),)
    ),
    "train.schedule": Field(Literal["constant", "step", "one_cycle", "linear"], "constant"),
    "train.milestones": Field(tuple[int | float, ...], (), Range(1, 10**6), _STEP_SCHEDULE),
    "train.decay_factor": Field(float, 0.1, Range(0, 1), _STEP_SCHEDULE),
    "train.warmup_steps": Field(int, 0, Range(0, 10**9)),
    "train.precision": Field(Literal["float32", "bfloat16"], "float32"),
    "train.init_from": Field(str, "", path="located"),
}
_AUGMENT_FIELDS = {
    "augment.flip": Field(bool, False),
    "augment.alternate_flips": Field(
        bool, False, conditions=(_GRADIENT_DESCENT, require_any("augment.flip"))
    ),
    "augment.shift": Field(int, 0, Range(0, MAX_SIDE), (_HAS_COPIES,)),
    "augment.border": Field(
        Literal["black", "reflect"], "black", conditions=(_HAS_COPIES, require_any("augment.shift"))
    ),
    "augment.scale": Field(float, 0.0, Range(0, 3), (_HAS_COPIES,)),
    "augment.rotation": Field(float, 0.0, Range(0, 180), (_HAS_COPIES,)),
    "augment.color": Field(float, 0.0, Range(0, 1), (_HAS_COPIES,)),
    "augment.erase": Field(float, 0.0, Range(0, 1), (_HAS_COPIES,)),
    "augment.test_time": Field(
        bool,
        False,
        conditions=(
            _CLASSIFICATION,
            _GRADIENT_DESCENT,
            require_any("augment.flip", "augment.shift"),
        ),
    ),
}
_CLASSIFICATION_FIELDS = {
    "train.class_weights": Field(Literal["none", "balanced"], "none"),
    "svm.c": Field(float, 1.0, POSITIVE, (_SVM_OBJECTIVE,)),
    "svm.gamma": Field(float | None, None, POSITIVE, (_RBF_SVM,)),
    "svm.max_examples": Field(int, 10_000, Range(2, 50_000), (_RBF_SVM,)),
}
FIELDS = {
    **_COMMON_FIELDS,
    **add_conditions(_LABELLED_DATA_FIELDS, _NOT_RESTORATION),
    **add_conditions(_RESTORATION_FIELDS, _RESTORATION),
    **add_conditions(_GRADIENT_DESCENT_FIELDS, _GRADIENT_DESCENT),
    **add_conditions(_AUGMENT_FIELDS, _NOT_RESTORATION, _NOT_RBF_SVM),
    **add_conditions(_CLASSIFICATION_FIELDS, _CLASSIFICATION),
}

PATH_KEYS = tuple(key for key, field in FIELDS.items() if field.path)
"""The fields that hold a path."""


def validate_combinations(values: Values) -> None:
    """Raises `InputError` for inconsistent fields. No data is read."""
    if values["train.schedule"] == "step" and not values["train.milestones"]:
        raise InputError("train.schedule=step needs train.milestones, a list of epochs.")
    channels, folds, fold = values["data.channels"], values["data.folds"], values["data.fold"]
    if channels not in (None, 1, 3):
        raise InputError(f"data.channels must be 1, 3 or None, got {channels}.")
    if values["data.min_size"] > values["data.max_size"]:
        raise InputError(f"data.min_size ({values['data.min_size']}) exceeds data.max_size.")
    if folds and fold >= folds:
        raise InputError(f"data.fold runs from 0 to {folds - 1}, got {fold}.")
    if values["data.test_fraction"] is None and (
        values["data.train_per_class"] is None or values["data.extra_validation"]
    ):
        raise InputError(
            "data.test_fraction=None tests on all the images that data.train_per_class does not "
            "draw. It needs that field, and data.extra_validation=False."
        )
