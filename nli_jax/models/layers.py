"""What networks with weights from the hub share: PyTorch's layers under PyTorch's names, and configs."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Bool, Float, Int

from nli_jax.errors import InputError
from nli_jax.text.encoding import Shapes

T = TypeVar("T")

SHAPES = Shapes(widths=(*range(12, 49, 4), 64, 96, 128, 192, 256, 384, 512), chunk_tokens=1024, accelerator_width=0)
"""Padding is dear for a transformer, and its rows have one length, not two, so its buckets can be many."""

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2,
    "gelu_new": partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}


class Linear(nn.Module):
    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        weight = self.param("weight", nn.initializers.zeros, (self.features, x.shape[-1]))
        y = jnp.einsum("...i,oi->...o", x, weight)
        return y + self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else y


class LayerNorm(nn.Module):
    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        weight, bias = (self.param(name, nn.initializers.zeros, x.shape[-1:]) for name in ("weight", "bias"))
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred * jax.lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + self.epsilon) * weight + bias


class Embedding(nn.Module):
    rows: int
    features: int

    def setup(self) -> None:
        self.weight = self.param("weight", nn.initializers.zeros, (self.rows, self.features))

    def __call__(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch features"]:
        return jnp.asarray(self.weight)[ids]


def head_products(
    queries: Float[Array, "m heads size"], keys: Float[Array, "n heads size"]
) -> Float[Array, "heads m n"]:
    return jnp.einsum("mhd,nhd->hmn", queries, keys)


def attend(
    scores: Float[Array, "heads m n"], values: Float[Array, "n heads size"], visible: Bool[Array, "*m n"]
) -> Float[Array, "m features"]:
    weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    return jnp.einsum("hmn,nhd->mhd", weights, values).reshape(scores.shape[1], -1)


class Named:
    """A Linen `network` whose parameters are one flat dict by dotted name. `inputs` are examples of its arguments."""

    def __init__(self, network: nn.Module, *inputs: Any) -> None:
        self._network = network
        tree = flatten_dict(jax.eval_shape(network.init, jax.random.key(0), *inputs)["params"])
        self._paths = {".".join(path): path for path in tree}
        self.shapes: dict[str, tuple[int, ...]] = {name: tree[path].shape for name, path in self._paths.items()}

    def __call__(self, weights: Mapping[str, Any], *inputs: Any) -> Any:
        tree = unflatten_dict({path: weights[name] for name, path in self._paths.items()})
        return self._network.apply({"params": tree}, *inputs)


def from_config(kind: type[T], config: Mapping[str, Any], supported: Mapping[str, Any]) -> T:
    """The dataclass `kind`, filled from config.json. A key of `supported` must be absent, or have one of its values."""
    for key, values in supported.items():
        if config.get(key) is not None and config[key] not in values:
            raise InputError(f"{key} is {config[key]!r}, and only {', '.join(map(repr, values))} can be run")
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: config[name] for name in names if config.get(name) is not None})
