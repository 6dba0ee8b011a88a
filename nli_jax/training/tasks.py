"""What the phases of a run train: the language model, and the classifier with or without rules."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.data.sets import SentenceSet
from nli_jax.logic.losses import TNorm, product
from nli_jax.logic.rules import Rule, RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.text.encoding import Encoded, TextPair
from nli_jax.text.labels import REVERSED
from nli_jax.training.adversary import Adversary
from nli_jax.training.objective import LanguageTerm, Lesson, SetTerm
from nli_jax.training.step import Metrics, Rows

log = logging.getLogger(__name__)

COLLAPSE_RATIO = 0.1
"""A label has vanished when it is predicted less than this many times as often as the data has it."""
_STEPS_FOR_ALL = 8
"""A few sets beside the pairs are spread over this many steps."""


@dataclass(frozen=True)
class Objective:
    """What a classifier minimises beside its cross-entropy."""

    rules: RuleSet = field(default_factory=lambda: RuleSet(()))
    """For tuples, groups, finds and searched sets."""
    tnorm: TNorm = product
    in_batch: RuleSet = field(default_factory=lambda: RuleSet(()))
    """For the batch's own pairs."""
    in_batch_weight: float = 0.0
    teach: bool = False
    """Whether the pairs that rules derive get targets too, from `logic.teaching`."""
    swap: float = 0.0
    shown: Callable[[TextPair], TextPair] = lambda pair: pair
    """What the model reads of a pair."""


class LanguageTask:
    name = "lm"

    def __init__(self, lm: LanguageModel, train: Sequence[Pair], batch_size: int) -> None:
        self.params, self.inputs, self.encode = lm.params, list(sentences_of(train)), lm.tokenise
        self.term = LanguageTerm(lm, batch_size)

    def rows(self, step: int, params: Params, examples: np.ndarray, rng: np.random.Generator) -> Rows:
        return self.term.rows([self.inputs[index] for index in examples], rng)

    def watch(self, step: int, averages: Metrics) -> None:
        """A language model has no labels to collapse to."""


class ClassifierTask:
    """An epoch is a pass over the pairs that have a label, and if the task is `anchored` over the others too.

    Each step draws as many again from the other pairs and the `sets`, half from each, which only the rules learn from.
    So a few labels, triples or finds are not lost in a long file.
    """

    def __init__(
        self,
        name: str,
        model: Model,
        train: Sequence[Pair],
        objective: Objective,
        anchored: bool = False,
        sets: Sequence[SentenceSet] = (),
        adversary: Adversary | None = None,
    ) -> None:
        self._objective, self._anchored, self._adversary = objective, anchored, adversary
        unlabelled = [SentenceSet.of(pair) for pair in train if not (pair.label or anchored)]
        self._beside = [kind for kind in ([each for each in sets if not each.label], unlabelled) if kind]
        self._main = [
            *(SentenceSet.of(pair) for pair in train if pair.label or anchored),
            *(each for each in sets if each.label),
        ]
        if not self._main or not objective.in_batch_weight:
            self._main, self._beside = self._main or [*chain(*self._beside)], []
        self._label_counts, self._collapsed = Counter(each.label for each in self._main), False

        rules, in_batch = (each.within(model.labels) for each in (objective.rules, objective.in_batch))
        weight, has_sets = objective.in_batch_weight, bool(sets and objective.in_batch_weight)
        self._on_pairs = dict.fromkeys(in_batch if weight else (), weight)
        self._on_sets = dict.fromkeys(rules if has_sets else (), weight)
        used = RuleSet(tuple(dict.fromkeys([*self._on_pairs, *(rules if has_sets or adversary else ())])))
        anchored = anchored and (objective.teach or None in self._label_counts or bool(self._beside))
        self.term = SetTerm(model, used, objective.tnorm, anchored, objective.teach, objective.shown)
        self.name, self.params, self._labels = name, model.params, model.labels
        self.encode: Callable[[Sequence[Any]], Encoded] = self.term.runs.encode
        self.inputs = [objective.shown(each.first_pair().texts) for each in self._main]

    def rows(self, step: int, params: Params, examples: np.ndarray, rng: np.random.Generator) -> Rows:
        batch = [self._main[index] for index in examples]
        if self._objective.swap:
            batch = [_swapped(each) if rng.random() < self._objective.swap else each for each in batch]
        for kind in self._beside:
            count = math.ceil(min(len(examples) / len(self._beside), len(kind) / _STEPS_FOR_ALL))
            batch += [kind[index] for index in rng.choice(len(kind), count, replace=False)]
        lessons = [self._lesson(each, 1 / len(examples), rng) for each in batch]
        if self._adversary:
            seeds = [lesson.given for lesson in lessons]
            lessons += self._searched(self._adversary, step, params, seeds, rng)
        return self.term.rows(lessons, rng)

    def _lesson(self, given: SentenceSet, share: float, rng: np.random.Generator) -> Lesson:
        """A group gives a random tuple. A find is held to the rules that need no other pairs than its own rule does."""
        rules: dict[Rule, float] = self._on_pairs
        if given.is_group:
            order = rng.permutation(len(given.sentences))[: max(self._objective.rules.arity, 2)]
            given = SentenceSet(tuple(given.sentences[index] for index in order))
        if own := [rule for rule in self._on_sets if rule.name == given.rule]:
            rules = {rule: weight for rule, weight in self._on_sets.items() if _is_beside(rule, own[0])}
        elif (size := len(given.sentences)) != 2:
            rules = rules | {rule: weight for rule, weight in self._on_sets.items() if min(size, 3) <= rule.arity}
        return Lesson(given, share, rules, float(bool(given.label) or self._anchored or self._objective.teach))

    def _searched(
        self, adversary: Adversary, step: int, params: Params, batch: Sequence[SentenceSet], rng: np.random.Generator
    ) -> list[Lesson]:
        config, seeds = adversary.config, [each.first_pair() for each in batch]
        found = adversary.sets(step, params, seeds[:: -1 if self._beside else 1], rng)
        return [
            Lesson(
                SentenceSet(each.sentences, variant=each.variant),
                1 / len(found) if config.aggregate == "mean" else 1.0,
                dict.fromkeys(adversary.groups[each.group].rules, config.weight),
                min(config.weight, 1) * self._objective.teach,
                both_ways=config.per_set == "one_rule",
                searched=True,
            )
            for each in found[: 1 if config.aggregate == "max" else None]
        ]

    def watch(self, step: int, averages: Metrics) -> None:
        """Warns when a label vanishes from the predictions."""
        shares = {label: averages[f"predicted_{label}"] for label in self._labels}
        collapsed = any(
            share < COLLAPSE_RATIO * self._label_counts[label] / len(self._main) for label, share in shares.items()
        )
        if collapsed and not self._collapsed:
            found = ", ".join(f"{share:.0%} {label}" for label, share in shares.items())
            message = "predictions have collapsed at step %d of the %s phase: %s. A lower λ or learning rate may help"
            log.warning(message, step, self.name, found)
        self._collapsed = collapsed


def _swapped(given: SentenceSet) -> SentenceSet:
    if len(given.sentences) != 2:
        return given
    return replace(
        given, sentences=given.sentences[::-1], label=REVERSED.get(given.label or "", "neutral"), probabilities=None
    )


def _is_beside(rule: Rule, own: Rule) -> bool:
    return rule == own or (rule.is_plain and own.is_plain and rule.arity == own.arity)
