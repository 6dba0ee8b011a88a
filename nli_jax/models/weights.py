"""A pretrained network's weights: one flat dict under PyTorch's names, and PyTorch's layers over it.

A network is a function of `Weights`. Tracing it once tells which weights it needs, and how deep each lies.
"""

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from nli_jax.runtime.precision import converted, dot, is_reduced

DOWN, UP = ":down", ":up"
"""After a matrix's name: the two factors of its low-rank adapter (Hu et al. 2022), whose product is added to it."""


class Need(NamedTuple):
    shape: tuple[int, ...]
    depth: int
    """The lowest layer that uses it. Embeddings count with the first, and the head lies above the last."""
    matrix: bool
    """Whether it is only ever multiplied by, so that it can be kept in a reduced precision."""


@dataclass(frozen=True)
class Weights:
    """Those whose names begin with `prefix`. `ties` gives the name under which a shared weight is kept."""

    arrays: Mapping[str, Any] | None
    ties: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""
    depth: int = 0
    needs: dict[str, Need] = field(default_factory=dict)
    dropout: tuple[float, PRNGKeyArray] | None = None
    """In training: the rate, and one example's key."""

    def under(self, name: str = "", depth: int | None = None) -> "Weights":
        prefix = f"{self.prefix}{name}." if name else self.prefix
        return dataclasses.replace(self, prefix=prefix, depth=self.depth if depth is None else depth)

    def array(self, name: str, *shape: int, matrix: bool = False) -> Any:
        name = self.ties.get(self.prefix + name, self.prefix + name)
        if self.arrays is not None:
            return self.arrays[name] if matrix else jnp.asarray(self.arrays[name])
        earlier = self.needs.get(name, Need(shape, self.depth, matrix))
        self.needs[name] = Need(shape, min(earlier.depth, self.depth), earlier.matrix and matrix)
        return jnp.zeros(shape)

    def dropped(self, name: str, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        if self.dropout is None:
            return x
        rate, key = self.dropout
        key = jax.random.fold_in(key, zlib.crc32(f"{self.prefix}{name}".encode()))
        return jnp.where(jax.random.bernoulli(key, rate, x.shape), 0, x / (1 - rate))

    def table(self, name: str, rows: int, features: int) -> Float[Array, "rows features"]:
        return self.array(f"{name}.weight", rows, features)

    def linear(
        self, name: str, x: Float[Array, "*batch inputs"], features: int, bias: bool = True
    ) -> Float[Array, "*batch features"]:
        y = dot(x, self.array(f"{name}.weight", features, x.shape[-1], matrix=True))
        if self.arrays and (down := self.arrays.get(f"{self.prefix}{name}.weight{DOWN}")) is not None:
            y += dot(dot(x, down), self.arrays[f"{self.prefix}{name}.weight{UP}"])
        return y + self.array(f"{name}.bias", features) if bias else y

    def norm(
        self, name: str, x: Float[Array, "*batch features"], epsilon: float, bias: bool = True, centre: bool = True
    ) -> Float[Array, "*batch features"]:
        """Layer normalisation; without `centre` and `bias`, by the root mean square."""
        mean = x.mean(axis=-1, keepdims=True) if centre else 0.0
        if is_reduced():  # one pass fewer, and a few bits less exact
            variance = ((x * x).mean(axis=-1, keepdims=True) - mean * mean).clip(min=0)
        else:
            variance = ((x - mean) ** 2).mean(axis=-1, keepdims=True)
        normalised = (x - mean) * jax.lax.rsqrt(variance + epsilon)
        y = normalised * self.array(f"{name}.weight", x.shape[-1])
        return y + self.array(f"{name}.bias", x.shape[-1]) if bias else y


def needs_of(network: Callable[[Weights], Any], ties: Mapping[str, str] | None = None) -> dict[str, Need]:
    weights = Weights(None, ties or {})
    jax.eval_shape(lambda: network(weights))
    return weights.needs


def convert(arrays: Mapping[str, Any], needs: Mapping[str, Need], precision: str) -> dict[str, Any]:
    """With the matrices in that precision, so that no call has to convert them again."""
    return {
        name: converted(array, precision) if name in needs and needs[name].matrix else array
        for name, array in arrays.items()
    }


def adapters(name: str, need: Need, rank: int) -> dict[str, Float[np.ndarray, "_rows _columns"]]:
    """They start as no change."""
    outputs, inputs = need.shape
    down = np.random.default_rng(zlib.crc32(name.encode())).standard_normal((rank, inputs), np.float32)
    return {name + DOWN: down * inputs**-0.5, name + UP: np.zeros((outputs, rank), np.float32)}


def merged(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """With each adapter added to its matrix."""
    return {
        name: array + np.asarray(arrays[name + UP]) @ np.asarray(arrays[name + DOWN]) if name + UP in arrays else array
        for name, array in arrays.items()
        if not name.endswith((DOWN, UP))
    }


def is_large(needs: Mapping[str, Need]) -> bool:
    """Whether products are most of the network's work, so that reduced precision can pay."""
    return any(need.matrix and min(need.shape) >= 256 for need in needs.values())
