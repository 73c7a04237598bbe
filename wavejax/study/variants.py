"""Expands a config, and the fields to vary and to tune, into labelled and resolved configs."""

import functools
import itertools
import logging
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from wavejax import config as configs
from wavejax.config.study_recipes import STUDY_RECIPES
from wavejax.errors import InputError, check_choice
from wavejax.study import costs

log = logging.getLogger(__name__)

MAX_VARIANT_COUNT = 1000

type ConfigSource = str | Path | ConfigDict
type Fields = Mapping[str, Any]
type Choices = Mapping[str, Sequence[Any]]

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(\[]*[)\]])")
_FIELDS_LABELLED_BY_VALUE = ("variant", "model.pool", "model.wavelet", "model.name", "data.name")
_TUNABLE_DATA_FIELDS = ("data.size", "data.resize", "data.channels", "data.pixel_divisor")

# With the model's settings, these fields identify an experiment on one data set.
_PROTOCOL_FIELDS = (
    "train.loss",
    "data.attribute",
    "data.split",
    "data.train_per_class",
    "data.folds",
)

_load_recipe = functools.cache(configs.load_config)


class Variant(NamedTuple):
    """One resolved config of a study. `directory.VariantEntry` describes the attributes."""

    label: str
    config: ConfigDict
    published_accuracy: float | None
    varied: dict[str, Any]
    tune: dict[str, list[Any]]


def parse_choices(arguments: Sequence[str], flag: str = "--vary") -> dict[str, list[str]]:
    """Parses `["model.pool=max,avg"]` into `{"model.pool": ["max", "avg"]}`."""
    choices: dict[str, list[str]] = {}
    for argument in arguments:
        key, separator, text = argument.partition("=")
        if not separator:
            raise InputError(f"{flag} takes FIELD=VALUE,VALUE,..., got {argument!r}.")
        values = [value.strip() for value in _COMMA_OUTSIDE_BRACKETS.split(text)]
        choices.setdefault(key.removeprefix("config."), []).extend(values)
    return choices


def expand_variants(
    source: ConfigSource,
    overrides: Fields,
    vary: Choices,
    tune: Choices | None = None,
    named_variants: Mapping[str, Fields] | None = None,
) -> list[Variant]:
    """Returns every combination of the named variants, if there are any, and the varied values.

    The arguments are those of `compare`. A field that is unknown, is given twice, or would have no
    effect on any variant raises `InputError`.
    """
    named_variants = named_variants or _call_config_hook(source, "get_variants") or {"": {}}
    _validate_request(overrides, vary, tune or {}, named_variants)
    variants: list[Variant] = []
    unused_by_variant: list[dict[str, str]] = []
    for (name, changes), *values in itertools.product(named_variants.items(), *vary.values()):
        combination = dict(zip(vary, values, strict=True))
        fields = {**changes, **combination}
        variant_source = fields.pop("config", source)
        config, candidates, unused = _resolve_variant(variant_source, overrides, fields, tune)
        unused_by_variant.append(unused)

        given = {"variant": name} if name else {}
        given |= {key: value for key, value in combination.items() if key not in unused}
        default_label = "base" if isinstance(source, ConfigDict) else Path(source).stem
        label, labels = format_label(given) or default_label, {other.label for other in variants}
        if unused.keys() & combination and label in labels:
            continue  # It differs from an earlier variant only in an unused field.
        while label in labels:
            is_duplicate = any(other.config == config for other in variants)
            label += " (twin)" if is_duplicate else f" (variant {len(variants) + 1})"
        resolved = configs.flatten_config(config)
        varied = {key: resolved.get(key, str(value)) for key, value in given.items()}
        variants.append(
            Variant(label, config, _find_published_accuracy(config), varied, candidates)
        )
    for key in (*overrides, *vary, *(tune or ())):
        if all(key in unused for unused in unused_by_variant):
            if key not in (keys := configs.flatten_config(variants[0].config)):
                check_choice("config key", key, [k for k in keys if k.startswith("model.")])
            raise InputError(f"{key} has no effect {unused_by_variant[0][key]}. Omit it.")
    return variants


def format_label(varied: Fields) -> str:
    """Returns the label of the variant with these values, such as `max, epochs=5`."""

    def format_field(key: str, value: Any) -> str:
        if key in ("data.path", "model.file", "config"):
            return Path(value).stem if key == "config" else Path(value).name
        return str(value) if key in _FIELDS_LABELLED_BY_VALUE else f"{key.split('.')[-1]}={value}"

    return ", ".join(itertools.starmap(format_field, varied.items()))


def match_parameters(variants: Sequence[Variant]) -> list[Variant]:
    """Scales each variant's `model.width` to the first variant's parameter count."""
    if any("model.width" in variant.varied | variant.tune for variant in variants):
        raise InputError("--match-parameters sets model.width, so it cannot be varied or tuned.")
    baseline, *others = variants
    target_count, matched = costs.count_parameters(baseline.config), [baseline]
    for variant in others:
        count = costs.count_parameters(variant.config)
        if count != target_count:
            width = costs.find_matching_width(variant.config, target_count)
            config = configs.apply_overrides(variant.config, {"model.width": width})
            label = f"{variant.label} (width {width:g})"
            variant = Variant(label, config, None, variant.varied, variant.tune)
            count = costs.count_parameters(config)
        summary = f"{count:,} parameters, {count / target_count - 1:+.1%}"
        log.info("%s: %s from %s", variant.label, summary, baseline.label)
        matched.append(variant)
    return matched


