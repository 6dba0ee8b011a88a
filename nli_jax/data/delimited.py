"""Splits CSV and TSV text into cells."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator

from nli_jax.data.files import FileName
from nli_jax.errors import InputError

SEPARATORS = "\t,;|"
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_WRITTEN_CELL = r'(?:"(?=[^"]*+""|[^"]*[\t\n\r,;])(?:[^"]|"")*+"|""|[^"\t\n]*+)'
_AS_WRITERS_QUOTE = re.compile(rf"{_WRITTEN_CELL}(?:\t{_WRITTEN_CELL})*\n?")
"""Matches a record in which exactly those cells are quoted that need it."""
_TOO_LONG = "a cell is too long to be a sentence; is a quote left open?"

CellRecords = Iterator[tuple[int, list[str]]]
"""Each record's cells, with the line that it starts on."""


def split_line(line: str, separator: str) -> list[str]:
    """Splits one line into cells, tolerantly, since it may be a title, a header, or part of a record."""
    if separator == "\t":
        return _unquoted(line)
    try:
        return next(_csv([line], separator, strict=False))
    except csv.Error:
        return []


def read_cells(
    path: FileName, lines: Iterable[str], first_line: int, separator: str, quoting: str, header: str
) -> CellRecords:
    """Yields each record's cells. `header` is a line with as many cells as a full row, or empty if none is known."""
    if quoting == "none":
        return ((number, line.rstrip("\n").split(separator)) for number, line in enumerate(lines, first_line))
    if quoting == "auto" and separator == "\t":
        return _tab_records(path, iter(lines), first_line, header)
    return _quoted_records(path, lines, first_line, separator)


def _csv(lines: Iterable[str], separator: str, strict: bool = True) -> Iterator[list[str]]:
    """Runs the csv module. It would end a record at a bare CR, so that is passed through as a NUL, which no line
    has."""
    hidden = (line.replace("\r", "\0") for line in lines)
    for cells in csv.reader(hidden, delimiter=separator, skipinitialspace=separator != "\t", strict=strict):
        yield [cell.replace("\0", "\r") for cell in cells]


def _quoted_records(path: FileName, lines: Iterable[str], number: int, separator: str) -> CellRecords:
    try:
        for cells in _csv(lines, separator):
            yield number, cells
            number += 1 + sum(cell.count("\n") for cell in cells)
    except csv.Error as error:
        message = f'cannot read this row ({error}); quote the whole cell, and write a quote inside it as ""'
        raise InputError.at(path, number, _TOO_LONG if "field limit" in str(error) else message) from error


def _tab_records(path: FileName, lines: Iterator[str], number: int, header: str) -> CellRecords:
    """Reads TSV in which a quote may be text or may enclose a cell.

    NLI corpora write quotes as text, while pandas and Excel put them around a cell with a tab or a line break. Where
    the two readings differ, the one that gives full rows is taken.
    """
    widths = {header.count("\t") + 1, header.rstrip().count("\t") + 1} if header else set()
    quotes_all, has_bare_quotes = '"' in header, False
    ahead: deque[str] = deque()
    while line := ahead.popleft() if ahead else next(lines, ""):
        cells, span = _unquoted(line), [line]
        if any(cell.startswith('"') and not _QUOTED_CELL.fullmatch(cell) for cell in line.rstrip("\n").split("\t")):
            try:
                quoted = next(_csv(_recording(span, ahead, lines), "\t"))
            except csv.Error as error:
                if "field limit" in str(error) and len(cells) not in widths:
                    raise InputError.at(path, number, _TOO_LONG) from error
                quoted = cells
            as_written = not has_bare_quotes and (quotes_all or bool(_AS_WRITERS_QUOTE.fullmatch("".join(span))))
            if quoted is not cells and _takes_quotes(path, number, quoted, span, widths, as_written):
                yield number, quoted
                number += len(span)
                continue
            ahead.extendleft(reversed(span[1:]))
        if '"' in line and not has_bare_quotes:
            has_bare_quotes = not all(_QUOTED_CELL.fullmatch(c) for c in line.rstrip("\n").split("\t") if '"' in c)
        if line.strip():
            widths.add(len(cells))
        yield number, cells
        number += 1


def _recording(span: list[str], ahead: deque[str], lines: Iterator[str]) -> Iterator[str]:
    """Yields the line in `span` and then the later lines, and adds each to `span` as it is read."""
    yield span[0]
    while line := ahead.popleft() if ahead else next(lines, ""):
        span.append(line)
        yield line


def _takes_quotes(
    path: FileName, number: int, quoted: list[str], span: list[str], widths: set[int], as_written: bool
) -> bool:
    """Decides whether the lines of `span` are the one record `quoted`. `widths` are the rows' cell counts so far."""
    lines_fit = all(line.count("\t") + 1 in widths for line in span if line.strip())
    record_fits = len(quoted) in widths
    if lines_fit != record_fits:
        return record_fits
    if widths and not as_written:
        return False
    raise InputError.at(
        path,
        number,
        "a quote on this line may enclose a cell with a tab or a line break, or may be text; "
        'pass `quoting="csv"` for the first (as pandas and Excel write), or `quoting="none"` for the second',
    )


def _unquoted(line: str) -> list[str]:
    """Splits at tabs, and removes quotes only where a writer must have added them: around quotes or a CR, or
    everywhere.
    """
    cells = line.rstrip("\n").split("\t")
    if '"' not in line:
        return cells
    quoted = [_QUOTED_CELL.fullmatch(cell) for cell in cells]
    whole_row = all(match or not cell for match, cell in zip(quoted, cells, strict=True))
    return [
        match[1].replace('""', '"') if match and (whole_row or '""' in match[1] or "\r" in cell) else cell
        for match, cell in zip(quoted, cells, strict=True)
    ]
