"""The aligner `contextual`: a pretrained encoder reads the pair, and a small network scores every link."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from nli_jax.align import network
from nli_jax.align.annealing import anneal
from nli_jax.align.grids import CELLS, PairGrid, batched, in_batches
from nli_jax.align.phrases import block_sums, to_links
from nli_jax.align.rich import rich
from nli_jax.align.similarity import LexicalResources
from nli_jax.align.words import Words
from nli_jax.base.progress import counted
from nli_jax.text.alignment import Alignment, EncoderOutputs

LinkProbabilities = Float[np.ndarray, "premise hypothesis 2"]
"""For each pair of words, the probability of a link of any kind, and of a sure link."""

_CELLS_HELD = 8 * CELLS
"""Pairs wait for the network until their grids have this many cells in all."""
_SHARPNESS = 10
"""Scales cosines for a softmax, and gains for the annealer's temperatures."""


@dataclass(frozen=True)
class PairEncoder:
    """A frozen transformer that gives hidden states and attention for the words of sentence pairs."""

    name: str
    digest: str
    """A hash of the weights that it uses, which are those of its lowest `layers`."""
    layers: int
    heads: int
    hidden: int
    read: Callable[[Sequence[Alignment]], Iterator[tuple[int, EncoderOutputs]]]
    """A function that yields each pair's index and the encoder's outputs for it, in any order."""


@dataclass(frozen=True)
class ContextualAligner:
    """An aligner that scores links with a small network over a frozen encoder.

    `arrays` holds the network's weights, and the `mean` and `spread` of each dimension of each of the encoder's layers.
    """

    features: ClassVar[str] = "contextual"
    """The name that stored weights use. What it computes never changes: a better grid or network gets a new name."""
    encoder: PairEncoder
    arrays: Mapping[str, np.ndarray]
    max_phrase: int
    seed: int = 0

    def __call__(self, pairs: Sequence[Alignment]) -> list[Alignment]:
        aligned, pending = list(pairs), {}
        for done, (number, outputs) in enumerate(counted(self.encoder.read(pairs), "aligning", " pairs"), 1):
            pending[number] = self.grid(pairs[number], outputs)
            if done == len(pairs) or sum(grid.size for grid in pending.values()) >= _CELLS_HELD:
                for waiting, probabilities in zip(
                    pending, self.link_probabilities(list(pending.values())), strict=True
                ):
                    aligned[waiting] = self.decode(pairs[waiting], probabilities)
                pending = {}
        return aligned

    def align(self, pair: Alignment) -> Alignment:
        """Aligns one pair. Calling the aligner itself on many pairs at once is faster."""
        return self([pair])[0]

    def grid(self, pair: Alignment, outputs: EncoderOutputs, reverse: bool = False) -> PairGrid:
        """Computes the network's inputs, each on a scale of about 1. `reverse` gives those of the reversed pair."""
        states = (outputs.states - self.arrays["mean"][:, None]) / self.arrays["spread"][:, None]
        rows, columns = slice(len(pair.premise)), slice(len(pair.premise), None)
        if reverse:
            pair, rows, columns = pair.reversed(), columns, rows
        unit = states / np.linalg.norm(states, axis=2, keepdims=True).clip(min=1e-6)
        cosines = unit[:, rows] @ unit[:, columns].swapaxes(1, 2)
        odds = np.exp(_SHARPNESS * cosines)
        cells = [
            4 * cosines,
            *(2 * odds / odds.sum(axis=side, keepdims=True) for side in (1, 2)),
            *(2 * (cosines - cosines.max(axis=side, keepdims=True)) for side in (1, 2)),
            np.full_like(cosines[:1], -1 if reverse else 0),
            _surface(pair),
            2 * np.sqrt(outputs.attention[:, rows, columns]),
            2 * np.sqrt(outputs.attention[:, columns, rows].swapaxes(1, 2)),
        ]
        words = states[1:].mean(axis=0)
        return PairGrid(np.concatenate(cells).transpose(1, 2, 0), np.concatenate([words[rows], words[columns]]))

    def link_probabilities(self, grids: Sequence[PairGrid]) -> Iterator[LinkProbabilities]:
        for numbers in in_batches(grids, range(len(grids))):
            cells = np.asarray(network.link_probabilities(self.arrays, batched([grids[number] for number in numbers])))
            for rows, columns, _ in (grids[number].cells.shape for number in numbers):
                of_pair, cells = np.split(cells, [rows * columns])
                yield of_pair.reshape(rows, columns, 2)

    def decode(self, pair: Alignment, probabilities: LinkProbabilities) -> Alignment:
        """Chooses the phrase matches with the most expected right links minus wrong ones. Other likely links are marked
        possible.
        """
        linked, sure = probabilities.transpose(2, 0, 1)
        gains = block_sums(2 * sure - 1, self.max_phrase)
        matches = anneal(_SHARPNESS * gains, np.random.default_rng(self.seed))
        links = to_links(matches.tolist())
        possible = frozenset((i, j) for i, j in np.argwhere(linked > 0.5).tolist()) - links
        score = float(gains[tuple(matches.T)].sum()) / len(pair.hypothesis)
        return Alignment(pair.premise, pair.hypothesis, links, possible, score)


def array_shapes(encoder: PairEncoder, cell: int, word: int) -> dict[str, tuple[int, ...]]:
    """Returns the shapes of the stored arrays, for cell vectors of width `cell` and word vectors of width `word`."""
    surface = len(_surface(Alignment(("a",), ("a",))))
    features = 5 * (encoder.layers + 1) + 1 + surface + 2 * encoder.layers * encoder.heads
    scales = dict.fromkeys(("mean", "spread"), (encoder.layers + 1, encoder.hidden))
    return {**network.shapes(features, encoder.hidden, cell, word), **scales}


def _surface(pair: Alignment) -> Float[np.ndarray, "features premise hypothesis"]:
    """Computes the features that the aligner `plain` has for each link, and the link's kind as a one-hot vector."""
    features = rich(Words(pair.premise), Words(pair.hypothesis), LexicalResources(), 1)
    return np.concatenate([features.links, features.kinds == np.arange(len(features.kind_names))[:, None, None]])
