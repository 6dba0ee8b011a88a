"""The precision of matrix products: float32, bfloat16 or int8. Sums and all other operations stay in float32.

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
"""A precision is used only if its product is this many times faster, which pays for the conversions."""
_ENGINE, _WORTH_THE_ENGINE = "engine", 1.1
_ROUNDING_OFFSET = 1.5 * 2**23
"""Adding this rounds a float32 to an integer in its lowest bits, which is faster than `round` and a cast."""
_current = jax.make_user_context(FLOAT32)


class Quantised(NamedTuple):
    """A matrix in int8, with a scale for each output."""

    values: Int8[Array, "outputs inputs"] | Int32[np.ndarray, ""]
    """The integers, or their handle if ONNX Runtime holds them."""
    scales: Float[Array, " outputs"]
    sums: Float[Array, " outputs"]
    """The sum of each output's weights after rounding."""


Matrix = Float[Array, "outputs inputs"] | Quantised


@cache
def computing_in(function: Callable[..., Any], precision: str) -> Callable[..., Any]:
    """Wraps a function so that its calls of `dot` use this precision. It is cached, so that compilations are reused."""

    def traced(*arguments: Any) -> Any:
        with _current(precision):
            return function(*arguments)

    return traced


def is_reduced() -> bool:
    """Tells whether the network that is being traced may trade exactness for speed."""
    return bool(_current.value != FLOAT32)


def converted(weight: Float[Array, "outputs inputs"], precision: str) -> Matrix:
    """Converts a matrix to the form in which `dot` uses it. In int8, copies work only while the result is kept."""
    if precision != INT8:
        return jnp.asarray(weight).astype(precision)
    quantised = _quantise(weight)
    return (
        quantised._replace(values=engine.register_matrix(np.asarray(quantised.values))) if uses_engine() else quantised
    )


def dot(x: Float[Array, "*batch inputs"], weight: Matrix) -> Float[Array, "*batch outputs"]:
    """Multiplies `x` by the transpose of `weight`, which is as it was stored or `converted`. int8 has no gradient."""
    if isinstance(weight, Quantised) or _current.value == INT8:
        return _int8_dot(x, weight if isinstance(weight, Quantised) else _quantise(weight))
    if is_reduced():
        return _rounded_dot.bind(x, weight)
    return jnp.einsum("...i,oi->...o", x, weight.astype(jnp.promote_types(x.dtype, weight.dtype)))


def dot_general(x: Float[Array, "*batch inputs"], kernel: Float[Array, "inputs outputs"], *_: Any, **__: Any) -> Array:
    """Computes `x @ kernel` in the current precision, for Flax layers, whose kernels are not transposed."""
    return dot(x, kernel.T) if is_reduced() else x @ kernel


def product(subscripts: str, first: Array, second: Array) -> Array:
    """Computes an `einsum` of two activations, as in attention. int8 is too coarse for it, so bfloat16 stands in."""
    kind = jnp.bfloat16 if is_reduced() and BFLOAT16 in faster_here() else jnp.float32
    return jnp.einsum(subscripts, first.astype(kind), second.astype(kind), preferred_element_type=jnp.float32)


@cache
def faster_here() -> tuple[str, ...]:
    """Returns the reduced precisions that this device multiplies clearly faster than float32, fastest first.

    A CPU is timed. An accelerator goes by its kind, since its products are too quick to time reliably from Python.
    """
    if jax.default_backend() != "cpu":
        return (BFLOAT16,) if has_fast_bfloat16(jax.local_devices()[0]) else ()
    seconds = _time_products()
    worthwhile = (name for name in (BFLOAT16, INT8) if seconds[name] * _WORTHWHILE < seconds[FLOAT32])
    return tuple(sorted(worthwhile, key=seconds.__getitem__))


def has_fast_bfloat16(accelerator: Any) -> bool:
    """TPUs have it, as do NVIDIA's GPUs from Ampere (compute capability 8.0) on, and AMD's Instinct GPUs (gfx9)."""
    capability = str(getattr(accelerator, "compute_capability", ""))
    major = capability.partition(".")[0]
    return accelerator.platform == "tpu" or capability.startswith("gfx9") or (major.isdigit() and int(major) >= 8)


def uses_engine() -> bool:
    """Tells whether ONNX Runtime computes the int8 products, and not XLA."""
    return _has_engine() and _time_products()[_ENGINE] == _time_products()[INT8]


def for_training(requested: str, is_large: bool) -> str:
    """Resolves `auto` for training. The weights, the optimiser and the sums of gradients always stay in float32."""
    if requested != AUTO:
        return requested
    return BFLOAT16 if is_large and BFLOAT16 in faster_here() else FLOAT32


