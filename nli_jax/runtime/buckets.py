"""Length bucketing: rows are padded to a few widths and run in chunks of fixed size, so that few programs compile."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Int

from nli_jax.errors import InputError, NliJaxError, is_out_of_memory
from nli_jax.runtime import devices
from nli_jax.text.encoding import PAD, BucketShapes, Encoded, TokenArrays

log = logging.getLogger(__name__)

T = TypeVar("T")
BLOCK_ROWS = 8192
"""How many texts or pairs are encoded at once. It bounds the host's memory, as the chunk size bounds the devices'."""
_CPU_ROWS, _ACCELERATOR_ROWS = 64, 4096
"""The most rows that a CPU and an accelerator take in one call."""
ACCELERATOR_TOKENS = 32_768
"""The most tokens that a GPU or TPU takes in one call. Its matrix units need thousands of rows to be kept busy."""
_SHRINKING = 4
"""An accelerator's last chunk is divided by this for as long as the rows fit, so a few rows cost few operations."""
_FEWEST_TOKENS = ACCELERATOR_TOKENS // _SHRINKING**2
"""A chunk is not divided below about this size. A smaller one would take as long, and need another compilation."""
_token_limit = ContextVar[int | None]("token_limit", default=None)
_rows_out_of_memory: dict[tuple[Any, int], int] = {}
"""For a function and a width, the number of rows that a device had no memory for."""


def default_chunk_size() -> int:
    """Returns the most rows that this device takes in one call."""
    return scaled_chunk(_CPU_ROWS)


def scaled_chunk(on_cpu: int) -> int:
    """Scales a number of rows that suits a CPU to this device."""
    return on_cpu if jax.default_backend() == "cpu" else on_cpu * _ACCELERATOR_ROWS // _CPU_ROWS


@contextmanager
def chunk_tokens(tokens: int | None) -> Iterator[None]:
    """Within this block, every network that scores takes that many tokens in each call to a device.

    Args:
        tokens: the number for one device, padding included. None leaves it as it is, which by default suits the device.

    For example, `with chunk_tokens(8192): rerank(...)`.
    """
    previous = _token_limit.set(tokens or _token_limit.get())
    try:
        yield
    finally:
        _token_limit.reset(previous)


