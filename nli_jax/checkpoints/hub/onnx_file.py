"""Exports a transformer for ONNX Runtime, through PyTorch's exporter."""

import contextlib
import importlib.util
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nli_jax.data.sources import MODEL_LABELLED, read_pairs
from nli_jax.errors import InputError, NliJaxError
from nli_jax.models.hub.classifier import CrossEncoder
from nli_jax.models.hub.llama import Llama
from nli_jax.models.hub.t5 import Hhem
from nli_jax.models.model import Model
from nli_jax.text.encoding import PAD, TokenArrays

log = logging.getLogger(__name__)

FILES = GRAPH, _ = "model.onnx", "model.onnx.data"
TOLERANCE = 1e-4
_PACKAGES = "torch", "transformers", "onnxscript", "onnxruntime"


def check_possible(encoder: CrossEncoder) -> None:
    if isinstance(encoder.family, Hhem):
        raise InputError("PyTorch's exporter would have to run HHEM's own code, so it is written only as safetensors")
    if isinstance(encoder.family, Llama):
        raise InputError("a decoder is written only as safetensors, in a folder that transformers loads")
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise InputError("ONNX needs PyTorch's exporter: run `pip install '.[onnx]'` in the nli-jax folder")


def write_onnx(folder: Path, encoder: CrossEncoder, model: Model) -> None:
    """Converts the safetensors in `folder`, and checks the result against `model` on a batch of another shape."""
    import onnxruntime

    pairs = [pair.texts for pair in read_pairs(MODEL_LABELLED, limit=10)]
    pairs[-1] = " ".join(premise for premise, _ in pairs), pairs[-1][1]
    example, check = model.tokenise(pairs[:2]).batch, model.tokenise(pairs[2:]).batch
    _export(folder, encoder, _inputs(example))

    session = onnxruntime.InferenceSession(folder / GRAPH, providers=["CPUExecutionProvider"])
    theirs = session.run(None, _inputs(check))[0][:, [list(encoder.outputs).index(label) for label in model.labels]]
    ours = jax.jit(model.apply)(model.params, check)
    difference = float(np.abs(jax.nn.softmax(theirs) - jax.nn.softmax(ours)).max())
    if not difference <= TOLERANCE:
        raise NliJaxError(f"the ONNX model's probabilities are up to {difference:.1e} from ours, so it was not kept")
    log.info("ONNX Runtime's probabilities are within %.0e of ours on %d pairs", difference, len(ours))


def _inputs(batch: TokenArrays) -> dict[str, np.ndarray]:
    inputs = {"input_ids": batch["ids"].clip(min=0), "attention_mask": batch["ids"] != PAD}
    inputs |= {"token_type_ids": batch["types"].clip(min=0)} if "types" in batch else {}
    return {name: array.astype(np.int64) for name, array in inputs.items()}


def _export(folder: Path, encoder: CrossEncoder, example: dict[str, np.ndarray]) -> None:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    judge = encoder.family.generates
    kind = transformers.AutoModelForSeq2SeqLM if judge else transformers.AutoModelForSequenceClassification
    attention = "eager" if judge else None  # the exporter fails on T5's fused attention
    network = kind.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False, attn_implementation=attention)
    network.config.use_cache = False

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, inputs: dict[str, Any]) -> Any:
            if not judge:
                return self.network(**inputs).logits
            start = torch.full_like(inputs["input_ids"][:, :1], network.config.decoder_start_token_id)
            return self.network(**inputs, decoder_input_ids=start).logits[:, 0, list(encoder.outputs.values())]

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            program = torch.onnx.export(
                Logits().eval(),
                ({name: torch.from_numpy(array) for name, array in example.items()}, {}),
                input_names=list(example),
                output_names=["logits"],
                dynamic_shapes=({name: {0: "rows", 1: "tokens"} for name in example},),
            )
        except torch.onnx.OnnxExporterError as error:
            reason = " ".join(str(error.__cause__ or error).split())[:200]
            raise NliJaxError(f"PyTorch could not export this model ({reason})") from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # it has a traceback, whose absolute paths often include the user's name
    program.save(folder / GRAPH, external_data=True)
