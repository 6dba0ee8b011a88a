"""Line 6 of Algorithm 1: substitution sets searched afresh against the current parameters."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from itertools import chain
from random import Random
from typing import Any

import numpy as np

from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.logic.plan import Plan
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import hosts
from nli_jax.runtime.precision import FLOAT32
from nli_jax.scoring.fluency import search_fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.beam import LM_ROWS, beam_search
from nli_jax.search.bound import Bound
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Candidate, make_seed, sample_pairs
from nli_jax.search.chains import Chains
from nli_jax.search.editor import make_editor
from nli_jax.search.reranking import LM_ROUND, perturb, rerank
from nli_jax.search.state import SearchState, Strategy, Target
from nli_jax.search.trees import with_trees
from nli_jax.settings.run import Search
from nli_jax.text.edits import Edit
from nli_jax.text.parser import find_parser


class Adversary:
    def __init__(self, model: Model, plan: Plan, pairs: Sequence[Pair], config: Search, tnorm: str) -> None:
        self._model, self._plan, self._config, self._tnorm = model, plan, config, tnorm
        self._strategy, self._kept = _strategy(config, pairs), list[Candidate]()
        lm_rows = LM_ROWS if config.strategy == "beam" else 2 * LM_ROUND
        self._fluency = search_fluency(model.lm, lm_rows, model.precision or FLOAT32) if model.lm else None
        self._bound = Bound(self._fluency, *config.limits)
        self._sampler = self._fluency if config.seeds_from == "lm" else None
        self._parser = find_parser(config.parser) if self._sampler else None
        self._sentences = with_trees(list(sentences_of(pairs).values()), config.parser)
        self._editor = make_editor(model.lm, self._sentences, config.edits)

    def sets(self, step: int, params: Params, batch: Sequence[Pair], rng: np.random.Generator) -> list[Candidate]:
        """Up to n_a for that step, which counts from 1. One search serves `every` steps, which each draw from it."""
        if (step - 1) % self._config.every == 0:
            self._kept = self.search(params, batch, rng)
        if len(self._kept) <= self._config.sets:
            return self._kept
        return [self._kept[index] for index in rng.choice(len(self._kept), self._config.sets, replace=False)]

    def search(self, params: Params, batch: Sequence[Pair], rng: np.random.Generator) -> list[Candidate]:
        """The worst sets, worst first. The processes share out the seeds, which changes no seed's random edits."""
        config, number, keep = self._config, int(rng.integers(2**31)), self._config.sets * self._config.every
        if self._fluency:
            self._fluency.forget()  # or memory would grow with the run
        if self._sampler:
            pairs = sample_pairs(self._sampler, config.seeds, number)
        else:
            pairs = [(pair.premise, pair.hypothesis) for pair in batch[: config.seeds]]
        pairs = list(hosts.share_of(list(dict.fromkeys(pairs))))
        sentences = self._sentences
        if self._parser:
            sentences = {parsed.text: parsed for parsed in self._parser.parse(list(chain.from_iterable(pairs)))}
        targets = [
            Target(row, make_seed(pair, sentences, self._plan.rules.arity), Random(f"{number} {pair}"))
            for row, pair in enumerate(pairs)
        ]
        scorer = ModelScorer(dataclasses.replace(self._model, params=params))
        budget = len(targets) * config.edits_per_seed * len(self._plan.pairs)  # what scoring every draw could take
        state = SearchState(BudgetedScorer(scorer), self._plan, self._editor, self._bound, budget)
        offers = self._strategy(state, targets)
        remembered = state.scorer.queries > 0
        winners = rerank(state.scorer if remembered else scorer, self._plan, self._bound, offers, keep, self._tnorm)
        everywhere = hosts.gather([[-loss, won.sentences, won.variant, won.seed, won.moves] for loss, won in winners])
        return [_received(*fields) for _, *fields in sorted(everywhere)[:keep]]


def _strategy(config: Search, pairs: Sequence[Pair]) -> Strategy:
    if config.strategy == "chains":
        return Chains((pair.texts for pair in pairs), config.edits_per_seed)
    return beam_search if config.strategy == "beam" else partial(perturb, draws=config.edits_per_seed)


def _received(sentences: Sequence[str], variant: int, seed: Sequence[str], moves: Sequence[Any]) -> Candidate:
    """Of the lists that JSON makes of its tuples."""
    made = tuple(tuple((position, Edit(*edit)) for position, edit in move) for move in moves)
    return Candidate(tuple(seed), made, tuple(sentences), variant)
