"""A sentence as the user wrote it, with the character offsets of its tokens."""

import re
from dataclasses import dataclass
from functools import cached_property

from nli_jax.text.tree import Tree, parse_tree

Span = tuple[int, int]

_TOKEN = re.compile(r"\w+(?=n['’]t\b)|n['’]t\b|['’](?:s|re|ve|ll|d|m)\b|\w+(?:(?:-|(?<=\d)[.,:](?=\d))\w+)*|\S", re.I)
_SPACE = re.compile(r"\s*")
_QUOTES = ('"', "“", "”", "'", "‘", "’")
_SPELLINGS = {
    "-LRB-": ("(",),
    "-RRB-": (")",),
    "-LSB-": ("[",),
    "-RSB-": ("]",),
    "-LCB-": ("{",),
    "-RCB-": ("}",),
    "``": _QUOTES,
    "''": _QUOTES,
    "`": _QUOTES,
    "--": ("—", "–", "-"),
    "...": ("…",),
}


@dataclass(frozen=True)
class Sentence:
    """A text, with an optional Penn Treebank parse in `brackets`, which is read only when it is first needed."""

    text: str
    brackets: str | None = None

    @property
    def tree(self) -> Tree | None:
        """The parse tree. It is None without a parse, and for a parse of some other text."""
        return self._analysis[0]

    @property
    def spans(self) -> tuple[Span, ...]:
        """The character span of each token, or of each leaf if there is a tree."""
        return self._analysis[1]

    @property
    def tokens(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    @cached_property
    def _analysis(self) -> tuple[Tree | None, tuple[Span, ...]]:
        tree = parse_tree(self.brackets) if self.brackets else None
        if tree and (spans := _locate(tree.leaves, self.text)):
            return tree, spans
        return None, tuple(match.span() for match in _TOKEN.finditer(self.text))


def _locate(leaves: tuple[str, ...], text: str) -> tuple[Span, ...] | None:
    """Finds the leaves in the text, undoing the Treebank's respellings. None if they are not its tokens."""
    spans: list[Span] = []
    end = 0
    for leaf in leaves:
        start = end + len(_SPACE.match(text, end)[0])  # type: ignore[index]
        spellings = (leaf, *_SPELLINGS.get(leaf, ()), leaf.replace("'", "’"), leaf.replace("\\", ""))
        matching = next((spelling for spelling in spellings if text.startswith(spelling, start)), None)
        if matching:
            end = start + len(matching)
            spans.append((start, end))
        elif leaf == "." and text[:end].endswith("."):  # parsers repeat the full stop of a final abbreviation
            spans.append((end, end))
        else:
            return None
    return None if text[end:].strip() else tuple(spans)
