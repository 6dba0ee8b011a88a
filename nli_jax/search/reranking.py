"""Stochastic perturbation re-ranking (Minervini & Riedel 2018, Algorithm 2), as training uses it."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from nli_jax.logic.losses import TNorm, godel
from nli_jax.logic.plan import Plan
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.sets import score_sets
from nli_jax.search.bound import Bound
from nli_jax.search.candidates import Candidate, grounded, propose, variants
from nli_jax.search.editor import Seed
from nli_jax.search.state import Offer, SearchState, Target

LM_ROUND = 8
"""How many candidates the language model is asked about at a time."""


def perturb(state: SearchState, targets: Sequence[Target], draws: int) -> list[Offer]:
    """The paper's `Strategy`: that many `draws` of one edit for each seed, and half as many variants."""
    state.edits.complete([target.seed for target in targets])
    edited = [Offer(t, new) for t in targets for new in propose(state.edits, t.seed, draws, t.rng, set())]
    return edited + [Offer(t, new) for t in targets for new in islice(variants(state.plan, t.seed), draws // 2)]


def rerank(
    scorer: Scorer, plan: Plan, bound: Bound, offers: Sequence[Offer], keep: int, tnorm: TNorm = godel
) -> list[tuple[float, Candidate]]:
    """Each seed's most inconsistent candidate within the bound; of those the `keep` worst, with their J(S).

    The language model costs more than a small NLI model, so it is asked only down the ranking, until enough have
    passed. The winners are those of filtering first.
    """
    losses = score_sets(scorer, grounded(plan, [offer.candidate for offer in offers]), tnorm).total
    winners: dict[Seed, tuple[float, Candidate]] = {}
    undecided = (index for index in np.argsort(-losses, kind="stable") if offers[index].target.seed not in winners)
    while len(winners) < keep and (asked := list(islice(undecided, LM_ROUND))):
        passed = iter(bound.check([offers[index].candidate for index in asked if not offers[index].fluent])[0])
        for index in asked:
            target, candidate, fluent = offers[index]
            if fluent or next(passed):
                winners.setdefault(target.seed, (float(losses[index]), candidate))
    return list(winners.values())[:keep]
