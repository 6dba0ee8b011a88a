"""Packs the word-pair grids of several sentence pairs into one list of cells, so that a batch has a fixed shape."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

CELLS, CELLS_PER_WORD = 4096, 8
"""A batch has this many cells, or a larger power of two, and room for an eighth as many words."""
DIRECTIONS = tuple((down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right)
DILATIONS = (1, 2)
"""How many words away from a cell its neighbours in the eight `DIRECTIONS` are."""


class PairGrid(NamedTuple):
    """The network's inputs for one sentence pair. A cell is a pair of a premise word and a hypothesis word."""

    cells: Float[np.ndarray, "premise hypothesis features"]
    words: Float[np.ndarray, "words hidden"]

    @property
    def size(self) -> int:
        return self.cells.shape[0] * self.cells.shape[1]


class GridBatch(NamedTuple):
    """Several grids as flat arrays. The last cell and the last word are padding, and stand for what lies past
    an edge.
    """

    cells: Float[np.ndarray, "cells features"]
    words: Float[np.ndarray, "words hidden"]
    word_indices: Int[np.ndarray, "2 cells"]
    """Each cell's premise word and hypothesis word."""
    neighbour_cells: Int[np.ndarray, "dilations cells directions"]
    neighbour_words: Int[np.ndarray, "words 2"]
    """The word before and the word after."""


def in_batches(grids: Sequence[PairGrid], order: Iterable[int]) -> Iterator[list[int]]:
    """Splits `order` into runs that fit a batch of `CELLS` cells. A pair that is too large for one goes alone."""
    taken: list[int] = []
    for number in order:
        if taken and _size([grids[n] for n in (*taken, number)]) > CELLS:
            yield taken
            taken = []
        taken.append(number)
    yield taken


def batched(grids: Sequence[PairGrid]) -> GridBatch:
    """Packs grids into one batch."""
    size = _size(grids)
    cells = np.zeros((size, grids[0].cells.shape[2]), np.float32)
    words = np.zeros((size // CELLS_PER_WORD, grids[0].words.shape[1]), np.float32)
    word_indices, neighbour_words = (np.full(shape, len(words) - 1, np.int32) for shape in ((2, size), (len(words), 2)))
    neighbour_cells = np.full((len(DILATIONS), size, len(DIRECTIONS)), size - 1, np.int32)
    down, right = np.multiply.outer(DILATIONS, DIRECTIONS).transpose(2, 0, 1)[:, :, None]
    cell = word = 0
    for grid in grids:
        rows, columns, _ = grid.cells.shape
        cell_range, (i, j) = slice(cell, cell + rows * columns), np.indices((rows, columns)).reshape(2, -1)
        cells[cell_range], words[word : word + rows + columns] = grid.cells.reshape(len(i), -1), grid.words
        word_indices[:, cell_range] = word + i, word + rows + j
        near_i, near_j = i[:, None] + down, j[:, None] + right
        inside = (near_i >= 0) & (near_i < rows) & (near_j >= 0) & (near_j < columns)
        neighbour_cells[:, cell_range] = np.where(inside, cell + near_i * columns + near_j, size - 1)
        for sentence in (word + np.arange(rows), word + rows + np.arange(columns)):
            neighbour_words[sentence[1:], 0], neighbour_words[sentence[:-1], 1] = sentence[:-1], sentence[1:]
        cell, word = cell_range.stop, word + rows + columns
    return GridBatch(cells, words, word_indices, neighbour_cells, neighbour_words)


def _size(grids: Sequence[PairGrid]) -> int:
    cells = sum(grid.size for grid in grids)
    words = sum(len(grid.words) for grid in grids)
    return max(CELLS, 1 << max(cells, words * CELLS_PER_WORD).bit_length())
