"""Formats numbers and tables as plain text, and as HTML for notebooks."""

from collections.abc import Callable, Sequence
from html import escape


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.2%}"


def points(difference: float) -> str:
    """Formats a difference of two fractions in percentage points, with its sign."""
    return f"{100 * difference:+.2f}"


def interval(bounds: tuple[float, float] | None, written: Callable[[float], str] = percent) -> str:
    return " to ".join(map(written, bounds)) if bounds else "-"


def plural(count: int, noun: str) -> str:
    """Writes a count with its noun.

    >>> plural(1, "text"), plural(2000, "text")
    ('1 text', '2,000 texts')
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(text: str) -> str:
    """Replaces line breaks and control characters by spaces, so that a terminal shows the text as it is."""
    return "".join(character if character.isprintable() else " " for character in text)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Lays out rows as text, with the first column aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def html_table(rows: Sequence[Sequence[str]], caption: str = "") -> str:
    """Lays out rows as an HTML table with a header. Texts are escaped, and MathJax is told to ignore them."""

    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    title = f"<caption>{escape(caption)}</caption>" if caption else ""
    head, body = row(rows[0], "th"), "".join(row(cells, "td") for cells in rows[1:])
    return f'<table class="tex2jax_ignore mathjax_ignore">{title}<thead>{head}</thead><tbody>{body}</tbody></table>'
