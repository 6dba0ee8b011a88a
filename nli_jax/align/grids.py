"""The grids of several pairs as one list of cells, so that a batch has one shape and next to no padding."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

CELLS, CELLS_A_WORD = 4096, 8
"""A batch has this many cells, or a larger power of two, and room for an eighth as many words."""
AROUND = tuple((down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right)
REACHES = (1, 2)
"""How many words away the cells `AROUND` a cell are."""


class Grid(NamedTuple):
    """One pair's inputs. A cell is a premise word and a hypothesis word."""

    cells: Float[np.ndarray, "premise hypothesis features"]
    words: Float[np.ndarray, "words hidden"]

    @property
    def size(self) -> int:
        return self.cells.shape[0] * self.cells.shape[1]


class Batch(NamedTuple):
    """The last cell and the last word are padding, and stand for whatever lies past an edge."""

    cells: Float[np.ndarray, "cells features"]
    words: Float[np.ndarray, "words hidden"]
    owners: Int[np.ndarray, "2 cells"]
    """Each cell's premise word and hypothesis word."""
    around: Int[np.ndarray, "reaches cells directions"]
    beside: Int[np.ndarray, "words 2"]
    """The word before and the word after."""


def in_batches(grids: Sequence[Grid], order: Iterable[int]) -> Iterator[list[int]]:
    """Runs of `order` that fit the usual batch. A pair that is too large for it goes alone."""
    taken: list[int] = []
    for number in order:
        if taken and _size([grids[n] for n in (*taken, number)]) > CELLS:
            yield taken
            taken = []
        taken.append(number)
    yield taken


def batched(grids: Sequence[Grid]) -> Batch:
    size = _size(grids)
    cells = np.zeros((size, grids[0].cells.shape[2]), np.float32)
    words = np.zeros((size // CELLS_A_WORD, grids[0].words.shape[1]), np.float32)
    owners, beside = (np.full(shape, len(words) - 1, np.int32) for shape in ((2, size), (len(words), 2)))
    around = np.full((len(REACHES), size, len(AROUND)), size - 1, np.int32)
    down, right = np.multiply.outer(REACHES, AROUND).transpose(2, 0, 1)[:, :, None]
    cell = word = 0
    for grid in grids:
        rows, columns, _ = grid.cells.shape
        own, (i, j) = slice(cell, cell + rows * columns), np.indices((rows, columns)).reshape(2, -1)
        cells[own], words[word : word + rows + columns] = grid.cells.reshape(len(i), -1), grid.words
        owners[:, own] = word + i, word + rows + j
        near_i, near_j = i[:, None] + down, j[:, None] + right
        inside = (near_i >= 0) & (near_i < rows) & (near_j >= 0) & (near_j < columns)
        around[:, own] = np.where(inside, cell + near_i * columns + near_j, size - 1)
        for sentence in (word + np.arange(rows), word + rows + np.arange(columns)):
            beside[sentence[1:], 0], beside[sentence[:-1], 1] = sentence[:-1], sentence[1:]
        cell, word = own.stop, word + rows + columns
    return Batch(cells, words, owners, around, beside)


def _size(grids: Sequence[Grid]) -> int:
    cells = sum(grid.size for grid in grids)
    words = sum(len(grid.words) for grid in grids)
    return max(CELLS, 1 << max(cells, words * CELLS_A_WORD).bit_length())
