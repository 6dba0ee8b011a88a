"""Two tokenised sentences, and which of their tokens correspond."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Link = tuple[int, int]
"""A premise token and a hypothesis token, from 0."""

MAX_TOKENS = 256


@dataclass(frozen=True)
class Alignment:
    """The tokens of two sentences, and their `links`: a premise token's number and a hypothesis token's, from 0."""

    premise: tuple[str, ...]
    hypothesis: tuple[str, ...]
    links: frozenset[Link] = frozenset()
    possible: frozenset[Link] = frozenset()
    """Links that an annotator, or the aligner `contextual`, was unsure of. The other aligners ignore them."""
    score: float | None = field(default=None, compare=False)
    """An aligner's: how much better than no links at all, per hypothesis token."""

    def reversed(self) -> "Alignment":
        links, possible = (frozenset((j, i) for i, j in kind) for kind in (self.links, self.possible))
        return Alignment(self.hypothesis, self.premise, links, possible)

    def loosened(self) -> "Alignment":
        """With its possible links counted as sure."""
        return Alignment(self.premise, self.hypothesis, self.links | self.possible)


class Reading(NamedTuple):
    """What an encoder makes of a pair that it reads as one text. The words are the premise's, then the hypothesis's."""

    states: Float[np.ndarray, "layers words hidden"]
    """The embeddings come first. A word's vector is the mean of its subwords'."""
    attention: Float[np.ndarray, "heads words words"]
    """For each head of each layer, the share of a row's attention that goes to a column's subwords."""
