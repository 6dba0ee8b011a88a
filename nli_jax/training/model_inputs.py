"""How the text pairs of a training step become a model's input arrays, and how the model is applied to those."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from nli_jax.models.model import Model, PackedWords
from nli_jax.models.network import Params
from nli_jax.runtime import buckets, packing
from nli_jax.runtime.memory import rematerialising
from nli_jax.runtime.precision import FLOAT32, computing_in, for_training
from nli_jax.scoring.word_table import join_sides
from nli_jax.text.encoding import BucketShapes, Encoded, TextPair
from nli_jax.text.lazy_lists import IndexedPairs
from nli_jax.training.long_pairs import combined_logits

Inputs = dict[str, Any]
_KEYS, PARTS = "dropout keys", "parts"
_WORD_ROWS = BucketShapes((64, 128, 256, 512), accelerator_width=0, fixed=(packing.STARTS,))
_WORD_SLOTS = 4
"""The most pairs in a row of a word-level model."""


class RequiredPairs(NamedTuple):
    """The text pairs that some substitution sets need scored. A pair may occur several times."""

    texts: Sequence[str]
    pairs: Int[np.ndarray, "pairs 2"]
    """The positions in `texts` of each premise and hypothesis."""
    pools: Int[np.ndarray, " pairs"]
    """The pool of the set that needs each pair. Most sets are a pool of their own."""
    pool_keys: UInt32[np.ndarray, "pools 2"]
    """Each pool's dropout key. Its pairs share their dropout masks, so that a rule compares outputs of one network."""
    step_key: UInt32[np.ndarray, " 2"]
    """The key of the masks that do not belong to a pool. It is the same for every shard."""


class ApplyFn(Protocol):
    def __call__(self, params: Params, inputs: Inputs, dropout: bool = True) -> Float[Array, "outputs labels"]: ...


class EncodedPairs(NamedTuple):
    inputs: Inputs
    outputs: Int[np.ndarray, " pairs"]
    """For each pair, the row of the model's output that holds its logits."""
    is_whole: bool
    """False if a pair is too long for the model, so that these inputs must not be used."""


class InputLayout(NamedTuple):
    """One way to arrange pairs in arrays."""

    encode: Callable[[Model, RequiredPairs], EncodedPairs]
    apply: Callable[[Model, Params, Inputs, bool], Float[Array, "*outputs labels"]]
    tokenise: Callable[[Model, Sequence[TextPair]], Encoded]
    """Gives the pairs with the row widths of this layout. Pairs of one width are batched together."""


def layout_of(model: Model) -> InputLayout:
    """Chooses how a model's pairs are laid out. A transformer with dropout is not packed, as masks belong to a row."""
    if model.word_stages:
        return _PACKED_WORDS
    return _PACKED if model.apply_packed and not model.drops_out else _ONE_PAIR_PER_ROW


def make_apply_fn(model: Model, rematerialise: bool | None = None) -> ApplyFn:
    """Makes the function that runs a model on the `inputs` of a `Batch`.

    Args:
        model: the model that `collate` was given.
        rematerialise: whether a transformer computes each layer again in the backward pass, which needs far less
            memory. By default it does for rows of 1,024 tokens or more.

    Returns:
        A pure function `apply_fn(params, inputs, dropout=True)`, which gives logits of the shape [outputs, labels].
        Index them with `batch.index` to get each set's. The dropout keys are among the inputs.

    For example, `make_apply_fn(model)(model.params, batch.inputs)[batch.index]`, for one shard of a batch.
    """
    apply = computing_in(layout_of(model).apply, for_training(model.precision or FLOAT32, model.is_large))

    def apply_fn(params: Params, inputs: Inputs, dropout: bool = True) -> Float[Array, "outputs labels"]:
        with rematerialising(rematerialise):
            arrays = {name: array for name, array in inputs.items() if name != PARTS}
            logits = apply(model, params, arrays, dropout).reshape(-1, len(model.labels))
        if PARTS not in inputs:
            return logits
        # Pairs that are read in parts have negative indices, which count from the end.
        return jnp.concatenate([logits, combined_logits(logits, inputs[PARTS], model.labels)[::-1]])

    return apply_fn


