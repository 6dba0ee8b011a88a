"""The conditional bidirectional LSTM (Rocktäschel et al. 2016)."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nli_jax.models.recurrence import Dense
from nli_jax.models.word.layers import BiLSTM, drop


class ConditionalBiLSTM(nn.Module):
    """A second BiLSTM reads the hypothesis, starting from the states in which the first left the premise."""

    both_ways: ClassVar[bool] = False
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
    ) -> Float[Array, " labels"]:
        states, _ = BiLSTM(self.size, name="premise")(drop(premise, self.dropout, train), premise_mask)
        states, _ = BiLSTM(self.size, name="hypothesis")(drop(hypothesis, self.dropout, train), hypothesis_mask, states)
        last = drop(jnp.hstack([output for _, output in states])[None], self.dropout, train)[0]
        return Dense(self.labels, name="classify")(nn.relu(Dense(self.size, name="aggregate")(last)))
