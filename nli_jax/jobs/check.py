"""Which sentences of generated answers the retrieved text supports."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nli_jax.auditing.detection import figure_rows, labelled, measured, worst_errors
from nli_jax.auditing.gate import AnswerGate
from nli_jax.auditing.result import Check
from nli_jax.base.figures import printable, table
from nli_jax.base.folders import write_json, write_json_lines
from nli_jax.base.record import Recorded
from nli_jax.checkpoints.contents import CALIBRATION
from nli_jax.data.in_memory import Pairs
from nli_jax.data.logs import Log, as_logs
from nli_jax.errors import InputError
from nli_jax.evidence.calibration import Calibration, Example, read_calibration, threshold_for
from nli_jax.evidence.checker import NO_CLAIM, SUPPORTED, Checker, Readings, claims_of, shown, weighed
from nli_jax.jobs.inputs import GivenModel, described, joined, opened, resumable
from nli_jax.jobs.output import out_folder
from nli_jax.jobs.score import Scores
from nli_jax.report import page
from nli_jax.scoring.callables import as_scorer
from nli_jax.settings.base import job
from nli_jax.settings.measuring import CheckSettings

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
LEAST_TO_FIT = 10
"""Supported answers, and unsupported ones."""
_SUMMARY, _ROWS = "check.json", "checked.jsonl"
_ERRORS_SHOWN = 3


class Checked(Scores):
    """A list with a dict for each answer. `summary` has the counts, the figures against labels, and the settings."""

    summary: dict[str, Any]
    checks: tuple[Check, ...] = ()
    """The gates' verdicts."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def describe(self) -> str:
        """The summary, in words."""
        counts = "answers: {answers:,}, of which unsupported: {unsupported:,}, and not checked: {errors:,}"
        lines, levels = [counts.format_map(self.summary)], self.summary["labels"]
        lines += [table(figure_rows(levels))] if levels else []
        for kind in ("miss", "false alarm"):
            for each in [each for each in self.summary["worst"] if each["kind"] == kind][:_ERRORS_SHOWN]:
                lines.append(f"{kind} at {each['probability']:.2f}, row {each['row']}: {printable(each['text'][:100])}")
        return "\n".join(lines)


@job
@resumable
def check(model: GivenModel, logs: Pairs, *, settings: CheckSettings) -> Checked:
    """Gives each sentence of each answer a verdict, its probability of being supported, and its evidence.

    A row that cannot be checked has an "error" instead. Threads may share a loaded model.

    Args:
        model: as for `audit`.
        logs: dicts with `contexts` and `answer`, under those names or ragas's or deepeval's; a DataFrame; or a
            file's path. A context is a text, a JSON record or a LangChain document.

    >>> def model(pairs):
    ...     return [{"entailment": h in p, "not_entailment": h not in p} for p, h in pairs]
    >>> contexts = ["The bridge opened in 1932.", "Tolls ended in 2005."]
    >>> (result,) = check(model, [{"contexts": contexts, "answer": "Sure! Tolls ended in 2005 [2]. It cost $9."}])
    >>> result["supported"], [sentence["verdict"] for sentence in result["sentences"]]
    (False, ['no_claim', 'supported', 'unsupported'])
    >>> result["sentences"][1]["evidence"]
    [{'context': 1, 'start': 0, 'end': 20}]
    """
    gate, stored = AnswerGate(settings), read_calibration(settings.calibration) if settings.calibration else None
    names = [_SUMMARY, _ROWS, page.FILE, *[CALIBRATION] * settings.fits]
    with out_folder(settings, names, [model, logs]) as folder:
        given = as_logs(logs, settings)
        _check_labels(given, settings)
        first = next((shown(pair.texts) for pair in claims_of(given)), ("It rains.", "It is wet."))
        scorer = joined(as_scorer(opened(model, settings), first), first)
        checker = Checker(scorer, stored)
        if stored and stored.fitted.get("model") not in (None, scorer.origin.get("model")):
            log.warning("%s was fitted with another model, %s", settings.calibration, stored.fitted.get("model"))
        if settings.warm_up:
            scorer.warm_up()
        found = checker.read([each.texts for each in given if not each.error])
        readings, made = [each.error or next(found) for each in given], described(settings, None, scorer, data=logs)
        calibration = _fitted(checker.calibration, given, readings, made) if settings.fits else checker.calibration
        result = Checked(_row(each, own, calibration) for each, own in zip(given, readings, strict=True))
        result.checks = gate.checks([each.supported for each in given], [row.get("supported") for row in result])
        result.summary = Recorded(settings=made).record(FORMAT_VERSION) | _summary(result, given, calibration)
        if folder:
            _write(result, given, folder)
            if settings.fits:
                write_json(folder / CALIBRATION, calibration.model_dump())
    return result


