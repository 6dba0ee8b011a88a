"""A small network that decides all the links of a pair together.

Cells and words take turns. A convolution shows each cell those around it, which is how runs and blocks of links are
learnt. Each word then hears from its likely links, and tells its cells whether it is taken, and by what.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nli_jax.align.grids import AROUND, Batch
from nli_jax.runtime.devices import precise

Params = Mapping[str, Float[Array | np.ndarray, "..."]]

WIDTHS = (32, 64)
"""Of a cell's vector and of a word's."""
_REACH_OF_ROUND = (0, 0, 1, 0)
"""Which of the grids' `REACHES` each round's convolution has."""


def shapes(features: int, hidden: int, cell: int, word: int) -> dict[str, tuple[int, ...]]:
    layers = {"cells": (features, cell), "words": (hidden, word), "first telling": (word, 3 * cell)}
    for number in range(len(_REACH_OF_ROUND)):
        layers |= {
            f"{number} convolution": ((len(AROUND) + 1) * cell, cell),
            f"{number} mixing": (cell, cell),
            f"{number} links": (cell, 2),
        }
        if number:
            layers |= {
                f"{number} hearing": (3 * (word + cell + 1), word),
                f"{number} telling": (word, 3 * cell),
                f"{number} rivals": (3, cell),
            }
    return {**layers, **{f"{name} bias": shape[1:] for name, shape in layers.items()}}


def initial(features: int, hidden: int, rng: np.random.Generator) -> Params:
    def drawn(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name.endswith("links bias"):
            return np.array([-3.0, 1.0])  # few cells are links, and most links are sure
        return np.zeros(shape) if name.endswith("bias") else rng.normal(0, 0.5 * shape[0] ** -0.5, shape)

    return {name: drawn(name, shape).astype(np.float32) for name, shape in shapes(features, hidden, *WIDTHS).items()}


def logits(params: Params, batch: Batch) -> Float[Array, "rounds cells 2"]:
    """After each round: the log odds that a cell is a link, and that it is a sure one if it is."""

    def layer(name: str, x: Array | np.ndarray) -> Array:
        return jnp.dot(x, params[name]) + params[f"{name} bias"]

    def told(name: str, words: Array) -> Array:
        of_premise, of_hypothesis, shared = jnp.split(layer(name, words), 3, axis=1)
        return of_premise[row] + of_hypothesis[column] + shared[row] * shared[column]

    row, column = batch.owners
    is_word = (jnp.arange(len(batch.words)) < len(batch.words) - 1)[:, None]
    is_cell = is_word[row]
    words = layer("words", batch.words)
    cells = layer("cells", batch.cells) + told("first telling", words)
    rounds: list[Array] = []
    for number, reach in enumerate(_REACH_OF_ROUND):
        if rounds:
            linked = jax.nn.sigmoid(rounds[-1][:, :1])
            said = jnp.concatenate([linked, linked * cells], axis=1)
            heard = jnp.zeros((len(words), said.shape[1])).at[row].add(said).at[column].add(said)
            links = heard[:, :1]
            known = jnp.concatenate([words, jnp.log1p(links), heard[:, 1:] / (links + 0.5)], axis=1) * is_word
            with_neighbours = jnp.concatenate([known, known[batch.beside].reshape(len(known), -1)], axis=1)
            words += jax.nn.relu(layer(f"{number} hearing", with_neighbours))
            rivals = jnp.tanh(jnp.concatenate([linked, links[row] - linked, links[column] - linked], axis=1))
            cells += told(f"{number} telling", _normalised(words)) + layer(f"{number} rivals", rivals)
        patches = _patches(jax.nn.relu(_normalised(cells)) * is_cell, batch.around[reach])
        cells += layer(f"{number} mixing", jax.nn.relu(layer(f"{number} convolution", patches)))
        rounds.append(layer(f"{number} links", cells))
    return jnp.stack(rounds)


@jax.jit
@precise
def chances(params: Params, batch: Batch) -> Float[Array, "cells 2"]:
    """That a cell is a link of either kind, and that it is a sure one."""
    return jax.nn.sigmoid(logits(params, batch)[-1]).cumprod(axis=1)


def _normalised(x: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
    return x * jax.lax.rsqrt((x * x).mean(axis=1, keepdims=True) + 1e-3)


def _patches(x: Float[Array, "cells features"], around: Int[Array, "cells directions"]) -> Float[Array, "cells _"]:
    places = jnp.concatenate([jnp.arange(len(x))[:, None], around], axis=1)
    return x.at[places].get(mode="promise_in_bounds").reshape(len(x), -1)
