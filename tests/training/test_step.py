import dataclasses
import logging

import chex
import jax
import numpy as np
import pytest
from flax import linen as nn

from tests.helpers import make_stripes, make_tiny_config
from wavejax.config import build_model
from wavejax.data import Preprocessing
from wavejax.tasks import Classification
from wavejax.training import step, train
from wavejax.training.devices import Devices
from wavejax.training.input_pipeline import Batch, Examples
from wavejax.training.model_functions import StaticModel
from wavejax.training.step import StepContext, StepRunner, get_microbatch_size, init_state

pytestmark = pytest.mark.usefixtures("no_plots")

DISTORTIONS = {"augment__rotation": 10.0, "augment__color": 0.2, "augment__erase": 0.5}


def run_first_step(config, devices, model=None, microbatch_size=None):
    """Returns the state after one step on eight images."""
    size, indices = config.data.size, devices.shard(np.arange(8, dtype=np.int32))
    images, labels = make_stripes(8, size=size)
    preprocessing = Preprocessing((size, size, 1), (50.0,), (50.0,))
    model, task = model or build_model(config.model, 3), Classification(("a", "b", "c"))
    context = StepContext.from_config(config, model, task, preprocessing, 80)
    assert microbatch_size in (None, get_microbatch_size(context, devices))
    state = jax.device_get(init_state(context, np.int32(0)))
    batch = Batch(indices, Examples(images[indices], labels[indices], None), 0 * indices[:, 0])
    return jax.device_get(StepRunner(context, devices).run_step(state, batch)[0])


class NormalizedModel(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(not train)(nn.Dense(4, use_bias=False)(x)))
        return nn.Dense(3)(x.reshape(len(x), -1))


def test_augmentation_and_batch_statistics_do_not_depend_on_the_device_count(data):
    config = make_tiny_config(data, augment__alternate_flips=True, **DISTORTIONS)
    states = [run_first_step(config, Devices(count), NormalizedModel()) for count in (1, 2)]
    chex.assert_trees_all_close(*states, atol=2e-5)
    assert all(np.any(array) for array in jax.tree.leaves(states[0].variables["batch_stats"]))


def test_microbatches_give_the_update_of_the_whole_batch(data, monkeypatch):
    fields = {"model__file": None, "model__name": "small_conv", "model__pool": "max"}
    config = make_tiny_config(data, model__widths=(2,), data__size=64, **fields)
    expected = run_first_step(config, Devices(1), microbatch_size=8)
    monkeypatch.setattr(step, "CPU_BATCH_PIXELS", 2 * 64 * 64)
    actual = run_first_step(config, Devices(2), microbatch_size=2)
    chex.assert_trees_all_close(actual, expected, atol=2e-5)


def test_every_sampler_works_and_each_device_draws_other_values(data):
    draws = []

    class NoisyModel(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            if train:
                noise = jax.random.poisson(self.make_rng("noise"), 100.0, (4,))
                jax.debug.callback(lambda values: draws.append(tuple(values.tolist())), noise)
            return nn.Dense(3)(x[:, 0, 0])

    run_first_step(make_tiny_config(data), Devices(2), NoisyModel())
    jax.effects_barrier()
    assert len(set(draws)) == 2


def test_other_seeds_splits_and_learning_rates_compile_nothing(data, tmp_path, caplog):
    train(make_tiny_config(data), tmp_path / "first")
    fields = {"seed": 1, "data__split_seed": 1, "train__learning_rate": 0.01, "train__epochs": 1}
    with jax.log_compiles(), caplog.at_level(logging.WARNING, "jax"):
        train(make_tiny_config(data, **fields), tmp_path / "second")
    assert not [message for message in caplog.messages if message.startswith("Compiling")]


def test_a_new_optimizer_compiles_the_initialization_and_the_step_once(data, tmp_path, caplog):
    train(make_tiny_config(data), tmp_path / "first")
    with jax.log_compiles(), caplog.at_level(logging.WARNING, "jax"):
        train(make_tiny_config(data, train__no_decay=("unused",)), tmp_path / "second")
    assert sum(message.startswith("Compiling") for message in caplog.messages) == 2


@pytest.mark.parametrize(("default", "is_equal"), [(tuple, True), (lambda: np.ones(2), False)])
def test_static_models_compare_by_value_unless_they_are_unhashable(default, is_equal):
    class Model(nn.Module):
        gains: object = dataclasses.field(default_factory=default)

    assert len({StaticModel(Model()), StaticModel(Model())}) == (1 if is_equal else 2)
