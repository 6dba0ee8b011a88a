"""What a run starts from: its networks before training."""

import dataclasses
import logging

import jax
import numpy as np

from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.names import is_transformer, load_stored
from nli_jax.checkpoints.networks import Networks
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.glove import vector_file
from nli_jax.data.pairs import sentences_of
from nli_jax.data.vectors import read_vectors
from nli_jax.errors import InputError
from nli_jax.logic.own_parts import Transforms, by_name
from nli_jax.models.lm.lstm import WordLanguageModel, frequent_vocabulary
from nli_jax.models.model import Stored
from nli_jax.models.word.classifier import UNKNOWN_IDS, WordClassifier, embedding_table
from nli_jax.settings.base import dotted
from nli_jax.settings.run import RunSettings
from nli_jax.text.vocabulary import Vocabulary, common_words, count_tokens
from nli_jax.training.data import Data

log = logging.getLogger(__name__)

_INHERITED = (
    *("model.architecture", "model.size", "model.random_dimensions", "model.vector_norm", "model.first_words"),
    *("lm.size", "lm.embedding_size", "lm.words", "data.vectors"),
)


def own_parts(config: RunSettings) -> Transforms:
    """`transforms`, with an architecture that was given as a class."""
    given = config.model.architecture
    return {**by_name(config.transforms), given.__name__.lower(): given} if callable(given) else config.transforms


def inherited(config: RunSettings, source: RunFolder) -> RunSettings:
    """With the settings that shaped the networks of the run that it starts from, or with a transformer's defaults."""
    if source.base.is_dir() if source.manifest.exists() else is_transformer(config.init_from):
        return config.for_transformer()
    if not source.manifest.exists():
        return config
    stored, asked, defaults = map(dotted, (read_json(source.config), config.stored(), RunSettings().stored()))
    for key in _INHERITED:
        if asked[key] not in (defaults[key], stored[key]):
            raise InputError(
                f"`{key}` is {asked[key]!r}, but the run to start from, {source.path}, has {stored[key]!r}"
            )
    head = stored.get("model.head") if config.model.head == "plain" else config.model.head  # which has no weights
    return config.changed({key: stored[key] for key in _INHERITED if asked[key] != stored[key]} | {"model.head": head})


def initial_model(config: RunSettings, data: Data) -> Stored:
    """That of `init_from`, or a new one. A language model is made if one is to be trained and there is none."""
    model_key, lm_key = jax.random.split(jax.random.key(config.seed))
    if config.init_from:
        head_seed = None if config.anchors_to_start else config.seed
        networks = load_stored(config.init_from, transforms=own_parts(config), head_seed=head_seed)
        if not isinstance(networks, Networks):
            if config.lm.epochs:
                raise InputError("a transformer's run trains no language model: set lm.epochs=0; lm_from names one")
            if config.model.head != "plain":
                raise InputError("model.head is for dam and esim; a transformer takes consistent decoding")
            return networks
        head = networks.classifier.head if config.model.head == "plain" else config.model.head
        classifier = dataclasses.replace(networks.classifier, dropout=config.model.dropout, head=head)
        networks = dataclasses.replace(networks, classifier=classifier)
    else:
        vocabulary, table = _embeddings(config, data)
        shape = config.model
        name = getattr(shape.architecture, "__name__", shape.architecture)
        classifier = WordClassifier(vocabulary, name, shape.size, shape.dropout, shape.head, own_parts(config))
        networks = Networks(classifier, classifier.init(model_key, table), None, {})
    if config.lm_from:
        if not isinstance(lender := load_stored(config.lm_from, transforms=own_parts(config)), Networks):
            raise InputError(
                f"lm_from={config.lm_from}: a word-level run takes the language model of a run or an export"
            )
        folders = {"classifier": networks.unscreened.get("classifier"), "lm": lender.unscreened.get("lm")}
        unscreened = {name: folder for name, folder in folders.items() if folder}
        networks = dataclasses.replace(networks, lm=lender.lm, lm_params=lender.lm_params, unscreened=unscreened)
    if networks.lm or config.lm.epochs == 0:
        return networks
    vocabulary, unknown = frequent_vocabulary(count_tokens(sentences_of(data.train)), config.lm.words)
    lm = WordLanguageModel(vocabulary, unknown, config.lm.size, config.lm.embedding_size)
    return dataclasses.replace(networks, lm=lm, lm_params=lm.init(lm_key))


def _embeddings(config: RunSettings, data: Data) -> tuple[Vocabulary, np.ndarray]:
    rng = np.random.default_rng(config.seed)
    counts = count_tokens(sentences_of(data.train))
    if config.data.vectors:
        wanted = counts + count_tokens(sentences_of(data.dev + data.test))  # frozen vectors learn nothing from this
        path = vector_file(config.data.vectors, config.data.root)
        words, vectors = read_vectors(path, wanted, config.model.first_words)
        log.info(
            "%s has vectors for %.1f%% of the training tokens",
            path,
            100 * sum(map(counts.__getitem__, words)) / counts.total(),
        )
    else:
        words = sorted(common_words(counts))
        vectors = rng.standard_normal((len(words), config.model.random_dimensions), np.float32)
    vocabulary = Vocabulary(words, UNKNOWN_IDS)
    return vocabulary, embedding_table(vocabulary, vectors, config.model.vector_norm, rng)
