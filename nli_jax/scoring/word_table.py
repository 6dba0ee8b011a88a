"""Work that depends on one word alone, done once for each distinct word of a block instead of for each token."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nli_jax.models.model import Shortcut
from nli_jax.scoring import devices
from nli_jax.text.encoding import PAD, Encoded

ROWS = 8192
"""Always this many, so that the table's shape adds no compilations."""
MIN_PAIRS = 256
"""Fewer do not repay making the table."""
_CHUNK = 256


def tabulate(shortcut: Shortcut, params: Any, encoded: Encoded) -> tuple[Any, Encoded] | None:
    """The parameters and ids that `shortcut.apply_both` takes, or None where it would not pay."""
    arrays = list(encoded.batch.values())
    if len(arrays[0]) < MIN_PAIRS:
        return None
    place = np.zeros(max(ids.max() for ids in arrays) + 2, np.int32)  # the last entry is that of PAD
    for ids in arrays:
        place[ids] = 1
    words = np.flatnonzero(place[:-1]).astype(np.int32)
    if len(words) > ROWS:
        return None
    place[words], place[PAD] = np.arange(len(words)), PAD
    table = _table(shortcut.per_word, params, np.pad(words, (0, ROWS - len(words))), -(-len(words) // _CHUNK))
    return (params, table), encoded._replace(batch={name: place[ids] for name, ids in encoded.batch.items()})


@partial(jax.jit, static_argnums=0)
def _table(
    per_word: Callable[..., Array], params: Any, words: Int[Array, " ROWS"], chunks: int
) -> Float[Array, "ROWS features"]:
    """Only the first `chunks` are filled in. The table is made where `params` are, and never visits the host."""
    rows, by_chunk = devices.precise(jax.vmap(per_word, (None, 0))), words.reshape(-1, _CHUNK)
    empty = jnp.zeros((*by_chunk.shape, jax.eval_shape(per_word, params, words[0]).size))
    filled = jax.lax.fori_loop(0, chunks, lambda i, table: table.at[i].set(rows(params, by_chunk[i])), empty)
    return filled.reshape(ROWS, -1)
