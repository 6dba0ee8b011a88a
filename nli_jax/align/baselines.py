"""Aligners that need no training."""

from collections.abc import Sequence

import numpy as np

from nli_jax.align.similarity import SimilarityMatrix, equal, spelling
from nli_jax.text.alignment import Alignment


def bag_of_words(pairs: Sequence[Alignment]) -> list[Alignment]:
    """Links every hypothesis token to the premise token that is spelt most like it; of equals, the last."""
    return [_link_to_most_similar(pair, spelling(*_lowered(pair)), -1) for pair in pairs]


def identical_words(pairs: Sequence[Alignment]) -> list[Alignment]:
    """Links a hypothesis token to the same word in the premise; of several, the last."""
    return [_link_to_most_similar(pair, equal(*_lowered(pair)), 0) for pair in pairs]


def _lowered(pair: Alignment) -> tuple[list[str], list[str]]:
    return [token.lower() for token in pair.premise], [token.lower() for token in pair.hypothesis]


def _link_to_most_similar(pair: Alignment, similarities: SimilarityMatrix, threshold: float) -> Alignment:
    best, last = similarities.max(axis=0), len(similarities) - 1 - similarities[::-1].argmax(axis=0)
    links = frozenset((int(last[j]), int(j)) for j in np.flatnonzero(best > threshold))
    return Alignment(pair.premise, pair.hypothesis, links, score=float(best.mean()))
