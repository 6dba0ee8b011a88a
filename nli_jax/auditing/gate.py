"""Whether an audit is good enough. A gate never passes on evidence that it lacks.

So a figure with no cases fails, and a case that an unanswered pair leaves open counts against the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nli_jax.auditing.baseline import Baseline, Estimate
from nli_jax.auditing.sample import Sample
from nli_jax.auditing.tally import Measure, Tally
from nli_jax.base.figures import interval, percent, points
from nli_jax.base.statistics import Ratio, unpaired_difference
from nli_jax.errors import InputError
from nli_jax.logic.rules import RuleSet


@dataclass(frozen=True)
class Check:
    passed: bool
    finding: str


@dataclass(frozen=True)
class Gate:
    max_rates: Mapping[str, float]
    min_accuracy: float | None = None
    baseline: Baseline | None = None

    def check_usable(self, sample: Sample, rules: RuleSet, labels: Sequence[str]) -> None:
        """Refuses, before the model is run, what no answers could settle."""
        usable = {rule.name for rule in rules.within(labels)}
        if unchecked := [name for name in self.max_rates if name not in usable]:
            raise InputError(f"--fail-above {unchecked[0]}: that rule needs a label which the model lacks")
        if self.min_accuracy is not None and not any(sample.labels):
            raise InputError("--min-accuracy needs labels, and no pair has one; see --label-column")
        if self.baseline:
            self.baseline.check_comparable(sample, rules, labels)

    def checks(self, tally: Tally) -> list[Check]:
        if self.baseline:
            self.baseline.check_groundings(tally.audit)
        earlier = self.baseline.rates if self.baseline else {}
        accuracy = self.baseline.accuracy if self.baseline else None
        checks = list(_checks("accuracy", tally.accuracy, self.min_accuracy, accuracy, lower_is_better=False))
        for name, rate in tally.rates.items():
            checks += _checks(name, rate, self.max_rates.get(name), earlier.get(name), lower_is_better=True)
        return checks


def _checks(
    name: str, measure: Measure, limit: float | None, earlier: Estimate | None, lower_is_better: bool
) -> Iterator[Check]:
    if limit is None and earlier is None:
        return
    at_worst = Ratio(measure.hits + lower_is_better * measure.undecided, measure.trials + measure.undecided)
    value, bounds, undecided = at_worst.value, at_worst.ci95, int(measure.undecided.sum())
    if measure.value is None or value is None or bounds is None:
        reason = "the model gave no answer to its cases" if undecided else "its body holds nowhere in this data"
        yield Check(False, f"{name} was not tested: {reason}")
        return
    figure = f"{name}'s rate" if lower_is_better else name
    caveat = f" if its {undecided:,} unanswered cases go against the model" if undecided else ""
    figure += f" is {percent(value)} ({at_worst.hits.sum():,.0f} of {at_worst.trials.sum():,.0f}){caveat}"
    if limit is not None:
        passed, side = (value <= limit, "above") if lower_is_better else (value >= limit, "below")
        yield Check(passed, f"{figure}, {'not ' * passed}{side} {100 * limit:g}%")
    if earlier is not None:
        low, high = unpaired_difference(*earlier, value, bounds)
        passed = low <= 0 if lower_is_better else high >= 0
        verdict = "not shown to be worse" if passed else "worse beyond sampling error"
        change = f"a change of {interval((low, high), points)} points"
        yield Check(passed, f"{figure}, against the baseline's {percent(earlier[0])}: {verdict} ({change})")
