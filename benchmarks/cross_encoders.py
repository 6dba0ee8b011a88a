"""Times a transformer at each precision beside other runtimes, and counts the predicted labels that each preserves."""

import copy
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder

import nli_jax
from benchmarks.peers import has_bfloat16
from benchmarks.timing import Implementations, time_in_turn
from nli_jax.data.pairs import Pair
from nli_jax.data.sources import MODEL_LABELLED, read_pairs
from nli_jax.runtime.precision import BFLOAT16, PRECISIONS
from nli_jax.scoring.callables import as_scorer
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import LABELS

SHORT_PAIRS, LONG_PAIRS, LONG_TOKENS = 2000, 200, 400
_BASELINE = "sentence-transformers"
_INPUTS = ["input_ids", "attention_mask"]


def short(name: str, count: int | None, pairs: Sequence[Pair], repeats: int) -> None:
    _compare(name, list(dict.fromkeys(pair.texts for pair in pairs))[: count or SHORT_PAIRS], repeats, batch_size=32)


def long(name: str, count: int | None, pairs: Sequence[Pair], repeats: int) -> None:
    """Times pairs of about 400 tokens, which are made by appending later premises to each premise."""
    encode, premises = nli_jax.load(name).tokenise, list(dict.fromkeys(pair.premise for pair in pairs))  # type: ignore[union-attr]
    texts = []
    for premise, hypothesis in list(dict.fromkeys(pair.texts for pair in pairs))[: count or LONG_PAIRS]:
        for other in premises[premises.index(premise) + 1 :]:
            if encode([(premise, hypothesis)]).batch["ids"].size >= LONG_TOKENS - 10:
                break
            premise += f" {other}"
        texts.append((premise, hypothesis))
    _compare(name, texts, repeats, batch_size=4)


def _compare(name: str, texts: list[TextPair], repeats: int, batch_size: int) -> None:
    """The baseline has all its defaults. The other peers get sorted batches of a size that suits the texts."""
    encoder, precisions = CrossEncoder(name), [p for p in PRECISIONS if p != BFLOAT16 or has_bfloat16()]
    order = [[label.lower() for label in encoder.model.config.id2label.values()].index(label) for label in LABELS]
    implementations: Implementations = {
        f"nli-jax {p}": partial(as_scorer(nli_jax.load(name, precision=p)), texts) for p in precisions
    }
    implementations[_BASELINE] = lambda: encoder.predict(texts, apply_softmax=True)[:, order]
    if has_bfloat16():
        rounded = partial(CrossEncoder(name, model_kwargs={"dtype": torch.bfloat16}).predict, apply_softmax=True)
        implementations[f"{_BASELINE} bfloat16"] = lambda: rounded(texts, batch_size=batch_size)[:, order]
    if encoder.device.type == "cpu":  # the usual builds of these have no other device
        with TemporaryDirectory() as folder:
            for peer, run in _runtimes(encoder, Path(folder)).items():
                implementations[peer] = partial(_in_batches, run, encoder.tokenizer, texts, batch_size, order)

    timings = time_in_turn(implementations, repeats)
    baseline = timings[_BASELINE]
    np.testing.assert_allclose(timings["nli-jax float32"].result, baseline.result, atol=1e-4)
    print(f"  auto chose {implementations['nli-jax auto'].func.precision}")  # type: ignore[attr-defined]
    for runtime, timing in timings.items():
        kept = np.mean(timing.result.argmax(axis=1) == baseline.result.argmax(axis=1))
        print(
            f"  {runtime}: {len(texts) / timing.median:,.1f} pairs a second, {baseline.median / timing.median:.2f}×; "
            f"{kept:.2%} of labels, probabilities within {np.abs(timing.result - baseline.result).max():.0e}"
        )


def _runtimes(encoder: Any, folder: Path) -> dict[str, Callable[[dict[str, np.ndarray]], np.ndarray]]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # a benchmark reports to nobody
    os.environ["NNCF_CI"] = "1"  # nor does the quantiser
    import nncf
    import onnxruntime
    import openvino
    from onnxruntime.quantization import quantize_dynamic

    sample = encoder.tokenizer(["a b", "a"], ["c", "c"], padding=True, return_tensors="pt")
    network, plain, quantised = copy.deepcopy(encoder.model), str(folder / "model.onnx"), str(folder / "int8.onnx")
    axes = {name: {0: "rows", 1: "tokens"} for name in _INPUTS}
    torch.onnx.export(
        network, tuple(sample[n] for n in _INPUTS), plain, input_names=_INPUTS, dynamic_axes=axes, dynamo=False
    )
    quantize_dynamic(plain, quantised, per_channel=True, reduce_range=True)  # or it overflows without VNNI
    session, core = onnxruntime.InferenceSession(quantised), openvino.Core()
    calibration = nncf.Dataset([_encoded(encoder, [pair.texts]) for pair in read_pairs(MODEL_LABELLED, limit=64)])
    converted = openvino.convert_model(network, example_input={name: sample[name] for name in _INPUTS})
    whole = nncf.quantize(converted, calibration, model_type=nncf.ModelType.TRANSFORMER, subset_size=64)
    compiled, in_bytes = core.compile_model(plain, "CPU"), core.compile_model(whole, "CPU")
    default_precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return {
        "ONNX Runtime int8": lambda batch: session.run(None, batch)[0],
        f"OpenVINO {default_precision}": lambda batch: compiled(batch)[0],
        "OpenVINO int8": lambda batch: in_bytes(batch)[0],
    }


def _encoded(encoder: Any, pairs: list[TextPair]) -> dict[str, np.ndarray]:
    encoded = encoder.tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="np")
    return {name: encoded[name] for name in _INPUTS}


def _in_batches(
    run: Callable[[dict[str, np.ndarray]], np.ndarray],
    tokenizer: Any,
    pairs: list[TextPair],
    size: int,
    order: list[int],
) -> np.ndarray:
    ids = tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True)["input_ids"]
    by_length = np.argsort(list(map(len, ids)))
    batches = (
        tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="np")
        for rows in np.split(by_length, range(size, len(ids), size))
    )
    logits = np.concatenate([run({name: batch[name] for name in _INPUTS}) for batch in batches])
    return torch.tensor(logits).softmax(-1).numpy()[np.argsort(by_length)][:, order]
