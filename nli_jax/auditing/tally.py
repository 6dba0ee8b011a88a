"""Counts how often a model's most probable labels violate each rule, as in Table 4 of Minervini & Riedel 2018."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Int

from nli_jax.auditing.positions import count_positions
from nli_jax.auditing.result import Audit, RuleCounts, TripleCounts
from nli_jax.auditing.sample import AuditData, Keys, keys_of, plan_of
from nli_jax.base.statistics import ByGroup, Ratio, auc, balanced_accuracy
from nli_jax.data.pairs import Pair
from nli_jax.data.sets import as_sets
from nli_jax.errors import InputError
from nli_jax.evidence.scorer import with_evidence
from nli_jax.logic.grounding import Grounding
from nli_jax.logic.plan import Plan, applicable
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.scorer import Probabilities, Scorer, answered, warn_of_truncation
from nli_jax.scoring.sets import SetScores, evaluate_rules
from nli_jax.scoring.violation import Violation
from nli_jax.settings.search import CONFIDENT
from nli_jax.text.labels import agree, check_agreement, is_nli, label_set_of

ACCURACY = ""
"""The key of accuracy among the measures. No rule can have an empty name."""
WORST_KEPT = 10
"""How many of each rule's worst violations an audit keeps."""


@dataclass(frozen=True, eq=False)
class PooledCounts(Ratio):
    """The counts behind an accuracy or a violation rate, for each pool."""

    undecided: ByGroup
    """The cases that lack a prediction, and that could have gone against the model."""


@dataclass(frozen=True, eq=False)
class Tally:
    """An audit with the counts behind it. The pools depend on the data alone, so two models' tallies line up."""

    audit: Audit
    measures: dict[str, PooledCounts]
    """Accuracy, and each rule's rate."""
    predictions: Probabilities
    """The model's probabilities for the pairs that the data states."""
    violations: Callable[[], Iterator[Violation]]
    """Lists every violation that was counted, rule by rule. The audit keeps only the worst."""


def audit_of(model: Model | Scorer, pairs: Sequence[Pair], rules: RuleSet) -> Audit:
    """Audits a model on pairs. A pair that is too long for it is read in parts."""
    return tally(as_scorer(with_evidence(model, "auto")), AuditData(as_sets(pairs)), rules).audit


def tally(
    scorer: Scorer, sample: AuditData, requested_rules: RuleSet, gold: Sequence[str | None] | None = None
) -> Tally:
    """Runs the model and counts its violations, for `audit`, `compare` and the gates.

    Args:
        scorer: the model.
        sample: the data.
        requested_rules: the rules. Those that need a label which the model lacks are skipped.
        gold: labels to use in place of the data's.
    """
    check_agreement(requested_rules.label_set if requested_rules else None, sample.labels, scorer.labels)
    rules, gold = applicable(requested_rules, scorer.labels), gold or sample.gold
    keys = sample.needed(rules)
    probabilities = scorer(sample.text_pairs(keys))
    if not np.isfinite(probabilities).all():
        raise InputError("the model's outputs are not finite")
    warn_of_truncation(scorer)

    counts, rates, digests, worst = {}, {}, {}, []
    for rule in rules:
        plan = plan_of(rule, scorer.labels)
        counts[rule.name], rates[rule.name], cases = _count(plan, scorer, sample, keys, probabilities)
        worst += cases
        if rule.calls:
            digests[rule.name] = f"{sum(_checksum(grounding) for grounding, _ in sample.groundings(plan)):x}"

    predictions = probabilities[np.searchsorted(keys, sample.stated_pairs)]
    predicted = predicted_labels(scorer.labels, predictions)
    labelled = np.array([label is not None for label in gold], bool)
    judged = labelled & answered(predictions)
    right = correct_labels(scorer.labels, gold)
    correct = right[np.arange(len(right)), predictions.argmax(axis=1)] & judged
    by_pair = np.array([correct, judged, labelled & ~judged])
    accuracy = PooledCounts(*(np.bincount(sample.pool_of_pair, row, sample.pools) for row in by_pair))
    measures = {ACCURACY: accuracy, **rates}
    undecoded_scorer = scorer.undecoded() if labelled.any() else None
    undecoded = (
        predicted_labels(undecoded_scorer.labels, undecoded_scorer(sample.text_pairs(sample.stated_pairs)))
        if undecoded_scorer
        else None
    )
    guessed = [None if truth else label for truth, label in zip(gold, sample.labels, strict=True)]
    heuristic = _accuracy(guessed, predicted)
    result = Audit(
        pairs=len(gold),
        labelled=int(judged.sum()),
        accuracy=accuracy.value,
        predicted={label: predicted.count(label) for label in scorer.labels},
        rules=counts,
        skipped=tuple(rule.name for rule in requested_rules if rule.name not in counts),
        truncated=scorer.truncated,
        worst=tuple(worst),
        accuracy_ci95=accuracy.ci95,
        log_loss=_log_loss((right * predictions.astype(float)).sum(axis=1)[judged]),
        unanswered=int((~answered(probabilities)).sum()),
        precision=scorer.precision,
        formulas={rule.name: rule.formula for rule in rules},
        data_digest=sample.digest,
        tuples=sample.tuples,
        groups=sample.groups,
        output_digests=digests,
        evidence=scorer.evidence,
        served=scorer.caveats(),
        undecoded_accuracy=_accuracy(gold, undecoded) if undecoded else None,
        heuristic=None if heuristic is None else (sum(map(bool, guessed)), heuristic),
        pools={name: (_listed(measure.hits), _listed(measure.trials)) for name, measure in measures.items()},
        triples=_count_triples(rules, scorer.labels, sample, keys, probabilities),
    )
    if is_nli(scorer.labels):
        is_entailed = np.array([label == "entailment" for label in gold], bool)
        result = _with_entailment_metrics(result, is_entailed[judged], predictions[judged], scorer.labels)
    elif label_set_of(scorer.labels).is_preference:
        result = replace(result, positions=count_positions(scorer.labels, sample, keys, probabilities))
    return Tally(result, measures, predictions, partial(_violations, rules, scorer, sample, keys, probabilities))


