"""Line 6 of Algorithm 1: substitution sets made by editing the batch's pairs, at random or by a search."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from random import Random
from typing import NamedTuple

import numpy as np

from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.logic.losses import TNorm, godel
from nli_jax.logic.plan import Plan, by_pairs
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import hosts
from nli_jax.runtime.precision import FLOAT32
from nli_jax.scoring.fluency import search_fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.beam import LM_ROWS, beam_search
from nli_jax.search.bound import Bound
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Candidate, Texts, make_seed, sample_pairs
from nli_jax.search.chains import Chains
from nli_jax.search.kinds import Kinds
from nli_jax.search.reranking import LM_ROUND, perturb, rerank
from nli_jax.search.state import SearchState, Strategy, Target
from nli_jax.search.trees import with_trees
from nli_jax.settings.run import Search
from nli_jax.text.labels import agree
from nli_jax.text.parser import find_parser
from nli_jax.text.sentence import Sentence

_STEPS_AHEAD = 25
_VARIANTS = 4
"""Of a transformation's outputs, how many a set that is not searched chooses among."""


class Found(NamedTuple):
    """They sort worst first."""

    gain: float
    """Minus J(S), or 0 if it was not scored."""
    sentences: Texts
    variant: int
    group: int
    """Which of `Adversary.groups` it is for."""


