"""BART (Lewis et al. 2020) as a classifier. The decoder reads the pair again, and its last token is classified."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from nli_jax.models.configs import SupportedValues
from nli_jax.models.hub.blocks import AttentionNames, FeedForwardNames, TransformerBlock
from nli_jax.models.hub.family import Family
from nli_jax.models.layers import ACTIVATIONS, TokenRow
from nli_jax.models.weights import Weights
from nli_jax.runtime.memory import as_layer

_EPSILON = 1e-5
_FEED_FORWARD = FeedForwardNames("fc1", "fc2", "final_layer_norm")


@dataclass(frozen=True)
class Bart(Family):
    SUPPORTED: ClassVar[SupportedValues] = {"is_causal": (), "activation_function": ACTIVATIONS}
    TIED = "model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"

    vocab_size: int = 50265
    max_position_embeddings: int = 1024
    d_model: int = 1024
    encoder_layers: int = 12
    encoder_ffn_dim: int = 4096
    encoder_attention_heads: int = 16
    decoder_layers: int = 12
    decoder_ffn_dim: int = 4096
    decoder_attention_heads: int = 16
    activation_function: str = "gelu"
    scale_embedding: bool = False
    eos_token_id: int = 2
    decoder_start_token_id: int = 2

    @property
    def layers(self) -> int:
        return self.encoder_layers + self.decoder_layers

    @property
    def max_tokens(self) -> int:
        return self.max_position_embeddings

    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        encoder, decoder = weights.under("model.encoder"), weights.under("model.decoder", self.encoder_layers)
        memory = self._embed(encoder, row.ids, row)
        block = self._block("self_attn", self.encoder_attention_heads, self.encoder_ffn_dim)
        for depth in range(self.encoder_layers):
            memory = block.encode(encoder.under(f"layers.{depth}", depth), memory, row, last=False)

        x = self._embed(decoder, row.shifted(self.decoder_start_token_id), row)
        sizes = self.decoder_attention_heads, self.decoder_ffn_dim
        self_block, cross_block = self._block("self_attn", *sizes), self._block("encoder_attn", *sizes)
        ends = jnp.where(row.members & (row.ids == self.eos_token_id), jnp.arange(len(x)), 0).max(axis=1)
        causal_mask, visible = row.causal_mask, row.attention_mask

        def layer(w: Weights, is_last: bool, x: Float[Array, "tokens hidden"]) -> Float[Array, "_kept hidden"]:
            kept = ends if is_last else slice(None)
            x = self_block.attention(w, x[kept], x, causal_mask[kept])
            return self_block.feed_forward(w, cross_block.attention(w, x, memory, visible[kept]))

        for number in range(self.decoder_layers):
            w = decoder.under(f"layers.{number}", self.encoder_layers + number)
            x = as_layer(partial(layer, w, number == self.decoder_layers - 1), x)
        return x

    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        w = weights.under("classification_head")
        return w.linear("out_proj", jnp.tanh(w.linear("dense", x, self.d_model)), len(outputs))

    def _embed(self, w: Weights, ids: Int[Array, " tokens"], row: TokenRow) -> Float[Array, "tokens hidden"]:
        words = w.table("embed_tokens", self.vocab_size, self.d_model)[ids]
        places = w.table("embed_positions", self.max_position_embeddings + 2, self.d_model)[row.positions + 2]
        scale = self.d_model**0.5 if self.scale_embedding else 1
        return w.norm("layernorm_embedding", words * scale + places, _EPSILON)

    def _block(self, attention: str, heads: int, inner_size: int) -> TransformerBlock:
        query, key, value, output = (f"{attention}.{name}_proj" for name in ("q", "k", "v", "out"))
        names = AttentionNames(query, key, value, output, f"{attention}_layer_norm")
        return TransformerBlock(names, _FEED_FORWARD, heads, inner_size, self.activation_function, _EPSILON)
