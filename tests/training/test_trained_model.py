import numpy as np
import pytest

from tests.helpers import make_stripes
from wavejax import InputError
from wavejax.training import load, trained_model


@pytest.mark.parametrize("max_batch_size", [1, 4, 64])
def test_every_example_is_scored_once_at_any_batch_size(finished, max_batch_size, monkeypatch):
    monkeypatch.setattr(trained_model, "_MAX_DEVICE_BATCH_SIZE", max_batch_size)
    run, (images, _) = load(finished), make_stripes(13)
    expected = run.model.apply(run.variables, run.preprocessing(images))
    np.testing.assert_allclose(run.outputs(images), expected, atol=1e-5)
    np.testing.assert_allclose(run.outputs(images, [9, 2]), expected[np.array([9, 2])], atol=1e-5)


def test_test_time_augmentation_averages_six_views(finished):
    run, (images, _) = load(finished), make_stripes(13)
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    views = [(images, 0.25), (padded[:, :-2, :-2], 0.125), (padded[:, 2:, 2:], 0.125)]
    expected = sum(weight * (run.outputs(x) + run.outputs(x[:, :, ::-1])) for x, weight in views)
    run.uses_tta = True
    np.testing.assert_allclose(run.outputs(images), expected, atol=1e-5)


def test_scaled_pixels_are_refused(finished):
    run, (images, _) = load(finished), make_stripes(6)
    np.testing.assert_allclose(run.scores(images.astype(float)), run.scores(images), atol=1e-6)
    for scaled in (images / 255, np.asarray(run.preprocessing(images))):
        with pytest.raises(InputError, match="Do not scale or normalise"):
            run.scores(scaled)
    with pytest.raises(InputError, match=r"must have shape \(N, 12, 12, 1\)"):
        run.scores(images[0])
