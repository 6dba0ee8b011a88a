"""Converts Markdown to blocks of plain text, keeping the source offset of each character."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token

from nli_jax.text.sentence import Span
from nli_jax.text.tables import LINE, blanked, tables

_PARSER = MarkdownIt("js-default").disable(["code", "reference", "text_join", "strikethrough", "table"], True)
"""Indented text is prose, and nothing that a reader would see is taken for a definition."""
_PARSER.parse("*a*\n\n- b")  # It builds its tables of rules on first use, which two threads must not do at once.
_NO_MARK = re.compile(r"(?m)^ *\d{3,9}[.)]|\A\s*\d+[.)]\s*\Z")
"""Matches a year or a bare number, which Markdown would take for the number of a list item."""
_STAND_IN = "\ue000"
_TARGET = re.compile(r"[*_`]*\]\((?:[^()]|\([^()]*\))*\)")
_FENCE = re.compile(r"\s*(?:```|~~~)[\w+-]*\s*")
_PROSE_FENCES = ("text", "txt", "plaintext", "markdown", "md")
_SENTENCE = re.compile(r"\s*[A-Z][\w ,'’-]+[.!?]\s*")
"""A fence that names no language holds prose if each of its lines is like this."""
BOLD_LEVEL = 7
"""A paragraph that is all in bold counts as a heading below Markdown's six levels."""


@dataclass(frozen=True)
class TextBlock:
    kind: Literal["text", "heading", "cell", "code"]
    text: str
    places: Sequence[int]
    """The offset in the source of each character."""
    level: int = 0
    """A heading's level, or how deeply another block is nested in lists and quotations."""

    def span(self, start: int, end: int) -> Span:
        return self.places[start], self.places[end - 1] + 1

    def without(self, pattern: re.Pattern[str]) -> "TextBlock":
        gone = {index for match in pattern.finditer(self.text) for index in range(*match.span())}
        kept = [index for index in range(len(self.text)) if index not in gone]
        return replace(
            self, text="".join(self.text[index] for index in kept), places=[self.places[index] for index in kept]
        )


def blocks(source: str) -> list[TextBlock]:
    """Splits Markdown into paragraphs, headings, table cells and lines of code, in order.

    A cell names its row and its column. Whatever is not parsed is text as it stands.

    >>> [(block.kind, block.text) for block in blocks("# Tolls\\n1. They [ended](http://a.b) in **2005**.")]
    [('heading', 'Tolls'), ('text', 'They ended in 2005.')]
    """
    text_blocks, in_source = list[TextBlock](), tables(source)
    for (start, end), text, _ in (cell for table in in_source for cell in table.statements):
        text_blocks.append(TextBlock("cell", text, [start] * (len(text) - 1) + [end - 1]))
    source = blanked(source, [table.span for table in in_source])
    masked = _NO_MARK.sub(lambda mark: re.sub("[.)]", _STAND_IN, mark[0]), source.replace("\0", " "))
    starts = [line.start() for line in LINE.finditer(source)] + [len(source)]
    tokens, unread, code = _PARSER.parse(masked), set(range(len(starts) - 1)), set[int]()
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type == "fence" and token.map and _is_code(token):
            code.update(range(*token.map))
        elif before and token.type == "inline" and token.map and token.map[0] in unread:
            unread -= set(range(*token.map))
            text_blocks.append(_paragraph(before, token, source, masked, *(starts[line] for line in token.map)))
    for line in unread:
        if not _FENCE.fullmatch(text := source[starts[line] : starts[line + 1]]):
            text_blocks.append(
                TextBlock("code" if line in code else "text", text, range(starts[line], starts[line + 1]))
            )
    return sorted(
        (block for block in text_blocks if any(map(str.isalnum, block.text))), key=lambda block: block.places[0]
    )


def _is_code(fence: Token) -> bool:
    if language := fence.info.strip().lower():
        return language not in _PROSE_FENCES
    return not all(_SENTENCE.fullmatch(line) for line in fence.content.splitlines() if line.strip())


def _paragraph(opening: Token, inline: Token, source: str, masked: str, start: int, end: int) -> TextBlock:
    start = max(start, masked.find(inline.content.partition("\n")[0], start, end))
    text, places = _plain(inline, masked, start, end)
    text = re.sub(_STAND_IN, lambda mark: source[places[mark.start()]], text)
    if opening.type == "heading_open":
        return TextBlock("heading", text, places, int(opening.tag[1]))
    shown = [child.type for child in inline.children or () if child.content or child.type != "text"]
    if shown == ["strong_open", "text", "strong_close"] and opening.level == 0:
        return TextBlock("heading", text, places, BOLD_LEVEL)
    return TextBlock("text", text, places, opening.level)


def _plain(inline: Token, source: str, position: int, end: int) -> tuple[str, list[int]]:
    """Extracts a block's text. The parser gives no offsets within a block, so each piece is searched for in turn."""
    text, places = "", list[int]()
    for child in inline.children or ():
        if child.type == "link_close" and (target := _TARGET.match(source, position, end)):
            position = target.end()
        piece = "\n" if child.type.endswith("break") else child.content
        written = child.markup if child.type == "text_special" else piece
        if piece and (start := source.find(written, position, end)) >= 0:
            position = start + len(written)
        text += piece
        places += [min(max(place, 0), end - 1) for place in range(position - len(piece), position)]
    return text, places
