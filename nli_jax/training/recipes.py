"""Recipes: the parts of Algorithm 1 that a run's config chooses.

The paper's method, the default method, the control and training on claims differ only in the values made here.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.data.sets import SentenceSet
from nli_jax.errors import InputError
from nli_jax.logic.library import load_rules
from nli_jax.logic.losses import TNORMS, TNorm
from nli_jax.logic.plan import training_plan
from nli_jax.logic.plugins import resolve_plugin, resolve_plugins
from nli_jax.logic.projection import linked_pairs
from nli_jax.logic.reversal import labels_for_augmentation
from nli_jax.logic.rules import RuleSet
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import buckets
from nli_jax.runtime.precision import FLOAT32, for_training
from nli_jax.scoring.automatic import scoring_precision
from nli_jax.scoring.fluency import search_fluency
from nli_jax.search.beam import LM_ROWS, beam_search
from nli_jax.search.bound import LM_ROUND, Bound
from nli_jax.search.candidates import Candidates
from nli_jax.search.chains import Chains
from nli_jax.search.edits import Edits
from nli_jax.search.kinds import default_kinds, make_edits
from nli_jax.search.reranking import perturb_seeds
from nli_jax.search.state import SearchState, Strategy, Target
from nli_jax.settings.run import Phase, RunSettings, SearchConfig
from nli_jax.text.parser import find_parser
from nli_jax.training import adversaries
from nli_jax.training.batch import Batch, collate
from nli_jax.training.batch_shapes import ShapeCache
from nli_jax.training.examples import NO_RULES, Weighting, example_sampler, split_data
from nli_jax.training.loop import Adversary
from nli_jax.training.losses import loss_fn, reference_teacher, rule_teacher
from nli_jax.training.model_inputs import make_apply_fn
from nli_jax.training.pools import pool_triples
from nli_jax.training.sampling import Sampler, epoch_sampler, row_widths
from nli_jax.training.step import Loss, Metrics
from nli_jax.training.weighted_sets import WeightedSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """What one phase trains on, and what it minimises."""

    sampler: Sampler
    collate: Callable[..., PyTree]
    """A function `collate(examples, step, shapes=ShapeCache)`."""
    loss: Loss
    constants: Mapping[str, PyTree] = field(default_factory=dict)
    """Arrays that the loss takes as keywords."""
    adversary: Adversary | None = None
    fluency_counts: Counter[str] = field(default_factory=Counter)
    """Where the adversary counts the candidates that the language model judged and rejected."""
    label_shares: Mapping[str, float] = field(default_factory=dict)
    """How often the data has each label, to tell when the model has all but stopped predicting one."""
    unit: str = "pairs"
    """What the examples are, for the name of the metric of speed."""


def language_model_recipe(lm: LanguageModel, pairs: Sequence[Pair], phase: Phase, seed: Sequence[int]) -> Recipe:
    """Minimises the mean negative log-likelihood of the distinct sentences of `pairs`."""
    sentences, shards = list(sentences_of(pairs)), jax.device_count() * phase.microbatches
    size = phase.batch_size + -phase.batch_size % shards

    def collate_sentences(texts: Sequence[str], step: int, shapes: ShapeCache) -> PyTree:
        weights = np.zeros(size, np.float32)
        weights[: len(texts)] = 1 / len(texts)
        ids = buckets.take(lm.tokenise([*texts, *[texts[0]] * (size - len(texts))]))
        return jax.tree.map(lambda array: array.reshape(shards, -1, *array.shape[1:]), (ids, weights))

    def loss(params: Params, shard: PyTree) -> tuple[Float[Array, ""], Metrics]:
        ids, weights = shard
        losses, tokens = jax.vmap(lm.apply_one, (None, 0, None))(params, ids, None)
        return weights @ losses, {"tokens": weights @ tokens}

    widths, too_long = row_widths(sentences, lm.tokenise)
    if too_long:
        log.warning("%d sentences are longer than the language model reads, so it learns their starts", len(too_long))
    sampler = epoch_sampler(sentences, phase.batch_size, seed, widths)
    return Recipe(sampler, collate_sentences, loss, unit="sentences")


def classifier_recipe(
    model: Model,
    sets: Sequence[SentenceSet],
    weighting: Weighting,
    config: RunSettings,
    phase: Phase,
    seed: Sequence[int],
    context_words: int | None = None,
    adversary_rules: RuleSet = NO_RULES,
    terms: Mapping[str, Any] | None = None,
) -> Recipe:
    """Trains a classifier on `sets` with that `weighting`. The plan has room for an adversary's rules too."""
    main, further = split_data(sets, weighting)
    has_tuples = weighting.batches_pools or any(not example.is_pair for example in sets)
    rules = [*weighting.pair_rules, *(weighting.set_rules if has_tuples else ()), *adversary_rules]
    plan = training_plan(RuleSet(tuple(dict.fromkeys(rules))), model.labels)
    label_counts = Counter(example.label for example in main)

    lacks_labels = None in label_counts or bool(further)
    teacher = None
    if weighting.has_rule_teacher:
        teacher = rule_teacher
        linked_pairs(plan)  # refuses now the rules that the teacher cannot take
    elif weighting.has_reference and lacks_labels:
        teacher = reference_teacher
    apply_fn = make_apply_fn(model, config.model.rematerialise)
    loss = partial(loss_fn, apply_fn=apply_fn, plan=plan, tnorm=tnorm_of(config), teacher=teacher, terms=terms)

    def with_converted_weights(params: Params, batch: Batch, converted: Params, **constants: PyTree) -> Any:
        return loss(params | converted, batch, **constants)

    return Recipe(
        example_sampler(model, main, further, weighting, phase.batch_size, seed, context_words),
        partial(
            collate, model=model, plan=plan, microbatches=phase.microbatches, seed=seed, context_words=context_words
        ),
        with_converted_weights,
        constants=_fixed_weights(model, has_reference=bool(teacher and weighting.has_reference)),
        label_shares={label: label_counts[label] / len(main) for label in model.labels},
    )


