"""Removes words that occur in only one training sentence from the vocabularies of models that version 0.1 stored.

Such a word may be a name or a number from private data, so it must not pass into a model that is derived from them.
"""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.networks import WordNetworks
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.pairs import sentences_of
from nli_jax.data.sources import is_named
from nli_jax.errors import InputError
from nli_jax.models.lm.lstm import UNKNOWN
from nli_jax.settings.run import DataConfig
from nli_jax.text.labels import LABELS
from nli_jax.text.vocabulary import Vocabulary, common_words, count_tokens
from nli_jax.training.data import read_data

log = logging.getLogger(__name__)

S = TypeVar("S")


def without_rare_words(stored: S) -> S | WordNetworks:
    """Turns those words into unknown words. If they cannot be identified, they stay, and a warning is logged."""
    if not isinstance(stored, WordNetworks) or not stored.unscreened:
        return stored
    try:
        rare = {network: _rare(folder, network) for network, folder in stored.unscreened.items()}
    except (InputError, RecursionError) as error:
        log.warning(
            "this model is from version 0.1, and may list names and numbers from single training sentences. Only its "
            "run and that run's training file can show which (%s), so they stay",
            error,
        )
        return stored
    vocabulary, kept, _ = _split(stored.classifier.vocabulary, rare.get("classifier", set()))
    params = stored.params | {"frozen": {"embeddings": np.asarray(stored.params["frozen"]["embeddings"])[kept]}}
    networks = replace(stored, classifier=replace(stored.classifier, vocabulary=vocabulary), params=params)
    if stored.lm:
        vocabulary, kept, dropped = _split(stored.lm.vocabulary, rare.get("lm", set()))
        lm = replace(stored.lm, vocabulary=vocabulary, unknown_words=stored.lm.unknown_words + len(dropped))
        networks = replace(networks, lm=lm, lm_params={"params": _merged(stored.lm_params["params"], kept, dropped)})
    if count := len(set().union(*rare.values())):
        log.info("leaving out %d words that only one of the model's training sentences has", count)
    return replace(networks, unscreened={})


def _rare(folder: Path, network: str) -> set[str]:
    """Finds those words in the data of the run that built the vocabulary. Named data sets and vectors are public."""
    run = RunFolder(folder)
    if not run.manifest.exists():
        raise InputError(f"{folder} is no run folder, so it names no training file")
    config, source = read_json(run.config), None
    if lender := (network == "lm" and config.get("lm_from")) or config["init_from"]:
        source = read_json(RunFolder(lender).networks)
    if source and source[network]:
        if source[network]["vocabulary"] != read_json(run.networks)[network]["vocabulary"]:
            raise InputError(f"{lender} is no longer the model that it started from")
        return set() if source.get("screened") else _rare(Path(lender), network)
    data = config["data"]
    if is_named(data["train"]) or (network == "classifier" and data["vectors"]):
        return set()
    only_train = {
        "dev": data["dev"] and data["train"],
        "test": "",
        "unlabelled": "",
        "label_order": data["label_order"] or LABELS,
    }
    pairs = read_data(DataConfig(**data | only_train))
    if pairs.digest() != run.read_manifest()["data_sha256"]:
        raise InputError(f"{data['train']} has changed")
    counts = count_tokens(sentences_of(pairs.train))
    return set(counts).difference(common_words(counts))


def _split(vocabulary: Vocabulary, rare: set[str]) -> tuple[Vocabulary, list[int], list[int]]:
    """Returns the vocabulary without the rare words, the ids that are kept, and the ids that are dropped."""
    dropped = [n for n, word in enumerate(vocabulary.words, vocabulary.first_word_id) if word in rare]
    kept = sorted(set(range(len(vocabulary))).difference(dropped))
    return Vocabulary((word for word in vocabulary.words if word not in rare), vocabulary.unknown_ids), kept, dropped


def _merged(params: dict[str, Any], kept: list[int], dropped: list[int]) -> dict[str, Any]:
    """Gives a language model's unknown word the mean vector and the total probability of the dropped words."""
    table, bias, merged = np.array(params["embed"]["embedding"]), np.array(params["bias"]), [UNKNOWN, *dropped]
    table[UNKNOWN], bias[UNKNOWN] = table[merged].mean(axis=0), np.logaddexp.reduce(bias[merged])
    return params | {"embed": {"embedding": table[kept]}, "bias": bias[kept]}
