"""Reads public data sets through tensorflow-datasets, in a worker process.

TFDS needs TensorFlow, which would take a GPU's memory and seconds of start-up. So the training
process never imports it, and starts `tfds_worker` only for what is not in the cache.
"""

import dataclasses
import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from wavejax.data import cache
from wavejax.data.manifest import ImageArrays, Manifest, make_array_manifest
from wavejax.data.readers.named_sets import NAMED_SETS
from wavejax.errors import InputError

FIELDS = ("validation_split", "attribute", "checksums")
DOWNLOAD_TIMEOUT_SECONDS = 10


class Request(NamedTuple):
    """What the worker reads: four fields of `config.data`, and whether to correct TFDS.

    The corrections read all of EMNIST's images, and splits with other names, such as `val`.
    """

    name: str
    validation_split: str
    attribute: str
    checksums: bool
    applies_corrections: bool


def read_tfds(settings: ConfigDict, applies_corrections: bool = True) -> Manifest:
    """Reads the set that `settings.name` names. It is downloaded on first use."""
    request = Request._make([settings.name, *(settings[f] for f in FIELDS), applies_corrections])
    arrays = cache.load_arrays(request, [], lambda: dict(_run_worker(request, "metadata")))
    shapes = arrays["shapes"].tolist()
    images = ImageArrays(request, [], shapes, lambda _: _run_worker(request, "images"))
    texts = (arrays[key].tolist() for key in ("class_names", "splits", "groups", "notes"))
    manifest = make_array_manifest(images, arrays["labels"], *texts)
    return dataclasses.replace(manifest, is_benchmark="test" in arrays["splits"])


def _run_worker(request: Request, output: str) -> Iterator[Any]:
    """Yields the objects that the worker writes to its standard output."""
    if not all(map(importlib.util.find_spec, ("tensorflow_datasets", "tensorflow"))):
        raise InputError(
            f"data.name={request.name!r} is not built in, and TFDS is not installed. In the "
            f"wavejax checkout, run: pip install '.[tfds]'. Names: {', '.join(NAMED_SETS)}."
        )
    package_root = str(Path(__file__).parents[3])
    python_path = os.pathsep.join(filter(None, [package_root, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": python_path, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-P", "-m", f"{__name__}_worker"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as worker:
        stdin, stdout = worker.stdin, worker.stdout
        assert stdin and stdout
        with stdin:
            pickle.dump((request, output, DOWNLOAD_TIMEOUT_SECONDS), stdin)
        try:
            while (message := pickle.load(stdout)) is not None:
                if isinstance(message, InputError):
                    raise message
                yield message
        except (EOFError, pickle.UnpicklingError) as error:
            problem = f"exited with status {worker.wait()} while reading {request.name}"
            raise InputError(f"The TFDS worker {problem}.") from error
        finally:
            worker.kill()  # After an error, other downloads may still be waiting in their threads.
