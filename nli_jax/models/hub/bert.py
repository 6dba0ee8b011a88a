"""BERT (Devlin et al. 2019), and RoBERTa and XLM-R, which differ from it in their positions and their head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from nli_jax.models.configs import SupportedValues
from nli_jax.models.hub.blocks import AttentionNames, FeedForwardNames, TransformerBlock
from nli_jax.models.hub.family import ENCODER, Family
from nli_jax.models.layers import ACTIVATIONS, TokenRow
from nli_jax.models.weights import Weights


@dataclass(frozen=True)
class Bert(Family):
    SUPPORTED: ClassVar[SupportedValues] = {
        **ENCODER,
        "hidden_act": ACTIVATIONS,
        "position_embedding_type": ["absolute"],
    }
    BASE: ClassVar[str] = "bert"
    HEAD: ClassVar[tuple[str, str]] = "bert.pooler.dense", "classifier"
    ATTENTION: ClassVar[AttentionNames] = AttentionNames(
        *(f"attention.{name}" for name in ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"))
    )
    FEED_FORWARD: ClassVar[FeedForwardNames] = FeedForwardNames(
        "intermediate.dense", "output.dense", "output.LayerNorm"
    )

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12

    @property
    def layers(self) -> int:
        return self.num_hidden_layers

    @property
    def first_position(self) -> int:
        return 0

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings - self.first_position

    @property
    def block(self) -> TransformerBlock:
        sizes = self.num_attention_heads, self.intermediate_size
        return TransformerBlock(self.ATTENTION, self.FEED_FORWARD, *sizes, self.hidden_act, self.layer_norm_eps)

    def embed(self, weights: Weights, row: TokenRow, size: int, positioned: bool = True) -> Float[Array, "tokens size"]:
        w = weights.under(f"{self.BASE}.embeddings")
        x = w.table("word_embeddings", self.vocab_size, size)[row.ids]
        if self.type_vocab_size:
            x += w.table("token_type_embeddings", self.type_vocab_size, size)[row.types]
        if positioned:
            x += w.table("position_embeddings", self.max_position_embeddings, size)[row.positions + self.first_position]
        return w.dropped("", w.norm("LayerNorm", x, self.layer_norm_eps))

    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        *_, x = self.states(weights, row, self.layers - 1)
        return self.block.encode(self._layer(weights, self.layers - 1), x, row, last=True)

    def states(self, weights: Weights, row: TokenRow, layers: int) -> list[Float[Array, "tokens hidden"]]:
        """Returns the embeddings, and the hidden states after each of the lowest `layers`."""
        states = [self.embed(weights, row, self.hidden_size)]
        for depth in range(layers):
            states.append(self.block.encode(self._layer(weights, depth), states[-1], row, last=False))
        return states

    def _layer(self, weights: Weights, depth: int) -> Weights:
        return weights.under(f"{self.BASE}.encoder.layer.{depth}", depth)

    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        pooler, classifier = self.HEAD
        return weights.linear(classifier, jnp.tanh(weights.linear(pooler, x, self.hidden_size)), len(outputs))


@dataclass(frozen=True)
class Roberta(Bert):
    BASE = "roberta"
    HEAD = "classifier.dense", "classifier.out_proj"

    vocab_size: int = 50265
    pad_token_id: int = 1

    @property
    def first_position(self) -> int:
        return self.pad_token_id + 1
