"""A small network that predicts all the links of a sentence pair jointly.

It passes messages between the cells of the word-pair grid and the words. A convolution over neighbouring cells learns
runs and blocks of links. Each word then aggregates its likely links, and sends its cells what it is already linked to.
In the names of the stored weights, "hearing" is the message from cells to words, and "telling" is the one back.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nli_jax.align.grids import DIRECTIONS, GridBatch
from nli_jax.runtime.devices import precise

AlignerParams = Mapping[str, Float[Array | np.ndarray, "..."]]

WIDTHS = (32, 64)
"""The widths of a cell's vector and of a word's."""
_DILATION_OF_ROUND = (0, 0, 1, 0)
"""Which of the grids' `REACHES` each round's convolution has."""


def shapes(features: int, hidden: int, cell: int, word: int) -> dict[str, tuple[int, ...]]:
    layers = {"cells": (features, cell), "words": (hidden, word), "first telling": (word, 3 * cell)}
    for number in range(len(_DILATION_OF_ROUND)):
        layers |= {
            f"{number} convolution": ((len(DIRECTIONS) + 1) * cell, cell),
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


def initial_params(features: int, hidden: int, rng: np.random.Generator) -> AlignerParams:
    def initialise(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name.endswith("links bias"):
            return np.array([-3.0, 1.0])  # few cells are links, and most links are sure
        return np.zeros(shape) if name.endswith("bias") else rng.normal(0, 0.5 * shape[0] ** -0.5, shape)

    return {
        name: initialise(name, shape).astype(np.float32) for name, shape in shapes(features, hidden, *WIDTHS).items()
    }


def logits(params: AlignerParams, batch: GridBatch) -> Float[Array, "rounds cells 2"]:
    """Returns, after each round, the log odds that a cell is a link, and that it is a sure link if it is one."""

    def layer(name: str, x: Array | np.ndarray) -> Array:
        return jnp.dot(x, params[name]) + params[f"{name} bias"]

    def words_to_cells(name: str, words: Array) -> Array:
        of_premise, of_hypothesis, shared = jnp.split(layer(name, words), 3, axis=1)
        return of_premise[row] + of_hypothesis[column] + shared[row] * shared[column]

    row, column = batch.word_indices
    is_word = (jnp.arange(len(batch.words)) < len(batch.words) - 1)[:, None]
    is_cell = is_word[row]
    words = layer("words", batch.words)
    cells = layer("cells", batch.cells) + words_to_cells("first telling", words)
    rounds: list[Array] = []
    for number, dilation in enumerate(_DILATION_OF_ROUND):
        if rounds:
            linked = jax.nn.sigmoid(rounds[-1][:, :1])
            messages = jnp.concatenate([linked, linked * cells], axis=1)
            aggregated = jnp.zeros((len(words), messages.shape[1])).at[row].add(messages).at[column].add(messages)
            links = aggregated[:, :1]
            word_inputs = (
                jnp.concatenate([words, jnp.log1p(links), aggregated[:, 1:] / (links + 0.5)], axis=1) * is_word
            )
            with_neighbours = jnp.concatenate(
                [word_inputs, word_inputs[batch.neighbour_words].reshape(len(word_inputs), -1)], axis=1
            )
            words += jax.nn.relu(layer(f"{number} hearing", with_neighbours))
            competition = jnp.tanh(jnp.concatenate([linked, links[row] - linked, links[column] - linked], axis=1))
            cells += words_to_cells(f"{number} telling", _normalised(words)) + layer(f"{number} rivals", competition)
        patches = _patches(jax.nn.relu(_normalised(cells)) * is_cell, batch.neighbour_cells[dilation])
        cells += layer(f"{number} mixing", jax.nn.relu(layer(f"{number} convolution", patches)))
        rounds.append(layer(f"{number} links", cells))
    return jnp.stack(rounds)


@jax.jit
@precise
def link_probabilities(params: AlignerParams, batch: GridBatch) -> Float[Array, "cells 2"]:
    """Returns the probability that a cell is a link of either kind, and that it is a sure link."""
    return jax.nn.sigmoid(logits(params, batch)[-1]).cumprod(axis=1)


def _normalised(x: Float[Array, "rows features"]) -> Float[Array, "rows features"]:
    return x * jax.lax.rsqrt((x * x).mean(axis=1, keepdims=True) + 1e-3)


def _patches(x: Float[Array, "cells features"], neighbours: Int[Array, "cells directions"]) -> Float[Array, "cells _"]:
    indices = jnp.concatenate([jnp.arange(len(x))[:, None], neighbours], axis=1)
    return x.at[indices].get(mode="promise_in_bounds").reshape(len(x), -1)
