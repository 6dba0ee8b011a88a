"""Learning the network of `contextual` from gold alignments. The encoder is left as it is, and reads each pair once."""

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
from nli_jax.align.contextual import ContextualAligner, Encoder
from nli_jax.align.grids import Grid, batched, in_batches
from nli_jax.base.progress import counted
from nli_jax.models.network import Params
from nli_jax.settings.run import Phase
from nli_jax.text.alignment import Alignment
from nli_jax.training.batch_shapes import ShapeCache
from nli_jax.training.fitting import fit
from nli_jax.training.recipes import Recipe
from nli_jax.training.sampling import epoch_sampler
from nli_jax.training.step import Metrics

EPOCHS, LEAST_STEPS = 9, 200
_RATE, _DECAY = 0.01, 0.15
_DROPOUT = 0.55
"""Of the words' own vectors, by which the network would otherwise learn its sentences by heart."""
_EARLY_ROUNDS = 0.15
"""The weight of the loss of each round but the last."""
_SAMPLE = 128


class _Example(NamedTuple):
    grid: Grid
    truth: Float[np.ndarray, "cells 4"]
    """Whether a cell is a link, whether a sure one, and the weight of each answer in the loss."""


_BothWays = tuple[_Example, _Example]
"""A pair as it is, and reversed."""


def train(encoder: Encoder, max_phrase: int, corpora: Sequence[Sequence[Alignment]], seed: int) -> ContextualAligner:
    """A corpus that marks no link as possible, beside one that does, is taken not to tell the two kinds apart."""
    gold = [pair for corpus in corpora for pair in corpus]
    check_learnable(gold)
    marks = [any(pair.possible for pair in corpus) for corpus in corpora]
    graded = [own or not any(marks) for own, corpus in zip(marks, corpora, strict=True) for _ in corpus]
    return _fitted(*_prepared(encoder, max_phrase, gold, graded), seed)


def cross_validate(
    encoder: Encoder, max_phrase: int, gold: Sequence[Alignment], seed: int, folds: int
) -> list[Alignment]:
    """Each pair's links from a network that was trained without it. Pair n is in fold n mod `folds`."""
    check_learnable(gold, folds)
    untrained, examples = _prepared(encoder, max_phrase, gold, [True] * len(gold))
    aligned = list(gold)
    for fold in range(folds):
        aligner = _fitted(untrained, [each for n, each in enumerate(examples) if n % folds != fold], seed)
        chances = aligner.chances([forwards.grid for forwards, _ in examples[fold::folds]])
        aligned[fold::folds] = map(aligner.decode, gold[fold::folds], chances)
    return aligned


def _prepared(
    encoder: Encoder, max_phrase: int, gold: Sequence[Alignment], graded: Sequence[bool]
) -> tuple[ContextualAligner, list[_BothWays]]:
    """A few dimensions of a transformer's states dwarf the rest, so all are standardised, on a sample of the pairs."""
    sample = gold[:: len(gold) // _SAMPLE + 1]
    states = np.concatenate([reading.states for _, reading in encoder.read(sample)], axis=1)
    scales = {"mean": states.mean(axis=1), "spread": states.std(axis=1).clip(min=1e-3)}
    aligner, examples = ContextualAligner(encoder, scales, max_phrase), {}
    for number, reading in counted(encoder.read(gold), "features", " pairs"):
        pair = gold[number]
        examples[number] = (
            _example(aligner.grid(pair, reading), pair, graded[number]),
            _example(aligner.grid(pair, reading, turned=True), pair.reversed(), graded[number]),
        )
    return aligner, [examples[number] for number in range(len(gold))]


def _example(grid: Grid, pair: Alignment, graded: bool) -> _Example:
    """Precision and recall are means over pairs, so a link weighs more in a pair that has few."""
    truth = np.zeros((len(pair.premise), len(pair.hypothesis), 4), np.float32)
    truth[..., 2] = weight = (len(pair.links) + 3) ** -0.5 / 50
    for link in pair.links | pair.possible:
        truth[link] = 1, link in pair.links, weight, weight * graded
    return _Example(Grid(*(np.ascontiguousarray(array, np.float16) for array in grid)), truth.reshape(-1, 4))


def _fitted(aligner: ContextualAligner, examples: Sequence[_BothWays], seed: int) -> ContextualAligner:
    """A step takes as many pairs as fill one list of cells. They are packed afresh for each of the `EPOCHS`."""
    rng, entropy, first = np.random.default_rng(seed), [seed, zlib.crc32(b"aligner")], examples[0][0].grid
    params = {"params": network.initial(first.cells.shape[2], first.words.shape[1], rng)}
    recipe = Recipe(epoch_sampler(_plan(examples, rng), 1, entropy), partial(_collate, seed=entropy), _loss)
    phase = Phase(epochs=1, batch_size=1, optimizer="muon", learning_rate=_RATE, weight_decay=_DECAY, clip_norm=1.0)
    trained, _ = fit("aligner", recipe, params, phase)
    return replace(aligner, arrays={**aligner.arrays, **trained["params"]})


def _collate(packs: Sequence[list[_Example]], step: int, shapes: ShapeCache, seed: Sequence[int]) -> PyTree:
    """Every device gets the same shard, so that their number does not change the result."""
    (pack,), rng = packs, np.random.default_rng([*seed, 2, step])
    batch, truth = batched([example.grid for example in pack]), np.concatenate([example.truth for example in pack])
    kept = rng.random(batch.words.shape, np.float32) >= _DROPOUT
    batch = batch._replace(words=batch.words * kept / (1 - _DROPOUT))
    truth = np.pad(truth, ((0, len(batch.cells) - len(truth)), (0, 0)))
    return jax.tree.map(lambda array: np.broadcast_to(array, (jax.device_count(), *array.shape)), (batch, truth))


def _loss(variables: Params, shard: PyTree) -> tuple[Float[Array, ""], Metrics]:
    batch, truth = shard
    (answers, weights), logits = jnp.split(truth, 2, axis=1), network.logits(variables["params"], batch)
    rounds = (optax.sigmoid_binary_cross_entropy(logits, answers) * weights).sum(axis=(1, 2))
    return (rounds[-1] + _EARLY_ROUNDS * rounds[:-1].sum()) / jax.device_count(), {}


def _plan(examples: Sequence[_BothWays], rng: np.random.Generator) -> list[list[_Example]]:
    """Every step's examples. Each pair is reversed in every other epoch."""
    plan: list[list[_Example]] = []
    epoch = 0
    while epoch < EPOCHS or len(plan) < LEAST_STEPS:
        taken = [both[(number + epoch) % 2] for number, both in enumerate(examples)]
        batches = in_batches([each.grid for each in taken], rng.permutation(len(taken)))
        plan += ([taken[number] for number in numbers] for numbers in batches)
        epoch += 1
    return plan
