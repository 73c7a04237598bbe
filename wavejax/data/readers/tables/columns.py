"""Chooses the columns of a table that hold the labels, splits and groups, and reads them."""

import itertools
import logging
import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from wavejax.data import paths
from wavejax.data.readers.tables.parsing import Row, Table, normalize_categories
from wavejax.data.readers.validation import MULTI_LABEL_ADVICE, REGRESSION_ADVICE
from wavejax.errors import InputError, format_item_list

log = logging.getLogger(__name__)

# These patterns match a column's words, joined by spaces.
_PERSON = re.compile(r"\b(subj|subject|patient|pat|person|participant|donor)s?(u?id)?\b")
_ID = re.compile(r"(\b(no|nr|num|number|code|key|hash|name)|(\b|\bu|\b[gu]u)ids?|identifier)$")
_GENERIC_ID = re.compile(r"\b(u|gu|uu)?id$|\bfolds?\b")
_ATTRIBUTE = re.compile(r"\b(age|sex|gender|weight|height|bmi|count|date|year|birth|is|has|n)\b")
_FLAG_WORD = re.compile(r"is|in|for|used?|flag|set|split|data|images?|img|samples?|examples?")
_QUANTITY = re.compile(r"[^a-z](age|price|score|weight|count|length|angle)'$", re.IGNORECASE)
_HELD_OUT_VALUE = re.compile(r"hold.?out|held.?out|eval\w*", re.IGNORECASE)
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_MIN_SUBJECT_COUNT = 10  # A column with fewer values may hold cohorts, sites or cameras.


def get_table_splits(root: Path, tables: Sequence[Table]) -> list[str]:
    """Returns the split that each of several tables is named for. A single table has none: ""."""
    if len(tables) == 1:
        return [""]
    splits = [paths.find_split_name(paths.get_relative_parts(t.path, root)[::-1]) for t in tables]
    if not all(splits):
        raise InputError(
            f"{root} has several tables of labels, and not one for each split. Give one as "
            f"data.path:{format_item_list(table.path for table in tables)}"
        )
    return splits


