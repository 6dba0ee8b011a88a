"""The aligner `contextual`: a pretrained encoder reads the pair, and a small network weighs every link and phrase."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from nli_jax.align import network
from nli_jax.align.annealing import anneal
from nli_jax.align.grids import CELLS, Grid, batched, in_batches
from nli_jax.align.phrases import block_sums, to_links
from nli_jax.align.rich import rich
from nli_jax.align.similarity import Resources
from nli_jax.align.words import Words
from nli_jax.base.progress import counted
from nli_jax.text.alignment import Alignment, EncoderOutputs

Chances = Float[np.ndarray, "premise hypothesis 2"]
"""That two words are linked at all, and that they surely are."""

_CELLS_HELD = 8 * CELLS
"""Pairs wait for the network until their grids have this many."""
_SHARPNESS = 10
"""Scales cosines for a softmax, and gains for the annealer's temperatures."""


@dataclass(frozen=True)
class Encoder:
    name: str
    digest: str
    """Of the weights that it uses, which are those of its lowest `layers`."""
    layers: int
    heads: int
    hidden: int
    read: Callable[[Sequence[Alignment]], Iterator[tuple[int, EncoderOutputs]]]
    """Each pair's number and reading, in any order."""


@dataclass(frozen=True)
class ContextualAligner:
    """`arrays` are the network's, and the `mean` and `spread` of each dimension of each of the encoder's layers."""

    features: ClassVar[str] = "contextual"
    """Stored weights name it. What it computes never changes: a better grid or network gets a new name."""
    encoder: Encoder
    arrays: Mapping[str, np.ndarray]
    max_phrase: int
    seed: int = 0

    def __call__(self, pairs: Sequence[Alignment]) -> list[Alignment]:
        aligned, held = list(pairs), {}
        for done, (number, reading) in enumerate(counted(self.encoder.read(pairs), "aligning", " pairs"), 1):
            held[number] = self.grid(pairs[number], reading)
            if done == len(pairs) or sum(grid.size for grid in held.values()) >= _CELLS_HELD:
                for each, chances in zip(held, self.chances(list(held.values())), strict=True):
                    aligned[each] = self.decode(pairs[each], chances)
                held = {}
        return aligned

    def align(self, pair: Alignment) -> Alignment:
        """Many pairs are quicker in one call of the aligner itself."""
        return self([pair])[0]

    def grid(self, pair: Alignment, reading: EncoderOutputs, turned: bool = False) -> Grid:
        """The network's inputs, each on a scale of about 1. `turned` gives those of the reversed pair, for training."""
        states = (reading.states - self.arrays["mean"][:, None]) / self.arrays["spread"][:, None]
        rows, columns = slice(len(pair.premise)), slice(len(pair.premise), None)
        if turned:
            pair, rows, columns = pair.reversed(), columns, rows
        unit = states / np.linalg.norm(states, axis=2, keepdims=True).clip(min=1e-6)
        cosines = unit[:, rows] @ unit[:, columns].swapaxes(1, 2)
        odds = np.exp(_SHARPNESS * cosines)
        cells = [
            4 * cosines,
            *(2 * odds / odds.sum(axis=side, keepdims=True) for side in (1, 2)),
            *(2 * (cosines - cosines.max(axis=side, keepdims=True)) for side in (1, 2)),
            np.full_like(cosines[:1], -turned),
            _surface(pair),
            2 * np.sqrt(reading.attention[:, rows, columns]),
            2 * np.sqrt(reading.attention[:, columns, rows].swapaxes(1, 2)),
        ]
        words = states[1:].mean(axis=0)
        return Grid(np.concatenate(cells).transpose(1, 2, 0), np.concatenate([words[rows], words[columns]]))

    def chances(self, grids: Sequence[Grid]) -> Iterator[Chances]:
        for numbers in in_batches(grids, range(len(grids))):
            cells = np.asarray(network.chances(self.arrays, batched([grids[number] for number in numbers])))
            for rows, columns, _ in (grids[number].cells.shape for number in numbers):
                own, cells = np.split(cells, [rows * columns])
                yield own.reshape(rows, columns, 2)

    def decode(self, pair: Alignment, chances: Chances) -> Alignment:
        """The phrase matches that promise the most right links, less wrong ones. Other likely links are possible."""
        linked, sure = chances.transpose(2, 0, 1)
        gains = block_sums(2 * sure - 1, self.max_phrase)
        matches = anneal(_SHARPNESS * gains, np.random.default_rng(self.seed))
        links = to_links(matches.tolist())
        possible = frozenset((i, j) for i, j in np.argwhere(linked > 0.5).tolist()) - links
        score = float(gains[tuple(matches.T)].sum()) / len(pair.hypothesis)
        return Alignment(pair.premise, pair.hypothesis, links, possible, score)


def array_shapes(encoder: Encoder, cell: int, word: int) -> dict[str, tuple[int, ...]]:
    """For a network of those widths."""
    surface = len(_surface(Alignment(("a",), ("a",))))
    features = 5 * (encoder.layers + 1) + 1 + surface + 2 * encoder.layers * encoder.heads
    scales = dict.fromkeys(("mean", "spread"), (encoder.layers + 1, encoder.hidden))
    return {**network.shapes(features, encoder.hidden, cell, word), **scales}


def _surface(pair: Alignment) -> Float[np.ndarray, "features premise hypothesis"]:
    """What `plain` knows of each link, and its kind."""
    features = rich(Words(pair.premise), Words(pair.hypothesis), Resources(), 1)
    return np.concatenate([features.links, features.kinds == np.arange(len(features.kind_names))[:, None, None]])
