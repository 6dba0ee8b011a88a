"""An attack: edit seeds that break no rule until they do, or the queries run out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from random import Random
from typing import Any

from nli_jax.base.progress import progress_bar
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.errors import InputError
from nli_jax.logic.plan import Plan, applicable, compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.runtime.precision import for_language_model
from nli_jax.scoring.fluency import search_fluency
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.scorer import Scorer, warn_of_truncation
from nli_jax.scoring.violation import Violation
from nli_jax.search.beam import LM_ROWS, beam_search, search_in_waves
from nli_jax.search.bound import Bound
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import Texts, make_seed
from nli_jax.search.causes import with_shared_causes
from nli_jax.search.editor import MAX_EDITED_TOKENS, Seed
from nli_jax.search.finds import Attack, InterruptedAttack
from nli_jax.search.kinds import choose_kinds
from nli_jax.search.passages import to_edit
from nli_jax.search.random_edits import random_edits
from nli_jax.search.screening import Screen
from nli_jax.search.state import SearchState, Strategy, Target
from nli_jax.search.trees import editable, with_trees
from nli_jax.settings.search import QUERIES_PER_SEED, AttackSettings
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence

STRATEGIES: dict[str, Strategy] = {"beam": beam_search, "random": random_edits}
_FIRST_WAVE, _LARGEST_WAVE = 16, 64
_PASSAGE = 60
"""The tokens beyond which proposers get one sentence of a text."""


def search(
    scorer: Scorer,
    pairs: Sequence[Pair],
    rules: RuleSet,
    settings: AttackSettings,
    made: dict[str, Any],
    saved: Sequence[Violation] = (),
) -> Attack:
    """`made` becomes the result's settings. The `saved` finds of a seed that is not broken again are kept."""
    plan = compile_rules(applicable(rules, scorer.labels), scorer.labels)
    needs_lm = settings.lm or scorer.lm or min(settings.limits) < math.inf
    lm = language_model_for(scorer, settings.lm) if needs_lm else None
    kinds = choose_kinds(settings.edits, settings.proposers, lm, settings.mlm, settings.transforms)
    fluency = search_fluency(lm, LM_ROWS, for_language_model(scorer.precision, lm.gains)) if lm else None
    bound, strategy = Bound(fluency, *settings.limits), STRATEGIES[settings.strategy]

    distinct = list(dict.fromkeys(_texts((pair.premise, pair.hypothesis), plan) for pair in pairs))
    max_seeds = settings.max_seeds or len(distinct)
    budget = settings.budget or QUERIES_PER_SEED * min(max_seeds, len(distinct))

    budgeted = BudgetedScorer(scorer)
    exact = budgeted.exact()
    screen = Screen(budgeted, exact, plan, distinct, max_seeds, budget)
    in_waves = strategy is beam_search and not kinds.drawn  # the paper's edits learn from all the seeds
    clean = screen.take(_FIRST_WAVE if in_waves else max_seeds)
    if not clean and not screen.seeds_broken:
        raise InputError(
            f"nothing to attack: it takes a seed that a rule fits, and a budget of at least {2 * len(plan.pairs)}"
        )

    given = sentences_of(pairs)
    longest = _PASSAGE if kinds.tiers else MAX_EDITED_TOKENS
    seeds = [_seed(texts, given, longest) for texts in clean]
    donors = {}
    if kinds.drawn:
        parsed = with_trees([sentence for each in seeds for sentence in each], settings.parser)
        seeds = [tuple(replace(s, brackets=parsed[s.text].brackets) for s in each) for each in seeds]
        donors = sentences_of(settings.corpus or pairs) | parsed
    edits = kinds.edits(lm, donors)
    targets: list[Target] = []

    def admit(clean: Sequence[Texts], seeds: Sequence[Seed]) -> list[Target]:
        first = len(targets)
        for texts, each in zip(clean, seeds, strict=True):
            targets.append(Target(len(targets), each, Random(f"{settings.seed} {texts}")))
        return targets[first:]

    def later_waves() -> Iterator[list[Target]]:
        while clean := screen.take(min(len(targets), _LARGEST_WAVE)):
            yield admit(clean, [_seed(texts, given, longest) for texts in clean])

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
            settings=made,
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
            first = admit(clean, seeds)
            if in_waves:
                share = budget / 2 / min(max_seeds, len(distinct))
                search_in_waves(state, chain([first], later_waves()), share)
            else:
                strategy(state, first)
    except KeyboardInterrupt:
        raise InterruptedAttack(result(interrupted=True)) from None
    if not kinds.drawn:
        editable({sentence for target in targets for sentence in target.seed})
    warn_of_truncation(scorer)
    return result(interrupted=False)


def _texts(pair: TextPair, plan: Plan) -> Texts:
    return tuple(sentence.text for sentence in make_seed(pair, {}, plan.rules.arity))


def _seed(texts: Texts, given: dict[str, Sentence], longest: int) -> Seed:
    others = texts[-1], *texts[:1] * len(texts)
    return tuple(to_edit(given[text], other, longest) for text, other in zip(texts, others, strict=False))
