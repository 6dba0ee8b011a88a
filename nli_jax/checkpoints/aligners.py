"""Aligner weights as JSON, and finding the resources that they were trained with."""

import hashlib
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nli_jax.align.aligner import FEATURE_SETS, Aligner
from nli_jax.align.phrases import MAX_PHRASE
from nli_jax.align.similarity import Resources
from nli_jax.checkpoints.manifest import read_manifest
from nli_jax.data.files import FileName
from nli_jax.data.vectors import read_vectors
from nli_jax.data.wordnet import find_wordnet, open_wordnet
from nli_jax.data.writing import to_json, write_text
from nli_jax.errors import InputError

FORMAT_VERSION = 1
SHIPPED = ("default", "plain")
GET_WORDNET = (
    "install it (`apt install wordnet-base`), or unpack Princeton's WordNet 3.0 and pass its dict folder as --wordnet "
    "or in WNSEARCHDIR"
)
_PROBES = ("the", "man", "said")


def open_resources(needs: Collection[str], wordnet: FileName | None, vectors: FileName | None, user: str) -> Resources:
    folder = find_wordnet(wordnet) if "wordnet" in needs else None
    if "wordnet" in needs and not folder:
        raise InputError(f"{user} needs WordNet: {GET_WORDNET}. `plain` needs none")
    table = None
    if "vectors" in needs:
        if not vectors:
            raise InputError(f"{user} needs word vectors: pass a file in GloVe's text format as --vectors")
        words, rows = read_vectors(vectors)
        table = dict(zip(words, rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12), strict=True))
    return Resources(open_wordnet(folder) if folder else None, table)


def save_aligner(aligner: Aligner, path: Path) -> None:
    weights = {name: round(float(w), 5) for name, w in zip(aligner.names, aligner.weights, strict=True)}
    stored = {"format": "nli-jax aligner", "version": FORMAT_VERSION, "features": aligner.features}
    stored |= {"max_phrase": aligner.max_phrase, "needs": _described(aligner.resources), "weights": weights}
    write_text(path, to_json(stored, indent=0) + "\n")


def load_aligner(name: FileName, wordnet: FileName | None = None, vectors: FileName | None = None) -> Aligner:
    """A shipped aligner by name, or a file of weights."""
    path = Path(__file__).parents[1] / "align" / "weights" / f"{name}.json" if name in SHIPPED else Path(name)
    stored = read_manifest(path, FORMAT_VERSION)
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
        raise InputError(f"{path}: these are not aligner weights, or they are damaged")
    resources = open_resources(needs, wordnet, vectors, f"the aligner {name}")
    for resource, found in _described(resources).items():
        if found != needs[resource]:
            raise InputError(f"the aligner {name} was trained with the {resource} {needs[resource]}, not {found}")
    aligner = Aligner(str(features), max_phrase, resources, np.array(list(weights.values()), np.float32))
    if aligner.names != list(weights):
        raise InputError(f"{path}: the weights are not those of the features `{features}`")
    return aligner


@cache
def plain_aligner() -> Aligner:
    """For reports and searches: it needs no resource, so they are the same on every machine."""
    return load_aligner("plain")


def _described(resources: Resources) -> dict[str, Any]:
    """Vectors are known by those of a few common words, so that any cut of one set is still that set."""
    described = {"wordnet": resources.wordnet.version} if resources.wordnet else {}
    if table := resources.vectors:
        signs = b"".join((table[word] > 0).tobytes() for word in _PROBES if word in table)
        described["vectors"] = f"{len(next(iter(table.values())))}d-{hashlib.sha256(signs).hexdigest()[:8]}"
    return described
