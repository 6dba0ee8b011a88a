"""Measures how well the verdicts of `check` detect the answers and sentences that are labelled unsupported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nli_jax.base.formatting import interval, percent
from nli_jax.base.statistics import Ratio, auc, auc_interval
from nli_jax.data.logs import LoggedAnswer

WORST_KEPT = 10
"""How many misses, and how many false alarms, are listed."""
_METRIC_NAMES = {"precision": "precision", "recall": "recall", "auc": "AUC"}


class LabelledVerdict(NamedTuple):
    """A verdict on a labelled answer or sentence. With no claim, a sentence's probability is 1 and an answer's 0."""

    row: int
    start: int
    end: int
    supported: bool
    flagged: bool
    probability: float


def labelled_verdicts(
    logs: Sequence[LoggedAnswer], rows: Sequence[Mapping[str, Any]]
) -> dict[str, list[LabelledVerdict]]:
    """Collects the verdicts on the labelled "answers", and on the "sentences" of those that have spans."""
    cases: dict[str, list[LabelledVerdict]] = {"answers": [], "sentences": []}
    for index, (log, row) in enumerate(zip(logs, rows, strict=True)):
        if "error" in row or log.supported is None:
            continue
        cases["answers"].append(
            LabelledVerdict(index, 0, len(log.answer), log.supported, not row["supported"], row["probability"] or 0.0)
        )
        for sentence in row["sentences"] if log.spans is not None else ():
            span, probability = (sentence["start"], sentence["end"]), sentence["probability"]
            flagged = sentence["verdict"] in ("unsupported", "contradicted")
            probability = 1.0 if probability is None else probability
            cases["sentences"].append(LabelledVerdict(index, *span, bool(log.supports(span)), flagged, probability))
    return {level: verdicts for level, verdicts in cases.items() if verdicts}


def detection_metrics(cases: Sequence[LabelledVerdict]) -> dict[str, Any]:
    """Computes precision, recall, AUC and F1. The intervals treat an answer with its sentences as one draw.

    >>> caught, missed = LabelledVerdict(0, 0, 9, False, True, 0.1), LabelledVerdict(1, 0, 9, False, False, 0.8)
    >>> metrics = detection_metrics([caught, missed, LabelledVerdict(2, 0, 9, True, False, 0.9)])
    >>> metrics["precision"], metrics["recall"], metrics["auc"], metrics["f1_of_flagging_all"]
    (1.0, 0.5, 1.0, 0.8)
    """
    rows, _, _, supported, flagged, probabilities = map(np.array, zip(*cases, strict=True))
    caught, flags, positives = (np.bincount(rows, mask) for mask in (flagged & ~supported, flagged, ~supported))
    metrics: dict[str, Any] = {"count": len(cases), "unsupported": int(positives.sum())}
    for name, ratio in {"precision": Ratio(caught, flags), "recall": Ratio(caught, positives)}.items():
        metrics |= {name: ratio.value, f"{name}_ci95": ratio.ci95}
    return metrics | {
        "auc": auc(supported, probabilities),
        "auc_ci95": auc_interval(supported, probabilities, rows),
        "f1": Ratio(2 * caught, flags + positives).value,
        "f1_of_flagging_all": float(2 * positives.sum() / (len(cases) + positives.sum())),
    }


def worst_errors(cases: Sequence[LabelledVerdict], logs: Sequence[LoggedAnswer]) -> list[dict[str, Any]]:
    """Lists the most confident misses, and then the most confident false alarms."""
    wrong = sorted((case for case in cases if case.flagged == case.supported), key=lambda case: case.probability)
    misses, alarms = [case for case in wrong[::-1] if not case.flagged], [case for case in wrong if case.flagged]
    return [
        {"kind": "false alarm" if case.flagged else "miss", "row": case.row, "id": logs[case.row].id}
        | {"probability": case.probability, "text": logs[case.row].answer[case.start : case.end]}
        for case in (*misses[:WORST_KEPT], *alarms[:WORST_KEPT])
    ]


def metric_rows(levels: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Lays out the metrics as a table, with a column for answers and one for sentences."""
    rows = [["finding the unsupported", *levels]]
    rows.append(
        ["labelled so", *(f"{metrics['unsupported']:,} of {metrics['count']:,}" for metrics in levels.values())]
    )
    for key, name in _METRIC_NAMES.items():
        rows.append(
            [name, *(f"{percent(metrics[key])} ({interval(metrics[key + '_ci95'])})" for metrics in levels.values())]
        )
    for key, name in {"f1": "F1", "f1_of_flagging_all": "F1 of flagging all"}.items():
        rows.append([name, *(percent(metrics[key]) for metrics in levels.values())])
    return rows
