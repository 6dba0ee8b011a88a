"""Makes a `Model` of a decoder, which computes the part of its prompt that all pairs share only once."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxtyping import Array, Float

from nli_jax.errors import InputError
from nli_jax.models.hub.classifier import CrossEncoder, all_arrays
from nli_jax.models.hub.llama import Cache, Llama
from nli_jax.models.layers import SHAPES, TokenRow
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.models.weights import Weights
from nli_jax.text.encoding import Encoded, TextPair, pad
from nli_jax.text.subwords import PairTokenizer, PromptTokenizer

_SHAPES = SHAPES._replace(packed_chunk_tokens=1152)
"""Each call reads and widens all the weights, so it pays to give a decoder more tokens at once than an encoder."""
_CACHE = "prefix cache"
"""The collection, and the name in it, of the prefix's keys and values once they have been computed."""


class Decoder(CrossEncoder):
    """A decoder with its tokenizer, without its weights. The arguments are those of `CrossEncoder`.

    A token's state depends only on earlier tokens. So the chat template's opening and the prompt's instructions have
    the same keys and values for every pair, and an encoded pair holds only the tokens after them. A scorer computes
    those keys and values once. In training they are computed once in each step, so that gradients pass through them.
    In scoring, pairs whose next tokens are the same too, such as those of one premise, share them in a packed row.
    """

    family: Llama

    def __init__(
        self, family: Llama, tokenizer: PairTokenizer, outputs: Mapping[str, int], ties: Mapping[str, str]
    ) -> None:
        self._prefix = tokenizer.shared_prefix() if isinstance(tokenizer, PromptTokenizer) else []
        super().__init__(family, tokenizer, outputs, ties)

    def with_weights(
        self, weights: Mapping[str, Any], frozen_layers: int = 0, rank: int = 0, dropout: float = 0.0
    ) -> Model:
        """Builds the model. The architecture has no dropout, so that rate is ignored."""
        model = super().with_weights(weights, frozen_layers, rank)
        return dataclasses.replace(model, precompute=self._precompute if self._prefix else None)

    def encode(self, pairs: Sequence[TextPair]) -> Encoded:
        rows, _, truncated = self._tokenizer(pairs)
        length = len(self._prefix)
        if any(row[:length] != self._prefix for row in rows):
            raise InputError("the tokenizer joins the prompt's words with a pair's; put a space before the first slot")
        # A classifier skips padding tokens at a text's end, so the token that it reads could be one that is shared.
        shapes = _SHAPES._replace(shares_prefixes=self.family.generates)
        return Encoded({"ids": pad([row[length:] for row in rows])}, truncated, shapes)

    def _precompute(self, params: Params) -> Params:
        return {_CACHE: {_CACHE: self._cache(Weights(all_arrays(params), self.ties))}}

    def _cache(self, weights: Weights) -> Cache:
        if weights.arrays and _CACHE in weights.arrays:
            return weights.arrays[_CACHE]
        return self.family.cache_of(weights, self._prefix) if self._prefix else ()

    def _body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        # Under `vmap` the cache does not depend on the row, so a whole batch computes it once.
        return self.family.body(weights, row, self._cache(weights))
