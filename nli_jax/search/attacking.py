"""An attack: edit seeds that break no rule until they do, or the queries run out."""

import math
from collections.abc import Sequence
from itertools import chain, islice, takewhile
from os import PathLike
from random import Random

import numpy as np

from nli_jax.data.given import Pairs, as_pairs
from nli_jax.data.pairs import sentences_of
from nli_jax.errors import InputError
from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plan import Plan, applicable, compile_rules
from nli_jax.logic.transforms import Transforms
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.progress import progress_bar
from nli_jax.runtime.buckets import scaled_chunk
from nli_jax.runtime.precision import for_language_model
from nli_jax.scoring.callables import AnyModel, as_scorer
from nli_jax.scoring.fluency import RememberingFluency
from nli_jax.scoring.loading import language_model_for
from nli_jax.scoring.scorer import Scorer, suggest_evidence, warn_of_truncation
from nli_jax.scoring.sets import score_sets
from nli_jax.search.beam import LM_ROWS, beam_search
from nli_jax.search.budget import BudgetedScorer
from nli_jax.search.candidates import DEFAULT_MAX_RATIO, Bound, Candidate, Texts, make_seed
from nli_jax.search.editor import make_editor
from nli_jax.search.finds import Attack, InterruptedAttack
from nli_jax.search.hunt import Hunt, Target, make_find
from nli_jax.search.random_edits import random_edits
from nli_jax.search.trees import with_trees
from nli_jax.text.edits import KINDS
from nli_jax.text.encoding import TextPair

QUERIES_PER_SEED = 200
"""The default budget."""
STRATEGIES = ("beam", "gradient", "random")


def attack(
    model: AnyModel,
    pairs: Pairs,
    *,
    rules: Rules = None,
    transforms: Transforms = None,
    budget: int | None = None,
    max_seeds: int | None = None,
    lm: LanguageModel | None = None,
    max_ratio: float = DEFAULT_MAX_RATIO,
    max_perplexity: float = math.inf,
    strategy: str = "beam",
    edits: Sequence[str] = KINDS,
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
        max_ratio: The most that an edit may multiply its sentence's perplexity by.
        max_perplexity: The highest perplexity that an edited sentence may have.
        strategy: "random" single edits, as in the paper, or a "beam" over several. "gradient" also names the beam.
        edits: Any of "word", "remove", "insert" and "aligned".
        corpus: Pairs whose trees give the subtrees to insert, besides the seeds' own; by default `pairs`.
        parser: For seeds without trees: "auto", "stanza", "none" or a folder of stanza's resources.

    >>> import math, nli_jax
    >>> def model(pairs):  # it sees a contradiction whenever the hypothesis has a cat
    ...     cats = ["cat" in hypothesis for _, hypothesis in pairs]
    ...     return [{"entailment": 0, "neutral": 1 - cat, "contradiction": cat} for cat in cats]
    >>> seeds = [("A cat sleeps on the sofa.", "The cat is tired.")]
    >>> nli_jax.attack(model, seeds, rules="R2", max_ratio=math.inf, parser="none").seeds_broken
    1
    """
    if strategy not in STRATEGIES:
        raise InputError(f"the strategies are {', '.join(STRATEGIES)}, not {strategy!r}")
    pairs = as_pairs(pairs, labelled=False)
    if not pairs:
        raise InputError("there are no pairs to attack")
    scorer = as_scorer(model, pairs[0].texts).quick()
    suggest_evidence([pair.premise for pair in pairs], scorer)
    plan = compile_rules(applicable(load_rules(rules, transforms), scorer.labels), scorer.labels)
    if lm is None and (min(max_ratio, max_perplexity) < math.inf or scorer.lm):
        lm = language_model_for(scorer)
    fluency = (
        RememberingFluency(lm, scaled_chunk(LM_ROWS), for_language_model(scorer.precision, lm.gains)) if lm else None
    )
    bound = Bound(fluency, max_ratio, max_perplexity)
    distinct = list(dict.fromkeys(_texts((pair.premise, pair.hypothesis), plan) for pair in pairs))
    max_seeds = len(distinct) if max_seeds is None else max_seeds
    budget = QUERIES_PER_SEED * min(max_seeds, len(distinct)) if budget is None else budget

    budgeted = BudgetedScorer(scorer)
    exact = budgeted.exact()
    clean, broken = _screen(budgeted, exact, plan, distinct, max_seeds, budget // 2)
    if not clean and not broken:
        raise InputError(
            f"nothing to attack: it takes a seed that a rule fits, and a budget of at least {2 * len(plan.pairs)}"
        )

    given = sentences_of(pairs)
    sentences = with_trees([given[text] for texts in clean for text in texts], parser)
    donors = (given if corpus is None else sentences_of(as_pairs(corpus, labelled=False))) | sentences
    editor = make_editor(lm, donors, edits)
    targets = [
        Target(number, make_seed((texts[0], texts[-1]), sentences, len(texts)), Random(f"{seed} {texts}"))
        for number, texts in enumerate(clean)
    ]
    already_broken = tuple(
        make_find(exact, plan, rule, row, Candidate(broken[row], (), broken[row]), budgeted.queries)
        for row, rule in np.argwhere(score_sets(exact, ground_sets(plan, broken)).violated).tolist()
    )

    def result(interrupted: bool) -> Attack:
        return Attack(
            rules=tuple(rule.name for rule in plan.rules),
            finds=tuple(chain.from_iterable(target.finds for target in targets)),
            already_broken=already_broken,
            seeds_untried=len(distinct) - len(clean) - len(broken),
            seeds_already_broken=len(broken),
            seeds_attacked=len(targets),
            seeds_broken=sum(bool(target.finds) for target in targets),
            queries=budgeted.queries,
            budget=budget,
            interrupted=interrupted,
            precision=scorer.precision,
            evidence=scorer.evidence,
            unanswered=budgeted.unanswered,
        )

    try:
        with progress_bar("attack", budget, " queries", budgeted.queries) as bar:
            hunt = Hunt(budgeted, plan, editor, bound, budget, lambda queries: bar.update(queries - bar.n), exact)
            if strategy == "random":
                random_edits(hunt, targets)
            else:
                beam_search(hunt, targets)
    except KeyboardInterrupt:
        raise InterruptedAttack(result(interrupted=True)) from None
    warn_of_truncation(scorer)
    return result(interrupted=False)


def _texts(pair: TextPair, plan: Plan) -> Texts:
    return tuple(sentence.text for sentence in make_seed(pair, {}, plan.rules.arity))


def _screen(
    scorer: BudgetedScorer, exact: Scorer, plan: Plan, seeds: list[Texts], wanted: int, budget: int
) -> tuple[list[Texts], list[Texts]]:
    """The seeds that break no rule and those that do, in order, until `wanted` are clean or the budget is spent."""
    clean: list[Texts] = []
    broken: list[Texts] = []
    needs = ((texts, next(ground_sets(plan, [texts]).text_pairs())) for texts in seeds)
    affordable = (texts for texts, _ in takewhile(lambda need: scorer.reserve(need[1], budget), needs))
    while block := list(islice(affordable, max(wanted - len(clean), 0))):
        scores = score_sets(exact, ground_sets(plan, block))
        tested = (scores.judged == scores.grounding.applies).all(axis=1) & scores.judged.any(axis=1)
        for texts, violated, is_tested in zip(block, scores.violated, tested, strict=True):
            if violated.any():
                broken.append(texts)
            elif is_tested:  # else an answer is missing or no rule applies, and it counts as not tried
                clean.append(texts)
    return clean, broken
