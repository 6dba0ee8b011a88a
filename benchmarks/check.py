"""python -m benchmarks.check CASE --data DATA: the shipped calibrations, and the figures of docs/check.md.

`fit` uses dev data alone. The other cases only measure, by default on test data.
"""

import argparse
import random
import time
import tomllib
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

import nli_jax
from benchmarks.evidence import MINILM, DiskCachedScorer
from nli_jax.base.folders import write_json
from nli_jax.base.statistics import auc, auc_interval
from nli_jax.data.files import read_lines
from nli_jax.data.logs import LoggedAnswer, as_logs
from nli_jax.data.records import json_lines
from nli_jax.evidence.assessment import Assessment, assess
from nli_jax.evidence.calibration import SHIPPED, SHIPPED_FOR_SENTENCES, Calibration, LabelledClaims, calibration_of
from nli_jax.evidence.checker import claims_to_check, verdict_of
from nli_jax.evidence.features import BIAS, MODEL, PENALTIES
from nli_jax.evidence.questions import CONTEXT_WORDS
from nli_jax.evidence.verdicts import SUPPORTED
from nli_jax.scoring.scorer import CachedScorer
from nli_jax.settings.measuring import DEFAULT_CHECKER

TASKS = "qa", "summary", "data2txt"
L2_PENALTY = 0.3
SET_WEIGHT = 200
"""In a fit, each set counts as this many examples, half of them supported."""


class Item(NamedTuple):
    """A claim of RAGTruth, or a whole summary or answer of the other sets."""

    claims: Sequence[Assessment]
    supported: bool
    source: int
    """Items about the same contexts are not independent."""


def rows_of(path: Path) -> list[dict[str, Any]]:
    return [row for _, row in json_lines(path, read_lines(path))]


def support_answers(split: str) -> list[dict[str, Any]]:
    """The project's own invented answers of a support bot, which are model-labelled."""
    cases = tomllib.loads((Path(__file__).parent / f"answers/{split}.toml").read_text(encoding="utf-8"))["cases"]
    return [
        {"contexts": case["contexts"], "question": question, "answer": answer, "supported": label == "supported"}
        for case in cases
        for label in ("supported", "unsupported")
        for question, answer in case[label]
    ]


def ragtruth(arguments: argparse.Namespace, split: str, task: str) -> list[dict[str, Any]]:
    """Only in QA is the question a user's. In the other tasks it is an instruction, or empty."""
    rows = [row for row in rows_of(arguments.data / f"ragtruth/{split}.jsonl.gz") if row["task"] == task]
    return [row | {"question": row["question"] if task == "qa" else ""} for row in rows]


def assessed_sets(arguments: argparse.Namespace, split: str, calibration: Calibration) -> dict[str, list[Item]]:
    """Takes up to `--size` supported and as many unsupported claims of each RAGTruth task, and that many summaries."""

    def claims(log: LoggedAnswer) -> list[Any]:
        to_check = claims_to_check(log.texts, log.question)
        return to_check if isinstance(to_check, list) else []

    sets: dict[str, list[tuple[list[Any], bool, LoggedAnswer]]] = {}
    for task in TASKS:
        every = [(claim, log) for log in as_logs(ragtruth(arguments, split, task)) for claim in claims(log)]
        every.sort(key=lambda pair: zlib.crc32(f"{pair[1].id} {pair[0].statement.span[0]}".encode()))
        labelled = [([claim], bool(log.supports(claim.statement.span)), log) for claim, log in every]
        sets[task] = [
            row for label in (True, False) for row in [r for r in labelled if r[1] == label][: arguments.size]
        ]
    summaries = rows_of(arguments.data / "constructed/summedits.jsonl.gz")
    summaries = [row for row in summaries if row["split"] == {"dev": "evaluation", "test": "test"}[split]]
    random.Random(0).shuffle(summaries)
    for name, rows in {"summedits": summaries[: arguments.summaries], "support": support_answers(split)}.items():
        sets[name] = [(claims(log), bool(log.supported), log) for log in as_logs(rows)]
    model, items = CachedScorer(DiskCachedScorer(arguments)), {}
    for name, examples in sets.items():
        results = iter(assess([claim for claims, _, _ in examples for claim in claims], model, calibration, ["en"]))
        by_item = [([next(results) for _ in claims], label, log) for claims, label, log in examples]
        items[name] = [  # What cannot be checked, or claims nothing, is kept as an item that does not pass.
            Item(to_check if all(isinstance(a, Assessment) for a in to_check) else [], label, hash(log.texts[0]))  # type: ignore[arg-type]
            for to_check, label, log in by_item
        ]
    return items


