"""The layers that word-level classifiers and their language model share."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nli_jax.runtime.precision import dot_general

Dense = partial(nn.Dense, dot_general=dot_general)

State = tuple[Float[Array, " size"], Float[Array, " size"]]
"""The cell and the output."""


def advance(cell: Float[Array, " size"], gates: Float[Array, " gates"]) -> State:
    write, forget, read, candidate = jnp.split(gates, 4)
    cell = jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return cell, jax.nn.sigmoid(read) * jnp.tanh(cell)


def lstm(
    inputs: Float[Array, "tokens gates"],
    recurrent: Float[Array, "size gates"],
    state: State | None = None,
    mask: Bool[Array, " tokens"] | None = None,
    reverse: bool = False,
) -> tuple[State, Float[Array, "tokens size"]]:
    """The last state and every output. Where `mask` is false the state passes through, so padding changes nothing.

    `inputs` is each token's part of the four gates: one large product before the loop is faster than many inside it.
    """

    def step(old: State, token: tuple[Array, Array | None]) -> tuple[State, Float[Array, " size"]]:
        (cell, output), (gates, real) = old, token
        cell, output = advance(cell, gates + dot_general(output, recurrent))
        return (cell, output) if real is None else (
            jnp.where(real, cell, old[0]),
            jnp.where(real, output, old[1]),
        ), output

    zeros = jnp.zeros(len(recurrent))
    return jax.lax.scan(step, state or (zeros, zeros), (inputs, mask), reverse=reverse)
