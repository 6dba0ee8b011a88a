"""The CI gates of `check`. An answer that could not be checked counts against every gate."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from nli_jax.auditing.gate import TOO_OLD, BaselineCounts, no_worse_than, within_limit
from nli_jax.auditing.result import GateCheck
from nli_jax.base.formatting import percent
from nli_jax.base.statistics import Ratio
from nli_jax.checkpoints import migrations
from nli_jax.checkpoints.manifest import read_manifest
from nli_jax.data.logs import LoggedAnswer
from nli_jax.errors import InputError
from nli_jax.evidence.verdicts import NO_CLAIM, SUPPORTED
from nli_jax.settings.measuring import CheckSettings

FORMAT_VERSION = 2
"""The version of check.json. Version 1 has no `outcomes`, and counted an answer with no claims as supported."""
_OTHER_ROWS = "the rows do not have the baseline's ids or questions, which a paired test needs to call that chance"


class Outcome(NamedTuple):
    """What check.json keeps of each row, so that a later check can be paired with it."""

    id_checksum: str
    question_checksum: str
    verdict: str | None
    """None if the row could not be checked."""
    label: bool | None


class _Measure(NamedTuple):
    name: str
    is_trial: Callable[[Outcome], bool]
    is_hit: Callable[[Outcome], bool]
    higher_is_worse: bool = False

    def of(self, outcomes: Sequence[Outcome]) -> Ratio:
        trials = np.array([self.is_trial(outcome) for outcome in outcomes], float)
        return Ratio(trials * [self.is_hit(outcome) for outcome in outcomes], trials)


class _Baseline(NamedTuple):
    outcomes: list[Outcome]
    has_rows: bool
    """False if the outcomes were rebuilt from totals, so that they cannot be paired with rows."""


def _is_right(outcome: Outcome) -> bool:
    return outcome.verdict is not None and outcome.label == (outcome.verdict == SUPPORTED)


_NOT_SUPPORTED = _Measure("the share of answers not supported", lambda _: True, lambda o: o.verdict != SUPPORTED, True)
_UNSUPPORTED = _Measure(
    "the share of unsupported or unchecked answers",
    lambda _: True,
    lambda o: o.verdict not in (SUPPORTED, NO_CLAIM),
    True,
)
_NO_CLAIM = _Measure("the share of answers with no claims", lambda _: True, lambda o: o.verdict == NO_CLAIM, True)
_ACCURACY = _Measure("accuracy", lambda o: o.label is not None, _is_right)
_RECALL = _Measure("recall of the answers labelled unsupported", lambda o: o.label is False, _is_right)
_SPECIFICITY = _Measure("the pass rate of the answers labelled supported", lambda o: o.label is True, _is_right)


def outcome_of(log: LoggedAnswer, row: Mapping[str, Any]) -> Outcome:
    """Gives the outcome of a log, from its row of `check`'s result."""
    names = ("" if log.id is None else str(log.id), log.question)
    id_checksum, question_checksum = (f"{zlib.crc32(name.encode(errors='replace')):x}" for name in names)
    return Outcome(id_checksum, question_checksum, row.get("verdict"), log.supported)


class AnswerGate:
    """The gates of `check`. Unless `no_claim` has a limit of its own, answers with no claims count as unsupported."""

    def __init__(self, settings: CheckSettings) -> None:
        if unknown := settings.fail_above.keys() - {"unsupported", NO_CLAIM}:
            raise InputError(f"`fail_above` names {min(unknown)!r}; expected unsupported or no_claim")
        limits = {
            _UNSUPPORTED if NO_CLAIM in settings.fail_above else _NOT_SUPPORTED: settings.fail_above.get("unsupported"),
            _NO_CLAIM: settings.fail_above.get(NO_CLAIM),
            _ACCURACY: settings.min_accuracy,
        }
        self._limits = {measure: limit for measure, limit in limits.items() if limit is not None}
        self._baseline = _read_baseline(settings.baseline) if settings.baseline else None

    def checks(self, outcomes: Sequence[Outcome]) -> tuple[GateCheck, ...]:
        """Gives a verdict for each limit, and for each measure that the baseline has."""
        if not outcomes:
            return (GateCheck(False, "there are no answers"),) if self._limits or self._baseline else ()
        checks = []
        for measure, limit in self._limits.items():
            now = measure.of(outcomes)
            cases = int(now.trials.sum())
            checks.append(within_limit(_stated(measure, now), now.value or 0, cases, limit, measure.higher_is_worse))
        return (*checks, *(_against(self._baseline, outcomes) if self._baseline else ()))


def _stated(measure: _Measure, ratio: Ratio) -> str:
    return f"{measure.name} is {percent(ratio.value)} ({ratio.hits.sum():,.0f} of {ratio.trials.sum():,.0f})"


def _against(baseline: _Baseline, outcomes: Sequence[Outcome]) -> Iterator[GateCheck]:
    paired = _paired(baseline.outcomes, outcomes) if baseline.has_rows else None
    earlier, current = paired or (baseline.outcomes, outcomes)
    for measure in (_NOT_SUPPORTED, _RECALL, _SPECIFICITY):
        before, now = measure.of(earlier), measure.of(current)
        if before.trials.any() and now.trials.any():
            counts = BaselineCounts(int(before.hits.sum()), int(before.trials.sum()), before if paired else None)
            why_unpaired = _OTHER_ROWS if baseline.has_rows else TOO_OLD
            passed, finding = no_worse_than(counts, now, measure.higher_is_worse, why_unpaired)
            against = f"against the baseline's {counts.hits:,} of {counts.trials:,}"
            yield GateCheck(passed, f"{_stated(measure, now)}, {against}: {finding}")


def _paired(earlier: Sequence[Outcome], current: Sequence[Outcome]) -> tuple[list[Outcome], list[Outcome]] | None:
    """Lines the rows up by id and question, or else by either alone. Rows that those do not tell apart go in order."""
    for names in (("id_checksum", "question_checksum"), ("question_checksum",), ("id_checksum",)):
        key = attrgetter(*names)
        first, second = sorted(earlier, key=key), sorted(current, key=key)
        keys = [*map(key, first)]
        if keys == [*map(key, second)] and (len(names) == 2 or len(set(keys)) > 1):
            return first, second
    return None


def _read_baseline(path: Path) -> _Baseline:
    stored = read_manifest(path, FORMAT_VERSION)
    try:
        if "outcomes" in stored:
            baseline = _Baseline(TypeAdapter(list[Outcome]).validate_python(stored["outcomes"]), True)
        else:
            baseline = _Baseline([Outcome("", "", *outcome) for outcome in migrations.check_outcomes(stored)], False)
    except (KeyError, TypeError, ValidationError):
        baseline = _Baseline([], False)
    if not baseline.outcomes:
        raise InputError(f"{path}: the `baseline` must be the check.json of some answers")
    return baseline
