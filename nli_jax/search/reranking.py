"""Stochastic perturbation re-ranking (Minervini & Riedel 2018, Algorithm 2), as training uses it."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from nli_jax.logic.losses import TNorm, godel
from nli_jax.logic.plan import Plan
from nli_jax.runtime.buckets import scaled_chunk
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.sets import score_sets
from nli_jax.search.bound import Bound
from nli_jax.search.candidates import Candidate, grounded, propose, variants
from nli_jax.search.drawn import Drawn
from nli_jax.search.state import Offer, SearchState, Target

LM_ROUND = 8
"""How many candidates the language model is asked about at a time."""


def perturb(state: SearchState, targets: Sequence[Target], draws: int) -> Sequence[Offer]:
    """The paper's `Strategy`: that many `draws` of one edit for each seed, and half as many variants."""
    editor, is_plain = state.edits.editor, all(isinstance(source, int) for source in state.plan.sources)
    if editor and is_plain and not (state.edits.are_ranked or editor.aligned_share):
        return Drawn(editor, targets, draws)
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
    owners: Sequence[object]
    if isinstance(offers, Drawn):
        grounding, owners = offers.grounded(plan), offers.owners.tolist()
    else:
        grounding, owners = grounded(plan, [offer.candidate for offer in offers]), [o.target.seed for o in offers]
    losses, winners = score_sets(scorer, grounding, tnorm).total, dict[object, tuple[float, Candidate]]()
    undecided = (index for index in np.argsort(-losses, kind="stable").tolist() if owners[index] not in winners)
    while len(winners) < keep and (asked := {at: offers[at] for at in islice(undecided, scaled_chunk(LM_ROUND))}):
        passed = iter(bound.check([offer.candidate for offer in asked.values() if not offer.fluent])[0])
        for index, (_, candidate, fluent) in asked.items():
            if fluent or next(passed):
                winners.setdefault(owners[index], (float(losses[index]), candidate))
    return list(winners.values())[:keep]
