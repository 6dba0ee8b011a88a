"""Turning weighted substitution sets into the arrays of one training step."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from nli_jax.errors import InputError
from nli_jax.logic.grounding import NONE, TextTable, ground
from nli_jax.logic.plan import TrainingPlan
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model
from nli_jax.text.encoding import TextPair, numbered
from nli_jax.text.labels import agree, label_set_of
from nli_jax.text.lazy_lists import IndexedPairs
from nli_jax.training.batch_shapes import SETS, ShapeCache, headroom_for, largest, shapes_of, stack_padded
from nli_jax.training.long_pairs import (
    MOST_DERIVED_PARTS,
    MOST_PARTS,
    Parts,
    count_parts,
    parts_of,
    parts_table,
)
from nli_jax.training.model_inputs import PARTS, EncodedPairs, Inputs, RequiredPairs, layout_of
from nli_jax.training.weighted_sets import WeightedSet

_PLACEHOLDER = WeightedSet((".", "."))
"""It has no weight, and fills a shard that would otherwise be empty."""
_DROPOUT_STREAM = 4
"""Sets the random numbers of dropout apart from the others that come from the same seed and step."""


class DropoutKeys(NamedTuple):
    """The random keys of one shard's dropout masks."""

    pool_of_set: Int[np.ndarray, " sets"]
    """The row of `pool_keys` that each of the shard's sets uses."""
    pool_keys: UInt32[np.ndarray, "pools 2"]
    step_key: UInt32[np.ndarray, " 2"]
    """The key of the masks that all sets share."""


class Batch(NamedTuple):
    """The arrays of one training step.

    From `collate`, every array has one more leading axis, of shards. The training step gives one shard at a time to the
    loss. Here `pairs` runs over `plan.pairs`, and `rules` over `plan.rules`. Sets that are padding have no weight.

    Attributes:
        inputs: the model's input arrays, for the function from `make_apply_fn`.
        index: [sets, pairs]. The row of the model's output that holds each pair's logits.
        is_scored: [sets, pairs]. Whether the set needs the pair. If not, `index` points to an arbitrary row.
        labels: [sets, labels]. Which labels are right for the set's first pair. Without a gold label, all are.
        soft_labels: [sets, labels]. The probabilities of a soft label, or zeros.
        label_weight: [sets]. The weight of the cross-entropy.
        inconsistency_weight: [sets]. The weight of the inconsistency loss.
        distillation_weight: [sets]. The weight of the divergence from the teacher.
        rule_weight: [sets, rules]. Each rule's weight within the set's inconsistency loss. It is zero where the rule
            does not apply, and halved where it applies in both orders.
        is_adversarial: [sets]. Whether an adversary made the set.
    """

    inputs: Inputs
    index: Int[np.ndarray, "sets pairs"]  # type: ignore[assignment]  # it hides the method of tuples
    is_scored: Bool[np.ndarray, "sets pairs"]
    labels: Bool[np.ndarray, "sets labels"]
    soft_labels: Float[np.ndarray, "sets labels"]
    label_weight: Float[np.ndarray, " sets"]
    inconsistency_weight: Float[np.ndarray, " sets"]
    distillation_weight: Float[np.ndarray, " sets"]
    rule_weight: Float[np.ndarray, "sets rules"]
    is_adversarial: Bool[np.ndarray, " sets"]


