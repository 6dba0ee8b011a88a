"""The audit: how often a model's argmax labels break each rule on natural pairs (Table 4 of the paper)."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from nli_jax.auditing.detection import auc, balanced_accuracy
from nli_jax.auditing.groundings import Groundings
from nli_jax.auditing.result import Audit, RuleCounts
from nli_jax.data.given import Pairs, as_pairs
from nli_jax.data.pairs import Pair
from nli_jax.errors import InputError
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plan import Plan, applicable, compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.callables import AnyModel, as_scorer
from nli_jax.scoring.intervals import ByGroup, Ratio
from nli_jax.scoring.scorer import Probabilities, Scorer, answered, warn_of_truncation
from nli_jax.scoring.sets import evidence, judge
from nli_jax.text.labels import agree

WORST_KEPT = 10
"""For each rule."""


@dataclass(frozen=True, eq=False)
class Measure(Ratio):
    """Accuracy or a rule's rate, pool by pool."""

    undecided: ByGroup
    """The cases that are not among the trials for want of an answer, and that could have gone against the model."""


@dataclass(frozen=True, eq=False)
class Tally:
    """An audit with the counts behind it. The pools depend on the data alone, so two models' tallies line up."""

    audit: Audit
    accuracy: Measure
    rates: dict[str, Measure]
    answers: Probabilities
    """To the given pairs."""


def audit(model: AnyModel, pairs: Pairs, *, rules: Rules = None) -> Audit:
    """Counts how often a model breaks each rule, and measures its accuracy on the pairs that have labels.

    Args:
        model: from `load`, or a function from a list of (premise, hypothesis) to their probabilities by label.
        pairs: tuples of (premise, hypothesis) with an optional label, dicts, `Pair`s, a DataFrame or a file's path.
        rules: built-in names such as "R2,R5", a rule file, a rule's text, or a list of those. By default R1 to R5.

    >>> def model(pairs):  # whatever says "not" contradicts every premise
    ...     return [{"entailment": 0, "neutral": "not" not in h, "contradiction": "not" in h} for _, h in pairs]
    >>> result = audit(model, [("It rains.", "It does not rain.", "contradiction")], rules=["R2", "R3"])
    >>> result.accuracy, result.rules["R2"].rate, result.rules["R3"].rate
    (1.0, 1.0, None)
    """
    given = some_pairs(pairs)
    return tally(as_scorer(model, given[0].texts), given, load_rules(rules)).audit


def some_pairs(pairs: Pairs) -> list[Pair]:
    if not (given := as_pairs(pairs)):
        raise InputError("there are no pairs to audit")
    return given


def tally(scorer: Scorer, pairs: Sequence[Pair], asked: RuleSet) -> Tally:
    """The counting that `audit`, `compare` and the gates share."""
    rules = applicable(asked, scorer.labels)
    groundings = Groundings(pairs)
    keys = groundings.needed_keys(rules)
    probabilities = scorer(groundings.text_pairs(keys))
    if not np.isfinite(probabilities).all():
        raise InputError("the model's outputs are not finite")
    warn_of_truncation(scorer)

    counts, rates, worst = {}, {}, []
    for rule in rules:
        plan = compile_rules(RuleSet((rule,)), scorer.labels)
        counts[rule.name], rates[rule.name], cases = _count(plan, scorer.labels, groundings, keys, probabilities)
        worst += cases

    answers = probabilities[np.searchsorted(keys, groundings.keys(groundings.given))]
    said = predicted_labels(scorer.labels, answers)
    labelled = np.array([pair.label is not None for pair in pairs])
    judged = labelled & answered(answers)
    correct = [bool(pair.label and label and agree(pair.label, label)) for pair, label in zip(pairs, said, strict=True)]
    by_pair = np.array([correct, judged, labelled & ~judged])
    accuracy = Measure(*(np.bincount(groundings.pool_of_pair, row) for row in by_pair))
    entailed = np.array([pair.label == "entailment" for pair in pairs])[judged]
    entailment = scorer.labels.index("entailment")
    result = Audit(
        pairs=len(pairs),
        labelled=int(judged.sum()),
        accuracy=accuracy.value,
        predicted={label: said.count(label) for label in scorer.labels},
        rules=counts,
        skipped=tuple(rule.name for rule in asked if rule.name not in counts),
        truncated=scorer.truncated,
        worst=tuple(worst),
        accuracy_ci95=accuracy.ci95,
        balanced_accuracy=balanced_accuracy(entailed, answers[judged].argmax(axis=1) == entailment),
        auc=auc(entailed, answers[judged, entailment]),
        unanswered=int((~answered(probabilities)).sum()),
        precision=scorer.precision,
        formulas={rule.name: rule.formula for rule in rules},
        data_digest=data_digest(pairs),
    )
    return Tally(result, accuracy, rates, answers)


def predicted_labels(labels: Sequence[str], answers: Probabilities) -> list[str | None]:
    """None where there is no answer."""
    return [labels[best] if known else None for best, known in zip(answers.argmax(1), answered(answers), strict=True)]


def data_digest(pairs: Sequence[Pair]) -> str:
    """The same for the same sentences and labels, in any order and from any kind of file."""
    rows = sorted((pair.premise, pair.hypothesis, pair.label or "") for pair in pairs)
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def _count(
    plan: Plan,
    labels: Sequence[str],
    groundings: Groundings,
    keys: Int[np.ndarray, " pairs"],
    probabilities: Probabilities,
) -> tuple[RuleCounts, Measure, list[dict[str, Any]]]:
    """For a plan of one rule. The model has been run by now: this is array arithmetic."""
    body, violations, undecided = np.zeros((3, len(groundings.pools)))
    count, complete, loss, (rule,) = 0, 0, 0.0, plan.rules
    known = answered(probabilities)
    worst: dict[tuple[str, ...], dict[str, Any]] = {}
    for sets, pools in groundings.sets(plan.rules.arity):
        rows = np.searchsorted(keys, groundings.keys(sets[:, np.array(plan.pairs)]))
        scores = judge(plan, probabilities[rows])
        body += np.bincount(pools, scores.body[:, 0], len(body))
        violations += np.bincount(pools, scores.violated[:, 0], len(body))
        gaps = ~known[rows].all(axis=1)
        possible = plan.could_be_violated(scores.probabilities[gaps].argmax(axis=-1), known[rows[gaps]])
        undecided += np.bincount(pools[gaps], possible[:, 0], len(body))
        count += len(sets)
        complete += int((~gaps).sum())
        loss += float(scores.losses.sum(dtype=np.float64))
        broken = np.flatnonzero(scores.violated[:, 0])
        broken = broken[np.argsort(-scores.losses[broken, 0], kind="stable")]
        for row in broken[np.sort(np.unique(pools[broken], return_index=True)[1])[:WORST_KEPT]]:  # one a pool
            sentences = tuple(groundings.texts[index] for index in sets[row])
            answers = evidence(plan, rule, labels, sentences, scores.probabilities[row])
            case = {"rule": rule.name, "sentences": sentences, "loss": float(scores.losses[row, 0])}
            worst[sentences] = case | {"probabilities": answers}
    rate = Measure(violations, body, undecided)
    counts = RuleCounts(
        groundings=count,
        body=int(body.sum()),
        violations=int(violations.sum()),
        rate=rate.value,
        ci95=rate.ci95,
        mean_loss=loss / complete if complete else None,
    )
    return counts, rate, sorted(worst.values(), key=lambda case: -case["loss"])[:WORST_KEPT]
