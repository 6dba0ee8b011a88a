"""Dropout for the packed batches of word-level models.

A step draws one long Bernoulli vector, and every mask is a window of it. The window depends on the layer, and on the
word or the example. So no mask depends on where in a batch its row lies, and few random numbers are needed: fresh ones
for each word would take a quarter of the time of DAM's step.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

Noise = Float[Array, " length"]
DropoutFn = Callable[[int, Any], Any]
"""Applies dropout. It takes a number below 8 that tells apart the layers of a stage, and that layer's input."""

_LENGTH = 8192
_LAYER_OFFSET = 331
"""How far apart the windows of two layers start."""


def draw_noise(key: PRNGKeyArray, rate: float) -> Noise:
    """Draws a vector of zeros and of 1 / (1 - `rate`), whose mean is 1."""
    return jax.random.bernoulli(key, 1 - rate, (_LENGTH,)) / (1 - rate)


def dropout_from(noise: Noise | None, stage: int, numbers: Int[ArrayLike, "*rows"]) -> DropoutFn:
    """Makes the dropout of one stage of a network. Rows with equal `numbers` get equal masks. Without noise it is off.

    >>> drop = dropout_from(draw_noise(jax.random.key(0), 0.5), 0, jnp.array([7, 9, 7]))
    >>> first, second, third = drop(0, jnp.ones((3, 100))).tolist()
    >>> first == third != second, sorted(set(first))
    (True, [0.0, 2.0])
    """

    def drop(layer: int, x: Float[Array, "*rows features"]) -> Float[Array, "*rows features"]:
        if noise is None:
            return x
        size = x.shape[-1]
        cyclic = jnp.resize(noise, (_LENGTH + size,))
        starts = (jnp.asarray(numbers) + _LAYER_OFFSET * (8 * stage + layer)) & (_LENGTH - 1)
        window = jnp.vectorize(lambda start: jax.lax.dynamic_slice(cyclic, (start,), (size,)), signature="()->(n)")
        return x * window(starts)

    return drop
