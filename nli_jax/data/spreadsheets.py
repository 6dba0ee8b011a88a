"""The cells of Excel and OpenDocument workbooks."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from nli_jax.data.files import FileName
from nli_jax.data.rows import Unreadable
from nli_jax.errors import InputError

log = logging.getLogger(__name__)

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_UNSAVED = Unreadable("a formula with no saved result; open the workbook in a spreadsheet and save it")
_MERGED = Unreadable("merged with the cell to its left; unmerge them")

Place = tuple[int, int]
"""A row and a column, from 0."""


@dataclass(frozen=True)
class Sheet:
    path: FileName
    name: str
    rows: list[list[Any]]
    """From the sheet's first. Errors, unsaved formulas and the covered parts of merged cells are empty here."""
    merged: Sequence[tuple[Place, Place]]

    def rows_below(self, header: int, used: Sequence[int]) -> list[list[Any]]:
        """Those after the line `header`, with nothing left empty in the columns `used` that only looks so."""
        rows = [list(row) for row in self.rows]
        for (top, left), (bottom, right) in self.merged:
            if header <= top < len(rows) and left < len(rows[top]) and (shared := rows[top][left]) != "":
                filled = [row for row in range(top, min(bottom + 1, len(rows))) if any(self.rows[row])]
                for row, column in product(filled, (column for column in used if left <= column <= right)):
                    rows[row][column] = shared if column == left else _MERGED
        if (faults := _faults(self.path, self.name)) is None:
            faults = {}
            if any(row[column] == "" for row in rows[header:] for column in used):
                log.warning("%s: errors such as #N/A read as empty cells here; as .xlsx they are reported", self.path)
        for (row, column), fault in faults.items():
            if column in used:
                rows += ([""] * len(self.rows[0]) for _ in range(row + 1 - len(rows)))
                rows[row][column] = fault
        return rows[header:]


def read_sheets(path: FileName) -> dict[str, Sheet]:
    """A formula gives its saved result, and is never run."""
    import python_calamine

    try:
        with Path(path).open("rb") as file, python_calamine.load_workbook(file) as book:
            sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
            return {
                name: Sheet(path, name, _typed_rows(sheet), sheet.merged_cell_ranges or ())
                for name, sheet in sheets.items()
            }
    except python_calamine.CalamineError as error:
        raise InputError(f"{path}: this cannot be read as a workbook ({error})") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def _typed_rows(sheet: Any) -> list[list[Any]]:
    return [[_as_typed(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]


def _as_typed(cell: Any) -> Any:
    """A workbook stores 7 as 7.0. What was typed for a date cannot be told, so that stays a date."""
    if isinstance(cell, bool):
        return str(cell).upper()
    return f"{cell:.15g}" if isinstance(cell, int | float) else cell


def _faults(path: FileName, sheet: str) -> dict[Place, Unreadable] | None:
    """The errors and unsaved formulas, which calamine gives as empty. None if openpyxl cannot read the workbook."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of the styles and extensions that it leaves out
            suspects = {place for place, cell in _cells(path, sheet, saved=False) if cell.data_type in ("f", "e")}
            results = _cells(path, sheet, saved=True) if suspects else ()
            saved = {place: cell for place, cell in results if place in suspects}
    except Exception:  # it has no error type of its own for another format, or for styles that it dislikes
        return None
    errors = {place: Unreadable(f"the error {cell.value}") for place, cell in saved.items() if cell.data_type == "e"}
    return errors | {place: _UNSAVED for place, cell in saved.items() if cell.value is None and cell.data_type == "n"}


def _cells(path: FileName, sheet: str, saved: bool) -> Iterator[tuple[Place, Any]]:
    import openpyxl

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=saved, keep_links=False)) as book:
        book[sheet].reset_dimensions()  # some writers store wrong ones
        for row, cells in enumerate(book[sheet].iter_rows()):
            yield from (((row, column), cell) for column, cell in enumerate(cells))
