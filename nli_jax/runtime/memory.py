"""Trading memory against time in training."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import jax
from jaxtyping import Array, Float

R = TypeVar("R")

LONG_ROW = 1024
"""From this many tokens on, layers are rematerialised unless a setting says otherwise."""
rematerialising = jax.make_user_context(None)
"""`with rematerialising(True):` or `False` overrides that choice for the networks that are traced within."""
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
"""The numbers of these options in glibc's malloc.h."""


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

    On a CPU, XLA allocates a step's scratch memory anew for each step. By default glibc maps a block of over 32 MB
    afresh each time, and the page faults then take up to two fifths of the step.
    """
    if jax.default_backend() == "cpu" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