def for_language_model(beside: str | None, is_large: bool) -> str:
    """Chooses a language model's precision, given the NLI model's. int8 is too coarse for perplexities."""
    return beside if beside in (FLOAT32, BFLOAT16) else for_training(AUTO, is_large)


def _has_engine() -> bool:
    return jax.default_backend() == "cpu" and engine.is_installed()


@cache
def _time_products() -> dict[str, float]:
    """Times a product on the CPU in each precision. The time of int8 is ONNX Runtime's if that is faster."""
    rows, size = 256, 768
    with jax.core.eval_context():  # it may be asked while a network is traced
        ways = {
            name: partial(
                _plain_product, *jax.device_put([np.ones((n, size), jnp.dtype(name)) for n in (rows, 2 * size)])
            )
            for name in (FLOAT32, BFLOAT16, INT8)
        }
        if _has_engine():
            operands = jnp.ones((rows, size), jnp.uint8), engine.register_matrix(np.ones((2 * size, size), np.int8))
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
    """Rounds a matrix to int8. Each output's scale keeps every weight, and every sum of two adjacent ones, within
    127."""
    weight = weight.astype(jnp.float32)
    neighbours = weight[:, : weight.shape[1] - 1 : 2] + weight[:, 1::2]
    scales = jnp.abs(jnp.hstack([weight, neighbours])).max(axis=1).clip(min=1e-20) / 127
    values = jnp.round(weight / scales[:, None])
    return Quantised(values.astype(jnp.int8), scales, values.sum(axis=1) * scales)


def _int8_dot(x: Float[Array, "*batch inputs"], weight: Quantised) -> Float[Array, "*batch outputs"]:
    """Quantises each row of `x` to 255 steps between its minimum and maximum, and multiplies it in int8."""
    minimum = x.min(axis=-1, keepdims=True)
    step = (x.max(axis=-1, keepdims=True) - minimum).clip(min=1e-20) / 255
    steps = jax.lax.bitcast_convert_type((x - minimum) * (1 / step) + _ROUNDING_OFFSET, jnp.int32)
    if not weight.values.ndim:
        sums = engine.product(steps.astype(jnp.uint8), weight.values, len(weight.scales))
    else:
        signed, minimum = (steps - 128).astype(jnp.int8), minimum + 128 * step
        sums = jnp.einsum("...i,oi->...o", signed, weight.values, preferred_element_type=jnp.int32)
    return sums * step * weight.scales + minimum * weight.sums


def _bfloat16_dot(x: Array, weight: Array) -> Array:
    rounded = x.astype(jnp.bfloat16), weight.astype(jnp.bfloat16)
    return jnp.einsum("...i,oi->...o", *rounded, preferred_element_type=jnp.float32)


def _weight_gradient(cotangent: Float[Array, "*batch outputs"], x: Float[Array, "*batch inputs"], _: Any) -> Array:
    return _rounded_dot.bind(_transposed(cotangent), _transposed(x))


def _transposed(x: Float[Array, "*batch features"]) -> Float[Array, "features rows"]:
    """Transposes in memory on a CPU, where XLA would compute a product with a transposed view in float32."""
    turned = jnp.asarray(x, jnp.bfloat16).reshape(-1, x.shape[-1]).T
    return with_layout_constraint(turned, Layout((0, 1))) if jax.default_backend() == "cpu" else turned


def _over_rows(operands: tuple[Array, Array], axes: tuple[int | None, int | None]) -> tuple[Array, int]:
    (x, weight), (axis, weight_axis) = operands, axes
    if axis is None or weight_axis is not None:
        return jax.vmap(_bfloat16_dot, axes)(x, weight), 0
    return _rounded_dot.bind(jnp.moveaxis(x, axis, 0), weight), 0


# A primitive, so that the backward pass is in bfloat16 too. JAX's own rule leaves its products in float32, and a
# `custom_vjp` under `vmap` would build a weight gradient for each example.
_rounded_dot = Primitive("rounded_dot")
_rounded_dot.def_impl(_bfloat16_dot)
_rounded_dot.def_abstract_eval(lambda x, weight: x.update(shape=(*x.shape[:-1], weight.shape[0]), dtype=jnp.float32))
mlir.register_lowering(_rounded_dot, mlir.lower_fun(_bfloat16_dot, multiple_results=False))
ad.defbilinear(_rounded_dot, lambda slope, _, weight: _rounded_dot.bind(slope, weight.T), _weight_gradient)
batching.primitive_batchers[_rounded_dot] = _over_rows
