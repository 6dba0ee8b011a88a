"""Scores pairs with any sequence classifier that `transformers` can run. No code from its repository is run."""

import copy
import importlib.util
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from nli_jax.base.progress import progress_bar
from nli_jax.checkpoints.hub.checkers import open_source, stored_judge
from nli_jax.checkpoints.hub.labels import read_outputs
from nli_jax.checkpoints.hub.source import ModelFiles
from nli_jax.checkpoints.hub.tokenizer_files import fix_separators, hide_special_tokens
from nli_jax.checkpoints.hub.wrapping import read_wrapping
from nli_jax.checkpoints.manifest import model_digest
from nli_jax.errors import InputError
from nli_jax.runtime.buckets import BLOCK_ROWS, check_finite
from nli_jax.runtime.precision import BFLOAT16, FLOAT32, INT8
from nli_jax.scoring.scorer import Probabilities, Scorer
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import in_standard_order

_BATCH_TOKENS = 2048
_NO_LIMIT = 1 << 20


class TorchScorer(Scorer):
    """A PyTorch model. It batches pairs of equal length, so there is no padding and no padding token is needed."""

    def __init__(self, name: str | Path, labels: Sequence[str] | None, precision: str | None) -> None:
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise InputError("this `backend` needs torch: run `pip install '.[transformers]'` in the nli-jax folder")
        if precision == INT8:
            raise InputError('`backend="transformers"` runs in float32 or bfloat16, not int8')
        source = open_source(name)
        if stored_judge(source):
            raise InputError(f'{name} has a prompt or a length of its own, which only `backend="jax"` follows')
        outputs, self._wrapping = read_outputs(source, labels), read_wrapping(source)
        self.labels, self.precision = in_standard_order(outputs), BFLOAT16 if precision == BFLOAT16 else FLOAT32
        self._order = [outputs.index(label) for label in self.labels]
        self._tokenizer, self._network = _load(source)
        table = getattr(getattr(self._network.base_model, "embeddings", None), "position_embeddings", None)
        offset = getattr(table, "padding_idx", None)  # RoBERTa models count positions from past the padding token
        positions = getattr(self._network.config, "max_position_embeddings", -1) - (0 if offset is None else offset + 1)
        requested = self._wrapping.max_tokens or self._tokenizer.model_max_length
        self._max_tokens = min(requested, positions if positions > 0 else _NO_LIMIT)
        self.too_long: set[TextPair] = set()

    def digest(self) -> str:
        weights = {name: tensor.float().cpu().numpy() for name, tensor in self._network.state_dict().items()}
        return model_digest([self.labels, sorted(self._tokenizer.get_vocab().items())], weights)

    def exact(self) -> Scorer:
        if self.precision == FLOAT32:
            return self
        exact = copy.copy(self)
        exact.precision = FLOAT32
        return exact

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        probabilities = np.zeros((len(pairs), len(self.labels)), np.float32)
        with progress_bar("scoring", len(pairs), " pairs") as bar:
            for first in range(0, len(pairs), BLOCK_ROWS):
                encoded = self._encode(pairs[first : first + BLOCK_ROWS])
                lengths = list(map(len, encoded["input_ids"]))
                for length, same in groupby(sorted(range(len(lengths)), key=lengths.__getitem__), lengths.__getitem__):
                    rows, step = np.array(list(same)), max(_BATCH_TOKENS // length, 1)
                    if length > self._max_tokens:
                        self.too_long.update(pairs[first + row] for row in rows)
                        continue
                    step = 1 if self._network.config.pad_token_id is None else step  # decoders refuse a batch then
                    for batch in np.split(rows, range(step, len(rows), step)):
                        inputs = {name: [values[row] for row in batch] for name, values in encoded.items()}
                        probabilities[first + batch] = self._run(inputs)
                        bar.update(len(batch))
        return probabilities

    def _encode(self, pairs: list[TextPair]) -> Any:
        whole = [[text.encode(errors="replace").decode() for text in pair] for pair in pairs]
        sides = [self._wrapping.prefix + premise for premise, _ in whole], [hypothesis for _, hypothesis in whole]
        return self._tokenizer(*sides, truncation=True, max_length=self._max_tokens + 1)  # one more shows an excess

    def _run(self, inputs: dict[str, list[list[int]]]) -> Probabilities:
        import torch

        device = self._network.device
        with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, self.precision == BFLOAT16):
            try:
                logits = self._network(
                    **{name: torch.tensor(ids, device=device) for name, ids in inputs.items()}
                ).logits
            except (IndexError, RuntimeError, ValueError) as error:
                raise InputError(f"transformers could not run the model ({_brief(error)})") from error
        return check_finite(logits.float().softmax(-1).cpu().numpy()[:, self._order])


def _load(source: ModelFiles) -> tuple[Any, Any]:
    """Loads the tokenizer and the network. Pickled weights go through torch's loader that accepts only tensors."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    name, options = source.repository or source.folder, {"revision": source.revision, "trust_remote_code": False}
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, split_special_tokens=True, **options)
        network, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, dtype=torch.float32, weights_only=True, output_loading_info=True, **options
        )
    except Exception as error:  # it raises many kinds
        if "trust_remote_code" in str(error):
            raise InputError(f"{source.name} needs code from its repository, which nli-jax never runs") from error
        raise InputError(f"transformers could not load {source.name} ({_brief(error)})") from error
    if report["missing_keys"]:
        raise InputError(
            f"{source.name} has no weights named {min(report['missing_keys'])}; was it trained for this task?"
        )
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{source.name} has no tokenizer's vocabulary; save its tokenizer beside it")
    if tokenizer.is_fast:
        fix_separators(tokenizer)
        hide_special_tokens(tokenizer.backend_tokenizer)
    return tokenizer, network.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
