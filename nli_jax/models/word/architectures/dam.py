"""The Decomposable Attention Model (Parikh et al. 2016), without intra-sentence attention."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nli_jax.models.model import Tables
from nli_jax.models.recurrence import Dense
from nli_jax.models.word.layers import across, both_orders, dense, drop, soft_align


class FeedForward(nn.Module):
    """Two ReLU layers."""

    size: int
    dropout: float

    @nn.compact
    def __call__(self, x: Float[Array, "rows inputs"], train: bool) -> Float[Array, "rows size"]:
        for _ in range(2):
            x = nn.relu(Dense(self.size)(drop(x, self.dropout, train)))
        return x


class Network(nn.Module):
    """Attend, compare, aggregate. Only the last step tells premise from hypothesis, so the reverse pair is cheap."""

    both_ways: ClassVar[bool] = True
    size: int
    dropout: float
    labels: int

    @nn.compact
    def __call__(
        self,
        premise: Float[Array, "m dimensions"],
        hypothesis: Float[Array, "n dimensions"],
        premise_mask: Bool[Array, " m"],
        hypothesis_mask: Bool[Array, " n"],
        train: bool,
    ) -> Float[Array, "2 labels"]:
        m = premise.shape[0]
        words = Dense(self.size, use_bias=False, name="project")(jnp.concatenate([premise, hypothesis]))

        keys = FeedForward(self.size, self.dropout, name="attend")(words, train)
        aligned = soft_align(keys[:m] @ keys[m:].T, words[:m], words[m:], premise_mask, hypothesis_mask)

        compared = FeedForward(self.size, self.dropout, name="compare")(jnp.hstack([words, aligned]), train)
        first = compared[:m].sum(axis=0, where=premise_mask[:, None])
        second = compared[m:].sum(axis=0, where=hypothesis_mask[:, None])

        aggregated = FeedForward(self.size, self.dropout, name="aggregate")(both_orders(first, second), train)
        return Dense(self.labels, name="classify")(aggregated)

    @staticmethod
    def per_word(params: dict[str, Any], vector: Float[Array, " dimensions"]) -> tuple[Float[Array, " size"], ...]:
        """Five sixths of a token's arithmetic: its key, and what it adds to comparisons as itself and as a partner.

        Attention is a weighted mean, so the first layer of `compare` can be applied before it.
        """
        word = vector @ params["project"]["kernel"]
        own, partner = jnp.split(params["compare"]["Dense_0"]["kernel"], 2)
        key = _layer(params["attend"]["Dense_1"], _layer(params["attend"]["Dense_0"], word))
        return key, word @ own + params["compare"]["Dense_0"]["bias"], word @ partner

    @staticmethod
    def from_words(
        params: dict[str, Any], tables: Tables, words: Int[Array, " tokens"], sides: Bool[Array, "2 tokens"]
    ) -> Float[Array, "2 labels"]:
        """The rest of the network, from the `tables` of `per_word`, on both sentences in one row."""
        keys, own, partner = (table[words] for table in tables)
        compared = _layer(params["compare"]["Dense_1"], nn.relu(own + across(keys, sides) @ partner))
        x = both_orders(*(sides.astype(compared.dtype) @ compared))
        x = _layer(params["aggregate"]["Dense_1"], _layer(params["aggregate"]["Dense_0"], x))
        return dense(params["classify"], x)


def _layer(params: dict[str, Array], x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows size"]:
    return nn.relu(dense(params, x))
