"""Markdown as blocks of plain text, in which each character remembers where it was written."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token

from nli_jax.text.sentence import Span

_PARSER = MarkdownIt("js-default").disable(["code", "reference", "text_join", "strikethrough"], ignoreInvalid=True)
"""Indented text is prose, and nothing that a reader would see is taken for a definition."""
_PARSER.parse("*a*\n\n- b")  # It builds its tables of rules on first use, which two threads must not do at once.
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
_NO_MARK = re.compile(r"(?m)^ *\d{3,9}[.)]|\A\s*\d+[.)]\s*\Z")
"""A year or a bare figure, which Markdown would take for a list's number."""
_STAND_IN = "\ue000"
_TARGET = re.compile(r"[*_`]*\]\((?:[^()]|\([^()]*\))*\)")
_FENCE = re.compile(r"\s*(?:```|~~~)[\w+-]*\s*")


@dataclass(frozen=True)
class Block:
    kind: Literal["text", "heading", "row"]
    text: str
    places: Sequence[int]
    """In the source, of each character."""

    def span(self, start: int, end: int) -> Span:
        return self.places[start], self.places[end - 1] + 1

    def without(self, pattern: re.Pattern[str]) -> "Block":
        gone = {at for found in pattern.finditer(self.text) for at in range(*found.span())}
        kept = [at for at in range(len(self.text)) if at not in gone]
        return Block(self.kind, "".join(self.text[at] for at in kept), [self.places[at] for at in kept])


def blocks(source: str) -> list[Block]:
    """In order. A table's row names its columns. Code, and whatever else is not parsed, is text as it stands.

    >>> [(block.kind, block.text) for block in blocks("# Tolls\\n1. They [ended](http://a.b) in **2005**.")]
    [('heading', 'Tolls'), ('text', 'They ended in 2005.')]
    """
    masked = _NO_MARK.sub(lambda found: re.sub("[.)]", _STAND_IN, found[0]), source.replace("\0", " "))
    starts = [line.start() for line in _LINE.finditer(source)] + [len(source)]
    found, header, unread = list[Block](), list[str](), set(range(len(starts) - 1))
    tokens = _PARSER.parse(masked)
    for at, token in enumerate(tokens):
        if token.type not in ("tr_open", "inline") or not token.map or token.map[0] not in unread:
            continue
        unread -= set(range(*token.map))
        start, end = (starts[line] for line in token.map)
        if token.type == "inline":
            shown = [child.type for child in token.children or () if child.content or child.type != "text"]
            is_bold = shown == ["strong_open", "text", "strong_close"] and tokens[at - 1].level == 0
            start = max(start, masked.find(token.content.partition("\n")[0], start, end))
            text, places = _plain(token, masked, start, end)
            text = re.sub(_STAND_IN, lambda mark: source[places[mark.start()]], text)  # noqa: B023
            found.append(Block("heading" if is_bold or tokens[at - 1].type == "heading_open" else "text", text, places))
            continue
        cells = [_plain(cell, masked, start, end)[0] for cell in _cells(tokens, at)]
        is_header = tokens[at - 1].type == "thead_open"
        header = cells if is_header else header
        named = (cell if is_header or not name else f"{name}: {cell}" for name, cell in zip(header, cells, strict=True))
        text = ", ".join(each for each, cell in zip(named, cells, strict=True) if cell)
        last = start + len(source[start:end].rstrip()) - 1
        found.append(Block("heading" if is_header else "row", text, [start] * (len(text) - 1) + [last]))
    for line in unread:
        if not _FENCE.fullmatch(text := source[starts[line] : starts[line + 1]]):
            found.append(Block("text", text, range(starts[line], starts[line + 1])))
    return sorted((block for block in found if any(map(str.isalnum, block.text))), key=lambda block: block.places[0])


def _cells(tokens: Sequence[Token], at: int) -> Iterator[Token]:
    while tokens[at := at + 1].type != "tr_close":
        if tokens[at].type == "inline":
            yield tokens[at]


def _plain(inline: Token, source: str, at: int, end: int) -> tuple[str, list[int]]:
    """The parser gives no offsets within a block, so each piece is looked for after the one before."""
    text, places = "", list[int]()
    for child in inline.children or ():
        if child.type == "link_close" and (target := _TARGET.match(source, at, end)):
            at = target.end()
        piece = "\n" if child.type.endswith("break") else child.content
        written = child.markup if child.type == "text_special" else piece
        if piece and (found := source.find(written, at, end)) >= 0:
            at = found + len(written)
        text += piece
        places += [min(max(place, 0), end - 1) for place in range(at - len(piece), at)]
    return text, places
