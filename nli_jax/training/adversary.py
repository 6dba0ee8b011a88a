"""Line 6 of Algorithm 1: substitution sets searched afresh against the current parameters."""

import dataclasses
import math
from collections.abc import Sequence
from itertools import chain, islice
from random import Random

import numpy as np

from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.logic.plan import Plan
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import hosts
from nli_jax.runtime.buckets import scaled_chunk
from nli_jax.runtime.precision import FLOAT32
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.scoring.scorer import Scorer
from nli_jax.search.beam import LM_ROWS, beam_search
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Bound, Candidate, make_seed, propose, sample_pairs, variants
from nli_jax.search.editor import make_editor
from nli_jax.search.hunt import Hunt, Target
from nli_jax.search.reranking import LM_ROUND, rerank
from nli_jax.search.trees import with_trees
from nli_jax.text.parser import find_parser
from nli_jax.training.settings import Search


class Adversary:
    def __init__(self, model: Model, plan: Plan, pairs: Sequence[Pair], config: Search, tnorm: str) -> None:
        self._model, self._plan, self._config, self._tnorm = model, plan, config, tnorm
        lm_rows = LM_ROWS if config.strategy == "beam" else 2 * LM_ROUND
        fluency = Fluency(model.lm, scaled_chunk(lm_rows), model.precision or FLOAT32) if model.lm else None
        self._bound = Bound(fluency, config.max_ratio, config.max_perplexity)
        self._sampler = fluency if config.seeds_from == "lm" else None
        self._parser = find_parser(config.parser) if self._sampler else None
        self._sentences = with_trees(list(sentences_of(pairs).values()), config.parser)
        self._editor = make_editor(model.lm, self._sentences, config.edits.split(","))

    def search(self, params: Params, batch: Sequence[Pair], rng: np.random.Generator) -> list[Candidate]:
        """Up to n_a sets, worst first. The processes share out the seeds, which changes no seed's random edits."""
        config, number = self._config, int(rng.integers(2**31))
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
        winners = (self._by_beam if config.strategy == "beam" else self._by_random_edits)(scorer, targets)
        everywhere = hosts.gather([[-loss, winner.sentences, winner.variant] for loss, winner in winners])
        return [Candidate((), (), tuple(texts), variant) for _, texts, variant in sorted(everywhere)[: config.sets]]

    def _by_random_edits(self, scorer: Scorer, targets: list[Target]) -> list[tuple[float, Candidate]]:
        draws = self._config.edits_per_seed
        candidates = [new for target in targets for new in propose(self._editor, target.seed, draws, target.rng, set())]
        candidates += [new for target in targets for new in islice(variants(self._plan, target.seed), draws // 2)]
        return rerank(scorer, self._plan, self._bound, candidates, self._config.sets, self._tnorm)

    def _by_beam(self, scorer: Scorer, targets: list[Target]) -> list[tuple[float, Candidate]]:
        """Each seed's worst violation, in as many queries as scoring its edits in full could take."""
        budgeted, arity = BudgetedScorer(scorer), self._plan.rules.arity
        budget = len(targets) * self._config.edits_per_seed * len(self._plan.pairs)
        beam_search(Hunt(budgeted, self._plan, self._editor, self._bound, budget, lambda queries: None), targets)
        found = [
            Candidate.unedited(t.seed)._replace(
                sentences=(*find.sentences, *find.sentences[-1:] * arity)[:arity], variant=find.variant
            )
            for t in targets
            for find in t.finds
        ]
        return rerank(budgeted, self._plan, Bound(None, math.inf), found, self._config.sets, self._tnorm)
