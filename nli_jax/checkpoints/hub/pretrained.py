"""Reads a transformer from its folder, and writes it back."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nli_jax.base.folders import write_bytes, write_json
from nli_jax.checkpoints.hub import checkers, onnx_file, tokenizer_files, wrapping
from nli_jax.checkpoints.hub.custom_code import custom_code_files
from nli_jax.checkpoints.hub.labels import named_outputs, read_outputs
from nli_jax.checkpoints.hub.source import CONFIG, ModelFiles
from nli_jax.checkpoints.hub.weight_files import WEIGHTS, checked_weights, read_weights, ties_among, write_weights
from nli_jax.checkpoints.manifest import file_digest
from nli_jax.errors import InputError
from nli_jax.models.configs import OTHER_BACKEND, from_config
from nli_jax.models.hub.bert import Bert, Roberta
from nli_jax.models.hub.classifier import CrossEncoder, all_arrays
from nli_jax.models.hub.families import FAMILIES
from nli_jax.models.hub.t5 import Hhem
from nli_jax.models.layers import SHAPES
from nli_jax.models.lm.gpt2 import Gpt2
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.lm.masked import MaskedModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.models.weights import merged
from nli_jax.text.labels import LABELS
from nli_jax.text.prompts import Judge
from nli_jax.text.subwords import PromptTokenizer, SegmentTokenizer, Subwords

_CLASSIFIERS = FAMILIES | dict.fromkeys(checkers.HHEM_TYPES, (Hhem, "T5Tokenizer"))
_FORMATS = {"safetensors": (WEIGHTS,), "onnx": onnx_file.FILES}
_COPIED = *tokenizer_files.FILES, *wrapping.FILES, "generation_config.json"


_HEADLESS = re.compile(r"(Model|ForMaskedLM|ForPreTraining)$")
_INIT_STDDEV = 0.02
"""The standard deviation of a new matrix's weights, as in `transformers`."""


@dataclass(frozen=True)
class Pretrained:
    """A `StoredModel` of a transformer. It is saved in float32, as a folder that loads wherever the original did."""

    source: ModelFiles
    config: Mapping[str, Any]
    """The contents of config.json, with any labels that the user named."""
    encoder: CrossEncoder
    weights: Mapping[str, Any]
    """All the checkpoint's weights, including those that classifying does not use, so that none is lost."""
    copies: Collection[str]
    """The names under which the checkpoint repeats a weight."""
    copied: Sequence[str] = _COPIED
    """The files that are saved as they were, if the source has them."""

    learning_rate = 1e-4
    formats = ("safetensors",)

    @property
    def layers(self) -> int:
        return self.encoder.family.layers

    def model(self, frozen_layers: int = 0, rank: int = 0, dropout: float = 0.0) -> Model:
        return dataclasses.replace(self.encoder.with_weights(self.weights, frozen_layers, rank, dropout), stored=self)

    def with_params(self, params: Params) -> "Pretrained":
        return dataclasses.replace(self, weights=jax.device_put(merged({**self.weights, **all_arrays(params)})))

    def describe(self) -> dict[str, Any]:
        copied = {name: file_digest(self.source.folder / name) for name in self.source.present(*self.copied)}
        return {"config": self.config} | copied

    def file_names(self, formats: Sequence[str] = ("safetensors",)) -> tuple[str, ...]:
        if unknown := set(formats) - set(_FORMATS):
            raise InputError(
                f"a transformer is written as {' or '.join(_FORMATS)}; {min(unknown)} is for word-level models"
            )
        if "onnx" in formats:
            onnx_file.check_possible(self.encoder)
        return CONFIG, *(name for format_name in formats for name in _FORMATS[format_name]), *self._files_to_copy()

    def save(self, folder: Path, formats: Sequence[str] = ("safetensors",)) -> None:
        arrays = {**self.weights, **{name: self.weights[self.encoder.ties[name]] for name in self.copies}}
        for name in self._files_to_copy():
            write_bytes(folder / name, (self.source.folder / name).read_bytes())
        write_json(
            folder / CONFIG,
            {**self.config, **{key: "float32" for key in ("dtype", "torch_dtype") if key in self.config}},
        )
        write_weights(folder, arrays)
        if "onnx" in formats:
            onnx_file.write_onnx(folder, self.encoder, self.model())
        if "safetensors" not in formats:
            (folder / WEIGHTS).unlink()

    def _files_to_copy(self) -> list[str]:
        return [*self.source.present(*self.copied), *custom_code_files(self.source)]