def _fixed_weights(model: Model, has_reference: bool) -> dict[str, Params]:
    """Converts the weights that do not change to their precision, once.

    The frozen layers and the reference model need no gradient, so they take the precision of scoring, such as int8.
    """
    for_scoring, converted = model.params_in(scoring_precision(model)), {}
    if model.convert and for_scoring is not model.params:
        adapted = {name: model.params[name] for name in model.params.keys() & {"adapted"}}
        converted = {"frozen": for_scoring["frozen"]} | model.convert(adapted, _training_precision(model))
    return {"converted": converted} | ({"reference": for_scoring["params"]} if has_reference else {})


def _training_precision(model: Model) -> str:
    return for_training(model.precision or FLOAT32, model.is_large)


def regularising_recipe(
    model: Model,
    sets: Sequence[SentenceSet],
    config: RunSettings,
    edits: Edits | None,
    seed: Sequence[int],
    context_words: int | None = None,
) -> Recipe:
    """Makes the recipe of the phase `regularise`: the rules on the data and on adversarial sets, and any teacher."""
    rules, in_batch = load_rules(config.rules, config.transforms).within(model.labels), config.in_batch
    weight = in_batch.weight * (2 * config.regularise.batch_size if in_batch.aggregate == "sum" else 1)
    weighting = Weighting(
        pair_rules=in_batch_rules(config).within(model.labels) if weight else NO_RULES,
        set_rules=rules if weight else NO_RULES,
        rule_weight=weight,
        has_rule_teacher=in_batch.method == "teach",
        has_reference=config.anchor,
        swap=config.swap,
        reverse_labels=labels_for_augmentation(rules) if config.swap else {},
        batches_pools=trains_on_pools(config, sets),
    )
    terms = resolve_plugins(config.loss_terms, "loss term", config.transforms)
    adversary_rules = rules if config.search.weight else NO_RULES
    recipe = classifier_recipe(
        model, sets, weighting, config, config.regularise, seed, context_words, adversary_rules, terms
    )
    if weight and weighting.batches_pools:
        triple_weight = weight * in_batch.pool_weight / config.regularise.batch_size
        recipe = _with_pool_triples(recipe, rules.plain.with_arity([3]), triple_weight)
    if not config.search.weight:
        return recipe
    if edits:
        pairs = [example.first_pair() for example in sets]
        adversary = _editing_adversary(model, rules, edits, pairs, config, seed, recipe.fluency_counts)
    else:
        plugin = resolve_plugin(config.search.adversary, "adversary", {}, config.transforms)
        adversary = adversaries.from_plugin(plugin, model, rules, seed)
    search = config.search
    if search.every > 1:
        adversary = adversaries.reuse(adversary, search.every, search.sets or config.regularise.batch_size, seed)
    distillation_weight = min(search.weight, 1) if weighting.has_rule_teacher else 0.0
    both_orders = search.per_set == "one_rule"
    adversary = adversaries.weighted(adversary, search.weight, search.aggregate, distillation_weight, both_orders)
    return replace(recipe, adversary=adversary)


