"""DeBERTa (He et al. 2021): attention also compares each token's content with its distance from the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nli_jax.models.configs import SupportedValues
from nli_jax.models.hub.bert import Bert
from nli_jax.models.hub.family import ENCODER
from nli_jax.models.layers import ACTIVATIONS, TokenRow, attend, split_heads
from nli_jax.models.weights import Weights
from nli_jax.runtime.memory import as_layer
from nli_jax.runtime.precision import product
from nli_jax.text.encoding import PAD

Heads = Float[Array, "heads rows size"]


@dataclass(frozen=True)
class Deberta(Bert):
    SUPPORTED: ClassVar[SupportedValues] = {
        **ENCODER,
        **dict.fromkeys(("hidden_act", "conv_act", "pooler_hidden_act"), ACTIVATIONS),
        "talking_head": [False],
    }
    BASE = "deberta"

    vocab_size: int = 50265
    type_vocab_size: int = 0
    layer_norm_eps: float = 1e-7
    relative_attention: bool = False
    max_relative_positions: int = -1
    position_biased_input: bool = True
    pos_att_type: str | Sequence[str] = ()
    pooler_hidden_act: str = "gelu"

    @property
    def is_unbounded(self) -> bool:
        return not self.position_biased_input

    @property
    def reach(self) -> int:
        """The largest relative distance that has an embedding of its own."""
        return self.max_relative_positions if self.max_relative_positions > 0 else self.max_position_embeddings

    @property
    def terms(self) -> Sequence[str]:
        """The relative attention terms that are in use: content to position, "c2p", and position to content, "p2c"."""
        written = self.pos_att_type
        return [term.strip() for term in written.lower().split("|")] if isinstance(written, str) else written

    def distance_vectors(self, w: Weights, distances: Int[np.ndarray, " n"]) -> Float[Array, "n hidden"]:
        table = w.table("rel_embeddings", 2 * self.reach, self.hidden_size)
        return table[(distances + self.reach).clip(0, len(table) - 1)]

    def content_heads(self, w: Weights, x: Float[Array, "tokens hidden"]) -> Sequence[Heads]:
        """Returns the queries, keys and values of the tokens' content."""
        heads, size = self.num_attention_heads, self.hidden_size
        queries, keys, values = jnp.split(split_heads(w.linear("in_proj", x, 3 * size, bias=False), heads), 3, axis=-1)
        query_bias, value_bias = (w.array(name, size).reshape(heads, 1, -1) for name in ("q_bias", "v_bias"))
        return queries + query_bias, keys, values + value_bias

    def project(self, w: Weights, term: str, vectors: Float[Array, "n hidden"]) -> Float[Array, "n hidden"]:
        """Projects the embeddings of distances to keys for "c2p", or to queries for "p2c"."""
        return w.linear("pos_proj" if term == "c2p" else "pos_q_proj", vectors, self.hidden_size, bias=term != "c2p")

    def by_distance(
        self, content: Heads, projected: Float[Array, "distances hidden"]
    ) -> Float[Array, "heads tokens tokens"]:
        """Returns the product of token i with `projected[tokens - i + j]` at [i, j].

        Reshaping the products to rows that are one shorter shifts each row by one, which avoids a gather.
        """
        products = product("htd,hrd->htr", content, split_heads(projected, self.num_attention_heads))
        heads, tokens, _ = products.shape
        shifted = products.reshape(heads, -1)[:, tokens:].reshape(heads, tokens, 2 * tokens)
        return shifted[:, :, :tokens]

    def after_first_layer(
        self, w: Weights, x: Float[Array, "tokens hidden"], embedded: Float[Array, "tokens hidden"]
    ) -> Float[Array, "tokens hidden"]:
        return x

    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        encoder, tokens = weights.under("deberta.encoder"), len(row.ids)
        x = embedded = (
            self.embed(weights, row, self.hidden_size, self.position_biased_input) * (row.ids != PAD)[:, None]
        )
        terms = [term for term in ("c2p", "p2c") if term in self.terms and self.relative_attention]
        vectors = self.distance_vectors(encoder, np.arange(tokens, -tokens - 1, -1)) if terms else x
        scale = (self.hidden_size // self.num_attention_heads * (1 + len(self.terms))) ** -0.5
        visible = row.attention_mask

        def layer(w: Weights, is_last: bool, x: Float[Array, "tokens hidden"]) -> Float[Array, "_kept hidden"]:
            attention = w.under("attention.self")
            queries, keys, values = self.content_heads(attention, x)
            bias = jnp.zeros((len(queries), tokens, tokens))
            if "c2p" in terms:
                bias += self.by_distance(queries, self.project(attention, "c2p", vectors))
            if "p2c" in terms:
                bias += self.by_distance(keys, self.project(attention, "p2c", vectors[::-1])).swapaxes(1, 2)
            attended = attend(queries, keys, values, visible, scale, bias * scale)
            kept = row.starts if is_last else slice(None)
            return self.block.feed_forward(w, self.block.add_attended(w, x[kept], attended[kept]))

        for depth in range(self.layers):
            x = as_layer(partial(layer, encoder.under(f"layer.{depth}", depth), 0 < depth == self.layers - 1), x)
            x = self.after_first_layer(encoder, x, embedded) if depth == 0 else x
        return x if self.layers > 1 else x[row.starts]

    def head(
        self, weights: Weights, x: Float[Array, "slots hidden"], outputs: Sequence[int]
    ) -> Float[Array, "slots outputs"]:
        pooled = ACTIVATIONS[self.pooler_hidden_act](weights.linear("pooler.dense", x, self.hidden_size))
        return weights.linear("classifier", pooled, len(outputs))
