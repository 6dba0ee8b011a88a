"""T5 (Raffel et al. 2020) as a classifier. It reads a prompt, and the first token that it would write is its answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from nli_jax.models.configs import SupportedValues
from nli_jax.models.hub.family import Family
from nli_jax.models.layers import ACTIVATIONS, TokenRow, attend, split_heads
from nli_jax.models.weights import Weights
from nli_jax.runtime.memory import as_layer
from nli_jax.text.prompts import Judge

_FEED_FORWARD = [*ACTIVATIONS, *(f"gated-{name}" for name in ACTIVATIONS)]


@dataclass(frozen=True)
class T5(Family):
    SUPPORTED: ClassVar[SupportedValues] = {
        "is_causal": (),
        "feed_forward_proj": _FEED_FORWARD,
        "dense_act_fn": ACTIVATIONS,
        "architectures": [["T5ForConditionalGeneration"], ["T5WithLMHeadModel"]],
    }
    TIED: ClassVar[tuple[str, ...]] = tuple(
        f"{name}.weight" for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head")
    )
    JUDGE: ClassVar[Judge | None] = Judge(
        "Premise: {premise}\n\nHypothesis: {hypothesis}\n\nDoes the premise entail the hypothesis?\n\n"
        "OPTIONS:\n- yes\n- it is not possible to tell\n- no",
        {"yes": "entailment", "it is not possible to tell": "neutral", "no": "contradiction"},
    )

    vocab_size: int = 32128
    d_model: int = 512
    d_kv: int = 64
    d_ff: int = 2048
    num_layers: int = 6
    num_decoder_layers: int = 0
    num_heads: int = 8
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    dense_act_fn: str = ""
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None
    decoder_start_token_id: int = 0

    @property
    def layers(self) -> int:
        return self.num_layers + (self.num_decoder_layers or self.num_layers)

    @property
    def max_tokens(self) -> int:
        """A very large number: T5's positions are relative, so only its tokenizer sets a limit."""
        return 1 << 30

    def encode(self, weights: Weights, row: TokenRow) -> Float[Array, "tokens hidden"]:
        memory = weights.table("encoder.embed_tokens", self.vocab_size, self.d_model)[row.ids]
        bias = self._position_bias(weights.under("encoder.block.0.layer.0.SelfAttention"), len(memory))
        visible = row.attention_mask

        def layer(w: Weights, x: Float[Array, "tokens hidden"]) -> Float[Array, "tokens hidden"]:
            normalised = self._norm(w, "0.layer_norm", x)
            x += self._attention(w.under("0.SelfAttention"), normalised, normalised, visible, bias)
            return x + self._feed_forward(w.under("1"), x)

        for depth in range(self.num_layers):
            memory = as_layer(partial(layer, weights.under(f"encoder.block.{depth}.layer", depth)), memory)
        return self._norm(weights.under(depth=self.num_layers - 1), "encoder.final_layer_norm", memory)

    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        memory, decoder = self.encode(weights, row), weights.under("decoder", self.num_layers)
        start = decoder.table("embed_tokens", self.vocab_size, self.d_model)[self.decoder_start_token_id]
        x = jnp.tile(start, (len(row.starts), 1))
        for depth in range(self.num_layers, self.layers):
            w = decoder.under(f"block.{depth - self.num_layers}.layer", depth)
            # The only token attends to itself alone, so it needs no query, key or position.
            value = w.linear("0.SelfAttention.v", self._norm(w, "0.layer_norm", x), self.num_heads * self.d_kv, False)
            x += w.linear("0.SelfAttention.o", value, self.d_model, bias=False)
            x += self._attention(w.under("1.EncDecAttention"), self._norm(w, "1.layer_norm", x), memory, row.members)
            x += self._feed_forward(w.under("2"), x)
        return x

    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        scaled = self.tie_word_embeddings if self.scale_decoder_outputs is None else self.scale_decoder_outputs
        x = self._norm(weights, "decoder.final_layer_norm", x) * (self.d_model**-0.5 if scaled else 1)
        return x @ weights.table("lm_head", self.vocab_size, self.d_model)[np.array(outputs)].T

    def _norm(self, w: Weights, name: str, x: Float[Array, "rows hidden"]) -> Float[Array, "rows hidden"]:
        return w.norm(name, x, self.layer_norm_epsilon, bias=False, centre=False)

    def _attention(
        self,
        w: Weights,
        x: Float[Array, "m hidden"],
        source: Float[Array, "n hidden"],
        visible: Bool[Array, "m n"],
        bias: Float[Array, "heads m n"] | None = None,
    ) -> Float[Array, "m hidden"]:
        inputs, size = {"q": x, "k": source, "v": source}, self.num_heads * self.d_kv
        queries, keys, values = (
            split_heads(w.linear(name, inputs[name], size, False), self.num_heads) for name in inputs
        )
        return w.linear("o", attend(queries, keys, values, visible, 1.0, bias), self.d_model, bias=False)

    def _feed_forward(self, w: Weights, x: Float[Array, "rows hidden"]) -> Float[Array, "rows hidden"]:
        x, w = self._norm(w, "layer_norm", x), w.under("DenseReluDense")
        gated, _, named = self.feed_forward_proj.rpartition("-")
        activation = ACTIVATIONS[self.dense_act_fn or ("gelu_new" if gated and named == "gelu" else named)]
        inner = activation(w.linear("wi_0" if gated else "wi", x, self.d_ff, bias=False))
        inner = inner * w.linear("wi_1", x, self.d_ff, bias=False) if gated else inner
        return w.linear("wo", inner, self.d_model, bias=False)

    def _position_bias(self, w: Weights, tokens: int) -> Float[Array, "heads tokens tokens"]:
        """Computes the relative position bias.

        Each direction has half of the buckets. Half of those are for exact distances, and the rest are on a log scale.
        """
        side, distances = self.relative_attention_num_buckets // 2, np.arange(1 - tokens, tokens)
        single, size = side // 2, np.abs(distances)
        logs = np.log(size.clip(min=1).astype(np.float32) / single)
        far = single + (logs / np.float32(np.log(self.relative_attention_max_distance / single)) * (side - single))
        buckets = (distances > 0) * side + np.where(size < single, size, far.astype(int).clip(max=side - 1))
        by_distance = w.table("relative_attention_bias", self.relative_attention_num_buckets, self.num_heads)[buckets].T
        places = jnp.arange(tokens)
        return by_distance[:, places - places[:, None] + tokens - 1]


@dataclass(frozen=True)
class Hhem(T5):
    """Vectara's HHEM 2: a linear layer on the first token of T5's encoder."""

    TIED = "t5.transformer.shared.weight", "t5.transformer.encoder.embed_tokens.weight"
    JUDGE = None

    @property
    def layers(self) -> int:
        return self.num_layers

    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        return self.encode(weights.under("t5.transformer"), row)[row.starts]

    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        return weights.linear("t5.classifier", x, len(outputs))
