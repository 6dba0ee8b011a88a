"""The job `compare`, which audits several models on the same pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nli_jax.auditing.comparison import Comparison, letter
from nli_jax.auditing.differences import compare_scorers
from nli_jax.base.folders import write_json
from nli_jax.data.in_memory import Pairs
from nli_jax.data.sources import MODEL_LABELLED
from nli_jax.errors import InputError
from nli_jax.jobs.inputs import (
    ModelArgument,
    build_scorer,
    check_evidence,
    is_named,
    logged_rows,
    read_audit_data,
    resumable,
    rules_of,
    settings_record,
)
from nli_jax.jobs.output import out_folder
from nli_jax.report import page
from nli_jax.scoring.scorer import Predictions, suggest_evidence
from nli_jax.settings.base import job
from nli_jax.settings.measuring import CompareSettings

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
        sample = read_audit_data(pairs, settings, rules)
        scorers = {name: build_scorer(model, settings, rules, sample.first_pair) for name, model in named.items()}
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
            replace(report, row_of=logged_rows(pairs, settings)).write(folder)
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
