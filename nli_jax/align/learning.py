"""Learns the weights of a linear aligner from gold alignments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nli_jax.align.annealing import PhraseMatches, anneal
from nli_jax.align.features import EditFeatures, FeatureWeights
from nli_jax.align.phrases import to_links
from nli_jax.base.progress import counted


@dataclass(frozen=True)
class AlignmentExample:
    features: EditFeatures
    gold: PhraseMatches


Learner = Callable[[Sequence[AlignmentExample], np.random.Generator], FeatureWeights]


def perceptron(examples: Sequence[AlignmentExample], rng: np.random.Generator, epochs: int = 50) -> FeatureWeights:
    """Trains by the averaged perceptron of MacCartney et al. 2008. The average leaves out the first fifth of the
    epochs.
    """
    weights, stored = np.zeros(len(examples[0].features.names), np.float32), []
    for epoch in counted(range(epochs), "aligner", " epochs"):
        for index in rng.permutation(len(examples)):
            features, gold = examples[index].features, examples[index].gold
            weights += 0.8**epoch * (features.total(gold) - features.total(anneal(features.gains(weights), rng)))
        weights /= np.linalg.norm(weights) or 1
        stored.append(weights.copy())
    return np.mean(stored[epochs // 5 :], axis=0)


def cost_sensitive(
    examples: Sequence[AlignmentExample],
    rng: np.random.Generator,
    epochs: int = 12,
    rate: float = 0.15,
    missed: float = 1.5,
) -> FeatureWeights:
    """Trains by a structured perceptron with cost-augmented decoding and AdaGrad.

    A wrong link costs 1, and a missing one costs `missed`. The result is the average of the weights after the first
    epoch.
    """
    weights = np.zeros(len(examples[0].features.names), np.float32)
    squares, summed = np.ones_like(weights), np.zeros(len(weights))
    for epoch in counted(range(epochs), "aligner", " epochs"):
        for index in rng.permutation(len(examples)):
            features, gold = examples[index].features, examples[index].gold
            costs = np.ones(features.kinds.shape, np.float32)
            for link in to_links(gold.tolist()):
                costs[link] = -missed
            step = features.total(gold) - features.total(anneal(features.gains(weights, costs), rng))
            squares += step**2
            weights += rate * step / np.sqrt(squares)
            if epoch > 0:
                summed += weights
    return (summed / ((epochs - 1) * len(examples))).astype(np.float32)
