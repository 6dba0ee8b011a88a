"""A rule set compiled to index arrays, so that a new rule needs no code."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int

from nli_jax.errors import InputError
from nli_jax.logic.rules import RuleSet

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Plan:
    """Each rule is a row of atoms, its head last. Shorter bodies are padded in front with atoms that are `absent`."""

    rules: RuleSet
    pairs: tuple[tuple[int, int], ...]
    """The distinct ordered pairs of positions in a substitution set that the model must score."""
    pair: Int[np.ndarray, "rules atoms"]
    label: Int[np.ndarray, "rules atoms"]
    negated: Bool[np.ndarray, "rules atoms"]
    absent: Bool[np.ndarray, "rules atoms"]
    weights: Float[np.ndarray, " rules"]

    def ground(self, sentences: Sequence[str]) -> list[tuple[str, str]]:
        """The text pairs that one substitution set needs, in the order of `pairs`."""
        return [(sentences[premise], sentences[hypothesis]) for premise, hypothesis in self.pairs]

    def verdicts(
        self, predicted: Int[np.ndarray, "*batch pairs"]
    ) -> tuple[Bool[np.ndarray, "*batch rules"], Bool[np.ndarray, "*batch rules"]]:
        """Whether each rule's body holds under these labels, and whether the rule is violated."""
        holds = self._holds(predicted)
        body = np.asarray(holds[..., :-1].all(axis=-1))
        return body, body & ~holds[..., -1]

    def could_be_violated(
        self, predicted: Int[np.ndarray, "*batch pairs"], known: Bool[np.ndarray, "*batch pairs"]
    ) -> Bool[np.ndarray, "*batch rules"]:
        """Whether nothing in the labels of the `known` pairs rules a violation out."""
        holds, unknown = self._holds(predicted), ~known[..., self.pair]
        return (holds | unknown)[..., :-1].all(axis=-1) & (~holds | unknown)[..., -1]

    def _holds(self, predicted: Int[np.ndarray, "*batch pairs"]) -> Bool[np.ndarray, "*batch rules atoms"]:
        return ((predicted[..., self.pair] == self.label) != self.negated) | self.absent

    @cached_property
    def signs(self) -> Int[np.ndarray, "rules atoms"]:
        """1 where a violation needs the atom's label to be predicted, and -1 where it needs another."""
        is_head = np.arange(self.negated.shape[1]) == self.negated.shape[1] - 1
        return np.where(self.negated == is_head, 1, -1)

    def margins(
        self, probabilities: Float[np.ndarray, "*batch pairs labels"]
    ) -> Float[np.ndarray, "*batch rules atoms"]:
        """How firmly each atom is as a violation needs it, in log odds. A rule is broken when all are above zero."""
        logs = np.log(probabilities.astype(float).clip(min=1e-30))
        ranked = np.sort(logs, axis=-1)
        leads = logs - np.where(logs == ranked[..., -1:], ranked[..., -2:-1], ranked[..., -1:])
        return np.where(self.absent, np.inf, self.signs * leads[..., self.pair, self.label])


def applicable(rules: RuleSet, labels: Sequence[str]) -> RuleSet:
    """The rules that a model with these labels can be held to. Says which it cannot."""
    kept = rules.within(labels)
    if skipped := ", ".join(rule.name for rule in rules if rule not in kept.rules):
        reason = f"the model only tells {' from '.join(labels)}"
        if not kept:
            raise InputError(f"none of the rules ({skipped}) applies: {reason}; R1 and R5 need no more")
        log.warning("not checking %s: %s", skipped, reason)
    return kept


@lru_cache(maxsize=64)
def compile_rules(rules: RuleSet, labels: tuple[str, ...]) -> Plan:
    """The plan for a model whose outputs are `labels`, in that order. Cached, so that its compilations are reused."""
    pairs = tuple(dict.fromkeys(pair for rule in rules for pair in rule.pairs))
    shape = len(rules), max(len(rule.atoms) for rule in rules)
    pair, label = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    negated, absent = np.zeros(shape, bool), np.ones(shape, bool)
    for row, rule in enumerate(rules):
        for column, (atom, positions) in enumerate(zip(rule.atoms, rule.pairs, strict=True), -len(rule.atoms)):
            if atom.label not in labels:
                raise InputError(f"rule {rule.name} needs the label {atom.label}; the model has {', '.join(labels)}")
            pair[row, column], label[row, column] = pairs.index(positions), labels.index(atom.label)
            negated[row, column], absent[row, column] = atom.negated, False
    return Plan(rules, pairs, pair, label, negated, absent, np.array([rule.weight for rule in rules], np.float32))
