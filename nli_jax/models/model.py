"""What scoring, search and training need of an NLI model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.network import Example, Network, Params, whole_batch
from nli_jax.runtime.devices import precise
from nli_jax.text.encoding import Encoded, TextPair, TokenArrays

Tables = tuple[Float[Array, "words _features"], ...]


class Shortcut(NamedTuple):
    """A word-level model in stages, so that the work on a word is done once for each distinct word of a batch.

    A row holds each word's position in the tables of `per_word`. Every sentence starts with position 0, and each
    premise is followed by its hypothesis. One such array needs less padding than two, and fewer compilations.
    """

    per_word: Callable[[Params, Int[Array, ""]], tuple[Float[Array, " _features"], ...]]
    """For scoring: one word's row of each table."""
    apply_both: Callable[[tuple[Params, Tables], Example, None], Float[Array, "2 labels"]]
    """For scoring: from the tables, and under "words" a row of one pair, to the logits of the pair and its reverse."""
    apply_rows: Callable[[Params, "PackedWords", PRNGKeyArray | None], Float[Array, "outputs labels"]]
    """For training: all stages, on rows of several pairs, with dropout if there is a key."""


class PackedWords(NamedTuple):
    """A training batch of a word-level model. The rows are as `Shortcut` describes them."""

    word_ids: Int[Array, " distinct"]
    """The vocabulary id of each distinct word."""
    rows: Int[Array, "rows tokens"]
    row_masks: Int[Array, "rows slots"]
    """A number for each pair of a row. Pairs with the same number share their dropout masks."""
    outputs: Int[Array, "outputs 2"]
    """The premise and the hypothesis of each output. Sentences are counted along the rows, two for each slot."""


@dataclass(frozen=True, eq=False)
class Model(Network):
    """An NLI model: parameters, and pure functions of them.

    `encode`, `apply` and `params` are for your own JAX programs. The other functions take one example, and callers
    `jax.vmap` them. So no row can affect another, and dropout, which is on
    only when a key is given, does not depend on how a batch is split among devices.
    """

    labels: tuple[str, ...]
    tokenise: Callable[[Sequence[TextPair]], Encoded]
    apply_one: Callable[[Params, Example, PRNGKeyArray | None], Float[Array, " labels"]]
    """The logits of a pair."""
    apply_both: Callable[[Params, Example, PRNGKeyArray | None], Float[Array, "2 labels"]] | None = None
    """The logits of a pair and of its reverse, for a model that gets the second nearly free."""
    lm: LanguageModel | None = None
    """The language model that a search against this model uses, unless it is given another."""
    shortcut: Shortcut | None = None
    drops_out: bool = False
    """Whether it must be trained through `apply_one`, with a key, though it has `apply_packed`."""
    precision: str | None = None
    """As the user asked for it. None leaves it to the task: float32 to measure, and auto to search."""
    origin: Mapping[str, Any] = field(default_factory=dict)
    """Its name, and the settings that it was loaded with."""
    stored: "Stored | None" = None
    """What it was loaded from, with the parameters that it had then. Jobs use `as_stored`."""

    def as_stored(self) -> "Stored":
        """The model with its present parameters, in the form through which it is trained and written."""
        if self.stored is None:
            raise InputError("only a model from nli_jax.load or nli_jax.wrap can be trained or exported")
        return self.stored.with_params(self.params)

    @property
    def is_transformer(self) -> bool:
        return bool(self.stored and self.stored.layers)

    def encode(self, pairs: Iterable[Sequence[str]]) -> TokenArrays:
        """Arrays with one row for each (premise, hypothesis). A pair that the model cannot read whole is refused."""
        texts = [getattr(pair, "texts", pair) for pair in pairs]
        if not all(isinstance(pair, list | tuple) and [*map(type, pair)] == [str, str] for pair in texts):
            raise InputError("encode takes a list of (premise, hypothesis)")
        return whole_batch(self.tokenise, [(premise, hypothesis) for premise, hypothesis in texts])

    def apply(self, params: Params, batch: TokenArrays, key: PRNGKeyArray | None = None) -> Float[Array, "rows labels"]:
        """The logits in float32, in the order of `labels`. It is pure, for `jit`, `vmap` and `grad`.

        With a `key`, dropout is on, and each row has its own masks. For example,
        `jax.jit(model.apply)(model.params, model.encode([("It rains.", "It is wet.")]))`.
        """
        keys = None if key is None else jax.random.split(key, len(jax.tree.leaves(batch)[0]))
        return precise(jax.vmap(self.apply_one, (None, 0, 0)))(params, batch, keys)


class Stored(Protocol):
    """A model's life outside a program: every kind is run, trained and written through this."""

    @property
    def layers(self) -> int:
        """How many layers training can be told to leave alone."""

    @property
    def learning_rate(self) -> float:
        """A peak rate that suits fine-tuning it."""

    @property
    def formats(self) -> tuple[str, ...]:
        """Those that `export` writes unless it is told which."""

    def model(self, frozen_layers: int = 0, rank: int = 0, dropout: float = 0.0) -> Model:
        """Its trainable parameters are `params["params"]`, which leaves out that many of the lowest layers.

        With a `rank`, low-rank adapters take the place of a transformer's matrices there. `dropout` is a
        transformer's too: other models have their own.
        """

    def with_params(self, params: Params) -> "Stored":
        """With those collections of a model's variables in place of its own. Any adapters are merged."""

    def describe(self) -> dict[str, Any]:
        """Everything but its arrays that its predictions depend on, as JSON."""

    def file_names(self, formats: Sequence[str] = ...) -> tuple[str, ...]:
        """What `save` would write. Refuses a format that this kind of model does not have."""

    def save(self, folder: Path, formats: Sequence[str] = ...) -> None:
        """By default, in the format that loads as a model again."""
