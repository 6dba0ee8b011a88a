"""A rule set compiled to index arrays, so that a new rule needs no code."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nli_jax.errors import InputError
from nli_jax.logic.rules import Rule, RuleSet, Term, parts
from nli_jax.text.transforms.library import Transform

log = logging.getLogger(__name__)

ByAtom = Bool[np.ndarray, "*batch rules atoms"]
ByRule = Bool[np.ndarray, "*batch rules"]


class Step(NamedTuple):
    """Makes a text from earlier ones, given by position. `others` are the rule's remaining variables."""

    transform: Transform
    arguments: tuple[int, ...]
    others: tuple[int, ...]


Source = int | str | Step
"""Where a text comes from: that sentence of the substitution set, that bound variable's column, or a step."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Each rule is a row of atoms. A short row ends in atoms that are in neither its `body` nor its `head`."""

    rules: RuleSet
    sources: tuple[Source, ...]
    """The texts of one grounding, which the rules share. The set's own sentences come first, and are at least two."""
    positions: tuple[tuple[int, ...], ...]
    """For each rule, where its terms are in `sources`."""
    pairs: tuple[tuple[int, int], ...]
    """The distinct ordered pairs of positions that the model must score."""
    pair: Int[np.ndarray, "rules atoms"]
    label: Int[np.ndarray, "rules atoms"]
    negated: Bool[np.ndarray, "rules atoms"]
    body: Bool[np.ndarray, "rules atoms"]
    head: Bool[np.ndarray, "rules atoms"]
    both_ways: Bool[np.ndarray, " rules"]
    weights: Float[np.ndarray, " rules"]

    @cached_property
    def uses(self) -> Bool[np.ndarray, "rules pairs"]:
        """Whether the rule names the pair."""
        return ((self.pair[..., None] == np.arange(len(self.pairs))) & (self.body | self.head)[..., None]).any(axis=1)

    def verdicts(self, predicted: Int[np.ndarray, "*batch pairs"]) -> tuple[ByRule, ByRule]:
        """Whether each rule's body holds under these labels (either side of an equivalence), and if it is violated."""
        holds = self._holds(predicted)
        body, head = _all(holds, self.body), _all(holds, self.head)
        tested = body | (head & self.both_ways)
        return tested, tested & ~(body & head)

    def could_be_violated(
        self, predicted: Int[np.ndarray, "*batch pairs"], known: Bool[np.ndarray, "*batch pairs"]
    ) -> ByRule:
        """Whether nothing in the labels of the `known` pairs rules a violation out."""
        holds, unknown = self._holds(predicted), ~known[..., self.pair]
        may, must = holds | unknown, holds & ~unknown
        backward = _all(may, self.head) & ~_all(must, self.body)
        return (_all(may, self.body) & ~_all(must, self.head)) | (backward & self.both_ways)

    def leads(self, probabilities: Float[np.ndarray, "*batch pairs labels"]) -> Float[np.ndarray, "*batch rules atoms"]:
        """How firmly each atom holds, in log odds. It is false below zero."""
        logs = np.log(probabilities.astype(float).clip(min=1e-30))
        ranked = np.sort(logs, axis=-1)
        leads = logs - np.where(logs == ranked[..., -1:], ranked[..., -2:-1], ranked[..., -1:])
        return np.where(self.negated, -1, 1) * leads[..., self.pair, self.label]

    def margins(self, leads: Float[np.ndarray, "*batch rules atoms"]) -> Float[np.ndarray, "*batch rules"]:
        """How near each rule is to a violation, by its least willing atom. It is broken above zero."""
        body, head = (np.where(side, leads, np.inf).min(axis=-1) for side in (self.body, self.head))
        return np.maximum(np.minimum(body, -head), np.where(self.both_ways, np.minimum(head, -body), -np.inf))

    def _holds(self, predicted: Int[np.ndarray, "*batch pairs"]) -> ByAtom:
        return (predicted[..., self.pair] == self.label) != self.negated


def applicable(rules: RuleSet, labels: Sequence[str]) -> RuleSet:
    """The rules that a model with these labels can be held to. Says which it cannot."""
    kept = rules.within(labels)
    if skipped := ", ".join(rule.name for rule in rules if rule not in kept.rules):
        reason = f"the model only tells {' from '.join(labels)}"
        if not kept:
            raise InputError(f"none of the rules ({skipped}) applies: {reason}; claims, R1 and R5 need no more")
        log.warning("not checking %s: %s", skipped, reason)
    return kept


