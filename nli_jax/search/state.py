"""What every strategy shares: its targets, and putting candidates to the model within the budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from nli_jax.logic.plan import Plan
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.sets import SetScores, score_sets
from nli_jax.scoring.violation import Change, Violation
from nli_jax.search.bound import Bound
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Candidate, CandidateList, Candidates, grounded
from nli_jax.search.causes import cause_of
from nli_jax.search.editor import Seed
from nli_jax.search.edits import Edits

Perplexities = Sequence[float] | Float[np.ndarray, " 2"]


@dataclass(eq=False)
class Target:
    """A seed to edit. `finds` has its violations so far, and `broken_by` the candidate behind each."""

    number: int
    seed: Seed
    rng: Random
    finds: list[Violation] = field(default_factory=list)
    broken_by: list[Candidate] = field(default_factory=list)


class Offer(NamedTuple):
    target: Target
    candidate: Candidate


Strategy = Callable[["SearchState", Sequence[Target]], Candidates]
"""Edits the targets, and gives the candidates that are worth ranking, each with a sentence for every variable."""


@dataclass(frozen=True)
class SearchState:
    scorer: BudgetedScorer
    plan: Plan
    edits: Edits
    bound: Bound
    budget: int
    exact: Scorer | None = None
    """Where `scorer` only ranks, the model that has the last word on a find. Asking it again is not a query."""
    min_confidence: float = 0.0
    minimise: bool = False
    on_queries: Callable[[int], object] = lambda queries: None
    on_find: Callable[[Violation], object] = lambda find: None

    def put(self, plan: Plan, offers: Sequence[Offer]) -> SetScores:
        """Scores as many of the offers as the budget allows, in order, and keeps each target's worst for each rule."""
        scores = self._afforded(plan, [offer.candidate for offer in offers])
        self._keep(plan, [offers[row] for row in np.flatnonzero(self._counts(scores).any(axis=1)).tolist()])
        self.on_queries(self.scorer.queries)
        return scores

    def violations(self, targets: Sequence[Target]) -> Candidates:
        """What a `Strategy` gives, of the finds so far."""
        arity = self.plan.rules.arity
        candidates = [candidate.resized(arity) for target in targets for candidate in target.broken_by]
        seed_numbers = [number for number, target in enumerate(targets) for _ in target.broken_by]
        return CandidateList(candidates, seed_numbers, are_fluent=True)

    def _afforded(self, plan: Plan, candidates: Sequence[Candidate]) -> SetScores:
        grounding, paid = grounded(plan, candidates), 0
        for pairs in grounding.text_pairs():
            if not self.scorer.reserve(pairs, self.budget):
                break
            paid += 1
        return score_sets(self.scorer, grounding.only(np.arange(len(candidates)) < paid))

    def _counts(self, scores: SetScores) -> Bool[np.ndarray, "sets rules"]:
        return scores.violated & (scores.confidences >= self.min_confidence)

    def _keep(self, plan: Plan, suspects: list[Offer]) -> None:
        judge = self.exact or self.scorer
        scores = score_sets(judge, grounded(plan, [offer.candidate for offer in suspects]))
        fluent, perplexities = self.bound.exact.check([offer.candidate for offer in suspects])
        violations = np.argwhere(self._counts(scores) & fluent[:, None]).tolist()
        for row, index in sorted(violations, key=lambda at: -scores.losses[at[0], at[1]]):
            (target, candidate), rule = suspects[row], plan.rules.rules[index]
            if any(find.rule == rule.name for find in target.finds):
                continue
            smallest, minimal = self._minimised(plan, index, candidate)
            own = perplexities[row] if smallest is candidate else self.bound.exact.check([smallest])[1][0]
            find = make_find(judge, plan, index, target.number, smallest, self.scorer.queries, own, minimal)
            target.finds.append(find)
            target.broken_by.append(smallest.resized(rule.arity)._replace(variant=find.variant))
            self.on_find(find)

    def _minimised(self, plan: Plan, index: int, candidate: Candidate) -> tuple[Candidate, bool]:
        """Undoes edits while rule number `index` stays broken. False if that was not wanted, or not affordable."""
        if len(candidate.edits) + bool(candidate.variant) < 2:  # the seed itself breaks no rule
            return candidate, True
        if not self.minimise:
            return candidate, False
        smaller = [candidate.without(number) for number in range(len(candidate.edits))]
        scores = self._afforded(plan, smaller)
        still = [smaller[row] for row in np.flatnonzero(self._counts(scores)[:, index]).tolist()]
        confirmed = score_sets(self.exact or self.scorer, grounded(plan, still))
        kept = np.flatnonzero(self._counts(confirmed)[:, index] & self.bound.exact.check(still)[0])
        if len(kept):
            return self._minimised(plan, index, still[kept[confirmed.losses[kept, index].argmax()]])
        return candidate, len(scores.total) == len(smaller)


def make_find(
    scorer: Scorer,
    plan: Plan,
    index: int,
    number: int,
    candidate: Candidate,
    queries: int,
    perplexities: Perplexities = (math.nan,) * 2,
    minimal: bool = True,
) -> Violation:
    """The violation of rule number `index` by a scored candidate, from the seed of that `number`."""
    rule, seed = plan.rules.rules[index], candidate.undone()
    scores = score_sets(scorer, grounded(plan, [seed, candidate]))
    before, after = (None if math.isnan(value) else float(value) for value in perplexities)
    changes = []
    for position, edit in candidate.resized(rule.arity).edits:
        shift, old = candidate.offset(position), candidate.seed[position][edit.start : edit.end]
        changes.append(Change(position, edit.kind, shift + edit.start, shift + edit.end, old, edit.text))
    variant = candidate.variant if rule.calls else 0
    return replace(
        scores.case(1, index, scorer.labels),
        variant=variant,
        seed_sentences=seed.texts[: rule.arity],
        edits=tuple(changes),
        seed_loss=float(scores.losses[0, index]),
        perplexity=after,
        seed_perplexity=before,
        seed=number,
        queries=queries,
        cause=cause_of(changes, variant),
        minimal=minimal,
    )