class ColumnReader:
    """Reads one role at a time from a table's rows. Each column gets at most one role.

    Each method returns a value for each row, which is "" where the table has none.
    """

    def __init__(self, table: Table, rows: Sequence[Row], used_indices: Collection[int]) -> None:
        self._table, self._rows = table, rows
        self._unused = [i for i, name in enumerate(table.header) if name and i not in used_indices]
        self._columns: dict[int, list[str]] = {}
        self._sources: dict[str, str] = {}

    def read_all(self, label_column: str, group_column: str) -> list[tuple[str, str, str]]:
        """Returns each row's label, split and group. The arguments name columns, or are ""."""
        index = self._choose_label_column(label_column)
        labels = None if index is None else self._use_column(index, "labels")
        splits, groups = self.read_splits(), self.read_groups(group_column, labels)
        other_names = list(map(self._get_words, self._unused))
        if labels is None and len(other_names) == 1 and "fold" not in other_names[0]:
            labels = self._use_column(self._unused[0], "labels")
        labels = ["" if label == "NA" else label for label in labels or self._read_one_hot()]
        self._validate_no_missing_label(labels, splits)
        if _QUANTITY.search(self._sources["labels"]) and len(set(labels)) > _MIN_SUBJECT_COUNT:
            column = f"{self._sources['labels']} of {self._table.path}"
            raise InputError(f"The column {column} holds a quantity. {REGRESSION_ADVICE}")
        if not self._table.encoding.lower().startswith("utf") and not "".join(labels).isascii():
            self._sources["labels"] += f" (as {self._table.encoding} text)"
        return list(zip(labels, splits, groups, strict=True))

    def describe(self) -> str:
        """Returns the columns that were read and those that were not, for the log."""
        used = ", ".join(f"the {role} from {source}" for role, source in self._sources.items())
        unused = self._table.format_columns(self._unused[:10])
        used = used or "the list of files"
        return f"{used} of {self._table.path.name}" + f". Not used: {unused}" * bool(unused)

    def read_splits(self) -> list[str]:
        """Reads a column of split names or, failing that, flags such as `is_training_image`."""
        table = self._table
        flags = {i: split for i in self._unused if (split := self._get_flagged_split(i))}
        candidates = [index for index in self._unused if index not in flags]
        indices = [index for index in table.find_columns("split") if index in candidates]
        indices = indices or list(filter(self._is_split_column, candidates))
        if not indices:
            return self._read_split_flags(flags)
        if len({tuple(map(paths.parse_split_name, self._get_column(i))) for i in indices}) > 1:
            raise InputError(
                f"Several columns of {table.path} could give the splits: "
                f"{table.format_columns(indices)}. Name the one that does: split."
            )
        cells = self._use_column(indices[0], "splits")
        splits = {c: paths.parse_split_name(unicodedata.normalize("NFKC", c)) for c in set(cells)}
        for row, cell in zip(self._rows, cells, strict=True):
            if not splits[cell]:
                name = table.header[indices[0]]
                problem = f"the column {name!r} must hold train, val or test, got {cell!r}"
                raise table.make_error(row.line, f"{problem}. Rename it if it holds no splits")
        return [splits[cell] for cell in cells]

    def read_groups(self, column_name: str, labels: Sequence[str] | None) -> list[str]:
        """Reads the coarsest subject column. The others must be nested in it, as lesions are."""
        table = self._table
        indices = [i for i in table.find_columns("group", column_name) if i in self._unused]
        if not column_name:
            indices += [i for i in self._unused if i not in indices and self._is_person_column(i)]
            cohorts = [i for i in indices if table.header[i].casefold() == "group"]
            cohorts = [i for i in cohorts if self._count_values(i) < _MIN_SUBJECT_COUNT]
            indices = [i for i in indices if i not in cohorts] or indices
            indices = indices or [i for i in self._unused if self._is_id_column(i, labels)]
        if not (indices := sorted(filter(self._count_values, indices), key=self._count_values)):
            return [""] * len(self._rows)
        groups = self._use_column(indices[0], "groups")
        for index in indices[1:]:
            pairs = {pair for pair in zip(self._get_column(index), groups, strict=True) if pair[0]}
            if len(pairs) > self._count_values(index):
                raise InputError(
                    f"It is unclear which column of {table.path} says what must stay in one "
                    f"split. Set data.group_column to one of: {table.format_columns(indices)}."
                )
        if missing_count := groups.count(""):
            log.warning("%d rows of %s have no group", missing_count, table.path.name)
        return groups

    def _get_column(self, index: int) -> list[str]:
        if index not in self._columns:
            self._columns[index] = normalize_categories([row.cells[index] for row in self._rows])
        return self._columns[index]

    def _get_words(self, index: int) -> str:
        return " ".join(paths.split_words(self._table.header[index]))

    def _count_values(self, index: int) -> int:
        return len(set(self._get_column(index)) - {""})

    def _use_column(self, index: int, role: str) -> list[str]:
        self._unused.remove(index)
        self._sources[role] = repr(self._table.header[index])
        return self._get_column(index)

    def _choose_label_column(self, column_name: str) -> int | None:
        """Several candidates must agree. Names are then preferred to numbers."""
        indices = [i for i in self._table.find_columns("label", column_name) if i in self._unused]
        columns = list(map(self._get_column, indices))
        if columns and len(set(zip(*columns, strict=True))) != min(len(set(c)) for c in columns):
            raise self._make_label_error(indices)
        return min(indices, key=lambda i: "".join(self._get_column(i)).isdecimal(), default=None)

    def _make_label_error(self, indices: Sequence[int]) -> InputError:
        if not indices:
            return InputError(f"{self._table.path} has no column of labels.")
        return InputError(
            f"It is unclear which column of {self._table.path} holds the labels. Set "
            f"data.label_column to one of: {self._table.format_columns(indices)}."
        )

    def _read_one_hot(self) -> list[str]:
        indices, self._unused = self._unused, []
        rows = list(zip(*map(self._get_column, indices), strict=True))
        if not rows or not all({"0", "1"}.issuperset(row) for row in rows):
            raise self._make_label_error(indices)
        if any(row.count("1") != 1 for row in rows):
            raise InputError(f"{MULTI_LABEL_ADVICE} {self._make_label_error(indices)}")
        self._sources["labels"] = "one-hot columns"
        return [self._table.header[indices[row.index("1")]] for row in rows]

    def _validate_no_missing_label(self, labels: list[str], splits: list[str]) -> None:
        """Only a test split may lack labels, and then all of them, as in a competition."""
        test_labels = list(itertools.compress(labels, (split == "test" for split in splits)))
        if is_withheld := bool(test_labels) and not any(test_labels):
            log.warning("Excluded the %d test rows, which have no labels", len(test_labels))
        for row, label, split in zip(self._rows, labels, splits, strict=True):
            if not label and not (is_withheld and split == "test"):
                problem = "the label is missing. Fill it in, or remove the row"
                raise self._table.make_error(row.line, problem)

    def _is_split_column(self, index: int) -> bool:
        """Returns whether a column's values, or a word of its name, say that it holds splits."""
        values = set(self._get_column(index)) - {""}
        if not 1 < len(values) < _MIN_SUBJECT_COUNT:
            return False
        splits = {
            "test" if _HELD_OUT_VALUE.fullmatch(v) else paths.parse_split_name(v) for v in values
        }
        has_split_values = "train" in splits and len(splits - {""}) > 1
        return has_split_values or bool(re.search(r"\b(split|partition)$", self._get_words(index)))

    def _get_flagged_split(self, index: int) -> str:
        """Returns the split that a Boolean column such as `is_valid` marks, or ""."""
        name = re.sub(r"^is(?=train|val|test)", "", self._get_words(index))
        words = [word for word in name.split() if not _FLAG_WORD.fullmatch(word)]
        word = "test" if _HELD_OUT_VALUE.fullmatch("".join(words)) else " ".join(words)
        if " " in word or not (split := paths.parse_split_name(word)):
            return ""
        is_boolean = {cell.casefold() for cell in self._get_column(index)} <= {"", *_BOOLEANS}
        return split if is_boolean else ""

    def _read_split_flags(self, flags: dict[int, str]) -> list[str]:
        """A row with no flag set is a training row or, if there is a training flag, a test row."""
        default = "" if not flags else "test" if "train" in flags.values() else "train"
        splits = [default] * len(self._rows)
        for index in sorted(flags, key=lambda index: flags[index] != "train"):
            for row_index, cell in enumerate(self._use_column(index, "splits")):
                if _BOOLEANS.get(cell.casefold()):
                    splits[row_index] = flags[index]
        return splits

    def _is_person_column(self, index: int) -> bool:
        """Returns whether a column such as `anon_patient_uid`, not `patient_age`, holds people."""
        words = self._get_words(index)
        if not _PERSON.search(words) or _ATTRIBUTE.search(words):
            return False
        return bool(_ID.search(words)) or self._count_values(index) >= _MIN_SUBJECT_COUNT

    def _is_id_column(self, index: int, labels: Sequence[str] | None) -> bool:
        """Returns whether a column such as `eye_id` or `fold` repeats IDs other than labels."""
        if not (match := _GENERIC_ID.search(self._get_words(index))):
            return False
        cells, count = self._get_column(index), self._count_values(index)
        min_count = 3 if "fold" in match[0] else _MIN_SUBJECT_COUNT
        if labels is None:  # It may be the label column, if no other is left.
            is_label = len(self._unused) == 1
        else:
            is_label = len(set(zip(labels, cells, strict=True))) == len(set(labels))
        return min_count <= count < len(cells) - cells.count("") and not is_label
