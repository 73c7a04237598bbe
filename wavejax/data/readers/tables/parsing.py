"""Parses a `.csv` file as people and spreadsheets save it, and recognizes its column names."""

import csv
import dataclasses
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import chardet
from ml_collections import ConfigDict

from wavejax.data import paths
from wavejax.errors import InputError, check_choice

SUFFIXES = (".csv", ".tsv")
COLUMN_FIELDS = ("file_column", "label_column", "group_column")

# The column names of each role, in lower case and without spaces or underscores.
_ROLE_NAMES = {
    "file": r"(image|img|file|photo|picture)s?(file)?(name|path|id)?s?|f?name|path|id|idcode",
    "label": r"(label|class|category|target)(s|es|name|id)?|y|emotion|expression|diagnosis|dx"
    r"|breed|species",
    "group": r"(group|subj|subject|patient|person|participant|identity|individual|case|lesion"
    r"|donor|actor|speaker|signer|writer|specimen)(id|no|nr|num|number|code|name)?"
    r"|(p|sub|user|animal|study|slide|video|clip)id|mrn",
    "split": r"(data|dataset)?split|usage|set|subset|partition|is(train|valid|val|test)",
    "pixels": r"pixels?\d*|\d+x\d+",
}
_MISSING_VALUE = re.compile(r"|nan|n/a|null|<na>|#[\w/]+[!?]|#n/a|\?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d{1,2})?")
_SEPARATED_INTEGER = re.compile(r"[1-9]\d?\d?([,. ']\d\d\d)+")
_INVISIBLE = re.compile("\x1b\\[[\\d;]*m|[\0\u200b\ufeff\u200e\u200f]")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 30
_MAX_SAMPLE_LENGTH = 4096
_MAX_NAME_LENGTH = 100
_MAX_CELL_LENGTH = 2**31 - 1  # One cell may hold all the pixels of an image.

type _Header = tuple[str, list[str], int]
"""A table's delimiter, its column names, and the number of the line that holds them."""


class Row(NamedTuple):
    """The cells of a row, and the number of its first line."""

    line: int
    cells: list[str]


def _get_role(column_name: str) -> str:
    """Returns the role that a column's name suggests, or ""."""
    words = paths.split_words(unicodedata.normalize("NFKC", column_name[:_MAX_NAME_LENGTH]))
    roles = (role for role, names in _ROLE_NAMES.items() if re.fullmatch(names, "".join(words)))
    return next(roles, "")


def strip_cell(cell: str) -> str:
    """Returns a cell without surrounding spaces and invisible characters."""
    return paths.normalize_name(_INVISIBLE.sub("", cell).strip())


def normalize_categories(cells: Sequence[str]) -> list[str]:
    """Returns a column with one spelling for each category: 1.0 is 1, and a missing value is ""."""
    texts = {cell: " ".join(strip_cell(cell).split()) for cell in set(cells)}
    texts = {cell: "" if _MISSING_VALUE.fullmatch(text) else text for cell, text in texts.items()}
    values = set(texts.values()) - {"", "NA"}
    for allows_separators in (False, True):  # 1.000 is 1, unless a value is such as 1.001.
        integers = {text: _format_integer(text, allows_separators) for text in values}
        if integers and all(integers.values()):
            return [integers.get(texts[cell], "") for cell in cells]
    return [texts[cell] for cell in cells]


def _format_integer(text: str, allows_separators: bool) -> str:
    """Returns the digits of an integer, or "" if `text` is not one."""
    text = unicodedata.normalize("NFKC", text)
    if allows_separators and _SEPARATED_INTEGER.fullmatch(text):
        return re.sub(r"\D", "", text)
    if not _NUMBER.fullmatch(text):
        return ""
    value = Decimal(text.replace(",", "."))
    return str(int(value)) if value == int(value) else ""


