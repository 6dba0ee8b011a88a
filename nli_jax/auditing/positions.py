"""Measures a preference judge's position bias, from its verdicts on each pair of texts in both orders."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nli_jax.auditing.sample import AuditData, Keys
from nli_jax.base.formatting import percent
from nli_jax.scoring.scorer import Probabilities, answered
from nli_jax.text.labels import FIRST, SECOND, TIE

_SWAPPED = {FIRST: SECOND, SECOND: FIRST, TIE: TIE}


@dataclass(frozen=True)
class PositionCounts:
    """How a preference judge's verdicts depend on the order of the two texts.

    Each text is shown first once, so a judge with no position bias gives the two positions equally many wins.
    """

    pairs: int
    """How many distinct pairs of different texts have a verdict in both orders. A pair and its reverse count once."""
    wins: dict[str, int]
    """How many of the verdicts on those pairs, which are two for each, are first, second or tie."""
    consistent: int
    """For how many pairs the same text wins in both orders, or both orders give a tie."""
    always_first: int
    """For how many pairs the text that is shown first wins in both orders."""
    always_second: int
    """For how many pairs the text that is shown second wins in both orders."""

    @property
    def agreement(self) -> float:
        """The share of the pairs whose outcome is the same in both orders."""
        return self.consistent / self.pairs

    def share_of(self, verdict: str) -> float:
        """Returns the share of all verdicts, in both orders, that are first, second or tie."""
        return self.wins.get(verdict, 0) / (2 * self.pairs)

    def describe_wins(self) -> str:
        """Lists each verdict's count and share."""
        return ", ".join(f"{verdict} {count:,} ({self.share_of(verdict):.1%})" for verdict, count in self.wins.items())

    def describe_agreement(self) -> str:
        """Says how often swapping the texts leaves the outcome as it was."""
        return (
            f"outcome is the same for {self.consistent:,} of {self.pairs:,} pairs ({percent(self.agreement)}); "
            f"the first position wins twice for {self.always_first:,}, and the second for {self.always_second:,}"
        )


def count_positions(
    labels: Sequence[str], sample: AuditData, keys: Keys, probabilities: Probabilities
) -> PositionCounts | None:
    """Counts the verdicts on the data's pairs that the audit has scored in both orders.

    Args:
        labels: the label of each column of `probabilities`.
        sample: the data.
        keys: the sorted keys of the pairs that were scored.
        probabilities: the judge's prediction for each of those.

    Returns:
        The counts, or None if no pair has a verdict in both orders.
    """
    both_orders = np.unique(np.sort([sample.stated_pairs, sample.reversed_pairs()], axis=0), axis=1)
    both_orders = both_orders[:, np.isin(both_orders, keys).all(axis=0) & (both_orders[0] != both_orders[1])]
    predictions = probabilities[np.searchsorted(keys, both_orders)]  # [2, pairs, labels]
    verdicts = np.array(labels)[predictions[:, answered(predictions).all(axis=0)].argmax(axis=-1)]  # [2, pairs]
    if not verdicts.size:
        return None
    return PositionCounts(
        pairs=verdicts.shape[1],
        wins={verdict: int((verdicts == verdict).sum()) for verdict in _SWAPPED if verdict in labels},
        consistent=sum(_SWAPPED[one] == other for one, other in verdicts.T.tolist()),
        always_first=int((verdicts == FIRST).all(axis=0).sum()),
        always_second=int((verdicts == SECOND).all(axis=0).sum()),
    )
