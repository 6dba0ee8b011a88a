"""Settings that trade memory against time in training."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import jax
from jaxtyping import Array, Float

from nli_jax.runtime.devices import usable_cores

R = TypeVar("R")

LONG_ROW = 1024
"""From this many tokens on, layers are rematerialised unless a setting says otherwise."""
rematerialising = jax.make_user_context(None)
"""A context manager. `with rematerialising(True):` or `False` overrides that choice for networks traced in it."""
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
"""The numbers of these options in glibc's malloc.h."""
_FEW_CORES = 8


def as_layer(layer: Callable[[Float[Array, "tokens hidden"]], R], x: Float[Array, "tokens hidden"]) -> R:
    """Applies one layer of a transformer.

    If it is rematerialised, a gradient keeps only the layer's input, and computes its attention scores and activations
    again in the backward pass. Memory then holds one layer's, for a third more arithmetic.
    """
    is_rematerialised = len(x) >= LONG_ROW if rematerialising.value is None else rematerialising.value
    return jax.checkpoint(layer)(x) if is_rematerialised else layer(x)


@cache
def keep_freed_memory() -> None:
    """Stops glibc from returning large blocks to the system, for the rest of this process.

    On a CPU, XLA allocates a step's scratch memory anew for each step. By default glibc maps a large block afresh each
    time, and the page faults then take up to two fifths of the step. Only its main arena can keep a block of over
    64 MB, so threads that start after this call share that arena. With many cores they would wait for its lock.
    """
    if platform.libc_ver()[0] == "glibc" and usable_cores() <= _FEW_CORES:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
