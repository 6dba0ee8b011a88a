"""Separates the seeds that violate no rule, which are attacked, from those that violate one without any edit."""

from collections.abc import Sequence

import numpy as np

from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.plan import Plan
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.sets import score_sets
from nli_jax.scoring.violation import Violation
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Candidate, Texts
from nli_jax.search.state import make_adversarial_example


class SeedScreener:
    """Scores seeds in order, until `wanted` of them are consistent or half of the `budget` has been spent on them."""

    def __init__(
        self, scorer: BudgetedScorer, exact: Scorer, plan: Plan, seeds: Sequence[Texts], wanted: int, budget: int
    ) -> None:
        self._scorer, self._exact, self._plan, self._seeds = scorer, exact, plan, iter(seeds)
        self._wanted, self._budget = wanted, budget
        self.queries = 0
        self.seeds_broken = 0
        self.already_broken: list[Violation] = []

    def take(self, count: int) -> list[Texts]:
        """Returns the next `count` seeds that violate no rule, or fewer if the seeds or the budget run out."""
        consistent: list[Texts] = []
        broken: list[Texts] = []
        queries_before = self._scorer.queries
        limit = min(queries_before + self._budget // 2 - self.queries, self._budget)
        while block := self._affordable(min(count, self._wanted) - len(consistent), limit):
            scores = score_sets(self._exact, ground_sets(self._plan, block))
            tested = (scores.judged == scores.grounding.applies).all(axis=1) & scores.judged.any(axis=1)
            for texts, violated, is_tested in zip(block, scores.violated, tested, strict=True):
                if violated.any():
                    broken.append(texts)
                elif is_tested:  # else an answer is missing or no rule applies, and it counts as not tried
                    consistent.append(texts)
        self._wanted -= len(consistent)
        self.queries += self._scorer.queries - queries_before
        self._record_violations(broken)
        return consistent

    def _affordable(self, count: int, limit: int) -> list[Texts]:
        block: list[Texts] = []
        while len(block) < count and (texts := next(self._seeds, None)):
            if self._scorer.reserve(next(ground_sets(self._plan, [texts]).text_pairs()), limit):
                block.append(texts)
            else:
                self._seeds = iter(())
        return block

    def _record_violations(self, broken: list[Texts]) -> None:
        violated = score_sets(self._exact, ground_sets(self._plan, broken)).violated
        violations = []
        for row, rule in np.argwhere(violated).tolist():
            number, seed = self.seeds_broken + row, Candidate(broken[row], (), broken[row])
            violations.append(
                make_adversarial_example(self._exact, self._plan, rule, number, seed, self._scorer.queries)
            )
        self.already_broken += violations
        self.seeds_broken += len(broken)
