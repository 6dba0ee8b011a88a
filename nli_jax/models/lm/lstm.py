"""A one-layer LSTM language model over words, with tied input and output embeddings."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.network import EncodedExample, Params
from nli_jax.models.recurrence import Dense, LstmState, lstm
from nli_jax.runtime.precision import dot
from nli_jax.text.encoding import PAD, Encoded, word_shapes
from nli_jax.text.vocabulary import BOUNDARY, Vocabulary, common_words, detokenise

UNKNOWN = 1
MAX_SAMPLE_TOKENS = 40


class LSTM(nn.Module):
    ids: int
    size: int
    embedding_size: int

    def setup(self) -> None:
        self.embed = nn.Embed(self.ids, self.embedding_size)
        self.gates = Dense(4 * self.size)
        self.recurrent = self.param("recurrent", nn.initializers.lecun_normal(), (self.size, 4 * self.size))
        self.project = Dense(self.embedding_size)
        self.bias = self.param("bias", nn.initializers.zeros, (self.ids,))

    def __call__(
        self, ids: Int[Array, " tokens"], state: LstmState | None = None
    ) -> tuple[Float[Array, "tokens ids"], LstmState]:
        """Returns the logits of the token after each of `ids`, and the state after the last."""
        state, outputs = lstm(self.gates(self.embed(ids) * math.sqrt(self.embedding_size)), self.recurrent, state)
        return dot(self.project(outputs), self.embed.embedding) + self.bias, state


def frequent_vocabulary(counts: Counter[str], size: int) -> tuple[Vocabulary, int]:
    """Returns up to `size` frequent words, and the number of word types that the unknown id then stands for."""
    words = sorted(common_words(counts), key=lambda word: (-counts[word], word))[:size]
    return Vocabulary(words, unknown_ids=1), len(counts) - len(words) + 1


@dataclass(frozen=True)
class WordLanguageModel:
    """The LSTM language model without its parameters.

    The unknown id's probability is shared among the `unknown_words` words that it stands for. Otherwise it would be one
    of the likeliest tokens, and any edit that brought in a rare word would look fluent.
    """

    vocabulary: Vocabulary
    unknown_words: int
    size: int
    embedding_size: int

    @cached_property
    def network(self) -> LSTM:
        return LSTM(len(self.vocabulary), self.size, self.embedding_size)

    def init(self, key: PRNGKeyArray) -> Params:
        return dict(jax.jit(self.network.init)(key, np.array([BOUNDARY])))

    def with_params(self, params: Params) -> LanguageModel:
        return LanguageModel(params, self.encode, self.apply, self.sample, self.vocabulary.words)

    def encode(self, texts: Sequence[str]) -> Encoded:
        ids, truncated = self.vocabulary.table(texts)
        return Encoded({"ids": ids}, truncated, word_shapes(self.size))

    def apply(
        self, params: Params, example: EncodedExample, key: PRNGKeyArray | None = None
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        ids = example["ids"]
        targets = jnp.append(ids[1:], PAD)
        targets = jnp.where(targets == PAD, BOUNDARY, targets)
        logits, _ = self.network.apply(params, ids)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        losses += (targets == UNKNOWN) * math.log(self.unknown_words)
        return losses.sum(where=ids != PAD), (ids != PAD).sum(dtype=jnp.float32)

    def sample(self, params: Params, count: int, key: PRNGKeyArray) -> list[str]:
        """Draws sentences by ancestral sampling. They have no unknown word, and 1 to `MAX_SAMPLE_TOKENS` tokens."""
        first, words = self.vocabulary.first_word_id, self.vocabulary.words
        rows = np.asarray(_sample_ids(self.network, params, jax.random.split(key, count))).tolist()
        return [detokenise(words[i - first] for i in row[: [*row, BOUNDARY].index(BOUNDARY)]) for row in rows]


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0))
def _sample_ids(network: LSTM, params: Params, key: PRNGKeyArray) -> Int[Array, " tokens"]:
    def step(carry: tuple[Array, LstmState], key: PRNGKeyArray) -> tuple[tuple[Array, LstmState], Array]:
        previous, state = carry
        logits, state = network.apply(params, previous[None], state)  # type: ignore[assignment]
        banned = jnp.array([UNKNOWN, jnp.where(previous == BOUNDARY, BOUNDARY, UNKNOWN)])
        token = jax.random.categorical(key, logits[0].at[banned].set(-jnp.inf))
        return (token, state), token

    start = jnp.array(BOUNDARY, jnp.int32), (jnp.zeros(network.size), jnp.zeros(network.size))
    return jax.lax.scan(step, start, jax.random.split(key, MAX_SAMPLE_TOKENS))[1]