def collate(
    sets: Sequence[WeightedSet],
    step: int,
    *,
    model: Model,
    plan: TrainingPlan,
    shapes: ShapeCache,
    microbatches: int = 1,
    seed: int | Sequence[int] = 0,
    context_words: int | None = None,
) -> Batch:
    """Grounds the rules in each set, tokenises the pairs that are needed, and pads the arrays to a fixed shape.

    Args:
        sets: the step's training examples and adversarial examples.
        step: the number of the step. With `seed`, it fixes the dropout masks.
        model: the model to tokenise for.
        plan: the rules, from `training_plan`.
        shapes: the run's `ShapeCache`.
        microbatches: how many parts each device takes in turn, adding up their gradients. More parts need less memory,
            and do not change the result.
        seed: the random seed of the run.
        context_words: if given, each pair is (contexts, answer), and is shown as `check` shows it, with at most this
            many words of the contexts. By default pairs are shown whole, and one that is too long is checked in parts.

    Returns:
        A `Batch` whose arrays have a leading axis of `jax.device_count() * microbatches` shards.

    >>> import nli_jax
    >>> from nli_jax import functional as F
    >>> model = nli_jax.load("cross-encoder/nli-MiniLM2-L6-H768")
    >>> plan = F.training_plan(F.load_rules("R2"), model.labels)
    >>> sets = [F.WeightedSet(("It rains.", "It is dry."), inconsistency_weight=1.0)]
    >>> F.collate(sets, 1, model=model, plan=plan, shapes=F.ShapeCache()).rule_weight.tolist()
    [[[0.5, 0.5]]]
    """
    count = jax.device_count() * microbatches
    pools = _pool_numbers(sets)
    pool_count = int(pools.max(initial=-1)) + 1
    placeholders = max(count - pool_count, 0)
    sets = [*sets, *[_PLACEHOLDER] * placeholders]
    pools = np.concatenate([pools, pool_count + np.arange(placeholders)])

    # The keys are drawn before the sets are split, so that the number of shards does not change them.
    entropy = [*np.atleast_1d(seed).tolist(), _DROPOUT_STREAM, step]
    keys = np.random.default_rng(entropy).integers(2**32, size=(pool_count + placeholders + 1, 2), dtype=np.uint32)
    shards = []
    for shard_number in range(count):
        rows = np.flatnonzero(pools % count == shard_number)
        shard_keys = DropoutKeys(pools[rows], keys[:-1], keys[-1])
        shards.append(_collate_shard([sets[row] for row in rows.tolist()], shard_keys, model, plan, context_words))

    if any(PARTS in shard.inputs for shard in shards):
        shards = [shard._replace(inputs={PARTS: np.zeros((1, 3), np.int32)} | shard.inputs) for shard in shards]
    needed = largest([shapes_of(shard.inputs, len(shard.index)) for shard in shards])
    chosen = shapes.choose(needed, headroom_for(model.is_large))
    all_inputs, *by_field = zip(*shards, strict=True)
    inputs = {
        name: stack_padded([shard_inputs[name] for shard_inputs in all_inputs], chosen[name], True)
        for name in all_inputs[0]
    }
    batch = Batch(inputs, *(stack_padded(arrays, chosen[SETS] + arrays[0].shape[1:], False) for arrays in by_field))
    batch.labels[~batch.labels.any(axis=-1)] = True  # the padding has no gold label
    return batch


def _pool_numbers(sets: Sequence[WeightedSet]) -> Int[np.ndarray, " sets"]:
    """Numbers the pools in order of appearance. A set that names no pool counts as a pool of its own."""
    numbers: dict[str | int, int] = {}
    names = (row if weighted_set.pool is None else weighted_set.pool for row, weighted_set in enumerate(sets))
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def _collate_shard(
    sets: Sequence[WeightedSet],
    keys: DropoutKeys,
    model: Model,
    plan: TrainingPlan,
    context_words: int | None,
) -> Batch:
    """Makes one shard's arrays, without padding."""
    column = dict(zip(WeightedSet._fields, zip(*sets, strict=True), strict=True))
    weights = np.array([column[f"{term}_weight"] for term in ("label", "inconsistency", "distillation")], np.float32)
    label_weight, inconsistency_weight, distillation_weight = weights
    texts, pairs = _ground(sets, column["sentences"], column["variant"], plan)
    held = _held_rules(column["rules"], plan) & ((inconsistency_weight != 0) | (distillation_weight != 0))[:, None]
    held &= np.array(column["both_orders"])[:, None] | ~plan.is_reversed

    def needs(is_readable: Bool[np.ndarray, "sets pairs"]) -> tuple[np.ndarray, np.ndarray]:
        """Which rules apply to each set, and which of its pairs are scored."""
        applies = held & ~(~is_readable @ plan.uses.T)
        is_scored = applies @ plan.uses
        is_scored[:, 0] |= is_readable[:, 0] & ((label_weight != 0) | (distillation_weight != 0))
        return applies, is_scored

    applies, is_scored = needs((pairs != NONE).all(axis=-1))
    encoded = None
    if context_words is None and is_scored.any():
        required = _required_pairs(texts, pairs[is_scored], np.nonzero(is_scored)[0], keys)
        encoded = layout_of(model).encode(model, required)
    if not (encoded and encoded.is_whole):
        parts = _readable_parts(model, IndexedPairs(texts, pairs[is_scored]), np.argwhere(is_scored), context_words)
        is_readable = np.zeros_like(is_scored)
        is_readable[is_scored] = [*map(bool, parts.values())]
        applies, is_scored = needs(is_readable)
        encoded = _encode_parts(model, {place: parts[place] for place in parts if is_scored[place]}, keys)
    index, orders = np.zeros(is_scored.shape, np.int32), applies @ _same_rule(plan)
    index[is_scored] = encoded.outputs

    return Batch(
        inputs=encoded.inputs,
        index=index,
        is_scored=is_scored,
        labels=_right_labels(column["label"], plan.labels),
        soft_labels=_soft_labels(column["probabilities"], plan.labels),
        label_weight=label_weight * is_scored[:, 0],
        inconsistency_weight=inconsistency_weight,
        distillation_weight=distillation_weight,
        rule_weight=(applies * plan.weights / np.maximum(orders, 1)).astype(np.float32),
        is_adversarial=np.array(column["is_adversarial"]),
    )


def _required_pairs(
    texts: Sequence[str], pairs: Int[np.ndarray, "pairs 2"], set_of_pair: Int[np.ndarray, " pairs"], keys: DropoutKeys
) -> RequiredPairs:
    return RequiredPairs(texts, pairs, keys.pool_of_set[set_of_pair], keys.pool_keys, keys.step_key)


