"""The one policy on precision: which numbers a network's matrix products take. Sums and all else stay in float32.

Every network multiplies by its weights through `dot`, which follows the precision that `computing_in` has set.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int8, Int32

from nli_jax.runtime import devices, engine

PRECISIONS = FLOAT32, BFLOAT16, INT8, AUTO = "float32", "bfloat16", "int8", "auto"

_WORTHWHILE = 1.4
"""How many times faster a product must get, for what the conversions around it cost."""
_ENGINE, _WORTH_THE_ENGINE = "engine", 1.1
_WHOLE = 1.5 * 2**23
"""Adding this rounds a float32 to a whole number, left in its lowest bits: faster than `round` and a cast."""
_current = jax.make_user_context(FLOAT32)


class Quantised(NamedTuple):
    """A matrix as whole numbers, and what to multiply each output by."""

    values: Int8[Array, "outputs inputs"] | Int32[np.ndarray, ""]
    """Or the number under which the engine has them."""
    scales: Float[Array, " outputs"]
    sums: Float[Array, " outputs"]
    """Of each output's weights, as rounded."""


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


def converted(weight: Float[Array, "outputs inputs"], precision: str) -> Matrix:
    """The form in which `dot` needs to do nothing more to it. Copies of it work only while it is kept."""
    if precision != INT8:
        return jnp.asarray(weight).astype(precision)
    whole = _quantise(weight)
    return whole._replace(values=engine.handed_over(np.asarray(whole.values))) if uses_engine() else whole


def dot(x: Float[Array, "*batch inputs"], weight: Matrix) -> Float[Array, "*batch outputs"]:
    """`x` times the transpose of `weight`, which is in float32 or `converted`. Only int8 has no gradient."""
    if isinstance(weight, Quantised) or _current.value == INT8:
        return _in_bytes(x, weight if isinstance(weight, Quantised) else _quantise(weight))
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
    """The reduced precisions that this device multiplies clearly faster than float32, fastest first.

    A CPU is timed. An accelerator goes by its kind, since its products are too quick to time reliably from Python.
    """
    if jax.default_backend() != "cpu":
        return (BFLOAT16,) if has_fast_bfloat16(jax.local_devices()[0]) else ()
    seconds = _trial()
    worthwhile = (name for name in (BFLOAT16, INT8) if seconds[name] * _WORTHWHILE < seconds[FLOAT32])
    return tuple(sorted(worthwhile, key=seconds.__getitem__))


def has_fast_bfloat16(accelerator: Any) -> bool:
    """TPUs have it, as do NVIDIA's GPUs from Ampere (compute capability 8.0) on, and AMD's Instinct GPUs (gfx9)."""
    capability = str(getattr(accelerator, "compute_capability", ""))
    major = capability.partition(".")[0]
    return accelerator.platform == "tpu" or capability.startswith("gfx9") or (major.isdigit() and int(major) >= 8)


def uses_engine() -> bool:
    """Whether ONNX Runtime multiplies bytes, and not XLA."""
    return _has_engine() and _trial()[_ENGINE] == _trial()[INT8]


def for_training(asked: str, gains: bool) -> str:
    """The weights, the optimiser and the gradients' sums stay in float32 whatever this is."""
    if asked != AUTO:
        return asked
    return BFLOAT16 if gains and BFLOAT16 in faster_here() else FLOAT32


def for_language_model(beside: str | None, gains: bool) -> str:
    """`beside` is the NLI model's, or None if that runs elsewhere. int8 is too coarse for perplexities."""
    return beside if beside in (FLOAT32, BFLOAT16) else for_training(AUTO, gains)


def _has_engine() -> bool:
    return jax.default_backend() == "cpu" and engine.is_installed()


@cache
def _trial() -> dict[str, float]:
    """The seconds that a product takes on a CPU. Those of int8 are the engine's, if it is clearly faster."""
    rows, size = 256, 768
    with jax.core.eval_context():  # it may be asked while a network is traced
        ways = {
            name: partial(
                _plain_product, *jax.device_put([np.ones((n, size), jnp.dtype(name)) for n in (rows, 2 * size)])
            )
            for name in (FLOAT32, BFLOAT16, INT8)
        }
        if _has_engine():
            operands = jnp.ones((rows, size), jnp.uint8), engine.handed_over(np.ones((2 * size, size), np.int8))
            ways[_ENGINE] = partial(jax.jit(engine.product, static_argnums=2), *operands, 2 * size)
        seconds = dict.fromkeys(ways, np.inf)
        with ThreadPoolExecutor(devices.in_flight()) as threads:  # as chunks are run
            for name in [*ways] * 5:
                start = time.perf_counter()
                list(threads.map(lambda way: way().block_until_ready(), [ways[name]] * devices.in_flight()))
                seconds[name] = min(seconds[name], time.perf_counter() - start)
    if seconds.get(_ENGINE, np.inf) * _WORTH_THE_ENGINE < seconds[INT8]:
        seconds[INT8] = seconds[_ENGINE]
    return seconds


@jax.jit
def _plain_product(x: Array, weight: Array) -> Array:
    sums = jnp.int32 if x.dtype == jnp.int8 else jnp.float32
    return jnp.einsum("ri,oi->ro", x, weight, precision="highest", preferred_element_type=sums)


@jax.jit
def _quantise(weight: Float[Array, "outputs inputs"]) -> Quantised:
    """Each output has a scale, at which no weight is above 127 in size, nor any two that the engine adds together."""
    neighbours = weight[:, : weight.shape[1] - 1 : 2] + weight[:, 1::2]
    scales = jnp.abs(jnp.hstack([weight, neighbours])).max(axis=1).clip(min=1e-20) / 127
    values = jnp.round(weight / scales[:, None])
    return Quantised(values.astype(jnp.int8), scales, values.sum(axis=1) * scales)


def _in_bytes(x: Float[Array, "*batch inputs"], weight: Quantised) -> Float[Array, "*batch outputs"]:
    """Each row has 255 steps from its least value to its greatest. Its outliers are mostly on one side."""
    least = x.min(axis=-1, keepdims=True)
    step = (x.max(axis=-1, keepdims=True) - least).clip(min=1e-20) / 255
    steps = jax.lax.bitcast_convert_type((x - least) * (1 / step) + _WHOLE, jnp.int32)
    if not weight.values.ndim:
        sums = engine.product(steps.astype(jnp.uint8), weight.values, len(weight.scales))
    else:
        signed, least = (steps - 128).astype(jnp.int8), least + 128 * step
        sums = jnp.einsum("...i,oi->...o", signed, weight.values, preferred_element_type=jnp.int32)
    return sums * step * weight.scales + least * weight.sums


def _in_bfloat16(x: Array, weight: Array) -> Array:
    rounded = x.astype(jnp.bfloat16), weight.astype(jnp.bfloat16)
    return jnp.einsum("...i,oi->...o", *rounded, preferred_element_type=jnp.float32)


def _weight_gradient(slope: Float[Array, "*batch outputs"], x: Float[Array, "*batch inputs"], _: Any) -> Array:
    return _rounded_dot.bind(_turned(slope), _turned(x))


def _turned(x: Float[Array, "*batch features"]) -> Float[Array, "features rows"]:
    """Really moves the values on a CPU, where XLA takes a product in float32 if an operand is only seen transposed."""
    turned = jnp.asarray(x, jnp.bfloat16).reshape(-1, x.shape[-1]).T
    return with_layout_constraint(turned, Layout((0, 1))) if jax.default_backend() == "cpu" else turned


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
