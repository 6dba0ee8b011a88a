"""python -m benchmarks.device: checks this machine's device against its CPU, and times it beside any PyTorch.

It needs no network and no data: the pairs are made up, and the weights are random. A failed check exits with 1.
"""

import argparse
import gc
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np
import optax

import nli_jax
from benchmarks import host, random_transformer, workload
from benchmarks.timing import time_in_turn
from nli_jax import functional as F
from nli_jax.base.formatting import table
from nli_jax.cli.main import GC_THRESHOLD
from nli_jax.data.pairs import sentences_of
from nli_jax.models.model import Model
from nli_jax.runtime.precision import BFLOAT16, FLOAT32, INT8
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer

TOLERANCES = {FLOAT32: 1e-3, BFLOAT16: 0.1, INT8: 0.1}
"""The largest allowed difference, as a share of an array's range. float32 that was rounded to fewer bits would fail."""
CHECKED, BATCH = 16, 16
TIMED_ON_CPU, TIMED_ON_ACCELERATOR = (8192, 200), (131_072, 16_384)
"""How many pairs DAM and the transformer are timed on."""
Outputs = dict[str, np.ndarray]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="small networks, to try the command itself")
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    gc.set_threshold(GC_THRESHOLD)
    with TemporaryDirectory() as scratch:
        work = Workload(arguments.reference or Path(scratch), arguments.tiny)
        if arguments.reference:
            np.savez(work.folder / "cpu.npz", **work.outputs([FLOAT32]))  # type: ignore[arg-type]
            return 0
        print(f"{jax.local_device_count()} × {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
        outputs = work.outputs(list(TOLERANCES))
        rows = checks(outputs, outputs if jax.default_backend() == "cpu" else _on_the_cpu(work))
        rows += checks(outputs, work.torch_outputs(), "PyTorch") if work.has_torch else []
        print(table([["check", "against", "difference", ""], *rows]), end="\n\n", flush=True)
        print(table([["a second", "nli-jax", "PyTorch", "times"], *work.speeds()]))
    return int(any(row[-1] != "ok" for row in rows))


def checks(outputs: Outputs, reference: Mapping[str, np.ndarray], name: str = "the CPU") -> list[list[str]]:
    """Compares each output, named "what, precision", with the reference's in float32. No array is compared with
    itself.
    """
    rows = []
    for title, array in outputs.items():
        what, precision = title.rsplit(", ", 1)
        if (right := reference.get(f"{what}, {FLOAT32}")) is not None and right is not array:
            difference = np.abs(array - right).max() / np.ptp(right)
            rows.append([title, name, f"{difference:.0e}", "ok" if difference <= TOLERANCES[precision] else "FAILED"])
    return rows


def _on_the_cpu(work: "Workload") -> Outputs:
    command = [sys.executable, "-m", "benchmarks.device", "--reference", str(work.folder)]
    if work.is_tiny:
        command.append("--tiny")
    subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, check=True)
    return dict(np.load(work.folder / "cpu.npz"))


