"""Reads tables that list image files with their labels."""

import re
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from wavejax.data import paths
from wavejax.data.manifest import FileEntry, Manifest, make_file_manifest
from wavejax.data.readers.tables.columns import ColumnReader, get_table_splits
from wavejax.data.readers.tables.file_index import FileIndex, get_only_file
from wavejax.data.readers.tables.parsing import Row, Table, strip_cell
from wavejax.data.splits import SPLITS
from wavejax.errors import InputError, format_item_list

_TOTAL_ROW = re.compile(r"\s*(grand )?(total|sum)(?![\w/\\ .-]*\.[a-z]{3})", re.IGNORECASE)


def read_file_tables(root: Path, tables: Sequence[Table], settings: ConfigDict) -> Manifest:
    """Reads the files below `root` that one table lists, or that one table for each split does."""
    index = FileIndex(root)
    entries: dict[Path, FileEntry] = {}
    notes = []
    for table, split in zip(tables, get_table_splits(root, tables), strict=True):
        table_entries, note = _read_entries(table, index, split, settings)
        notes.append(note)
        for entry in table_entries:
            other = entries.setdefault(entry.file, entry)
            if other.label != entry.label or other.group != entry.group:
                role = "labels" if other.label != entry.label else "groups"
                raise InputError(f"{table.path} gives {entry.file} two different {role}.")
            entries[entry.file] = max(other, entry, key=lambda entry: SPLITS.index(entry.split))
    if not entries:
        raise InputError(f"{tables[0].path} has no labeled rows.")
    siblings = (file for parent in {f.parent for f in entries} for file in parent.iterdir())
    visible = (file for file in siblings if not paths.is_ignored_name(file.name))
    if unlisted := set(filter(paths.has_image_suffix, visible)) - entries.keys():
        notes.append(f"Did not use {len(unlisted):,} images beside these that have no label")
    if not all(file.is_relative_to(root) for file in entries):
        root = paths.get_common_directory(entries)
    ordered = sorted(
        entries.values(),
        key=lambda e: (SPLITS.index(e.split), e.label, paths.get_relative_parts(e.file, root)),
    )
    return make_file_manifest(root, ordered, *notes)


def read_file_rows(table: Table, index: FileIndex, column_name: str) -> tuple[list[Row], int]:
    """Returns the rows without totals and footnotes, and the index of the file column."""
    rows = list(table.iterate_rows())
    column = index.choose_file_column(table, rows, column_name)
    last_cells = rows[-1].cells
    if _TOTAL_ROW.match("".join(last_cells)) and not index.find_files(last_cells[column], table):
        rows.pop()
    rows = [row for row in rows if row.cells[column].strip() or sum(map(bool, row.cells)) > 1]
    return rows, column


def _read_entries(
    table: Table, index: FileIndex, table_split: str, settings: ConfigDict
) -> tuple[list[FileEntry], str]:
    rows, column = read_file_rows(table, index, settings.file_column)
    reader = ColumnReader(table, rows, [column])
    values = reader.read_all(settings.label_column, settings.group_column)
    likely_split = table_split or paths.parse_split_name(table.path.stem) or "train"
    entries, missing = [], []
    for row, (label, split, group) in zip(rows, values, strict=True):
        if not label:
            continue
        if matches := index.find_files(row.cells[column], table, [split or likely_split, label]):
            file = get_only_file(matches, table, row)
            entries.append(FileEntry(file, label, split or table_split, group))
        else:
            missing.append(f"line {row.line}: {strip_cell(row.cells[column])!r}")
    if missing:
        raise InputError(
            f"{table.path} lists images that are not under {index.root}:{format_item_list(missing)}"
            "\nIf they are elsewhere, give their paths relative to the table."
        )
    if entries and not entries[0].split:
        entries = _assign_splits_by_directory(entries)
    return entries, f"Read the files from the column {table.header[column]!r}, {reader.describe()}"


def _assign_splits_by_directory(entries: list[FileEntry]) -> list[FileEntry]:
    """Takes the splits from directories such as `train` and `test`, if every file is in one."""
    root = paths.get_common_directory(entry.file for entry in entries)
    splits = {
        directory: paths.find_split_name(paths.get_relative_parts(directory, root))
        for directory in {entry.file.parent for entry in entries}
    }
    are_splits = all(splits.values()) and "train" in splits.values()
    return [e._replace(split=splits[e.file.parent] if are_splits else "train") for e in entries]
