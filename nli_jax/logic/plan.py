"""Compiles a rule set to index arrays, so that every rule is evaluated by the same array operations."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from nli_jax.errors import InputError
from nli_jax.logic.rules import Rule, RuleSet, RuleTerm, subterms
from nli_jax.text.labels import check_agreement
from nli_jax.text.transforms.library import Transform

log = logging.getLogger(__name__)

ByAtom = Bool[np.ndarray, "*batch rules atoms"]
ByRule = Bool[np.ndarray, "*batch rules"]


class TransformStep(NamedTuple):
    """A transformation that makes a text from earlier ones, which it refers to by their positions in the plan."""

    transform: Transform
    arguments: tuple[int, ...]
    others: tuple[int, ...]
    """The rule's other variables, which some transformations need to see."""


TextSource = int | str | TransformStep
"""Where a text comes from: a position in the substitution set, the name of a bound variable, or a transformation."""


@dataclass(frozen=True, eq=False)
class Plan:
    """A rule set as arrays, with a row for each rule and a column for each of its atoms.

    A rule with fewer atoms than the longest is padded with atoms that are in neither its body nor its head.
    """

    rules: RuleSet
    sources: tuple[TextSource, ...]
    """The texts of one grounding, which all rules share. The set's own sentences come first, and there are at least
    two."""
    positions: tuple[tuple[int, ...], ...]
    """For each rule, the position in `sources` of each of its terms."""
    pairs: tuple[tuple[int, int], ...]
    """The distinct ordered pairs of positions that the model must score."""
    pair: Int[np.ndarray, "rules atoms"]
    """The index in `pairs` of the pair that each atom is about."""
    label: Int[np.ndarray, "rules atoms"]
    """The index of each atom's label among the model's labels."""
    negated: Bool[np.ndarray, "rules atoms"]
    body: Bool[np.ndarray, "rules atoms"]
    """Whether an atom is in its rule's body."""
    head: Bool[np.ndarray, "rules atoms"]
    both_ways: Bool[np.ndarray, " rules"]
    """Whether a rule is an equivalence."""
    weights: Float[np.ndarray, " rules"]

    @cached_property
    def uses(self) -> Bool[np.ndarray, "rules pairs"]:
        """Whether a rule has an atom about a pair."""
        return ((self.pair[..., None] == np.arange(len(self.pairs))) & (self.body | self.head)[..., None]).any(axis=1)

    def verdicts(self, predicted: Int[np.ndarray, "*batch pairs"]) -> tuple[ByRule, ByRule]:
        """Evaluates the rules on predicted labels.

        Returns:
            Whether each rule's body holds, and whether each rule is violated. For an equivalence, either side counts as
            the body.
        """
        holds = self._holds(predicted)
        body, head = _all(holds, self.body), _all(holds, self.head)
        tested = body | (head & self.both_ways)
        return tested, tested & ~(body & head)

    def could_be_violated(
        self, predicted: Int[np.ndarray, "*batch pairs"], known: Bool[np.ndarray, "*batch pairs"]
    ) -> ByRule:
        """Tells whether each rule could still be violated, when only the `known` pairs have labels."""
        holds, unknown = self._holds(predicted), ~known[..., self.pair]
        may, must = holds | unknown, holds & ~unknown
        backward = _all(may, self.head) & ~_all(must, self.body)
        return (_all(may, self.body) & ~_all(must, self.head)) | (backward & self.both_ways)

    def atom_log_odds(
        self, probabilities: Float[np.ndarray, "*batch pairs labels"]
    ) -> Float[np.ndarray, "*batch rules atoms"]:
        """Returns the log odds of each atom's label against the best other label. It is positive if the atom holds."""
        logs = np.log(probabilities.astype(float).clip(min=1e-30))
        ranked = np.sort(logs, axis=-1)
        log_odds = logs - np.where(logs == ranked[..., -1:], ranked[..., -2:-1], ranked[..., -1:])
        return np.where(self.negated, -1, 1) * log_odds[..., self.pair, self.label]

    def margins(self, log_odds: Float[np.ndarray, "*batch rules atoms"]) -> Float[np.ndarray, "*batch rules"]:
        """Measures how near each rule is to a violation. A margin is positive if the rule is violated.

        A violation needs every body atom to hold and a head atom to fail. The margin is the log odds of whichever of
        those conditions is furthest from being met.
        """
        body, head = (np.where(side, log_odds, np.inf).min(axis=-1) for side in (self.body, self.head))
        return np.maximum(np.minimum(body, -head), np.where(self.both_ways, np.minimum(head, -body), -np.inf))

    def _holds(self, predicted: Int[np.ndarray, "*batch pairs"]) -> ByAtom:
        return (predicted[..., self.pair] == self.label) != self.negated


