"""A transformer of MiniLM's size with random weights, in a folder that `transformers` loads too."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import nli_jax
from nli_jax.models.hub.bert import Bert
from nli_jax.models.layers import TokenRow
from nli_jax.models.model import Model
from nli_jax.models.weights import trace_weights
from nli_jax.text.labels import LABELS

_SPECIAL = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}


def written(folder: Path, texts: Iterable[str], is_tiny: bool) -> Path:
    if folder.exists():
        return folder
    folder.mkdir()
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(texts, trainers.WordLevelTrainer(special_tokens=[*_SPECIAL.values()]))
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save(str(folder / "tokenizer.json"))
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "num_hidden_layers": 1 if is_tiny else 6, "type_vocab_size": 1}
    sizes |= {"hidden_size": 24, "intermediate_size": 48} if is_tiny else {}
    family, rng, row = Bert(**sizes), np.random.default_rng(0), {"ids": np.zeros(2, np.int32)}  # type: ignore[arg-type]
    needs = trace_weights(
        lambda weights: family.head(weights, family.body(weights, TokenRow.of(row)), range(len(LABELS)))
    )
    weights = {
        name: rng.standard_normal(need.shape, np.float32) * need.shape[-1] ** -0.5 + name.endswith("Norm.weight")
        for name, need in needs.items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    configs = {
        "config.json": sizes | {"model_type": "bert", "id2label": dict(enumerate(LABELS))},
        "tokenizer_config.json": _SPECIAL | {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 512},
    }
    for name, config in configs.items():
        (folder / name).write_text(json.dumps(config))
    return folder


def ours(folder: Path) -> Model:
    model = nli_jax.load(folder)
    assert isinstance(model, Model)
    return model
