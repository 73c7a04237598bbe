"""The config of an experiment: its schema, loading, overrides and validation.

An entry point calls `load_config` and then `resolve_config`. All other code takes resolved configs.
"""

from wavejax.config.fields import PATH_KEYS
from wavejax.config.layers import apply_overrides, base_config, build_config, flatten_config
from wavejax.config.loading import (
    list_bundled_configs,
    load_config,
    run_config_file,
    validate_path_overrides,
)
from wavejax.config.model_fields import MODELS, build_model, is_network, is_trainable
from wavejax.config.resolution import (
    describe_differences,
    find_unused_settings,
    list_unused_keys,
    resolve_config,
)

__all__ = [
    "MODELS",
    "PATH_KEYS",
    "apply_overrides",
    "base_config",
    "build_config",
    "build_model",
    "describe_differences",
    "find_unused_settings",
    "flatten_config",
    "is_network",
    "is_trainable",
    "list_bundled_configs",
    "list_unused_keys",
    "load_config",
    "resolve_config",
    "run_config_file",
    "validate_path_overrides",
]