def _with_entailment_metrics(
    audit: Audit, is_entailed: Bool[np.ndarray, " pairs"], predictions: Probabilities, labels: Sequence[str]
) -> Audit:
    """Adds the metrics of entailment against the other labels, given the labelled pairs that have predictions."""
    entailment = labels.index("entailment")
    predicts_entailment = predictions.argmax(axis=1) == entailment
    return replace(
        audit,
        balanced_accuracy=balanced_accuracy(is_entailed, predicts_entailment),
        auc=auc(is_entailed, predictions[:, entailment]),
        entailment_recall=float(predicts_entailment[is_entailed].mean()) if is_entailed.any() else None,
    )


def predicted_labels(labels: Sequence[str], probabilities: Probabilities) -> list[str | None]:
    """Returns each pair's most probable label, or None where there is no prediction."""
    return [
        labels[best] if known else None
        for best, known in zip(probabilities.argmax(1), answered(probabilities), strict=True)
    ]


def correct_labels(labels: Sequence[str], gold: Sequence[str | None]) -> Bool[np.ndarray, "pairs labels"]:
    """Marks the model's labels that agree with each pair's gold label. An unlabelled pair has none."""
    rows = [[bool(truth and agree(truth, label)) for label in labels] for truth in gold]
    return np.array(rows, bool).reshape(-1, len(labels))


def _log_loss(right: Float[np.ndarray, " pairs"]) -> float | None:
    """Returns the mean cross-entropy, given the probability of each pair's gold label."""
    return float(np.log(1 / right).mean()) if len(right) and right.all() else None


def _accuracy(labels: Sequence[str | None], predicted: Sequence[str | None]) -> float | None:
    right = [agree(truth, label) for truth, label in zip(labels, predicted, strict=True) if truth and label]
    return sum(right) / len(right) if right else None


def _listed(counts: ByGroup) -> str:
    return " ".join(map(str, counts.astype(int).tolist()))


def _checksum(grounding: Grounding) -> int:
    """Sums the hashes of the texts that a rule's transformations made, so that their order does not matter."""
    (rule,), (positions,) = grounding.plan.rules, grounding.plan.positions
    transformed = grounding.numbers[grounding.applies[:, 0]][:, positions[len(rule.variables) :]]
    return sum(zlib.crc32(grounding.texts[number].encode(errors="replace")) for number in transformed.ravel().tolist())


