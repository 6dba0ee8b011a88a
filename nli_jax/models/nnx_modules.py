"""Flax NNX modules as pure functions of their variables, which is the form that Linen modules already have."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray

from nli_jax.errors import InputError
from nli_jax.models.network import Params
from nli_jax.models.trees import as_dicts, is_key, shaped_like


def is_nnx(module_or_class: Any) -> bool:
    """Tells whether a module or a class is of Flax NNX, without importing NNX, which is slow."""
    kind = module_or_class if isinstance(module_or_class, type) else type(module_or_class)
    return "flax.nnx" in sys.modules and issubclass(kind, sys.modules["flax.nnx"].Module)


def split_module(module: Any) -> tuple[Callable[..., Array], Params]:
    """Returns `apply(variables, batch, key=None)` and the variables: the `nnx.Param`s and the other state."""
    from flax import nnx

    parts: Any = nnx.split(module, nnx.Param, ...)
    graph, trainable, others = parts

    def apply(variables: Params, batch: Any, key: PRNGKeyArray | None = None) -> Array:
        state = variables["state"] if key is None else _reseeded(variables["state"], key)
        return _in_mode(nnx.merge(graph, variables["params"], state, copy=True), key is not None)(batch)

    return apply, jax.tree.map(lambda array: array, {"params": trainable, "state": others})  # a copy of the containers


@dataclass(frozen=True)
class NnxArchitecture:
    """Gives a word-level architecture that is an NNX module the `init` and `apply` of a Linen module."""

    module_class: Any
    settings: tuple[int, float, int]
    """The size, the dropout rate and the number of labels."""

    @property
    def both_ways(self) -> bool:
        return getattr(self.module_class, "both_ways", False)

    def init(self, key: PRNGKeyArray, premise: Array, *inputs: Any) -> Params:
        from flax import nnx

        parts: Any = nnx.split(self._built(premise, key), nnx.Param, nnx.RngState, ...)
        _, trainable, _, others = parts
        if jax.tree.leaves(others):
            raise InputError(f"{self.module_class.__name__} has state other than nnx.Param, which a run cannot store")
        return {"params": as_dicts(trainable)}

    def apply(self, variables: Params, premise: Array, *inputs: Any, rngs: PRNGKeyArray | None = None) -> Array:
        """Builds the module, and replaces its parameters. The compiler drops the unused initialisation."""
        from flax import nnx

        module = self._built(premise, jax.random.key(0) if rngs is None else rngs)
        nnx.update(module, shaped_like(nnx.state(module, nnx.Param), variables["params"]))
        return _in_mode(module, rngs is not None)(premise, *inputs)

    def _built(self, premise: Array, key: PRNGKeyArray) -> Any:
        from flax import nnx

        return self.module_class(premise.shape[-1], *self.settings, rngs=nnx.Rngs(key))


def _in_mode(module: Any, has_dropout: bool) -> Any:
    """Turns dropout on or off. Batch normalisation always uses its running averages, as examples run one by one."""
    module.set_attributes(deterministic=not has_dropout, use_running_average=True, raise_if_not_found=False)
    return module


def _reseeded(state: Any, key: PRNGKeyArray) -> Any:
    leaves, structure = jax.tree.flatten(state)
    reseeded = [jax.random.fold_in(key, number) if is_key(leaf) else leaf for number, leaf in enumerate(leaves)]
    return jax.tree.unflatten(structure, reseeded)
