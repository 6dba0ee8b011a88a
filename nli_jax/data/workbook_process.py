"""A program that writes a workbook's filled cells to stdout. Its arguments are the file, and a sheet or "" for all.

calamine sets memory aside for a sheet's whole rectangle, and aborts its process if it cannot. One stray cell in a far
corner makes that gigabytes, so calamine gets a process of its own, with a cap.
"""

import pickle
import sys
from contextlib import suppress
from typing import Any

MAX_BYTES, MAX_CELLS = 2 << 30, 20_000_000


def _filled(sheet: Any) -> dict[int, dict[int, Any]]:
    if sheet.height * sheet.width > MAX_CELLS:
        sys.exit(1)
    top, left = sheet.start or (0, 0)
    rows = ((row, cells) for row, cells in enumerate(sheet.to_python(), top) if cells.count("") < len(cells))
    return {row: {n: _as_typed(cell) for n, cell in enumerate(cells, left) if cell != ""} for row, cells in rows}


def _as_typed(cell: Any) -> Any:
    """Restores what was typed, as a workbook stores 7 as 7.0. A date's spelling is lost, so it stays a date."""
    if isinstance(cell, bool):
        return str(cell).upper()
    return f"{cell:.15g}" if isinstance(cell, int | float) else cell


def _main(path: str, wanted: str) -> None:
    """Pickles the sheets' names, and the cells and merged ranges of those wanted; or else what is wrong, as text."""
    import python_calamine

    with suppress(ImportError, ValueError):  # on Windows and macOS, or under a lower cap
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    try:
        with open(path, "rb") as file, python_calamine.load_workbook(file) as book:  # noqa: PTH123
            sheets = (book.get_sheet_by_name(name) for name in book.sheet_names if wanted.lower() in ("", name.lower()))
            result: Any = book.sheet_names, [(s.name, _filled(s), s.merged_cell_ranges or ()) for s in sheets]
    except python_calamine.CalamineError as error:
        if "Cell limit" in str(error):
            raise
        result = f"this cannot be read as a workbook ({error})"
    except OSError as error:
        result = str(error.strerror or error)
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    _main(*sys.argv[1:])
