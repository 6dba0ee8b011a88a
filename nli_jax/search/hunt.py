"""What every strategy of an attack shares: its targets, and putting candidates to the model within the budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nli_jax.logic.plan import Plan
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.sets import SetScores, score_sets
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Bound, Candidate, grounded
from nli_jax.search.editor import Editor, Seed
from nli_jax.search.finds import Change, Find

Perplexities = Sequence[float] | Float[np.ndarray, " 2"]


@dataclass(eq=False)
class Target:
    """A seed that broke no rule."""

    number: int
    seed: Seed
    rng: Random
    finds: list[Find] = field(default_factory=list)


class Offer(NamedTuple):
    target: Target
    candidate: Candidate


@dataclass(frozen=True)
class Hunt:
    scorer: BudgetedScorer
    plan: Plan
    editor: Editor
    bound: Bound
    budget: int
    on_queries: Callable[[int], object]
    exact: Scorer | None = None
    """Where `scorer` only ranks, the model that has the last word on a find. Asking it again is not a query."""

    def put(self, plan: Plan, offers: Sequence[Offer]) -> SetScores:
        """Scores as many of the offers as the budget allows, in order, and keeps each target's worst for each rule."""
        grounding = grounded(plan, [offer.candidate for offer in offers])
        paid = 0
        for pairs in grounding.text_pairs():
            if not self.scorer.reserve(pairs, self.budget):
                break
            paid += 1
        scores = score_sets(self.scorer, grounding.only(np.arange(len(offers)) < paid))
        self._keep(plan, [offers[row] for row in np.flatnonzero(scores.violated.any(axis=1)).tolist()])
        self.on_queries(self.scorer.queries)
        return scores

    def _keep(self, plan: Plan, suspects: list[Offer]) -> None:
        judge = self.exact or self.scorer
        scores = score_sets(judge, grounded(plan, [offer.candidate for offer in suspects]))
        fluent, perplexities = self.bound.exact.check([offer.candidate for offer in suspects])
        violations = np.argwhere(scores.violated & fluent[:, None]).tolist()
        for row, rule in sorted(violations, key=lambda at: -scores.losses[at[0], at[1]]):
            target, candidate = suspects[row]
            if all(find.rule != plan.rules.rules[rule].name for find in target.finds):
                find = make_find(judge, plan, rule, target.number, candidate, self.scorer.queries, perplexities[row])
                target.finds.append(find)


def make_find(
    scorer: Scorer,
    plan: Plan,
    index: int,
    number: int,
    candidate: Candidate,
    queries: int,
    perplexities: Perplexities = (math.nan,) * 2,
) -> Find:
    """The violation of rule number `index` by a scored candidate, from the seed of that `number`."""
    rule, seed = plan.rules.rules[index], candidate.seed
    scores = score_sets(scorer, grounded(plan, [Candidate(seed, (), seed), candidate]))
    placed = sorted((placed for move in candidate.moves for placed in move), key=lambda at: (at[0], at[1].start))
    before, after = (None if math.isnan(value) else float(value) for value in perplexities)
    return Find(
        **scores.case(1, index, scorer.labels),
        variant=candidate.variant if rule.calls else 0,
        seed_sentences=seed[: rule.arity],
        edits=tuple(
            Change(position, edit.kind, edit.start, edit.end, seed[position][edit.start : edit.end], edit.text)
            for position, edit in placed
            if position < rule.arity
        ),
        seed_loss=float(scores.losses[0, index]),
        perplexity=after,
        seed_perplexity=before,
        seed=number,
        queries=queries,
    )
