"""An attack: it edits seeds that violate no rule until they do, or until the budget of queries is spent."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from random import Random
from typing import Any

import numpy as np

from nli_jax.base.progress import progress_bar
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.errors import InputError
from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.plan import Plan, applicable, compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.runtime.precision import for_language_model
from nli_jax.scoring.fluency import search_fluency
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.scorer import Scorer, warn_of_truncation
from nli_jax.scoring.sets import score_sets
from nli_jax.scoring.violation import Violation
from nli_jax.search.beam import LM_ROWS, beam_search, search_in_waves
from nli_jax.search.bound import Bound
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Candidate, Texts, make_seed
from nli_jax.search.causes import with_shared_causes
from nli_jax.search.editor import MAX_EDITED_TOKENS, Seed
from nli_jax.search.kinds import choose_kinds
from nli_jax.search.passages import to_edit
from nli_jax.search.random_edits import random_edits
from nli_jax.search.result import Attack, InterruptedAttack
from nli_jax.search.state import SearchState, Strategy, Target, make_adversarial_example
from nli_jax.search.trees import editable, with_trees
from nli_jax.settings.search import QUERIES_PER_SEED, AttackSettings
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence


class SeedScreener:
    """Scores seeds in order, until `wanted` of them are consistent or half of the `budget` has been spent on them."""

    def __init__(
        self, scorer: BudgetedScorer, exact: Scorer, plan: Plan, seeds: Sequence[Texts], wanted: int, budget: int
    ) -> None:
        self._scorer, self._exact, self._plan, self._seeds = scorer, exact, plan, iter(seeds)
        self._wanted, self._budget = wanted, budget
        self.queries = 0
        self.seeds_broken = 0
        self.already_broken: list[Violation] = []

    def take(self, count: int) -> list[Texts]:
        """Returns the next `count` seeds that violate no rule, or fewer if the seeds or the budget run out."""
        consistent: list[Texts] = []
        broken: list[Texts] = []
        queries_before = self._scorer.queries
        limit = min(queries_before + self._budget // 2 - self.queries, self._budget)
        while block := self._affordable(min(count, self._wanted) - len(consistent), limit):
            scores = score_sets(self._exact, ground_sets(self._plan, block))
            tested = (scores.judged == scores.grounding.applies).all(axis=1) & scores.judged.any(axis=1)
            for texts, violated, is_tested in zip(block, scores.violated, tested, strict=True):
                if violated.any():
                    broken.append(texts)
                elif is_tested:  # else an answer is missing or no rule applies, and it counts as not tried
                    consistent.append(texts)
        self._wanted -= len(consistent)
        self.queries += self._scorer.queries - queries_before
        self._record_violations(broken)
        return consistent

    def _affordable(self, count: int, limit: int) -> list[Texts]:
        block: list[Texts] = []
        while len(block) < count and (texts := next(self._seeds, None)):
            if self._scorer.reserve(next(ground_sets(self._plan, [texts]).text_pairs()), limit):
                block.append(texts)
            else:
                self._seeds = iter(())
        return block

    def _record_violations(self, broken: list[Texts]) -> None:
        violated = score_sets(self._exact, ground_sets(self._plan, broken)).violated
        violations = []
        for row, rule in np.argwhere(violated).tolist():
            number, seed = self.seeds_broken + row, Candidate(broken[row], (), broken[row])
            violations.append(
                make_adversarial_example(self._exact, self._plan, rule, number, seed, self._scorer.queries)
            )
        self.already_broken += violations
        self.seeds_broken += len(broken)


STRATEGIES: dict[str, Strategy] = {"beam": beam_search, "random": random_edits}
_FIRST_WAVE = 16
"""How many seeds are screened and searched first. Each later wave is as large as all those before it."""
_LARGEST_WAVE = 64
"""The most seeds in one wave."""
_PASSAGE_TOKENS = 60
"""A text with more tokens than this counts as a passage, and proposers edit only one of its sentences."""


def search(
    scorer: Scorer,
    pairs: Sequence[Pair],
    rules: RuleSet,
    settings: AttackSettings,
    recorded_settings: dict[str, Any],
    saved: Sequence[Violation] = (),
) -> Attack:
    """Searches for adversarial examples, starting from the pairs on which the model violates no rule.

    Args:
        scorer: the model.
        pairs: the seeds, in the order to try them.
        rules: the rules to violate.
        settings: the strategy, the kinds of edit, the fluency bound and the budget.
        recorded_settings: what the result stores as its settings.
        saved: adversarial examples from an interrupted attack. Each is kept unless its seed is broken again.

    Returns:
        The adversarial examples, with the counts of seeds and queries.

    Raises:
        InterruptedAttack: on Ctrl-C. It holds the result so far.
    """
    plan = compile_rules(applicable(rules, scorer.labels), scorer.labels)
    needs_lm = settings.lm or scorer.lm or min(settings.limits) < math.inf
    lm = language_model_for(scorer, settings.lm) if needs_lm else None
    kinds = choose_kinds(settings.edits, settings.proposers, lm, settings.mlm, settings.transforms)
    fluency = search_fluency(lm, LM_ROWS, for_language_model(scorer.precision, lm.is_large)) if lm else None
    bound, strategy = Bound(fluency, *settings.limits), STRATEGIES[settings.strategy]

    distinct = list(dict.fromkeys(_seed_texts(pair.texts, plan) for pair in pairs))
    max_seeds = settings.max_seeds or len(distinct)
    budget = settings.budget or QUERIES_PER_SEED * min(max_seeds, len(distinct))

    budgeted = BudgetedScorer(scorer)
    exact = budgeted.exact()
    screen = SeedScreener(budgeted, exact, plan, distinct, max_seeds, budget)
    in_waves = strategy is beam_search and not kinds.drawn  # the paper's edits learn from all the seeds
    consistent = screen.take(_FIRST_WAVE if in_waves else max_seeds)
    if not consistent and not screen.seeds_broken:
        raise InputError(
            f"nothing to attack: it takes a seed that a rule fits, and a budget of at least {2 * len(plan.pairs)}"
        )

    sentences = sentences_of(pairs)
    longest = _PASSAGE_TOKENS if kinds.tiers else MAX_EDITED_TOKENS
    seeds = [_editable_seed(texts, sentences, longest) for texts in consistent]
    donors = {}
    if kinds.drawn:
        parsed = with_trees([sentence for seed in seeds for sentence in seed], settings.parser)
        seeds = [tuple(replace(s, brackets=parsed[s.text].brackets) for s in seed) for seed in seeds]
        donors = sentences_of(settings.corpus or pairs) | parsed
    edits = kinds.edits(lm, donors)
    targets: list[Target] = []

    def admit(consistent: Sequence[Texts], seeds: Sequence[Seed]) -> list[Target]:
        first = len(targets)
        for texts, seed in zip(consistent, seeds, strict=True):
            targets.append(Target(len(targets), seed, Random(f"{settings.seed} {texts}")))
        return targets[first:]

    def later_waves() -> Iterator[list[Target]]:
        while consistent := screen.take(min(len(targets), _LARGEST_WAVE)):
            yield admit(consistent, [_editable_seed(texts, sentences, longest) for texts in consistent])

    def result(interrupted: bool) -> Attack:
        finds = [find for target in targets for find in target.finds]
        broken = {find.seed for find in finds}
        finds = sorted(finds + [find for find in saved if find.seed not in broken], key=lambda find: find.rank)
        attacked = max([len(targets), *(find.seed + 1 for find in saved)])
        return Attack(
            rule_set=plan.rules,
            finds=tuple(with_shared_causes(finds)),
            already_broken=tuple(sorted(screen.already_broken, key=lambda find: find.rank)),
            seeds_untried=len(distinct) - attacked - screen.seeds_broken,
            seeds_already_broken=screen.seeds_broken,
            seeds_attacked=attacked,
            seeds_broken=len({find.seed for find in finds}),
            queries=budgeted.queries,
            budget=budget,
            interrupted=interrupted,
            settings=recorded_settings,
            precision=scorer.precision,
            evidence=scorer.evidence,
            unanswered=budgeted.unanswered,
            min_confidence=settings.min_confidence,
        )

    try:
        with progress_bar("attack", budget, " queries", budgeted.queries) as bar:
            state = SearchState(
                budgeted,
                plan,
                edits,
                bound,
                budget,
                exact=exact,
                min_confidence=settings.min_confidence,
                minimise=settings.minimise,
                on_queries=lambda queries: bar.update(queries - bar.n),
                on_find=settings.on_find or (lambda find: None),
            )
            first = admit(consistent, seeds)
            if in_waves:
                max_queries_per_seed = budget / 2 / min(max_seeds, len(distinct))
                search_in_waves(state, chain([first], later_waves()), max_queries_per_seed)
            else:
                strategy(state, first)
    except KeyboardInterrupt:
        raise InterruptedAttack(result(interrupted=True)) from None
    if not kinds.drawn:
        editable({sentence for target in targets for sentence in target.seed})
    warn_of_truncation(scorer)
    return result(interrupted=False)


def _seed_texts(pair: TextPair, plan: Plan) -> Texts:
    return tuple(sentence.text for sentence in make_seed(pair, {}, plan.rules.arity))


def _editable_seed(texts: Texts, sentences: dict[str, Sentence], longest: int) -> Seed:
    """Replaces each passage by its sentence that is most relevant to the other side of the pair."""
    others = texts[-1], *texts[:1] * len(texts)
    return tuple(to_edit(sentences[text], other, longest) for text, other in zip(texts, others, strict=False))
