"""Adds groups and splits to a manifest from tables that lie beside its images."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from wavejax.data import paths
from wavejax.data.manifest import Manifest, encode_splits
from wavejax.data.readers.tables import files
from wavejax.data.readers.tables.columns import ColumnReader
from wavejax.data.readers.tables.file_index import FileIndex, get_only_file
from wavejax.data.readers.tables.parsing import SUFFIXES, Table
from wavejax.data.splits import SPLITS, TRAIN
from wavejax.errors import InputError

_MAX_TABLE_DEPTH = 3


def open_tables(root: Path, all_files: Iterable[Path], settings: ConfigDict) -> list[Table]:
    """Opens the tables near the top of a directory, except predictions and submission forms."""
    tables = []
    for file in all_files:
        suffix = file.suffix.lower()
        is_table = suffix in SUFFIXES or (suffix == ".txt" and paths.is_split_name(file.stem))
        is_near_top = len(file.parts) - len(root.parts) <= _MAX_TABLE_DEPTH
        if is_table and is_near_top and "submission" not in file.name.casefold():
            with contextlib.suppress(InputError):
                tables.append(Table.open(file, settings))
    return [table for table in tables if "predicted" not in table.header]


def has_image_names(table: Table, images: Iterable[Path]) -> bool:
    """Returns whether a table names any of `images` in full, or half of them by their stems."""
    names = {paths.normalize_name(image.name) for image in images}
    cells: set[str] = set()
    with contextlib.suppress(InputError):  # The rows before a malformed one are enough.
        for row in table.iterate_rows():
            cells.update(re.split(r"[/\\]", cell.strip())[-1] for cell in row.cells)
    stems, listed = ({paths.strip_image_suffixes(n).lstrip("0") for n in s} for s in (names, cells))
    return not names.isdisjoint(cells) or 2 * len(stems & listed) >= len(stems)


def validate_same_labels(
    manifest: Manifest, root: Path, table: Table, settings: ConfigDict
) -> None:
    """Raises `InputError` if a table labels the images otherwise than their directories do."""
    try:
        listed = files.read_file_tables(root, [table], settings)
    except InputError:
        is_consistent = not has_image_names(table, manifest.files)  # Such as a list of the classes.
    else:
        labels = dict(zip(manifest.files, manifest.label_names, strict=True))
        pairs = set(zip(listed.label_names, map(labels.get, listed.files), strict=True))
        directory_labels = {label for _, label in pairs}
        is_one_to_one = len(pairs) == len(listed.class_names) == len(directory_labels)
        is_consistent = is_one_to_one and None not in directory_labels
    if not is_consistent:
        raise InputError(
            f"Both the directories in {root} and the table {table.path.name} could give the "
            f"labels. For the table, pass --config.data.path={table.path}\n"
            "For the directories, name their levels: --config.data.layout=class, or split/class"
        )


def apply_annotations(
    manifest: Manifest,
    root: Path,
    tables: Sequence[Table],
    file_column: str = "",
    group_column: str = "",
) -> Manifest:
    """Returns the manifest with the groups and splits that `tables` state for its files.

    A table that is named for a split, such as `test.csv`, assigns that split to its files.
    """
    tables = [table for table in tables if has_image_names(table, manifest.files)]
    if group_column and not any(group_column in table.header for table in tables):
        raise InputError(f"No table of the images in {root} has a column {group_column!r}.")
    if not tables:
        return manifest
    index, notes = FileIndex(root), list(manifest.notes)
    labels = dict(zip(manifest.files, manifest.label_names, strict=True))
    groups = dict(zip(manifest.files, manifest.groups, strict=True))
    split_names = ("" if i == TRAIN else SPLITS[i] for i in manifest.source_splits)
    splits = dict(zip(manifest.files, split_names, strict=True))
    for table in tables:
        file_name, group_name = (n * (n in table.header) for n in (file_column, group_column))
        rows, column = files.read_file_rows(table, index, file_name)
        table_split = paths.parse_split_name(table.path.stem) * paths.is_split_name(table.path.stem)
        reader = ColumnReader(table, rows, [column, *table.find_columns("label")])
        row_splits = [split or table_split for split in reader.read_splits()]
        matches = [
            index.find_files(row.cells[column], table, [split, *row.cells])
            for row, split in zip(rows, row_splits, strict=True)
        ]
        row_labels = [labels.get(match[0], "") if match else "" for match in matches]
        row_groups = reader.read_groups(group_name, row_labels)
        for row, match, split, group in zip(rows, matches, row_splits, row_groups, strict=True):
            for role, values, value in (("split", splits, split), ("group", groups, group)):
                if not (value and match and (file := get_only_file(match, table, row)) in values):
                    continue
                if values[file] not in ("", value):
                    problem = f"its {role} is {value!r}, but elsewhere {values[file]!r}"
                    raise table.make_error(row.line, f"{problem}. Correct it, or move the table")
                values[file] = value
        if any(row_groups) or any(row_splits):
            notes.append(f"Read {reader.describe()}")
    split_ids, group_names = encode_splits(splits.values()), list(groups.values())
    return dataclasses.replace(manifest, groups=group_names, source_splits=split_ids, notes=notes)
