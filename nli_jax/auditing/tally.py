"""The audit: how often a model's argmax labels break each rule on natural pairs (Table 4 of the paper)."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Bool, Float, Int

from nli_jax.auditing.result import Audit, RuleCounts, TripleCounts
from nli_jax.auditing.sample import Keys, Sample, keys_of, plan_of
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
from nli_jax.scoring.sets import SetScores, judge
from nli_jax.scoring.violation import Violation
from nli_jax.settings.search import CONFIDENT
from nli_jax.text.labels import agree

ACCURACY = ""
"""Its key among the measures, which no rule can have."""
WORST_KEPT = 10
"""For each rule."""


@dataclass(frozen=True, eq=False)
class PooledCounts(Ratio):
    """Accuracy or a rule's rate, pool by pool."""

    undecided: ByGroup
    """The cases that are not among the trials for want of an answer, and that could have gone against the model."""


@dataclass(frozen=True, eq=False)
class Tally:
    """An audit with the counts behind it. The pools depend on the data alone, so two models' tallies line up."""

    audit: Audit
    measures: dict[str, PooledCounts]
    """Accuracy, and each rule's rate."""
    answers: Probabilities
    """To the given pairs."""
    violations: Callable[[], Iterator[Violation]]
    """Lists every violation that was counted, rule by rule. The audit keeps only the worst."""


def audit_of(model: Model | Scorer, pairs: Sequence[Pair], rules: RuleSet) -> Audit:
    return tally(as_scorer(with_evidence(model, "auto")), Sample(as_sets(pairs)), rules).audit


def tally(scorer: Scorer, sample: Sample, asked: RuleSet, gold: Sequence[str | None] | None = None) -> Tally:
    """The counting that `audit`, `compare` and the gates share. `gold` takes the place of the sample's labels."""
    rules, gold = applicable(asked, scorer.labels), gold or sample.gold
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

    answers = probabilities[np.searchsorted(keys, sample.given)]
    said = predicted_labels(scorer.labels, answers)
    labelled = np.array([label is not None for label in gold], bool)
    judged = labelled & answered(answers)
    right = right_answers(scorer.labels, gold)
    correct = right[np.arange(len(right)), answers.argmax(axis=1)] & judged
    by_pair = np.array([correct, judged, labelled & ~judged])
    accuracy = PooledCounts(*(np.bincount(sample.pool_of_pair, row, sample.pools) for row in by_pair))
    entailed = np.array([label == "entailment" for label in gold], bool)[judged]
    entailment = scorer.labels.index("entailment")
    predicts_entailment = answers[judged].argmax(axis=1) == entailment
    measures = {ACCURACY: accuracy, **rates}
    own = scorer.undecoded() if labelled.any() else None
    undecoded = predicted_labels(own.labels, own(sample.text_pairs(sample.given))) if own else None
    guessed = [None if truth else label for truth, label in zip(gold, sample.labels, strict=True)]
    heuristic = _accuracy(guessed, said)
    result = Audit(
        pairs=len(gold),
        labelled=int(judged.sum()),
        accuracy=accuracy.value,
        predicted={label: said.count(label) for label in scorer.labels},
        rules=counts,
        skipped=tuple(rule.name for rule in asked if rule.name not in counts),
        truncated=scorer.truncated,
        worst=tuple(worst),
        accuracy_ci95=accuracy.ci95,
        balanced_accuracy=balanced_accuracy(entailed, predicts_entailment),
        auc=auc(entailed, answers[judged, entailment]),
        log_loss=_log_loss((right * answers.astype(float)).sum(axis=1)[judged]),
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
        pools={name: (_listed(each.hits), _listed(each.trials)) for name, each in measures.items()},
        entailment_recall=float(predicts_entailment[entailed].mean()) if entailed.any() else None,
        triples=_count_triples(rules, scorer.labels, sample, keys, probabilities),
    )
    return Tally(result, measures, answers, partial(_violations, rules, scorer, sample, keys, probabilities))


def predicted_labels(labels: Sequence[str], answers: Probabilities) -> list[str | None]:
    """None where there is no answer."""
    return [labels[best] if known else None for best, known in zip(answers.argmax(1), answered(answers), strict=True)]