class Workload:
    """The models that are checked and timed: DAM with its language model, and a transformer of MiniLM's size."""

    def __init__(self, folder: Path, is_tiny: bool) -> None:
        self.folder, self.is_tiny, self.has_torch = folder, is_tiny, bool(importlib.util.find_spec("torch"))
        self._pairs = nli_jax.read_pairs("synthetic:train", limit=64 if is_tiny else None)
        self._networks = workload.networks(self._pairs, size=8 if is_tiny else None)
        self._transformer = random_transformer.written(folder / "transformer", sentences_of(self._pairs), is_tiny)
        self._models = {"DAM": self._networks.model(), "MiniLM": random_transformer.ours(self._transformer)}
        self._checked = [pair.texts for pair in self._pairs[:CHECKED]]

    def outputs(self, precisions: Sequence[str]) -> Outputs:
        """Computes probabilities, perplexities, and the change in the weights after one step of gradient descent."""
        lm = self._models["DAM"].lm
        assert lm
        outputs = {f"perplexities, {FLOAT32}": Fluency(lm).perplexities([premise for premise, _ in self._checked])}
        for name, model in self._models.items():
            for precision in precisions if name == "MiniLM" else [FLOAT32]:
                outputs[f"{name}'s probabilities, {precision}"] = ModelScorer(model, precision=precision)(self._checked)
            moved = jax.tree.map(np.subtract, self._stepper(model, optax.sgd(1.0))(), model.params["params"])
            outputs[f"{name}'s step, {FLOAT32}"] = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(moved)])
        return outputs

    def torch_outputs(self) -> Outputs:
        from benchmarks import peers

        return {
            f"perplexities, {FLOAT32}": peers.language_model(self._networks)([p for p, _ in self._checked]),
            f"DAM's probabilities, {FLOAT32}": peers.classifier(self._networks)(self._checked),
            f"MiniLM's probabilities, {FLOAT32}": peers.transformer(self._transformer, FLOAT32)(self._checked),
        }

    def speeds(self) -> list[list[str]]:
        for_dam, for_transformer = TIMED_ON_CPU if jax.default_backend() == "cpu" else TIMED_ON_ACCELERATOR
        texts = [pair.texts for pair in workload.distinct_pairs(self._pairs, CHECKED if self.is_tiny else for_dam)]
        few, (dam, minilm) = texts[:for_transformer], self._models.values()
        draws = 8 if self.is_tiny else workload.DRAWS
        search = workload.our_search(self._pairs, self._networks, draws)
        ours: dict[str, tuple[int, Callable[[], Any]]] = {
            "DAM's pairs": (len(texts), partial(ModelScorer(dam), texts)),
            "DAM's sets in a search": (search()[0], search),
            f"DAM's steps of {BATCH} pairs": (1, self._stepper(dam, optax.adam(0.0))),
            **{f"MiniLM's pairs, {p}": (len(few), partial(ModelScorer(minilm, precision=p), few)) for p in TOLERANCES},
            f"MiniLM's steps of {BATCH} pairs": (1, self._stepper(minilm, optax.adam(0.0))),
        }
        theirs, rows = self._torch_implementations(texts, few, draws) if self.has_torch else {}, []
        for title, (count, run) in ours.items():
            implementations = {title: run} | ({"in PyTorch": theirs[title]} if title in theirs else {})
            rates = [
                count / timing.median for timing in time_in_turn(implementations, 1 if self.is_tiny else 3).values()
            ]
            beside = [f"{rates[1]:,.1f}", f"{rates[0] / rates[1]:.2f}"] if title in theirs else ["-", "-"]
            rows.append([title, f"{rates[0]:,.1f}", *beside])
        rows.append(["sets that the host could give", f"{host.ceiling(self._pairs, draws, 3):,.1f}", "-", "-"])
        print(f"\nIn the search, the device waits {host.waiting(search):.0%} of the time.\n")
        return rows

    def _torch_implementations(self, texts: list[Any], few: list[Any], draws: int) -> dict[str, Callable[[], Any]]:
        from benchmarks import beside_peers, peers

        kinds = [FLOAT32] if self.is_tiny or not peers.has_bfloat16() else [FLOAT32, BFLOAT16]
        return {
            "DAM's pairs": partial(peers.classifier(self._networks), texts),
            "DAM's sets in a search": beside_peers.torch_search(self._pairs, self._networks, draws),
            **{f"MiniLM's pairs, {p}": partial(peers.transformer(self._transformer, p), few) for p in kinds},
            f"MiniLM's steps of {BATCH} pairs": peers.transformer_steps(
                self._transformer, [self._pairs[:BATCH]], FLOAT32
            ),
        }

    def _stepper(self, model: Model, optimizer: optax.GradientTransformation) -> Callable[[], Any]:
        """Returns a function that takes a step on labels and R2, and returns the new weights."""
        plan, share = F.training_plan(F.load_rules("R2"), model.labels), 1 / BATCH
        sets = [F.WeightedSet(pair.texts, pair.label, share, share) for pair in self._pairs[:BATCH]]
        train_step = F.make_train_step(partial(F.loss_fn, apply_fn=F.make_apply_fn(model), plan=plan), optimizer)
        state, shapes = F.init_state(model.params, optimizer), F.ShapeCache()

        def step() -> Any:
            nonlocal state
            state, _ = train_step(state, F.collate(sets, 1, model=model, plan=plan, shapes=shapes))
            return jax.block_until_ready(state.params["params"])

        return step


if __name__ == "__main__":
    sys.exit(main())
