"""Where a text's sentences are."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from nli_jax.text.sentence import Span

_LINE = re.compile(r".+(?:\n[ \t]*[a-z].*)*")
_WINDOW = 4096
"""Characters split at a time, as the library's time grows with the square of the number of quotations."""
_PASSAGE_SENTENCES, _PASSAGE_WORDS = 3, 60


def sentence_spans(text: str) -> list[Span]:
    """The characters `start:end` of each sentence, in order. Only white space is left out.

    A line break ends a sentence, as after a heading, unless a small letter follows it. A sentence of more than
    4,096 characters is cut, at a space if it has one.

    >>> sentence_spans("Dr. Lee left. She came back.")
    [(0, 13), (14, 28)]
    """
    readable = text.encode(errors="replace").decode()  # The library refuses half of a surrogate pair.
    spans = []
    for line in _LINE.finditer(readable):
        start = line.start()
        for end in _ends(readable, *line.span()):
            piece = readable[start:end].lstrip()
            if piece:
                spans.append((end - len(piece), end - len(piece) + len(piece.rstrip())))
            start = end
    return spans


@lru_cache(maxsize=1 << 8)
def is_passage(text: str) -> bool:
    """Whether it is longer than the premises that models of sentences were trained on."""
    is_wordy = len(text.split(maxsplit=_PASSAGE_WORDS)) >= _PASSAGE_WORDS
    return is_wordy or len(sentence_spans(text)) >= _PASSAGE_SENTENCES


def are_passages(texts: Sequence[str]) -> bool:
    """Whether most are, going by a hundred."""
    some = texts[:: len(texts) // 100 + 1]
    return 2 * sum(map(is_passage, some)) > len(some)


def _ends(text: str, start: int, end: int) -> Iterator[int]:
    from sentencex import get_sentence_boundaries

    while start < end:
        window = text[start : min(end, start + _WINDOW)]
        cuts = [found["start_index"] for found in get_sentence_boundaries("en", window)[1:]]
        if start + len(window) == end:
            cuts.append(len(window))
        elif not any(cuts):
            cuts = [window.rfind(" ") + 1 or len(window)]
        yield from (start + cut for cut in cuts)
        start += cuts[-1]
