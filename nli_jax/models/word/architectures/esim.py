"""The Enhanced Sequential Inference Model (Chen et al. 2017)."""

from collections.abc import Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from nli_jax.models.model import Tables
from nli_jax.models.recurrence import Dense, lstm
from nli_jax.models.word.dropout import DropoutFn
from nli_jax.models.word.layers import BiLSTM, WordRow, both_orders, cross_attention, dense, drop, soft_align
from nli_jax.runtime.precision import dot_general

_DIRECTIONS = ("forward", "backward")


class ESIM(nn.Module):
    """Encodes, aligns, composes and pools. Pooling skips padding, which the model behind the paper's tables did not."""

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
        encoded, aligned = jnp.concatenate([first, second]), soft_align(first @ second.T, first, second, *masks)
        features = jnp.hstack([encoded, aligned, encoded - aligned, encoded * aligned])
        enhanced = nn.relu(Dense(self.size, name="project")(features))

        pooled = map(_pool, read(BiLSTM(self.size, name="compose"), enhanced), masks)
        hidden = jnp.tanh(Dense(self.size, name="aggregate")(drop(both_orders(*pooled), self.dropout, train)))
        return Dense(self.labels, name="classify")(drop(hidden, self.dropout, train))

    @staticmethod
    def per_word(
        params: dict[str, Any], vector: Float[Array, " dimensions"], dropout: DropoutFn
    ) -> tuple[Float[Array, " gates"], ...]:
        """Computes a word's input to the gates of the encoder, in each direction."""
        return tuple(dense(params["encode"][way], dropout(0, vector)) for way in _DIRECTIONS)

    @staticmethod
    def per_row(
        params: dict[str, Any], tables: Tables, row: WordRow, dropout: DropoutFn
    ) -> Float[Array, "sentences 4*size"]:
        """Encodes, aligns and composes, and pools over each sentence."""
        encoded = _packed_bilstm(params["encode"], [table[row.words] for table in tables], row)
        aligned = cross_attention(encoded, row.sentence) @ encoded

        # The difference is linear in the other two inputs, so its weights can be added to theirs.
        of_encoded, of_aligned, of_difference, of_product = jnp.split(params["project"]["kernel"], 4)
        x = dot_general(encoded, of_encoded + of_difference) + dot_general(aligned, of_aligned - of_difference)
        x = dropout(0, nn.relu(x + dot_general(encoded * aligned, of_product) + params["project"]["bias"]))

        x = _packed_bilstm(params["compose"], [dense(params["compose"][way], x) for way in _DIRECTIONS], row)
        return jax.vmap(_pool, (None, 0))(x, row.members)

    @staticmethod
    def per_pair(
        params: dict[str, Any], x: Float[Array, "*pairs 8*size"], dropout: DropoutFn
    ) -> Float[Array, "*pairs 3"]:
        """Classifies the pooled vectors of a premise and a hypothesis, which lie side by side."""
        return dense(params["classify"], dropout(1, jnp.tanh(dense(params["aggregate"], dropout(0, x)))))


def _pool(x: Float[Array, "tokens size"], mask: Bool[Array, " tokens"]) -> Float[Array, " 2*size"]:
    mean = mask.astype(x.dtype) @ x / mask.sum().clip(min=1)
    return jnp.hstack([mean, x.max(axis=0, where=mask[:, None], initial=-1.0)])


def _packed_bilstm(
    params: dict[str, Any], gates: Sequence[Float[Array, "tokens gates"]], row: WordRow
) -> Float[Array, "tokens 2*size"]:
    """Runs a BiLSTM that restarts at each sentence of a row. `gates` has the input to each direction's gates."""
    outputs = []
    for way, inputs, previous in zip(_DIRECTIONS, gates, (1, -1), strict=True):
        continues = row.sentence == jnp.roll(row.sentence, previous)
        outputs.append(lstm(inputs, params[f"{way}_recurrent"], continues=continues, reverse=way == "backward")[1])
    return jnp.hstack(outputs)
