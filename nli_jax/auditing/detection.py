"""How well a check's verdicts find what the labels call unsupported."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nli_jax.base.formatting import interval, percent
from nli_jax.base.statistics import Ratio, auc, auc_interval
from nli_jax.data.logs import Log

WORST_KEPT = 10
"""Of misses, and of false alarms."""
_FIGURES = {"precision": "precision", "recall": "recall", "auc": "AUC"}


class Case(NamedTuple):
    """A labelled answer or sentence. With no claim, a sentence has a probability of one, and an answer of zero."""

    row: int
    start: int
    end: int
    supported: bool
    flagged: bool
    probability: float


def labelled(logs: Sequence[Log], rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Case]]:
    """The "answers" that were checked and have labels, and the "sentences" of those that have spans, if any."""
    cases: dict[str, list[Case]] = {"answers": [], "sentences": []}
    for at, (log, row) in enumerate(zip(logs, rows, strict=True)):
        if "error" in row or log.supported is None:
            continue
        cases["answers"].append(
            Case(at, 0, len(log.answer), log.supported, not row["supported"], row["probability"] or 0.0)
        )
        for each in row["sentences"] if log.spans is not None else ():
            span, probability = (each["start"], each["end"]), each["probability"]
            flagged = each["verdict"] in ("unsupported", "contradicted")
            probability = 1.0 if probability is None else probability
            cases["sentences"].append(Case(at, *span, bool(log.supports(span)), flagged, probability))
    return {level: own for level, own in cases.items() if own}


def measured(cases: Sequence[Case]) -> dict[str, Any]:
    """The intervals take each answer, with all its sentences, as one draw.

    >>> caught, missed = Case(0, 0, 9, False, True, 0.1), Case(1, 0, 9, False, False, 0.8)
    >>> found = measured([caught, missed, Case(2, 0, 9, True, False, 0.9)])
    >>> found["precision"], found["recall"], found["auc"], found["f1_of_flagging_all"]
    (1.0, 0.5, 1.0, 0.8)
    """
    rows, _, _, supported, flagged, probabilities = map(np.array, zip(*cases, strict=True))
    found, flags, faults = (np.bincount(rows, each) for each in (flagged & ~supported, flagged, ~supported))
    figures: dict[str, Any] = {"count": len(cases), "unsupported": int(faults.sum())}
    for name, ratio in {"precision": Ratio(found, flags), "recall": Ratio(found, faults)}.items():
        figures |= {name: ratio.value, f"{name}_ci95": ratio.ci95}
    return figures | {
        "auc": auc(supported, probabilities),
        "auc_ci95": auc_interval(supported, probabilities, rows),
        "f1": Ratio(2 * found, flags + faults).value,
        "f1_of_flagging_all": float(2 * faults.sum() / (len(cases) + faults.sum())),
    }


def worst_errors(cases: Sequence[Case], logs: Sequence[Log]) -> list[dict[str, Any]]:
    """The surest misses, and then the surest false alarms."""
    wrong = sorted((case for case in cases if case.flagged == case.supported), key=lambda case: case.probability)
    misses, alarms = [case for case in wrong[::-1] if not case.flagged], [case for case in wrong if case.flagged]
    return [
        {"kind": "false alarm" if case.flagged else "miss", "row": case.row, "id": logs[case.row].id}
        | {"probability": case.probability, "text": logs[case.row].answer[case.start : case.end]}
        for case in (*misses[:WORST_KEPT], *alarms[:WORST_KEPT])
    ]


def figure_rows(levels: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A table, with a column for each level."""
    rows = [["finding the unsupported", *levels]]
    rows.append(["labelled so", *(f"{each['unsupported']:,} of {each['count']:,}" for each in levels.values())])
    for key, name in _FIGURES.items():
        rows.append([name, *(f"{percent(each[key])} ({interval(each[key + '_ci95'])})" for each in levels.values())])
    for key, name in {"f1": "F1", "f1_of_flagging_all": "F1 of flagging all"}.items():
        rows.append([name, *(percent(each[key]) for each in levels.values())])
    return rows
