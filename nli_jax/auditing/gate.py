"""The CI gates of an audit. A gate never passes for lack of evidence.

A metric with too few cases therefore fails, and a case that a missing prediction leaves open counts against the model.
"""

import json
import logging
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from nli_jax.auditing.result import FORMAT_VERSION, Audit, GateCheck, audit_from
from nli_jax.auditing.sample import AuditData
from nli_jax.auditing.tally import ACCURACY, PooledCounts, Tally
from nli_jax.base.formatting import interval, percent, points
from nli_jax.base.statistics import Interval, Ratio, paired_difference, unpaired_difference, wilson
from nli_jax.data.files import FileName, read_lines
from nli_jax.errors import InputError
from nli_jax.logic.rules import RuleSet
from nli_jax.settings.measuring import Gates

log = logging.getLogger(__name__)


def read_audit(path: FileName) -> Audit:
    text = "".join(read_lines(path))
    try:
        stored = json.loads(text)
        if (version := stored.get("version", 1)) in range(1, FORMAT_VERSION + 1):
            return audit_from(stored)
    except json.JSONDecodeError as error:
        raise InputError.at(path, error.lineno, f"this is not JSON: {error.msg}", error.colno) from None
    except (AttributeError, ValidationError) as error:
        fault = error.errors()[0] if isinstance(error, ValidationError) else {"loc": ["it"], "msg": "is no object"}
        cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        raise InputError(f"{path} is not an audit.json, as an audit writes it ({cause})") from None
    raise InputError(f"{path} has format version {version!r}, and this release reads 1 to {FORMAT_VERSION}")


def check_comparable(baseline: Audit, sample: AuditData, rules: RuleSet, labels: Sequence[str]) -> None:
    """Refuses other data, other labels or a changed rule, and says which rules cannot be compared."""
    if baseline.pairs != len(sample.labels):
        raise _refusal(f"it has {baseline.pairs:,} pairs, and this audit {len(sample.labels):,}")
    if baseline.data_digest is None:
        if baseline.labelled != (labelled := sum(label is not None for label in sample.labels)):
            raise _refusal(f"it has {baseline.labelled:,} labelled pairs, and this audit {labelled:,}")
        log.warning("the baseline does not record its data or rules, so only their counts are checked")
    elif baseline.data_digest != sample.digest:
        raise _refusal("its pairs or their labels are not those of this audit")
    if len(baseline.predicted) != len(labels):
        raise _refusal(f"its model has {len(baseline.predicted)} classes, and this one {len(labels)}")
    if set(baseline.predicted) != set(labels):
        raise _refusal(f"its model has the labels {', '.join(baseline.predicted)}, and this one {', '.join(labels)}")
    formulas = {rule.name: rule.formula for rule in rules.within(labels)}
    for name, formula in formulas.items():
        if _with_numbered_variables(baseline.formulas.get(name, formula)) != _with_numbered_variables(formula):
            raise _refusal(f"its {name} is `{baseline.formulas[name]}`, and this audit's is `{formula}`")
    if baseline.accuracy is None and not formulas.keys() & baseline.rules.keys():
        raise _refusal("it has no accuracy, and none of these rules")
    if new := [name for name in formulas if name not in baseline.rules]:
        log.warning("%s not held to the baseline, which lacks them", ", ".join(new))
    if dropped := [name for name in baseline.rules if name not in formulas]:
        log.warning("%s not held to the baseline, as `rules` leaves them out", ", ".join(dropped))


def check_groundings(baseline: Audit, audit: Audit) -> None:
    """Refuses a baseline in which a rule had other groundings, as when a transformation has changed."""
    for name, counts in audit.rules.items():
        if (earlier := baseline.rules.get(name, counts).groundings) != counts.groundings and not counts.sampled:
            raise _refusal(f"its {name} has {earlier:,} groundings, and this audit's {counts.groundings:,}")
    for name, digest in audit.output_digests.items():
        if baseline.output_digests.get(name, digest) != digest:
            raise _refusal(f"the transformations of its {name} made other texts than they do now")


