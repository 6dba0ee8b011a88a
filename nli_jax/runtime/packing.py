"""Sequence packing: several texts share one row, so that a transformer needs almost no padding and few shapes."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from nli_jax.runtime import buckets
from nli_jax.text.encoding import PAD, BucketShapes, Encoded

STARTS = "starts"
"""The key, in a packed example, of the position where each text begins. An empty slot has `PAD`."""
SLOTS = 8
"""The most texts in one row."""
SHAPES = BucketShapes(
    widths=(96, 128, 192, 256, *range(288, 513, 32), 640, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192),
    chunk_tokens=384,
    accelerator_width=0,
    fixed=(STARTS,),
)


def map_packed(
    function: Callable[[Any, Any], Any],
    params: Any,
    encoded: Encoded,
    chunk_size: int,
    advance: Callable[[int], object] = lambda texts: None,
) -> np.ndarray:
    """Packs the texts, runs a `function` that gives a result for each slot, and returns each text's result."""
    chunk_tokens = encoded.shapes.packed_chunk_tokens or SHAPES.chunk_tokens
    rows, row, slot = pack(encoded, shapes=SHAPES._replace(chunk_tokens=chunk_tokens))
    return buckets.map_chunks(function, params, rows, chunk_size, advance, np.bincount(row))[row, slot]


def pack(
    encoded: Encoded, same_width: bool = False, shapes: BucketShapes = SHAPES, slots: int = SLOTS
) -> tuple[Encoded, Int[np.ndarray, " texts"], Int[np.ndarray, " texts"]]:
    """Packs texts into rows.

    Args:
        encoded: one text in each row.
        same_width: whether all rows are filled to one width that holds the longest text. Above the narrowest bucket
            that width is a power of two. Training uses this, since each of its shapes takes long to compile.
        shapes: the widths that a row may have.
        slots: the most texts in a row.

    Returns:
        The packed rows, each text's row, and each text's slot.
    """
    lengths = (encoded.batch["ids"] != PAD).sum(axis=1)
    longest = int(lengths.max())
    least = longest if longest <= shapes.widths[0] else 1 << (longest - 1).bit_length()
    row, slot, start = _place(lengths.tolist(), least if same_width else 0, shapes.widths, slots)
    text, token = np.nonzero(encoded.batch["ids"] != PAD)
    packed = {name: np.full((row.max() + 1, (start + lengths).max()), PAD, np.int32) for name in encoded.batch}
    for name, ids in encoded.batch.items():
        packed[name][row[text], start[text] + token] = ids[text, token]
    packed[STARTS] = np.full((row.max() + 1, slots), PAD, np.int32)
    packed[STARTS][row, slot] = start
    return Encoded(packed, shapes=shapes), row, slot


def _place(
    lengths: Sequence[int], min_width: int = 0, widths: Sequence[int] = SHAPES.widths, slots: int = SLOTS
) -> Int[np.ndarray, "3 texts"]:
    """Returns each text's row, slot and first position. Each row is filled greedily with the longest texts that fit.

    >>> _place([50, 40, 60, 30]).T.tolist()
    [[1, 0, 0], [1, 1, 50], [0, 0, 0], [0, 1, 60]]
    """
    places = [(0, 0, 0)] * len(lengths)
    waiting: defaultdict[int, list[int]] = defaultdict(list)
    for text, length in enumerate(lengths):
        waiting[length].append(text)
    left, row = sorted(waiting), 0
    while left:
        width, used = widths[bisect_left(widths, max(left[-1], min_width))], 0
        for slot in range(slots):
            if not (fitting := bisect_left(left, width - used + 1)):
                break
            length = left.pop(fitting - 1)
            places[waiting[length].pop()] = row, slot, used
            used += length
            if waiting[length]:
                insort(left, length)
        row += 1
    return np.array(places).T
