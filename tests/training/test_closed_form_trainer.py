"""Whole runs of the models with fixed features, and of the configs for a user's images."""

import functools
import json
import logging

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from tests.helpers import make_stripes, write_class_directories, write_image, write_npz
from tests.models.resnet_weights import write_seeded_weights
from wavejax import InputError, cli, scatter_labels
from wavejax import config as configs
from wavejax.closed_form import fitting
from wavejax.config import apply_overrides, base_config, load_config
from wavejax.data import load_dataset
from wavejax.models import imagenet
from wavejax.training import export, load, train
from wavejax.training.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("no_plots")

PIXELS = {"model.name": "pixels", "data.min_size": 2}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("photos"), 45)


def fit_run(directory, data, changes=None, name="images_scattering"):
    config = load_config(name, {"data.path": str(data), **(changes or {})})
    return train(config, directory / "run"), directory / "run"


def write_arrays(directory, images, labels):
    np.savez(directory / "data.npz", images=images, labels=labels)
    return directory / "data.npz"


@pytest.mark.parametrize(
    "changes",
    [
        {"model.levels": 1, "data.min_size": 2},
        pytest.param(
            {"model.name": "random_filters", "model.classifier": "ridge", "data.min_size": 2},
            marks=pytest.mark.full,
        ),
        {**PIXELS, "model.classifier": "gaussian", "data.size": 6},
        {"model.name": "rbf_svm"},
    ],
    ids=["scattering", "random_filters", "pixels", "rbf_svm"],
)
def test_a_run_learns_and_is_saved_evaluated_and_exported(changes, photos, tmp_path):
    result, directory = fit_run(tmp_path, photos, changes)
    run, stored = load(directory), RunDirectory(directory).read_predictions("test")
    pixels = next(run.preprocessing.read([photos / name for name in stored["file"]]))
    scores = run.scores(pixels)
    assert result["test_accuracy"] == 1
    np.testing.assert_allclose(scores.max(1), stored["score"].astype(float), atol=1e-3)
    export(run, tmp_path / "model.jax")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    np.testing.assert_allclose(exported.call(pixels[:5]), scores[:5], atol=1e-3)


def test_the_commands_take_a_fitted_run(photos, tmp_path, capsys):
    result, directory = fit_run(tmp_path, photos, PIXELS)
    assert cli.main(["evaluate", str(directory)]) == 0
    assert f"{result['test_accuracy']:.2%}" in capsys.readouterr().out
    cli.main(["predict", str(directory), str(photos / "bee" / "001.png"), "--json"])
    [entry] = json.loads(capsys.readouterr().out)
    assert entry["class"] == "bee"
    assert sum(entry["probabilities"].values()) == pytest.approx(1)
    features = load(directory).features(make_stripes(2, channels=3)[0])
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-5)

    (directory / "result.json").unlink()  # As if it had been killed just before its end.
    assert fit_run(tmp_path, photos, PIXELS)[0]["test_loss"] == result["test_loss"]


def test_textures_are_distinguished_at_any_phase_and_gray_files_have_one_channel(tmp_path):
    random, (rows, columns) = np.random.RandomState(0), np.indices((24, 32))
    for index in range(24):
        wave = [rows, columns, rows / 3][index % 3] + random.uniform(0, 7)
        pixels = 128 + 60 * np.sin(1.5 * wave) + random.normal(0, 10, wave.shape)
        write_image(tmp_path / "cloth" / "abc"[index % 3] / f"{index}.png", np.uint8(pixels))
    changes = {"model.levels": 2, "model.copies": 1}
    result, directory = fit_run(tmp_path, tmp_path / "cloth", changes, "textures_scattering")
    assert result["test_accuracy"] == result["cross_validation_accuracy"] == 1
    assert load(directory).variables["params"]["mean"].shape == (49,)


