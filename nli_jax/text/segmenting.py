"""Where a text's sentences are."""

import re

from nli_jax.text.sentence import Span

_LINE = re.compile(r".+")


def sentence_spans(text: str) -> list[Span]:
    """The characters `start:end` of each sentence, in order. Only white space is left out; a line break ends one.

    >>> sentence_spans("Dr. Lee left. She came back.")
    [(0, 13), (14, 28)]
    """
    from sentencex import get_sentence_boundaries

    spans = []
    for line in _LINE.finditer(text):
        for found in get_sentence_boundaries("en", line[0]):
            piece = found["text"]
            start = line.start() + found["start_index"] + len(piece) - len(piece.lstrip())
            if length := len(piece.strip()):
                spans.append((start, start + length))
    return spans
