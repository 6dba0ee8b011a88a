"""Reads the cells of Excel and OpenDocument workbooks."""

import logging
import pickle
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from typing import Any

from nli_jax.data import workbook_process
from nli_jax.data.files import FileName
from nli_jax.data.rows import Unreadable
from nli_jax.errors import InputError

log = logging.getLogger(__name__)

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNSAVED = Unreadable("a formula with no saved result; open the workbook in a spreadsheet and save it")
_MERGED = Unreadable("merged with the cell to its left; unmerge them")

CellPosition = tuple[int, int]
"""A row and a column, from 0."""


@dataclass(frozen=True)
class Sheet:
    path: FileName
    name: str
    filled: dict[int, dict[int, Any]]
    """The cells by row and column, without errors, unsaved formulas and the covered parts of merged cells."""
    merged: Sequence[tuple[CellPosition, CellPosition]]

    def head(self, lines: int) -> list[list[Any]]:
        rows = [self.filled.get(row, {}) for row in range(lines)]
        width = max(max(cells, default=0) for cells in rows) + 1
        return [[cells.get(column, "") for column in range(width)] for cells in rows]

    def rows_below(self, header: int, used: Sequence[int]) -> list[tuple[int, dict[int, Any]]]:
        """Returns the lines after `header`, with the merged and unreadable cells of the `used` columns filled in."""
        rows = {row: dict(cells) for row, cells in self.filled.items() if row >= header}
        last = max(rows, default=0)
        for (top, left), (bottom, right) in self.merged:
            if (shared := rows.get(top, {}).get(left)) is not None:
                filled = filter(rows.__contains__, range(top, min(bottom, last) + 1))
                for row, column in product(filled, (column for column in used if left <= column <= right)):
                    rows[row][column] = shared if column == left else _MERGED
        faults = _unreadable_cells(self.path, self.name, max(used, default=0) + 1)
        if faults is None and any(column not in cells for cells in rows.values() for column in used):
            log.warning("%s: errors such as #N/A read as empty cells here; as .xlsx they are reported", self.path)
        for (row, column), fault in (faults or {}).items():
            if row >= header and column in used:
                rows.setdefault(row, {})[column] = fault
        return [(row + 1, rows[row]) for row in sorted(rows)]


def read_sheets(path: FileName, wanted: str | None) -> list[Sheet]:
    """Reads all sheets, or the one that is `wanted`. A formula gives its saved result, and is never run."""
    command = [sys.executable, "-P", workbook_process.__file__, path, wanted or ""]
    if (done := subprocess.run(command, capture_output=True, check=False)).returncode:
        raise InputError(
            f"{path}: a sheet is too large to read; the limits are {workbook_process.MAX_CELLS:,} cells, with the "
            f"empty ones between, and {workbook_process.MAX_BYTES >> 30} GB. If Ctrl+End finds a stray cell far from "
            "the table, delete it. If the pairs are on another sheet, name it with `sheet`, or save it as CSV"
        )
    if isinstance(result := pickle.loads(done.stdout), str):
        raise InputError(f"{path}: {result}")
    names, sheets = result
    if not sheets:
        raise InputError(f"{path} has no sheet {wanted!r}; it has {', '.join(names)}")
    return [Sheet(path, *sheet) for sheet in sheets]


def _unreadable_cells(path: FileName, sheet: str, width: int) -> dict[CellPosition, Unreadable] | None:
    """Finds the errors and unsaved formulas, which calamine reads as empty. It is None if openpyxl cannot open the
    file.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # of the styles and extensions that it leaves out
            suspects = {at for at, cell in _cells(path, sheet, width, saved=False) if cell.data_type in ("f", "e")}
            results = _cells(path, sheet, width, saved=True) if suspects else ()
            saved = {place: cell for place, cell in results if place in suspects}
    except Exception:  # it has no error type of its own for another format, or for styles that it dislikes
        return None
    errors = {place: Unreadable(f"the error {cell.value}") for place, cell in saved.items() if cell.data_type == "e"}
    return errors | {place: _UNSAVED for place, cell in saved.items() if cell.value is None and cell.data_type == "n"}


def _cells(path: FileName, sheet: str, width: int, saved: bool) -> Iterator[tuple[CellPosition, Any]]:
    import openpyxl

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=saved, keep_links=False)) as book:
        book[sheet].reset_dimensions()  # some writers store wrong ones
        for row, cells in enumerate(book[sheet].iter_rows()):
            yield from (((row, column), cell) for column, cell in enumerate(cells[:width]))
