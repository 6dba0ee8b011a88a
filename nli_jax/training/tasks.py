"""What the phases of a run train: the language model, and the classifier with or without rules."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from nli_jax.auditing.counting import audit
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.errors import InputError
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.scorer import Scorer
from nli_jax.text.labels import REVERSED
from nli_jax.training.adversary import Adversary
from nli_jax.training.objective import DataTerm, LanguageTerm, SearchedTerm
from nli_jax.training.step import Metrics, Rows, Term

log = logging.getLogger(__name__)

COLLAPSE_RATIO = 0.1
"""A label has vanished when it is predicted less than this many times as often as the data has it."""


class LanguageTask:
    def __init__(self, lm: LanguageModel, train: Sequence[Pair], dev: Sequence[Pair], batch_size: int) -> None:
        self.inputs = list(sentences_of(train))
        self.encode = lm.encode
        self._lm, self._dev, self._term = lm, list(sentences_of(dev)), LanguageTerm(lm, batch_size)

    def terms(self, params: Params, examples: np.ndarray, rng: np.random.Generator) -> list[tuple[Term, Rows]]:
        return [(self._term, self._term.rows([self.inputs[index] for index in examples], rng))]

    def evaluate(self, step: int, params: Params) -> Metrics:
        return {"dev_perplexity": Fluency(dataclasses.replace(self._lm, params=params)).corpus_perplexity(self._dev)}

    def watch(self, step: int, averages: Metrics) -> None:
        """A language model has no labels to collapse to."""


class ClassifierTask:
    """Cross-entropy on the labelled pairs; in the phase "regularise", plus whichever rule terms have a weight.

    With an `anchor`, unlabelled pairs take part too, with its answers as their targets.
    """

    def __init__(
        self,
        model: Model,
        train: Sequence[Pair],
        dev: Sequence[Pair],
        config: ConfigDict,
        phase: str,
        anchor: Scorer | None = None,
    ) -> None:
        self._pairs = [pair for pair in train if pair.label or anchor]
        self.inputs = [pair.texts for pair in self._pairs]
        self.encode = model.encode
        self._model, self._dev, self._phase, self._anchor = model, dev, phase, anchor
        self._label_counts = Counter(pair.label for pair in self._pairs)
        self._collapsed = False

        rules, search, regularise = rules_of(config).within(model.labels), config.search, phase == "regularise"
        self._dev_rules = rules.with_arity([2])
        in_batch = (
            compile_rules(in_batch_rules(config).within(model.labels), model.labels)
            if regularise and config.in_batch.weight
            else None
        )
        size = config[phase].batch_size
        weight = config.in_batch.weight * (2 * size if config.in_batch.aggregate == "sum" else 1)
        self._data = DataTerm(model, size, in_batch, weight, config.tnorm)
        self._swap = config.swap if regularise else 0.0
        self._search: tuple[Adversary, SearchedTerm] | None = None
        if regularise and search.weight:
            plan = compile_rules(rules, model.labels)
            term = SearchedTerm(model, search.sets, plan, search.weight, search.aggregate, config.tnorm)
            self._search = Adversary(model, plan, train, search, config.tnorm), term

    def terms(self, params: Params, examples: np.ndarray, rng: np.random.Generator) -> list[tuple[Term, Rows]]:
        batch = [self._pairs[index] for index in examples]
        if self._swap:
            batch = [
                pair.reversed(REVERSED.get(pair.label or "", "neutral")) if rng.random() < self._swap else pair
                for pair in batch
            ]
        terms: list[tuple[Term, Rows]] = [(self._data, self._data.rows(batch, rng, self._anchor))]
        if self._search:
            adversary, term = self._search
            if sets := adversary.search(params, batch, rng):
                terms.append((term, term.rows(sets, rng)))
        return terms

    def evaluate(self, step: int, params: Params) -> Metrics:
        result = audit(dataclasses.replace(self._model, params=params), self._dev, rules=self._dev_rules)
        figures = {"dev_accuracy": result.accuracy} | {f"dev_{name}": rule.rate for name, rule in result.rules.items()}
        return {name: value for name, value in figures.items() if value is not None}

    def watch(self, step: int, averages: Metrics) -> None:
        shares = {label: averages[f"predicted_{label}"] for label in self._model.labels}
        collapsed = any(
            share < COLLAPSE_RATIO * self._label_counts[label] / len(self._pairs) for label, share in shares.items()
        )
        if collapsed and not self._collapsed:
            found = ", ".join(f"{share:.0%} {label}" for label, share in shares.items())
            message = "predictions have collapsed at step %d of the %s phase: %s. A lower λ or learning rate may help"
            log.warning(message, step, self._phase, found)
        self._collapsed = collapsed


def rules_of(config: ConfigDict, names: str = "") -> RuleSet:
    """Those `names`, or else the config's `rules`, with its `transforms`."""
    return load_rules(names or config.rules, config.transforms)


def in_batch_rules(config: ConfigDict) -> RuleSet:
    rules = rules_of(config, config.in_batch.rules) if config.in_batch.rules else rules_of(config).with_arity([1, 2])
    if not 1 <= rules.arity <= 2:
        raise InputError(
            "the in-batch term has only a pair to work on: in_batch.rules must be rules of one or two variables"
        )
    return rules
