import json
import shutil
import signal

import imagecodecs
import jax
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio

import wavejax
from tests.helpers import (
    assert_same_run,
    snapshot_directory,
    start_command,
    wait_for_process,
    write_image,
)
from wavejax.cli import main
from wavejax.config import load_config, resolve_config
from wavejax.data import Preprocessing
from wavejax.tasks import Restoration
from wavejax.tasks.base import PredictOptions
from wavejax.training import load, train
from wavejax.training.run_directory import RunDirectory

LINEAR_MODEL = """
from flax import linen as nn


class Model(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, x, train=False):
        return x + nn.Conv(self.classes, (3, 3), kernel_init=nn.initializers.zeros)(x)
"""


KILLED_PROGRAM = """
import os, signal, sys
from wavejax.cli import main
from wavejax.training import checkpoints

save_state = checkpoints.save_state

def save_and_kill(*arguments):
    save_state(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

checkpoints.save_state = save_and_kill
sys.exit(main())
"""


def make_smooth_image(seed, shape=(40, 40, 1), white=255):
    noise = ndimage.gaussian_filter(np.random.RandomState(seed).normal(size=shape), (2, 2, 0))
    pixels = (0.1 + 0.8 * (noise - noise.min()) / np.ptp(noise)) * white
    return pixels.astype(np.uint8 if white == 255 else np.uint16)


def write_images(directory, seeds, **options):
    for seed in seeds:
        write_image(directory / f"{seed}.png", make_smooth_image(seed, **options))
    return directory


def make_overrides(workspace):
    return {
        "data.path": workspace / "clean",
        "data.patch_size": 16,
        "model.file": workspace / "model.py",
        "train.steps": 150,
        "train.warmup_steps": 0,
        "train.optimizer": "adamw",
        "train.learning_rate": 0.03,
    }


def make_flags(workspace, **changes):
    overrides = make_overrides(workspace) | {k.replace("__", "."): v for k, v in changes.items()}
    return [f"--config.{key}={value}" for key, value in overrides.items()]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Clean images, a user's linear model, and a denoising run."""
    workspace = tmp_path_factory.mktemp("restoration")
    write_images(workspace / "clean", range(30))
    (workspace / "model.py").write_text(LINEAR_MODEL)
    train(load_config("images_denoising", make_overrides(workspace)), workspace / "run")
    return workspace


