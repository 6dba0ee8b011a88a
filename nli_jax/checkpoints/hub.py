"""Folders in the layout of `transformers`, on disk or on the Hugging Face hub. No pickle or code in them is opened."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.flax
import safetensors.numpy
from tokenizers import Tokenizer

from nli_jax.checkpoints.manifest import read_json
from nli_jax.data.writing import write_bytes, write_json
from nli_jax.errors import InputError
from nli_jax.models.hub.classifier import NETWORKS, CrossEncoder
from nli_jax.models.lm.gpt2 import Gpt2
from nli_jax.models.lm.language_model import LanguageModel, Params
from nli_jax.models.model import Model
from nli_jax.text.labels import model_labels

CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
_INDEX, _TOKENIZER_CONFIG = "model.safetensors.index.json", "tokenizer_config.json"
_TOKENIZER_FILES = (
    *(TOKENIZER, _TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spm.model", "sentencepiece.bpe.model"),
)
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
_RESAVE = "load it with transformers, and write the model and its tokenizer to a folder with save_pretrained"


@dataclass(frozen=True)
class Pretrained:
    """A classifier's folder, read. `outputs` names its logits."""

    folder: Path
    outputs: tuple[str, ...]
    encoder: CrossEncoder
    weights: Mapping[str, Any]

    learning_rate = 5e-5
    formats = ("safetensors",)

    @property
    def layers(self) -> int:
        return self.encoder.layers

    def model(self, frozen_layers: int = 0) -> Model:
        return self.encoder.with_weights(self.weights, frozen_layers)

    def file_names(self, formats: Sequence[str] = ("safetensors",)) -> tuple[str, ...]:
        return CONFIG, WEIGHTS, *(name for name in _TOKENIZER_FILES if (self.folder / name).is_file())

    def save(self, params: Params, folder: Path, formats: Sequence[str] = ("safetensors",)) -> None:
        """Writes it in float32, with the weights that have `changed`. The config comes last, and marks it as whole."""
        (folder / CONFIG).unlink(missing_ok=True)
        arrays = {name: np.ascontiguousarray(array) for name, array in {**self.weights, **params["params"]}.items()}
        write_bytes(folder / WEIGHTS, safetensors.numpy.save(arrays, {"format": "pt"}))
        for name in _TOKENIZER_FILES:
            if (self.folder / name).is_file():
                write_bytes(folder / name, (self.folder / name).read_bytes())
        config = read_json(self.folder / CONFIG)
        config |= {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
        if _named_outputs(config) != self.outputs:
            config["id2label"] = dict(enumerate(self.outputs))
            config["label2id"] = {label: number for number, label in enumerate(self.outputs)}
        write_json(folder / CONFIG, config)


def is_hub_name(name: object) -> bool:
    """Whether it reads OWNER/NAME or OWNER/NAME@REVISION, and is not a folder here, nor a mistyped one in a folder."""
    return isinstance(name, str) and bool(_HUB_NAME.fullmatch(name)) and not Path(name.partition("/")[0]).exists()


def read_classifier(name: str | Path, labels: Sequence[str] | None) -> Pretrained:
    config = _config(name, NETWORKS, "audit it as a Python callable, or from saved predictions")
    written = _written_labels(config)
    outputs = model_labels(labels, "--model-labels") if labels else _named_outputs(config)
    if not outputs:
        raise InputError(
            f"{name} calls its outputs {', '.join(written)}, which does not say what they mean. Name them in that "
            "order with --model-labels (`labels=` in Python), from entailment, neutral, contradiction, not_entailment"
        )
    if len(outputs) != len(written):
        raise InputError(f"{name} has {len(written)} outputs, and --model-labels names {len(outputs)}")
    folder = _folder(name, *_TOKENIZER_FILES, WEIGHTS, _INDEX, "model-*.safetensors")
    limits = read_json(folder / _TOKENIZER_CONFIG) if (folder / _TOKENIZER_CONFIG).is_file() else {}
    tokenizer = _tokenizer(folder, name, config)
    with _blaming(f"{name}/{CONFIG}"):
        encoder = CrossEncoder(config, tokenizer, outputs, int(limits.get("model_max_length") or 1e9))
    return Pretrained(folder, outputs, encoder, _checked(_weights(folder, name), encoder.shapes, name))


def read_language_model(name: str | Path) -> LanguageModel:
    config = _config(name, ["gpt2"], "--lm takes a model of the GPT-2 family, a run folder or an export")
    folder = _folder(name, TOKENIZER, WEIGHTS, _INDEX, "model-*.safetensors")
    tokenizer = _tokenizer(folder, name, config)
    with _blaming(f"{name}/{CONFIG}"):
        network = Gpt2(config, tokenizer)
    weights = {key.removeprefix("transformer."): array for key, array in _weights(folder, name).items()}
    return network.with_weights(_checked(weights, network.shapes, name))


def _folder(name: str | Path, *files: str) -> Path:
    """The folder itself, or the hub's cached copy, with those files fetched."""
    if not is_hub_name(name):
        return Path(name)
    import huggingface_hub
    from huggingface_hub.errors import LocalEntryNotFoundError
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Never shows for files that are in the cache."""

        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **settings | {"delay": 2, "leave": False})

    repository, _, revision = str(name).partition("@")
    try:
        fetch = partial(huggingface_hub.hf_hub_download, repository, revision=revision or None, tqdm_class=LateBar)
        folder = Path(fetch(CONFIG)).parent
        for file in files:
            with suppress(huggingface_hub.errors.RemoteEntryNotFoundError):
                fetch(file)
        return folder
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            reason = f"the Hugging Face hub has no such model that you may read (HTTP {status}); check the name"
        elif isinstance(error, LocalEntryNotFoundError):
            reason = "the Hugging Face hub did not give it; check the name and the network, or pass a folder"
        else:
            reason = f"fetching it from the Hugging Face hub failed ({' '.join(str(error).split())[:200]})"
        raise InputError(f"{name} is not a folder here, and {reason}") from error


def _config(name: str | Path, kinds: Any, advice: str) -> dict[str, Any]:
    """Read before the weights are fetched, so that a model that cannot be run costs no download."""
    config = read_json(_folder(name, CONFIG) / CONFIG)
    if (kind := str(config.get("model_type"))) not in kinds:
        raise InputError(f"{name} is a {kind} model, and nli-jax runs {', '.join(kinds)} here; {advice}")
    return config


def _written_labels(config: Mapping[str, Any]) -> list[str]:
    names = config.get("id2label") or {}
    return [str(names.get(str(n), f"LABEL_{n}")) for n in range(len(names) or config.get("num_labels", 2))]


def _named_outputs(config: Mapping[str, Any]) -> tuple[str, ...]:
    try:
        return model_labels(_written_labels(config), CONFIG)
    except InputError:
        return ()


def _tokenizer(folder: Path, name: str | Path, config: Mapping[str, Any]) -> Tokenizer:
    if not (folder / TOKENIZER).is_file():
        raise InputError(f"{name} has no {TOKENIZER}; {_RESAVE}")
    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{folder / TOKENIZER}: the file is damaged ({error})") from error
    if tokenizer.get_vocab_size(with_added_tokens=False) > config.get("vocab_size", np.inf):
        raise InputError(f"{name}: {TOKENIZER} has more tokens than the model, so it belongs to another")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # "[SEP]" in a sentence is five characters, not a separator
    return tokenizer


def _weights(folder: Path, name: str | Path) -> dict[str, Any]:
    if (folder / WEIGHTS).is_file():
        files = [WEIGHTS]
    elif (folder / _INDEX).is_file():
        files = sorted(set(read_json(folder / _INDEX).get("weight_map", {}).values()))
    else:
        raise InputError(f"{name} has no {WEIGHTS}, and pickled weights are never opened; {_RESAVE}")
    weights: dict[str, Any] = {}
    for file in files:
        try:
            weights |= safetensors.flax.load_file(folder / file)
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{folder / file}: the file is missing or damaged ({error})") from error
    return {re.sub(r"LayerNorm\.(gamma|beta)$", lambda old: _OLD_NAMES[old[0]], key): w for key, w in weights.items()}


def _checked(weights: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], name: str | Path) -> dict[str, Any]:
    for key, shape in shapes.items():
        if key not in weights:
            raise InputError(f"{name} has no weights named {key}; was it trained for this task?")
        if weights[key].shape != shape:
            raise InputError(f"{name}: {key} has the shape {weights[key].shape}, where {CONFIG} implies {shape}")
    return {key: weights[key].astype(np.float32) for key in shapes}


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise InputError(f"{source}: {' '.join(str(error).split())[:200]}") from error