def _row(given: Log, readings: Readings | str, calibration: Calibration) -> dict[str, Any]:
    if isinstance(readings, str):
        return {"id": given.id, "error": readings}
    sentences: list[dict[str, Any]] = []
    for (start, end), reading in readings:
        verdict, probability = weighed(reading, calibration)
        evidence = [given.located(span) for span in reading.spans] if reading else []
        sentences.append(
            {"start": start, "end": end, "verdict": verdict, "probability": probability, "evidence": evidence}
        )
    claims = [each for each in sentences if each["verdict"] != NO_CLAIM]
    return {
        "id": given.id,
        "supported": all(each["verdict"] == SUPPORTED for each in claims),
        "probability": min((each["probability"] for each in claims), default=1.0),
        "sentences": sentences,
    }


def _check_labels(logs: Sequence[Log], settings: CheckSettings) -> None:
    labels = [each.supported for each in logs if not each.error]
    if settings.min_accuracy is not None and set(labels) <= {None}:
        raise InputError("`min_accuracy` needs labels, and no answer has one; see `label_column`")
    if settings.fits and min(counts := [labels.count(True), labels.count(False)]) < LEAST_TO_FIT:
        raise InputError(
            f"fitting needs {LEAST_TO_FIT} answers labelled supported and as many unsupported; there are {counts[0]} "
            f"and {counts[1]}"
        )


def _fitted(
    start: Calibration, logs: Sequence[Log], readings: Sequence[Readings | str], made: dict[str, Any]
) -> Calibration:
    """The weights from the finest labels that each answer has, and the threshold from whole answers."""
    examples = []
    for given, own in zip(logs, readings, strict=True):
        claims = [] if isinstance(own, str) else [(span, reading.signals) for span, reading in own if reading]
        if given.spans is not None:
            examples += [Example([signals], bool(given.supports(span))) for span, signals in claims]
        elif claims and given.supported is not None:
            examples.append(Example([signals for _, signals in claims], given.supported))
    if len({each.supported for each in examples}) < 2:
        raise InputError(
            "fitting needs supported and unsupported claims, and too few labelled answers could be checked"
        )
    fitted = start.refitted(examples)
    cases = labelled(logs, [_row(given, own, fitted) for given, own in zip(logs, readings, strict=True)])["answers"]
    supported, probabilities = np.array([c.supported for c in cases]), np.array([c.probability for c in cases])
    threshold = threshold_for(supported, probabilities, made["for_precision"], made["for_recall"])
    log.warning("the figures are of the answers that were just fitted to; measure on others with `calibration`")
    about = {name: made.get(name) for name in ("model", "data", "for_precision", "for_recall")}
    return fitted.model_copy(update={"threshold": threshold, "fitted": about | {"answers": len(cases)}})


def _summary(result: Checked, logs: Sequence[Log], calibration: Calibration) -> dict[str, Any]:
    cases = labelled(logs, result)
    return {
        "answers": len(result),
        "unsupported": sum(row.get("supported") is False for row in result),
        "errors": sum("error" in row for row in result),
        "labels": {level: measured(own) for level, own in cases.items()},
        "worst": worst_errors(cases.get("sentences") or cases.get("answers", []), logs),
        "checks": [vars(check) for check in result.checks],
        "calibration": calibration.model_dump(),
    }


def _write(result: Checked, logs: Sequence[Log], folder: Path) -> None:
    summary = result.summary
    write_json(folder / _SUMMARY, summary)
    write_json_lines(folder / _ROWS, result)
    facts = page.facts(summary["settings"]) | {"Threshold": f"{summary['calibration']['threshold']:.2f}"}
    figures = figure_rows(summary["labels"]) if summary["labels"] else []
    answers = list(zip(logs, result, strict=True))
    page.render("answers.html", folder / page.FILE, facts=facts, summary=summary, figures=figures, answers=answers)