@dataclasses.dataclass(frozen=True)
class Table:
    """A decoded table: its header, which is on `header_line`, and the lines below it."""

    path: Path
    encoding: str
    delimiter: str
    header: list[str]
    header_line: int
    lines: Sequence[str] = dataclasses.field(repr=False)

    @classmethod
    def open(cls, path: Path, settings: ConfigDict) -> Table:
        """Decodes a file and locates its header, which may use the column names in `settings`."""
        content, era = path.read_bytes(), chardet.EncodingEra.MODERN_WEB
        detected = chardet.detect(
            content, max_bytes=len(content) + 1, encoding_era=era, prefer_superset=True
        )
        encoding = detected["encoding"] or "utf-8"
        try:
            lines = io.TextIOWrapper(io.BytesIO(content), encoding, newline="").readlines()
        except UnicodeError as error:
            raise InputError(f"{path} is not a text file ({error}). Save it as CSV.") from error
        csv.field_size_limit(_MAX_CELL_LENGTH)
        head, known_names = lines[:_MAX_TITLE_ROWS], {settings[f] for f in COLUMN_FIELDS} - {""}
        if not (header := _find_named_header(head, known_names) or _find_header_above_files(head)):
            raise InputError(
                f"{path} needs a header row that names its columns, such as: file,label. If they "
                "have other names, set data.file_column and data.label_column."
            )
        delimiter, names, line = header
        return cls(path, encoding, delimiter, names, line, lines[line:])

    def iterate_rows(self) -> Iterator[Row]:
        """Yields the rows, padded to the header's width. It skips empty rows and comments."""
        width, end_line = len(self.header), self.header_line
        reader = csv.reader(self.lines, delimiter=self.delimiter, skipinitialspace=True)
        for cells in reader:
            line, end_line = end_line + 1, self.header_line + reader.line_num
            if any(cell.strip() for cell in cells[width:]):
                raise self.make_error(line, f"it has more cells than the header's {width}")
            # A cell may span several lines, but none of them may look like a whole row.
            inner_lines = "".join(cells).splitlines()[1:] if end_line > line else ()
            if any(text.count(self.delimiter) >= width - 1 for text in inner_lines):
                raise self.make_error(line, "a quotation mark is not closed")
            is_comment = len(cells) == 1 and cells[0].lstrip().startswith(("#", "```", "\x1a"))
            is_header = cells[:2] == self.header[:2]  # As in concatenated tables.
            if any(cell.strip("-= \t") for cell in cells) and not (is_comment or is_header):
                yield Row(line, (cells + [""] * width)[:width])

    def make_error(self, line: int, problem: str) -> InputError:
        """Returns an error that names the file and the line."""
        return InputError(f"{self.path}, line {line}: {problem}.")

    def format_columns(self, indices: Sequence[int]) -> str:
        """Returns the names of some columns, for a message."""
        return ", ".join(self.header[index] for index in indices)

    def find_columns(self, role: str, column_name: str = "") -> list[int]:
        """Returns the index of `column_name` or, without one, those whose names suggest `role`."""
        if column_name:
            check_choice(f"data.{role}_column for {self.path.name}:", column_name, self.header)
            return [self.header.index(column_name)]
        indices = [index for index, name in enumerate(self.header) if _get_role(name) == role]
        exact = [index for index in indices if self.header[index].casefold() == role]
        return exact if exact and role != "group" else indices  # `group` may hold cohorts.

    def has_label_column(self, settings: ConfigDict) -> bool:
        """Returns whether the header, or Roboflow's name for a one-hot table, indicates labels."""
        if settings.label_column:
            return settings.label_column in self.header
        return self.path.name == "_classes.csv" or bool(self.find_columns("label"))


def _find_named_header(lines: list[str], known_names: set[str]) -> _Header | None:
    """Returns the first row that names columns of two roles or, failing that, of one."""
    role_counts = []
    for text in lines:
        names = {strip_cell(name).strip('"') for name in re.split(f"[{_DELIMITERS}]", text)} - {""}
        is_header = len(names) > 1 and not any(map(paths.has_image_suffix, names))
        roles = set(map(_get_role, names)) - {""} | names & known_names if is_header else ()
        role_counts.append(min(len(roles), 2))
    if not any(role_counts):
        return None
    index = role_counts.index(max(role_counts))
    delimiter = _detect_delimiter(lines[index])
    return delimiter, _parse_line(lines[index], delimiter), index + 1


def _find_header_above_files(lines: list[str]) -> _Header | None:
    """Returns the row above the first file name. A list of files, or with labels, needs none."""
    for index, text in enumerate(lines):
        if any(map(paths.has_image_suffix, re.split(rf'[{_DELIMITERS}"\s]', text))):
            delimiter = _detect_delimiter(text)
            cells = _parse_line(text.rstrip(), delimiter)
            above = _parse_line(lines[index - 1], delimiter) if index else []
            if len(above) == len(cells) and sum(map(bool, above)) > 1:
                return delimiter, above, index
            if len(cells) == 1:
                return ",", ["file"], index
            names = ["file", "label"] if paths.has_image_suffix(cells[0]) else ["label", "file"]
            return (delimiter, names, index) if len(cells) == 2 else None
    return None


def _detect_delimiter(line: str) -> str:
    """A line with none of `_DELIMITERS` is split at spaces, as ImageNet's lists are."""
    import clevercsv  # It is slow to import, and most sources have no table.

    sample = strip_cell(line)[:_MAX_SAMPLE_LENGTH]
    dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS)
    return (dialect and dialect.delimiter) or " "


def _parse_line(text: str, delimiter: str) -> list[str]:
    reader = csv.reader([text], delimiter=delimiter, skipinitialspace=True)
    return list(map(strip_cell, next(reader, [])))