class Adversary:
    def __init__(
        self,
        model: Model,
        plan: Plan,
        pairs: Sequence[Pair],
        config: Search,
        kinds: Kinds,
        tnorm: TNorm = godel,
        seed: int = 0,
    ) -> None:
        self._model, self.config, self._tnorm = model, config, tnorm
        self.groups = by_pairs(plan, model.labels) if config.per_set == "one_rule" else [plan]
        self._strategy, self._kept = _strategy(config, pairs), list[Found]()
        lm_rows = LM_ROWS if config.strategy == "beam" else 2 * LM_ROUND
        lm = model.lm if config.needs_lm else None
        self._fluency = search_fluency(lm, lm_rows, model.precision or FLOAT32) if lm else None
        self._bound = Bound(self._fluency, *config.limits)
        self._sampler = self._fluency if config.seeds_from == "lm" else None
        self._parser = find_parser(config.parser) if self._sampler else None
        self._sentences = with_trees(list(sentences_of(pairs).values()), config.parser) if kinds.drawn else {}
        self._edits = kinds.edits(model.lm, self._sentences)
        self._pairs, self._seed, self._ahead = pairs, seed, dict[int, list[Found]]()

    def sets(self, step: int, params: Params, batch: Sequence[Pair], rng: np.random.Generator) -> list[Found]:
        """Up to n_a for that step, which counts from 1. One search serves `every` steps, which each draw from it."""
        count = self.config.sets or len(batch)
        if self._edits.are_ranked and not self.config.is_searched and not self._sampler:
            return self._made_ahead(step - 1)
        if (step - 1) % self.config.every == 0:
            self._kept = self.search(params, batch, rng)
        if len(self._kept) <= count:
            return self._kept
        return sorted(self._kept[index] for index in rng.choice(len(self._kept), count, replace=False))

    def search(self, params: Params, batch: Sequence[Pair], rng: np.random.Generator) -> list[Found]:
        """The worst sets, worst first. The processes share out the seeds, which changes no seed's random edits."""
        config, number = self.config, int(rng.integers(2**31))
        keep = (config.sets or len(batch)) * config.every
        self._edits.forget()
        if self._fluency:
            self._fluency.forget()  # or memory would grow with the run
        pairs, sentences = batch[: config.seeds or keep], self._sentences
        if self._sampler:
            pairs = [Pair(*texts) for texts in sample_pairs(self._sampler, config.seeds or keep, number)]
        if self._parser:
            sentences = {parsed.text: parsed for parsed in self._parser.parse([*sentences_of(pairs)])}
        targets = self._targets(pairs, sentences, number)
        found = self._searched(params, targets, keep) if config.is_searched else self._drawn(targets)
        return sorted(_received(*fields) for fields in hosts.gather([list(each) for each in found]))[:keep]

    def _targets(self, pairs: Sequence[Pair], parsed: Mapping[str, Sentence], number: int) -> list[tuple[int, Target]]:
        """This process's, each with its group. A rule of one variable takes either sentence, if it is plain."""
        targets = []
        for pair, group in hosts.share_of(self._allotted(pairs, Random(number))):
            rng, rules = Random(f"{number} {pair.texts}"), self.groups[group].rules
            first = rng.choice(pair.texts) if rules.arity == 1 and rules.plain else pair.premise
            targets.append((group, Target(0, make_seed((first, pair.hypothesis), parsed, rules.arity), rng)))
        return targets

    def _made_ahead(self, step: int) -> list[Found]:
        """Proposers are dear unless asked about many sentences at once. So their seeds are from all the pairs."""
        if step not in self._ahead:
            steps, rng = (
                range(start := step - step % _STEPS_AHEAD, start + _STEPS_AHEAD),
                Random(f"{self._seed} {start}"),
            )
            size = min(self.config.sets or 1, len(self._pairs))
            targets = [
                (n, *own)
                for n in steps
                for own in self._targets(rng.sample(self._pairs, size), self._sentences, rng.getrandbits(31))
            ]
            self._edits.forget()
            found = self._drawn([(group, target) for _, group, target in targets])
            self._ahead = {n: [] for n in steps}
            for n, *fields in sorted(
                hosts.gather([[n, *each] for (n, _, _), each in zip(targets, found, strict=True)])
            ):
                self._ahead[n].append(_received(*fields))
        return self._ahead[step]

    def edited(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Each with one random edit, which depends on its place and its texts alone."""
        seeds = [
            (make_seed(p.texts, self._sentences, 2), (0, 1), Random(f"{n} {p.texts}")) for n, p in enumerate(pairs)
        ]
        made = (
            Candidate.unedited(seed).then(move)
            for (seed, _, _), move in zip(seeds, self._edits.draw(seeds), strict=True)
        )
        return [Pair(each.sentences[0], each.sentences[1]) for each in made if each.edits]

    def _allotted(self, pairs: Sequence[Pair], rng: Random) -> list[tuple[Pair, int]]:
        """Each pair's group of rules. Every rule has the same share, so that a step's size hardly varies.

        The groups of most variables choose first, as their bodies seldom hold, and take pairs whose label could serve.
        """
        left, allotted = list({pair.texts: pair for pair in pairs}.values()), list[tuple[Pair, int]]()
        rules = sum(len(plan.rules) for plan in self.groups)
        for group, plan in sorted(enumerate(self.groups), key=lambda numbered: -numbered[1].rules.arity):
            count = int(len(left) * len(plan.rules) / rules + rng.random())
            left.sort(key=lambda pair: plan.rules.arity > 2 and not _could_hold(plan, pair.label))
            allotted += [(pair, group) for pair in left[:count]]
            left, rules = left[count:], rules - len(plan.rules)
        return allotted

    def _drawn(self, targets: Sequence[tuple[int, Target]]) -> list[Found]:
        """Past two variables, a seed's last sentence is a copy, and it is the one to edit."""
        seeds = [(t.seed, range(len(t.seed))[2:] or range(len(t.seed)), t.rng) for _, t in targets]
        return [
            Found(0.0, Candidate.unedited(target.seed).then(move).texts, target.rng.randrange(_VARIANTS), group)
            for (group, target), move in zip(targets, self._edits.draw(seeds), strict=True)
        ]

    def _searched(self, params: Params, targets: Sequence[tuple[int, Target]], keep: int) -> list[Found]:
        scorer, found = ModelScorer(dataclasses.replace(self._model, params=params)), []
        for group, plan in enumerate(self.groups):
            own = [target for number, target in targets if number == group]
            budget = len(own) * self.config.edits_per_seed * len(plan.pairs)  # what scoring every draw could take
            state = SearchState(BudgetedScorer(scorer), plan, self._edits, self._bound, budget)
            offers = self._strategy(state, own) if own else []
            judge = state.scorer if state.scorer.queries else scorer
            winners = rerank(judge, plan, self._bound, offers, keep, self._tnorm) if offers else []
            found += [Found(-loss, won.texts, won.variant, group) for loss, won in winners]
        return found


def _received(gain: float, sentences: Sequence[str], variant: int, group: int) -> Found:
    """Of the list that JSON makes of it."""
    return Found(gain, tuple(sentences), variant, group)


def _could_hold(plan: Plan, label: str | None) -> bool:
    first_atoms = chain.from_iterable(rule.body[:1] for rule in plan.rules)
    return not label or any(agree(label, atom.label) != atom.negated for atom in first_atoms)


def _strategy(config: Search, pairs: Sequence[Pair]) -> Strategy:
    if config.strategy == "chains":
        return Chains((pair.texts for pair in pairs), config.edits_per_seed)
    return beam_search if config.strategy == "beam" else partial(perturb, draws=config.edits_per_seed)
