"""A model's life outside a program: every kind of stored model is run, trained and written through one protocol."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from nli_jax.models.model import Model
from nli_jax.models.network import Params


class Stored(Protocol):
    @property
    def layers(self) -> int:
        """How many layers training can be told to leave alone."""

    @property
    def learning_rate(self) -> float:
        """A peak rate that suits fine-tuning it."""

    @property
    def formats(self) -> tuple[str, ...]:
        """Those that `export` writes unless it is told which. The first loads as a model again."""

    def model(self, frozen_layers: int = 0) -> Model:
        """Its trainable parameters are `params["params"]`, which leaves out that many of the lowest layers."""

    def file_names(self, formats: Sequence[str] = ("safetensors",)) -> tuple[str, ...]:
        """What `save` would write. Refuses a format that this kind of model does not have."""

    def save(self, params: Params, folder: Path, formats: Sequence[str] = ("safetensors",)) -> None:
        """Writes it with `params`, which have the structure of a `model`'s, in place of its own."""
