"""Figures as plain text, and as HTML for notebooks."""

from collections.abc import Callable, Sequence
from html import escape


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.2%}"


def points(difference: float) -> str:
    """A difference of fractions, in percentage points."""
    return f"{100 * difference:+.2f}"


def interval(bounds: tuple[float, float] | None, written: Callable[[float], str] = percent) -> str:
    return " to ".join(map(written, bounds)) if bounds else "-"


def printable(text: str) -> str:
    """On one line, and without anything that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def html_table(rows: Sequence[Sequence[str]], caption: str = "") -> str:
    """The first row is the header. Every text stays text: the classes keep MathJax off a notebook's dollar signs."""

    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    title = f"<caption>{escape(caption)}</caption>" if caption else ""
    head, body = row(rows[0], "th"), "".join(row(cells, "td") for cells in rows[1:])
    return f'<table class="tex2jax_ignore mathjax_ignore">{title}<thead>{head}</thead><tbody>{body}</tbody></table>'