@lru_cache(maxsize=64)
def compile_rules(rules: RuleSet, labels: tuple[str, ...]) -> Plan:
    """The plan for a model whose outputs are `labels`, in that order. Cached, so that its compilations are reused."""
    sources: dict[Source, int] = {place: place for place in range(max(rules.arity, 2))}
    positions = tuple(_place(rule, sources) for rule in rules)
    pairs: dict[tuple[int, int], int] = {}
    shape = len(rules), max((len(rule.atoms) for rule in rules), default=1)
    (pair, label), (negated, body, head) = np.zeros((2, *shape), np.int32), np.zeros((3, *shape), bool)
    for row, (rule, at) in enumerate(zip(rules, positions, strict=True)):
        body[row, : len(rule.body)] = head[row, len(rule.body) : len(rule.atoms)] = True
        for column, (atom, (i, j)) in enumerate(zip(rule.atoms, rule.pairs, strict=True)):
            if atom.label not in labels:
                raise InputError(f"rule {rule.name} needs the label {atom.label}; the model has {', '.join(labels)}")
            pair[row, column] = pairs.setdefault((at[i], at[j]), len(pairs))
            label[row, column], negated[row, column] = labels.index(atom.label), atom.negated
    both_ways = np.array([rule.both_ways for rule in rules], bool)
    weights = np.array([rule.weight for rule in rules], np.float32)
    return Plan(rules, tuple(sources), positions, tuple(pairs), pair, label, negated, body, head, both_ways, weights)


@dataclass(frozen=True, eq=False)
class TrainingPlan(Plan):
    """A rule set as the index arrays that `collate`, `loss_fn` and `project` share.

    `pairs` lists the ordered pairs of a substitution set's sentences that the model scores. The first is always (0, 1),
    the pair that a label belongs to. `rules` lists each rule, and then once more each rule that also applies to the two
    sentences in reverse order.
    """

    labels: tuple[str, ...]
    is_reversed: Bool[np.ndarray, " rules"]


@lru_cache(maxsize=64)
def training_plan(rules: RuleSet, labels: tuple[str, ...]) -> TrainingPlan:
    """Compiles rules for training.

    Args:
        rules: the result of `load_rules`. It may be empty, to train on labels alone.
        labels: the model's `labels`.

    Returns:
        The plan. A rule of one or two variables and no transformation is in it twice, once for each order.

    >>> from nli_jax.logic.library import load_rules
    >>> plan = training_plan(load_rules("R1,R2"), ("entailment", "neutral", "contradiction"))
    >>> plan.pairs, [rule.name for rule in plan.rules]
    (((0, 1), (0, 0), (1, 0), (1, 1)), ['R1', 'R2', 'R1', 'R2'])
    """
    reversible = rules.plain.with_arity([1, 2])
    doubled = compile_rules(RuleSet(rules.rules + reversible.rules), labels)
    is_reversed = np.arange(len(doubled.rules)) >= len(rules)
    pairs, pair_of_atom = {(0, 1): 0}, np.zeros_like(doubled.pair)
    for row, column in np.argwhere(doubled.body | doubled.head).tolist():
        first, second = doubled.pairs[doubled.pair[row, column]]
        pair = (1 - first, 1 - second) if is_reversed[row] else (first, second)
        pair_of_atom[row, column] = pairs.setdefault(pair, len(pairs))
    positions = tuple(
        tuple(1 - position for position in of_rule) if reverse else of_rule
        for of_rule, reverse in zip(doubled.positions, is_reversed, strict=True)
    )
    arrays = {field.name: getattr(doubled, field.name) for field in fields(Plan)}
    arrays |= {"positions": positions, "pairs": tuple(pairs), "pair": pair_of_atom}
    return TrainingPlan(**arrays, labels=labels, is_reversed=is_reversed)


def by_pairs(plan: Plan, labels: tuple[str, ...]) -> list[Plan]:
    """Its rules in groups. R2 to R4 need the same two pairs, so a try at them need not pay for those of R1 and R5."""
    needs = {rule: tuple(uses) for rule, uses in zip(plan.rules, plan.uses.tolist(), strict=True)}
    groups = (tuple(rule for rule in needs if needs[rule] == pairs) for pairs in dict.fromkeys(needs.values()))
    return [compile_rules(RuleSet(rules), labels) for rules in groups]


def _place(rule: Rule, sources: dict[Source, int]) -> tuple[int, ...]:
    """The position of each of the rule's terms among `sources`, to which the new ones are added."""
    at: dict[Term, int] = {}
    for term in rule.terms:
        if isinstance(term, str):
            source: Source = rule.places.get(term, term)
        else:
            heeded = rule.variables if term.transform.heeds_others else ()
            others = tuple(at[name] for name in heeded if name not in set(parts(term)))
            source = Step(term.transform, tuple(at[argument] for argument in term.arguments), others)
        at[term] = sources.setdefault(source, len(sources))
    return tuple(at.values())


def _all(holds: ByAtom, side: Bool[np.ndarray, "rules atoms"]) -> ByRule:
    return np.asarray((holds | ~side).all(axis=-1))
