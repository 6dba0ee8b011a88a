"""The Enhanced Sequential Inference Model (Chen et al. 2017)."""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nli_jax.models.model import Tables
from nli_jax.models.recurrence import Dense, State, advance
from nli_jax.models.word.layers import BiLSTM, across, both_orders, dense, drop, soft_align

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
    def per_word(params: dict[str, Any], vector: Float[Array, " dimensions"]) -> tuple[Float[Array, " gates"], ...]:
        """A word's part of the encoder's gates, in each direction."""
        return tuple(dense(params["encode"][way], vector) for way in _WAYS)

    @staticmethod
    def from_words(
        params: dict[str, Any], tables: Tables, words: Int[Array, " tokens"], sides: Bool[Array, "2 tokens"]
    ) -> Float[Array, "2 labels"]:
        """The rest of the network, from the `tables` of `per_word`, on both sentences in one row."""
        encode, compose, size = params["encode"], params["compose"], len(params["project"]["bias"])
        looked_up = dict(zip(_WAYS, tables, strict=True))
        own = _read(
            lambda way, word, last: looked_up[way][word] + last @ encode[f"{way}_recurrent"], words, sides, size
        )
        aligned = across(own, sides) @ own

        of_own, of_aligned, of_difference, of_product = jnp.split(params["project"]["kernel"], 4)
        x = own @ (of_own + of_difference) + aligned @ (of_aligned - of_difference) + (own * aligned) @ of_product
        x = nn.relu(x + params["project"]["bias"])

        kernels = {way: jnp.vstack([compose[way]["kernel"], compose[f"{way}_recurrent"]]) for way in _WAYS}
        x = _read(lambda way, *inputs: jnp.hstack(inputs) @ kernels[way] + compose[way]["bias"], x, sides, size)
        x = both_orders(*(_pool(x, side) for side in sides))
        return dense(params["classify"], jnp.tanh(dense(params["aggregate"], x)))


def _pool(x: Float[Array, "tokens size"], mask: Bool[Array, " tokens"]) -> Float[Array, " 2*size"]:
    return jnp.hstack([x.mean(axis=0, where=mask[:, None]), x.max(axis=0, where=mask[:, None], initial=-1.0)])


def _read(
    gates: Callable[[str, Array, Array], Array], tokens: Array, sides: Bool[Array, "2 tokens"], size: int
) -> Float[Array, "tokens 2*size"]:
    """A BiLSTM that starts afresh at each sentence. `gates` takes the direction, a token and the last output."""

    def one_way(way: str) -> Float[Array, "tokens size"]:
        def step(state: State, token: tuple[Array, Array]) -> tuple[State, Float[Array, " size"]]:
            cell, output = (jnp.where(token[1], part, 0) for part in state)
            state = advance(cell, gates(way, token[0], output))
            return state, state[1]

        goes_on = (sides & jnp.roll(sides, 1 if way == "forward" else -1, axis=1)).any(axis=0)
        return jax.lax.scan(step, (jnp.zeros(size), jnp.zeros(size)), (tokens, goes_on), reverse=way == "backward")[1]

    return jnp.hstack([one_way(way) for way in _WAYS])
