"""95% intervals for rates whose trials come in dependent groups and for their differences; AUC and its kin."""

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
    """Σ hits ÷ Σ trials. Groups are independent of each other, and the trials within one need not be."""

    hits: ByGroup
    trials: ByGroup

    @property
    def value(self) -> float | None:
        return float(self.hits.sum() / self.trials.sum()) if self.trials.any() else None

    @property
    def ci95(self) -> Interval | None:
        return clustered_wilson(self.hits, self.trials)


def clustered_wilson(hits: ByGroup, trials: ByGroup) -> Interval | None:
    """Wilson's interval for Σ hits ÷ Σ trials, on the effective number of trials.

    With one trial a group, this is Wilson's interval exactly.
    """
    return wilson(hits.sum() / trials.sum(), _effective_trials(hits, trials)) if trials.any() else None


def wilson(rate: float, trials: float) -> Interval:
    centre = rate + _Z**2 / (2 * trials)
    margin = _Z * math.sqrt(rate * (1 - rate) / trials + _Z**2 / (4 * trials**2))
    low, high = ((centre + sign * margin) / (1 + _Z**2 / trials) for sign in (-1, 1))
    return 0.0 if rate == 0 else float(low), 1.0 if rate == 1 else float(high)


def paired_difference(first: Ratio, second: Ratio) -> Interval | None:
    """For second − first, both measured on the same groups.

    The variance is the jackknife's, leaving out one group at a time, so what the two share cancels. To it each ratio
    adds one effective trial that differs, or else a few agreeing trials would seem to prove the two equal. The quantile
    is Student's, on Kish's effective number of groups.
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
    """For second − first, from each rate's own interval alone (Newcombe's hybrid score interval).

    >>> [round(bound, 4) for bound in unpaired_difference(0.6, wilson(0.6, 80), 0.8, wilson(0.8, 70))]
    [0.0524, 0.3339]
    """
    below = math.hypot(second - second_ci95[0], first_ci95[1] - first)
    above = math.hypot(second_ci95[1] - second, first - first_ci95[0])
    return second - first - below, second - first + above


def balanced_accuracy(entailed: Bool[np.ndarray, " pairs"], said: Bool[np.ndarray, " pairs"]) -> float | None:
    """The mean of the two classes' recalls. None unless both occur."""
    if entailed.all() or not entailed.any():
        return None
    return float(said[entailed].mean() + (~said[~entailed]).mean()) / 2


def auc(entailed: Bool[np.ndarray, " pairs"], scores: Float[np.ndarray, " pairs"]) -> float | None:
    """The chance that an entailed pair outscores another, a tie counting half. None unless both classes occur."""
    if entailed.all() or not entailed.any():
        return None
    rest = np.sort(scores[~entailed])
    below, not_above = (np.searchsorted(rest, scores[entailed], side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(rest)))


def auc_interval(
    entailed: Bool[np.ndarray, " pairs"], scores: Float[np.ndarray, " pairs"], groups: Int[np.ndarray, " pairs"]
) -> Interval | None:
    """Wilson's interval on as many trials as give DeLong's variance, summed by group (Obuchowski 1997).

    Where that is zero, each group of the rarer class counts as one trial.
    """
    if (value := auc(entailed, scores)) is None:
        return None
    shifts = np.zeros(groups.max() + 1)
    for own, signed in (entailed, scores), (~entailed, -scores):
        rest = np.sort(signed[~own])
        beaten = np.mean([np.searchsorted(rest, signed[own], side) for side in ("left", "right")], axis=0) / len(rest)
        shifts += np.bincount(groups[own], beaten - value, len(shifts)) / own.sum()
    variance, fewest = (shifts**2).sum(), min(len(set(groups[own])) for own in (entailed, ~entailed))
    return wilson(value, value * (1 - value) / variance if variance > 1e-18 else fewest)


def _effective_trials(hits: ByGroup, trials: ByGroup) -> float:
    """Trials that fail together count for less: the total is divided by the design effect.

    That is the variance between groups over the binomial variance, and at least one. Where the data cannot show it
    (one group, or a rate of 0 or 1), each group counts as one trial.
    """
    total, groups = trials.sum(), np.count_nonzero(trials)
    rate = hits.sum() / total
    if not 0 < rate < 1 or groups == 1:
        return float(groups)
    design_effect = ((hits - rate * trials) ** 2).sum() / (total * rate * (1 - rate))
    return float(total / max(design_effect, 1.0))


def _left_out(ratio: Ratio) -> ByGroup:
    """How far the ratio moves without each group."""
    hits, trials = ratio.hits.sum(), ratio.trials.sum()
    return (hits - ratio.hits) / (trials - ratio.trials) - hits / trials
