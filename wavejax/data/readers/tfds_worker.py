"""The process that prepares a TFDS set, and sends it to `wavejax.data.readers.tfds`."""

import difflib
import functools
import itertools
import logging
import operator
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import requests
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.core.download.checksums import compute_url_info

from wavejax.data import paths
from wavejax.data.readers.named_sets import NAMED_SETS, get_named_set
from wavejax.data.readers.tfds import Request
from wavejax.data.splits import SPLITS
from wavejax.errors import InputError, check_choice, format_item_list
from wavejax.files import get_cache_directory

_MAX_RETRIES = 3
_MAX_BATCH_SIZE = 64


class _Source:
    """One TFDS set. The constructor validates the request, before anything is downloaded."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._root = get_cache_directory() / ("tfds" if request.checksums else "tfds-unverified")
        self._root.mkdir(parents=True, exist_ok=True)
        self.builder = builder = _create_builder(request.name, self._root)
        config_suffix = f"/{builder.builder_config.name}" if builder.builder_config else ""
        self._named_set = get_named_set(builder.name + config_suffix)
        if self._named_set.builder_options and request.applies_corrections:
            self.builder = tfds.builder(request.name, data_dir=self._root / "whole")
            for name, value in self._named_set.builder_options:
                setattr(self.builder.builder_config, name, value)
        self._get_class_names()

    def prepare(self) -> None:
        """Downloads and converts the set, unless that was done before."""
        builder = self.builder
        # Sets share archive names, and TFDS caches by name, so each gets its own directories.
        manual_directory = get_cache_directory() / "downloads" / builder.name
        infos = builder.url_infos or {}
        file_names = {url: info.filename for url, info in infos.items() if info.filename}
        for url, name in file_names.items():
            if not self._request.checksums and (manual_directory / name).is_file():
                infos[url] = compute_url_info(manual_directory / name)
        sources = format_item_list((f"{name} from {url}" for url, name in file_names.items()), 20)
        advice = f"\nTo supply the files by hand, put these in {manual_directory}:{sources}"
        advice = advice if file_names else ""
        with (
            filelock.FileLock(self._root / f"{builder.name}.lock"),
            tempfile.TemporaryDirectory(dir=self._root) as extract_directory,
        ):
            config = tfds.download.DownloadConfig(
                manual_dir=manual_directory, extract_dir=extract_directory, try_download_gcs=False
            )
            try:
                builder.download_and_prepare(
                    download_dir=self._root / "downloads", download_config=config
                )
            except tfds.download.download_manager.NonMatchingChecksumError as error:
                raise InputError(
                    f"A file of {builder.name} differs from the official one. If you supplied it "
                    f"and trust it, pass --config.data.checksums=False.{advice}"
                ) from error
            except Exception as error:
                if isinstance(error, requests.RequestException | tfds.download.DownloadError):
                    problem = f"Cannot download {builder.name} ({type(error).__name__})."
                else:
                    problem = f"TFDS cannot prepare {builder.name}: {error}"
                raise InputError(
                    f"{problem}{advice}\nOr read local data with --config.data.path=PATH."
                ) from error

    def iterate_metadata(self) -> Iterator[tuple[str, Any]]:
        """Yields the name and the values of each part of the manifest."""
        examples = self._iterate_examples({"image": tfds.decode.SkipDecoding()})
        splits, labels, groups = zip(*(example[1:] for example in examples), strict=True)
        sample = itertools.islice(self._iterate_examples(), min(64, splits.count("train")))
        used = {selection.split("[")[0] for selection in self._select_splits().values()}
        unused = ", ".join(name for name in self.builder.info.splits if name not in used)
        yield from {
            "labels": labels,
            "splits": splits,
            "groups": groups,
            "class_names": self._get_class_names(),  # Some builders learn them as they prepare.
            "shapes": [image.shape for image, *_ in sample],
            "notes": [f"Did not use the TFDS splits {unused}"] if unused else [],
        }.items()

    def iterate_images(self) -> Iterator[np.ndarray]:
        """Yields batches of consecutive images that have one shape."""
        images = (image for image, *_ in self._iterate_examples())
        for _, same_shape in itertools.groupby(images, np.shape):
            yield from map(np.stack, itertools.batched(same_shape, _MAX_BATCH_SIZE, strict=False))

    def _get_class_names(self) -> list[str]:
        features, attribute = self.builder.info.features, self._request.attribute
        name = self.builder.name
        if isinstance(features, tfds.features.FeaturesDict) and "image" in features:
            has_attributes = "attributes" in features and hasattr(features["attributes"], "keys")
            if has_attributes and (attribute or "label" not in features):
                check_choice("data.attribute", attribute, list(features["attributes"].keys()))
                return [f"not {attribute}", attribute]
            if attribute:
                raise InputError(f"{name} has no attributes, so data.attribute must be empty.")
            if isinstance(label := dict(features.items()).get("label"), tfds.features.ClassLabel):
                names = label.names if label.num_classes else ()
                return list(self._named_set.class_names or names)
        raise InputError(
            f"{name} is not an image-classification set: it lacks the features image and label."
        )

    def _select_splits(self) -> dict[str, str]:
        """Returns the TFDS split, or slice of one, for each of `SPLITS` that the set has."""
        available, selections = list(self.builder.info.splits), {}
        for split in SPLITS:
            aliases = [name for name in available if paths.parse_split_name(name) == split]
            if split in available or (len(aliases) == 1 and self._request.applies_corrections):
                selections[split] = split if split in available else aliases[0]
        if "train" not in selections:
            raise InputError(f"{self.builder.name} has no train split, but {', '.join(available)}.")
        if selection := self._request.validation_split:
            check_choice("data.validation_split", selection.split("[")[0], available)
            selections["validation"] = selection
        return selections

    def _iterate_examples(self, decoders: Any = None) -> Iterator[tuple[Any, str, int, str]]:
        """Yields each labeled image with its split, label and group."""
        named_set, attribute = self._named_set, self._request.attribute
        for split, selection in self._select_splits().items():
            dataset = self.builder.as_dataset(selection, shuffle_files=False, decoders=decoders)
            for example in dataset.as_numpy_iterator():
                label = example["attributes"][attribute] if attribute else example["label"]
                image, keys = example["image"], named_set.group_feature
                if self.builder.name == "emnist" and not decoders:  # It stores them transposed.
                    image = image.swapaxes(0, 1)
                group = str(functools.reduce(operator.getitem, keys, example)) if keys else ""
                if label >= 0:  # Some sets withhold their test labels.
                    yield image, split, int(label) - named_set.first_label, group


def _create_builder(name: str, root: Path) -> Any:
    known_names = tfds.list_builders(with_community_datasets=False)
    if name.split("/")[0].split(":")[0] not in known_names:
        similar = difflib.get_close_matches(name, [*NAMED_SETS, *known_names], n=1)
        hint = f" Did you mean {similar[0]!r}?" if similar else ""
        raise InputError(
            f"Unknown data set {name!r}.{hint} Choose from: {', '.join(NAMED_SETS)}, "
            "or another image-classification set of TFDS."
        )
    try:
        return tfds.builder(name, data_dir=root)
    except (ValueError, AssertionError) as error:
        raise InputError(f"Unknown data set {name!r}: {error}") from error


def _iterate_messages(request: Request, output: str) -> Iterator[Any]:
    """Yields the `metadata` or the `images`. A damaged set is prepared again, once."""
    sent_count = 0
    for is_last_attempt in (False, True):
        source = _Source(request)
        try:
            source.prepare()
            messages = source.iterate_images() if output == "images" else source.iterate_metadata()
            for message in itertools.islice(messages, sent_count, None):
                yield message
                sent_count += 1
            return
        except Exception as error:
            if is_last_attempt or isinstance(error, InputError):
                raise
            shutil.rmtree(source.builder.data_dir, ignore_errors=True)


def main() -> None:
    """Answers the request on standard input with pickled messages, then `None` or an error."""
    request, output, timeout_seconds = pickle.load(sys.stdin.buffer)
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # TFDS prints its progress.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    logging.disable(logging.ERROR)
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    # TFDS sets no timeout, and retries a refused connection for minutes.
    downloader.MAX_RETRIES = _MAX_RETRIES
    send = functools.partialmethod(requests.Session.request, timeout=timeout_seconds)
    requests.Session.request = send  # type: ignore[method-assign, assignment]
    with pipe:
        try:
            for message in _iterate_messages(request, output):
                pickle.dump(message, pipe)
            pickle.dump(None, pipe)
        except Exception as error:
            prefix = "" if isinstance(error, InputError) else f"TFDS cannot read {request.name}: "
            pickle.dump(InputError(f"{prefix}{error}"), pipe)


if __name__ == "__main__":
    main()
