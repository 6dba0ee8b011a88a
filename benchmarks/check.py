"""python -m benchmarks.check CASE --data DATA: the shipped calibration, and the figures of docs/check.md.

`fit` uses RAGTruth's dev part alone. `report` and `others` only measure.
"""

import argparse
import random
import time
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import nli_jax
from benchmarks.evidence import MINILM, Model, corpus
from nli_jax.base.folders import write_json
from nli_jax.base.statistics import auc, auc_interval
from nli_jax.data.files import read_lines
from nli_jax.data.logs import as_logs
from nli_jax.data.records import json_lines
from nli_jax.evidence.calibration import SHIPPED, Calibration, Example, read_calibration
from nli_jax.evidence.checker import AsShown, Checker
from nli_jax.evidence.fields import fields
from nli_jax.evidence.questions import questions_about
from nli_jax.evidence.signals import of_model, of_words
from nli_jax.evidence.statements import statements
from nli_jax.settings.repair import DEV_CLAIMS
from nli_jax.text.encoding import TextPair
from nli_jax.text.transforms import answers, negation, passages
from nli_jax.training.claims import read_claims

TASKS = "qa", "summary", "data2txt"
ONE_IN = 5
"""The model is asked about every unsupported sentence of dev, and this few of the others, which then weigh more."""
STIFFNESS = 0.3
THRESHOLD = 0.8
"""On all of dev, with words alone, the F1 of whole answers rises up to here and is nearly level beyond."""
WORDS_ALONE = Path(__file__).with_name("check_words_alone.json")


def ragtruth(data: Path, split: str) -> list[dict[str, Any]]:
    path = data / f"ragtruth/{split}.jsonl.gz"
    return [row for _, row in json_lines(path, read_lines(path))]


def made(premise: str, other: str) -> Iterator[tuple[TextPair, bool]]:
    """Quotations, and what rules make false of them. People seldom mark such plain faults, as generators make few."""
    if record := fields(premise, 0, len(premise)):
        others = {field.name: field.value for field in fields(other, 0, len(other)).values()}
        named = [(f.name, f.value) for f in record.values() if f.name and (others.get(f.name) or "") not in premise]
        named = [each for each in named if not {each[1], others[each[0]]} & {"yes", "no", "unknown"}]
        for name, value in random.Random(premise).sample(named, min(len(named), 1)):
            yield (premise, f"The {name} is {value}."), True
            yield (premise, f"The {name} is {others[name]}."), False
        flags = [(f.name, f.value == "yes") for f in record.values() if f.name and f.value in ("yes", "no")]
        for name, holds in random.Random(premise).sample(flags, min(len(flags), 1)):
            yield (premise, f"It has {name.lower()}."), holds
            yield (premise, f"It has no {name.lower()}."), not holds
        return
    quoted = list(islice(passages.sentence(premise), 6))
    negated = ((premise, each) for claim in quoted for each in islice(negation.negate(claim), 1))
    swapped = ((premise, each) for claim in quoted for each in islice(answers.swap(claim, premise), 1))
    withheld = ((each, claim) for claim in quoted for each in islice(answers.withhold(premise, claim), 1))
    yield from (((premise, claim), True) for claim in quoted[:2])
    yield from ((pair, False) for pair in (*islice(negated, 1), *islice(swapped, 2), *islice(withheld, 1)))


def fit(arguments: argparse.Namespace) -> None:
    """The weights with the model, and without."""
    logs, claims = as_logs(ragtruth(arguments.data, "dev")), []
    for log in logs:
        questions = {question.sentence: question for question in questions_about(log.texts, "check")}
        claims += [(questions[claim], bool(log.supports(span))) for span, claim in statements(log.answer) if claim]
    words = [Example([of_words(question, question.queries[0][0])], label) for question, label in claims]
    drawn = [at for at, (q, label) in enumerate(claims) if not label or zlib.crc32(q.sentence.encode()) % ONE_IN == 0]
    asked, premises = [claims[at] for at in drawn], list(dict.fromkeys(log.texts[0] for log in logs))
    for premise, other in zip(premises, premises[1:] + premises[:1], strict=True):
        asked += [(q, label) for pair, label in made(premise, other) for q in questions_about(pair, "check")[:1]]
    model, both = Model(arguments), []
    for (question, label), answer in zip(asked, model([q.queries[0] for q, _ in asked]), strict=True):
        if answer.any():
            signals, by_label = of_words(question, question.queries[0][0]), dict(zip(model.labels, answer, strict=True))
            signals |= of_model(signals, question.queries[0], by_label["entailment"], by_label["contradiction"])
            both.append(Example([signals], label, ONE_IN if label else 1))
    about = {"data": "RAGTruth, dev part", "answers": len(logs)}
    by_rules = {"model": arguments.model, "sentences": len(drawn), "made_by_rules": len(asked) - len(drawn)}
    _store(both, about | by_rules, arguments.calibration or SHIPPED)
    _store(words, about | {"model": None, "sentences": len(words)}, WORDS_ALONE)


