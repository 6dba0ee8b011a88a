"""Confidence intervals for rates whose trials come in dependent groups, for their differences, and for the AUC."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from jaxtyping import Bool, Float, Int

_Z = NormalDist().inv_cdf(0.975)

Interval = tuple[float, float]
ByGroup = Float[np.ndarray, " groups"]


@dataclass(frozen=True, eq=False)
class Ratio:
    """A rate, as the hits and the trials of each group. Groups are independent, but trials within one need not be."""

    hits: ByGroup
    trials: ByGroup

    @property
    def value(self) -> float | None:
        return float(self.hits.sum() / self.trials.sum()) if self.trials.any() else None

    @property
    def ci95(self) -> Interval | None:
        return clustered_wilson(self.hits, self.trials)


def clustered_wilson(hits: ByGroup, trials: ByGroup) -> Interval | None:
    """Returns Wilson's 95% interval for a rate, on the effective number of its clustered trials.

    With one trial in each group, this is exactly Wilson's interval.
    """
    return wilson(hits.sum() / trials.sum(), _effective_trials(hits, trials)) if trials.any() else None


def wilson(rate: float, trials: float) -> Interval:
    """Returns Wilson's 95% score interval for a rate that was observed in this many independent trials."""
    centre = rate + _Z**2 / (2 * trials)
    margin = _Z * math.sqrt(rate * (1 - rate) / trials + _Z**2 / (4 * trials**2))
    low, high = ((centre + sign * margin) / (1 + _Z**2 / trials) for sign in (-1, 1))
    return 0.0 if rate == 0 else float(low), 1.0 if rate == 1 else float(high)


def paired_difference(first: Ratio, second: Ratio) -> Interval | None:
    """Returns the 95% interval of `second` minus `first`, where both are measured on the same groups.

    The variance is the jackknife's, which leaves out one group at a time, so the variation that the two share cancels.
    Each rate adds the variance of one more effective trial that differs, since otherwise a few agreeing trials would
    seem to prove the rates equal. The quantile is Student's, with Kish's effective number of groups.
    """
    from scipy.special import stdtrit

    if first.value is None or second.value is None:
        return None
    ratios = first, second
    if min(np.count_nonzero(ratio.trials) for ratio in ratios) < 2:
        return -1.0, 1.0
    shifts = _left_out(second) - _left_out(first)
    unseen = sum(_effective_trials(ratio.hits, ratio.trials) ** -2 for ratio in ratios)
    groups = min(ratio.trials.sum() ** 2 / (ratio.trials**2).sum() for ratio in ratios)
    margin = float(stdtrit(groups - 1, 0.975) * math.sqrt((shifts**2).sum() + unseen))
    difference = second.value - first.value
    return max(difference - margin, -1.0), min(difference + margin, 1.0)


def unpaired_difference(first: float, first_ci95: Interval, second: float, second_ci95: Interval) -> Interval:
    """Returns Newcombe's hybrid score interval for `second` minus `first`, from each rate's own interval.

    >>> [round(bound, 4) for bound in unpaired_difference(0.6, wilson(0.6, 80), 0.8, wilson(0.8, 70))]
    [0.0524, 0.3339]
    """
    below = math.hypot(second - second_ci95[0], first_ci95[1] - first)
    above = math.hypot(second_ci95[1] - second, first - first_ci95[0])
    return second - first - below, second - first + above


def balanced_accuracy(entailed: Bool[np.ndarray, " pairs"], predicted: Bool[np.ndarray, " pairs"]) -> float | None:
    """Returns the mean of the two classes' recalls, or None if only one class occurs."""
    if entailed.all() or not entailed.any():
        return None
    return float(predicted[entailed].mean() + (~predicted[~entailed]).mean()) / 2


def auc(entailed: Bool[np.ndarray, " pairs"], scores: Float[np.ndarray, " pairs"]) -> float | None:
    """Returns the area under the ROC curve, with ties counting half, or None if only one class occurs."""
    if entailed.all() or not entailed.any():
        return None
    rest = np.sort(scores[~entailed])
    below, not_above = (np.searchsorted(rest, scores[entailed], side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(rest)))


def auc_interval(
    entailed: Bool[np.ndarray, " pairs"], scores: Float[np.ndarray, " pairs"], groups: Int[np.ndarray, " pairs"]
) -> Interval | None:
    """Returns a 95% interval for the AUC of clustered pairs (Obuchowski 1997).

    It is Wilson's interval, on the number of trials that gives DeLong's variance summed by group. If that variance is
    zero, each group of the rarer class counts as one trial.
    """
    if (value := auc(entailed, scores)) is None:
        return None
    shifts = np.zeros(groups.max() + 1)
    for in_class, signed in (entailed, scores), (~entailed, -scores):
        rest = np.sort(signed[~in_class])
        beaten = np.mean([np.searchsorted(rest, signed[in_class], side) for side in ("left", "right")], axis=0) / len(
            rest
        )
        shifts += np.bincount(groups[in_class], beaten - value, len(shifts)) / in_class.sum()
    variance, fewest = (shifts**2).sum(), min(len(set(groups[in_class])) for in_class in (entailed, ~entailed))
    return wilson(value, value * (1 - value) / variance if variance > 1e-18 else fewest)


def _effective_trials(hits: ByGroup, trials: ByGroup) -> float:
    """Divides the number of trials by the design effect, since trials that fail together say less.

    The design effect is the variance between groups over the binomial variance, and at least one. If the data cannot
    show it, because there is one group or the rate is 0 or 1, each group counts as one trial.
    """
    total, groups = trials.sum(), np.count_nonzero(trials)
    rate = hits.sum() / total
    if not 0 < rate < 1 or groups == 1:
        return float(groups)
    design_effect = ((hits - rate * trials) ** 2).sum() / (total * rate * (1 - rate))
    return float(total / max(design_effect, 1.0))


def _left_out(ratio: Ratio) -> ByGroup:
    """Returns how far the rate moves when each group is left out."""
    hits, trials = ratio.hits.sum(), ratio.trials.sum()
    return (hits - ratio.hits) / (trials - ratio.trials) - hits / trials
