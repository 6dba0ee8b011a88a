"""The linear aligners, each made of a feature set, weights and lexical resources, and the algorithms that train
them.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nli_jax.align.annealing import PhraseMatches, anneal
from nli_jax.align.features import EditFeatures, FeatureSet, FeatureWeights
from nli_jax.align.manli import manli, stanford
from nli_jax.align.phrases import nearest_matches, relink_final_stop, to_links
from nli_jax.align.rich import rich
from nli_jax.align.similarity import LexicalResources
from nli_jax.align.words import Words
from nli_jax.base.progress import counted
from nli_jax.errors import InputError
from nli_jax.text.alignment import MAX_TOKENS, Alignment
from nli_jax.text.sentence import Sentence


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


log = logging.getLogger(__name__)

AlignFn = Callable[[Sequence[Alignment]], list[Alignment]]
"""A function that predicts the links of sentence pairs, ignoring any links that they already have."""

FEATURE_SETS: dict[str, FeatureSet] = {"manli": manli, "stanford": stanford, "rich": rich}
"""The feature sets by the name that stored weights use. A name's features never change: better ones get a new name."""


@dataclass(frozen=True)
class TrainingPreset:
    """How an aligner is trained: its feature set, its learning algorithm and the resources that it needs."""

    features: str
    learner: Learner
    resources: tuple[str, ...]
    max_phrase: int = 3


PRESETS = {
    "default": TrainingPreset("rich", cost_sensitive, ("wordnet",)),
    "plain": TrainingPreset("rich", cost_sensitive, ()),
    "vectors": TrainingPreset("rich", cost_sensitive, ("wordnet", "vectors")),
    "manli": TrainingPreset("manli", perceptron, ("wordnet", "vectors")),
    "stanford": TrainingPreset("stanford", perceptron, ("wordnet", "vectors"), 1),
}


@dataclass(frozen=True)
class Aligner:
    """A trained linear aligner. It scores phrase edits by their features, and decodes by simulated annealing."""

    features: str
    max_phrase: int
    resources: LexicalResources
    weights: FeatureWeights
    seed: int = 0

    def __call__(self, pairs: Sequence[Alignment]) -> list[Alignment]:
        return [self.align(pair) for pair in counted(pairs, "aligning", " pairs")]

    def align(self, pair: Alignment) -> Alignment:
        """Aligns one pair. The annealer is seeded afresh, so the links do not depend on earlier pairs."""
        return self._decode(pair, self._features(pair))

    @property
    def names(self) -> list[str]:
        return self._features(Alignment(("a",), ("a",))).names

    def _features(self, pair: Alignment) -> EditFeatures:
        words = Words(pair.premise), Words(pair.hypothesis)
        return FEATURE_SETS[self.features](*words, self.resources, self.max_phrase)

    def _decode(self, pair: Alignment, features: EditFeatures) -> Alignment:
        gains = features.gains(self.weights)
        matches = anneal(gains, np.random.default_rng(self.seed))
        score = float(gains[tuple(matches.T)].sum()) / len(pair.hypothesis)
        aligned = Alignment(pair.premise, pair.hypothesis, to_links(matches.tolist()), score=score)
        return relink_final_stop(aligned) if self.features == "rich" else aligned  # the others follow their papers


def train(
    preset: TrainingPreset, resources: LexicalResources, corpora: Sequence[Sequence[Alignment]], seed: int
) -> Aligner:
    """Learns a preset's weights from the gold alignments of all the corpora."""
    check_learnable(gold := [pair for corpus in corpora for pair in corpus])
    aligner, examples = _untrained_with_examples(preset, resources, gold)
    if inexact := sum(
        to_links(example.gold.tolist()) != pair.links for example, pair in zip(examples, gold, strict=True)
    ):
        log.info("%d of %d alignments are not phrase edits of this size; learning the nearest", inexact, len(gold))
    return replace(aligner, weights=preset.learner(examples, np.random.default_rng(seed)))


def cross_validate(
    preset: TrainingPreset, resources: LexicalResources, gold: Sequence[Alignment], seed: int, folds: int
) -> list[Alignment]:
    """Predicts each pair's links with weights that were trained without it. Pair n is in fold n mod `folds`."""
    check_learnable(gold, folds)
    aligner, examples = _untrained_with_examples(preset, resources, gold)
    training_sets = ([example for n, example in enumerate(examples) if n % folds != fold] for fold in range(folds))
    trained = [
        replace(aligner, weights=preset.learner(training_set, np.random.default_rng(seed)))
        for training_set in training_sets
    ]
    return [trained[n % folds]._decode(pair, examples[n].features) for n, pair in enumerate(gold)]


def check_learnable(gold: Sequence[Alignment], folds: int | None = None) -> None:
    if folds is not None and not 2 <= folds <= len(gold):
        raise InputError(f"`folds` must be from 2 to the number of pairs, {len(gold)}")
    if not any(pair.links for pair in gold):
        raise InputError("there is nothing to learn: no pair has a sure link")


def unaligned(premise: Sentence, hypothesis: Sentence) -> Alignment:
    """Returns two sentences as an `Alignment` without links, and refuses a sentence that is empty or too long."""
    sides = [tuple(token or "." for token in sentence.tokens) for sentence in (premise, hypothesis)]
    for sentence, tokens in zip((premise, hypothesis), sides, strict=True):
        if not 0 < len(tokens) <= MAX_TOKENS:
            raise InputError(
                f"the aligner takes 1 to {MAX_TOKENS} tokens, and {sentence.text[:40]!r} has {len(tokens):,}"
            )
    return Alignment(sides[0], sides[1])


def _untrained_with_examples(
    preset: TrainingPreset, resources: LexicalResources, gold: Sequence[Alignment]
) -> tuple[Aligner, list[AlignmentExample]]:
    aligner = Aligner(preset.features, preset.max_phrase, resources, np.zeros(0))
    return aligner, [
        AlignmentExample(aligner._features(pair), nearest_matches(pair, preset.max_phrase))
        for pair in counted(gold, "features", " pairs")
    ]
