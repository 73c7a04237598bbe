"""The content of a run's `splits.npz`."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wavejax.data import Dataset
from wavejax.data.splits import SPLITS, UNUSED
from wavejax.errors import InputError
from wavejax.files import write_atomically


class Splits(NamedTuple):
    """The indices of each split, and a value for each image as in `Dataset`.

    An array that the file lacks is `None`. `labels` are the targets, if each is one number.
    """

    indices: dict[str, np.ndarray]
    names: np.ndarray
    groups: np.ndarray
    digests: np.ndarray
    labels: np.ndarray | None = None
    subjects: np.ndarray | None = None
    thumbnails: np.ndarray | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> Splits:
        """Returns what a run stores about a data set."""
        has_labels = dataset.targets.ndim == 1 and dataset.targets.dtype.kind in "biuf"
        return cls(
            dataset.splits,
            np.asarray(dataset.names, str),
            np.asarray(dataset.groups, str),
            dataset.digests,
            dataset.targets if has_labels else None,
            np.asarray(dataset.subjects, str),
            dataset.thumbnails,
        )

    @classmethod
    def read(cls, path: Path) -> Splits:
        """The inverse of `write`."""
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                columns = {name: arrays[name] for name in cls._fields[1:] if name in arrays}
                return cls({split: arrays[split] for split in SPLITS}, **columns)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged: {error}.") from error

    def write(self, path: Path) -> None:
        """Writes plain arrays, which NumPy reads without wavejax."""
        arrays = {name: array for name, array in self._asdict().items() if array is not None}
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", compresslevel=1) as archive:
            for name, array in (arrays.pop("indices") | arrays).items():
                is_text = array.dtype.kind == "U"  # The other arrays barely compress.
                archive.compression = zipfile.ZIP_DEFLATED if is_text else zipfile.ZIP_STORED
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array)
        write_atomically(path, content.getbuffer())

    @property
    def split_ids(self) -> np.ndarray:
        """Each image's index in `SPLITS`, or `UNUSED`."""
        split_ids = np.full(len(self.names), UNUSED)
        for split_id, split in enumerate(SPLITS):
            split_ids[self.indices[split]] = split_id
        return split_ids