def fitted(sets: Mapping[str, Sequence[Item]], context_words: int) -> Calibration:
    """The threshold is where nothing is missing and the model is undecided, so a claim that it rejects cannot pass."""
    examples = []
    for items in sets.values():
        for label in (True, False):
            of_label = [item for item in items if item.supported == label and item.claims]
            weight = SET_WEIGHT / 2 / len(of_label)
            weighed = [item for item in of_label if not any(claim.veto for claim in item.claims)]
            examples += [LabelledClaims([claim.features for claim in item.claims], label, weight) for item in weighed]
    start = Calibration(weights=dict.fromkeys((BIAS, MODEL, *PENALTIES), 0.0), context_words=context_words)
    result = start.refitted(examples, L2_PENALTY)
    return result.model_copy(update={"threshold": round(float(expit(result.weights[BIAS])) + 0.005, 2)})


def describe(items: Sequence[Item], calibration: Calibration) -> str:
    labels = np.array([item.supported for item in items])
    verdicts = [[verdict_of(claim, calibration) for claim in item.claims] for item in items]
    scores = np.array([min((probability or 0 for _, probability in of_item), default=0) for of_item in verdicts])
    passes = np.array([bool(of_item) and all(verdict == SUPPORTED for verdict, _ in of_item) for of_item in verdicts])
    alone = np.array([min((claim.features[MODEL] for claim in item.claims), default=-np.inf) for item in items])
    low, high = auc_interval(labels, scores, np.unique([item.source for item in items], return_inverse=True)[1]) or (
        0,
        1,
    )
    return (
        f"AUC {auc(labels, scores):.3f} ({low:.2f} to {high:.2f}), the model alone {auc(labels, alone):.3f}; "
        f"{passes[~labels].sum()} of {(~labels).sum()} false pass, "
        f"{(~passes[labels]).sum()} of {labels.sum()} true fail"
    )


def fit(arguments: argparse.Namespace) -> None:
    """Writes the shipped weights, and reports each dev set under weights that were fitted without it."""
    path, width = (SHIPPED_FOR_SENTENCES, 0) if arguments.model == MINILM else (SHIPPED, CONTEXT_WORDS)
    sets = assessed_sets(arguments, "dev", Calibration(weights={}, context_words=width))
    for name, items in sets.items():
        others = {other: rest for other, rest in sets.items() if other != name}
        print(f"{name:10}left out: {describe(items, fitted(others, width))}")
    about = {"model": arguments.model, "data": {name: len(items) for name, items in sets.items()}}
    write_json(path, (calibration := fitted(sets, width)).model_copy(update={"fitted": about}).model_dump())
    print(calibration)


def report(arguments: argparse.Namespace) -> None:
    """Measures the shipped weights on each set."""
    calibration = calibration_of({"model": arguments.model})
    for name, items in assessed_sets(arguments, arguments.split, calibration).items():
        print(f"{name:10}{describe(items, calibration)}", flush=True)


def answers(arguments: argparse.Namespace) -> None:
    """Checks whole answers of RAGTruth once warm, for their F1 and the CPU-seconds that a claim takes."""
    model = nli_jax.load(arguments.model, precision=arguments.precision)
    nli_jax.check(model, [], warm_up=True)
    for task in TASKS:
        rows, start = (
            random.Random(0).sample(ragtruth(arguments, arguments.split, task), arguments.size),
            time.process_time(),
        )
        result = nli_jax.check(model, rows)
        claims = sum(sentence["probability"] is not None for row in result for sentence in row.get("sentences", ()))
        seconds, whole = (time.process_time() - start) / claims, result.summary["labels"]["answers"]
        metrics = ", ".join(f"{name} {whole[name]:.2f}" for name in ("precision", "recall", "f1", "f1_of_flagging_all"))
        print(f"{task:10}{metrics}; {seconds:.3f} CPU-seconds for each of {claims} claims", flush=True)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (fit, report, answers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_CHECKER)
    parser.add_argument("--precision", default="bfloat16")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--size", type=int, default=130, help="claims of each label, or answers, of each task")
    parser.add_argument("--summaries", type=int, default=130, help="how many summaries of SummEdits to take")
    parser.add_argument("--cache", type=Path, default=Path("runs/evidence"), help="keeps the model's predictions")
    parsed = parser.parse_args()
    cases[parsed.case](parsed)
