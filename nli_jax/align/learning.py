"""Learning the weights of the linear score from gold alignments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nli_jax.align.annealing import Matches, anneal
from nli_jax.align.features import Features, Weights
from nli_jax.align.phrases import to_links
from nli_jax.base.progress import counted


@dataclass(frozen=True)
class Problem:
    features: Features
    gold: Matches


Learner = Callable[[Sequence[Problem], np.random.Generator], Weights]


def perceptron(problems: Sequence[Problem], rng: np.random.Generator, epochs: int = 50) -> Weights:
    """The 2008 procedure. The mean leaves out the first fifth of the epochs."""
    weights, stored = np.zeros(len(problems[0].features.names), np.float32), []
    for epoch in counted(range(epochs), "aligner", " epochs"):
        for index in rng.permutation(len(problems)):
            features, gold = problems[index].features, problems[index].gold
            weights += 0.8**epoch * (features.total(gold) - features.total(anneal(features.gains(weights), rng)))
        weights /= np.linalg.norm(weights) or 1
        stored.append(weights.copy())
    return np.mean(stored[epochs // 5 :], axis=0)


def cost_sensitive(
    problems: Sequence[Problem],
    rng: np.random.Generator,
    epochs: int = 12,
    rate: float = 0.15,
    missed: float = 1.5,
) -> Weights:
    """Updates against the alignment that scores best once its mistakes are added to its score, with AdaGrad's steps.

    A wrong link costs 1, and one left out `missed`. The result is the mean over the updates of all but the first epoch.
    """
    weights = np.zeros(len(problems[0].features.names), np.float32)
    squares, summed = np.ones_like(weights), np.zeros(len(weights))
    for epoch in counted(range(epochs), "aligner", " epochs"):
        for index in rng.permutation(len(problems)):
            features, gold = problems[index].features, problems[index].gold
            costs = np.ones(features.kinds.shape, np.float32)
            for link in to_links(gold.tolist()):
                costs[link] = -missed
            step = features.total(gold) - features.total(anneal(features.gains(weights, costs), rng))
            squares += step**2
            weights += rate * step / np.sqrt(squares)
            summed += weights * (epoch > 0)
    return (summed / ((epochs - 1) * len(problems))).astype(np.float32)
