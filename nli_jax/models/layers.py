"""What transformers share: rows of one or more texts, attention, and activations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nli_jax.runtime.packing import SHAPES as PACKED
from nli_jax.runtime.packing import STARTS
from nli_jax.runtime.precision import is_reduced, product
from nli_jax.text.encoding import PAD, BucketShapes

SHAPES = BucketShapes(widths=(16, 24, 32, 40, 48, 64, *PACKED.widths), chunk_tokens=1024, accelerator_width=0)
"""For rows of one text each, as training takes them."""

_NORMAL_REACH = 3.8
_NORMAL_SERIES = (-4.79465110e-7, 2.65820005e-5, -6.14738151e-4, 7.84327504e-3, -6.26165907e-2, 3.96558691e-1)
"""A least-squares fit of (Φ(x) − ½) / x in powers of x², highest first, that makes Φ reach 0 and 1 at the ends."""


def _gelu(x: Array) -> Array:
    """In reduced precision, `erf` would take a tenth of the time. This polynomial is within 0.001."""
    if not is_reduced():
        return x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2
    near = x.clip(-_NORMAL_REACH, _NORMAL_REACH)
    series = jnp.full_like(x, _NORMAL_SERIES[0])
    for term in _NORMAL_SERIES[1:]:
        series = series * (near * near) + term
    return x * (0.5 + near * series)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": _gelu,
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}
_HIDDEN = -1e30
_MANY_SCORES = 192 * 192
"""From here on a CPU takes the heads one by one, so that their scores stay in its cache."""
_TOO_MANY_SCORES = 1024 * 1024
"""From here on any device does, and a gradient computes them again, so that memory holds one head's.

`jax.nn.dot_product_attention` would hold them all, except through cuDNN, which takes no float32."""


@dataclass(frozen=True)
class Row:
    """The tokens of one text, or of several end to end. Each text has a slot, and no token sees another text."""

    ids: Int[Array, " tokens"]
    types: Int[Array, " tokens"]
    starts: Int[Array, " slots"]

    @classmethod
    def of(cls, example: Mapping[str, Any]) -> "Row":
        """A slot that holds no text begins past the row's end. Its results are finite, and mean nothing."""
        ids, starts = jnp.asarray(example["ids"]), example.get(STARTS, jnp.zeros(1, int))
        return cls(ids, example.get("types", ids * 0), jnp.where(starts == PAD, len(ids), starts))

    @cached_property
    def slot_of(self) -> Int[Array, " tokens"]:
        """Padding counts with the last text."""
        return (jnp.arange(len(self.ids))[:, None] >= self.starts).sum(axis=1) - 1

    @cached_property
    def positions(self) -> Int[Array, " tokens"]:
        """From the start of each token's own text."""
        return jnp.arange(len(self.ids)) - self.starts[self.slot_of]

    @cached_property
    def members(self) -> Bool[Array, "slots tokens"]:
        return (jnp.arange(len(self.starts))[:, None] == self.slot_of) & (self.ids != PAD)

    @cached_property
    def visible(self) -> Bool[Array, "tokens tokens"]:
        return (self.slot_of[:, None] == self.slot_of) & (self.ids != PAD)

    @cached_property
    def earlier(self) -> Bool[Array, "tokens tokens"]:
        """What a decoder sees."""
        return self.visible & jnp.tri(len(self.ids), dtype=bool)

    def shifted(self, first: int) -> Int[Array, " tokens"]:
        """Each text moved one place on, behind the token `first`, as a decoder reads it."""
        return jnp.where(self.positions == 0, first, jnp.roll(self.ids, 1))


def in_heads(x: Float[Array, "tokens features"], heads: int) -> Float[Array, "heads tokens size"]:
    return x.reshape(len(x), heads, -1).swapaxes(0, 1)


def attend(
    queries: Float[Array, "heads m size"],
    keys: Float[Array, "heads n size"],
    values: Float[Array, "heads n size"],
    visible: Bool[Array, "m n"],
    scale: float | None = None,
    bias: Float[Array, "heads m n"] | None = None,
) -> Float[Array, "m features"]:
    """softmax(`scale` × queries · keys + `bias`) · values, the heads side by side. `scale` is 1 / √size by default."""
    mask = jnp.where(visible, 0.0, _HIDDEN)

    def head(inputs: tuple[Array, Array, Array, Array | None]) -> Float[Array, "m size"]:
        query, key, value, own_bias = inputs
        scores = product("md,nd->mn", query, key) + (mask if own_bias is None else mask + own_bias)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
        return product("mn,nd->md", weights, value) / weights.sum(axis=-1, keepdims=True)

    inputs = queries * (keys.shape[-1] ** -0.5 if scale is None else scale), keys, values, bias
    if visible.size >= _TOO_MANY_SCORES:
        attended = jax.lax.map(jax.checkpoint(head), inputs)
    elif visible.size >= _MANY_SCORES and jax.default_backend() == "cpu":
        attended = jax.lax.map(head, inputs)
    else:
        attended = jax.vmap(head)(inputs)
    return attended.swapaxes(0, 1).reshape(len(visible), -1)
