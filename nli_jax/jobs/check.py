"""The job `check`, which finds the sentences of generated answers that their retrieved contexts do not support."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from nli_jax.auditing.answer_gate import FORMAT_VERSION, AnswerGate, outcome_of
from nli_jax.auditing.detection import detection_metrics, labelled_verdicts, metric_rows, worst_errors
from nli_jax.auditing.result import GateCheck
from nli_jax.base.folders import write_json, write_json_lines
from nli_jax.base.formatting import printable, table
from nli_jax.base.record import Recorded
from nli_jax.checkpoints.contents import CALIBRATION
from nli_jax.data.in_memory import Pairs
from nli_jax.data.logs import LoggedAnswer, as_logs
from nli_jax.errors import InputError
from nli_jax.evidence.calibration import (
    Calibration,
    LabelledClaims,
    calibration_of,
    read_calibration,
    threshold_for,
    to_refit,
)
from nli_jax.evidence.checker import Assessments, Checker, claims_of, first_checker_query, verdict_of
from nli_jax.evidence.verdicts import CONTRADICTED, NO_CLAIM, SUPPORTED, UNSUPPORTED, answer_verdict
from nli_jax.jobs.inputs import ModelArgument, join_job, open_model, resumable, settings_record
from nli_jax.jobs.output import out_folder
from nli_jax.jobs.score import Scores
from nli_jax.report import page
from nli_jax.report.answers import write_page
from nli_jax.runtime.precision import AUTO, for_training
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.scorer import Scorer
from nli_jax.settings.base import job
from nli_jax.settings.measuring import DEFAULT_CHECKER, CheckSettings

log = logging.getLogger(__name__)

MIN_TO_FIT = 10
"""A calibration is fitted only on at least this many supported answers, and as many unsupported ones."""
_SUMMARY, _ROWS = "check.json", "checked.jsonl"
_ERRORS_SHOWN = 3


class Checked(Scores):
    """The result of `check`: a list with a dict for each answer."""

    summary: dict[str, Any]
    """The counts of verdicts, the metrics against any labels, and the settings."""
    checks: tuple[GateCheck, ...] = ()
    """The gates' verdicts."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def describe(self) -> str:
        """Returns the summary as text."""
        counts = "answers: {answers:,}; unsupported: {unsupported:,}; no claim: {no_claim:,}; not checked: {errors:,}"
        lines, levels = [counts.format_map(self.summary)], self.summary["labels"]
        lines += [table(metric_rows(levels))] if levels else []
        for kind in ("miss", "false alarm"):
            for error in [entry for entry in self.summary["worst"] if entry["kind"] == kind][:_ERRORS_SHOWN]:
                lines.append(
                    f"{kind} at {error['probability']:.2f}, row {error['row']}: {printable(error['text'][:100])}"
                )
        return "\n".join(lines)


@job
@resumable
def check(model: ModelArgument | Pairs | None = None, logs: Pairs | None = None, *, settings: CheckSettings) -> Checked:
    """Gives each answer, and each of its sentences, a verdict, a probability of being supported, and its evidence.

    A row that cannot be checked has an "error" instead. Threads may share a loaded model.

    Args:
        model: as for `audit`. It may be left out, as in `check(logs)`, for MoritzLaurer/deberta-v3-base-zeroshot-v2.0.
        logs: dicts with `contexts`, `answer` and perhaps `question`, under those names or those of ragas, deepeval,
            LangChain or LlamaIndex; a DataFrame; or a file's path. A context is a text, a JSON record or a document.

    Returns:
        A dict for each row. Its `verdict` is supported, unsupported, contradicted or no_claim.

    >>> def model(pairs):
    ...     return [{"entailment": h in p, "not_entailment": h not in p} for p, h in pairs]
    >>> contexts = ["The bridge opened in 1932.", "Tolls ended in 2005."]
    >>> (result,) = check(model, [{"contexts": contexts, "answer": "Sure! Tolls ended in 2005 [2]. It cost $9."}])
    >>> result["verdict"], [sentence["verdict"] for sentence in result["sentences"]]
    ('unsupported', ['no_claim', 'supported', 'unsupported'])
    >>> result["sentences"][1]["evidence"]
    [{'context': 1, 'start': 0, 'end': 20}]
    """
    if logs is None:  # the call was `check(logs)`
        return _check(DEFAULT_CHECKER, cast("Pairs | None", model), settings)
    return _check(DEFAULT_CHECKER if model is None else cast(ModelArgument, model), logs, settings)


def _check(model: ModelArgument, data: Pairs | None, settings: CheckSettings) -> Checked:
    if data is None:
        raise InputError("there are no answers to check; give a file, or a list of dicts with contexts and answer")
    if model == DEFAULT_CHECKER and settings.backend == "jax" and not settings.precision:
        settings = settings.changed({"precision": for_training(AUTO, True)})  # bfloat16 where that is faster
    gate, stored = AnswerGate(settings), read_calibration(settings.calibration) if settings.calibration else None
    names = [_SUMMARY, _ROWS, page.FILE]
    if settings.fits:
        names.append(CALIBRATION)
    with out_folder(settings, names, [model, data]) as folder:
        logs = as_logs(data, settings)
        _check_labels(logs, settings)
        first = next((first_checker_query(pair.texts) for pair in claims_of(logs)), ("It rains.", "It is wet."))
        scorer = join_job(as_scorer(open_model(model, settings), first), first)
        calibration = _starting_calibration(stored, scorer, settings)
        if settings.warm_up:
            scorer.warm_up()
        readable = [row for row in logs if not row.error]
        checker = Checker(scorer, calibration, settings.languages)
        results = checker.read([row.texts for row in readable], [row.question for row in readable])
        assessed, record = (
            [row.error or next(results) for row in logs],
            settings_record(settings, None, scorer, data=data),
        )
        calibration = _fitted(calibration, logs, assessed, record) if settings.fits else calibration
        result = Checked(_row(*pair, calibration) for pair in zip(logs, assessed, strict=True))
        outcomes = [*map(outcome_of, logs, result)]
        result.checks = gate.checks(outcomes)
        result.summary = Recorded(settings=record).record(FORMAT_VERSION) | _summary(result, logs, calibration)
        result.summary["outcomes"] = [*map(list, outcomes)]
        if folder:
            _write(result, logs, folder)
            if settings.fits:
                write_json(folder / CALIBRATION, calibration.model_dump())
    return result


