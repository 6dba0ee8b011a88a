"""Counts the queries of a search against its budget."""

from collections.abc import Iterable

from nli_jax.scoring.scorer import CachedScorer, Probabilities, Scorer, answered
from nli_jax.text.encoding import TextPair


class BudgetedScorer(CachedScorer):
    """A scorer that counts its queries. A query is a distinct ordered pair, and a repeated one comes from the cache."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer)
        self._paid: set[TextPair] = set()

    @property
    def queries(self) -> int:
        return len(self._paid)

    @property
    def unanswered(self) -> int:
        return sum(not answered(prediction) for prediction in self._predictions.values())

    def reserve(self, pairs: Iterable[TextPair], budget: int) -> bool:
        """Counts all of `pairs` as queries if that stays within `budget`, and returns whether it did."""
        new = set(pairs) - self._paid
        affordable = self.queries + len(new) <= budget
        if affordable:
            self._paid |= new
        return affordable

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        self._paid.update(pairs)
        return super().score_distinct(pairs)
