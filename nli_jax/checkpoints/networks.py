"""A word-level classifier and its language model, and how both are described in JSON."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nli_jax.checkpoints import export
from nli_jax.checkpoints.manifest import read_json
from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import Params
from nli_jax.models.lm.lstm import WordLanguageModel
from nli_jax.models.model import Model
from nli_jax.models.word.architectures import ARCHITECTURES
from nli_jax.models.word.classifier import WordClassifier
from nli_jax.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Networks:
    """A `Stored` model, which is saved as an export."""

    classifier: WordClassifier
    params: Params
    lm: WordLanguageModel | None
    lm_params: Params

    layers = 0
    learning_rate = 3e-4
    formats = tuple(export.FORMATS)

    def model(self, frozen_layers: int = 0) -> Model:
        if frozen_layers:
            raise InputError("--freeze is for transformers; of a word-level model, only the vectors are frozen")
        lm = self.lm.with_params(self.lm_params) if self.lm else None
        return dataclasses.replace(self.classifier.with_params(self.params), lm=lm)

    def file_names(self, formats: Sequence[str] = ("safetensors",)) -> tuple[str, ...]:
        return export.file_names(formats)

    def save(self, params: Params, folder: Path, formats: Sequence[str] = ("safetensors",)) -> None:
        trained = dataclasses.replace(self, params=params)
        export.write_export(trained.model(), trained.arrays(), self.describe(), folder, formats)

    @classmethod
    def from_export(cls, folder: Path) -> "Networks":
        return cls.rebuild(folder / export.NETWORKS, export.read_arrays(folder))

    def arrays(self) -> dict[str, Params]:
        return {"classifier": self.params} | ({"lm": self.lm_params} if self.lm else {})

    def describe(self) -> dict[str, Any]:
        """All but the arrays: sizes and vocabularies."""
        return {"classifier": _describe(self.classifier), "lm": self.lm and _describe(self.lm)}

    @classmethod
    def rebuild(cls, file: Path, arrays: dict[str, Params]) -> "Networks":
        """From the file that holds what `describe` gave."""
        described = read_json(file)
        try:
            lm = WordLanguageModel(**_arguments(described["lm"])) if described["lm"] else None
            classifier, params = WordClassifier(**_arguments(described["classifier"])), arrays["classifier"]
            fits = len(params["frozen"]["embeddings"]) == len(classifier.vocabulary) and bool(lm) == ("lm" in arrays)
            fits &= classifier.architecture in ARCHITECTURES
        except (KeyError, TypeError):
            fits = False
        if not fits:
            raise InputError(f"{file}: the file is damaged, or belongs to other weights")
        return cls(classifier, params, lm, arrays.get("lm", {}))


def _describe(network: WordClassifier | WordLanguageModel) -> dict[str, Any]:
    fields = {field.name: getattr(network, field.name) for field in dataclasses.fields(network)}
    return fields | {"vocabulary": {"unknown_ids": network.vocabulary.unknown_ids, "words": network.vocabulary.words}}


def _arguments(described: dict[str, Any]) -> dict[str, Any]:
    return described | {"vocabulary": Vocabulary(**described["vocabulary"])}