def _resolve_variant(
    source: ConfigSource, overrides: Fields, variant_fields: Fields, tune: Choices | None
) -> tuple[ConfigDict, dict[str, list[Any]], dict[str, str]]:
    """Returns a variant's config, its candidate values, and the reason for each unused field.

    An unused field is dropped without an error, since other variants may use it.
    """
    config = source if isinstance(source, ConfigDict) else configs.load_config(source)
    fields = {**overrides, **variant_fields}
    configs.validate_path_overrides(fields)
    if tune is None:  # A field that the user has set is not tuned.
        declared = _call_config_hook(source, "get_tuning") or {}
        tune = {key: values for key, values in declared.items() if key not in fields}
    first_values = {key: next(iter(values)) for key, values in tune.items()}
    unused = configs.find_unused_settings(configs.apply_overrides(config, fields | first_values))
    for layer in (overrides, variant_fields):
        config = configs.apply_overrides(
            config, {k: v for k, v in layer.items() if k not in unused}
        )
    config = configs.resolve_config(config)
    candidates = {
        key: _parse_candidates(config, key, tune[key]) for key in tune if key not in unused
    }
    return config, candidates, unused


def _parse_candidates(config: ConfigDict, key: str, values: Sequence[Any]) -> list[Any]:
    """Returns the distinct `values`, validated and converted to the field's type."""
    if key.startswith(("data.", "task.")) and key not in _TUNABLE_DATA_FIELDS:
        raise InputError(f"{key} cannot be tuned, since it changes which images are used.")
    if key == "model.file":
        raise InputError("model.file cannot be tuned. Compare the files with --vary.")
    resolved = (configs.resolve_config(configs.apply_overrides(config, {key: v})) for v in values)
    return list(dict.fromkeys(configs.flatten_config(candidate)[key] for candidate in resolved))


def _find_published_accuracy(config: ConfigDict) -> float | None:
    """Returns the published test accuracy for a config's data set, protocol, network and loss.

    Local data counts as the named set if its file is named after it, as `cifar10.npz` is.
    """
    names = config.data.name, Path(config.data.path).stem
    data_name, file_name = (re.sub(r"[\W_]", "", name.lower()) for name in names)
    if file_name not in ("", data_name):
        return None
    return _collect_accuracies(config.data.name).get(_make_experiment_key(config))


@functools.cache
def _collect_accuracies(data_name: str) -> dict[tuple[Any, ...], float]:
    accuracies = {}
    for name, study in STUDY_RECIPES.items():
        if (recipe := _load_recipe(name)).data.name == data_name:
            for label, accuracy in study.accuracies.items():
                config = configs.apply_overrides(recipe, study.variants[label])
                key = _make_experiment_key(configs.resolve_config(config, strict=False))
                accuracies[key] = accuracy
    return accuracies


def _make_experiment_key(config: ConfigDict) -> tuple[Any, ...]:
    fields, model_settings = configs.flatten_config(config), configs.flatten_config(config.model)
    return *sorted(model_settings.items()), *map(fields.get, _PROTOCOL_FIELDS)


def _call_config_hook(source: ConfigSource, function_name: str) -> Any:
    """Returns the result of a config file's `get_variants` or `get_tuning`, if it has one."""
    if isinstance(source, ConfigDict):
        return None
    if study := STUDY_RECIPES.get(str(source)):
        return study.variants if function_name == "get_variants" else None
    result = configs.run_config_file(source, function_name)
    if not isinstance(result, Mapping | None):
        raise InputError(f"{function_name}() in {source} must return a dictionary.")
    return result


def _validate_request(
    overrides: Fields, vary: Choices, tune: Choices, named_variants: Mapping[str, Fields]
) -> None:
    for flag, choices, min_count in (("--vary", vary, 1), ("--tune", tune, 2)):
        for key, values in choices.items():
            if key == "seed":
                raise InputError(
                    f"{flag} does not take seed. Pass --seeds N to repeat each variant."
                )
            if isinstance(values, str) or not hasattr(values, "__len__") or len(values) < min_count:
                raise InputError(
                    f"{flag} {key} needs a list of {min_count} or more, got {values!r}."
                )
            if key in overrides:
                raise InputError(f"--config.{key} would have no effect, since {flag} sets it.")
    if shared_keys := sorted(vary.keys() & tune):
        raise InputError(f"{shared_keys[0]} can be varied or tuned, but not both.")
    for (key, value), (name, changes) in itertools.product(
        overrides.items(), named_variants.items()
    ):
        if key in changes:
            raise InputError(
                f"--config.{key} would have no effect on {name!r}, which sets that field "
                f"itself. To replace every variant's value, pass --vary {key}={value}."
            )
    counts = map(len, [named_variants, *vary.values(), *tune.values()])
    if math.prod(counts) > MAX_VARIANT_COUNT:
        raise InputError(
            f"A study takes at most {MAX_VARIANT_COUNT} variants, tuned values included."
        )
