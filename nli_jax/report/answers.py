"""The page of `check`: each answer's sentences beside their evidence, marked inside its context."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nli_jax.auditing.detection import metric_rows
from nli_jax.data.logs import Log
from nli_jax.evidence.questions import merged
from nli_jax.evidence.verdicts import NO_CLAIM, SUPPORTED
from nli_jax.report import page
from nli_jax.report.marks import CONTEXT, Run

_FILTERS = {
    "failed": "not supported",
    "empty": "with no claims",
    "unchecked": "not checked",
    "wrong": "wrong verdicts",
}


class _Answer(NamedTuple):
    log: Log
    row: Mapping[str, Any]
    filters: list[str]
    """Those under which it is shown."""


def write_page(
    folder: Path, logs: Sequence[Log], rows: Sequence[Mapping[str, Any]], summary: Mapping[str, Any]
) -> None:
    """Writes report.html, from the logs that were checked, their rows of the result, and its summary."""
    answers = [_Answer(log, row, _filters_of(log, row)) for log, row in zip(logs, rows, strict=True)]
    counts = {name: sum(name in answer.filters for answer in answers) for name in _FILTERS}
    page.render(
        "answers.html",
        folder / page.FILE,
        facts=page.facts(summary["settings"]),
        summary=summary,
        figures=metric_rows(summary["labels"]) if summary["labels"] else [],
        answers=answers,
        filters={name: f"{_FILTERS[name]} ({count:,})" for name, count in counts.items() if count},
        wrong=counts["wrong"],
        marked=_marked,
    )


def _filters_of(log: Log, row: Mapping[str, Any]) -> list[str]:
    verdict = row.get("verdict")
    applies = {
        "failed": verdict != SUPPORTED,
        "empty": verdict == NO_CLAIM,
        "unchecked": verdict is None,
        "wrong": verdict is not None and log.supported not in (None, verdict == SUPPORTED),
    }
    return [name for name, holds in applies.items() if holds]


def _marked(context: str, evidence: Sequence[Mapping[str, int]], is_excerpt: bool) -> list[Run]:
    """A context with its evidence marked. An excerpt keeps only the text that is near the evidence."""
    runs, position = [], 0
    for start, end in merged([(span["start"], span["end"]) for span in evidence]):
        runs += [Run(context[position:start]), Run(context[start:end], "quoted")]
        position = end
    runs.append(Run(context[position:]))
    for at in range(0, len(runs), 2) if is_excerpt else ():
        if len(text := runs[at].text) > 2 * CONTEXT:
            after_evidence, before_evidence = text[:CONTEXT].rpartition(" ")[0], text[-CONTEXT:].partition(" ")[2]
            runs[at] = Run(f"{after_evidence * (at > 0)} … {before_evidence * (at < len(runs) - 1)}")
    return [run for run in runs if run.text]