def _evaluate_in_chunks(
    plan: Plan, sample: AuditData, keys: Keys, probabilities: Probabilities
) -> Iterator[tuple[SetScores, Int[np.ndarray, " groundings"], int]]:
    """Yields one rule's scores where it applies, their pools, and how many sets it does not apply to."""
    for everything, pools in sample.groundings(plan):
        applies = everything.applies[:, 0]
        grounding = everything.only(applies)
        scores = evaluate_rules(grounding, probabilities[np.searchsorted(keys, keys_of(grounding.pairs))])
        yield scores, pools[applies], int((~applies).sum())


def _violations(
    rules: RuleSet, scorer: Scorer, sample: AuditData, keys: Keys, probabilities: Probabilities
) -> Iterator[Violation]:
    for rule in rules:
        for scores, _, _ in _evaluate_in_chunks(plan_of(rule, scorer.labels), sample, keys, probabilities):
            noted = replace(scores, notes=scorer.notes)
            yield from (
                noted.violation(row, 0, scorer.labels) for row in np.flatnonzero(scores.violated[:, 0]).tolist()
            )


def _count(
    plan: Plan, scorer: Scorer, sample: AuditData, keys: Keys, probabilities: Probabilities
) -> tuple[RuleCounts, PooledCounts, list[Violation]]:
    """Counts the violations of a plan of one rule, from predictions that have already been made."""
    body, violations, undecided = np.zeros((3, sample.pools))
    count, left_out, complete, confident, loss = 0, 0, 0, 0, 0.0
    worst: dict[tuple[str, ...], Violation] = {}
    for scores, pools, not_applicable in _evaluate_in_chunks(plan, sample, keys, probabilities):
        body += np.bincount(pools, scores.body[:, 0], len(body))
        violations += np.bincount(pools, scores.violated[:, 0], len(body))
        gaps = ~scores.judged[:, 0]
        possible = plan.could_be_violated(scores.probabilities[gaps].argmax(-1), answered(scores.probabilities[gaps]))
        undecided += np.bincount(pools[gaps], possible[:, 0], len(body))
        count += len(pools)
        left_out += not_applicable
        complete += int((~gaps).sum())
        loss += float(scores.losses.sum(dtype=np.float64))
        broken = np.flatnonzero(scores.violated[:, 0])
        confident += int((scores.confidences[broken, 0] >= CONFIDENT).sum())
        broken = broken[np.argsort(-scores.losses[broken, 0], kind="stable")]
        _, worst_of_each_pool = np.unique(pools[broken], return_index=True)
        for row in broken[np.sort(worst_of_each_pool)[:WORST_KEPT]]:
            case = replace(scores, notes=scorer.notes).violation(row, 0, scorer.labels)
            worst[case.sentences] = case
    rate = PooledCounts(violations, body, undecided)
    counts = RuleCounts(
        groundings=count,
        body=int(body.sum()),
        violations=int(violations.sum()),
        rate=rate.value,
        ci95=rate.ci95,
        mean_loss=loss / complete if complete else None,
        not_applicable=left_out,
        sampled=sample.is_sampled(plan.rules.rules[0]),
        confident_violations=confident,
    )
    return counts, rate, sorted(worst.values(), key=lambda case: -case.loss)[:WORST_KEPT]


def _count_triples(
    rules: RuleSet, labels: tuple[str, ...], sample: AuditData, keys: Keys, probabilities: Probabilities
) -> TripleCounts | None:
    """Pools the rules of three variables, if there are several. A triple counts once, however many it violates."""
    triple_rules = rules.plain.with_arity([3])
    if len(triple_rules) < 2:
        return None
    triples = body = violations = 0
    # Rules without transformations get the same triples in the same order, so their chunks line up.
    chunks_by_rule = [_evaluate_in_chunks(plan_of(rule, labels), sample, keys, probabilities) for rule in triple_rules]
    for chunks in zip(*chunks_by_rule, strict=True):
        scores_by_rule = [scores for scores, _, _ in chunks]
        is_complete = np.hstack([scores.judged for scores in scores_by_rule]).all(axis=1)
        triples += int(is_complete.sum())
        body += int(np.hstack([scores.body for scores in scores_by_rule])[is_complete].any(axis=1).sum())
        violations += int(np.hstack([scores.violated for scores in scores_by_rule])[is_complete].any(axis=1).sum())
    global_rate, conditional_rate = violations / triples if triples else None, violations / body if body else None
    return TripleCounts(triples, body, violations, global_rate, conditional_rate)
