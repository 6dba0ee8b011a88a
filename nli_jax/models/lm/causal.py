"""Makes a `LanguageModel` of any pretrained network that predicts the next token."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from nli_jax.models.layers import SHAPES, TokenRow
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.network import EncodedExample, Params
from nli_jax.models.weights import Weights, convert, has_large_matrices, trace_weights
from nli_jax.text.encoding import PAD, Encoded, pad
from nli_jax.text.subwords import Subwords


class CausalNetwork(Protocol):
    """An architecture in which each token attends only to earlier ones, such as GPT-2 or Llama."""

    def next_token_logits(self, weights: Weights, row: TokenRow) -> Float[Array, "tokens vocabulary"]: ...


class CausalLanguageModel:
    """A language model without its weights. It scores a sentence as the start of a document, with no token to end it.

    Args:
        network: the architecture.
        subwords: its tokenizer, with the most tokens that it reads.
        start_token: the id of the token that a document follows.
        ties: for each shared weight, the name of the one that holds its array.
    """

    def __init__(
        self, network: CausalNetwork, subwords: Subwords, start_token: int, ties: Mapping[str, str] | None = None
    ) -> None:
        self._network, self._subwords, self._start_token, self._ties = network, subwords, start_token, ties or {}
        example = {"ids": np.zeros(2, np.int32)}
        self.weight_specs = trace_weights(lambda weights: self._losses(weights, TokenRow.of(example)), ties)

    def with_weights(self, weights: Mapping[str, Any]) -> LanguageModel:
        return LanguageModel(
            {"params": dict(weights)},
            self.encode,
            self.apply,
            apply_packed=self.apply_packed,
            convert=self._convert,
            is_large=has_large_matrices(self.weight_specs),
        )

    def encode(self, texts: Sequence[str]) -> Encoded:
        ids, limit = self._subwords.ids(texts), self._subwords.max_tokens
        truncated = frozenset(text for text, row in zip(texts, ids, strict=True) if len(row) > limit)
        return Encoded({"ids": pad([row[:limit] for row in ids])}, truncated, SHAPES)

    def apply(
        self, params: Params, example: EncodedExample, key: PRNGKeyArray | None = None
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        losses, tokens = self.apply_packed(params, example)
        return losses[0], tokens[0]

    def apply_packed(
        self, params: Params, example: EncodedExample, key: None = None
    ) -> tuple[Float[Array, " slots"], Float[Array, " slots"]]:
        row = TokenRow.of(example)
        losses = self._losses(Weights(params["params"], self._ties), row)
        return jnp.where(row.members, losses, 0).sum(axis=1), row.members.sum(axis=1, dtype=jnp.float32)

    def _losses(self, weights: Weights, row: TokenRow) -> Float[Array, " tokens"]:
        inputs = replace(row, ids=jnp.where(row.ids == PAD, PAD, row.shifted(self._start_token)))
        logits = self._network.next_token_logits(weights, inputs)
        return jax.nn.logsumexp(logits, axis=-1) - logits[jnp.arange(len(logits)), row.ids]

    def _convert(self, params: Params, precision: str) -> Params:
        return {"params": convert(params["params"], self.weight_specs, precision)}
