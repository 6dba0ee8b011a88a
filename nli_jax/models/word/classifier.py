"""Makes a `Model` of a network that reads frozen word vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from nli_jax.errors import InputError
from nli_jax.logic.plugins import Transforms, resolve_plugin
from nli_jax.models.model import Model, PackedWords, Tables, WordStages
from nli_jax.models.network import EncodedExample, Params
from nli_jax.models.nnx_modules import NnxArchitecture, is_nnx
from nli_jax.models.word.architectures import ARCHITECTURES, Architecture
from nli_jax.models.word.dropout import Noise, draw_noise, dropout_from
from nli_jax.models.word.layers import WordRow, both_orders, symmetric
from nli_jax.text.encoding import PAD, Encoded, TextPair, numbered, word_shapes
from nli_jax.text.labels import LABELS, require_nli
from nli_jax.text.vocabulary import Vocabulary

UNKNOWN_IDS = 100
"""Unknown words hash to this many random vectors, so that one still matches itself (Parikh et al. 2016)."""
HEADS = ("plain", "symmetric")
_SIDES = ("premise", "hypothesis")


def embedding_table(
    vocabulary: Vocabulary, vectors: Float[np.ndarray, "words dimensions"], norm: float, rng: np.random.Generator
) -> Float[np.ndarray, "ids dimensions"]:
    """Builds the frozen embeddings: random rows for special and unknown words, then the centred word vectors.

    Every row is scaled to the length `norm`.
    """
    special = rng.standard_normal((vocabulary.first_word_id, vectors.shape[1]), np.float32)
    table = np.concatenate([special, vectors - vectors.mean(axis=0)])
    return table * (norm / np.linalg.norm(table, axis=1, keepdims=True).clip(min=1e-9))


def architecture_of(choice: Any, head: str, transforms: Transforms) -> Architecture:
    """Finds an architecture by name or class, and checks that it can have this head."""
    architecture: Architecture = resolve_plugin(choice, "architecture", ARCHITECTURES, transforms)
    possible_heads = HEADS if getattr(architecture, "both_ways", False) else ("plain",)
    if head not in possible_heads:
        raise InputError(f"{choice} has no {head} head; dam and esim, which read a pair both ways, can be symmetric")
    return architecture


@dataclass(frozen=True)
class WordClassifier:
    """A word-level model without its parameters."""

    vocabulary: Vocabulary
    architecture: str
    size: int
    dropout: float
    head: str = "plain"
    transforms: Transforms = field(default=None, compare=False)
    """The user's functions, which may hold the architecture. They are not stored, so loading runs no code unasked."""
    labels: Sequence[str] = LABELS
    """The label of each logit."""

    def __post_init__(self) -> None:
        architecture_of(self.architecture, self.head, self.transforms)
        if self.head != "plain":
            require_nli(self.labels, f"the {self.head} head")

    @property
    def _both_ways(self) -> bool:
        return getattr(self.network, "both_ways", False)

    @cached_property
    def network(self) -> Any:
        architecture = architecture_of(self.architecture, self.head, self.transforms)
        settings = self.size, self.dropout, len(self.labels)
        return NnxArchitecture(architecture, settings) if is_nnx(architecture) else architecture(*settings)

    def init(self, key: PRNGKeyArray, table: Float[np.ndarray, "ids dimensions"]) -> Params:
        words, mask = table[:1], np.ones(1, bool)
        variables = jax.jit(self.network.init, static_argnums=5)(key, words, words, mask, mask, False)
        return {"params": variables["params"], "frozen": {"embeddings": table}}

    def with_params(self, params: Params) -> Model:
        both = self._logits if self._both_ways else None
        has_stages = "per_row" in vars(type(self.network))  # a subclass may compute something else
        word_stages = WordStages(self._per_word, self._from_table, self._apply_rows) if has_stages else None
        return Model(params, tuple(self.labels), self.encode, self.apply, both, word_stages=word_stages)

    def _per_word(
        self, params: Params, word: Int[Array, ""], noise: Noise | None = None
    ) -> tuple[Float[Array, " _features"], ...]:
        vector = jnp.asarray(params["frozen"]["embeddings"])[word]
        return self.network.per_word(params["params"], vector, dropout_from(noise, 0, word))

    def _from_table(
        self, shared: tuple[Params, Tables], example: EncodedExample, key: None
    ) -> Float[Array, "2 labels"]:
        (params, tables), no_dropout = shared, dropout_from(None, 0, 0)
        sentences = self.network.per_row(params["params"], tables, WordRow.of(example["words"], 1), no_dropout)
        return self._apply_head(self.network.per_pair(params["params"], both_orders(*sentences), no_dropout))

    def _apply_rows(
        self, params: Params, packed: PackedWords, key: PRNGKeyArray | None
    ) -> Float[Array, "outputs labels"]:
        noise = draw_noise(key, self.dropout) if key is not None and self.dropout else None
        tables = jax.vmap(self._per_word, (None, 0, None))(params, packed.word_ids, noise)

        def per_row(words: Int[Array, " tokens"], masks: Int[Array, " slots"]) -> Float[Array, "sentences features"]:
            row = WordRow.of(words, len(masks))
            return self.network.per_row(params["params"], tables, row, dropout_from(noise, 1, masks[row.sentence // 2]))

        def per_pair(pair: Float[Array, "2 features"], mask: Int[Array, ""]) -> Float[Array, " labels"]:
            orders = both_orders(*pair) if self.head == "symmetric" else pair.reshape(1, -1)
            return self._apply_head(self.network.per_pair(params["params"], orders, dropout_from(noise, 2, mask)))[0]

        sentences = jnp.concatenate(jax.vmap(per_row)(packed.rows, packed.row_masks))
        return jax.vmap(per_pair)(sentences[packed.outputs], packed.row_masks.ravel()[packed.outputs[:, 0] // 2])

    def encode(self, pairs: Sequence[TextPair]) -> Encoded:
        texts, numbers = numbered(pairs)
        table, cut = self.vocabulary.table(texts)
        truncated = frozenset(filterfalse(cut.isdisjoint, pairs) if cut else ())
        return Encoded(
            {name: table[numbers[:, side]] for side, name in enumerate(_SIDES)}, truncated, word_shapes(self.size)
        )

    def apply(
        self, params: Params, example: EncodedExample, key: PRNGKeyArray | None = None
    ) -> Float[Array, " labels"]:
        logits = self._logits(params, example, key)
        return logits[0] if self._both_ways else logits

    def _logits(
        self, params: Params, example: EncodedExample, key: PRNGKeyArray | None = None
    ) -> Float[Array, "*ways labels"]:
        table = jnp.asarray(params["frozen"]["embeddings"])
        vectors = [table[example[side]] for side in _SIDES]
        inputs = *vectors, *(example[side] != PAD for side in _SIDES)
        return self._apply_head(self.network.apply({"params": params["params"]}, *inputs, key is not None, rngs=key))

    def _apply_head(self, logits: Any) -> Float[Array, "*ways labels"]:
        return symmetric(logits) if self.head == "symmetric" else logits