@pytest.mark.parametrize(("shape", "levels"), [((28, 28), 3), ((48, 64), 4), ((4, 64), 2)])
def test_scattering_and_its_control_have_the_same_channels_and_size(shape, levels):
    sizes = set()
    for name in ("scattering", "random_filters"):
        model, x = configs.build_model({"name": name}, 2), np.zeros((1, *shape, 3), np.float32)
        constants = model.create_constants(0, x.shape[1:], is_gray=False)
        sizes.add(
            jax.eval_shape(
                functools.partial(model.apply, method="extract_features"), constants, x
            ).shape
        )
    labels = scatter_labels(3, levels=levels)
    assert sizes == {(1, *(-(-side // 2**levels) for side in shape), len(labels))}
    expected = [0.4 ** len(label.levels) * (0.55 if label.channel else 1) for label in labels]
    np.testing.assert_allclose(
        model.compute_scales(np.ones(len(labels)), constants), expected, rtol=1e-6
    )


def test_a_frozen_network_needs_its_weights_file_only_for_the_fit(photos, tmp_path):
    file = write_seeded_weights(tmp_path / "weights.safetensors")
    changes = {"model.pretrained": str(file), "model.min_size": 16}
    result, directory = fit_run(tmp_path, photos, changes, "images_resnet18")
    assert result["test_accuracy"] > 0.8
    backbone = imagenet.ResNet18(3, pretrained=str(file))
    mean, divisor = backbone.normalisation()
    file.unlink()
    run = load(directory)
    assert (run.preprocessing.mean, run.preprocessing.divisor) == (mean, divisor)
    pixels = next(run.preprocessing.read([photos / "cat" / "002.png"]))
    assert run.scores(pixels).argmax() == 2


def test_groups_stay_together_in_the_cross_validation(tmp_path):
    """The labels are arbitrary, so only another image of the same subject can leak one."""
    random = np.random.RandomState(0)
    for subject in range(40):
        face = random.uniform(0, 200, (6, 6))
        for shot in range(4):
            file = tmp_path / "data" / "ab"[subject % 2] / f"s{subject}_{shot}.png"
            write_image(file, np.uint8(face + random.uniform(0, 50, face.shape)))
    accuracies = [
        fit_run(tmp_path / str(n), tmp_path / "data", PIXELS | split)[0][
            "cross_validation_accuracy"
        ]
        for n, split in enumerate([{"data.group_pattern": r"s(\d+)_"}, {"data.split": "random"}])
    ]
    assert accuracies[0] < 0.75 < 0.9 < accuracies[1]


@pytest.mark.parametrize("classifier", ["ridge", "kernel_ridge", "gaussian"])
def test_rare_classes_are_recalled_even_when_most_images_are_streamed(classifier, tmp_path):
    random, labels = np.random.RandomState(0), np.repeat([0, 1, 2], [1800, 150, 150])
    images = random.normal(128, 30, (len(labels), 3, 3, 1))
    images[np.arange(len(labels)), labels] += 25
    data = write_arrays(tmp_path, images.clip(0, 255).astype(np.uint8), labels)
    changes = PIXELS | {"model.classifier": classifier, "model.landmarks": 600, "model.copies": 0}
    result, _ = fit_run(tmp_path / "balanced", data, changes)
    unweighted, _ = fit_run(
        tmp_path / "unweighted", data, changes | {"train.class_weights": "none"}
    )
    assert result["cross_validation_examples"] == 300
    assert result["test_balanced_accuracy"] > max(0.65, unweighted["test_balanced_accuracy"] + 0.05)
    assert unweighted["test_accuracy"] > result["test_accuracy"]


@pytest.mark.parametrize("is_mirror_other_class", [True, False])
def test_cross_validation_chooses_whether_to_flip(is_mirror_other_class, tmp_path):
    digits, random = load_digits(), np.random.RandomState(0)
    images = np.uint8(15 * digits.images[digits.target == 3, ..., None])[:120]
    labels = np.arange(120) % 2
    is_mirrored = labels == 1
    if not is_mirror_other_class:
        images[labels == 1] = np.uint8(15 * digits.images[digits.target == 8, ..., None])[:60]
        is_mirrored = random.rand(120) < 0.5
    images[is_mirrored] = images[is_mirrored, :, ::-1]
    changes = PIXELS | {"model.copies": 1, "data.split": "random"}
    result, _ = fit_run(tmp_path, write_arrays(tmp_path, images, labels), changes)
    assert result["uses_flips"] != is_mirror_other_class
    assert result["test_accuracy"] > 0.9


@pytest.mark.parametrize(
    ("class_count", "landmarks", "noise"),
    [(150, 320, 70), pytest.param(1100, 2200, 25, marks=pytest.mark.full)],
)
def test_many_classes_of_five_images_have_calibrated_probabilities(
    class_count, landmarks, noise, tmp_path
):
    random, labels = np.random.RandomState(0), np.repeat(np.arange(class_count), 5)
    prototypes = random.uniform(60, 200, (class_count, 8, 8, 1))
    images = np.uint8(
        (prototypes[labels] + random.normal(0, noise, (len(labels), 8, 8, 1))).clip(0, 255)
    )
    changes = PIXELS | {"model.landmarks": landmarks, "data.split": "random"}
    result, directory = fit_run(tmp_path, write_arrays(tmp_path, images, labels), changes)
    probabilities = RunDirectory(directory).read_predictions("test")["score"].astype(float)
    assert result["test_accuracy"] > 0.5
    assert result["cross_validation_accuracy"] == pytest.approx(result["test_accuracy"], abs=0.15)
    assert probabilities.mean() == pytest.approx(result["test_accuracy"], abs=0.1)


def test_one_image_of_a_class_is_enough_and_a_class_with_none_is_never_chosen(tmp_path, caplog):
    (x, y), (test_x, test_y) = make_stripes(3), make_stripes(9, seed=1)
    arrays = {"train_images": x[::2], "train_labels": y[::2]}
    np.savez(tmp_path / "data.npz", **arrays, test_images=test_x, test_labels=test_y)
    result, directory = fit_run(tmp_path, tmp_path / "data.npz", PIXELS)
    assert (result["test_accuracy"], result["cross_validation_accuracy"]) == (6 / 9, None)
    assert "1" not in RunDirectory(directory).read_predictions()["predicted"]
    assert "not calibrated" in caplog.text


@pytest.mark.full
def test_the_cnn_config_needs_only_a_path(photos, tmp_path):
    changes = {"train.steps": 30, "train.batch_size": 16, "model.width": 0.25}
    assert fit_run(tmp_path, photos, changes, "images_liftmax")[0]["test_accuracy"] > 0.8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.learning_rate": 0.1}, "not trained by gradient descent"),
        ({"data.pixel_divisor": 2.0}, "standardises its own features"),
        ({"model.copies": 0, "augment.shift": 3}, "model.copies=0"),
        ({"model.classifier": "forest"}, "kernel_ridge"),
        ({"model.levels": 9}, "levels must be from 1 to 5"),
        ({**PIXELS, "model.landmarks": 4}, "too small to hold an image of each class"),
        ({"model.name": "frozen_resnet18", "model.pretrained": ""}, "needs weights"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message, photos, tmp_path):
    with pytest.raises(InputError, match=message):
        fit_run(tmp_path, photos, changes)
    assert not list(tmp_path.iterdir())


def test_a_model_past_the_memory_limit_is_refused(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_FEATURE_BYTES", 1000)
    with pytest.raises(InputError, match=r"432 features.*Lower data\.size or model\.landmarks"):
        fit_run(tmp_path, photos, PIXELS)


@pytest.mark.parametrize(("divisor", "gamma"), [(None, None), (1.0, None), (255.0, 0.2)])
def test_the_rbf_svm_equals_scikit_learns_under_any_scaling(divisor, gamma, tmp_path):
    fields = {"model.name": "rbf_svm", "data.size": 8, "data.pixel_divisor": divisor}
    config = apply_overrides(base_config(), fields | {"svm.gamma": gamma})
    result, dataset = train(config, tmp_path), load_dataset(config.data)
    x, y = dataset.images.reshape(-1, 64) / 255, dataset.targets
    rows, test = dataset.splits["train"], dataset.splits["test"]
    reference = SVC(gamma=gamma or 0.5 / (64 * x[rows].var()), break_ties=True).fit(
        x[rows], y[rows]
    )
    assert result["test_accuracy"] == reference.score(x[test], y[test]) > 0.97
    assert result["test_loss"] == pytest.approx(1 - result["test_accuracy"])


def test_the_rbf_svm_reports_omitted_images_and_a_bad_gamma(tmp_path, caplog):
    fields = {"model.name": "rbf_svm", "data.path": str(write_npz(tmp_path / "data.npz"))}
    fields |= {"data.pixel_divisor": 1.0, "svm.gamma": 0.5, "svm.max_examples": 30}
    with caplog.at_level(logging.INFO, "wavejax"):
        train(apply_overrides(base_config(), fields), tmp_path / "run")
    assert "30 of the 54 images" in caplog.text
    assert "svm.gamma=0.5 is too large" in caplog.text