def _rows_per_call(shapes: BucketShapes, most_rows: int, width: int, rows_left: int) -> int:
    """Returns how many rows each device takes in the next call."""
    is_cpu, limit = jax.default_backend() == "cpu", _token_limit.get()
    width = width if is_cpu else max(width, shapes.accelerator_width)
    default = min(most_rows, (shapes.chunk_tokens if is_cpu else ACCELERATOR_TOKENS) // width)
    size = max(limit // width if limit else default, 1)
    fewest_rows = max(math.ceil(rows_left / jax.local_device_count()), 0 if is_cpu else _FEWEST_TOKENS // width)
    while (limit or not is_cpu) and size // _SHRINKING >= fewest_rows:
        size //= _SHRINKING
    return int(size)


def prefetch(items: Iterable[T]) -> Iterator[T]:
    """Yields the items, and makes each in a thread while the caller works on the one before. No item may be None.

    >>> list(prefetch("abc"))
    ['a', 'b', 'c']
    """
    remaining, precision = iter(items), jax.default_matmul_precision.value

    def make_next() -> T | None:
        with jax.default_matmul_precision(precision):
            return next(remaining, None)

    item = make_next()
    with ThreadPoolExecutor(1) as thread:
        while item is not None:
            following = thread.submit(make_next)
            yield item
            item = following.result()


def row_widths(encoded: Encoded) -> Int[np.ndarray, "rows arrays"]:
    """Returns the width of the narrowest bucket that holds each row of each array."""
    return np.stack([_widths(ids, encoded) for ids in _tokens(encoded).values()], axis=1)


def by_width(row_widths: Int[np.ndarray, "rows arrays"]) -> Int[np.ndarray, " rows"]:
    """Returns a stable order of the rows in which those of the same buckets are adjacent."""
    return np.lexsort(row_widths.T[::-1])


def take(encoded: Encoded, rows: Int[np.ndarray, " rows"] | slice = slice(None)) -> TokenArrays:
    """Selects rows, and pads each array to the bucket of its longest selected row."""
    taken = {name: ids[rows] for name, ids in _tokens(encoded).items()}
    min_width = encoded.shapes.cpu_width if jax.default_backend() == "cpu" else encoded.shapes.accelerator_width
    needed = {name: max(_widths(ids, encoded).max(), min_width) for name, ids in taken.items()}
    padded = {name: encoded.batch[name][rows] for name in encoded.shapes.fixed}
    for name, ids in taken.items():
        width = needed[name]
        padded[name] = np.full((len(ids), width), PAD, np.int32)
        padded[name][:, : ids.shape[1]] = ids[:, :width]
    return padded


def map_chunks(
    function: Callable[[Any, Any], Any],
    params: Any,
    encoded: Encoded,
    chunk_size: int,
    advance: Callable[[int], object] = lambda texts: None,
    texts: Int[np.ndarray, " rows"] | None = None,
) -> np.ndarray:
    """Applies a function to every row, in chunks on all devices. A chunk that runs out of memory is halved.

    Args:
        function: maps the parameters and one example to an array.
        params: the parameters, which all rows share.
        encoded: the rows. The widest are run first.
        chunk_size: the most rows that one device takes in a call.
        advance: is called with the number of texts in each finished chunk, for a progress bar.
        texts: the number of texts in each row. By default it is one.

    Returns:
        The outputs, in the order of the rows.
    """
    widths = row_widths(encoded)
    order = by_width(widths)[::-1]
    mapped, precision = devices.map_rows(function), jax.default_matmul_precision.value
    chunks, start = [], 0
    while start < len(order):
        size = _rows_per_call(encoded.shapes, chunk_size, widths[order[start], 0], len(order) - start)
        chunks.append((order[start : start + size * jax.local_device_count()], size))
        start += len(chunks[-1][0])

    def run(rows: Int[np.ndarray, " rows"], size: int) -> np.ndarray:
        """Runs one chunk, with `size` rows on each device."""
        step, width = size * jax.local_device_count(), int(widths[rows[0], 0])
        if size < _rows_out_of_memory.get((mapped, width), size + 1):
            try:
                batch = devices.split(take(encoded, np.pad(rows, (0, step - len(rows)), "edge")))
                with jax.default_matmul_precision(precision):  # a new thread does not inherit it
                    output = np.asarray(mapped(params, batch))
                return output.reshape(-1, *output.shape[2:])[: len(rows)]
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    raise NliJaxError(f"the device has no memory for one row of {width} tokens") from error
                _rows_out_of_memory[mapped, width] = size
                log.info("the device has no memory for %d rows of %d tokens, so it gets half as many", size, width)
        step = size // 2 * jax.local_device_count()
        return np.concatenate([run(rows[at : at + step], size // 2) for at in range(0, len(rows), step)])

    outputs = []
    with ThreadPoolExecutor(devices.in_flight()) as threads:
        for (rows, _), output in zip(chunks, threads.map(run, *zip(*chunks, strict=True)), strict=True):
            outputs.append(check_finite(output))
            advance(len(rows) if texts is None else int(texts[rows].sum()))
    return np.concatenate(outputs)[np.argsort(order)]


def check_finite(outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise InputError("the model's outputs are not finite: a weight is NaN, infinite or far too large")
    return outputs


def _tokens(encoded: Encoded) -> TokenArrays:
    return {name: ids for name, ids in encoded.batch.items() if name not in encoded.shapes.fixed}


def _widths(ids: Int[np.ndarray, "rows tokens"], encoded: Encoded) -> Int[np.ndarray, " rows"]:
    return np.take(encoded.shapes.widths, np.searchsorted(encoded.shapes.widths, (ids != PAD).sum(axis=1)))
