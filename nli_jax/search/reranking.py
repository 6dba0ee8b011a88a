"""Stochastic perturbation re-ranking (Minervini & Riedel 2018, Algorithm 2), as training uses it."""

from collections.abc import Sequence
from itertools import compress, islice

import numpy as np

from nli_jax.logic.plan import Plan
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.sets import score_sets
from nli_jax.search.candidates import Bound, Candidate, grounded

LM_ROUND = 8
"""How many candidates the language model is asked about at a time."""


def rerank(
    scorer: Scorer, plan: Plan, bound: Bound, candidates: Sequence[Candidate], keep: int, tnorm: str = "godel"
) -> list[tuple[float, Candidate]]:
    """Each seed's most inconsistent candidate within the bound; of those the `keep` worst, with their J(S).

    The language model costs more than a small NLI model, so it is asked only down the ranking, until enough have
    passed. The winners are those of filtering first.
    """
    losses = score_sets(scorer, grounded(plan, candidates), tnorm).total
    winners: dict[tuple[str, ...], tuple[float, Candidate]] = {}
    undecided = (index for index in np.argsort(-losses, kind="stable") if candidates[index].seed not in winners)
    while len(winners) < keep and (asked := list(islice(undecided, LM_ROUND))):
        for index in compress(asked, bound.check([candidates[index] for index in asked])[0]):
            winners.setdefault(candidates[index].seed, (float(losses[index]), candidates[index]))
    return list(winners.values())[:keep]
