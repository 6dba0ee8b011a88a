"""Padding batches to a few fixed shapes, because XLA compiles the training step again for each new shape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from nli_jax.text.encoding import PAD

Shapes = dict[str, tuple[int, ...]]
"""The shape of each of a batch's inputs by name, and under `SETS` the number of its substitution sets."""
SETS = "sets"

TIGHT, ROOMY = 1.05, 1.15
"""How many times the needed rows a new shape has, so that the next batches fit too.

The first shape is tight. Later ones are roomy wherever a compilation takes as long as hundreds of steps.
"""
POWER_OF_TWO = 2.0
"""The headroom that rounds rows up to a power of two, for a small model on an accelerator.

Padding costs little there, and a compilation takes as long as a thousand steps. Runs with other random seeds then
have the same shapes too, so they share the compilation cache.
"""


class ShapeCache:
    """Remembers the shapes that batches were padded to, so that later batches reuse them.

    Make one for each training run, and pass it to every call of `collate`. Padding does not change the loss.

    Args:
        shapes: the `shapes` of an earlier cache, to resume a run with exactly the same arithmetic.

    >>> cache = ShapeCache()
    >>> [cache.choose({"sets": (64,), "ids": (rows, 96)})["ids"] for rows in (21, 19, 22, 40)]
    [(22, 96), (22, 96), (22, 96), (46, 96)]
    >>> ShapeCache().choose({"sets": (50,), "ids": (21, 96)}, POWER_OF_TWO)
    {'sets': (64,), 'ids': (32, 96)}
    """

    def __init__(self, shapes: Sequence[Mapping[str, Sequence[int]]] = ()) -> None:
        self.shapes: list[Shapes] = [{name: tuple(shape) for name, shape in known.items()} for known in shapes]

    def choose(self, needed: Shapes, headroom: float = ROOMY) -> Shapes:
        """Gives the smallest known shapes that hold `needed` without much padding, or else new ones."""
        if headroom == POWER_OF_TWO:
            new = {name: (1 << (rows - 1).bit_length(), *widths) for name, (rows, *widths) in needed.items()}
        else:
            new = _with_headroom(needed, headroom if self.shapes else TIGHT)
        limit = headroom**2 * _size_per_set(new)
        alike = [known for known in self.shapes if known.keys() == needed.keys() and _size_per_set(known) <= limit]
        if fitting := [known for known in alike if largest([known, needed]) == known]:
            return min(fitting, key=_size)
        grown = (largest([known, new]) for known in reversed(alike) if _widths(known) == _widths(new))
        self.shapes.append(next((shapes for shapes in grown if _size_per_set(shapes) <= limit), new))
        return self.shapes[-1]


def headroom_for(is_large_model: bool) -> float:
    """Chooses how much padding to accept on this device, in return for fewer compilations."""
    if jax.default_backend() == "cpu":
        return TIGHT if is_large_model else ROOMY
    return ROOMY if is_large_model else POWER_OF_TWO


def largest(several: Sequence[Shapes]) -> Shapes:
    """Returns the smallest shapes that hold each of several."""
    return {name: tuple(map(max, zip(*(shapes[name] for shapes in several), strict=True))) for name in several[0]}


def stack_padded(arrays: Sequence[np.ndarray], shape: Sequence[int], repeat_last_row: bool) -> np.ndarray:
    """Stacks one array from each shard, padded to `shape`.

    A model's inputs are widened with `PAD` and repeat their last row, so that all its outputs are finite. Other arrays
    get rows of zeros, which give the padding no weight.
    """
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for target, array in zip(stacked, arrays, strict=True):
        if array.shape[1:] != target.shape[1:]:
            target.fill(PAD)
        target[tuple(map(slice, array.shape))] = array
        if repeat_last_row:
            target[len(array) :] = target[len(array) - 1]
    return stacked


def shapes_of(inputs: Mapping[str, Any], sets: int) -> Shapes:
    return {SETS: (sets,)} | {name: array.shape for name, array in inputs.items()}


def _with_headroom(needed: Shapes, headroom: float) -> Shapes:
    """Adds spare rows. An array with one row for each set varies as little as the batch size, so it gets none."""
    regular = (1, *needed[SETS])
    return {
        name: (rows if rows in regular else round(rows * headroom), *widths) for name, (rows, *widths) in needed.items()
    }


def _widths(shapes: Shapes) -> list[tuple[int, ...]]:
    return [shapes[name][1:] for name in sorted(shapes)]


def _size(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


def _size_per_set(shapes: Shapes) -> float:
    """Returns the elements for each set, so that an epoch's short last batch reuses the shape of a full one."""
    return _size(shapes) / shapes[SETS][0]
