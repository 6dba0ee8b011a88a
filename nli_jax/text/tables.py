"""Converts Markdown and HTML tables to short statements, one for each cell, which name the cell's row and column."""

import re
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser
from itertools import count, product
from typing import NamedTuple

from markdown_it import MarkdownIt

from nli_jax.text.sentence import Span

_MARKDOWN = MarkdownIt("js-default").disable(["code", "reference"])
_MARKDOWN.parse("|a|\n|-|\n|*b*|")  # It builds its tables of rules on first use, which two threads must not do at once.
_DELIMITER_ROW = re.compile(r"-[ :]*\||\|[ :]*-")
_HTML_TABLE = re.compile(r"<table\b(?:(?!<table\b).)*?</table>", re.I | re.S)
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
_MARKS = dict.fromkeys("✅✓✔☑", "yes") | dict.fromkeys("❌✗✘✖✕×❎☒🚫", "no") | dict.fromkeys("-–—", "none")
_MOST_LABEL_COLUMNS = 3
"""A row is named by its first cells, as many as it takes to tell it from the other rows, up to this number."""
_MOST_SPANNED, _MOST_PLACES = 50, 50_000
"""The most rows or columns that one HTML cell may cover, and the size of a table from which each covers only one."""


class Cell(NamedTuple):
    span: Span
    """Its characters in the source."""
    text: str
    row: str = ""
    """The name of its row."""


class Table(NamedTuple):
    span: Span
    statements: list[Cell]
    """The cells that hold values, each with the names of its row and its column."""


def tables(source: str) -> list[Table]:
    """Finds the tables in a text, in order.

    >>> (table,) = tables("| Plan | Price | SSO |\\n|---|---|---|\\n| Team | $42 | ✅ |")
    >>> [cell.text for cell in table.statements]
    ['Team Price: $42.', 'Team SSO: yes.']
    """
    html_tables = [Table(match.span(), _html_statements(match)) for match in _HTML_TABLE.finditer(source)]
    source = blanked(source, [table.span for table in html_tables])
    return sorted(table for table in (*html_tables, *_markdown_tables(source)) if table.statements)