def test_a_denoiser_beats_its_input_and_evaluate_repeats_its_result(workspace, capsys):
    directory = RunDirectory(workspace / "run")
    result, predictions = directory.read_result(), directory.read_predictions("test")
    input_psnr = predictions["input_psnr"].astype(float).mean()
    assert input_psnr == pytest.approx(20 * np.log10(255 / 25), abs=0.2)
    assert result["test_psnr"] > input_psnr + 6
    assert main(["evaluate", str(directory.path), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["psnr"], scores["ssim"]) == pytest.approx(
        (result["test_psnr"], result["test_ssim"])
    )


def test_evaluate_scores_other_images_without_the_training_ones(workspace, tmp_path, capsys):
    trained = np.load(workspace / "run" / "splits.npz")
    name = trained["names"][trained["train"][0]]
    write_images(tmp_path, range(100, 103))
    Image.open(workspace / "clean" / name).save(tmp_path / "copy.jpg", quality=95)
    assert main(["evaluate", str(workspace / "run"), "--data", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["examples"] == 3


def test_an_interrupted_run_resumes_exactly(workspace, tmp_path):
    def interrupt(step, total):
        if step == 140:
            raise MemoryError

    config = load_config("images_denoising", make_overrides(workspace))
    with pytest.raises(MemoryError):
        train(config, tmp_path, progress=interrupt)
    assert RunDirectory(tmp_path).has_checkpoint
    train(config, tmp_path)
    assert_same_run(tmp_path, workspace / "run")


@pytest.mark.full
def test_a_killed_run_resumes_exactly(workspace, tmp_path):
    arguments = "train", "--config=images_denoising", *make_flags(workspace), "--workdir", tmp_path
    process = start_command(*arguments, devices=jax.device_count(), program=("-c", KILLED_PROGRAM))
    wait_for_process(process, -signal.SIGKILL)
    assert not (tmp_path / "result.json").exists()
    assert "Resuming" in wait_for_process(start_command(*arguments, devices=jax.device_count()))
    assert_same_run(tmp_path, workspace / "run")


@pytest.mark.full
def test_shrinkage_is_scored_without_training_and_equals_denoise(workspace, tmp_path):
    overrides = {"data.path": workspace / "clean", "data.patch_size": 16, "model.name": "shrinkage"}
    result = train(load_config("images_denoising", overrides), tmp_path)
    assert (result["parameters"], result["steps"]) == (0, 0)
    assert result["test_psnr"] > 20 * np.log10(255 / 25) + 5
    noisy = make_smooth_image(0, (48, 48, 1)) + np.random.RandomState(0).normal(0, 9, (48, 48, 1))
    noisy = noisy.clip(0, 255).astype(np.float32)[None]
    np.testing.assert_allclose(load(tmp_path).scores(noisy), wavejax.denoise(noisy), atol=0.05)


@pytest.mark.parametrize(("loss", "expected"), [("l2", 64), ("l1", 2), ("wavelet", 5)])
def test_the_loss_of_one_wrong_pixel(loss, expected):
    """An error of 32 gives three Haar coefficients of 16 and four of 8, among 16 values."""
    outputs = np.zeros((1, 4, 4, 1), np.float32)
    outputs[0, 1, 2] = 32
    task = Restoration(Preprocessing((4, 4, 1), (0.0,), (1.0,)), loss=loss)
    np.testing.assert_allclose(task.compute_loss(outputs, 0 * outputs), [expected], rtol=1e-5)


def test_predict_restores_files_and_replaces_none(workspace, tmp_path, capsys):
    clean = make_smooth_image(200, (70, 300, 3))
    noisy = (clean + np.random.RandomState(0).normal(0, 25, clean.shape)).clip(0, 255)
    write_image(tmp_path / "in" / "a" / "photo.png", noisy.astype(np.uint8))
    (tmp_path / "in" / "deep.png").write_bytes(
        imagecodecs.png_encode((noisy * 257).astype(np.uint16))
    )
    command = ["predict", str(workspace / "run"), str(tmp_path / "in"), "--output"]
    assert main([*command, str(tmp_path / "out")]) == 0
    restored = imagecodecs.imread(tmp_path / "out" / "a" / "photo.png")
    deep = imagecodecs.imread(tmp_path / "out" / "deep.png")
    assert peak_signal_noise_ratio(clean, restored) > 26
    assert deep.dtype == np.uint16
    np.testing.assert_allclose(deep / 257, restored, atol=1.6)

    snapshot = snapshot_directory(tmp_path)
    assert main([*command, str(tmp_path / "in")]) == main([*command, str(tmp_path / "out")]) == 2
    assert "exist already" in capsys.readouterr().err
    assert snapshot_directory(tmp_path) == snapshot


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "band_count", "dtype"),
    [
        ("a.png", 4, np.uint8),
        ("a.png", 1, np.uint16),
        ("a.tif", 3, np.uint16),
        ("a.tif", 1, np.float32),
        ("a.bmp", 3, np.uint8),
    ],
)
def test_an_identity_model_reproduces_each_kind_of_file(
    name, band_count, dtype, channels, tmp_path
):
    pixels = np.squeeze(make_smooth_image(0, (20, 30, band_count), 65535))
    pixels = {np.uint8: pixels >> 8, np.uint16: pixels, np.float32: pixels / 65535}[dtype]
    write, read = (
        (tifffile.imwrite, tifffile.imread)
        if "tif" in name
        else (imagecodecs.imwrite, imagecodecs.imread)
    )
    write(tmp_path / name, pixels.astype(dtype))
    preprocessing = Preprocessing((16, 16, channels), (127.5,) * channels, (25.5,) * channels)
    options = PredictOptions(output_directory=tmp_path / "out")
    Restoration(preprocessing).predict_files(
        lambda tiles, _: (tiles - 127.5) / 25.5, preprocessing, [tmp_path / name], options
    )
    result = read(tmp_path / "out" / name)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, pixels, atol=1e-6)


