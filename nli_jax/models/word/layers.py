"""Layers that several architectures share."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nli_jax.models.recurrence import Dense, LstmState, lstm
from nli_jax.runtime.precision import dot_general
from nli_jax.text.encoding import PAD


class WordRow(NamedTuple):
    """One packed row of a word-level model, as `WordStages` describes it."""

    words: Int[Array, " tokens"]
    """Positions in the tables of `per_word`."""
    sentence: Int[Array, " tokens"]
    """The number of each token's sentence, or -1 for padding."""
    members: Bool[Array, "sentences tokens"]

    @classmethod
    def of(cls, words: Int[Array, " tokens"], pairs: int) -> "WordRow":
        sentence = jnp.where(words == PAD, -1, jnp.cumsum(words == 0) - 1)
        return cls(words.clip(min=0), sentence, jnp.arange(2 * pairs)[:, None] == sentence)


def drop(x: Float[Array, "rows size"], rate: float, train: bool) -> Float[Array, "rows size"]:
    """Applies dropout with one mask for all of an example's tokens, so that the mask does not depend on padding."""
    return nn.Dropout(rate, broadcast_dims=(0,), deterministic=not train)(x)


def soft_align(
    scores: Float[Array, "m n"],
    premise: Float[Array, "m size"],
    hypothesis: Float[Array, "n size"],
    premise_mask: Bool[Array, " m"],
    hypothesis_mask: Bool[Array, " n"],
) -> Float[Array, "m+n size"]:
    """Returns, for each token of the premise and then of the hypothesis, its attention-weighted mean of the other."""
    for_premise = nn.softmax(scores, where=hypothesis_mask) @ hypothesis
    return jnp.concatenate([for_premise, nn.softmax(scores.T, where=premise_mask) @ premise])


def cross_attention(
    keys: Float[Array, "tokens size"], sentence: Int[Array, " tokens"]
) -> Float[Array, "tokens tokens"]:
    """Returns each token's attention weights over the other sentence of its pair, in a packed row.

    Sentences 0 and 1 are a pair, then 2 and 3, and so on. Padding has the sentence number -1.
    """
    return nn.softmax(jnp.where(sentence[:, None] ^ 1 == sentence, keys @ keys.T, -1e30))


def dense(params: dict[str, Array], x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows size"]:
    return dot_general(x, params["kernel"]) + params["bias"]


def both_orders(first: Float[Array, " size"], second: Float[Array, " size"]) -> Float[Array, "2 2*size"]:
    return jnp.stack([jnp.hstack([first, second]), jnp.hstack([second, first])])


def symmetric(logits: Float[Array, "2 labels"]) -> Float[Array, "2 labels"]:
    """Ties the logits of a pair and its reverse, so that R2 to R4 always hold.

    Contradiction, which is the last label, gets the same margin over the best other label in both directions.
    """
    margins = logits - logits[:, :-1].max(axis=1, keepdims=True)
    return margins.at[:, -1].set(margins[:, -1].mean())


class BiLSTM(nn.Module):
    size: int

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "tokens inputs"],
        mask: Bool[Array, " tokens"],
        start: Sequence[LstmState | None] = (None, None),
    ) -> tuple[list[LstmState], Float[Array, "tokens 2*size"]]:
        """Returns the last state of each direction, and the two directions' outputs concatenated."""
        states, outputs = [], []
        for name, state in zip(("forward", "backward"), start, strict=True):
            recurrent = self.param(f"{name}_recurrent", nn.initializers.lecun_normal(), (self.size, 4 * self.size))
            last, output = lstm(Dense(4 * self.size, name=name)(x), recurrent, state, mask, name == "backward")
            states.append(last)
            outputs.append(output)
        return states, jnp.hstack(outputs)