def read_classifier(
    name: str | Path, labels: Sequence[str] | None, judge: Judge, head_seed: int | None = None
) -> Pretrained:
    """Reads a classifier. With a `head_seed`, an encoder that has no classification head gets a new one.

    Everything else is checked before the weights are fetched, so that a model that cannot be run costs no download.
    """
    source = _source(name, _CLASSIFIERS, f"{OTHER_BACKEND}, if torch can run it")
    (kind, default_tokenizer), config = _CLASSIFIERS[source.config["model_type"]], dict(source.config)
    base = ModelFiles(config["foundation"]) if kind is Hhem else source
    with _reporting_config_errors(base, f"; {OTHER_BACKEND}"):
        family = from_config(kind, base.config, kind.SUPPORTED)
    is_bare = not (family.JUDGE or labels or kind is Hhem) and is_headless(config)
    if is_bare and head_seed is None:
        raise InputError(
            f"{name} is an encoder with no head, so it gives no labels. "
            "To train one, make it a run's init_from, with train.epochs above 0 or anchor=False"
        )
    sentence_transformers = wrapping.Wrapping("", None) if is_bare else wrapping.read_wrapping(source)
    judge = judge.with_defaults(checkers.stored_judge(source))
    judge, limit = judge.with_defaults(family.JUDGE or Judge()), min(family.max_tokens, SHAPES.widths[-1])
    if (judge.max_length or 0) > (most := SHAPES.widths[-1] if family.is_unbounded else limit):
        raise InputError(f"{name} can read {most:,} tokens at the most, so `max_length` cannot be more")
    subwords = tokenizer_files.read_subwords(
        base, default_tokenizer, family.vocab_size, limit, sentence_transformers.prefix
    )
    length = judge.max_length or min(sentence_transformers.max_tokens or subwords.max_tokens, limit)
    subwords = dataclasses.replace(subwords, max_tokens=length)
    config |= checkers.judge_config(judge)

    tokenizer = PromptTokenizer(subwords, judge) if judge.prompt else SegmentTokenizer(subwords)
    if family.JUDGE and isinstance(tokenizer, PromptTokenizer):
        if labels:
            raise InputError(f"{name} writes its answers, so `answers` says what they mean, not `labels`")
        outputs = tokenizer.answer_tokens()
    else:
        if judge.answers:
            raise InputError(f"`answers` is for a model that writes its answers; {name} is a classifier")
        config |= as_classifier(config) if is_bare else {}
        meanings = LABELS if is_bare else read_outputs(source, labels)
        outputs = {label: number for number, label in enumerate(meanings)}
        if named_outputs(config) != meanings and not is_bare:
            config |= {"id2label": dict(enumerate(meanings)), "label2id": outputs}

    weights = read_weights(source)
    ties = ties_among(family.TIED, weights)
    with _reporting_config_errors(source):
        encoder = CrossEncoder(family, tokenizer, outputs, ties)
    if is_bare and head_seed is not None:
        weights = checked_weights(with_head(weights, encoder, head_seed), encoder.weight_specs, source)
        return Pretrained(source, config, encoder, weights, (), tokenizer_files.FILES)
    copies = [name for name, original in ties.items() if name in weights and name != original]
    checked_weights(weights, encoder.weight_specs, source)
    return Pretrained(source, config, encoder, {n: array for n, array in weights.items() if n not in copies}, copies)


def read_language_model(name: str | Path) -> LanguageModel:
    source = _source(name, ["gpt2"], "`lm` takes a model of the GPT-2 family, a run folder or an export")
    size = source.config.get("vocab_size", 50257)
    subwords = tokenizer_files.read_subwords(source, "GPT2Tokenizer", size, SHAPES.widths[-1])
    with _reporting_config_errors(source):
        network = Gpt2(source.config, subwords)
    return network.with_weights(checked_weights(network.arranged(read_weights(source)), network.weight_specs, source))


