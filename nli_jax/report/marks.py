"""A text as runs: what an edit or a transformation changed, with long stretches folded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from nli_jax.scoring.violation import Change
from nli_jax.text.segmenting import CHUNK_BREAK

CONTEXT = 110
"""The characters that stay in view at each end of a folded run."""

_TOKEN = re.compile(r"\w+|\s+|.")
_SPACE = re.compile(r"\s")


class Run(NamedTuple):
    text: str
    kind: str = "kept"
    """Or "removed", "added", or "quoted" for the part of a text that a transformation took out of it."""


def edited(text: str, edits: Sequence[Change]) -> list[Run]:
    runs, position = [], 0
    for edit in sorted(edits, key=lambda edit: edit.start):
        runs += [Run(text[position : edit.start]), Run(edit.old, "removed"), Run(edit.new, "added")]
        position = edit.end
    return [run for run in (*runs, Run(text[position:])) if run.text]


def changed(old: str, new: str) -> list[Run]:
    """
    >>> [tuple(run) for run in changed("It is wet.", "It is not wet.")]
    [('It is', 'kept'), (' not', 'added'), (' wet.', 'kept')]
    """
    before, found, after = new.partition(old)
    if found:
        return [run for run in (Run(before, "added"), Run(old), Run(after, "added")) if run.text]
    first, second = _TOKEN.findall(old), _TOKEN.findall(new)
    runs = []
    for kind, start, end, new_start, new_end in SequenceMatcher(str.isspace, first, second).get_opcodes():
        gone, come = "".join(first[start:end]), "".join(second[new_start:new_end])
        runs += [Run(gone)] if kind == "equal" else [Run(gone, "removed"), Run(come, "added")]
    return [run for run in runs if run.text]


def with_quote(runs: Iterable[Run], quote: str) -> Iterator[Run]:
    for run in runs:
        before, found, after = run.text.partition(quote) if run.kind == "kept" else (run.text, "", "")
        yield from filter(lambda part: part.text, (Run(before, run.kind), Run(found, "quoted"), Run(after)))


def with_chunk_breaks(text: str) -> str:
    """Draws a rule between the chunks of a premise, in place of the control character that separates them."""
    return text.replace(CHUNK_BREAK.strip("\n"), "───")


def folded(text: str) -> tuple[str, str, str]:
    """Its start, the middle to hide, and its end, cut between words where it has any. A short text is all start."""
    if len(text) < 3 * CONTEXT:
        return text, "", ""
    start, end = (_next_space(text, place) for place in (CONTEXT, len(text) - CONTEXT))
    return text[:start], text[start:end], text[end:]


def _next_space(text: str, place: int) -> int:
    space = _SPACE.search(text, place, place + CONTEXT // 4)
    return space.start() if space else place
