"""What a repair did to a model, on data that it did not train on: python -m benchmarks.repaired MODEL --data $DATA."""

import argparse
import csv
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import nli_jax
from benchmarks.evidence import corpus
from nli_jax.data.files import read_lines
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.scorer import CachedScorer, Scorer
from nli_jax.text.labels import agree

SNLI, MULTINLI = "snli/snli_1.0_test.jsonl.gz", "multinli/multinli_1.0_dev_matched.jsonl.gz"
SAMPLE, BINS = 1500, 10
_SICK = {"entails": "entailment", "neutral": "neutral", "contradicts": "contradiction"}


def snli(model: Scorer, data: Path) -> None:
    _symmetry("SNLI", model, _read(data / SNLI))


def multinli(model: Scorer, data: Path) -> None:
    _symmetry("MultiNLI", model, _read(data / MULTINLI)[:SAMPLE])


def _symmetry(name: str, model: Scorer, pairs: Sequence[Any]) -> None:
    _accuracy(name, model, pairs)
    _rules(name, model, pairs, "R2,R3,R4")


def breaking(model: Scorer, data: Path) -> None:
    _accuracy("Breaking NLI", model, _sample(_read(data / "breaking_nli/dataset.jsonl.gz")))


def elsewhere(model: Scorer, data: Path) -> None:
    rows = _sample(list(csv.DictReader(read_lines(data / "sick/SICK_both_directions.txt.gz"), delimiter="\t")))
    for first, second in "AB", "BA":
        texts = [(row[f"sentence_{first}"], row[f"sentence_{second}"]) for row in rows]
        labels = [_SICK[row[f"entailment_{first}{second}"].split("_")[1]] for row in rows]
        pairs = [nli_jax.Pair(*pair, label) for pair, label in zip(texts, labels, strict=True)]
        _accuracy(f"SICK, {first} to {second}", model, pairs)
    monli = [pair for file in sorted(data.glob("monli/*.jsonl.gz")) for pair in _read(file)]
    two_way = [replace(pair, label="not_entailment") if pair.label == "neutral" else pair for pair in monli]
    _accuracy("MoNLI", model, _sample(two_way))


def transitivity(model: Scorer, data: Path) -> None:
    """A triple whose first step is no entailment cannot count, so its other pairs are not asked."""
    columns = [map(str.strip, read_lines(data / f"mscoco_triples/mscoco.test.{name}.txt")) for name in "phz"]
    triples = list(zip(*columns, strict=True))[:3000]
    entailed = model([triple[:2] for triple in triples]).argmax(axis=1) == model.labels.index("entailment")
    print(f"COCO: {entailed.sum()} of {len(triples)} first steps are entailments")
    _rules("COCO", model, [{"sentences": triples[row]} for row in np.flatnonzero(entailed)], "R5")
    _rules("SNLI", model, _read(data / SNLI)[:1000], "R5")


def claims(model: Scorer, data: Path) -> None:
    for name, file in ("SNLI", SNLI), ("MultiNLI", MULTINLI):
        _accuracy(name, model, _read(data / file)[:SAMPLE])
        _rules(name, model, _read(data / file)[:600], "padding,no_gain,negation")
    result = nli_jax.audit(model, corpus(data, "qags", tuning=False), rules=RuleSet(()))
    print(f"QAGS: AUC {result.auc:.3f}, balanced accuracy {result.balanced_accuracy:.1%}, {result.predicted}")


def _read(file: Path) -> list[Any]:
    return nli_jax.read_pairs(file)


def _sample(rows: Sequence[Any]) -> list[Any]:
    return Random(0).sample(rows, SAMPLE)


def _accuracy(name: str, model: Scorer, pairs: Sequence[Any]) -> None:
    """The calibration error is the mean gap between confidence and accuracy, in bins of confidence."""
    labelled = [pair for pair in pairs if pair.label]
    answers = model([pair.texts for pair in labelled])
    said, confidence = [model.labels[index] for index in answers.argmax(axis=1)], answers.max(axis=1)
    right = np.array([agree(pair.label, label) for pair, label in zip(labelled, said, strict=True)])
    error = np.abs(np.bincount((confidence * BINS).astype(int).clip(max=BINS - 1), confidence - right)).sum()
    figures = f"accuracy {right.mean():.2%}, calibration error {error / len(right):.1%}"
    print(f"{name}: {figures}, entailment {said.count('entailment') / len(said):.1%} of {len(said)}", flush=True)


def _rules(name: str, model: Scorer, rows: Sequence[Any], rules: str) -> None:
    counts = nli_jax.audit(model, rows, rules=rules).rules
    print(f"{name}:", ", ".join(f"{rule} {c.violations} of {c.body}" for rule, c in counts.items()), flush=True)


CASES: dict[str, Callable[[Scorer, Path], None]] = {
    case.__name__: case for case in (snli, multinli, breaking, elsewhere, transitivity, claims)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    model = CachedScorer(as_scorer(nli_jax.load(arguments.model, precision=arguments.precision)))
    for case in arguments.cases:
        CASES[case](model, arguments.data)


if __name__ == "__main__":
    main()
