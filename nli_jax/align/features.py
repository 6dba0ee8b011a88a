"""The features of every candidate edit of a pair, as arrays, and the linear score over them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

from nli_jax.align.annealing import Gains, PhraseMatches
from nli_jax.align.phrases import block_sums, to_links
from nli_jax.align.similarity import LexicalResources, SimilarityMatrix
from nli_jax.align.words import Words

FeatureWeights = Float[np.ndarray, " features"]


@dataclass
class EditFeatures:
    """The feature values of every candidate edit of one sentence pair.

    A match has features itself, plus the sum of its links' features. A link's features have two sets of weights: one
    for all links, and one for its kind. An unmatched token is one DEL or INS edit, whose only feature is its type. The
    weights are those of DEL, INS, the matches, all links, and each kind of link, in that order.
    """

    match_names: tuple[str, ...]
    matches: Float[np.ndarray, "features premise_size hypothesis_size premise hypothesis"]
    link_names: tuple[str, ...]
    links: Float[np.ndarray, "features premise hypothesis"]
    kind_names: tuple[str, ...]
    kinds: Int[np.ndarray, "premise hypothesis"]
    _tokens: Float[np.ndarray, "size 1 1"] = field(init=False)

    def __post_init__(self) -> None:
        self._tokens = np.arange(1, self.matches.shape[1] + 1, dtype=np.float32)[:, None, None]

    @classmethod
    def of(
        cls,
        shape: tuple[int, int, int, int],
        matches: Mapping[str, np.ndarray],
        links: Mapping[str, np.ndarray] | None = None,
        kinds: Mapping[str, np.ndarray] | None = None,
    ) -> "EditFeatures":
        """Stacks named arrays that broadcast to `shape`, or to its last two axes. A link is of the first kind that
        holds.
        """
        links, kinds = links or {}, kinds or {}
        kind = _stack(kinds, shape[2:]).argmax(axis=0) if kinds else np.zeros(shape[2:], int)
        return cls(tuple(matches), _stack(matches, shape), tuple(links), _stack(links, shape[2:]), tuple(kinds), kind)

    @property
    def names(self) -> list[str]:
        by_kind = (f"{kind}: {name}" for kind in ("link", *self.kind_names) for name in self.link_names)
        return ["DEL", "INS", *self.match_names, *by_kind]

    def gains(self, weights: FeatureWeights, link_costs: SimilarityMatrix | float = 0.0) -> Gains:
        """Scores every match, relative to deleting and inserting its tokens. `link_costs` are added to the links'
        scores.
        """
        (deletion, insertion), match_weights, link_weights = self._parts(weights)
        gains = (match_weights @ self.matches.reshape(len(match_weights), -1)).reshape(self.matches.shape[1:])
        gains -= deletion * self._tokens[:, None] + insertion * self._tokens
        grid = np.zeros(self.kinds.shape, np.float32) + link_costs
        if self.link_names:
            grid += np.einsum("phf,fph->ph", (link_weights[0] + link_weights[1:])[self.kinds], self.links)
        return gains + block_sums(grid, len(gains))

    def total(self, matches: PhraseMatches) -> FeatureWeights:
        """Sums the features over an alignment's edits. This is the paper's Φ."""
        total = np.zeros(2 + len(self.match_names) + len(self.link_names) * (1 + len(self.kind_names)), np.float32)
        unmatched, of_matches, of_links = self._parts(total)
        unmatched[:] = self.kinds.shape - (matches[:, :2] + 1).sum(axis=0)
        of_matches[:] = self.matches[:, *matches.T].sum(axis=1)
        for i, j in sorted(to_links(matches.tolist())) if self.link_names else ():
            of_links[1 + self.kinds[i, j]] += self.links[:, i, j]
        of_links[0] = of_links.sum(axis=0)
        return total

    def _parts(self, weights: FeatureWeights) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        end = 2 + len(self.match_names)
        return weights[:2], weights[2:end], weights[end:].reshape(1 + len(self.kind_names), len(self.link_names))


FeatureSet = Callable[[Words, Words, LexicalResources, int], EditFeatures]
"""A function that computes the features of a premise and a hypothesis, for phrases up to a given length."""


def shifted(grid: SimilarityMatrix) -> Callable[[int, int], SimilarityMatrix]:
    """Returns a function that looks `down` premise tokens and `right` hypothesis tokens on from each cell, with 0 past
    an end.
    """
    margin, (rows, columns) = 8, grid.shape
    padded = np.zeros((rows + 2 * margin, columns + 2 * margin), np.float32)
    padded[margin:-margin, margin:-margin] = grid
    return lambda down, right: padded[margin + down :, margin + right :][:rows, :columns]


def _stack(arrays: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    stacked = np.empty((len(arrays), *shape), np.float32)
    for row, array in zip(stacked, arrays.values(), strict=True):
        row[...] = array
    return stacked
