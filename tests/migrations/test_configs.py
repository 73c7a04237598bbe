import json

import pytest

from wavejax.config import (
    describe_differences,
    flatten_config,
    list_bundled_configs,
    load_config,
    resolve_config,
)
from wavejax.migrations.configs import keep_stored_behavior, restore_config
from wavejax.migrations.versions import FORMAT_VERSION


@pytest.mark.parametrize("name", [name for name in list_bundled_configs() if "/" not in name])
def test_every_bundled_config_is_stored_without_change(name):
    config = resolve_config(load_config(name))
    stored = restore_config(json.loads(json.dumps(config.to_dict())), FORMAT_VERSION)
    assert flatten_config(stored) == flatten_config(config)
    assert describe_differences(stored, config) == {}


@pytest.mark.parametrize(("divisor", "gamma"), [(None, None), (255.0, 0.5)])
def test_format_1_keeps_the_meaning_of_its_gamma(divisor, gamma):
    stored = {"model.name": "rbf_svm", "data.pixel_divisor": divisor, "svm.gamma": 0.5}
    assert resolve_config(restore_config(stored, 1), strict=False).svm.gamma == gamma


@pytest.mark.parametrize(("pool", "shared_phase"), [("polyphase", False), ("blur", True)])
def test_a_resnet_of_format_2_keeps_its_separate_phases_and_resumes(pool, shared_phase):
    overrides = {"model.name": "resnet18", "model.pool": pool, "model.pool_at": "blocks"}
    config = resolve_config(load_config("images_liftmax", overrides))
    values = flatten_config(config)
    assert values.pop("model.shared_phase")
    stored = restore_config(values, 2)
    assert stored.model.shared_phase == shared_phase
    assert describe_differences(stored, keep_stored_behavior(config, stored)) == {}