def test_crops_flips_and_transposes_are_paired():
    tiles = np.arange(32 * 32, dtype=np.float32).reshape(1, 32, 32, 1).repeat(200, 0)
    task = Restoration(Preprocessing((16, 16, 1), (0.0,), (1.0,)))
    keys = jax.random.split(jax.random.key(0), len(tiles))
    pixels, targets = map(
        np.asarray, jax.jit(task.augment, static_argnums=3)(keys, tiles, -tiles, None)
    )
    np.testing.assert_array_equal(pixels, -targets)
    steps = {(crop[0, 1] - crop[0, 0], crop[1, 0] - crop[0, 0]) for crop in pixels[..., 0]}
    assert len(steps) == 8
    assert set((pixels.min((1, 2, 3)) // 32).tolist()) == set(range(17))  # Every top row.


def test_pairs_of_16_bit_files_keep_their_precision_and_their_subjects(tmp_path):
    for index in range(40):
        clean = make_smooth_image(index, (20 + index, 24, 3), 65535)
        for directory, suffix, pixels in (("clean", "png", clean), ("dark", "tif", clean // 2)):
            (tmp_path / directory).mkdir(exist_ok=True)
            imagecodecs.imwrite(
                tmp_path / directory / f"scene{index // 2}_{index % 2}.{suffix}", pixels
            )
    overrides = {"data.path": tmp_path / "dark", "data.target_path": tmp_path / "clean"}
    config = resolve_config(load_config("images_restoration", overrides | {"data.patch_size": 16}))
    dataset = Restoration.load_dataset(config)
    data = Restoration.from_config(config, (), dataset.preprocessing).get_training_data(dataset)
    assert dataset.preprocessing.value_range == (0, 65535)
    np.testing.assert_array_equal(data.images, data.targets // 2)
    scenes = [{dataset.names[i].split("_")[0] for i in rows} for rows in dataset.splits.values()]
    assert sum(map(len, scenes)) == 20
    training_images = [imagecodecs.imread(dataset.targets[i]) for i in dataset.splits["train"]]
    training_rows = {row.tobytes() for image in training_images for row in image[:, :20]}
    first_rows = {tile[0].astype(np.uint16).tobytes() for tile in data.targets[data.indices]}
    assert len(first_rows & training_rows) == len(first_rows) / 2  # The left of two tile columns.


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: (root / "clean" / "3.png").unlink(), "no single clean image"),
        (lambda root: (root / "noisy" / "3.png").unlink(), "no degraded image"),
        (lambda root: write_images(root / "noisy", [3], shape=(40, 41, 1)), "3.png: 40x41, but"),
        (lambda root: ["--config.data.patch_size=64"], "smaller than data.patch_size=64"),
        (lambda root: [f"--config.data.test_path={root / 'noisy'}"], "data.test_target_path"),
        (lambda root: ["--config.data.target_path=None"], "or task.noise_sigma"),
        (lambda root: ["--config.train.label_smoothing=0.1"], "label_smoothing=0.1 has no effect"),
        (lambda root: ["--config.model.file=None", "--config.model.name=resnet"], "classification"),
    ],
)
def test_bad_input_is_refused_before_any_write(change, message, workspace, tmp_path, capsys):
    for name in ("clean", "noisy"):
        shutil.copytree(workspace / "clean", tmp_path / name)
    flags = make_flags(
        workspace, data__path=tmp_path / "noisy", data__target_path=tmp_path / "clean"
    )
    flags += result if isinstance(result := change(tmp_path), list) else []
    assert (
        main(["train", "--config=images_restoration", *flags, f"--workdir={tmp_path / 'run'}"]) == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_an_export_restores_tiles(workspace, tmp_path):
    assert main(["export", str(workspace / "run"), str(tmp_path / "model.jax")]) == 0
    exported = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    tile = make_smooth_image(0, (256, 256, 1))[None]
    np.testing.assert_allclose(exported.call(tile), load(workspace / "run").scores(tile), atol=1e-3)
