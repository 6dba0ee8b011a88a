"""Audits several models on the same pairs, and computes the paired differences between them."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from nli_jax.auditing.comparison import Comparison, Difference, Differences
from nli_jax.auditing.sample import AuditData
from nli_jax.auditing.tally import ACCURACY, Tally, predicted_labels, tally
from nli_jax.base.statistics import Ratio, paired_difference
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.scorer import Scorer
from nli_jax.text.labels import NOT_ENTAILMENT, agree


def compare_scorers(scorers: Mapping[str, Scorer], sample: AuditData, rules: RuleSet) -> Comparison:
    # Three classes are a harder test than two, so where models differ in that, all take the easier.
    two_classes = len({len(scorer.labels) for scorer in scorers.values()}) > 1
    gold = list(map(_in_two_classes, sample.gold)) if two_classes else None
    tallies = {name: tally(scorer, sample, rules, gold) for name, scorer in scorers.items()}
    predicted = {name: predicted_labels(scorer.labels, tallies[name].predictions) for name, scorer in scorers.items()}

    differences, disputed = [], set()
    for first, second in combinations(tallies, 2):
        both = enumerate(zip(predicted[first], predicted[second], strict=True))
        rows = [row for row, (one, other) in both if one and other and not agree(one, other)]
        disputed.update(rows)
        differences.append(_differences(first, second, tallies, len(rows)))

    def case(row: int) -> dict[str, Any]:
        ((premise, hypothesis),), predictions = sample.text_pairs(sample.stated_pairs[[row]]), {}
        for name, scorer in scorers.items():
            probabilities = dict(zip(scorer.labels, tallies[name].predictions[row].tolist(), strict=True))
            predictions[name] = {"label": predicted[name][row], "probabilities": probabilities}
            predictions[name] |= scorer.notes((premise, hypothesis))
        return {"premise": premise, "hypothesis": hypothesis, "label": sample.labels[row], "answers": predictions}

    return Comparison(
        pairs=len(sample.stated_pairs),
        models={name: counted.audit for name, counted in tallies.items()},
        differences=tuple(differences),
        disagreements=tuple(sorted(map(case, sorted(disputed)), key=_least_confidence, reverse=True)),
        two_classes=two_classes,
    )


def _in_two_classes(label: str | None) -> str | None:
    return label if label in (None, "entailment") else NOT_ENTAILMENT


def _differences(first: str, second: str, tallies: Mapping[str, Tally], disagreements: int) -> Differences:
    one, other = tallies[first].measures, tallies[second].measures
    both = {name: _difference(measure, other[name]) for name, measure in one.items() if name in other}
    return Differences(first, second, both.pop(ACCURACY), both, disagreements)


def _difference(first: Ratio, second: Ratio) -> Difference:
    if first.value is None or second.value is None:
        return Difference(None, None)
    return Difference(second.value - first.value, paired_difference(first, second))


def _least_confidence(case: Mapping[str, Any]) -> float:
    return min(max(answer["probabilities"].values()) for answer in case["answers"].values() if answer["label"])
