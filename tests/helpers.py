"""Inputs that several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest
from PIL import Image

from wavejax.config import apply_overrides, base_config
from wavejax.training import load
from wavejax.training.run_directory import RunDirectory

ROOT = Path(__file__).parents[1]
TINY_MODEL = ROOT / "tests" / "fixtures" / "tiny_model.py"


def mark_slow_cases(cases, *always):
    """Cases for `parametrize`, of which all but `always` run only with --full."""
    assert set(always) <= set(cases)
    return [pytest.param(case, marks=[] if case in always else pytest.mark.full) for case in cases]


def make_noise(*shape, dtype=np.float32, seed=0):
    return np.random.RandomState(seed).normal(size=shape).astype(dtype)


def make_stripes(count, classes=3, size=12, channels=1, seed=0):
    """Noisy images that are easy to learn: the class is the position of a bright row."""
    labels = np.arange(count) % classes
    images = np.random.RandomState(seed).randint(0, 100, (count, size, size, channels), np.uint8)
    for offset in (1, 2):
        images[np.arange(count), 3 * labels + offset] += 150
    return images, labels


def write_npz(path, train=60, test=21, **options):
    (x, y), (test_x, test_y) = make_stripes(train, **options), make_stripes(test, seed=1, **options)
    np.savez(path, train_images=x, train_labels=y, test_images=test_x, test_labels=test_y)
    return path


def write_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image_object = (
        pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.squeeze(pixels))
    )
    image_object.save(path, **options)
    return path


def write_class_directories(root, count=30, names=("ant", "bee", "cat"), seed=0):
    images, labels = make_stripes(count, len(names), channels=3, seed=seed)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_image(root / names[label] / f"{index:03}.png", image)
    return root


def _make_tiny_overrides(data, **overrides):
    """Overrides for a run of a second or two. `a__b=1` stands for `a.b`."""
    fields = {
        "data.path": str(data),
        "data.size": 12,
        "model.file": str(TINY_MODEL),
        "model.pool": "lift+stochastic",
        "augment.shift": 1,
        "augment.flip": True,
        "train.epochs": 2,
        "train.batch_size": 8,
        "train.learning_rate": 0.05,
    }
    return fields | {key.replace("__", "."): value for key, value in overrides.items()}


def make_tiny_config(data, **overrides):
    return apply_overrides(base_config(), _make_tiny_overrides(data, **overrides))


def make_tiny_flags(data, **overrides):
    overrides = [
        f"--config.{key}={value}" for key, value in _make_tiny_overrides(data, **overrides).items()
    ]
    return ["--config", str(ROOT / "tests" / "fixtures" / "base.py"), *overrides]


def snapshot_directory(directory):
    """Returns every path's modification time and content, except the lock file's."""
    paths = [path for path in directory.rglob("*") if path.name != ".lock"]
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in paths}


def assert_same_run(directory, reference):
    chex.assert_trees_all_equal(load(directory).variables, load(reference).variables)
    rows = [
        [{**row, "train_seconds": 0} for row in RunDirectory(f).read_metrics()]
        for f in (directory, reference)
    ]
    assert rows[0] == rows[1]


def start_command(*arguments, devices=1, program=("-m", "wavejax"), **options):
    """The `wavejax` command in a process of its own."""
    settings = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, *program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=os.environ | settings, **pipes, **options)


def wait_for_process(process, status=0):
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output
