"""Padding batches to a few fixed shapes, because XLA compiles the training step again for each new shape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nli_jax.text.encoding import PAD

Shapes = dict[str, tuple[int, ...]]
"""The shape of each of a batch's inputs by name, and under `SETS` the number of its substitution sets."""
SETS = "sets"

_HEADROOM = 1.05
"""A new shape has this many times the rows that are needed, so that the next batches fit too."""
_MOST_PADDING = 1.4
"""A known shape is reused if it is at most this many times as large, for each set, as a batch needs."""


class ShapeCache:
    """Remembers the shapes that batches were padded to, so that later batches reuse them.

    Make one for each training run, and pass it to every call of `collate`. Padding does not change the loss.

    Args:
        shapes: the `shapes` of an earlier cache, to resume a run with exactly the same arithmetic.

    >>> cache = ShapeCache()
    >>> [cache.choose({"sets": (64,), "ids": (rows, 96)})["ids"] for rows in (21, 19, 22, 40)]
    [(23, 96), (23, 96), (23, 96), (42, 96)]
    """

    def __init__(self, shapes: Sequence[Mapping[str, Sequence[int]]] = ()) -> None:
        self.shapes: list[Shapes] = [{name: tuple(shape) for name, shape in known.items()} for known in shapes]

    def choose(self, needed: Shapes) -> Shapes:
        """Gives the smallest known shapes that hold `needed` without much padding, or else new ones."""
        limit = _MOST_PADDING * _size_per_set(needed)
        alike = [known for known in self.shapes if known.keys() == needed.keys() and _size_per_set(known) <= limit]
        if fitting := [known for known in alike if largest([known, needed]) == known]:
            return min(fitting, key=_size)
        grown = (_grown(known, needed) for known in reversed(alike))
        chosen = next((shapes for shapes in grown if _size_per_set(shapes) <= limit), None) or _first(needed)
        self.shapes.append(chosen)
        return chosen


def largest(several: Sequence[Shapes]) -> Shapes:
    """The smallest shapes that hold each of several."""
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


def _first(needed: Shapes) -> Shapes:
    """An array with one row for each set is as regular as the batch size, so it needs no headroom."""
    (sets,) = needed[SETS]
    return {name: shape if shape[0] == sets else _with_headroom(shape) for name, shape in needed.items()}


def _grown(known: Shapes, needed: Shapes) -> Shapes:
    roomy = {name: _with_headroom(shape) if shape[0] > known[name][0] else shape for name, shape in needed.items()}
    return largest([known, roomy])


def _with_headroom(shape: tuple[int, ...]) -> tuple[int, ...]:
    rows = shape[0] if shape[0] == 1 else math.ceil(shape[0] * _HEADROOM)
    return rows, *shape[1:]


def _size(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


def _size_per_set(shapes: Shapes) -> float:
    """This is per set, so that the short batch at the end of an epoch reuses the shape of a full one."""
    return _size(shapes) / shapes[SETS][0]
