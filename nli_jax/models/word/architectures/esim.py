"""The Enhanced Sequential Inference Model (Chen et al. 2017)."""

from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nli_jax.models.model import Tables
from nli_jax.models.recurrence import Dense, lstm
from nli_jax.models.word.dropout import Drop
from nli_jax.models.word.layers import BiLSTM, WordRow, across, both_orders, dense, drop, soft_align
from nli_jax.runtime.precision import dot_general

_WAYS = ("forward", "backward")


class Network(nn.Module):
    """Encode, align, compose, pool. Pooling skips padding, which the model behind the paper's tables did not."""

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
        m, masks = premise.shape[0], (premise_mask, hypothesis_mask)

        def read(encoder: BiLSTM, tokens: Float[Array, "tokens inputs"]) -> list[Float[Array, "_tokens size"]]:
            tokens = drop(tokens, self.dropout, train)
            return [encoder(part, mask)[1] for part, mask in zip((tokens[:m], tokens[m:]), masks, strict=True)]

        first, second = read(BiLSTM(self.size, name="encode"), jnp.concatenate([premise, hypothesis]))
        own, aligned = jnp.concatenate([first, second]), soft_align(first @ second.T, first, second, *masks)
        enhanced = nn.relu(Dense(self.size, name="project")(jnp.hstack([own, aligned, own - aligned, own * aligned])))

        pooled = map(_pool, read(BiLSTM(self.size, name="compose"), enhanced), masks)
        hidden = jnp.tanh(Dense(self.size, name="aggregate")(drop(both_orders(*pooled), self.dropout, train)))
        return Dense(self.labels, name="classify")(drop(hidden, self.dropout, train))

    @staticmethod
    def per_word(
        params: dict[str, Any], vector: Float[Array, " dimensions"], dropout: Drop
    ) -> tuple[Float[Array, " gates"], ...]:
        """A word's part of the encoder's gates, in each direction."""
        return tuple(dense(params["encode"][way], dropout(0, vector)) for way in _WAYS)

    @staticmethod
    def per_row(
        params: dict[str, Any], tables: Tables, row: WordRow, dropout: Drop
    ) -> Float[Array, "sentences 4*size"]:
        """Encodes, aligns and composes, and pools over each sentence."""
        encoded = _read(params["encode"], [table[row.words] for table in tables], row)
        aligned = across(encoded, row.sentence) @ encoded

        # The difference is linear in the other two inputs, so its weights can be added to theirs.
        of_encoded, of_aligned, of_difference, of_product = jnp.split(params["project"]["kernel"], 4)
        x = dot_general(encoded, of_encoded + of_difference) + dot_general(aligned, of_aligned - of_difference)
        x = dropout(0, nn.relu(x + dot_general(encoded * aligned, of_product) + params["project"]["bias"]))

        x = _read(params["compose"], [dense(params["compose"][way], x) for way in _WAYS], row)
        return jax.vmap(_pool, (None, 0))(x, row.members)

    @staticmethod
    def per_pair(params: dict[str, Any], x: Float[Array, "*pairs 8*size"], dropout: Drop) -> Float[Array, "*pairs 3"]:
        """Classifies the pooled vectors of a premise and a hypothesis, which lie side by side."""
        return dense(params["classify"], dropout(1, jnp.tanh(dense(params["aggregate"], dropout(0, x)))))


def _pool(x: Float[Array, "tokens size"], mask: Bool[Array, " tokens"]) -> Float[Array, " 2*size"]:
    mean = mask.astype(x.dtype) @ x / mask.sum().clip(min=1)
    return jnp.hstack([mean, x.max(axis=0, where=mask[:, None], initial=-1.0)])


def _read(
    params: dict[str, Any], gates: Sequence[Float[Array, "tokens gates"]], row: WordRow
) -> Float[Array, "tokens 2*size"]:
    """A BiLSTM that starts afresh at each sentence of the row. `gates` has the inputs' part for each direction."""
    outputs = []
    for way, inputs, previous in zip(_WAYS, gates, (1, -1), strict=True):
        continues = row.sentence == jnp.roll(row.sentence, previous)
        outputs.append(lstm(inputs, params[f"{way}_recurrent"], continues=continues, reverse=way == "backward")[1])
    return jnp.hstack(outputs)
