"""Makes a model of a user's own Flax network."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import flax.serialization
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from nli_jax.base.folders import write_bytes
from nli_jax.base.paths import local_path
from nli_jax.data.files import FileName
from nli_jax.errors import InputError
from nli_jax.models.layers import SHAPES
from nli_jax.models.model import Model
from nli_jax.models.network import EncodedExample, Params
from nli_jax.models.nnx_modules import is_nnx, split_module
from nli_jax.models.trees import as_dicts, shaped_like, with_numbers_as_keys
from nli_jax.settings.base import plain
from nli_jax.text.encoding import Encoded, TextPair, pad
from nli_jax.text.labels import LABELS, in_standard_order, model_labels

FILE = "variables.msgpack"

Apply = Callable[[Params, dict[str, Int[Array, "rows _tokens"]]], Float[Array, "rows labels"]]
Tokenise = Callable[[str, str], Mapping[str, Sequence[int]]]


def wrap(
    apply: Apply | Any,
    variables: Mapping[str, Any] | FileName | None,
    tokenise: Tokenise,
    *,
    labels: Sequence[str] = LABELS,
) -> Model:
    """Makes a Flax network a model that can be scored, attacked and repaired.

    Args:
        apply: A function from `variables` and a batch to logits. The batch has an array for each name that `tokenise`
            gives, padded on the right with -1. The logits must not depend on how much padding there is. If it has a
            parameter `key`, that is a random key for dropout in training, and otherwise None. It may also be
            a Flax NNX module that takes such a batch, whose dropout layers are then on in training alone.
        variables: A repair trains their collection "params", and leaves the others alone. Or the folder that a
            repair saved them in. For an NNX module, None takes its own, of which the `nnx.Param`s are trained.
        tokenise: A function from a premise and a hypothesis to lists of ids, by name.
        labels: What the logits mean, in order.

    Returns:
        A model that every other function takes.

    >>> import nli_jax
    >>> def apply(variables, batch):
    ...     return (batch["letters"] >= 0).sum(axis=1, keepdims=True) * variables["params"]["slopes"]
    >>> variables = {"params": {"slopes": jnp.array([0.0, 1.0, 0.0])}}
    >>> model = wrap(apply, variables, lambda premise, hypothesis: {"letters": hypothesis.encode()})
    >>> round(nli_jax.score(model, [("It rains.", "Wet.")])[0]["neutral"], 2)
    0.96
    """
    apply, template = split_module(apply) if is_nnx(apply) else (apply, None)
    if isinstance(variables, str | PathLike):
        stored = _read_variables(local_path(variables) / FILE)
        variables = with_numbers_as_keys(stored) if template is None else shaped_like(template, stored)
    variables = template if variables is None else variables
    if not isinstance(variables, Mapping) or "params" not in variables:
        raise InputError('the variables must be a dict with the collection "params", as a Flax module\'s init gives')
    return Wrapped(_Functions(apply, tokenise, model_labels(labels, "labels")), dict(variables)).model()


def _read_variables(file: Path) -> dict[str, Any]:
    try:
        return flax.serialization.msgpack_restore(file.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: the file is missing or damaged ({error})") from error


@dataclass(frozen=True, eq=False)
class _Functions:
    """The user's functions. They are kept apart from the variables, so that new variables reuse compilations."""

    network: Apply
    tokenise: Tokenise
    outputs: tuple[str, ...]

    def encode(self, pairs: Sequence[TextPair]) -> Encoded:
        rows = [self.tokenise(*pair) for pair in pairs]
        for pair, row in zip(pairs, rows, strict=True):
            if not isinstance(row, Mapping) or not row or row.keys() != rows[0].keys():
                raise InputError(
                    f"tokenise must give every pair a dict of the same names; for {pair} it gave {row!r:.60}"
                )
            if any(len(ids) > SHAPES.widths[-1] or min(ids, default=0) < 0 for ids in row.values()):
                raise InputError(f"tokenise must give at most {SHAPES.widths[-1]:,} ids, none negative: {pair!r:.80}")
        return Encoded({name: pad([row[name] for row in rows]) for name in rows[0]}, shapes=SHAPES)

    def apply(
        self, params: Params, example: EncodedExample, key: PRNGKeyArray | None = None
    ) -> Float[Array, " labels"]:
        dropout = {"key": key} if "key" in inspect.signature(self.network).parameters else {}
        logits = self.network(params, {name: ids[None] for name, ids in example.items()}, **dropout)
        if jnp.shape(logits) != (1, len(self.outputs)):
            raise InputError(
                f"apply must give logits of the shape (rows, {len(self.outputs)}), not {jnp.shape(logits)}"
            )
        return logits[0, [self.outputs.index(label) for label in in_standard_order(self.outputs)]].astype(jnp.float32)


@dataclass(frozen=True)
class Wrapped:
    """A `StoredModel` whose code is the user's. Only its variables are saved, as Flax serialises them."""

    functions: _Functions
    variables: Params

    layers = 0
    learning_rate = 3e-4
    formats = ("msgpack",)

    def model(self, frozen_layers: int = 0, rank: int = 0, dropout: float = 0.0) -> Model:
        if frozen_layers or rank:
            raise InputError('to freeze part of a wrapped model, keep it in another collection than "params"')
        functions = self.functions
        return Model(
            self.variables, in_standard_order(functions.outputs), functions.encode, functions.apply, stored=self
        )

    def with_params(self, params: Params) -> "Wrapped":
        return dataclasses.replace(self, variables=self.variables | params)

    def describe(self) -> dict[str, Any]:
        return plain(vars(self.functions))

    def file_names(self, formats: Sequence[str] = ()) -> tuple[str, ...]:
        return (FILE,)

    def save(self, folder: Path, formats: Sequence[str] = ()) -> None:
        write_bytes(folder / FILE, flax.serialization.msgpack_serialize(jax.device_get(as_dicts(self.variables))))
