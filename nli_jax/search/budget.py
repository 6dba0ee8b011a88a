"""Counting a search's queries."""

from collections.abc import Iterable

from nli_jax.scoring.scorer import CachedScorer, Probabilities, Scorer, answered
from nli_jax.text.encoding import TextPair


class BudgetedScorer(CachedScorer):
    """A query is a distinct ordered pair put to the model. Answers are remembered, so asking again is free."""

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer)
        self._paid: set[TextPair] = set()

    @property
    def queries(self) -> int:
        return len(self._paid)

    @property
    def unanswered(self) -> int:
        return sum(not answered(answer) for answer in self._answers.values())

    def reserve(self, pairs: Iterable[TextPair], budget: int) -> bool:
        """Pays for all of `pairs` if that keeps the queries within `budget`, and otherwise for none."""
        new = set(pairs) - self._paid
        affordable = self.queries + len(new) <= budget
        if affordable:
            self._paid |= new
        return affordable

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        self._paid.update(pairs)
        return super().score_distinct(pairs)
