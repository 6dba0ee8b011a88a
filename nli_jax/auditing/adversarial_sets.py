"""The adversarial sets A_m^k of Minervini & Riedel 2018, section 6."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from nli_jax.data.pairs import Pair
from nli_jax.errors import InputError
from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.plan import Plan, applicable, compile_rules
from nli_jax.logic.reversal import labels_of_reverses
from nli_jax.logic.rules import Atom, Rule, RuleSet
from nli_jax.scoring.scorer import CachedScorer, Scorer, warn_of_truncation
from nli_jax.scoring.sets import score_sets
from nli_jax.text.contexts import pair_fields
from nli_jax.text.labels import NOT_ENTAILMENT, agree, check_agreement

log = logging.getLogger(__name__)


def hardest(
    scorer: Scorer, pairs: Sequence[Pair], k: int, rules: RuleSet, provided: Iterable[Pair] = ()
) -> list[dict[str, Any]]:
    """Selects the `k` pairs with the highest inconsistency loss in both orders, each followed by its reverse.

    A rule with a transformation takes a pair only in its given order, and adds the pairs that it makes. No pair is
    written twice, and one that is already there as another's reverse does not count towards `k`.

    The `label_source` of a reverse is "provided" if `provided` labels it, "original" if `pairs` does, and "implied" for
    a contradiction, which is symmetric. Otherwise it is "heuristic", and the label is neutral, which is wrong for a
    paraphrase or a more specific hypothesis. For another task than NLI, a reverse has a label only if the rules
    imply one.
    """
    if rules.arity > 2:
        raise InputError("pairs are selected by rules of one or two variables; choose those with `rules`")
    distinct: dict[tuple[str, str], Pair] = {}
    for pair in pairs:
        known = distinct.setdefault(pair.texts, pair)
        if known.label and pair.label and not agree(known.label, pair.label):
            raise InputError(f"the pair {pair.texts!r:.200} is labelled both {known.label} and {pair.label}")
        distinct[pair.texts] = known if known.label else pair
    if k > len(distinct):
        raise InputError(f"cannot select {k:,} pairs out of {len(distinct):,} distinct ones")
    check_agreement(rules.label_set, (pair.label for pair in pairs), scorer.labels)
    scorer, reverse_labels = CachedScorer(scorer), labels_of_reverses(rules)
    plan = compile_rules(applicable(rules, scorer.labels), scorer.labels)
    forward = score_sets(scorer, ground_sets(plan, list(distinct)))
    losses, reverses = forward.total, [texts[::-1] for texts in distinct]
    if plain := plan.rules.plain:
        losses = losses + score_sets(scorer, ground_sets(compile_rules(plain, scorer.labels), reverses)).total
    warn_of_truncation(scorer)

    corrections = {pair.texts: pair.label for pair in provided if pair.label}
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    candidates = list(distinct.values())
    unwritten = (index for index in np.argsort(-losses, kind="stable") if candidates[index].texts not in rows)
    for index in islice(unwritten, k):
        pair = candidates[index]
        source = "implied" if pair.label == "contradiction" or not rules.label_set.is_nli else "heuristic"
        with_sources = [(pair, "original")]
        if plain:
            with_sources.append((pair.reversed(reverse_labels.get(pair.label or "")), source))
        with_sources += [
            (other, "implied") for other in _transformed_pairs(plan, forward.grounding.texts_of(index), pair.label)
        ]
        for other, source in with_sources:
            if other.texts in corrections:
                other, source = replace(other, label=corrections[other.texts]), "provided"
            elif (in_data := distinct.get(other.texts)) and in_data.label:
                other, source = in_data, "original"
            rows.setdefault(other.texts, _row(other, source, losses[index]))
    if unused := len(corrections.keys() - rows.keys()):
        log.warning("%d of the provided labels are for pairs that were not selected", unused)
    return list(rows.values())


def _transformed_pairs(plan: Plan, texts: Sequence[str | None], label: str | None) -> Iterator[Pair]:
    """Yields the pairs that have a transformed text, each with the label that a rule implies for it."""
    implied: dict[tuple[str, str], str | None] = {}
    for rule, positions in zip(plan.rules, plan.positions, strict=True):
        text_of = {term: text for term, at in zip(rule.terms, positions, strict=True) if (text := texts[at])}
        for atom in rule.atoms if len(text_of) == len(positions) else ():
            if atom.premise in rule.calls or atom.hypothesis in rule.calls:
                pair = text_of[atom.premise], text_of[atom.hypothesis]
                implied[pair] = implied.get(pair) or _implied_label(rule, atom, label)
    return (Pair(*pair, label) for pair, label in implied.items())


def _implied_label(rule: Rule, atom: Atom, label: str | None) -> str | None:
    def certain(known: Atom) -> bool:
        if not label or (known.premise, known.hypothesis) != rule.variables:
            return False
        return not agree(label, known.label) if known.negated else label == known.label

    if not any(head == atom and all(map(certain, body)) for body, head in rule.implications):
        return None
    if not atom.negated:
        return atom.label
    return NOT_ENTAILMENT if atom.label == "entailment" and rule.label_set.is_nli else None


def _row(pair: Pair, source: str, loss: float) -> dict[str, Any]:
    row = {**pair_fields(pair.texts), "label": pair.label}
    parses = {"premise_parse": pair.premise_parse, "hypothesis_parse": pair.hypothesis_parse}
    return row | {"label_source": pair.label and source, "loss": float(loss)} | {k: v for k, v in parses.items() if v}