def _with_numbered_variables(formula: str) -> str:
    """Replaces a formula's variables by numbers, so that renaming them does not count as a change.

    >>> _with_numbered_variables("ent(P, H) -> not ent(pad(P, after=2), H)")
    'ent(0, 1) -> not ent(pad(0, after=2), 1)'
    """
    names: dict[str, int] = {}
    return re.sub(r"(?<=[( ])\w+(?=[,)])", lambda name: str(names.setdefault(name[0], len(names))), formula)


def _refusal(reason: str) -> InputError:
    return InputError(f"that audit cannot be the `baseline`: {reason}; audit the earlier model as you do this one")


MIN_POOLS = 10
"""With cases in fewer pools than this, a significance test would pass almost any change, so counts are compared."""
_SIGNIFICANT = 6
"""The fewest changes, all for the worse, that a sign test can tell from chance."""
TOO_OLD = "this baseline is too old for the paired test that could call that chance; renew it"


class Gate:
    """The limits and the baseline that an audit must meet."""

    def __init__(self, settings: Gates, rules: RuleSet) -> None:
        names = {rule.name.lower(): rule.name for rule in rules}
        self._rules, self._limits = rules, dict[str, float]()
        for name, rate in settings.fail_above.items():
            if name.lower() not in names:
                raise InputError(f"`fail_above` names {name!r}; expected one of {', '.join(names.values())}")
            if self._limits.setdefault(names[name.lower()], rate) != rate:
                raise InputError(f"`fail_above` should give {name} one value")
        self._limits |= {} if settings.min_accuracy is None else {ACCURACY: settings.min_accuracy}
        baseline = settings.baseline
        self._baseline = baseline if isinstance(baseline, Audit | None) else read_audit(baseline)

    def check_usable(self, sample: AuditData, labels: Sequence[str]) -> None:
        """Refuses, before the model runs, a gate that no predictions could decide."""
        if unchecked := self._limits.keys() - {ACCURACY, *(rule.name for rule in self._rules.within(labels))}:
            raise InputError(f"`fail_above` names {min(unchecked)}, which needs a label that the model lacks")
        if ACCURACY in self._limits and not any(sample.gold):
            raise InputError("`min_accuracy` needs labels, and no pair has one; see `label_column`")
        if self._baseline:
            check_comparable(self._baseline, sample, self._rules, labels)

    def checks(self, tally: Tally) -> tuple[GateCheck, ...]:
        """Returns a verdict for each limit, and for each metric that the baseline has."""
        if self._baseline:
            check_groundings(self._baseline, tally.audit)
        return tuple(check for name, measure in tally.measures.items() for check in self._checks(name, measure))

    def _checks(self, name: str, measure: PooledCounts) -> Iterator[GateCheck]:
        limit, baseline, is_rate = self._limits.get(name), self._baseline, name != ACCURACY
        # An undecided case counts as a violation for a rule, and as an error for accuracy.
        worst_hits = measure.hits + measure.undecided if is_rate else measure.hits
        at_worst = Ratio(worst_hits, measure.trials + measure.undecided)
        cases, undecided = int(at_worst.trials.sum()), int(measure.undecided.sum())
        earlier = (
            _totals(baseline, name)
            if baseline and (name in baseline.rules or (not is_rate and baseline.labelled))
            else None
        )
        if measure.value is None or at_worst.value is None:
            if limit is not None or (earlier and (earlier[1] or undecided)):
                reason = "the model gave no answer to its cases" if undecided else "its body holds nowhere in this data"
                yield GateCheck(False, f"{name or 'accuracy'} was not tested: {reason}")
            return
        statement = f"{name}'s rate" if is_rate else "accuracy"
        statement += f" is {percent(at_worst.value)} ({at_worst.hits.sum():,.0f} of {cases:,})"
        statement += f" if its {undecided:,} unanswered cases go against the model" if undecided else ""
        if limit is not None:
            yield within_limit(statement, at_worst.value, cases, limit, is_rate)
        if baseline and earlier:
            ci95 = baseline.rules[name].ci95 if is_rate else baseline.accuracy_ci95
            counts = BaselineCounts(*earlier, _pools(baseline, name, len(at_worst.hits)), ci95)
            passed, verdict = no_worse_than(counts, at_worst, is_rate, TOO_OLD)
            yield GateCheck(passed, f"{statement}, against the baseline's {earlier[0]:,} of {earlier[1]:,}: {verdict}")


