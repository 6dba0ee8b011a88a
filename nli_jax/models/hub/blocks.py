"""The layer of the original Transformer (Vaswani et al. 2017), which most families have under names of their own."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Array, Bool, Float

from nli_jax.models.layers import ACTIVATIONS, TokenRow, attend, split_heads
from nli_jax.models.weights import Weights
from nli_jax.runtime.memory import as_layer


class AttentionNames(NamedTuple):
    query: str
    key: str
    value: str
    output: str
    norm: str


class FeedForwardNames(NamedTuple):
    inner: str
    output: str
    norm: str


@dataclass(frozen=True)
class TransformerBlock:
    """Attention and a feed-forward network, each added to its input and then normalised."""

    attention_names: AttentionNames
    feed_forward_names: FeedForwardNames
    heads: int
    inner_size: int
    activation: str
    epsilon: float

    def encode(
        self, w: Weights, x: Float[Array, "tokens hidden"], row: TokenRow, last: bool
    ) -> Float[Array, "_kept hidden"]:
        """Applies the layer. The `last` layer computes only each text's first token, which a classifier reads."""
        kept, visible = (row.starts, row.members) if last else (slice(None), row.attention_mask)
        return as_layer(lambda x: self.feed_forward(w, self.attention(w, x[kept], x, visible)), x)

    def attention(
        self, w: Weights, x: Float[Array, "m hidden"], source: Float[Array, "n hidden"], visible: Bool[Array, "m n"]
    ) -> Float[Array, "m hidden"]:
        inputs = zip(self.attention_names, (x, source, source), strict=False)
        queries, keys, values = (split_heads(w.linear(name, tokens, x.shape[1]), self.heads) for name, tokens in inputs)
        return self.add_attended(w, x, attend(queries, keys, values, visible))

    def add_attended(
        self, w: Weights, x: Float[Array, "m hidden"], attended: Float[Array, "m hidden"]
    ) -> Float[Array, "m hidden"]:
        names = self.attention_names
        return w.norm(
            names.norm, x + w.dropped(names.output, w.linear(names.output, attended, x.shape[1])), self.epsilon
        )

    def feed_forward(self, w: Weights, x: Float[Array, "m hidden"]) -> Float[Array, "m hidden"]:
        names = self.feed_forward_names
        inner = ACTIVATIONS[self.activation](w.linear(names.inner, x, self.inner_size))
        return w.norm(names.norm, x + w.dropped(names.output, w.linear(names.output, inner, x.shape[1])), self.epsilon)
