"""Splits a text into segments that show what an edit or a transformation changed, and folds long stretches."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from nli_jax.scoring.violation import Change
from nli_jax.text.segmenting import CHUNK_BREAK

CONTEXT = 110
"""How many characters stay visible at each end of a folded segment."""

_TOKEN = re.compile(r"\w+|\s+|.")
_SPACE = re.compile(r"\s")


class Segment(NamedTuple):
    text: str
    kind: str = "kept"
    """"kept", "removed", "added", or "quoted" for the part of a text that a transformation extracted."""


def edited(text: str, edits: Sequence[Change]) -> list[Segment]:
    segments, position = [], 0
    for edit in sorted(edits, key=lambda edit: edit.start):
        segments += [Segment(text[position : edit.start]), Segment(edit.old, "removed"), Segment(edit.new, "added")]
        position = edit.end
    return [segment for segment in (*segments, Segment(text[position:])) if segment.text]


def changed(old: str, new: str) -> list[Segment]:
    """Compares two texts word by word.

    >>> [tuple(segment) for segment in changed("It is wet.", "It is not wet.")]
    [('It is', 'kept'), (' not', 'added'), (' wet.', 'kept')]
    """
    before, match, after = new.partition(old)
    if match:
        return [
            segment for segment in (Segment(before, "added"), Segment(old), Segment(after, "added")) if segment.text
        ]
    first, second = _TOKEN.findall(old), _TOKEN.findall(new)
    segments = []
    for kind, start, end, new_start, new_end in SequenceMatcher(str.isspace, first, second).get_opcodes():
        removed, added = "".join(first[start:end]), "".join(second[new_start:new_end])
        segments += [Segment(removed)] if kind == "equal" else [Segment(removed, "removed"), Segment(added, "added")]
    return [segment for segment in segments if segment.text]


def with_quote(segments: Iterable[Segment], quote: str) -> Iterator[Segment]:
    for segment in segments:
        before, match, after = segment.text.partition(quote) if segment.kind == "kept" else (segment.text, "", "")
        yield from filter(
            lambda part: part.text, (Segment(before, segment.kind), Segment(match, "quoted"), Segment(after))
        )


def with_chunk_breaks(text: str) -> str:
    """Draws a rule between the chunks of a premise, in place of the control character that separates them."""
    return text.replace(CHUNK_BREAK.strip("\n"), "───")


def folded(text: str) -> tuple[str, str, str]:
    """Splits a text between words into its start, a middle to hide, and its end. A short text is all start."""
    if len(text) < 3 * CONTEXT:
        return text, "", ""
    start, end = (_next_space(text, place) for place in (CONTEXT, len(text) - CONTEXT))
    return text[:start], text[start:end], text[end:]


def _next_space(text: str, place: int) -> int:
    space = _SPACE.search(text, place, place + CONTEXT // 4)
    return space.start() if space else place