def within_limit(statement: str, value: float, cases: int, limit: float, is_rate: bool) -> GateCheck:
    """Tests that a rate is at most `limit`, or that an accuracy is at least that. `statement` gives it in words."""
    passed, side = (value <= limit, "above") if is_rate else (value >= limit, "below")
    if passed and cases < (needed := cases_for(limit if is_rate else 1 - limit)):
        return GateCheck(False, f"{statement}, but a threshold of {100 * limit:g}% needs {needed:,} cases")
    return GateCheck(passed, f"{statement}, {'not ' if passed else ''}{side} {100 * limit:g}%")


def cases_for(share: float) -> int:
    """Returns how many cases it takes for a single one to be at most this share of them. A share of 0 needs one.

    >>> cases_for(0.01), cases_for(1 - 0.99), cases_for(0.3), cases_for(0)
    (100, 100, 4, 1)
    """
    return math.ceil(1 / share - 1e-6) if share else 1


def _totals(baseline: Audit, name: str) -> tuple[int, int]:
    if name == ACCURACY:
        return round((baseline.accuracy or 0) * baseline.labelled), baseline.labelled
    return baseline.rules[name].violations, baseline.rules[name].body


class BaselineCounts(NamedTuple):
    """A baseline's value of one measure."""

    hits: int
    trials: int
    by_group: Ratio | None
    """The same counts for each of the groups that are measured now, if the two can be paired."""
    ci95: Interval | None = None


def no_worse_than(earlier: BaselineCounts, now: Ratio, higher_is_worse: bool, why_unpaired: str) -> tuple[bool, str]:
    """Tests whether a measure is worse than its baseline beyond sampling error, with a paired test where possible.

    Args:
        earlier: the baseline's counts.
        now: the counts of each independent group of cases.
        higher_is_worse: true for a rate of faults, and false for accuracy or recall.
        why_unpaired: ends the finding when a change for the worse cannot be given the paired test.

    Returns:
        Whether it passes, and the finding in words.

    >>> before, after = (Ratio(1.0 * (np.arange(100) < faults), np.ones(100)) for faults in (10, 19))
    >>> no_worse_than(BaselineCounts(10, 100, before), after, True, "")[0]
    False
    """
    (hits, trials, paired, ci95), worse = earlier, 1 if higher_is_worse else -1
    if min(np.count_nonzero(now.trials), np.count_nonzero(paired.trials) if paired else trials) < MIN_POOLS:
        faults = (hits, now.hits.sum()) if worse > 0 else (trials - hits, (now.trials - now.hits).sum())
        passed = bool(faults[1] <= faults[0])
        return passed, "no more faults" if passed else "more faults, and too few independent cases to call that chance"
    bounds = paired_difference(paired, now) if paired else None
    assert now.value is not None and now.ci95
    if bounds is None:
        bounds = unpaired_difference(hits / trials, ci95 or wilson(hits / trials, trials), now.value, now.ci95)
    change = f"a change of {interval(bounds, points)} points"
    if min(worse * bound for bound in bounds) > 0:
        return False, f"worse beyond sampling error ({change})"
    if not paired and worse * (now.value - hits / trials) * min(trials, now.trials.sum()) > _SIGNIFICANT - 1e-6:
        return False, f"worse, and {why_unpaired}"
    return True, f"not shown to be worse ({change})"


def _pools(baseline: Audit, name: str, count: int) -> Ratio | None:
    if (pools := baseline.by_pool(name)) is None:
        return None
    is_whole = len(pools.hits) == len(pools.trials) == count
    if not is_whole or (pools.hits.sum(), pools.trials.sum()) != _totals(baseline, name):
        raise InputError(f"the `baseline` is damaged: its pools do not add up to its {name or 'accuracy'}")
    return pools
