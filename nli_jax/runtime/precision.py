"""The one policy on precision: which numbers a network's matrix products take. Sums and all else stay in float32.

Every network multiplies by its weights through `dot`, which follows the precision that `computing_in` has set.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int8

PRECISIONS = FLOAT32, BFLOAT16, INT8, AUTO = "float32", "bfloat16", "int8", "auto"

_WORTHWHILE = 1.4
"""How many times faster a product must get, for what the conversions around it cost."""
_WHOLE = 1.5 * 2**23
"""Adding this rounds a float32 to a whole number, left in its lowest bits: faster than `round` and a cast."""
_current = jax.make_user_context(FLOAT32)


class Quantised(NamedTuple):
    """Rows of whole numbers up to 127 in size, and what to multiply each row by."""

    values: Int8[Array, "*rows inputs"]
    scales: Float[Array, "*rows"]


Matrix = Float[Array, "outputs inputs"] | Quantised


@cache
def computing_in(function: Callable[..., Any], precision: str) -> Callable[..., Any]:
    """`function`, with its `dot`s in that precision. Cached, so that its compilations are reused."""

    def traced(*arguments: Any) -> Any:
        with _current(precision):
            return function(*arguments)

    return traced


def is_reduced() -> bool:
    """Whether the network that is being traced may trade exactness for speed."""
    return bool(_current.value != FLOAT32)


@partial(jax.jit, static_argnums=1)
def converted(weight: Float[Array, "outputs inputs"], precision: str) -> Matrix:
    """The form in which `dot` needs to do nothing more to it."""
    return _quantise(weight) if precision == INT8 else weight.astype(precision)


def dot(x: Float[Array, "*batch inputs"], weight: Matrix) -> Float[Array, "*batch outputs"]:
    """`x` times the transpose of `weight`, which is in float32 or `converted`. Only int8 has no gradient."""
    if isinstance(weight, Quantised) or _current.value == INT8:
        rows, columns = _quantise(x), weight if isinstance(weight, Quantised) else _quantise(weight)
        sums = jnp.einsum("...i,oi->...o", rows.values, columns.values, preferred_element_type=jnp.int32)
        return sums * rows.scales[..., None] * columns.scales
    return _rounded_dot.bind(x, weight) if is_reduced() else jnp.einsum("...i,oi->...o", x, weight)


def dot_general(x: Float[Array, "*batch inputs"], kernel: Float[Array, "inputs outputs"], *_: Any, **__: Any) -> Array:
    """`x @ kernel`, for Flax's layers and their kernels, which lie the other way round."""
    return dot(x, kernel.T) if is_reduced() else x @ kernel


def product(subscripts: str, first: Array, second: Array) -> Array:
    """An `einsum` of two activations, as in attention. int8 is too coarse for it, and takes bfloat16."""
    kind = jnp.bfloat16 if is_reduced() and BFLOAT16 in faster_here() else jnp.float32
    return jnp.einsum(subscripts, first.astype(kind), second.astype(kind), preferred_element_type=jnp.float32)


@cache
def faster_here() -> tuple[str, ...]:
    """The reduced precisions that this device multiplies clearly faster than float32, fastest first, by a trial."""
    rows = 256 if jax.default_backend() == "cpu" else 16384
    seconds = dict.fromkeys((FLOAT32, BFLOAT16, INT8), np.inf)
    with jax.core.eval_context():  # it may be asked while a network is traced
        operands = {name: jax.device_put([np.ones((n, 768), jnp.dtype(name)) for n in (rows, 768)]) for name in seconds}
        for name in [*seconds] * 12:
            start = time.perf_counter()
            _trial(*operands[name]).block_until_ready()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return tuple(
        name for name in sorted(seconds, key=seconds.__getitem__) if seconds[name] * _WORTHWHILE < seconds[FLOAT32]
    )


def for_training(asked: str, gains: bool) -> str:
    """The weights, the optimiser and the gradients' sums stay in float32 whatever this is."""
    if asked != AUTO:
        return asked
    return BFLOAT16 if gains and BFLOAT16 in faster_here() else FLOAT32


def for_language_model(beside: str | None, gains: bool) -> str:
    """`beside` is the NLI model's, or None if that runs elsewhere. int8 is too coarse for perplexities."""
    return beside if beside in (FLOAT32, BFLOAT16) else for_training(AUTO, gains)


@jax.jit
def _trial(x: Array, weight: Array) -> Array:
    sums = jnp.int32 if x.dtype == jnp.int8 else jnp.float32
    return jnp.einsum("ri,oi->ro", x, weight, precision="highest", preferred_element_type=sums)


def _quantise(x: Float[Array, "*rows inputs"]) -> Quantised:
    scales = jnp.abs(x).max(axis=-1).clip(min=1e-20) / 127
    shifted = x * (1 / scales)[..., None] + _WHOLE
    return Quantised(jax.lax.bitcast_convert_type(shifted, jnp.int32).astype(jnp.int8), scales)


def _in_bfloat16(x: Array, weight: Array) -> Array:
    rounded = x.astype(jnp.bfloat16), weight.astype(jnp.bfloat16)
    return jnp.einsum("...i,oi->...o", *rounded, preferred_element_type=jnp.float32)


def _weight_gradient(slope: Float[Array, "*batch outputs"], x: Float[Array, "*batch inputs"], _: Any) -> Array:
    return _rounded_dot.bind(_turned(slope), _turned(x))


def _turned(x: Float[Array, "*batch features"]) -> Float[Array, "features rows"]:
    """Laid out afresh, behind a barrier: on a CPU, XLA takes a product in float32 if it sees a transposed operand."""
    flat = x.reshape(-1, x.shape[-1]).astype(jnp.bfloat16).T.ravel()
    return jax.lax.optimization_barrier(flat).reshape(x.shape[-1], -1)


def _over_rows(operands: tuple[Array, Array], axes: tuple[int | None, int | None]) -> tuple[Array, int]:
    (x, weight), (axis, weight_axis) = operands, axes
    if axis is None or weight_axis is not None:
        return jax.vmap(_in_bfloat16, axes)(x, weight), 0
    return _rounded_dot.bind(jnp.moveaxis(x, axis, 0), weight), 0


# A primitive, so that the backward pass is in bfloat16 too. JAX's own rule leaves its products in float32, and a
# `custom_vjp` under `vmap` would build a weight gradient for each example.
_rounded_dot = Primitive("rounded_dot")
_rounded_dot.def_impl(_in_bfloat16)
_rounded_dot.def_abstract_eval(lambda x, weight: x.update(shape=(*x.shape[:-1], weight.shape[0]), dtype=jnp.float32))
mlir.register_lowering(_rounded_dot, mlir.lower_fun(_in_bfloat16, multiple_results=False))
ad.defbilinear(_rounded_dot, lambda slope, _, weight: _rounded_dot.bind(slope, weight.T), _weight_gradient)
batching.primitive_batchers[_rounded_dot] = _over_rows
