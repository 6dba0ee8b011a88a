"""Several models on the same pairs. It sets their tallies side by side, and counts nothing itself."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from nli_jax.auditing.comparison import Comparison, Difference, Differences, letter
from nli_jax.auditing.sample import Sample
from nli_jax.auditing.tally import Tally, predicted_labels, sample_and_rules, tally
from nli_jax.base.statistics import Ratio, paired_difference
from nli_jax.data.in_memory import Pairs
from nli_jax.errors import InputError
from nli_jax.logic.library import Rules
from nli_jax.logic.rules import RuleSet
from nli_jax.logic.transforms import Transforms
from nli_jax.scoring.callables import AnyModel, as_scorer
from nli_jax.scoring.scorer import suggest_evidence
from nli_jax.text.labels import NOT_ENTAILMENT, agree


def compare(
    models: Mapping[str, AnyModel] | Sequence[AnyModel],
    pairs: Pairs,
    *,
    rules: Rules = None,
    transforms: Transforms = None,
    bind: Mapping[str, str] | None = None,
) -> Comparison:
    """Audits each model on the same pairs, and gives their paired differences and the pairs on which they disagree.

    Args:
        models: two or more, by name or in a list. Each, like the other arguments, is as for `audit`.

    >>> def always(label):
    ...     return lambda pairs: [{"entailment": 0, "neutral": 0, "contradiction": 0} | {label: 1} for _ in pairs]
    >>> models = {"old": always("neutral"), "new": always("entailment")}
    >>> result = compare(models, [("A dog runs.", "An animal moves.", "entailment")], rules="R1")
    >>> result.differences[0].accuracy  # new - old; one pair proves nothing
    Difference(difference=1.0, ci95=(-1.0, 1.0))
    """
    if isinstance(models, Sequence) and not isinstance(models, str):
        models = {letter(number): model for number, model in enumerate(models)}
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError("a comparison needs two or more models, in a list or in a dict by name")
    return side_by_side(models, *sample_and_rules(pairs, rules, transforms, bind))


def side_by_side(models: Mapping[str, AnyModel], sample: Sample, rules: RuleSet) -> Comparison:
    scorers = {str(name): as_scorer(model, sample.first_pair) for name, model in models.items()}
    suggest_evidence(sample.some_premises, *scorers.values())
    # Three classes are a harder test than two, so where models differ in that, all take the easier.
    two_classes = len({len(scorer.labels) for scorer in scorers.values()}) > 1
    gold = list(map(_in_two_classes, sample.labels)) if two_classes else None
    tallies = {name: tally(scorer, sample, rules, gold) for name, scorer in scorers.items()}
    said = {name: predicted_labels(scorer.labels, tallies[name].answers) for name, scorer in scorers.items()}

    differences, disputed = [], set()
    for first, second in combinations(tallies, 2):
        both = enumerate(zip(said[first], said[second], strict=True))
        rows = [row for row, (one, other) in both if one and other and not agree(one, other)]
        disputed.update(rows)
        differences.append(_differences(first, second, tallies, len(rows)))

    def case(row: int) -> dict[str, Any]:
        ((premise, hypothesis),), answers = sample.text_pairs(sample.given[[row]]), {}
        for name, scorer in scorers.items():
            probabilities = dict(zip(scorer.labels, tallies[name].answers[row].tolist(), strict=True))
            answers[name] = {"label": said[name][row], "probabilities": probabilities}
            answers[name] |= scorer.notes((premise, hypothesis))
        return {"premise": premise, "hypothesis": hypothesis, "label": sample.labels[row], "answers": answers}

    return Comparison(
        pairs=len(sample.given),
        models={name: counted.audit for name, counted in tallies.items()},
        differences=tuple(differences),
        disagreements=tuple(sorted(map(case, sorted(disputed)), key=_least_confidence, reverse=True)),
        two_classes=two_classes,
    )


def _in_two_classes(label: str | None) -> str | None:
    return label if label in (None, "entailment") else NOT_ENTAILMENT


def _differences(first: str, second: str, tallies: Mapping[str, Tally], disagreements: int) -> Differences:
    one, other = tallies[first], tallies[second]
    rules = {name: _difference(rate, other.rates[name]) for name, rate in one.rates.items() if name in other.rates}
    return Differences(first, second, _difference(one.accuracy, other.accuracy), rules, disagreements)


def _difference(first: Ratio, second: Ratio) -> Difference:
    if first.value is None or second.value is None:
        return Difference(None, None)
    return Difference(second.value - first.value, paired_difference(first, second))


def _least_confidence(case: Mapping[str, Any]) -> float:
    return min(max(answer["probabilities"].values()) for answer in case["answers"].values() if answer["label"])
