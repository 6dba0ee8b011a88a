"""Stochastic perturbation re-ranking, which is Algorithm 2 of Minervini & Riedel 2018.

`perturb` makes random edits of some seed pairs, and `rerank` keeps the fluent ones on which the model is least
consistent.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from nli_jax.data.pairs import Pair
from nli_jax.logic.losses import TNorm, godel
from nli_jax.logic.plan import Plan, compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model
from nli_jax.runtime.buckets import scaled_chunk
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.sets import score_sets
from nli_jax.search.array_candidates import ArrayCandidates
from nli_jax.search.bound import LM_ROUND, Bound
from nli_jax.search.candidates import CandidateList, Candidates, Texts, make_seed, propose, variants
from nli_jax.search.editor import Seed
from nli_jax.search.edits import Edits
from nli_jax.text.encoding import TextPair


class AdversarialExample(NamedTuple):
    """A substitution set that `rerank` chose."""

    sentences: Texts
    """One sentence for each variable of the rules."""
    loss: float
    """Its inconsistency loss J(S): the weighted sum of the rules' losses (Eq. 4)."""
    variant: int = 0
    """Which output the rules' transformations take, where they have several."""


class Ranking(NamedTuple):
    """The result of `rerank`."""

    examples: list[AdversarialExample]
    """In order of decreasing loss."""
    judged: int
    """How many candidates the language model was asked about."""
    rejected: int
    """How many of those it found not fluent enough."""


def perturb(
    edits: Edits, rules: RuleSet, pairs: Iterable[Pair | TextPair], draws: int, random_seed: int = 0
) -> Candidates:
    """Makes candidate substitution sets, each by one random edit of a seed pair.

    Where a rule has a third variable, as transitivity does, the third sentence starts as a copy of the hypothesis.

    Args:
        edits: the kinds of edit to make, from `make_edits`.
        rules: the rules that the candidates will be scored on.
        pairs: the seed pairs, as (premise, hypothesis) or `Pair`.
        draws: how many edits to draw for each seed pair. Duplicates are dropped, so there may be fewer.
        random_seed: fixes the draws. The edits of a pair depend on this and on that pair alone.

    Returns:
        A sequence of candidates for `rerank`. The `texts` of each are its sentences.

    >>> from nli_jax import functional as F
    >>> pairs = [("A dog is running.", "A pet is moving.")]
    >>> candidates = F.perturb(F.make_edits(pairs, "negation"), F.load_rules("R2"), pairs, draws=2)
    >>> sorted(candidate.texts for candidate in candidates)[0]
    ('A dog is not running.', 'A pet is moving.')
    """
    texts = [pair.texts if isinstance(pair, Pair) else (pair[0], pair[1]) for pair in pairs]
    seeds = [make_seed(pair, edits.sentences, rules.arity) for pair in texts]
    generators = [Random(f"{random_seed} {pair}") for pair in texts]
    return perturb_seeds(edits, compile_rules(rules, rules.label_set.names), seeds, generators, draws)


def perturb_seeds(
    edits: Edits, plan: Plan, seeds: Sequence[Seed], generators: Sequence[Random], draws: int
) -> Candidates:
    """Does the work of `perturb`, for seeds that have their sentences and a random generator each.

    For rules with transformations, half as many further candidates take other outputs of those.
    """
    edits.clear_cache()
    editor, has_plain_rules = edits.editor, all(rule.is_plain for rule in plan.rules)
    if editor and seeds and has_plain_rules and not (edits.are_ranked or editor.aligned_share):
        return ArrayCandidates(editor, seeds, generators, draws)
    edits.complete(seeds)
    edited = [
        candidate
        for seed, generator in zip(seeds, generators, strict=True)
        for candidate in propose(edits, seed, draws, generator, set())
    ]
    varied = [candidate for seed in seeds for candidate in islice(variants(plan, seed), draws // 2)]
    return CandidateList.grouped_by_seed(edited + varied)


def rerank(
    model: Model | Scorer,
    rules: RuleSet,
    candidates: Candidates,
    k: int,
    bound: Bound | None = None,
    tnorm: TNorm = godel,
) -> Ranking:
    """Keeps the `k` fluent candidates on which the model is least consistent, at most one from each seed pair.

    The paper filters by fluency first, and then ranks. A language model costs more than a small NLI model, so this
    ranks first, and asks the language model only until enough candidates have passed. The result is the same.

    Args:
        model: the NLI model, with its current parameters.
        rules: the rules whose inconsistency loss ranks the candidates.
        candidates: the result of `perturb`.
        k: the most examples to keep, which is n_a in the paper.
        bound: the result of `fluency_bound`, or None to accept every candidate.
        tnorm: the t-norm of the loss.

    Returns:
        The adversarial examples, and how many candidates the language model judged and rejected. If the model is
        consistent on nearly all candidates, some of the examples have a loss of zero.

    >>> import nli_jax
    >>> from nli_jax import functional as F
    >>> model, rules = nli_jax.load("cross-encoder/nli-MiniLM2-L6-H768"), F.load_rules("R2,R3,R4")
    >>> pairs = [("A dog is running.", "A pet is moving.")]
    >>> candidates = F.perturb(F.make_edits(pairs, "negation"), rules, pairs, draws=4)
    >>> len(F.rerank(model, rules, candidates, k=1).examples)
    1
    """
    if not len(candidates):
        return Ranking([], 0, 0)
    scorer = ModelScorer(model) if isinstance(model, Model) else model
    losses = score_sets(scorer, candidates.grounded(compile_rules(rules, scorer.labels)), tnorm).total
    seed_of = candidates.seed_numbers
    best_of_seed: dict[int, AdversarialExample] = {}
    judged = rejected = 0
    # The language model takes about twice as many candidates as are wanted, up to the batch size that suits the device.
    lm_batch_size = min(scaled_chunk(LM_ROUND), max(2 * k, LM_ROUND))

    # This generator is lazy, so it skips the candidates of a seed as soon as that seed has a winner.
    worst_first = (row for row in np.argsort(-losses, kind="stable").tolist() if seed_of[row] not in best_of_seed)
    while len(best_of_seed) < k and (rows := list(islice(worst_first, lm_batch_size))):
        contenders = [candidates[row] for row in rows]
        is_fluent = np.ones(len(rows), bool)
        if bound and bound.fluency and not candidates.are_fluent:
            is_fluent, _ = bound.check(contenders)
            judged, rejected = judged + len(rows), rejected + int((~is_fluent).sum())
        for row, candidate, passes in zip(rows, contenders, is_fluent, strict=True):
            if passes:
                example = AdversarialExample(candidate.texts, float(losses[row]), candidate.variant)
                best_of_seed.setdefault(seed_of[row], example)
    return Ranking(list(best_of_seed.values())[:k], judged, rejected)
