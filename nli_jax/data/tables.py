"""The one reader of users' tables: rows from any supported format, under normalised column names."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nli_jax.data import records, spreadsheets
from nli_jax.data.delimited import SEPARATORS, read_cells
from nli_jax.data.files import FileName, read_lines
from nli_jax.errors import InputError

MAX_CHARACTERS = 131_072
"""In a sentence. It is the csv module's limit on a cell, so that every format takes the same sentences."""
_HEADER_WITHIN_LINES = 50

IsHeader = Callable[[Collection[str]], bool]


@dataclass(frozen=True)
class Row:
    path: FileName
    line: int
    cells: dict[str, Any]

    def error(self, message: str) -> InputError:
        return InputError.at(self.path, self.line, message)

    def column(self, names: Sequence[str]) -> str | None:
        """The first of `names` that this row has."""
        return next((name for name in names if name in self.cells), None)

    def text(self, names: Sequence[str], advice: str = "") -> str:
        """The sentence in the first of the columns `names` that this row has."""
        name = self.column(names)
        if name is None:
            raise self.error(f"no {names[0]} among the fields {', '.join(self.cells)[:200]}{advice}")
        return self.sentence(self.cells[name], names[0])

    def sentence(self, value: object, role: str) -> str:
        if value is not None and not isinstance(value, str):
            raise self.error(f"the {role} must be text, not {json.dumps(value, default=repr)[:40]}")
        if not value or not value.strip():
            raise self.error(f"the {role} is empty")
        if len(value) > MAX_CHARACTERS:
            raise self.error(f"the {role} has {len(value):,} characters; the limit is {MAX_CHARACTERS:,}")
        return value.strip()


@lru_cache(maxsize=1024)
def normalise(name: str) -> str:
    """A name without its letter case, spaces and marks: `Gold Label` and `gold_label` are the same column."""
    return re.sub(r"[\W_]", "", name.lower())


def read_rows(path: FileName, is_header: IsHeader, expected: str, sheet: str | None = None) -> Iterator[Row]:
    """The rows that are not empty. In a table, `is_header` finds the header, and `expected` describes it."""
    suffixes = Path(str(path).lower().removesuffix(".gz")).suffix, Path(path).suffix.lower()
    if suffixes[1] in spreadsheets.SUFFIXES:
        return _sheet_rows(path, is_header, expected, sheet)
    if suffixes[1] in (".parquet", ".pq"):
        return _named_rows(path, records.parquet(path))
    lines = read_lines(path)
    head = list(islice(lines, _HEADER_WITHIN_LINES))
    first = next((line.strip() for line in head if line.strip()), "")
    if not first:
        raise InputError(f"{path}: the file is empty")
    is_json = suffixes[0] in (".jsonl", ".json", ".ndjson")
    if first.startswith("[") and (is_json or re.match(r"\[\s*(\{|$)", first)):
        return _named_rows(path, records.json_array(path, "".join(chain(head, lines))))
    if is_json or re.match(r'\{\s*("|\}|$)', first):
        return _named_rows(path, records.json_lines(path, chain(head, lines)))
    if suffixes[0] == ".xml":
        return _named_rows(path, records.rte_xml(path, "".join(chain(head, lines))))
    for number, line in enumerate(head, 1):
        for separator in SEPARATORS:
            names = _names(next(read_cells(path, [line], number, separator, strict=False))[1])
            if is_header(names):
                body = read_cells(path, chain(head[number:], lines), number + 1, separator)
                return _table_rows(path, number, names, body)
    raise InputError.at(path, 1, f"the file starts with {first[:60]!r}; found no header row with {expected}")


def _names(cells: Iterable[object]) -> list[str]:
    return [normalise(str(cell)) for cell in cells]


def _named_rows(path: FileName, found: Iterable[tuple[int, Mapping[str, Any]]]) -> Iterator[Row]:
    for number, record in found:
        cells = {normalise(name): value for name, value in record.items()}
        if len(cells) < len(record):
            _refuse_repeats(path, number, _names(record))
        if any(value not in (None, "") for value in cells.values()):
            yield Row(path, number, cells)


def _sheet_rows(path: FileName, is_header: IsHeader, expected: str, wanted: str | None) -> Iterator[Row]:
    sheets = spreadsheets.read_sheets(path)
    named = [name for name in sheets if wanted is None or name.lower() == wanted.lower()]
    if not named:
        raise InputError(f"{path} has no sheet {wanted!r}; it has {', '.join(sheets)}")
    headers = {
        name: [number for number, row in enumerate(sheets[name][:_HEADER_WITHIN_LINES], 1) if is_header(_names(row))]
        for name in named
    }
    fitting = [name for name in named if headers[name]]
    if not fitting:
        raise InputError(f"{path}: in {', '.join(named)}, found no header row with {expected}")
    if len(fitting) > 1:
        raise InputError(f"{path}: the sheets {', '.join(fitting)} all have such rows; choose one with --sheet")
    rows, header = sheets[fitting[0]], headers[fitting[0]][0]
    names = [*_names(rows[header - 1]), "end of row"]  # a note beside the table is no sign of a cell split in two
    return _table_rows(f"{path}[{fitting[0]}]", header, names, enumerate(rows[header:], header + 1))


def _table_rows(
    path: FileName, header_line: int, names: list[str], body: Iterable[tuple[int, list[Any]]]
) -> Iterator[Row]:
    while not names[-1]:
        names.pop()
    _refuse_repeats(path, header_line, names)
    for number, cells in body:
        cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
        if not any(cells):
            continue
        if any(cells[len(names) :]):
            message = f"{len(cells)} cells under a header of {len(names)}; quote a sentence that holds the separator"
            raise InputError.at(path, number, message)
        if len(cells) < len(names) and names[-1] == "goldlabel" and "label1" in names[: len(cells) - 1]:
            cells[-1:-1] = [""] * (len(names) - len(cells))  # GLUE leaves out absent annotators, before the gold label
        cells += [""] * (len(names) - len(cells))
        yield Row(path, number, dict(zip(names, cells, strict=False)))


def _refuse_repeats(path: FileName, line: int, names: Iterable[str]) -> None:
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise InputError.at(path, line, f"the column {name!r} appears more than once")
        seen.add(name)
