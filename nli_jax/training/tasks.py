"""What the phases of a run train: the language model, and the classifier with or without rules."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.settings.run import Search
from nli_jax.text.labels import REVERSED
from nli_jax.training.adversary import Adversary
from nli_jax.training.objective import DataTerm, LanguageTerm, SearchedTerm
from nli_jax.training.step import Metrics, Rows, Term

log = logging.getLogger(__name__)

COLLAPSE_RATIO = 0.1
"""A label has vanished when it is predicted less than this many times as often as the data has it."""


@dataclass(frozen=True)
class Objective:
    """What a classifier minimises beside its cross-entropy."""

    rules: RuleSet = field(default_factory=lambda: RuleSet(()))
    """For the search."""
    tnorm: str = "godel"
    in_batch: RuleSet = field(default_factory=lambda: RuleSet(()))
    """Of one or two variables, for the batch's own pairs."""
    in_batch_weight: float = 0.0
    search: Search = field(default_factory=lambda: Search(weight=0.0))
    teach: bool = False
    """Whether the pairs that rules derive, and those of searched sets, get targets too, from `logic.teaching`."""
    swap: float = 0.0


class LanguageTask:
    name = "lm"

    def __init__(self, lm: LanguageModel, train: Sequence[Pair], batch_size: int) -> None:
        self.params, self.inputs, self.encode = lm.params, list(sentences_of(train)), lm.encode
        self._term = LanguageTerm(lm, batch_size)

    def terms(
        self, step: int, params: Params, examples: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[Term, Rows]]:
        return [(self._term, self._term.rows([self.inputs[index] for index in examples], rng))]

    def watch(self, step: int, averages: Metrics) -> None:
        """A language model has no labels to collapse to."""


class ClassifierTask:
    """Cross-entropy on the labelled pairs, and the rule terms that have a weight.

    If it is `anchored`, unlabelled pairs take part too, with the untrained model's answers as their targets.
    """

    def __init__(
        self,
        name: str,
        model: Model,
        train: Sequence[Pair],
        objective: Objective,
        batch_size: int,
        anchored: bool = False,
    ) -> None:
        self._pairs = [pair for pair in train if pair.label or anchored]
        self.name, self.params, self.encode = name, model.params, model.encode
        self.inputs = [pair.texts for pair in self._pairs]
        self._labels, self._swap = model.labels, objective.swap
        self._label_counts, self._collapsed = Counter(pair.label for pair in self._pairs), False

        in_batch, weight, search = objective.in_batch.within(model.labels), objective.in_batch_weight, objective.search
        plan = compile_rules(in_batch, model.labels) if in_batch and weight else None
        unlabelled = None in self._label_counts
        self._data = DataTerm(model, batch_size, plan, weight, objective.tnorm, unlabelled, objective.teach)
        self._search: tuple[Adversary, SearchedTerm] | None = None
        if search.weight:
            plan = compile_rules(objective.rules.within(model.labels), model.labels)
            term = SearchedTerm(
                model, search.sets, plan, search.weight, search.aggregate, objective.tnorm, objective.teach
            )
            self._search = Adversary(model, plan, train, search, objective.tnorm), term

    def terms(
        self, step: int, params: Params, examples: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[Term, Rows]]:
        batch = [self._pairs[index] for index in examples]
        if self._swap:
            batch = [
                pair.reversed(REVERSED.get(pair.label or "", "neutral")) if rng.random() < self._swap else pair
                for pair in batch
            ]
        terms: list[tuple[Term, Rows]] = [(self._data, self._data.rows(batch, rng))]
        if self._search:
            adversary, term = self._search
            if sets := adversary.sets(step, params, batch, rng):
                terms.append((term, term.rows(sets, rng)))
        return terms

    def watch(self, step: int, averages: Metrics) -> None:
        """Warns when a label vanishes from the predictions."""
        shares = {label: averages[f"predicted_{label}"] for label in self._labels}
        collapsed = any(
            share < COLLAPSE_RATIO * self._label_counts[label] / len(self._pairs) for label, share in shares.items()
        )
        if collapsed and not self._collapsed:
            found = ", ".join(f"{share:.0%} {label}" for label, share in shares.items())
            message = "predictions have collapsed at step %d of the %s phase: %s. A lower λ or learning rate may help"
            log.warning(message, step, self.name, found)
        self._collapsed = collapsed
