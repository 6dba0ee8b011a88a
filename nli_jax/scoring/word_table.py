"""Speeds up word-level models: layers that read a single word run once for each distinct word, not for each token."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from nli_jax.models.model import Tables, WordStages
from nli_jax.runtime import devices
from nli_jax.text.encoding import PAD, BucketShapes, Encoded

ROWS = 8192
"""The table always has this many rows, so that its shape causes no further compilations."""
MIN_PAIRS = 256
"""With fewer pairs than this, building the table costs more than it saves."""
SHAPES = BucketShapes(widths=(16, 20, 24, 28, 32, 40, 48, 64, 128, 256, 512))
"""The widths of rows on a CPU. An accelerator takes the usual, fewer widths, since padding costs it little."""
_CHUNK = 256


def join_sides(encoded: Encoded) -> tuple[Int[np.ndarray, " distinct"], Int[np.ndarray, "pairs tokens"]]:
    """Gives the ids of the distinct words, and for each pair a row of its words' positions among those."""
    padded = np.hstack(list(encoded.batch.values()))
    real = padded != PAD
    ids, lengths = padded[real], real.sum(axis=1)
    words = np.flatnonzero(np.bincount(ids)).astype(np.int32)
    positions = np.empty(words[-1] + 1, np.int32)
    positions[words] = np.arange(len(words))
    joined = np.full((len(padded), lengths.max()), PAD, np.int32)
    joined[np.arange(lengths.max()) < lengths[:, None]] = positions[ids]
    return words, joined


def tabulate(stages: WordStages, params: Any, encoded: Encoded) -> tuple[Any, Encoded] | None:
    """Returns the parameters and the ids for `stages.apply_both`, or None if a table would not save time."""
    if len(encoded.batch["premise"]) < MIN_PAIRS:
        return None
    words, joined = join_sides(encoded)
    if len(words) > ROWS:
        return None
    tables = _compile_tables(stages.per_word)(params, np.pad(words, (0, ROWS - len(words))), -(-len(words) // _CHUNK))
    is_cpu = jax.default_backend() == "cpu"
    shapes = SHAPES._replace(cpu_width=2 * encoded.shapes.cpu_width) if is_cpu else BucketShapes()
    return (params, tables), Encoded({"words": joined}, encoded.truncated, shapes)


@cache
def _compile_tables(per_word: Callable[..., Tables]) -> Callable[..., Tables]:
    return jax.jit(partial(_tables, per_word), compiler_options=devices.compiler_options())


def _tables(per_word: Callable[..., Tables], params: Any, words: Int[Array, " ROWS"], chunks: int) -> Tables:
    """Runs `per_word` on the first `chunks` chunks of words. The tables stay on the device of `params`."""
    rows, by_chunk = devices.precise(jax.vmap(per_word, (None, 0))), words.reshape(-1, _CHUNK)

    def fill(chunk: int, tables: Tables) -> Tables:
        return tuple(table.at[chunk].set(new) for table, new in zip(tables, rows(params, by_chunk[chunk]), strict=True))

    empty = tuple(jnp.zeros((*by_chunk.shape, row.size)) for row in jax.eval_shape(per_word, params, words[0]))
    return tuple(table.reshape(ROWS, -1) for table in jax.lax.fori_loop(0, chunks, fill, empty))
