"""A pretrained network's weights, as one flat dict under PyTorch's names, and PyTorch's basic layers over them.

A network is a function of `Weights`. Tracing it once without arrays records the shape and the layer of each weight.
"""

import dataclasses
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from nli_jax.runtime.precision import converted, dot, is_reduced

DOWN, UP = ":down", ":up"
"""The suffixes of the two factors of a matrix's low-rank adapter (Hu et al. 2022). Their product is added to it."""


class WeightSpec(NamedTuple):
    """What tracing a network shows about one of its weights."""

    shape: tuple[int, ...]
    depth: int
    """The lowest layer that uses it. Embeddings count with the first, and the head lies above the last."""
    matrix: bool
    """Whether it is used only in matrix products, so that it can be kept in a reduced precision."""


@dataclass(frozen=True)
class Weights:
    """A view of the weights whose names begin with `prefix`.

    Attributes:
        arrays: all weights by name, or None while tracing.
        ties: for a weight that is shared, the name that it is stored under.
        prefix: the start of the names in this view.
        depth: the index of the layer that this view belongs to.
        weight_specs: where tracing records each weight.
    """

    arrays: Mapping[str, Any] | None
    ties: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""
    depth: int = 0
    weight_specs: dict[str, WeightSpec] = field(default_factory=dict)
    dropout: tuple[float, PRNGKeyArray] | None = None
    """In training, the dropout rate and one example's random key."""

    def under(self, name: str = "", depth: int | None = None) -> "Weights":
        """Returns the view of a submodule, optionally at another depth."""
        prefix = f"{self.prefix}{name}." if name else self.prefix
        return dataclasses.replace(self, prefix=prefix, depth=self.depth if depth is None else depth)

    def array(self, name: str, *shape: int, matrix: bool = False) -> Any:
        """Returns a weight. While tracing, it records the shape and returns zeros."""
        name = self.ties.get(self.prefix + name, self.prefix + name)
        if self.arrays is not None:
            return self.arrays[name] if matrix else jnp.asarray(self.arrays[name])
        earlier = self.weight_specs.get(name, WeightSpec(shape, self.depth, matrix))
        self.weight_specs[name] = WeightSpec(shape, min(earlier.depth, self.depth), earlier.matrix and matrix)
        return jnp.zeros(shape)

    def dropped(self, name: str, x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Applies dropout, if it is on. The mask depends on the key and on `name`."""
        if self.dropout is None:
            return x
        rate, key = self.dropout
        key = jax.random.fold_in(key, zlib.crc32(f"{self.prefix}{name}".encode()))
        return jnp.where(jax.random.bernoulli(key, rate, x.shape), 0, x / (1 - rate))

    def table(self, name: str, rows: int, features: int) -> Float[Array, "rows features"]:
        return self.array(f"{name}.weight", rows, features)

    def rows(
        self, name: str, ids: Int[Array | np.ndarray, " ids"], rows: int, features: int
    ) -> Float[Array, "ids features"]:
        """Looks up rows of a table in float32. The table itself may be in 16 bits."""
        return self.table(name, rows, features)[ids].astype(jnp.float32)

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
        """Applies layer normalisation. Without `centre` and `bias` it is RMS normalisation."""
        mean = x.mean(axis=-1, keepdims=True) if centre else 0.0
        if is_reduced():  # one pass fewer, and a few bits less exact
            variance = ((x * x).mean(axis=-1, keepdims=True) - mean * mean).clip(min=0)
        else:
            variance = ((x - mean) ** 2).mean(axis=-1, keepdims=True)
        normalised = (x - mean) * jax.lax.rsqrt(variance + epsilon)
        y = normalised * self.array(f"{name}.weight", x.shape[-1])
        return y + self.array(f"{name}.bias", x.shape[-1]) if bias else y


def trace_weights(network: Callable[[Weights], Any], ties: Mapping[str, str] | None = None) -> dict[str, WeightSpec]:
    """Traces a network without computing anything, and returns the spec of each weight that it uses."""
    weights = Weights(None, ties or {})
    jax.eval_shape(lambda: network(weights))
    return weights.weight_specs


def convert(arrays: Mapping[str, Any], specs: Mapping[str, WeightSpec], precision: str) -> dict[str, Any]:
    """Converts the matrices to a precision, so that no call has to convert them again."""
    return {
        name: converted(array, precision) if name in specs and specs[name].matrix else array
        for name, array in arrays.items()
    }


def adapters(name: str, spec: WeightSpec, rank: int) -> dict[str, Float[np.ndarray, "_rows _columns"]]:
    """Initialises a matrix's low-rank adapter. Its product is zero, so the model starts unchanged."""
    outputs, inputs = spec.shape
    down = np.random.default_rng(zlib.crc32(name.encode())).standard_normal((rank, inputs), np.float32)
    return {name + DOWN: down * inputs**-0.5, name + UP: np.zeros((outputs, rank), np.float32)}


def merged(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Adds each adapter to its matrix, and drops the adapters. The sum is in float32, which keeps a small change."""
    return {
        name: array + np.asarray(arrays[name + UP]) @ np.asarray(arrays[name + DOWN]) if name + UP in arrays else array
        for name, array in arrays.items()
        if not name.endswith((DOWN, UP))
    }


def has_large_matrices(specs: Mapping[str, WeightSpec]) -> bool:
    """Tells whether matrix products are most of the work, so that reduced precision can save time."""
    return any(spec.matrix and min(spec.shape) >= 256 for spec in specs.values())
