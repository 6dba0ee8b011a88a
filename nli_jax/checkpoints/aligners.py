"""Saves and loads aligner weights as JSON, and finds the resources that they were trained with."""

import base64
import hashlib
from collections.abc import Collection
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors.numpy

from nli_jax.align.aligner import FEATURE_SETS, Aligner
from nli_jax.align.contextual import ContextualAligner, PairEncoder, array_shapes
from nli_jax.align.phrases import MAX_PHRASE
from nli_jax.align.similarity import LexicalResources
from nli_jax.base.folders import to_json, write_text
from nli_jax.base.record import Recorded
from nli_jax.checkpoints.manifest import read_manifest, tree_digest
from nli_jax.data.files import FileName
from nli_jax.data.vectors import read_vectors
from nli_jax.data.wordnet import find_wordnet, open_wordnet
from nli_jax.errors import InputError

FORMAT_VERSION = 2
"""The version of the file. Version 1 has only linear weights, and files of release 0.1 hold no settings."""
SHIPPED = ("default", "plain", "contextual")
ENCODER, ENCODER_LAYERS = "cross-encoder/nli-MiniLM2-L6-H768", 4
GET_WORDNET = (
    "install it (`apt install wordnet-base`), or unpack Princeton's WordNet 3.0 and pass its dict folder as `wordnet` "
    "or in WNSEARCHDIR"
)
_DAMAGED = "these are not aligner weights, or they are damaged"
_PROBES = ("the", "man", "said")


def open_resources(
    needs: Collection[str], wordnet: FileName | None, vectors: FileName | None, user: str
) -> LexicalResources:
    folder = find_wordnet(wordnet) if "wordnet" in needs else None
    if "wordnet" in needs and not folder:
        raise InputError(f"{user} needs WordNet: {GET_WORDNET}. The aligner plain needs none")
    table = None
    if "vectors" in needs:
        if not vectors:
            raise InputError(f"{user} needs word vectors: pass a file in GloVe's text format as `vectors`")
        words, rows = read_vectors(vectors)
        table = dict(zip(words, rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12), strict=True))
    return LexicalResources(open_wordnet(folder) if folder else None, table)


def open_encoder(name: FileName = ENCODER, layers: int | None = None) -> PairEncoder:
    """Loads the lowest `layers` of a BERT or RoBERTa. The default is `ENCODER_LAYERS`, or all if it has fewer."""
    from nli_jax.checkpoints.hub.pretrained import read_encoder
    from nli_jax.checkpoints.hub.weight_files import checked_weights
    from nli_jax.models.hub.pair_reader import PairReader

    family, subwords, weights, source = read_encoder(str(name))
    layers = layers or min(ENCODER_LAYERS, family.layers)
    if layers > family.layers:
        raise InputError(f"the aligner reads {layers} layers of its encoder, and {name} has {family.layers}")
    reader = PairReader(family, subwords, layers)
    used = checked_weights(weights, reader.weight_specs, source)
    sizes = layers, family.num_attention_heads, family.hidden_size
    return PairEncoder(str(name), tree_digest(used), *sizes, partial(reader.read, used))


def save_aligner(aligner: Aligner | ContextualAligner, path: Path, settings: dict[str, Any]) -> None:
    """Writes an aligner's weights. Those of `contextual` are a half-precision safetensors file in base64."""
    needs: dict[str, Any]
    weights: object
    if isinstance(aligner, ContextualAligner):
        encoder = aligner.encoder
        needs = {"encoder": encoder.name, "layers": encoder.layers, "sha256": encoder.digest}
        halved = {name: np.asarray(array, np.float16) for name, array in aligner.arrays.items()}
        weights = base64.b64encode(safetensors.numpy.save(halved)).decode()
    else:
        needs = _described(aligner.resources)
        weights = {name: round(float(w), 5) for name, w in zip(aligner.names, aligner.weights, strict=True)}
    stored = {
        "format": "nli-jax aligner",
        **Recorded(settings=settings).record(FORMAT_VERSION),
        "features": aligner.features,
    }
    stored |= {"max_phrase": aligner.max_phrase, "needs": needs, "weights": weights}
    write_text(path, to_json(stored, indent=0) + "\n")


