"""The `Model` type: an NLI model as parameters and pure functions of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.network import EncodedExample, Network, Params, whole_batch
from nli_jax.runtime.devices import precise
from nli_jax.text.encoding import Encoded, TextPair, TokenArrays

Tables = tuple[Float[Array, "words _features"], ...]


class WordStages(NamedTuple):
    """A word-level model split into stages, so that the layers that read one word run once for each distinct word.

    A row holds each word's position in the tables of `per_word`. Every sentence starts with position 0, and each
    premise is followed by its hypothesis. One such array needs less padding than two, and fewer compilations.
    """

    per_word: Callable[[Params, Int[Array, ""]], tuple[Float[Array, " _features"], ...]]
    """For scoring: one word's row of each table."""
    apply_both: Callable[[tuple[Params, Tables], EncodedExample, None], Float[Array, "2 labels"]]
    """For scoring: from the tables, and under "words" a row of one pair, to the logits of the pair and its reverse."""
    apply_rows: Callable[[Params, "PackedWords", PRNGKeyArray | None], Float[Array, "outputs labels"]]
    """For training: all stages, on rows of several pairs, with dropout if there is a key."""


class PackedWords(NamedTuple):
    """A training batch of a word-level model, with rows as `WordStages` describes them."""

    word_ids: Int[Array, " distinct"]
    """The vocabulary id of each distinct word."""
    rows: Int[Array, "rows tokens"]
    row_masks: Int[Array, "rows slots"]
    """A number for each pair of a row. Pairs with the same number share their dropout masks."""
    outputs: Int[Array, "outputs 2"]
    """The premise and the hypothesis of each output. Sentences are counted along the rows, two for each slot."""


@dataclass(frozen=True, eq=False)
class Model(Network):
    """An NLI model: its parameters, and pure functions of them.

    Use `encode`, `apply` and `params` in your own JAX programs. The other functions take one example, and their callers
    map them with `jax.vmap`. So no row can affect another, and dropout does not depend on how a batch is split among
    devices.
    """

    labels: tuple[str, ...]
    """The label of each logit."""
    tokenise: Callable[[Sequence[TextPair]], Encoded]
    apply_one: Callable[[Params, EncodedExample, PRNGKeyArray | None], Float[Array, " labels"]]
    """Computes the logits of one pair. Dropout is on only if it is given a key."""
    apply_both: Callable[[Params, EncodedExample, PRNGKeyArray | None], Float[Array, "2 labels"]] | None = None
    """Computes the logits of a pair and of its reverse, for a model that gets the second at almost no cost."""
    lm: LanguageModel | None = None
    """The language model that a search against this model uses, unless it is given another."""
    word_stages: WordStages | None = None
    drops_out: bool = False
    """Whether it has dropout, and so must be trained through `apply_one` even if it has `apply_packed`."""
    precision: str | None = None
    """The precision that the user asked for. With None, measurements use float32 and searches use auto."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """The model's name, and the settings that it was loaded with."""
    stored: "StoredModel | None" = None
    """The checkpoint that it was loaded from, with the parameters of that time. `as_stored` has the current ones."""

    def as_stored(self) -> "StoredModel":
        """Returns the model with its current parameters, in the form that is trained and saved."""
        if self.stored is None:
            raise InputError("only a model from nli_jax.load or nli_jax.wrap can be trained or exported")
        return self.stored.with_params(self.params)

    @property
    def is_transformer(self) -> bool:
        return bool(self.stored and self.stored.layers)

    def encode(self, pairs: Iterable[Sequence[str]]) -> TokenArrays:
        """Tokenises (premise, hypothesis) pairs into arrays with one row each. It refuses a pair that is too long."""
        texts = [getattr(pair, "texts", pair) for pair in pairs]
        if not all(
            isinstance(pair, list | tuple) and [isinstance(text, str) for text in pair] == [True, True]
            for pair in texts
        ):
            raise InputError("encode takes a list of (premise, hypothesis)")
        return whole_batch(self.tokenise, [(premise, hypothesis) for premise, hypothesis in texts])

    def apply(self, params: Params, batch: TokenArrays, key: PRNGKeyArray | None = None) -> Float[Array, "rows labels"]:
        """Computes logits in float32. It is a pure function, for `jit`, `vmap` and `grad`.

        For example, `jax.jit(model.apply)(model.params, model.encode([("It rains.", "It is wet.")]))`.

        Args:
            params: the model's variables.
            batch: the result of `encode`.
            key: a random key, which turns dropout on. Each row gets its own masks.

        Returns:
            Logits of the shape [rows, labels], in the order of `labels`.
        """
        keys = None if key is None else jax.random.split(key, len(jax.tree.leaves(batch)[0]))
        return precise(jax.vmap(self.apply_one, (None, 0, 0)))(params, batch, keys)


class StoredModel(Protocol):
    """A model as it is stored. Every kind of model is built, fine-tuned and saved through this interface."""

    @property
    def layers(self) -> int:
        """The number of layers that can be frozen. It is 0 for a model that is not a transformer."""

    @property
    def learning_rate(self) -> float:
        """A peak learning rate that suits fine-tuning it."""

    @property
    def formats(self) -> tuple[str, ...]:
        """The formats that `export` writes by default."""

    def model(self, frozen_layers: int = 0, rank: int = 0, dropout: float = 0.0) -> Model:
        """Builds the model. Its trainable parameters are `params["params"]`.

        Args:
            frozen_layers: how many of the lowest layers are left out of the trainable parameters.
            rank: if it is not 0, low-rank adapters are trained in place of a transformer's matrices.
            dropout: a transformer's dropout rate. Other models have their own.
        """

    def with_params(self, params: Params) -> "StoredModel":
        """Replaces the given collections of variables, and merges any adapters into their matrices."""

    def describe(self) -> dict[str, Any]:
        """Returns, as JSON, everything besides its arrays that its predictions depend on."""

    def file_names(self, formats: Sequence[str] = ...) -> tuple[str, ...]:
        """Returns the files that `save` would write, and refuses a format that this model lacks."""

    def save(self, folder: Path, formats: Sequence[str] = ...) -> None:
        """Writes the model to a folder. The default format is the one that `load` reads."""