def read_encoder(name: str | Path) -> tuple[Bert, Subwords, dict[str, Any], ModelFiles]:
    """Reads a BERT or RoBERTa with any head or none. A bare encoder's weights are renamed as if it had a head."""
    kinds = [kind for kind, (family, _) in FAMILIES.items() if family in (Bert, Roberta)]
    source = _source(name, kinds, "name an encoder of one of those kinds")
    kind, default_tokenizer = FAMILIES[source.config["model_type"]]
    with _reporting_config_errors(source):
        family = from_config(kind, source.config, kind.SUPPORTED)
    assert isinstance(family, Bert)
    subwords = tokenizer_files.read_subwords(source, default_tokenizer, family.vocab_size, family.max_tokens)
    bare = ("embeddings.", "encoder.")
    weights = {f"{family.BASE}.{n}" if n.startswith(bare) else n: array for n, array in read_weights(source).items()}
    return family, subwords, weights, source


def read_masked_model(name: str | Path) -> MaskedModel:
    family, subwords, weights, source = read_encoder(name)
    added = {token.content.lower(): n for n, token in subwords.tokenizer.get_added_tokens_decoder().items()}
    if (mask := added.get("<mask>", added.get("[mask]"))) is None:
        raise InputError(f"{name} has no mask token, so it cannot propose words")
    model = MaskedModel(family, subwords, mask, weights)
    checked_weights(model.params["params"], model.weight_specs, source)
    return model


def _source(name: str | Path, kinds: Collection[str], advice: str) -> ModelFiles:
    source = checkers.open_source(name)
    if (kind := str(source.config.get("model_type"))) not in kinds:
        raise InputError(f"{name} is a {kind} model, and nli-jax runs {', '.join(kinds)} here; {advice}")
    if "adapter_config.json" in source.present("adapter_config.json", *tokenizer_files.USUAL_FILES, *wrapping.FILES):
        raise InputError(f"{name} has an adapter_config.json; merge the adapter into the weights with peft first")
    return source


@contextmanager
def _reporting_config_errors(source: ModelFiles, advice: str = "") -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ZeroDivisionError, KeyError) as error:
        raise InputError(f"{source.name}/{CONFIG}: {' '.join(str(error).split())[:200]}{advice}") from error


def is_headless(config: Mapping[str, Any]) -> bool:
    """Tells whether a config is that of an encoder without a classifier.

    >>> [is_headless({"architectures": [name]}) for name in ("BertForMaskedLM", "BertForSequenceClassification")]
    [True, False]
    """
    names = config.get("architectures") or ([] if config.get("id2label") else ["Model"])
    return bool(names and _HEADLESS.search(str(names[0])) and not named_outputs(config))


def as_classifier(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys of config.json that change when the head is added."""
    names = [_HEADLESS.sub("ForSequenceClassification", name) for name in config.get("architectures") or ()]
    numbers = {label: number for number, label in enumerate(LABELS)}
    return {"architectures": names or None, "id2label": dict(enumerate(LABELS)), "label2id": numbers}


def with_head(weights: Mapping[str, Any], encoder: CrossEncoder, seed: int) -> dict[str, Any]:
    """Renames the encoder's weights for a classifier, and initialises the head. Any other head is dropped."""
    rng, renamed = np.random.default_rng(seed), {}
    for name, spec in encoder.weight_specs.items():
        if (array := weights.get(name, weights.get(name.partition(".")[2]))) is not None:
            renamed[name] = array
        elif spec.depth == encoder.family.layers and len(spec.shape) == 2:
            renamed[name] = _INIT_STDDEV * rng.standard_normal(spec.shape, np.float32)
        elif spec.depth == encoder.family.layers:
            renamed[name] = np.full(spec.shape, name.endswith("weight"), np.float32)  # a norm's scale, or a bias
    return renamed