def load_aligner(
    name: FileName, wordnet: FileName | None = None, vectors: FileName | None = None, encoder: FileName | None = None
) -> Aligner | ContextualAligner:
    """Loads a shipped aligner by name, or a file of weights. `encoder` replaces the encoder's stored location."""
    path = Path(__file__).parents[1] / "align" / "weights" / f"{name}.json" if name in SHIPPED else Path(name)
    stored = read_manifest(path, FORMAT_VERSION)
    if stored.get("features") == ContextualAligner.features:
        return _contextual(name, path, stored, encoder)
    features, max_phrase, needs, weights = (stored.get(key) for key in ("features", "max_phrase", "needs", "weights"))
    if not (
        str(features) in FEATURE_SETS
        and isinstance(max_phrase, int)
        and 1 <= max_phrase <= MAX_PHRASE
        and isinstance(needs, dict)
        and (features == "rich" or set(needs) == {"wordnet", "vectors"})
        and isinstance(weights, dict)
        and all(isinstance(weight, int | float) and abs(weight) < 1e30 for weight in weights.values())
    ):
        raise InputError(f"{path}: {_DAMAGED}")
    resources = open_resources(needs, wordnet, vectors, f"the aligner {name}")
    for resource, version in _described(resources).items():
        if version != needs[resource]:
            raise InputError(f"the aligner {name} was trained with the {resource} {needs[resource]}, not {version}")
    aligner = Aligner(str(features), max_phrase, resources, np.array(list(weights.values()), np.float32))
    if aligner.names != list(weights):
        raise InputError(f"{path}: the weights are not those of the features `{features}`")
    return aligner


@cache
def plain_aligner() -> Aligner:
    """Returns the aligner of reports and searches. It needs no resource, so it is the same on every machine."""
    return cast(Aligner, load_aligner("plain"))


def _contextual(name: FileName, path: Path, stored: dict[str, Any], place: FileName | None) -> ContextualAligner:
    try:
        named, layers, digest = (stored["needs"][key] for key in ("encoder", "layers", "sha256"))
        halved = safetensors.numpy.load(base64.b64decode(stored["weights"], validate=True))
        max_phrase, widths = stored["max_phrase"], (len(halved["cells bias"]), len(halved["words bias"]))
    except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: {_DAMAGED}") from error
    if not (
        isinstance(named, str)
        and all(isinstance(count, int) and count > 0 for count in (layers, max_phrase))
        and max_phrase <= MAX_PHRASE
        and all(np.isfinite(array).all() for array in halved.values())
    ):
        raise InputError(f"{path}: {_DAMAGED}")
    encoder = open_encoder(place or named, layers)
    if encoder.digest != digest:
        raise InputError(
            f"the aligner {name} was trained with other weights than {encoder.name} has; pass `encoder` with a copy "
            f"or revision of {named} as it was then, or train the aligner again"
        )
    if {key: array.shape for key, array in halved.items()} != array_shapes(encoder, *widths):
        raise InputError(f"{path}: the weights are not those of the features `{ContextualAligner.features}`")
    return ContextualAligner(encoder, {key: array.astype(np.float32) for key, array in halved.items()}, max_phrase)


def _described(resources: LexicalResources) -> dict[str, Any]:
    """Identifies the resources. Vectors are known by those of a few common words, so any subset of a file matches."""
    described = {"wordnet": resources.wordnet.version} if resources.wordnet else {}
    if table := resources.vectors:
        signs = b"".join((table[word] > 0).tobytes() for word in _PROBES if word in table)
        described["vectors"] = f"{len(next(iter(table.values())))}d-{hashlib.sha256(signs).hexdigest()[:8]}"
    return described
