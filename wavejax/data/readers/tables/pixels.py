"""Reads tables that hold the pixels of square gray images, as FER2013's does."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from wavejax.data import cache
from wavejax.data.manifest import ImageArrays, Manifest, make_array_manifest
from wavejax.data.readers.tables.columns import ColumnReader, get_table_splits
from wavejax.data.readers.tables.parsing import Row, Table
from wavejax.errors import InputError

_FER2013_CLASSES = ("angry", "disgust", "fear", "happy", "sad", "surprise", "neutral")


def has_pixels(table: Table) -> bool:
    """Returns whether the table holds the images themselves, and not the names of files."""
    has_file_names = any(table.header[i].casefold() != "id" for i in table.find_columns("file"))
    return bool(table.find_columns("pixels")) and not has_file_names


def read_pixel_tables(root: Path, tables: Sequence[Table], settings: ConfigDict) -> Manifest:
    """Reads one table, or one for each split. Pixels are in one column, or each in its own."""
    files = [table.path for table in tables]
    identity = files, settings.label_column, settings.group_column
    arrays = cache.load_arrays(identity, files, lambda: _parse_tables(root, tables, settings))
    pixels, labels = arrays["pixels"], arrays["labels"].tolist()
    class_names = sorted(set(labels), key=lambda name: (len(name) * name.isdecimal(), name))
    indices = {name: index for index, name in enumerate(class_names)}
    is_fer2013 = pixels[0].size == 48 * 48 and "emotion" in map(str.casefold, tables[0].header)
    if is_fer2013 and set(class_names) <= set("0123456"):
        class_names = [_FER2013_CLASSES[int(name)] for name in class_names]
    return make_array_manifest(
        ImageArrays(identity, files, [pixels.shape[1:]], lambda _: [pixels]),
        np.array([indices[label] for label in labels]),
        class_names,
        *(arrays[key].tolist() for key in ("splits", "groups", "notes")),
    )


def _parse_tables(root: Path, tables: Sequence[Table], settings: ConfigDict) -> dict[str, Any]:
    images: list[np.ndarray] = []
    values, notes = [], []
    for table, table_split in zip(tables, get_table_splits(root, tables), strict=True):
        columns = table.find_columns("pixels")
        columns.sort(key=lambda i: [int(digits) for digits in re.findall(r"\d+", table.header[i])])
        others = sorted(set(range(len(table.header))) - set(columns))
        rows = []
        for line, cells in table.iterate_rows():
            images.append(_parse_image(table, line, " ".join([cells[i] for i in columns])))
            if images[-1].shape != images[0].shape:
                problem = f"it has {images[-1].size} pixels, not {images[0].size}"
                raise table.make_error(line, problem)
            rows.append(Row(line, [cells[i] for i in others]))
        if not rows:
            raise InputError(f"{table.path} has a header, but no rows.")
        header = [table.header[index] for index in others]
        reader = ColumnReader(dataclasses.replace(table, header=header), rows, [])
        for label, split, group in reader.read_all(settings.label_column, settings.group_column):
            values.append((label, split or table_split or "train", group))
        notes.append(f"Read square images from the pixel columns, {reader.describe()}")
    labels, splits, groups = np.array(values).T
    if not (is_labeled := labels != "").any():
        raise InputError(f"{tables[0].path} has no labeled rows.")
    arrays = {"pixels": np.stack(images), "labels": labels, "splits": splits, "groups": groups}
    return {"notes": notes} | {key: array[is_labeled] for key, array in arrays.items()}


def _parse_image(table: Table, line: int, text: str) -> np.ndarray:
    try:
        values = np.array(text.split(), np.float32)
    except ValueError as error:
        raise table.make_error(line, f"a pixel is not a number ({error})") from error
    side = math.isqrt(len(values))
    if side < 2 or side**2 != len(values):
        raise table.make_error(line, f"its {len(values)} pixels do not make a square image")
    as_uint8 = np.clip(np.nan_to_num(values), 0, 255).astype(np.uint8)
    return (as_uint8 if (as_uint8 == values).all() else values).reshape(side, side, 1)