def applicable(rules: RuleSet, labels: Sequence[str]) -> RuleSet:
    """Returns the rules that a model with these labels can be held to.

    Rules for another task are refused. For an NLI model with two classes, a warning names the rules that are left out.
    """
    check_agreement(rules.label_set if rules else None, (), labels)
    kept = rules.within(labels)
    if skipped := ", ".join(rule.name for rule in rules if rule not in kept.rules):
        reason = f"the model only tells {' from '.join(labels)}"
        if not kept:
            raise InputError(f"none of the rules ({skipped}) applies: {reason}; claims, R1 and R5 need no more")
        log.warning("not checking %s: %s", skipped, reason)
    return kept


@lru_cache(maxsize=64)
def compile_rules(rules: RuleSet, labels: tuple[str, ...]) -> Plan:
    """Compiles rules for a model whose outputs are `labels`. Plans are cached, so that `jit` reuses its programs."""
    sources: dict[TextSource, int] = {place: place for place in range(max(rules.arity, 2))}
    positions = tuple(_place_terms(rule, sources) for rule in rules)
    pairs: dict[tuple[int, int], int] = {}
    shape = len(rules), max((len(rule.atoms) for rule in rules), default=1)
    (pair, label), (negated, body, head) = np.zeros((2, *shape), np.int32), np.zeros((3, *shape), bool)
    for row, (rule, term_positions) in enumerate(zip(rules, positions, strict=True)):
        body[row, : len(rule.body)] = head[row, len(rule.body) : len(rule.atoms)] = True
        for column, (atom, (i, j)) in enumerate(zip(rule.atoms, rule.pairs, strict=True)):
            if atom.label not in labels:
                raise InputError(f"rule {rule.name} needs the label {atom.label}; the model has {', '.join(labels)}")
            pair[row, column] = pairs.setdefault((term_positions[i], term_positions[j]), len(pairs))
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
    """Splits a plan into groups of rules that need the same pairs, so that a search pays only for those pairs."""
    needs = {rule: tuple(uses) for rule, uses in zip(plan.rules, plan.uses.tolist(), strict=True)}
    groups = (tuple(rule for rule in needs if needs[rule] == pairs) for pairs in dict.fromkeys(needs.values()))
    return [compile_rules(RuleSet(rules), labels) for rules in groups]


def _place_terms(rule: Rule, sources: dict[TextSource, int]) -> tuple[int, ...]:
    """Returns the position in `sources` of each of the rule's terms, and adds the sources that are new."""
    positions: dict[RuleTerm, int] = {}
    for term in rule.terms:
        if isinstance(term, str):
            source: TextSource = rule.places.get(term, term)
        else:
            visible = rule.variables if term.transform.heeds_others else ()
            others = tuple(positions[name] for name in visible if name not in set(subterms(term)))
            source = TransformStep(term.transform, tuple(positions[argument] for argument in term.arguments), others)
        positions[term] = sources.setdefault(source, len(sources))
    return tuple(positions.values())


def _all(holds: ByAtom, side: Bool[np.ndarray, "rules atoms"]) -> ByRule:
    return np.asarray((holds | ~side).all(axis=-1))