def trains_on_pools(config: RunSettings, examples: Sequence[SentenceSet]) -> bool:
    """Tells whether some rule has three variables, and some premise has several hypotheses to apply it to.

    The rules' weights play no part, so that a control takes the same batches as the run that it is compared with.
    """
    if not (config.in_batch.pool_weight and load_rules(config.rules, config.transforms).plain.with_arity([3])):
        return False
    pairs = {example.sentences for example in examples if example.is_pair and example.has_rules}
    return len({premise for premise, _ in pairs}) < len(pairs)


def _with_pool_triples(recipe: Recipe, rules: RuleSet, weight: float) -> Recipe:
    def collate_with_triples(sets: Sequence[WeightedSet], step: int, shapes: ShapeCache) -> PyTree:
        return recipe.collate([*sets, *pool_triples(sets, rules, weight)], step, shapes=shapes)

    return replace(recipe, collate=collate_with_triples)


def training_edits(model: Model, pairs: Sequence[Pair], config: RunSettings) -> Edits | None:
    """Prepares the edits of the built-in adversaries, or returns None if the run uses none of them.

    By default a transformer gets those of a masked language model. A step of a smaller model costs far less than one
    such edit, so it gets the paper's.
    """
    search = config.search
    if not search.weight or search.adversary:
        return None
    kinds = default_kinds(bool(search.mlm) or model.is_transformer) if search.edits is None else search.edits
    options = {"proposers": search.proposers, "mlm": search.mlm or None, "parser": search.parser}
    return make_edits(pairs, kinds, lm=model.lm, transforms=config.transforms, precision=config.precision, **options)


def tnorm_of(config: RunSettings) -> TNorm:
    return resolve_plugin(config.tnorm, "t-norm", TNORMS, config.transforms)


def in_batch_rules(config: RunSettings) -> RuleSet:
    """Returns the rules for the batch's own pairs. By default those of one variable are left to any adversary."""
    if not config.in_batch.rules:
        arities = [1, 2] if config.in_batch.each_sentence or not config.search.weight else [2]
        return load_rules(config.rules, config.transforms).with_arity(arities)
    rules = load_rules(config.in_batch.rules, config.transforms)
    if rules.label_set != (label_set := load_rules(config.rules, config.transforms).label_set):
        raise InputError(f"`in_batch.rules` are for the labels {rules.label_set}, and `rules` are for {label_set}")
    if rules.arity > 2:
        raise InputError("`in_batch.rules` are for pairs, so they may have two variables at most")
    return rules


def _editing_adversary(
    model: Model,
    rules: RuleSet,
    edits: Edits,
    pairs: Sequence[Pair],
    config: RunSettings,
    seed: Sequence[int],
    fluency_counts: Counter[str],
) -> Adversary:
    search = config.search
    groups = adversaries.rule_groups(rules, model.labels, search.per_set == "one_rule")
    count = (search.sets or config.regularise.batch_size) * search.every
    seed_count = (search.seeds or count) if search.is_searched else min(search.seeds or count, count)
    fluency = None
    if model.lm and search.needs_lm:
        rows = LM_ROWS if search.strategy == "beam" else 2 * LM_ROUND
        fluency = search_fluency(model.lm, rows, _training_precision(model))

    if fluency and search.seeds_from == "lm":
        source = adversaries.seeds_from_language_model(fluency, find_parser(search.parser), seed_count)
    elif edits.are_ranked and not search.is_searched:
        return adversaries.prefetched_edits(edits, groups, pairs, count, config.seed)
    else:
        source = adversaries.seeds_from_batch(edits.sentences, seed_count)
    if not search.is_searched:
        return adversaries.random_edits(edits, groups, source, seed)
    bound = Bound(fluency, *search.limits)
    space = adversaries.SearchSpace(edits, groups, _strategy(search, pairs), search.edits_per_seed, bound)
    scored = replace(model, precision=scoring_precision(model))
    return adversaries.search(scored, space, source, count, tnorm_of(config), seed, fluency_counts)


def _strategy(search: SearchConfig, pairs: Sequence[Pair]) -> Strategy:
    def random_draws(state: SearchState, targets: Sequence[Target]) -> Candidates:
        seeds, generators = [target.seed for target in targets], [target.rng for target in targets]
        return perturb_seeds(state.edits, state.plan, seeds, generators, search.edits_per_seed)

    if search.strategy == "chains":
        return Chains((pair.texts for pair in pairs), search.edits_per_seed)
    return beam_search if search.strategy == "beam" else random_draws
