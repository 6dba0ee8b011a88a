"""DistilBERT (Sanh et al. 2019): BERT without token types."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax
from jaxtyping import Array, Float

from nli_jax.models.configs import SupportedValues
from nli_jax.models.hub.blocks import AttentionNames, FeedForwardNames, TransformerBlock
from nli_jax.models.hub.family import ENCODER, Family
from nli_jax.models.layers import ACTIVATIONS, TokenRow
from nli_jax.models.weights import Weights

_ATTENTION = AttentionNames(
    "attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"
)
_FEED_FORWARD = FeedForwardNames("ffn.lin1", "ffn.lin2", "output_layer_norm")
_EPSILON = 1e-12


@dataclass(frozen=True)
class DistilBert(Family):
    SUPPORTED: ClassVar[SupportedValues] = {**ENCODER, "activation": ACTIVATIONS}

    vocab_size: int = 30522
    max_position_embeddings: int = 512
    n_layers: int = 6
    n_heads: int = 12
    dim: int = 768
    hidden_dim: int = 3072
    activation: str = "gelu"

    @property
    def layers(self) -> int:
        return self.n_layers

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings

    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        w = weights.under("distilbert.embeddings")
        x = w.table("word_embeddings", self.vocab_size, self.dim)[row.ids]
        x += w.table("position_embeddings", self.max_position_embeddings, self.dim)[row.positions]
        x = w.norm("LayerNorm", x, _EPSILON)
        block = TransformerBlock(_ATTENTION, _FEED_FORWARD, self.n_heads, self.hidden_dim, self.activation, _EPSILON)
        for depth in range(self.layers):
            w = weights.under(f"distilbert.transformer.layer.{depth}", depth)
            x = block.encode(w, x, row, last=depth == self.layers - 1)
        return x

    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        return weights.linear("classifier", jax.nn.relu(weights.linear("pre_classifier", x, self.dim)), len(outputs))
