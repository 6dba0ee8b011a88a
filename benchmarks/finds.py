"""python -m benchmarks.finds: how many of an attack's adversarial examples are worth showing, beside another release's.

`run` attacks the same pairs with each source tree, under default flags, and stops each after the same CPU time. `sheet`
shuffles a sample of all the examples into one file, which says neither where each came from nor what kind of edit made
it. A judge writes labels.txt, by the criterion at the top of that file. `score` then joins the labels to the key.
`first` times the wait for a first example.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from nli_jax.base.folders import write_json, write_text
from nli_jax.base.formatting import table
from nli_jax.base.statistics import clustered_wilson
from nli_jax.data.files import read_lines
from nli_jax.data.sources import is_named
from nli_jax.report.finds import prediction_of
from nli_jax.report.marks import changed

CRITERION = """\
For each case, write a line in labels.txt: its number, then 0, 1 or 2. Changes are marked [-removed-]{+added+}.

0  Not fluent. An edit makes its sentence ungrammatical, senseless or at odds with itself. Faults that the sentence had
   before the edit do not count.
1  Fluent, but not worth showing. Nobody would have cause to write the edited sentence; or the answers are so near a tie
   that they tell much the same story; or each answer can be defended, on one ordinary reading of the texts.
2  Fluent and worth showing. The text could occur, and a reader agrees that the answers cannot all be right.
"""
_STOPPING = """
import runpy, signal, sys
signal.signal(signal.SIGPROF, signal.default_int_handler)
signal.setitimer(signal.ITIMER_PROF, float(sys.argv.pop(1)))
runpy.run_module("nli_jax", run_name="__main__")
"""
"""The command, interrupted as by Ctrl-C once it has used that many CPU seconds."""
_MARKS = {"kept": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}


def run(arguments: argparse.Namespace) -> None:
    for name, source in (argument.split("=", 1) for argument in arguments.data):
        (folder := arguments.folder.resolve() / name).mkdir(parents=True, exist_ok=True)
        if not is_named(source):
            lines = Random(0).sample(list(read_lines(source)), arguments.pairs)
            write_text(Path(source := str(folder / "pairs.jsonl")), "".join(lines))
        for release, tree in (argument.split("=", 1) for argument in arguments.trees):
            flags = ["--model", arguments.model, "--lm", arguments.lm, "--data", source, "--out", folder / release]
            command = [sys.executable, "-c", _STOPPING, str(arguments.seconds), "attack", *flags]
            before = _cpu_seconds()
            subprocess.run(command, cwd=tree, env=os.environ | {"PYTHONPATH": "."}, stdout=subprocess.DEVNULL)
            write_json(folder / release / "time.json", {"cpu_seconds": _cpu_seconds() - before})


def sheet(arguments: argparse.Namespace) -> None:
    rng, cases = Random(0), []
    for attack in _attacks(arguments.folder):
        examples = _examples(arguments.folder / attack)
        cases += [(attack, example) for example in rng.sample(examples, min(arguments.finds, len(examples)))]
    rng.shuffle(cases)
    shown = (_case(number, example) for number, (_, example) in enumerate(cases))
    write_text(arguments.folder / "sheet.txt", "\n".join([CRITERION, *shown]))
    write_json(arguments.folder / "key.json", [attack for attack, _ in cases])


def score(arguments: argparse.Namespace) -> None:
    key = json.loads((arguments.folder / "key.json").read_text())
    lines = (line.split() for line in read_lines(arguments.folder / "labels.txt"))
    labels = {int(number): int(label) for number, label in lines}
    by_attack = defaultdict(list)
    for number, attack in enumerate(key):
        by_attack[attack].append(labels[number])
    rows = [["", "CPU minutes", "examples", "judged", "fluent", "worth showing", "good examples a minute"]]
    for attack, of_attack in sorted(by_attack.items()):
        minutes = json.loads((arguments.folder / attack / "time.json").read_text())["cpu_seconds"] / 60
        examples, (fluent, good) = (
            len(_examples(arguments.folder / attack)),
            (np.array(of_attack) >= least for least in (1, 2)),
        )
        shares = _share(fluent), _share(good), f"{examples * good.mean() / minutes:.1f}"
        rows.append([attack, f"{minutes:.1f}", str(examples), str(len(of_attack)), *shares])
    print(table(rows))


def first(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--model", arguments.model, "--data", arguments.data, "--out", folder]
        start, so_far = time.perf_counter(), Path(folder, "violations.partial.jsonl")
        with subprocess.Popen([sys.executable, "-m", "nli_jax", "attack", *flags]) as process:
            while process.poll() is None and not so_far.exists():
                time.sleep(0.05)
            seconds, has_example = time.perf_counter() - start, so_far.exists()
            process.send_signal(signal.SIGKILL)
    print(f"{'The first' if has_example else 'No'} example after {seconds:.1f} s, and {_cpu_seconds():.1f} CPU-seconds")


def _cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def _attacks(folder: Path) -> list[str]:
    return sorted(file.parent.relative_to(folder).as_posix() for file in folder.glob("*/*/violations.jsonl"))


def _examples(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / "violations.jsonl").read_text().splitlines()]


def _case(number: int, example: dict[str, Any]) -> str:
    """The marks come from comparing the texts, so they do not show how a release cuts its edits."""
    lines, letters = [f"#{number}"], {text: letter for letter, text in zip("ABC", example["sentences"], strict=False)}
    for letter, old, new in zip("ABC", example["seed_sentences"], example["sentences"], strict=False):
        lines.append(f"{letter}: " + "".join(_MARKS[run.kind].format(run.text) for run in changed(old, new)))
    predictions = [(row, prediction_of(row)[0]) for row in example["probabilities"]]
    described = (
        f"{letters[row['premise']]}>{letters[row['hypothesis']]} {label} {row[label]:.2f}" for row, label in predictions
    )
    return "\n".join([*lines, "; ".join(described)])


def _share(marks: np.ndarray) -> str:
    low, high = clustered_wilson(marks.astype(float), np.ones(len(marks))) or (0, 1)
    return f"{marks.mean():.0%} ({low:.0%}–{high:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(required=True)
    subparsers = {action: actions.add_parser(action.__name__) for action in (run, sheet, score, first)}
    for action, subparser in subparsers.items():
        subparser.set_defaults(action=action)
        if action is not first:
            subparser.add_argument("folder", type=Path)
        if action in (run, first):
            subparser.add_argument("--model", default="cross-encoder/nli-MiniLM2-L6-H768")
    add = subparsers[run].add_argument
    add("--lm", default="distilbert/distilgpt2")
    add("--data", nargs="+", required=True, metavar="NAME=FILE", help="JSON Lines, or builtin:model-labelled")
    add("--trees", nargs="+", default=["new=."], metavar="NAME=FOLDER", help="checkouts of nli-jax")
    add("--pairs", type=int, default=200, help="drawn at random from each file")
    add("--seconds", type=float, default=240, help="of CPU time, for each attack")
    subparsers[sheet].add_argument("--finds", type=int, default=50, help="drawn at random from each attack")
    subparsers[first].add_argument("--data", default="builtin:model-labelled")
    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