def _starting_calibration(stored: Calibration | None, scorer: Scorer, settings: CheckSettings) -> Calibration:
    if stored and stored.fitted.get("model") not in (None, scorer.origin.get("model")):
        log.warning("%s was fitted with another model, %s", settings.calibration, stored.fitted.get("model"))
    calibration = stored or calibration_of(scorer.origin)
    calibration = to_refit(calibration, scorer.origin) if settings.fits else calibration
    if settings.context_words is None:
        return calibration
    if calibration.version == 1:
        raise InputError("a calibration of version 1 takes no `context_words`; fit a new one with `for_precision`")
    return calibration.model_copy(update={"context_words": settings.context_words})


def _row(answer: LoggedAnswer, assessments: Assessments | str, calibration: Calibration) -> dict[str, Any]:
    if isinstance(assessments, str):
        return {"id": answer.id, "error": assessments}
    sentences: list[dict[str, Any]] = []
    for (start, end), assessment in assessments:
        verdict, probability = verdict_of(assessment, calibration)
        evidence = [answer.located(span) for span in assessment.evidence] if assessment else []
        sentence = {"start": start, "end": end, "verdict": verdict, "probability": probability, "evidence": evidence}
        sentences.append(sentence | ({"reason": assessment.veto} if assessment and assessment.veto else {}))
    verdict = answer_verdict(sentence["verdict"] for sentence in sentences)
    return {
        "id": answer.id,
        "verdict": verdict,
        "supported": verdict == SUPPORTED,
        "probability": min((s["probability"] for s in sentences if s["verdict"] != NO_CLAIM), default=None),
        "sentences": sentences,
    }


def _check_labels(logs: Sequence[LoggedAnswer], settings: CheckSettings) -> None:
    labels = [answer.supported for answer in logs if not answer.error]
    if settings.min_accuracy is not None and set(labels) <= {None}:
        raise InputError("`min_accuracy` needs labels, and no answer has one; see `label_column`")
    if settings.fits and min(counts := [labels.count(True), labels.count(False)]) < MIN_TO_FIT:
        raise InputError(
            f"fitting needs {MIN_TO_FIT} answers labelled supported and as many unsupported; there are {counts[0]} "
            f"and {counts[1]}"
        )


def _fitted(
    start: Calibration, logs: Sequence[LoggedAnswer], assessed: Sequence[Assessments | str], record: dict[str, Any]
) -> Calibration:
    """Fits the weights on the finest labels that each answer has, and the threshold on whole answers."""
    examples = []
    for answer, assessments in zip(logs, assessed, strict=True):
        claims = (
            [] if isinstance(assessments, str) else [(span, claim.features) for span, claim in assessments if claim]
        )
        if answer.spans is not None:
            examples += [LabelledClaims([features], bool(answer.supports(span))) for span, features in claims]
        elif claims and answer.supported is not None:
            examples.append(LabelledClaims([features for _, features in claims], answer.supported))
    if len({example.supported for example in examples}) < 2:
        raise InputError(
            "fitting needs supported and unsupported claims, and too few labelled answers could be checked"
        )
    fitted = start.refitted(examples)
    cases = labelled_verdicts(
        logs, [_row(answer, assessments, fitted) for answer, assessments in zip(logs, assessed, strict=True)]
    )["answers"]
    supported, probabilities = np.array([c.supported for c in cases]), np.array([c.probability for c in cases])
    threshold = threshold_for(supported, probabilities, record["for_precision"], record["for_recall"])
    log.warning("these metrics are on the answers that were just fitted to; measure on others with `calibration`")
    about = {name: record.get(name) for name in ("model", "data", "for_precision", "for_recall")}
    return fitted.model_copy(update={"threshold": threshold, "fitted": about | {"answers": len(cases)}})


def _summary(result: Checked, logs: Sequence[LoggedAnswer], calibration: Calibration) -> dict[str, Any]:
    cases, verdicts = labelled_verdicts(logs, result), Counter(row.get("verdict") for row in result)
    return {
        "answers": len(result),
        "unsupported": verdicts[UNSUPPORTED] + verdicts[CONTRADICTED],
        "contradicted": verdicts[CONTRADICTED],
        "no_claim": verdicts[NO_CLAIM],
        "errors": verdicts[None],
        "labels": {level: detection_metrics(of_level) for level, of_level in cases.items()},
        "worst": worst_errors(cases.get("sentences") or cases.get("answers", []), logs),
        "checks": [vars(check) for check in result.checks],
        "calibration": calibration.model_dump(),
    }


def _write(result: Checked, logs: Sequence[LoggedAnswer], folder: Path) -> None:
    summary = result.summary
    write_json(folder / _SUMMARY, summary)
    write_json_lines(folder / _ROWS, result)
    write_page(folder, logs, result, summary)
