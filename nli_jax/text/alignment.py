"""Two tokenised sentences, and which of their tokens correspond."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Link = tuple[int, int]
"""The index of a premise token and that of a hypothesis token, from 0."""

MAX_TOKENS = 256


@dataclass(frozen=True)
class Alignment:
    """The tokens of two sentences, and the links between those that correspond."""

    premise: tuple[str, ...]
    hypothesis: tuple[str, ...]
    links: frozenset[Link] = frozenset()
    """The sure links, each as (index of a premise token, index of a hypothesis token)."""
    possible: frozenset[Link] = frozenset()
    """Links that an annotator, or the aligner `contextual`, was unsure of. The other aligners ignore them."""
    score: float | None = field(default=None, compare=False)
    """An aligner's score for these links, minus its score for no links, per hypothesis token."""

    def reversed(self) -> "Alignment":
        """Returns the alignment with the premise and the hypothesis swapped."""
        links, possible = (frozenset((j, i) for i, j in kind) for kind in (self.links, self.possible))
        return Alignment(self.hypothesis, self.premise, links, possible)

    def loosened(self) -> "Alignment":
        """Returns the alignment with its possible links counted as sure."""
        return Alignment(self.premise, self.hypothesis, self.links | self.possible)


class EncoderOutputs(NamedTuple):
    """An encoder's hidden states and attention for a pair, by word. The premise's words come first."""

    states: Float[np.ndarray, "layers words hidden"]
    """The embeddings come first. A word's vector is the mean of its subwords'."""
    attention: Float[np.ndarray, "heads words words"]
    """For each head of each layer, the share of a row's attention that goes to a column's subwords."""
