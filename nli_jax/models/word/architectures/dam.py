"""The Decomposable Attention Model (Parikh et al. 2016), without intra-sentence attention."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nli_jax.models.model import Tables
from nli_jax.models.recurrence import Dense
from nli_jax.models.word.dropout import DropoutFn
from nli_jax.models.word.layers import WordRow, both_orders, cross_attention, dense, drop, soft_align
from nli_jax.runtime.precision import dot_general


class FeedForward(nn.Module):
    """Two ReLU layers."""

    size: int
    dropout: float

    @nn.compact
    def __call__(self, x: Float[Array, "rows inputs"], train: bool) -> Float[Array, "rows size"]:
        for _ in range(2):
            x = nn.relu(Dense(self.size)(drop(x, self.dropout, train)))
        return x


class DecomposableAttention(nn.Module):
    """Attends, compares and aggregates. Only the last step depends on the order, so the reverse pair is cheap."""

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
    def per_word(
        params: dict[str, Any], vector: Float[Array, " dimensions"], dropout: DropoutFn
    ) -> tuple[Float[Array, " size"], ...]:
        """Computes a word's attention key, and its contributions to `compare` as itself and as an aligned word.

        That is five sixths of a token's arithmetic. Attention is a weighted mean, so the first layer of `compare` can
        be applied before it.
        """
        word, compare = dot_general(vector, params["project"]["kernel"]), params["compare"]["Dense_0"]
        as_itself, as_partner = jnp.split(compare["kernel"], 2)
        return (
            _feed_forward(params["attend"], word, dropout),
            dot_general(dropout(2, word), as_itself) + compare["bias"],
            dot_general(dropout(3, word), as_partner),
        )

    @staticmethod
    def per_row(
        params: dict[str, Any], tables: Tables, row: WordRow, dropout: DropoutFn
    ) -> Float[Array, "sentences size"]:
        """Attends and compares, and sums over each sentence."""
        keys, as_itself, as_partner = (table[row.words] for table in tables)
        compared = nn.relu(as_itself + cross_attention(keys, row.sentence) @ as_partner)
        return row.members.astype(compared.dtype) @ _layer(params["compare"]["Dense_1"], dropout(0, compared))

    @staticmethod
    def per_pair(
        params: dict[str, Any], x: Float[Array, "*pairs 2*size"], dropout: DropoutFn
    ) -> Float[Array, "*pairs 3"]:
        """Aggregates the sums of a premise and a hypothesis, which lie side by side."""
        return dense(params["classify"], _feed_forward(params["aggregate"], x, dropout))


def _feed_forward(
    params: dict[str, Any], x: Float[Array, "*rows inputs"], dropout: DropoutFn
) -> Float[Array, "*rows size"]:
    return _layer(params["Dense_1"], dropout(1, _layer(params["Dense_0"], dropout(0, x))))


def _layer(params: dict[str, Array], x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows size"]:
    return nn.relu(dense(params, x))
