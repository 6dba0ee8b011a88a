"""Cases that time nli-jax and another library on the same work, and check that their answers agree."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import nli_jax
from benchmarks import peers, workload
from benchmarks.timing import Rivals, Timing, race
from nli_jax.data.pairs import Pair
from nli_jax.logic.library import load_rules
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.candidates import DEFAULT_MAX_RATIO, Candidate
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import LABELS

torch.backends.cudnn.allow_tf32 = False  # its LSTMs would round, which ours do not


def search(pairs: Sequence[Pair], repeats: int) -> None:
    """Algorithm 2: draw edits, bound their perplexity, score R1 to R5, and keep each seed's worst."""
    networks, rules = workload.networks(pairs), load_rules()
    editor, seeds = workload.editor_and_seeds(pairs, networks)
    classify, perplexities = peers.classifier(networks), peers.language_model(networks)

    def theirs() -> list[float]:
        drawn = workload.candidates(editor, seeds)
        texts = list({text for candidate in drawn for text in (*candidate.seed, *candidate.sentences)})
        known = dict(zip(texts, perplexities(texts), strict=True))

        def fluent(c: Candidate) -> bool:
            return all(known[b] <= DEFAULT_MAX_RATIO * known[a] for a, b in zip(c.seed, c.sentences, strict=True))

        kept = list(filter(fluent, drawn))
        losses = np.zeros(len(kept))
        for rule in rules:
            truths = []
            for atom, (i, j) in zip(rule.atoms, rule.pairs, strict=True):
                p = classify([(c.sentences[i], c.sentences[j]) for c in kept])[:, LABELS.index(atom.label)]
                truths.append(1 - p if atom.negated else p)
            losses += np.maximum(np.min([np.ones(len(kept)), *truths[:-1]], axis=0) - truths[-1], 0)
        worst = {kept[row].seed: losses[row] for row in np.argsort(losses)}
        return sorted(worst.values(), reverse=True)

    _compare(race({"nli-jax": workload.our_search(pairs, networks), "PyTorch": theirs}, repeats))


def word_model(architecture: str, pairs: Sequence[Pair], repeats: int) -> None:
    networks = workload.networks(pairs, architecture)
    texts = [pair.texts for pair in pairs[:10_000]]
    ours, theirs = partial(ModelScorer(networks.model()), texts), partial(peers.classifier(networks), texts)
    _compare(race({"nli-jax": ours, "PyTorch": theirs}, repeats), len(texts))


def minilm(name: str, pairs: Sequence[Pair], repeats: int) -> None:
    from sentence_transformers import CrossEncoder

    texts, encoder = [pair.texts for pair in pairs[:2000]], CrossEncoder(name)
    order = [list(encoder.model.config.id2label.values()).index(label) for label in LABELS]
    rivals: Rivals = {
        "nli-jax": partial(as_scorer(nli_jax.load(name)), texts),
        "sentence-transformers": lambda: encoder.predict(texts, apply_softmax=True)[:, order],
    }
    if peers.DEVICE == "cpu":  # the usual build of ONNX Runtime has no other
        with TemporaryDirectory() as folder:
            onnx = _onnx(encoder, Path(folder))
        rivals["ONNX Runtime"] = lambda: onnx(texts)[:, order]
    _compare(race(rivals, repeats), len(texts))


def _onnx(encoder: Any, folder: Path) -> Callable[[list[TextPair]], np.ndarray]:
    """In batches of 32, sorted by their tokens."""
    import onnxruntime

    tokenizer, names = encoder.tokenizer, ["input_ids", "attention_mask"]
    sample = tokenizer(["a b", "a"], ["c", "c"], padding=True, return_tensors="pt")
    network, file = copy.deepcopy(encoder.model).cpu(), str(folder / "model.onnx")
    axes = {name: {0: "rows", 1: "tokens"} for name in names}
    torch.onnx.export(
        network, tuple(sample[n] for n in names), file, input_names=names, dynamic_axes=axes, dynamo=False
    )
    session = onnxruntime.InferenceSession(file)

    def score(pairs: list[TextPair]) -> np.ndarray:
        ids = tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True)["input_ids"]
        order = np.argsort(list(map(len, ids)))
        batches = (
            tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="np")
            for rows in np.split(order, range(32, len(ids), 32))
        )
        logits = np.concatenate([session.run(None, {name: batch[name] for name in names})[0] for batch in batches])
        return torch.tensor(logits).softmax(-1).numpy()[np.argsort(order)]

    return score


def _compare(timings: dict[str, Timing], pairs: int = 0) -> None:
    ours = timings.pop("nli-jax")
    if pairs:
        print(f"  {pairs / ours.median:,.0f} pairs a second")
    for name, theirs in timings.items():
        np.testing.assert_allclose(ours.answer, theirs.answer, atol=1e-4)
        difference = np.abs(np.subtract(ours.answer, theirs.answer)).max()
        print(f"  {theirs.median / ours.median:.2f}× the speed of {name}; answers differ by at most {difference:.0e}")
