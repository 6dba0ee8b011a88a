"""The jobs `audit`, which counts a model's violations of each rule, and `needed_pairs`."""

from dataclasses import replace

from nli_jax.auditing.gate import Gate
from nli_jax.auditing.result import Audit
from nli_jax.auditing.tally import tally
from nli_jax.base.folders import write_json, write_json_lines
from nli_jax.data.in_memory import Pairs
from nli_jax.data.sources import MODEL_LABELLED
from nli_jax.jobs.inputs import (
    ModelArgument,
    build_scorer,
    check_evidence,
    logged_rows,
    model_labels_getter,
    naming_model_labels,
    read_audit_data,
    resumable,
    rules_of,
    settings_record,
)
from nli_jax.jobs.output import out_folder
from nli_jax.jobs.spreading import over_hosts
from nli_jax.report import page
from nli_jax.scoring.scorer import suggest_evidence
from nli_jax.scoring.violation import Violation
from nli_jax.settings.base import job
from nli_jax.settings.measuring import AuditSettings, PairsSettings
from nli_jax.text.contexts import PairInContext

_SUMMARY, _VIOLATIONS = "audit.json", "all_violations.jsonl"


@job
@over_hosts
@resumable
def audit(model: ModelArgument, pairs: Pairs = MODEL_LABELLED, *, settings: AuditSettings) -> Audit:
    """Counts how often a model violates each rule, and measures its accuracy on the pairs that have labels.

    Args:
        model: a name for `load`, a loaded model, `Predictions`, or a function from a list of (premise, hypothesis) to
            their probabilities by label.
        pairs: tuples of (premise, hypothesis) with an optional label, dicts, `Pair`s, a DataFrame or a file's path. A
            dict may instead have a tuple of `sentences`, or a `group`, which is a list of sentences or the name of the
            group of its `sentence`.

    Returns:
        The accuracy, and for each rule the counts, the violation rate and the worst violations.

    >>> def model(pairs):  # whatever says "not" contradicts every premise
    ...     return [{"entailment": 0, "neutral": "not" not in h, "contradiction": "not" in h} for _, h in pairs]
    >>> result = audit(model, [("It rains.", "It does not rain.", "contradiction")], rules=["R2", "R3"])
    >>> result.accuracy, result.rules["R2"].rate, result.rules["R3"].rate
    (1.0, 1.0, None)
    >>> shouting = {"rules": "loud: con(P, H) -> con(P, shout(H))", "transforms": {"shout": str.upper}}
    >>> audit(model, [("It rains.", "It does not rain.")], **shouting).rules["loud"].violations
    1
    """
    check_evidence(settings, [model])
    rules = rules_of(settings)
    gate = Gate(settings, rules)
    with out_folder(settings, [_SUMMARY, _VIOLATIONS, page.FILE], [model, pairs]) as folder:
        with naming_model_labels(rules.label_set, model_labels_getter(model, settings)):
            sample = read_audit_data(pairs, settings, rules)
        scorer = build_scorer(model, settings, rules, sample.first_pair, sample.sets)
        gate.check_usable(sample, scorer.labels)
        suggest_evidence(sample.some_premises, scorer)
        violations: list[Violation] = []
        counted = tally(scorer, sample, rules, on_violation=violations.append if folder else None)
        record = settings_record(settings, rules, scorer, data=pairs)
        result = replace(counted.audit, checks=gate.checks(counted), settings=record)
        if folder:
            write_json(folder / _SUMMARY, result.to_dict())
            row_of = logged_rows(sample.sets)
            write_json_lines(folder / _VIOLATIONS, (row_of(case) | case.to_dict() for case in violations))
            report = page.Page("Audit", page.facts(record), rules, {"": result}, cases={"Violations": result.worst})
            replace(report, checks=result.checks, all_cases=_VIOLATIONS, row_of=row_of).write(folder)
    return result


@job
def needed_pairs(pairs: Pairs = MODEL_LABELLED, *, settings: PairsSettings) -> list[PairInContext]:
    """Lists the pairs that an audit would score, so that they can be scored elsewhere for `Predictions`.

    Args:
        pairs: the data, as for `audit`.

    Returns:
        The distinct (premise, hypothesis) tuples. Each also has the attribute `context`.

    >>> needed_pairs([("It rains.", "It is dry.")], rules="R2")
    [('It rains.', 'It is dry.'), ('It is dry.', 'It rains.')]
    """
    rules = rules_of(settings)
    sample = read_audit_data(pairs, settings, rules)
    return list(map(PairInContext.of, sample.text_pairs(sample.needed(rules))))