def blanked(source: str, spans: Sequence[Span]) -> str:
    """Replaces these parts of a text with spaces, so that the rest keeps its offsets and its lines."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [source[position:start], re.sub(r"[^\r\n]", " ", source[start:end])]
        position = end
    return "".join([*pieces, source[position:]])


def _statements(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> list[Cell]:
    width = _label_width(rows, len(header))
    statements = []
    for row in rows:
        values = [(column, cell) for column, cell in enumerate(row) if column >= width and cell.text]
        label = [cell.text for cell in row[:width]] if values else []
        for column, cell in values or [(column, cell) for column, cell in enumerate(row) if cell.text]:
            name = " ".join(filter(None, [*label, *header[column : column + 1]]))
            value = _MARKS.get(cell.text.rstrip("\ufe0f"), cell.text).removesuffix(".")
            statements.append(Cell(cell.span, f"{name}: {value}." if name else f"{value}.", " ".join(label)))
    return statements


def _label_width(rows: Sequence[Sequence[Cell]], columns: int) -> int:
    """Returns how many of the first columns name a row. A first column that only numbers the rows does not."""
    numbers_the_rows = all(row[0].text.rstrip(".") == str(number) for number, row in enumerate(rows, 1))
    widths = range(2 if numbers_the_rows else 1, min(_MOST_LABEL_COLUMNS, columns - 1) + 1)
    unique = (width for width in widths if len({tuple(cell.text for cell in row[:width]) for row in rows}) == len(rows))
    return next(unique, 1)


def _markdown_tables(source: str) -> Iterator[Table]:
    if not _DELIMITER_ROW.search(source):
        return
    starts = [line.start() for line in LINE.finditer(source)] + [len(source)]
    rows: list[list[Cell]] = []
    table_start = table_end = position = line_end = 0
    is_in_row = False
    for token in _MARKDOWN.parse(source):
        if token.type == "table_open" and token.map:
            table_start, table_end, rows = starts[token.map[0]], starts[token.map[0]], []
        elif token.type == "tr_open" and token.map:
            position, line_end = (starts[line] for line in token.map)
            is_in_row = "|" in source[position:line_end] and table_end >= position  # Prose may follow with no gap.
            if is_in_row:
                delimiter_lines = 0 if rows else 1  # the header is followed by the line of dashes
                table_end = starts[token.map[1] + delimiter_lines]
                rows.append([])
        elif token.type == "inline" and is_in_row:
            start = source.find(token.content, position, line_end)  # It is not found if it has an escaped pipe.
            span = (start, start + len(token.content)) if start >= 0 else (position, line_end - 1)
            position = span[1] if start >= 0 else position
            rows[-1].append(Cell(span, "".join(child.content for child in token.children or ()).strip()))
        elif token.type == "table_close":
            yield Table((table_start, table_end), _statements([cell.text for cell in rows[0]], rows[1:]))
            is_in_row = False


def _html_statements(table: re.Match[str]) -> list[Cell]:
    reader = _HtmlTable(table[0], table.start())
    rows = [[row[column] for column in sorted(row)] for _, row in sorted(reader.grid.items()) if row]
    if not rows:
        return []
    headers = reader.header_rows or int(len(rows[0]) > 2 and len(rows) > 1)
    columns = zip(*rows[:headers], strict=False)
    header = [" ".join(dict.fromkeys(filter(None, (cell.text for cell in column)))) for column in columns]
    cells = _statements(header or [""] * len(rows[0]), rows[headers:])
    by_span: dict[Span, list[Cell]] = {}
    for cell in (*reader.captions, *cells):  # A cell that covers several places makes a statement for each.
        by_span.setdefault(cell.span, []).append(cell)
    return sorted(
        Cell(span, " ".join(dict.fromkeys(cell.text for cell in same)), same[0].row if len(same) == 1 else "")
        for span, same in by_span.items()
    )


class _HtmlTable(HTMLParser):
    """Lays a table's cells out on a grid, where a cell that spans several rows or columns is in each of them."""

    def __init__(self, source: str, offset: int) -> None:
        super().__init__()
        self.grid: dict[int, dict[int, Cell]] = {}
        self.captions: list[Cell] = []
        self.header_rows = 0
        """How many rows at the top have only `th` cells, apart from empty ones."""
        self._starts = [offset, *(offset + newline.end() for newline in re.finditer("\n", source))]
        self._row, self._places, self._has_data = -1, 0, False
        self._open: tuple[str, int, dict[str, str | None], list[str]] | None = None
        self.feed(source)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("tr", "td", "th", "caption"):
            self._close_cell()
            if tag == "tr":
                self._row += 1
            start = self._position() + len(self.get_starttag_text() or "")
            self._open = None if tag == "tr" else (tag, start, dict(attrs), [])
        elif tag in ("br", "p", "li", "div"):
            self.handle_data(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("tr", "td", "th", "caption", "table"):
            self._close_cell()

    def handle_data(self, data: str) -> None:
        if self._open:
            self._open[3].append(data)

    def _position(self) -> int:
        line, column = self.getpos()
        return self._starts[line - 1] + column

    def _close_cell(self) -> None:
        if not self._open:
            return
        (tag, start, attributes, pieces), self._open = self._open, None
        cell = Cell((start, self._position()), " ".join("".join(pieces).split()))
        if tag == "caption":
            if cell.text:
                self.captions.append(cell)
            return
        self._has_data |= tag == "td" and bool(cell.text)
        self.header_rows = min(self.header_rows, max(self._row, 0)) if self._has_data else self._row + 1
        column = next(column for column in count() if column not in self.grid.get(self._row, {}))
        spanned = (re.match(r"\d{1,3}", attributes.get(name) or "") for name in ("rowspan", "colspan"))
        sizes = (range(min(max(int(size[0]), 1), _MOST_SPANNED) if size else 1) for size in spanned)
        for down, across in product(*sizes) if self._places < _MOST_PLACES else [(0, 0)]:
            self._places += 1
            self.grid.setdefault(self._row + down, {})[column + across] = cell
