"""The stored form of a word-level classifier and its language model."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from nli_jax.checkpoints import export
from nli_jax.checkpoints.manifest import read_json, read_manifest
from nli_jax.errors import InputError
from nli_jax.logic.plugins import Transforms
from nli_jax.models.lm.lstm import WordLanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.models.word.classifier import WordClassifier
from nli_jax.text.labels import LABELS
from nli_jax.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

Shape = tuple[int, ...]
_VECTORS = "classifier/frozen/embeddings"


@dataclass(frozen=True)
class WordNetworks:
    """A `StoredModel` of a word-level classifier and its optional language model. It is saved as an export."""

    classifier: WordClassifier
    params: Params
    lm: WordLanguageModel | None
    lm_params: Params
    reached: dict[str, Any] | None = None
    """Where in a run the weights come from: the `phase`, the `step`, and whether the run had `finished`."""
    unscreened: dict[str, Path] = dataclasses.field(default_factory=dict)
    """The networks whose vocabularies may hold rare words, as those of version 0.1 do, and the folder of each."""

    layers = 0
    learning_rate = 3e-4
    formats = tuple(export.FORMATS)

    def model(self, frozen_layers: int = 0, rank: int = 0, dropout: float = 0.0) -> Model:
        if frozen_layers or rank:
            raise InputError(
                "`freeze` and `rank` are for transformers; of a word-level model, only the vectors are frozen"
            )
        lm = self.lm.with_params(self.lm_params) if self.lm else None
        return dataclasses.replace(self.classifier.with_params(self.params), lm=lm, stored=self)

    def file_names(self, formats: Sequence[str] = ("safetensors",)) -> tuple[str, ...]:
        return export.file_names(formats)

    def with_params(self, params: Params) -> "WordNetworks":
        return self if params is self.params else dataclasses.replace(self, params=self.params | params, reached=None)

    def save(self, folder: Path, formats: Sequence[str] = ("safetensors",)) -> None:
        export.write_export(self.model(), self.arrays(), self.describe(), self.reached, folder, formats)

    @classmethod
    def from_export(cls, folder: Path, transforms: Transforms = None) -> "WordNetworks":
        manifest = read_manifest(folder / export.MANIFEST, export.FORMAT_VERSION)
        networks = cls.rebuild(folder / export.NETWORKS, export.read_arrays(folder), transforms)
        export.check_digests(folder, manifest)
        warn_if_unfinished(folder, manifest.get("reached"))
        return dataclasses.replace(networks, reached=manifest.get("reached"))

    def arrays(self) -> dict[str, Params]:
        return {"classifier": self.params} | ({"lm": self.lm_params} if self.lm else {})

    def describe(self) -> dict[str, Any]:
        """Returns everything but the arrays, such as the sizes and the vocabularies."""
        lm = self.lm and _describe(self.lm)
        return ({} if self.unscreened else {"screened": True}) | {"classifier": _describe(self.classifier), "lm": lm}

    @classmethod
    def rebuild(cls, file: Path, arrays: dict[str, Params], transforms: Transforms = None) -> "WordNetworks":
        """Builds the networks from their arrays and from the file that holds the result of `describe`."""
        described = read_json(file)
        actual = {name: np.shape(array) for name, array in flatten_dict(arrays, sep="/").items()}
        try:
            lm = WordLanguageModel(**_arguments(described["lm"])) if described["lm"] else None
            classifier = WordClassifier(**_arguments(described["classifier"]), transforms=transforms)
            expected = _shapes(classifier, lm, actual.get(_VECTORS) or (1,))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise InputError(f"{file}: the file is damaged ({error!r})") from error
        for name in (_VECTORS, *expected, *actual):
            if actual.get(name) != expected.get(name):
                has = f"has the shape {actual[name]}" if name in actual else "is missing"
                wanted = expected.get(name, "no such array")
                raise InputError(f"{file.parent} is damaged: the array {name} {has}, and {file.name} implies {wanted}")
        unscreened = {} if described.get("screened") else dict.fromkeys(arrays, file.parent)
        return cls(classifier, arrays["classifier"], lm, arrays.get("lm", {}), unscreened=unscreened)


def warn_if_unfinished(folder: Path, reached: Any) -> None:
    if isinstance(reached, dict) and not reached.get("finished"):
        step, phase = reached.get("step"), reached.get("phase")
        weights = f"step {step} of the {phase} phase" if step else "the weights from before any training"
        log.warning("%s: the run has not finished; using %s", folder, weights)


def _shapes(classifier: WordClassifier, lm: WordLanguageModel | None, vectors: Shape) -> dict[str, Shape]:
    """Returns the shape of each array that such networks have. Only the width of `vectors` comes from the weights."""

    def init(table: Any) -> dict[str, Params]:
        key = jax.random.key(0)
        return {"classifier": classifier.init(key, table)} | ({"lm": lm.init(key)} if lm else {})

    table = jax.ShapeDtypeStruct((len(classifier.vocabulary), vectors[-1]), np.float32)
    return {name: array.shape for name, array in flatten_dict(jax.eval_shape(init, table), sep="/").items()}


def _describe(network: WordClassifier | WordLanguageModel) -> dict[str, Any]:
    fields = {field.name: getattr(network, field.name) for field in dataclasses.fields(network) if field.compare}
    if tuple(fields.get("labels", ())) == LABELS:  # they are the default, and earlier releases know no such key
        del fields["labels"]
    return fields | {"vocabulary": {"unknown_ids": network.vocabulary.unknown_ids, "words": network.vocabulary.words}}


def _arguments(described: dict[str, Any]) -> dict[str, Any]:
    return described | {"vocabulary": Vocabulary(**described["vocabulary"])}
