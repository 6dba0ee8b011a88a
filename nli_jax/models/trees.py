"""Converts any pytree of arrays to nested dicts and back, so that an NNX state is stored as Linen variables are."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from nli_jax.errors import InputError

_NUMBER = "#"
"""The prefix of a dict key that was an integer, since the stored formats have only text keys."""


def as_dicts(tree: PyTree) -> dict[str, Any]:
    """Gives the arrays of a tree in nested dicts with text keys. A random key becomes its integers.

    >>> as_dicts({"layers": {0: 1.5}, "scales": [2.5]})
    {'layers': {'#0': 1.5}, 'scales': {'0': 2.5}}
    """
    from flax.traverse_util import unflatten_dict  # Flax is slow to import, and scoring a transformer needs none of it

    leaves = jax.tree.leaves_with_path(tree)
    return unflatten_dict({_names(path): jax.random.key_data(x) if is_key(x) else x for path, x in leaves})


def shaped_like(template: PyTree, stored: dict[str, Any]) -> PyTree:
    """Undoes `as_dicts`, given a tree of the original structure.

    >>> shaped_like({"scales": [0.0]}, {"scales": {"0": 2.5}})
    {'scales': [2.5]}
    """
    arrays = {_names(path): array for path, array in jax.tree.leaves_with_path(stored)}

    def restored(path: Any, leaf: Any) -> Any:
        if (array := arrays.get(_names(path))) is None:
            raise InputError(f"the stored variables have no {'/'.join(_names(path))}, so they are another network's")
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if is_key(leaf) else array

    return jax.tree.map_with_path(restored, template)


def with_checkpoint(variables: dict[str, Any], trained: dict[str, Any]) -> dict[str, Any]:
    """Replaces the collection "params" with the arrays that a checkpoint has for it."""
    return variables | {"params": shaped_like(variables["params"], trained)}


def with_numbers_as_keys(stored: Any) -> Any:
    """Gives dicts their numeric keys back, for when there is no template."""
    if not isinstance(stored, dict):
        return stored
    numbered = {key: int(key[1:]) for key in stored if key.startswith(_NUMBER) and key[1:].isdecimal()}
    return {numbered.get(key, key): with_numbers_as_keys(value) for key, value in stored.items()}


def widened(tree: PyTree) -> PyTree:
    """Converts a tree's 16-bit floats to float32, since most steps of an optimiser are too small to change 16 bits."""
    narrow = (jnp.bfloat16, jnp.float16)
    return jax.tree.map(lambda x: x.astype(jnp.float32) if getattr(x, "dtype", None) in narrow else x, tree)


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _names(path: Any) -> tuple[str, ...]:
    names = []
    for part in path:
        prefix = _NUMBER if isinstance(getattr(part, "key", None), int) else ""
        names.append(prefix + jax.tree_util.keystr((part,), simple=True))
    return tuple(names)
