"""The job `compare`, which audits several models on the same pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from nli_jax.auditing.comparison import Comparison, Difference, Differences, letter
from nli_jax.auditing.sample import AuditData
from nli_jax.auditing.tally import ACCURACY, Tally, predicted_labels, tally
from nli_jax.base.folders import write_json
from nli_jax.base.statistics import Ratio, paired_difference
from nli_jax.data.in_memory import Pairs
from nli_jax.data.sources import MODEL_LABELLED
from nli_jax.errors import InputError
from nli_jax.jobs.inputs import (
    ModelArgument,
    build_scorer,
    check_evidence,
    is_named,
    logged_rows,
    model_labels_getter,
    naming_model_labels,
    read_audit_data,
    resumable,
    rules_of,
    settings_record,
)
from nli_jax.jobs.output import out_folder
from nli_jax.logic.rules import RuleSet
from nli_jax.report import page
from nli_jax.scoring.scorer import Predictions, Scorer, suggest_evidence
from nli_jax.settings.base import job
from nli_jax.settings.measuring import CompareSettings
from nli_jax.text.contexts import pair_fields
from nli_jax.text.labels import NOT_ENTAILMENT, agree

_SUMMARY = "comparison.json"


@job
@resumable
def compare(
    models: Mapping[str, ModelArgument] | Sequence[ModelArgument],
    pairs: Pairs = MODEL_LABELLED,
    *,
    settings: CompareSettings,
) -> Comparison:
    """Audits several models on the same pairs, and compares them with paired confidence intervals.

    Args:
        models: two or more models, in a list or in a dict by name. Each is given as for `audit`.
        pairs: the data, as for `audit`.

    Returns:
        Each model's audit, the differences between every two models, and the pairs on which they disagree.

    >>> def always(label):
    ...     return lambda pairs: [{"entailment": 0, "neutral": 0, "contradiction": 0} | {label: 1} for _ in pairs]
    >>> models = {"old": always("neutral"), "new": always("entailment")}
    >>> result = compare(models, [("A dog runs.", "An animal moves.", "entailment")], rules="R1")
    >>> result.differences[0].accuracy  # new - old; one pair proves nothing
    Difference(difference=1.0, ci95=(-1.0, 1.0))
    """
    named, rules = _by_name(models), rules_of(settings)
    check_evidence(settings, named.values())
    with out_folder(settings, [_SUMMARY, page.FILE], [*named.values(), pairs]) as folder:
        with naming_model_labels(rules.label_set, model_labels_getter(next(iter(named.values())), settings)):
            sample = read_audit_data(pairs, settings, rules)
        scorers = {
            name: build_scorer(model, settings, rules, sample.first_pair, sample.sets) for name, model in named.items()
        }
        suggest_evidence(sample.some_premises, *scorers.values())
        result, record = compare_scorers(scorers, sample, rules), settings_record(settings, rules, data=pairs)
        audits = {
            name: replace(audit, settings={**record, **scorers[name].origin}) for name, audit in result.models.items()
        }
        result = replace(result, models=audits, settings=record)
        if folder:
            write_json(folder / _SUMMARY, result.to_dict())
            lettered = {result.letters[name]: audit for name, audit in audits.items()}
            facts = {short: name for name, short in result.letters.items()} | page.facts(record)
            facts |= {"Decoding": "consistent"} if settings.consistent else {}
            cases = {f"Violations by {short}": audit.worst for short, audit in lettered.items()}
            report = page.Page("Comparison", facts, rules, lettered, cases=cases, comparison=result)
            replace(report, row_of=logged_rows(sample.sets)).write(folder)
    return result


def _by_name(models: Mapping[str, ModelArgument] | Sequence[ModelArgument]) -> dict[str, ModelArgument]:
    named = {str(name): model for name, model in models.items()} if isinstance(models, Mapping) else {}
    for number, model in enumerate(models) if isinstance(models, list | tuple) else ():
        name = model.origin["predictions"] if isinstance(model, Predictions) else model if is_named(model) else None
        name = letter(number) if name is None else str(name)
        named[f"{name} ({number + 1})" if name in named else name] = model
    if len(named) < 2 or "" in named:
        raise InputError("a comparison needs two or more models, or files of their predictions")
    return named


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
        return {**pair_fields((premise, hypothesis)), "label": sample.labels[row], "answers": predictions}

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
