"""The content of a run's `predictions.csv`: `file`, `group`, `split`, then the task's columns."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wavejax.errors import InputError
from wavejax.files import read_csv, write_csv
from wavejax.tasks import Columns

_KEY_COLUMNS = ["file", "group", "split"]


def read_predictions(path: Path, split: str | None = None) -> Columns:
    """Returns the rows of one split, or all rows, with every value as text."""
    try:
        header, *rows = read_csv(path)
        if header[: len(_KEY_COLUMNS)] != _KEY_COLUMNS:
            raise ValueError(f"its first columns are not {', '.join(_KEY_COLUMNS)}")
        table = np.array(rows, str).reshape(len(rows), len(header))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    if split is not None:
        table = table[table[:, header.index("split")] == split]
    return dict(zip(header, table.T, strict=True))


def write_predictions(path: Path, tables: Sequence[Columns]) -> None:
    """Writes the results of `Run.evaluate` as one table, without the `loss` column."""
    header = [name for name in tables[0] if name != "loss"]
    rows = (
        [float(f"{value:.6g}") if isinstance(value, float) else value for value in row]
        for table in tables
        for row in zip(*(table[name].tolist() for name in header), strict=True)
    )
    write_csv(path, header, rows)
