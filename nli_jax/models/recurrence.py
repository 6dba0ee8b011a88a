"""The LSTM and the dense layer that word-level classifiers and their language model share."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from nli_jax.runtime.precision import dot_general

Dense = partial(nn.Dense, dot_general=dot_general)

LstmState = tuple[Float[Array, " size"], Float[Array, " size"]]
"""The cell state and the hidden state."""


def lstm(
    inputs: Float[Array, "tokens gates"],
    recurrent: Float[Array, "size gates"],
    state: LstmState | None = None,
    mask: Bool[Array, " tokens"] | None = None,
    reverse: bool = False,
    continues: Bool[Array, " tokens"] | None = None,
) -> tuple[LstmState, Float[Array, "tokens size"]]:
    """Runs an LSTM over one sequence, and returns its last state and every output.

    Args:
        inputs: each token's part of the four gates. One large product before the loop is faster than many inside it.
        recurrent: the weights from the previous output to the gates.
        state: the state to start from. By default it is zero.
        mask: where it is false the state passes through, so that padding changes nothing.
        reverse: whether to read from the last token to the first.
        continues: where it is false the state is reset to zero first, so that a sequence can hold several sentences.
    """
    zeros = jnp.zeros(len(recurrent))
    last, outputs, _ = _scan(reverse, inputs, recurrent, state or (zeros, zeros), (mask, continues))
    return last, outputs


def _plain_scan(
    reverse: bool, inputs: Array, recurrent: Array, start: LstmState, flags: Any
) -> tuple[LstmState, Array, Array]:
    """Runs the recurrence. Returns the last state, every output, and the previous output that each step read."""

    def step(old: LstmState, token: tuple[Array, Any]) -> tuple[LstmState, Any]:
        gates, (is_real, continues) = token
        cell, previous = old if continues is None else (jnp.where(continues, part, 0) for part in old)
        write, forget, read, candidate = jnp.split(gates + dot_general(previous, recurrent), 4)
        cell = jax.nn.sigmoid(forget + 1) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        output = jax.nn.sigmoid(read) * jnp.tanh(cell)
        new = (cell, output) if is_real is None else optax.tree.where(is_real, (cell, output), old)
        return new, (output, previous)

    last, by_token = jax.lax.scan(step, start, (inputs, flags), reverse=reverse)
    return last, by_token[0], by_token[1]


_scan = jax.custom_jvp(_plain_scan, nondiff_argnums=(0,))


@_scan.defjvp
def _scan_derivative(reverse: bool, primals: Any, tangents: Any) -> Any:
    """Treats a change of the recurrent weights as the change of the inputs that has the same effect.

    Their gradient is then one large product after the loop. Otherwise each step would add a whole matrix to it.
    """
    (inputs, recurrent, start, flags), (d_inputs, d_recurrent, d_start, _) = primals, tangents
    results, linear = jax.linearize(lambda x, state: _plain_scan(reverse, x, recurrent, state, flags), inputs, start)
    return results, linear(d_inputs + dot_general(results[2], d_recurrent), d_start)
