"""An aligner: a set of features, their weights, and the resources that they read."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nli_jax.align import learning
from nli_jax.align.annealing import anneal
from nli_jax.align.features import Features, FeatureSet, Weights
from nli_jax.align.manli import manli, stanford
from nli_jax.align.phrases import nearest_matches, to_links, with_own_stop
from nli_jax.align.rich import rich
from nli_jax.align.similarity import Resources
from nli_jax.align.words import Words
from nli_jax.base.progress import counted
from nli_jax.errors import InputError
from nli_jax.text.alignment import MAX_TOKENS, Alignment
from nli_jax.text.sentence import Sentence

log = logging.getLogger(__name__)

Aligns = Callable[[Sequence[Alignment]], list[Alignment]]
"""Gives pairs their links, ignoring any that they have."""

FEATURE_SETS: dict[str, FeatureSet] = {"manli": manli, "stanford": stanford, "rich": rich}
"""Stored weights name one. What a name computes never changes: better features get a new name."""


@dataclass(frozen=True)
class Preset:
    features: str
    learner: learning.Learner
    needs: tuple[str, ...]
    max_phrase: int = 3


PRESETS = {
    "default": Preset("rich", learning.cost_sensitive, ("wordnet",)),
    "plain": Preset("rich", learning.cost_sensitive, ()),
    "vectors": Preset("rich", learning.cost_sensitive, ("wordnet", "vectors")),
    "manli": Preset("manli", learning.perceptron, ("wordnet", "vectors")),
    "stanford": Preset("stanford", learning.perceptron, ("wordnet", "vectors"), 1),
}


@dataclass(frozen=True)
class Aligner:
    features: str
    max_phrase: int
    resources: Resources
    weights: Weights
    seed: int = 0

    def __call__(self, pairs: Sequence[Alignment]) -> list[Alignment]:
        return [self.align(pair) for pair in counted(pairs, "aligning", " pairs")]

    def align(self, pair: Alignment) -> Alignment:
        """Seeded afresh, so that a pair's links do not depend on the pairs before it."""
        return self._decode(pair, self._features(pair))

    @property
    def names(self) -> list[str]:
        return self._features(Alignment(("a",), ("a",))).names

    def _features(self, pair: Alignment) -> Features:
        words = Words(pair.premise), Words(pair.hypothesis)
        return FEATURE_SETS[self.features](*words, self.resources, self.max_phrase)

    def _decode(self, pair: Alignment, features: Features) -> Alignment:
        gains = features.gains(self.weights)
        matches = anneal(gains, np.random.default_rng(self.seed))
        score = float(gains[tuple(matches.T)].sum()) / len(pair.hypothesis)
        aligned = Alignment(pair.premise, pair.hypothesis, to_links(matches.tolist()), score=score)
        return with_own_stop(aligned) if self.features == "rich" else aligned  # the others follow their papers


def train(preset: Preset, resources: Resources, corpora: Sequence[Sequence[Alignment]], seed: int) -> Aligner:
    check_learnable(gold := [pair for corpus in corpora for pair in corpus])
    aligner, problems = _prepared(preset, resources, gold)
    if inexact := sum(to_links(each.gold.tolist()) != pair.links for each, pair in zip(problems, gold, strict=True)):
        log.info("%d of %d alignments are not phrase edits of this size; learning the nearest", inexact, len(gold))
    return replace(aligner, weights=preset.learner(problems, np.random.default_rng(seed)))


def cross_validate(
    preset: Preset, resources: Resources, gold: Sequence[Alignment], seed: int, folds: int
) -> list[Alignment]:
    """Each pair's links from weights that were trained without it. Pair n is in fold n mod `folds`."""
    check_learnable(gold, folds)
    aligner, problems = _prepared(preset, resources, gold)
    rests = ([problem for n, problem in enumerate(problems) if n % folds != fold] for fold in range(folds))
    trained = [replace(aligner, weights=preset.learner(rest, np.random.default_rng(seed))) for rest in rests]
    return [trained[n % folds]._decode(pair, problems[n].features) for n, pair in enumerate(gold)]


def check_learnable(gold: Sequence[Alignment], folds: int | None = None) -> None:
    if folds is not None and not 2 <= folds <= len(gold):
        raise InputError(f"`folds` must be from 2 to the number of pairs, {len(gold)}")
    if not any(pair.links for pair in gold):
        raise InputError("there is nothing to learn: no pair has a sure link")


def unaligned(premise: Sentence, hypothesis: Sentence) -> Alignment:
    """Their tokens, ready to align."""
    sides = [tuple(token or "." for token in sentence.tokens) for sentence in (premise, hypothesis)]
    for sentence, tokens in zip((premise, hypothesis), sides, strict=True):
        if not 0 < len(tokens) <= MAX_TOKENS:
            raise InputError(
                f"the aligner takes 1 to {MAX_TOKENS} tokens, and {sentence.text[:40]!r} has {len(tokens):,}"
            )
    return Alignment(sides[0], sides[1])


def _prepared(
    preset: Preset, resources: Resources, gold: Sequence[Alignment]
) -> tuple[Aligner, list[learning.Problem]]:
    aligner = Aligner(preset.features, preset.max_phrase, resources, np.zeros(0))
    return aligner, [
        learning.Problem(aligner._features(pair), nearest_matches(pair, preset.max_phrase))
        for pair in counted(gold, "features", " pairs")
    ]