def right_answers(labels: Sequence[str], gold: Sequence[str | None]) -> Bool[np.ndarray, "pairs labels"]:
    """Which of a model's `labels` agree with each pair's own. None does, for a pair without one."""
    rows = [[bool(truth and agree(truth, own)) for own in labels] for truth in gold]
    return np.array(rows, bool).reshape(-1, len(labels))


def _log_loss(right: Float[np.ndarray, " pairs"]) -> float | None:
    """From the probability of each pair's own label."""
    return float(np.log(1 / right).mean()) if len(right) and right.all() else None


def _accuracy(labels: Sequence[str | None], said: Sequence[str | None]) -> float | None:
    right = [agree(truth, label) for truth, label in zip(labels, said, strict=True) if truth and label]
    return sum(right) / len(right) if right else None


def _listed(counts: ByGroup) -> str:
    return " ".join(map(str, counts.astype(int).tolist()))


def _checksum(grounding: Grounding) -> int:
    """Of the texts that the transformations of one rule made. A sum, so that their order does not matter."""
    (rule,), (positions,) = grounding.plan.rules, grounding.plan.positions
    made = grounding.numbers[grounding.applies[:, 0]][:, positions[len(rule.variables) :]]
    return sum(zlib.crc32(grounding.texts[number].encode(errors="replace")) for number in made.ravel().tolist())


def _judged(
    plan: Plan, sample: Sample, keys: Keys, probabilities: Probabilities
) -> Iterator[tuple[SetScores, Int[np.ndarray, " groundings"], int]]:
    """Block by block for one rule: the scores where it applies, their pools, and how many it does not apply to."""
    for everything, pools in sample.groundings(plan):
        applies = everything.applies[:, 0]
        grounding = everything.only(applies)
        scores = judge(grounding, probabilities[np.searchsorted(keys, keys_of(grounding.pairs))])
        yield scores, pools[applies], int((~applies).sum())


def _violations(
    rules: RuleSet, scorer: Scorer, sample: Sample, keys: Keys, probabilities: Probabilities
) -> Iterator[Violation]:
    for rule in rules:
        for scores, _, _ in _judged(plan_of(rule, scorer.labels), sample, keys, probabilities):
            noted = replace(scores, notes=scorer.notes)
            yield from (noted.case(row, 0, scorer.labels) for row in np.flatnonzero(scores.violated[:, 0]).tolist())


def _count(
    plan: Plan, scorer: Scorer, sample: Sample, keys: Keys, probabilities: Probabilities
) -> tuple[RuleCounts, PooledCounts, list[Violation]]:
    """For a plan of one rule. The model has been run by now: this is array arithmetic."""
    body, violations, undecided = np.zeros((3, sample.pools))
    count, left_out, complete, confident, loss = 0, 0, 0, 0, 0.0
    worst: dict[tuple[str, ...], Violation] = {}
    for scores, pools, not_applicable in _judged(plan, sample, keys, probabilities):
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
        for row in broken[np.sort(np.unique(pools[broken], return_index=True)[1])[:WORST_KEPT]]:  # one a pool
            case = replace(scores, notes=scorer.notes).case(row, 0, scorer.labels)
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
    rules: RuleSet, labels: tuple[str, ...], sample: Sample, keys: Keys, probabilities: Probabilities
) -> TripleCounts | None:
    """Pools the rules of three variables, if there are several. A triple counts once, however many it violates."""
    triple_rules = rules.plain.with_arity([3])
    if len(triple_rules) < 2:
        return None
    triples = body = violations = 0
    # Rules without transformations get the same triples in the same order, so their chunks line up.
    chunks_by_rule = [_judged(plan_of(rule, labels), sample, keys, probabilities) for rule in triple_rules]
    for chunks in zip(*chunks_by_rule, strict=True):
        scores_by_rule = [scores for scores, _, _ in chunks]
        is_complete = np.hstack([scores.judged for scores in scores_by_rule]).all(axis=1)
        triples += int(is_complete.sum())
        body += int(np.hstack([scores.body for scores in scores_by_rule])[is_complete].any(axis=1).sum())
        violations += int(np.hstack([scores.violated for scores in scores_by_rule])[is_complete].any(axis=1).sum())
    global_rate, conditional_rate = violations / triples if triples else None, violations / body if body else None
    return TripleCounts(triples, body, violations, global_rate, conditional_rate)
