"""Sequence packing: several texts share one row, so that a transformer needs almost no padding and few shapes."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from nli_jax.runtime import buckets
from nli_jax.text.encoding import PAD, BucketShapes, Encoded, TokenArrays

STARTS = "starts"
"""The key, in a packed example, of the position where each text begins. An empty slot has `PAD`."""
SHARED = "shared"
"""The key of how many of each text's first tokens are left out, because the text before it begins with them too."""
SLOTS = 8
"""The most texts in one row."""
SHAPES = BucketShapes(
    widths=(96, 128, 192, 256, *range(288, 513, 32), 640, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192),
    chunk_tokens=384,
    accelerator_width=0,
    fixed=(STARTS,),
)
_SHARING_WIDTH, _SHARING_SLOTS = 192, 16
"""Rows whose texts share prefixes are wider and hold more texts, so that several groups of such texts fit into one."""
_WORTH_SHARING = 0.25
"""The least part of a text that must be shared for it to join a group. Larger groups fill their rows less tightly."""


def map_packed(
    function: Callable[[Any, Any], Any],
    params: Any,
    encoded: Encoded,
    chunk_size: int,
    advance: Callable[[int], object] = lambda texts: None,
) -> np.ndarray:
    """Packs the texts, runs a `function` that gives a result for each slot, and returns each text's result."""
    chunk_tokens = encoded.shapes.packed_chunk_tokens or SHAPES.chunk_tokens
    packed = pack_sharing_prefixes if encoded.shapes.shares_prefixes else pack
    rows, row, slot = packed(encoded, shapes=SHAPES._replace(chunk_tokens=chunk_tokens))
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
    return Encoded(_filled(encoded.batch, row, slot, start, slots), shapes=shapes), row, slot


def pack_sharing_prefixes(
    encoded: Encoded, shapes: BucketShapes = SHAPES
) -> tuple[Encoded, Int[np.ndarray, " texts"], Int[np.ndarray, " texts"]]:
    """Packs a decoder's texts like `pack`, but keeps only one copy of the first tokens that several have in common.

    Sorting brings texts that begin alike together, into groups. A group stays in one row, and each of its texts holds
    only the tokens after those that it shares with the text before it.

    >>> rows, _, slot = pack_sharing_prefixes(Encoded({"ids": np.array([[7, 8, 9, 2], [7, 8, 9, 1]])}))
    >>> rows.batch["ids"].tolist(), rows.batch[SHARED][0, slot].tolist()
    ([[7, 8, 9, 1, 2]], [3, 0])
    """
    order = np.lexsort(encoded.batch["ids"].T[::-1])
    ids = encoded.batch["ids"][order]
    lengths = (ids != PAD).sum(axis=1)
    shared = _shared_in_groups(ids, lengths, shapes.widths[-1])
    group, first_of_group, stored = np.cumsum(shared == 0) - 1, np.flatnonzero(shared == 0), lengths - shared
    widths = tuple(width for width in shapes.widths if width >= _SHARING_WIDTH)
    group_lengths, group_sizes = np.add.reduceat(stored, first_of_group).tolist(), np.bincount(group).tolist()
    row, slot, start = _place(group_lengths, 0, widths, _SHARING_SLOTS, group_sizes)[:, group]
    offsets = np.cumsum(stored) - stored
    slot += np.arange(len(ids)) - first_of_group[group]
    start += offsets - offsets[first_of_group[group]]
    own_tokens = np.where(np.arange(ids.shape[1]) < shared[:, None], PAD, ids)
    packed = _filled({"ids": own_tokens}, row, slot, start - shared, _SHARING_SLOTS)
    packed[STARTS][row, slot] = start
    packed[SHARED] = np.zeros_like(packed[STARTS])
    packed[SHARED][row, slot] = shared
    unsorted = np.argsort(order)
    return Encoded(packed, shapes=shapes._replace(widths=widths, fixed=(STARTS, SHARED))), row[unsorted], slot[unsorted]


def _shared_in_groups(
    ids: Int[np.ndarray, "texts tokens"], lengths: Int[np.ndarray, " texts"], widest: int
) -> Int[np.ndarray, " texts"]:
    """Returns how many tokens each of some sorted texts takes from the one before. It is 0 where a new group begins.

    A group ends when it would outgrow a row, or twice its first text. Every text keeps its last token, to be read from.
    """
    in_common = np.logical_and.accumulate(ids[1:] == ids[:-1], axis=1).sum(axis=1)
    shared = np.minimum([0, *in_common], lengths - 1)
    free_tokens = free_slots = 0
    for text, length in enumerate(lengths.tolist()):
        if shared[text] < _WORTH_SHARING * length or length - shared[text] > free_tokens or not free_slots:
            shared[text], free_tokens, free_slots = 0, min(max(2 * length, _SHARING_WIDTH), widest), _SHARING_SLOTS
        free_tokens, free_slots = free_tokens - (length - shared[text]), free_slots - 1
    return shared


def _filled(
    batch: TokenArrays,
    row: Int[np.ndarray, " texts"],
    slot: Int[np.ndarray, " texts"],
    start: Int[np.ndarray, " texts"],
    slots: int,
) -> TokenArrays:
    """Copies each text's tokens into its row, moved to the right by its `start`."""
    text, token = np.nonzero(batch["ids"] != PAD)
    column = start[text] + token
    packed = {name: np.full((row.max() + 1, column.max(initial=0) + 1), PAD, np.int32) for name in batch}
    for name, ids in batch.items():
        packed[name][row[text], column] = ids[text, token]
    packed[STARTS] = np.full((row.max() + 1, slots), PAD, np.int32)
    packed[STARTS][row, slot] = start
    return packed


def _place(
    lengths: Sequence[int],
    min_width: int = 0,
    widths: Sequence[int] = SHAPES.widths,
    slots: int = SLOTS,
    sizes: Sequence[int] = (),
) -> Int[np.ndarray, "3 texts"]:
    """Returns each text's row, slot and first position. Each row is filled greedily with the longest texts that fit.

    With `sizes`, each of the `lengths` is that of a group of texts, which takes that many slots.

    >>> _place([50, 40, 60, 30]).T.tolist()
    [[1, 0, 0], [1, 1, 50], [0, 0, 0], [0, 1, 60]]
    """
    places = [(0, 0, 0)] * len(lengths)
    waiting: defaultdict[int, list[int]] = defaultdict(list)
    for text, length in enumerate(lengths):
        waiting[length].append(text)
    left, row = sorted(waiting), 0
    while left:
        width, used, slot = widths[bisect_left(widths, max(left[-1], min_width))], 0, 0
        while fitting := bisect_left(left, width - used + 1):
            size = sizes[waiting[left[fitting - 1]][-1]] if sizes else 1
            if slot + size > slots:
                break
            length = left.pop(fitting - 1)
            places[waiting[length].pop()] = row, slot, used
            used, slot = used + length, slot + size
            if waiting[length]:
                insort(left, length)
        row += 1
    return np.array(places).T