def _readable_parts(
    model: Model, pairs: Sequence[TextPair], places: Int[np.ndarray, "pairs 2"], context_words: int | None
) -> dict[tuple[int, int], Parts]:
    """Returns the parts of each pair, keyed by its set and its index in the plan. A pair with too many has none."""
    all_parts = parts_of(model, list(pairs), context_words) if len(pairs) else []
    return {
        (row, column): parts if count_parts(parts) <= (MOST_DERIVED_PARTS if column else MOST_PARTS) else []
        for (row, column), parts in zip(places.tolist(), all_parts, strict=True)
    }


def _encode_parts(model: Model, by_place: dict[tuple[int, int], Parts], keys: DropoutKeys) -> EncodedPairs:
    """Encodes every query. A pair that has several gets a negative index into the outputs of `apply_fn`."""
    queries = [(query, row) for (row, _), parts in by_place.items() for sentence in parts for query in sentence]
    texts, rows = zip(*queries or [(_PLACEHOLDER.pair, 0)], strict=True)
    inputs, outputs, _ = layout_of(model).encode(model, _required_pairs(*numbered(texts), np.array(rows), keys))
    if len(queries) == len(by_place):
        return EncodedPairs(inputs, outputs[: len(queries)], True)
    table = parts_table(list(by_place.values()), outputs)
    return EncodedPairs(inputs | {PARTS: table}, -1 - np.arange(len(by_place)), True)


def _ground(
    sets: Sequence[WeightedSet], sentences: Sequence[Sequence[str]], variants: Sequence[int], plan: TrainingPlan
) -> tuple[Sequence[str], Int[np.ndarray, "sets pairs 2"]]:
    """Gives the distinct texts, and the positions among them of each set's pairs. A missing text is `NONE`."""
    texts = TextTable()
    numbers = ground(plan, texts, texts.table(sentences), np.array(variants)).numbers
    for row in [row for row, weighted in enumerate(sets) if weighted.transformed]:
        transformed = sets[row].transformed or {}
        for rule, positions in zip(plan.rules, plan.positions, strict=True):
            for term, position in zip(rule.terms, positions, strict=True):
                if str(term) in transformed and rule in (sets[row].rules or plan.rules):
                    (numbers[row, position],) = texts.numbers([transformed[str(term)]])
    return texts.texts, numbers[:, np.array(plan.pairs)]


def _held_rules(rule_sets: Sequence[RuleSet | None], plan: TrainingPlan) -> Bool[np.ndarray, "sets rules"]:
    """A batch has few distinct rule sets, and comparing rules is slow, so each is looked up once by its identity."""
    distinct = dict(zip(map(id, rule_sets), rule_sets, strict=True))
    row_of = {identity: row for row, identity in enumerate(distinct)}
    masks = np.array([_rule_mask(rules, plan) for rules in distinct.values()])
    return masks[[*map(row_of.__getitem__, map(id, rule_sets))]]


@lru_cache(maxsize=256)
def _rule_mask(rules: RuleSet | None, plan: TrainingPlan) -> Bool[np.ndarray, " rules"]:
    if unknown := [rule.name for rule in rules or () if rule not in plan.rules]:
        raise InputError(f"a set is held to the rule {unknown[0]}, which the plan does not have")
    return np.array([rules is None or rule in rules for rule in plan.rules], bool)


@lru_cache(maxsize=64)
def _same_rule(plan: TrainingPlan) -> Float[np.ndarray, "rules rules"]:
    """Returns a matrix that is 1 where two rows of the plan are the same rule, in either order."""
    count = len(plan.rules)
    return np.array([[first == second for first in plan.rules] for second in plan.rules], float).reshape(count, count)


def _right_labels(gold: Sequence[str | None], labels: tuple[str, ...]) -> Bool[np.ndarray, "sets labels"]:
    agreement = _agreement(labels)
    if unknown := set(gold) - agreement.keys():
        raise InputError(f"unknown label {unknown.pop()!r}; use one of {', '.join(filter(None, agreement))}, or None")
    return np.array([*map(agreement.__getitem__, gold)])


@lru_cache(maxsize=8)
def _agreement(labels: tuple[str, ...]) -> dict[str | None, Bool[np.ndarray, " labels"]]:
    """Marks the model's labels that agree with each gold label. not_entailment agrees with two, and None with all."""
    gold_labels = (None, *label_set_of(labels).gold_labels)
    return {gold: np.array([gold is None or agree(gold, label) for label in labels]) for gold in gold_labels}


def _soft_labels(soft: Sequence[dict[str, float] | None], labels: tuple[str, ...]) -> Float[np.ndarray, "sets labels"]:
    array = np.zeros((len(soft), len(labels)), np.float32)
    for row, probabilities in enumerate(soft if any(soft) else ()):
        for gold, probability in (probabilities or {}).items():
            array[row] += probability * _agreement(labels)[gold]
    return array
