"""Resolves a table cell to the image file that it names."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wavejax.data import paths
from wavejax.data.readers.tables.parsing import Row, Table, normalize_categories, strip_cell
from wavejax.errors import InputError

_SAMPLE_ROW_COUNT = 100


class FileIndex:
    """Finds the image that a cell names, even if the cell omits its directories or its suffix.

    It indexes the images below `root` or, if there are none, below its parent.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._get_roles = functools.cache(self._compute_roles)

    @functools.cached_property
    def _local_files(self) -> list[Path]:
        return paths.list_images(self.root)

    @functools.cached_property
    def _files(self) -> dict[tuple[str, ...], list[Path]]:
        """The files for each stem, and for each stem with its last one, two or more directories."""
        if not (files := self._local_files):
            self.root = self.root.parent
            with contextlib.suppress(PermissionError):
                files = paths.list_images(self.root)
        index = defaultdict(list)
        for file in files:
            *directories, name = map(str.casefold, paths.get_relative_parts(file, self.root))
            stem = paths.strip_image_suffixes(name)
            for start in range(len(directories) + 1):
                index[*directories[start:], stem].append(file)
            if stem.isdecimal():  # A spreadsheet converts the name 007 to the number 7.
                index[f"/{int(stem)}",].append(file)
        return dict(index)

    @functools.cached_property
    def _directories(self) -> set[tuple[str, ...]]:
        return {key[:-1] for key in self._files}

    def _compute_roles(self, directory: Path) -> set[str]:
        names = [name.casefold() for name in paths.get_relative_parts(directory, self.root)]
        return {*names, *filter(None, map(paths.parse_split_name, names))}

    def find_files(self, cell: str, table: Table, hints: Sequence[str] = ()) -> list[Path]:
        """Returns the best matches. Directories or splits that are named in `hints` break a tie.

        A path is relative to the table's directory or its parent, or is from another machine.
        """
        name, base = strip_cell(cell).replace("\\", "/"), table.path.parent
        if exact := _find_exact_file(base / name):
            return exact
        *directories, file_name = name.casefold().split("/")
        in_parent = _find_exact_file(base.parent / name) if directories else []
        if in_parent and not self._local_files:
            return in_parent
        # If a named directory exists but lacks the file, a file elsewhere is no substitute.
        suffixes = (tuple(directories[start:]) for start in range(len(directories) + 1))
        known = next(filter(self._directories.__contains__, suffixes), ())
        if in_parent and not known:
            return in_parent
        files = self._files.get((*known, paths.strip_image_suffixes(file_name)), [])
        if not files and (number := normalize_categories([name])[0]).isdecimal():
            files = self._files.get((f"/{int(number)}",), [])
        if len(files) < 2:
            return files
        scores = [
            (
                paths.normalize_name(file.name).casefold() == file_name,
                file.parts[: len(base.parts)] == base.parts,
                len(self._get_roles(file.parent).intersection(map(str.casefold, hints))),
                file.name == name.rpartition("/")[2],
            )
            for file in files
        ]
        best_score = max(scores)
        return [file for file, score in zip(files, scores, strict=True) if score == best_score]

    def choose_file_column(self, table: Table, rows: Sequence[Row], column_name: str) -> int:
        """Returns the index of the candidate column that names the most images."""
        if not rows:
            raise InputError(f"{table.path} has a header, but no rows.")
        sample_rows = (map(strip_cell, row.cells) for row in rows[:_SAMPLE_ROW_COUNT])
        samples = list(zip(*sample_rows, strict=True))
        named = table.find_columns("file", column_name)
        allowed = named if column_name else range(len(table.header))
        with_suffixes = [i for i in allowed if any(map(paths.has_image_suffix, samples[i]))]
        candidates = [index for index in named if index in with_suffixes] or with_suffixes or named
        if len(candidates) == 1:
            return candidates[0]
        match_counts = {
            index: sum(bool(self.find_files(cell, table)) for cell in set(samples[index]))
            for index in candidates or allowed
        }
        best = [i for i, count in match_counts.items() if count == max(match_counts.values()) > 0]
        if len({tuple(self.find_files(rows[-1].cells[index], table)) for index in best}) != 1:
            raise InputError(
                f"It is unclear which column of {table.path} names the images under {self.root}. "
                f"Set data.file_column to one of: {', '.join(table.header)}."
            )
        return best[0]


def get_only_file(matches: Sequence[Path], table: Table, row: Row) -> Path:
    """Returns the file that a row matches, or raises `InputError` if there are several."""
    if len(matches) > 1:
        problem = f"the file could be {matches[0]} or {matches[1]}. Give its path"
        raise table.make_error(row.line, problem)
    return matches[0]


def _find_exact_file(path: Path) -> list[Path]:
    is_image = paths.has_image_suffix(path) and os.path.isfile(path)
    return [Path(os.path.normpath(path))] if is_image else []
