"""What all search strategies share: the seeds under attack, and querying the model within a budget."""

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
    """A seed under attack, with its own random generator."""

    number: int
    seed: Seed
    rng: Random
    finds: list[Violation] = field(default_factory=list)
    """The adversarial examples that it has given so far, at most one for each rule."""
    broken_by: list[Candidate] = field(default_factory=list)
    """The candidate behind each of those."""


class Trial(NamedTuple):
    """A candidate that is to be scored, and the target that it is an edit of."""

    target: Target
    candidate: Candidate


Strategy = Callable[["SearchState", Sequence[Target]], Candidates]
"""A search: it edits the targets, and returns the candidates worth ranking, each with a sentence for every variable."""


@dataclass(frozen=True)
class SearchState:
    """What a `Strategy` needs: the model, the rules, the edits, the fluency bound and the budget of queries."""

    scorer: BudgetedScorer
    plan: Plan
    edits: Edits
    bound: Bound
    budget: int
    exact: Scorer | None = None
    """If `scorer` runs in low precision, the model in float32, which confirms each success. Its calls are not
    queries."""
    min_confidence: float = 0.0
    minimise: bool = False
    on_queries: Callable[[int], object] = lambda queries: None
    on_find: Callable[[Violation], object] = lambda find: None

    def query(self, plan: Plan, trials: Sequence[Trial]) -> SetScores:
        """Scores trials in order while the budget lasts, and records each target's worst violation of each rule."""
        scores = self._score_within_budget(plan, [trial.candidate for trial in trials])
        self._record_successes(
            plan, [trials[row] for row in np.flatnonzero(self._is_confident_violation(scores).any(axis=1)).tolist()]
        )
        self.on_queries(self.scorer.queries)
        return scores

    def violations(self, targets: Sequence[Target]) -> Candidates:
        """Returns the candidates that have broken a rule so far, in the form that a `Strategy` returns."""
        arity = self.plan.rules.arity
        candidates = [candidate.resized(arity) for target in targets for candidate in target.broken_by]
        seed_numbers = [number for number, target in enumerate(targets) for _ in target.broken_by]
        return CandidateList(candidates, seed_numbers, are_fluent=True)

    def _score_within_budget(self, plan: Plan, candidates: Sequence[Candidate]) -> SetScores:
        grounding, paid = grounded(plan, candidates), 0
        for pairs in grounding.text_pairs():
            if not self.scorer.reserve(pairs, self.budget):
                break
            paid += 1
        return score_sets(self.scorer, grounding.only(np.arange(len(candidates)) < paid))

    def _is_confident_violation(self, scores: SetScores) -> Bool[np.ndarray, "sets rules"]:
        return scores.violated & (scores.confidences >= self.min_confidence)

    def _record_successes(self, plan: Plan, suspects: list[Trial]) -> None:
        """Confirms apparent violations in float32, minimises them, and adds them to their targets."""
        exact_scorer = self.exact or self.scorer
        scores = score_sets(exact_scorer, grounded(plan, [trial.candidate for trial in suspects]))
        fluent, perplexities = self.bound.exact.check([trial.candidate for trial in suspects])
        violations = np.argwhere(self._is_confident_violation(scores) & fluent[:, None]).tolist()
        for row, index in sorted(violations, key=lambda at: -scores.losses[at[0], at[1]]):
            (target, candidate), rule = suspects[row], plan.rules.rules[index]
            if any(earlier.rule == rule.name for earlier in target.finds):
                continue
            smallest, minimal = self._minimised(plan, index, candidate)
            final_perplexities = (
                perplexities[row] if smallest is candidate else self.bound.exact.check([smallest])[1][0]
            )
            example = make_adversarial_example(
                exact_scorer, plan, index, target.number, smallest, self.scorer.queries, final_perplexities, minimal
            )
            target.finds.append(example)
            target.broken_by.append(smallest.resized(rule.arity)._replace(variant=example.variant))
            self.on_find(example)

    def _minimised(self, plan: Plan, index: int, candidate: Candidate) -> tuple[Candidate, bool]:
        """Undoes edits one at a time, for as long as the rule at `index` stays violated.

        Returns:
            The smaller candidate, and whether it is known to be minimal. It is not if minimising is off, or if the
            budget ran out.
        """
        if len(candidate.edits) + bool(candidate.variant) < 2:  # the seed itself breaks no rule
            return candidate, True
        if not self.minimise:
            return candidate, False
        smaller = [candidate.without_edit(number) for number in range(len(candidate.edits))]
        scores = self._score_within_budget(plan, smaller)
        still = [smaller[row] for row in np.flatnonzero(self._is_confident_violation(scores)[:, index]).tolist()]
        confirmed = score_sets(self.exact or self.scorer, grounded(plan, still))
        kept = np.flatnonzero(self._is_confident_violation(confirmed)[:, index] & self.bound.exact.check(still)[0])
        if len(kept):
            return self._minimised(plan, index, still[kept[confirmed.losses[kept, index].argmax()]])
        return candidate, len(scores.total) == len(smaller)


def make_adversarial_example(
    scorer: Scorer,
    plan: Plan,
    index: int,
    number: int,
    candidate: Candidate,
    queries: int,
    perplexities: Perplexities = (math.nan,) * 2,
    minimal: bool = True,
) -> Violation:
    """Describes a candidate that violates the rule at `index`, with its edits. `number` is the number of its seed."""
    rule, seed = plan.rules.rules[index], candidate.without_edits()
    scores = score_sets(scorer, grounded(plan, [seed, candidate]))
    before, after = (None if math.isnan(value) else float(value) for value in perplexities)
    changes = []
    for position, edit in candidate.resized(rule.arity).edits:
        shift, old = candidate.offset(position), candidate.seed[position][edit.start : edit.end]
        changes.append(Change(position, edit.kind, shift + edit.start, shift + edit.end, old, edit.text))
    variant = candidate.variant if rule.calls else 0
    return replace(
        scores.violation(1, index, scorer.labels),
        variant=variant,
        seed_sentences=tuple(map(str, seed.texts[: rule.arity])),
        edits=tuple(changes),
        seed_loss=float(scores.losses[0, index]),
        perplexity=after,
        seed_perplexity=before,
        seed=number,
        queries=queries,
        cause=cause_of(changes, variant),
        minimal=minimal,
    )
