"""Times whole epochs of `train.py` on noise, in turns with PyTorch's bare steps."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from benchmarks import networks, pages, timing
from benchmarks.report import WAVEJAX, Measurement
from wavejax.config import load_config
from wavejax.data import get_shape_and_class_count
from wavejax.training.run_directory import RunDirectory

IMAGE_COUNTS = {
    "cpu": {"cifar10_liftmax": 10_000, "kdef_liftmax": 720, "emnist_lcckmsvm": 16_000},
    "cuda": {"mnist_liftmax": 60_000, "cifar10_liftmax": 50_000, "kdef_liftmax": 4_900},
}[timing.DEVICE]
"""A GPU gets the data set's size. A CPU gets epochs about as long as the checkpoint interval."""

_FIELDS = {"train.epochs": 5000, "train.learning_rate": 1e-6}
_TURN_SECONDS = 3.0 if timing.DEVICE == "cpu" else 0.15


class TrainingProcess:
    """A `train.py` process that runs only inside `run_epoch`, which lets a peer take turns."""

    def __init__(self, config_name: str, fields: Mapping[str, Any], directory: Path) -> None:
        flags = [f"--config.{key}={value}" for key, value in fields.items()]
        self._directory = directory
        self._process = subprocess.Popen(
            [sys.executable, "train.py", "--config", config_name, *flags, "--workdir", directory],
            cwd=pages.DOCS.parent,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run_epoch(self) -> None:
        """Resumes the process until it logs the end of an epoch."""
        self._process.send_signal(signal.SIGCONT)
        lines = []
        for line in self._process.stderr:
            if "images/s" in line:
                self._process.send_signal(signal.SIGSTOP)
                return
            lines.append(line)
        raise RuntimeError(f"train.py exited with {self._process.wait()}:\n{''.join(lines)}")

    def run_until_checkpoint(self) -> int:
        """Runs until the first checkpoint is written, and returns the step count of an epoch."""
        while not RunDirectory(self._directory).has_checkpoint:
            self.run_epoch()
        return RunDirectory(self._directory).read_metrics()[0]["step"]

    def kill(self) -> None:
        """Ends the process."""
        self._process.kill()
        self._process.communicate()


def measure_epochs(config_name: str) -> list[Measurement]:
    """Returns the time of a step in each implementation, from the first checkpoint on."""
    config = load_config(config_name, _FIELDS)
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_path, directory = (Path(temporary_directory, name) for name in ("noise.npz", "run"))
        _write_noise(data_path, config, IMAGE_COUNTS[config_name])
        fields = _FIELDS | {"data.path": data_path}
        if config.data.name == "kdef":  # Its reader takes subjects from file names.
            fields["data.name"] = ""
        process = TrainingProcess(config_name, fields, directory)
        try:
            with ThreadPoolExecutor(1) as pool:  # Both sides compile at the same time.
                warm_up = pool.submit(process.run_until_checkpoint)
                implementations = [timing.Implementation(WAVEJAX, "train.py", process.run_epoch)]
                implementations += networks.prepare_steps(config)
            steps_per_epoch = warm_up.result()
            seconds = timing.measure_seconds(implementations, _TURN_SECONDS)
        finally:
            process.kill()
    seconds[0] /= steps_per_epoch
    shape = pages.format_shape(
        (config.train.batch_size, *get_shape_and_class_count(config.data)[0])
    )
    return [
        Measurement("epochs", config_name, shape, one.library, one.form, 1e3 * duration)
        for one, duration in zip(implementations, seconds, strict=True)
    ]


def _write_noise(path: Path, config: ConfigDict, image_count: int) -> None:
    """Writes `image_count` training images of the config's shape, and a tenth as many to test."""
    shape, class_count = get_shape_and_class_count(config.data)
    generator, arrays = np.random.default_rng(0), {}
    for split, count in (("train", image_count), ("test", image_count // 10)):
        arrays[f"x_{split}"] = generator.integers(256, size=(count, *shape), dtype=np.uint8)
        arrays[f"y_{split}"] = np.arange(count) % class_count
    np.savez(path, **arrays)
