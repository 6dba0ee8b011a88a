"""The page of `check`: each answer's sentences beside their evidence, marked inside its context."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nli_jax.auditing.detection import metric_rows
from nli_jax.data.logs import LoggedAnswer
from nli_jax.evidence.questions import merged
from nli_jax.evidence.verdicts import NO_CLAIM, SUPPORTED
from nli_jax.report import page
from nli_jax.report.marks import CONTEXT, Segment

_FILTERS = {
    "failed": "not supported",
    "empty": "with no claims",
    "unchecked": "not checked",
    "wrong": "wrong verdicts",
}


class _ShownAnswer(NamedTuple):
    log: LoggedAnswer
    row: Mapping[str, Any]
    filters: list[str]
    """The filters of the page under which it is shown."""


def write_page(
    folder: Path, logs: Sequence[LoggedAnswer], rows: Sequence[Mapping[str, Any]], summary: Mapping[str, Any]
) -> None:
    """Writes report.html, from the logs that were checked, their rows of the result, and its summary."""
    answers = [_ShownAnswer(log, row, _filters_of(log, row)) for log, row in zip(logs, rows, strict=True)]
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


def _filters_of(log: LoggedAnswer, row: Mapping[str, Any]) -> list[str]:
    verdict = row.get("verdict")
    applies = {
        "failed": verdict != SUPPORTED,
        "empty": verdict == NO_CLAIM,
        "unchecked": verdict is None,
        "wrong": verdict is not None and log.supported not in (None, verdict == SUPPORTED),
    }
    return [name for name, holds in applies.items() if holds]


def _marked(context: str, evidence: Sequence[Mapping[str, int]], is_excerpt: bool) -> list[Segment]:
    """Marks the evidence in a context. An excerpt keeps only the text near the evidence."""
    segments, position = [], 0
    for start, end in merged([(span["start"], span["end"]) for span in evidence]):
        segments += [Segment(context[position:start]), Segment(context[start:end], "quoted")]
        position = end
    segments.append(Segment(context[position:]))
    for index in range(0, len(segments), 2) if is_excerpt else ():
        if len(text := segments[index].text) > 2 * CONTEXT:
            after_evidence, before_evidence = text[:CONTEXT].rpartition(" ")[0], text[-CONTEXT:].partition(" ")[2]
            start_kept = after_evidence if index > 0 else ""
            end_kept = before_evidence if index < len(segments) - 1 else ""
            segments[index] = Segment(f"{start_kept} … {end_kept}")
    return [segment for segment in segments if segment.text]
