"""Trains the network of the `contextual` aligner on gold alignments. The encoder is frozen, and reads each pair
once."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from nli_jax.align import network
from nli_jax.align.aligner import check_learnable
from nli_jax.align.contextual import ContextualAligner, PairEncoder
from nli_jax.align.grids import PairGrid, batched, in_batches
from nli_jax.base.progress import counted
from nli_jax.models.network import Params
from nli_jax.settings.run import Phase
from nli_jax.text.alignment import Alignment
from nli_jax.training.batch_shapes import ShapeCache
from nli_jax.training.fitting import fit
from nli_jax.training.recipes import Recipe
from nli_jax.training.sampling import epoch_sampler
from nli_jax.training.step import Metrics

EPOCHS, MIN_STEPS = 9, 200
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.15
_DROPOUT = 0.55
"""The dropout rate of the word vectors, with which the network would otherwise memorise its sentences."""
_EARLY_ROUNDS = 0.15
"""The weight of the loss of each round but the last."""
_PAIRS_FOR_STATISTICS = 128


class _AlignmentExample(NamedTuple):
    grid: PairGrid
    truth: Float[np.ndarray, "cells 4"]
    """For each cell: whether it is a link, whether it is a sure link, and the weights of those two targets."""


_BothWays = tuple[_AlignmentExample, _AlignmentExample]
"""A pair and its reverse."""


def train(
    encoder: PairEncoder, max_phrase: int, corpora: Sequence[Sequence[Alignment]], seed: int
) -> ContextualAligner:
    """Trains an aligner on several corpora.

    If some corpora mark possible links and another marks none, that one is taken not to distinguish sure links from
    possible ones.
    """
    gold = [pair for corpus in corpora for pair in corpus]
    check_learnable(gold)
    marks = [any(pair.possible for pair in corpus) for corpus in corpora]
    graded = [has_marks or not any(marks) for has_marks, corpus in zip(marks, corpora, strict=True) for _ in corpus]
    return _fitted(*_prepared(encoder, max_phrase, gold, graded), seed)


def cross_validate(
    encoder: PairEncoder, max_phrase: int, gold: Sequence[Alignment], seed: int, folds: int
) -> list[Alignment]:
    """Aligns each pair with a network that was trained without it. Pair n is in fold n mod `folds`."""
    check_learnable(gold, folds)
    untrained, examples = _prepared(encoder, max_phrase, gold, [True] * len(gold))
    aligned = list(gold)
    for fold in range(folds):
        aligner = _fitted(untrained, [example for n, example in enumerate(examples) if n % folds != fold], seed)
        chances = aligner.link_probabilities([forwards.grid for forwards, _ in examples[fold::folds]])
        aligned[fold::folds] = map(aligner.decode, gold[fold::folds], chances)
    return aligned


def _prepared(
    encoder: PairEncoder, max_phrase: int, gold: Sequence[Alignment], graded: Sequence[bool]
) -> tuple[ContextualAligner, list[_BothWays]]:
    """Runs the encoder on the pairs. Its states are standardised, since a few dimensions dwarf the rest."""
    sample = gold[:: len(gold) // _PAIRS_FOR_STATISTICS + 1]
    states = np.concatenate([reading.states for _, reading in encoder.read(sample)], axis=1)
    scales = {"mean": states.mean(axis=1), "spread": states.std(axis=1).clip(min=1e-3)}
    aligner, examples = ContextualAligner(encoder, scales, max_phrase), {}
    for number, reading in counted(encoder.read(gold), "features", " pairs"):
        pair = gold[number]
        examples[number] = (
            _example(aligner.grid(pair, reading), pair, graded[number]),
            _example(aligner.grid(pair, reading, reverse=True), pair.reversed(), graded[number]),
        )
    return aligner, [examples[number] for number in range(len(gold))]


def _example(grid: PairGrid, pair: Alignment, graded: bool) -> _AlignmentExample:
    """Makes the targets of a pair. Metrics are averaged over pairs, so a link weighs more in a pair with few."""
    truth = np.zeros((len(pair.premise), len(pair.hypothesis), 4), np.float32)
    truth[..., 2] = weight = (len(pair.links) + 3) ** -0.5 / 50
    for link in pair.links | pair.possible:
        truth[link] = 1, link in pair.links, weight, weight * graded
    return _AlignmentExample(
        PairGrid(*(np.ascontiguousarray(array, np.float16) for array in grid)), truth.reshape(-1, 4)
    )


def _fitted(aligner: ContextualAligner, examples: Sequence[_BothWays], seed: int) -> ContextualAligner:
    """Trains the network. A step takes as many pairs as fill one list of cells, packed anew in each epoch."""
    rng, entropy, first = np.random.default_rng(seed), [seed, zlib.crc32(b"aligner")], examples[0][0].grid
    params = {"params": network.initial_params(first.cells.shape[2], first.words.shape[1], rng)}
    recipe = Recipe(epoch_sampler(_schedule_batches(examples, rng), 1, entropy), partial(_collate, seed=entropy), _loss)
    phase = Phase(
        epochs=1,
        batch_size=1,
        optimizer="muon",
        learning_rate=_LEARNING_RATE,
        weight_decay=_WEIGHT_DECAY,
        clip_norm=1.0,
    )
    trained, _ = fit("aligner", recipe, params, phase)
    return replace(aligner, arrays={**aligner.arrays, **trained["params"]})


def _collate(packs: Sequence[list[_AlignmentExample]], step: int, shapes: ShapeCache, seed: Sequence[int]) -> PyTree:
    """Makes a batch. Every device gets the same shard, so that their number does not change the result."""
    (pack,), rng = packs, np.random.default_rng([*seed, 2, step])
    batch, truth = batched([example.grid for example in pack]), np.concatenate([example.truth for example in pack])
    kept = rng.random(batch.words.shape, np.float32) >= _DROPOUT
    batch = batch._replace(words=batch.words * kept / (1 - _DROPOUT))
    truth = np.pad(truth, ((0, len(batch.cells) - len(truth)), (0, 0)))
    return jax.tree.map(lambda array: np.broadcast_to(array, (jax.device_count(), *array.shape)), (batch, truth))


def _loss(variables: Params, shard: PyTree) -> tuple[Float[Array, ""], Metrics]:
    batch, truth = shard
    (targets, weights), logits = jnp.split(truth, 2, axis=1), network.logits(variables["params"], batch)
    rounds = (optax.sigmoid_binary_cross_entropy(logits, targets) * weights).sum(axis=(1, 2))
    return (rounds[-1] + _EARLY_ROUNDS * rounds[:-1].sum()) / jax.device_count(), {}


def _schedule_batches(examples: Sequence[_BothWays], rng: np.random.Generator) -> list[list[_AlignmentExample]]:
    """Lists the examples of every step. Each pair is reversed in every other epoch."""
    plan: list[list[_AlignmentExample]] = []
    epoch = 0
    while epoch < EPOCHS or len(plan) < MIN_STEPS:
        taken = [both[(number + epoch) % 2] for number, both in enumerate(examples)]
        batches = in_batches([example.grid for example in taken], rng.permutation(len(taken)))
        plan += ([taken[number] for number in numbers] for numbers in batches)
        epoch += 1
    return plan
