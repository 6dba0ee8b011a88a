"""The sampler of a classifier's run: which of the user's data each step takes, and with which weights."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain

import numpy as np
from jaxtyping import Int

from nli_jax.data.sets import SentenceSet
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import is_nli
from nli_jax.training.long_pairs import MOST_PARTS, count_parts, parts_of
from nli_jax.training.model_inputs import layout_of
from nli_jax.training.pools import number_pools
from nli_jax.training.sampling import Sampler, epoch_sampler, row_widths
from nli_jax.training.weighted_sets import WeightedSet

log = logging.getLogger(__name__)

_STEPS_FOR_ALL = 8
"""A small amount of unlabelled data is spread over at least this many steps."""
_SAMPLING_STREAM = 2
"""Sets the sampler's random numbers apart from the others that come from the same seed and step."""
NO_RULES = RuleSet(())


@dataclass(frozen=True)
class Weighting:
    """Which loss terms the user's own data gets. The default is the cross-entropy alone."""

    pair_rules: RuleSet = NO_RULES
    """The rules that a pair is held to."""
    set_rules: RuleSet = NO_RULES
    """The rules for tuples, groups and an attack's adversarial examples."""
    rule_weight: float = 0.0
    """The λ of both."""
    has_rule_teacher: bool = False
    """Whether every set is distilled from `rule_teacher`, whose targets include the gold label."""
    has_reference: bool = False
    """Whether a frozen copy of the starting model gives targets, so that a pair needs no label."""
    swap: float = 0.0
    """The share of pairs that are reversed and relabelled, as data augmentation."""
    reverse_labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The label that a reversed pair gets, by the label that it had. The key of an unlabelled pair is empty."""
    batches_pools: bool = False
    """Whether pairs with the same premise go into one batch, where they are marked as a pool."""


def split_data(sets: Sequence[SentenceSet], weighting: Weighting) -> tuple[list[SentenceSet], list[list[SentenceSet]]]:
    """Splits the data into the main examples, which an epoch passes over, and kinds that only the rules use.

    A main example has a target: a label, or for a pair the reference model's prediction.
    """
    main, tuples, pairs = list[SentenceSet](), list[SentenceSet](), list[SentenceSet]()
    for example in sets:
        if example.label or (weighting.has_reference and example.is_pair):
            main.append(example)
        else:
            (pairs if example.is_pair else tuples).append(example)
    further = [kind for kind in (tuples, pairs) if kind]
    if not main:
        return [*chain(*further)], []
    return main, further if weighting.rule_weight else []


def example_sampler(
    model: Model,
    main: Sequence[SentenceSet],
    further: Sequence[Sequence[SentenceSet]],
    weighting: Weighting,
    batch_size: int,
    seed: Sequence[int],
    context_words: int | None = None,
) -> Sampler:
    """Makes the sampler. Each step takes a batch of `main`, and as many again of the `further` kinds in equal shares.

    A few labels, triples or adversarial examples are thus not lost in a long file. The weights make each loss term a
    mean over the batch of `main`.
    """
    widths = _widths(model, [(example.sentences[0], example.sentences[:2][-1]) for example in main], context_words)
    pools = number_pools([example.sentences[0] for example in main]) if weighting.batches_pools else None
    epochs, rules_for = epoch_sampler(main, batch_size, seed, widths, pools), cache(partial(_rules_for, weighting))

    def examples_of(step: int) -> list[WeightedSet]:
        batch, rng = list(epochs.examples(step)), np.random.default_rng([*seed, _SAMPLING_STREAM, step])
        size = len(batch)
        if weighting.swap:
            batch = [
                _swapped(pair, weighting.reverse_labels) if rng.random() < weighting.swap else pair for pair in batch
            ]
        for kind in further:
            count = math.ceil(min(size / len(further), len(kind) / _STEPS_FOR_ALL))
            batch += [kind[number] for number in rng.choice(len(kind), count, replace=False)]
        batch = [
            _random_tuple(example, weighting.set_rules.arity, rng) if example.is_group else example for example in batch
        ]
        sets = [
            _weighted(example, rules_for(len(example.sentences), example.rule), weighting, 1 / size)
            for example in batch
        ]
        return sets[::-1] if further else sets  # an adversary that edits only the first few then takes unlabelled text

    return Sampler(examples_of, epochs.steps_per_epoch)


def _widths(model: Model, pairs: Sequence[TextPair], context_words: int | None) -> Int[np.ndarray, "pairs arrays"]:
    """Returns the padded widths of each pair, or of its longest part, and logs how many pairs are too long."""
    tokenise = partial(layout_of(model).tokenise, model)
    widths, too_long = row_widths(pairs, tokenise) if context_words is None else (None, set(pairs))
    if widths is not None and not too_long:
        return widths
    in_parts = [pair for pair in dict.fromkeys(pairs) if pair in too_long]
    parts = dict(zip(in_parts, parts_of(model, in_parts, context_words), strict=True))
    if context_words is None and is_nli(model.labels):
        log.info("%d training pairs are longer than the model reads, and are checked in parts", len(parts))
    if left_out := sum(not 0 < count_parts(of_pair) <= MOST_PARTS for of_pair in parts.values()):
        message = "%d training pairs are left out: a sentence does not fit the model, or they take over %d queries"
        log.warning(message, left_out, MOST_PARTS)
    longest = {pair: max(chain(*parts[pair]), key=lambda query: len("".join(query)), default=pair) for pair in parts}
    return row_widths([longest.get(pair, pair) for pair in pairs], tokenise)[0]


def _weighted(example: SentenceSet, rules: RuleSet, weighting: Weighting, share: float) -> WeightedSet:
    """Gives an example its weights. One that is distilled needs no cross-entropy, as its target includes its label."""
    is_distilled = weighting.has_rule_teacher or (weighting.has_reference and not example.label)
    is_in_pool = weighting.batches_pools and example.is_pair and example.has_rules
    return WeightedSet(
        sentences=example.sentences,
        label=example.label,
        label_weight=share if example.label and not is_distilled else 0.0,
        inconsistency_weight=share * weighting.rule_weight,
        distillation_weight=share if is_distilled else 0.0,
        rules=rules if example.has_rules else NO_RULES,
        variant=example.variant,
        probabilities=example.probabilities,
        transformed=example.transformed,
        pool=example.sentences[0] if is_in_pool else None,
    )


def _rules_for(weighting: Weighting, sentences: int, broken_rule: str | None) -> RuleSet:
    """Chooses a set's rules. An attack's example gets the rule that it violates, and those with the same pairs."""
    for broken in (rule for rule in weighting.set_rules if rule.name == broken_rule):
        return weighting.set_rules.plain.with_arity([broken.arity]) if broken.is_plain else RuleSet((broken,))
    if sentences == 2:
        return weighting.pair_rules
    of_this_size = (rule for rule in weighting.set_rules if rule.arity >= min(sentences, 3))
    return RuleSet(tuple(dict.fromkeys([*weighting.pair_rules, *of_this_size])))


def _random_tuple(group: SentenceSet, arity: int, rng: np.random.Generator) -> SentenceSet:
    order = rng.permutation(len(group.sentences))[: max(arity, 2)]
    return SentenceSet(tuple(group.sentences[position] for position in order))


def _swapped(example: SentenceSet, reverse_labels: Mapping[str, str]) -> SentenceSet:
    """Reverses a pair, unless the label of its reverse is unknown."""
    if len(example.sentences) != 2 or not (label := reverse_labels.get(example.label or "")):
        return example
    return replace(example, sentences=example.sentences[::-1], label=label, probabilities=None)
