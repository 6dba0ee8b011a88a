"""Extracts an encoder's word vectors and attention for a tokenised pair, for the contextual aligner."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from tokenizers import Encoding

from nli_jax.errors import InputError
from nli_jax.models.hub.bert import Bert
from nli_jax.models.layers import TokenRow, split_heads
from nli_jax.models.weights import Weights, trace_weights
from nli_jax.runtime import buckets
from nli_jax.text.alignment import Alignment, EncoderOutputs
from nli_jax.text.encoding import BucketShapes, Encoded, pad
from nli_jax.text.subwords import Subwords

_SHAPES = BucketShapes(
    widths=(32, 40, 48, 56, 64, 76, 96, 128, 192, 256, 384, 512), chunk_tokens=384, accelerator_width=0
)
_CHUNKS_HELD = 6
"""The most chunks whose outputs are held at once, since one pair's attention takes megabytes."""
_TREEBANK = {"-lrb-": "(", "-rrb-": ")", "``": '"', "''": '"'}


class _Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    words: Int[np.ndarray, " tokens"]
    """Each token's word, or -1 for a special token."""


class PairReader:
    """The lowest `layers` of a BERT or RoBERTa, without their weights."""

    def __init__(self, family: Bert, subwords: Subwords, layers: int) -> None:
        self.family, self.layers, self._subwords = family, layers, subwords
        self.weight_specs = trace_weights(
            lambda weights: self._outputs(weights, TokenRow.of({"ids": np.zeros(2, np.int32)}))
        )

    def read(self, weights: Mapping[str, Any], pairs: Sequence[Alignment]) -> Iterator[tuple[int, EncoderOutputs]]:
        """Yields each pair's index and outputs, shortest first. A pair that is too long is refused at the start."""
        tokens = [self._tokens(pair) for pair in pairs]
        blocks, rows = list(_blocks(tokens)), min(len(pairs), buckets.default_chunk_size())

        def run(block: list[int]) -> Float[np.ndarray, "pairs outputs"]:
            batch = {"ids": pad([tokens[number].ids for number in block])}
            if self._subwords.typed and self.family.type_vocab_size > 1:
                batch["types"] = pad([tokens[number].types for number in block])
            return buckets.map_chunks(self._apply, weights, Encoded(batch, shapes=_SHAPES), rows)

        for block, results in zip(blocks, buckets.prefetch(map(run, blocks)), strict=True):
            for number, outputs in zip(block, results, strict=True):
                yield number, self._by_word(outputs, tokens[number].words)

    def _tokens(self, pair: Alignment) -> _Tokens:
        """Tokenises a pair. A word that has no token, such as a control character, is read as a full stop."""
        words = [_TREEBANK.get(word.lower(), word) for word in chain(pair.premise, pair.hypothesis)]
        stop, *pieces = self._subwords.encodings([f" {word}" for word in (".", *words)])
        pieces = [piece if piece.ids else stop for piece in pieces]
        sides = Encoding.merge(pieces[: len(pair.premise)]), Encoding.merge(pieces[len(pair.premise) :])
        whole = self._subwords.tokenizer.post_process(*sides)
        if len(whole) > (most := min(self.family.max_tokens, _SHAPES.widths[-1])):
            raise InputError(
                f"the aligner's encoder reads {most} subwords of a pair, and the one that begins "
                f"{' '.join(pair.premise)[:40]!r} has {len(whole):,}; the aligners `default` and `plain` take it"
            )
        owners = np.full(len(whole), -1)
        owners[np.equal(whole.special_tokens_mask, 0)] = np.repeat(range(len(pieces)), list(map(len, pieces)))
        return _Tokens(whole.ids, whole.type_ids, owners)

    def _apply(self, arrays: Mapping[str, Any], example: Mapping[str, Any]) -> Float[Array, " outputs"]:
        return self._outputs(Weights(arrays), TokenRow.of(example))

    def _outputs(self, weights: Weights, row: TokenRow) -> Float[Array, " outputs"]:
        """Returns the hidden states and then the attention maps, as one flat vector."""
        states, maps = self.family.states(weights, row, self.layers), []
        for depth, x in enumerate(states[:-1]):
            layer, names = weights.under(f"{self.family.BASE}.encoder.layer.{depth}", depth), self.family.ATTENTION
            queries, keys = (
                split_heads(layer.linear(name, x, x.shape[1]), self.family.num_attention_heads)
                for name in (names.query, names.key)
            )
            scores = jnp.einsum("hmd,hnd->hmn", queries * keys.shape[-1] ** -0.5, keys)
            maps.append(jax.nn.softmax(jnp.where(row.attention_mask, scores, -1e30)))
        return jnp.concatenate([array.ravel() for array in (*states, *maps)])

    def _by_word(self, outputs: Float[np.ndarray, " outputs"], words: Int[np.ndarray, " tokens"]) -> EncoderOutputs:
        width, hidden = _width(len(words)), self.family.hidden_size
        states, attention = np.split(outputs, [(self.layers + 1) * width * hidden])
        sums = (np.arange(words.max() + 1)[:, None] == words).astype(np.float32)
        means, kept = sums / sums.sum(axis=1, keepdims=True), slice(len(words))
        return EncoderOutputs(
            means @ states.reshape(-1, width, hidden)[:, kept],
            means @ attention.reshape(-1, width, width)[:, kept, kept] @ sums.T,
        )


def _width(length: int) -> int:
    return _SHAPES.widths[np.searchsorted(_SHAPES.widths, length)]


def _blocks(tokens: Sequence[_Tokens]) -> Iterator[list[int]]:
    """Groups pairs of one padded width, whose outputs therefore have one size."""
    widths = [_width(len(pair.ids)) for pair in tokens]
    for width, group in groupby(sorted(range(len(widths)), key=widths.__getitem__), widths.__getitem__):
        numbers, held = list(group), _CHUNKS_HELD * max(_SHAPES.chunk_tokens // width, 1)
        yield from (numbers[start : start + held] for start in range(0, len(numbers), held))
