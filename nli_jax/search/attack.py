"""An attack: edit seeds that break no rule until they do, or the queries run out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from random import Random

from nli_jax.base.progress import progress_bar
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.data.pairs import sentences_of
from nli_jax.errors import InputError
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plan import Plan, applicable, compile_rules
from nli_jax.logic.transforms import Transforms
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.runtime.precision import for_language_model
from nli_jax.scoring.callables import AnyModel, as_scorer
from nli_jax.scoring.fluency import Fluency, search_fluency
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.scorer import Scorer, suggest_evidence, warn_of_truncation
from nli_jax.search.beam import LM_ROWS, beam_search, search_in_waves
from nli_jax.search.bound import DEFAULT_MAX_SURPRISE, MAX_RATIO_BESIDE_SURPRISE, Bound, is_bounded
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import DEFAULT_MAX_RATIO, Texts, make_seed
from nli_jax.search.causes import with_shared_causes
from nli_jax.search.editor import MAX_EDITED_TOKENS, Editor, Seed, make_editor
from nli_jax.search.finds import CONFIDENT, Attack, Find, InterruptedAttack
from nli_jax.search.kinds import Kinds, Proposers, choose_kinds
from nli_jax.search.passages import to_edit
from nli_jax.search.proposals import Proposals
from nli_jax.search.random_edits import random_edits
from nli_jax.search.screening import Screen
from nli_jax.search.state import SearchState, Strategy, Target
from nli_jax.search.trees import editable, with_trees
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence

QUERIES_PER_SEED = 200
"""The default budget."""
STRATEGIES: dict[str, Strategy] = {"beam": beam_search, "gradient": beam_search, "random": random_edits}
_FIRST_WAVE, _LARGEST_WAVE = 16, 64
_PASSAGE = 60
"""The tokens beyond which proposers get one sentence of a text."""


def attack(
    model: AnyModel,
    pairs: Pairs,
    *,
    rules: Rules = None,
    transforms: Transforms = None,
    budget: int | None = None,
    max_seeds: int | None = None,
    lm: LanguageModel | None = None,
    max_ratio: float | None = None,
    max_perplexity: float = math.inf,
    strategy: str = "beam",
    edits: Sequence[str] | None = None,
    proposers: Proposers = (),
    mlm: str | PathLike[str] | None = None,
    max_surprise: float | None = None,
    min_confidence: float | None = None,
    minimise: bool = True,
    on_find: Callable[[Find], object] | None = None,
    corpus: Pairs | None = None,
    parser: str | PathLike[str] = "auto",
    seed: int = 0,
) -> Attack:
    """Searches edits of `pairs` for fluent sentences on which the model breaks a rule.

    Args:
        transforms: As for `audit`. The search also tries a transformation's later outputs.
        budget: The most distinct ordered pairs to put to the model in all; by default 200 for each seed. Up to half go
            to checking seeds.
        max_seeds: Stop taking seeds once this many break no rule.
        lm: The judge of fluency; by default the model's own, or else distilgpt2 from the hub.
        max_ratio: The most that an edit may multiply its sentence's perplexity by: 2.5, or 1.25 with the paper's edits.
        max_perplexity: The highest perplexity that an edited sentence may have.
        strategy: "random" single edits, as in the paper, or a "beam" over several. "gradient" also names the beam.
        edits: The kinds of edit, which docs/search.md lists. By default all but the paper's where `lm` is pretrained or
            `mlm` is given, and otherwise the paper's: "word", "remove" and "insert".
        proposers: Your own kinds of edit, as a list of `Proposer`s or a dict by name. With `edits=[]` they are alone.
        mlm: The masked language model that proposes words: a BERT or RoBERTa, by hub name or folder.
        max_surprise: The most nats by which an edit may make its span and the next two words less likely. By default
            4, but no bound with the paper's edits alone, or where `max_ratio` is off.
        min_confidence: The least probability of each answer in a find: 0.65, or 0 with the paper's edits.
        minimise: Whether to spend queries on undoing the edits that a find does not need.
        on_find: Is called with each find as it comes.
        corpus: Pairs whose trees give the subtrees to insert, besides the seeds' own; by default `pairs`.
        parser: For seeds without trees: "auto", "stanza", "none" or a folder of stanza's resources.

    >>> import math, nli_jax
    >>> def model(pairs):  # it sees a contradiction whenever the hypothesis has a cat
    ...     cats = ["cat" in hypothesis for _, hypothesis in pairs]
    ...     return [{"entailment": 0, "neutral": 1 - cat, "contradiction": cat} for cat in cats]
    >>> seeds = [("A cat sleeps on the sofa.", "The cat is tired.")]
    >>> def pets(pairs):  # a Proposer: for each (sentence, other sentence), rewritings of the first
    ...     return [[sentence.replace("cat", pet) for pet in ("dog", "rabbit")] for sentence, _ in pairs]
    >>> result = nli_jax.attack(model, seeds, rules="R2", edits=[], proposers=[pets], max_ratio=math.inf)
    >>> result.finds[0].sentences
    ('A dog sleeps on the sofa.', 'The cat is tired.')
    """
    if strategy not in STRATEGIES:
        raise InputError(f"the strategies are {', '.join(STRATEGIES)}, not {strategy!r}")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise InputError(f"min_confidence is a probability, not {min_confidence!r}")
    pairs = as_pairs(pairs, labelled=False)
    if not pairs:
        raise InputError("there are no pairs to attack")
    scorer = as_scorer(model, pairs[0].texts).quick()
    suggest_evidence([pair.premise for pair in pairs], scorer)
    plan = compile_rules(applicable(load_rules(rules, transforms), scorer.labels), scorer.labels)
    if lm is None and (is_bounded(max_ratio, max_perplexity, max_surprise) or scorer.lm):
        lm = language_model_for(scorer)
    kinds = choose_kinds(edits, proposers, lm, mlm)
    bound = _bound(kinds, _fluency(lm, scorer) if lm else None, max_ratio, max_perplexity, max_surprise)
    if min_confidence is None:
        min_confidence = CONFIDENT if kinds.tiers else 0.0
    distinct = list(dict.fromkeys(_texts((pair.premise, pair.hypothesis), plan) for pair in pairs))
    max_seeds = len(distinct) if max_seeds is None else max_seeds
    budget = QUERIES_PER_SEED * min(max_seeds, len(distinct)) if budget is None else budget

    budgeted = BudgetedScorer(scorer)
    exact = budgeted.exact()
    screen = Screen(budgeted, exact, plan, distinct, max_seeds, budget)
    in_waves = STRATEGIES[strategy] is beam_search and not kinds.drawn  # the paper's edits learn from all the seeds
    clean = screen.take(_FIRST_WAVE if in_waves else max_seeds)
    if not clean and not screen.seeds_broken:
        raise InputError(
            f"nothing to attack: it takes a seed that a rule fits, and a budget of at least {2 * len(plan.pairs)}"
        )

    given = sentences_of(pairs)
    longest = _PASSAGE if kinds.tiers else MAX_EDITED_TOKENS
    seeds = [_seed(texts, given, longest) for texts in clean]
    editor: Editor | Proposals = Proposals(kinds.tiers)
    if kinds.drawn:
        parsed = with_trees([sentence for each in seeds for sentence in each], parser)
        seeds = [tuple(replace(s, brackets=parsed[s.text].brackets) for s in each) for each in seeds]
        donors = (given if corpus is None else sentences_of(as_pairs(corpus, labelled=False))) | parsed
        drawing = make_editor(lm, donors, kinds.drawn)
        editor = Proposals(kinds.tiers, drawing) if kinds.tiers else drawing
    targets: list[Target] = []

    def admit(clean: Sequence[Texts], seeds: Sequence[Seed]) -> list[Target]:
        first = len(targets)
        for texts, each in zip(clean, seeds, strict=True):
            targets.append(Target(len(targets), each, Random(f"{seed} {texts}")))
        return targets[first:]

    def later_waves() -> Iterator[list[Target]]:
        while clean := screen.take(min(len(targets), _LARGEST_WAVE)):
            yield admit(clean, [_seed(texts, given, longest) for texts in clean])

    def result(interrupted: bool) -> Attack:
        finds = sorted((find for target in targets for find in target.finds), key=lambda find: find.rank)
        return Attack(
            rules=tuple(rule.name for rule in plan.rules),
            finds=tuple(with_shared_causes(finds)),
            already_broken=tuple(sorted(screen.already_broken, key=lambda find: find.rank)),
            seeds_untried=len(distinct) - len(targets) - screen.seeds_broken,
            seeds_already_broken=screen.seeds_broken,
            seeds_attacked=len(targets),
            seeds_broken=sum(bool(target.finds) for target in targets),
            queries=budgeted.queries,
            budget=budget,
            interrupted=interrupted,
            precision=scorer.precision,
            evidence=scorer.evidence,
            unanswered=budgeted.unanswered,
            min_confidence=min_confidence,
        )

    try:
        with progress_bar("attack", budget, " queries", budgeted.queries) as bar:
            state = SearchState(
                budgeted,
                plan,
                editor,
                bound,
                budget,
                exact=exact,
                min_confidence=min_confidence,
                minimise=minimise,
                on_queries=lambda queries: bar.update(queries - bar.n),
                on_find=on_find or (lambda find: None),
            )
            first = admit(clean, seeds)
            if in_waves:
                share = budget / 2 / min(max_seeds, len(distinct))
                search_in_waves(state, chain([first], later_waves()), share)
            else:
                STRATEGIES[strategy](state, first)
    except KeyboardInterrupt:
        raise InterruptedAttack(result(interrupted=True)) from None
    if not kinds.drawn:
        editable({sentence for target in targets for sentence in target.seed})
    warn_of_truncation(scorer)
    return result(interrupted=False)


def _bound(
    kinds: Kinds, fluency: Fluency | None, max_ratio: float | None, max_perplexity: float, max_surprise: float | None
) -> Bound:
    """With the paper's edits alone, the defaults are the paper's bound."""
    if max_ratio is None:
        max_ratio = MAX_RATIO_BESIDE_SURPRISE if kinds.tiers else DEFAULT_MAX_RATIO
    if max_surprise is None:
        max_surprise = DEFAULT_MAX_SURPRISE if kinds.tiers and max_ratio < math.inf else math.inf
    return Bound(fluency, max_ratio, max_perplexity, max_surprise)


def _texts(pair: TextPair, plan: Plan) -> Texts:
    return tuple(sentence.text for sentence in make_seed(pair, {}, plan.rules.arity))


def _seed(texts: Texts, given: dict[str, Sentence], longest: int) -> Seed:
    others = texts[-1], *texts[:1] * len(texts)
    return tuple(to_edit(given[text], other, longest) for text, other in zip(texts, others, strict=False))


def _fluency(lm: LanguageModel, scorer: Scorer) -> Fluency:
    return search_fluency(lm, LM_ROWS, for_language_model(scorer.precision, lm.gains))