def _store(examples: Sequence[Example], about: dict[str, Any], path: Path) -> None:
    start = Calibration(weights=dict.fromkeys(examples[0].claims[0], 0.0), threshold=THRESHOLD, fitted=about)
    write_json(path, start.refitted(examples, STIFFNESS).model_dump())
    print(f"{path}: {about}")


def sample(arguments: argparse.Namespace, task: str) -> list[dict[str, Any]]:
    rows = [row for row in ragtruth(arguments.data, arguments.split) if row["task"] == task]
    return random.Random(0).sample(rows, len(rows))[: arguments.answers]


def report(arguments: argparse.Namespace) -> None:
    """Sentences' AUC and whole answers' F1, on a seeded sample of each task's answers."""
    model = Model(arguments)
    for task in TASKS:
        rows = sample(arguments, task)
        for name, calibration in {"check": arguments.calibration, "words alone": WORDS_ALONE}.items():
            result = nli_jax.check(model, rows, calibration=calibration)
            each, whole = (result.summary["labels"][level] for level in ("sentences", "answers"))
            print(
                f"{task:9}{name:12} AUC {each['auc']:.3f} ({each['auc_ci95'][0]:.2f}-{each['auc_ci95'][1]:.2f}) on "
                f"{each['count']} sentences, {each['unsupported']} unsupported; F1 {whole['f1']:.3f} (precision "
                f"{whole['precision']:.2f}, recall {whole['recall']:.2f}; flag all {whole['f1_of_flagging_all']:.3f})"
                f" on {whole['count']} answers; {result.summary['errors']} not checked",
                flush=True,
            )


def others(arguments: argparse.Namespace) -> None:
    """AUC on the claims of docs/evidence.md, which no weight was fitted on."""
    model = Model(arguments)
    for name in ("wice", "qags"):
        pairs = corpus(arguments.data, name, False)
        truths = np.array([pair.label == "entailment" for pair in pairs])
        for method, path in {"check": arguments.calibration, "words alone": WORDS_ALONE}.items():
            scores = Checker(model, path and read_calibration(path))([pair.texts for pair in pairs])[:, 0]
            low, high = auc_interval(truths, scores, np.arange(len(pairs))) or (0, 1)
            print(f"{name:5}{method:12} AUC {auc(truths, scores):.3f} ({low:.2f}-{high:.2f}) on {len(pairs)} claims")


def alone(arguments: argparse.Namespace) -> None:
    """The model's own AUC, with no weights fitted for it, on the 400 claims of dev that a repair holds out."""
    claims, model = read_claims(as_logs(ragtruth(arguments.data, "dev")), None, (), DEV_CLAIMS).dev, Model(arguments)
    truths = np.array([claim.label == "entailment" for claim in claims])
    scores = AsShown(model)([claim.texts for claim in claims])[:, 0]
    low, high = auc_interval(truths, scores, np.arange(len(claims))) or (0, 1)
    print(f"{arguments.model}: AUC {auc(truths, scores):.3f} ({low:.2f}-{high:.2f})")


def speed(arguments: argparse.Namespace) -> None:
    """CPU-seconds for an answer, one to a call, once warm; beside `score` with evidence="select"."""
    model = nli_jax.load(arguments.model, precision=arguments.precision)
    rows = [row for task in TASKS for row in sample(arguments, task)]
    start = time.process_time()
    nli_jax.check(model, [], warm_up=True)
    print(f"warm-up {time.process_time() - start:.1f}")
    functions: dict[str, Any] = {"check": nli_jax.check, "select": partial(nli_jax.score, evidence="select")}
    for name, function in functions.items():
        start = time.process_time()
        for row in rows:
            function(model, [row])
        print(f"{name} {(time.process_time() - start) / len(rows):.2f} on {len(rows)} answers", flush=True)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (fit, report, others, alone, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--calibration", type=Path, help="to write or to read, in place of the shipped one")
    parser.add_argument("--precision", help="for speed")
    parser.add_argument("--split", default="test")
    parser.add_argument("--answers", type=int, help="of each task; by default all")
    parser.add_argument(
        "--cache", type=Path, default=Path("runs/evidence"), help="a folder that keeps the model's answers"
    )
    given = parser.parse_args()
    cases[given.case](given)