def _distinct(*columns: Int[np.ndarray, " rows"]) -> tuple[Int[np.ndarray, " distinct"], Int[np.ndarray, " rows"]]:
    """Gives the first occurrence of each distinct row, and for each row its position among those."""
    keys = columns[0].astype(np.int64)
    for column in columns[1:]:
        keys = keys * (column.max() + 1) + column
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse


def _encode_one_pair_per_row(model: Model, required: RequiredPairs) -> EncodedPairs:
    texts, pairs, pools, pool_keys, _ = required
    if model.apply_both:
        first, row, is_reversed = _without_reverses(required)
        output = 2 * row + is_reversed
    else:
        first, output = _distinct(pools, *pairs.T)
    encoded = model.tokenise(IndexedPairs(texts, pairs[first]))
    return EncodedPairs(buckets.take(encoded) | {_KEYS: pool_keys[pools[first]]}, output, not encoded.truncated)


def _without_reverses(required: RequiredPairs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Works like `_distinct` within each pool, but merges each pair with its reverse, and marks the reverses."""
    pairs = required.pairs
    first, position = _distinct(required.pools, np.minimum(*pairs.T), np.maximum(*pairs.T))
    return first, position, pairs[:, 0] != pairs[first[position], 0]


def _apply_one_pair_per_row(model: Model, params: Params, inputs: Inputs, dropout: bool) -> Array:
    examples = {name: array for name, array in inputs.items() if name != _KEYS}
    keys = jax.random.wrap_key_data(inputs[_KEYS]) if dropout else None
    return jax.vmap(model.apply_both or model.apply_one, (None, 0, 0))(params, examples, keys)


def _encode_packed(model: Model, required: RequiredPairs) -> EncodedPairs:
    """Packs the distinct pairs. There is no dropout, so all sets that need a pair can share it."""
    first, distinct = _distinct(*required.pairs.T)
    encoded = model.tokenise(list(IndexedPairs(required.texts, required.pairs[first])))
    rows, row, slot = packing.pack(encoded, same_width=True)
    return EncodedPairs(buckets.take(rows), (row * packing.SLOTS + slot)[distinct], not encoded.truncated)


def _apply_packed(model: Model, params: Params, inputs: Inputs, dropout: bool) -> Array:
    assert model.apply_packed
    return jax.vmap(model.apply_packed, (None, 0, None))(params, inputs, None)


def _encode_packed_words(model: Model, required: RequiredPairs) -> EncodedPairs:
    first, position, is_reversed = _without_reverses(required)
    word_ids, joined = join_sides(encoded := model.tokenise(IndexedPairs(required.texts, required.pairs[first])))
    rows, row, slot = packing.pack(Encoded({"ids": joined}), True, _WORD_ROWS, _WORD_SLOTS)
    row_masks = np.zeros((row.max() + 1, _WORD_SLOTS), np.int32)
    row_masks[row, slot] = required.pool_keys[required.pools[first], 0] >> 1
    premises, output = np.unique(2 * (row * _WORD_SLOTS + slot)[position] + is_reversed, return_inverse=True)
    outputs = np.stack([premises, premises ^ 1], axis=1).astype(np.int32)
    packed = PackedWords(word_ids, buckets.take(rows)["ids"], row_masks, outputs)  # type: ignore[arg-type]
    return EncodedPairs(packed._asdict() | {_KEYS: required.step_key[None]}, output, not encoded.truncated)


def _apply_packed_words(model: Model, params: Params, inputs: Inputs, dropout: bool) -> Array:
    assert model.word_stages
    key = jax.random.wrap_key_data(inputs[_KEYS][0]) if dropout else None
    return model.word_stages.apply_rows(params, PackedWords(*map(inputs.__getitem__, PackedWords._fields)), key)


def _tokenise_joined(model: Model, pairs: Sequence[TextPair]) -> Encoded:
    encoded = model.tokenise(pairs)
    return Encoded({"ids": join_sides(encoded)[1]}, encoded.truncated, _WORD_ROWS)


_PACKED_WORDS = InputLayout(_encode_packed_words, _apply_packed_words, _tokenise_joined)
_ONE_PAIR_PER_ROW = InputLayout(
    _encode_one_pair_per_row, _apply_one_pair_per_row, lambda model, pairs: model.tokenise(pairs)
)
_PACKED = InputLayout(
    _encode_packed, _apply_packed, lambda model, pairs: model.tokenise(pairs)._replace(shapes=packing.SHAPES)
)
