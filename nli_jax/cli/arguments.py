"""Every command's flags. Nothing heavy is imported here, so `--help` answers at once."""

import argparse
import logging
import math
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from nli_jax.cli import align_arguments
from nli_jax.cli.flags import (
    DEFAULT_DATA,
    FLAGS,
    add_shared,
    amount,
    binding,
    bound,
    count,
    fraction,
    names,
    positive,
    rates,
    whole,
)
from nli_jax.cli.model_flags import add_model_options, add_stored_options
from nli_jax.cli.parser import GIVEN, OVERRIDDEN, Keyed, Parser
from nli_jax.cli.reading_flags import add_reading

log = logging.getLogger(__name__)

_OVERRIDE = "--config."


def _add_sets(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("further columns, and groups of sentences").add_argument
    bind = "the rules' variable N takes this column's text; repeat the flag, or use commas"
    add("--bind", action=Keyed, type=binding, default={}, metavar="N=COLUMN", help=bind)
    add("--group-column", metavar="NAME", help="it lists a group's sentences, or names the group of the row's one")
    add("--sentence-column", metavar="NAME", help="that one sentence (default: sentence, text, phrase or answer)")


def _run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a config file, or a name such as quickstart")
    parser.add_argument("--workdir", type=Path, metavar="DIR", help="the run folder (default: runs/CONFIG)")
    parser.add_argument("--seed", type=whole, metavar="N", help="the same as --config.seed=N")
    parser.add_argument("--limit", type=count, metavar="N", help="the same as --config.data.limit=N")
    add_shared(parser, "--json")
    hosts = parser.add_argument_group("several hosts", "Run the same command on each; they must share --workdir.")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="process 0's address, or auto on TPUs and Slurm")
    hosts.add_argument("--processes", type=count, metavar="N")
    hosts.add_argument("--process-id", type=whole, metavar="I", help="from 0")


def _study(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "study",
        metavar="STUDY",
        help="accuracy, violations, transfer, weights, examples, rule_sets, tnorms, edits, transformer, methods; "
        "or a file",
    )
    add("--rows", action="append", default=[], metavar="LABEL", help="only the rows with this label; may be repeated")
    add("--preset", required=True, help="paper, authors, cpu or synthetic")
    add("--workdir", type=Path, metavar="DIR", help="studies that share it share their runs (default: runs/PRESET)")
    add(
        "--seeds",
        type=lambda text: [whole(n) for n in text.split(",")],
        default="0",
        metavar="A,B",
        help="(default: 0)",
    )


def _train_parser(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--train", metavar="FILE", required=True, help="pairs with trees")
    add("--test", metavar="FILE", required=True, help="other pairs with trees, for the bracket F1")
    add("--out", type=Path, metavar="DIR", required=True, help="the folder, which then works as --parser")
    add("--vectors", default="", metavar="FILE", help="GloVe's text format, or a name (default: random vectors)")
    add("--size", type=count, default=128, metavar="N", help="hidden units (default: %(default)s)")
    add("--epochs", type=count, default=3, metavar="N", help="(default: %(default)s)")
    add_shared(parser, "--overwrite", "--json")
    add_reading(parser)


def _score(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "--model", "--data", required=True)
    add_shared(
        parser, "--rules", help="score whole substitution sets against these rules: names such as R2,R5, or a file"
    )
    add_shared(parser, "--transforms", "--tnorm", "--consistent", "--decoding")
    _add_sets(parser)
    add_model_options(parser)
    add_reading(parser)
    add_shared(parser, "--json", help="changes nothing: the output is always JSON Lines")


def _audit(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    add_shared(source, "--model")
    source.add_argument("--predictions", metavar="FILE", help="saved probabilities, as `nli-jax score` writes them")
    add_shared(parser, "--data", **DEFAULT_DATA)
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write audit.json and report.html here")
    gate = parser.add_argument_group("gates", "Exit with status 1:").add_argument
    gate(
        "--fail-above",
        action=Keyed,
        type=rates,
        default={},
        metavar="RULE=RATE",
        help="if a rule's rate is above this fraction, or it has no cases; repeat the flag, or use commas",
    )
    gate("--min-accuracy", type=fraction, metavar="A", help="if accuracy is below this fraction")
    gate("--baseline", metavar="FILE", help="if accuracy or a rate is worse than in this audit.json, beyond chance")
    add_shared(parser, "--rules", "--transforms", "--consistent", "--decoding", "--overwrite", "--json")
    _add_sets(parser)
    add_model_options(parser)
    add_reading(parser, labels=True)


def _compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    each: dict[str, Any] = {"action": "append", "dest": "models", "default": []}
    add_shared(parser, "--model", **each, metavar="MODEL", help=f"{FLAGS['--model']['help']}; give one for each")
    add("--predictions", **each, type=Path, metavar="FILE", help="saved probabilities, in place of any of the models")
    add_shared(parser, "--data", **DEFAULT_DATA)
    add("--out", type=Path, metavar="DIR", help="also write comparison.json and report.html here")
    add_shared(parser, "--rules", "--transforms", "--consistent", "--decoding", "--overwrite", "--json")
    _add_sets(parser)
    add_model_options(parser)
    add_reading(parser, labels=True)


def _pairs(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "--data", **DEFAULT_DATA)
    add_shared(parser, "--rules", "--transforms")
    _add_sets(parser)
    add_reading(parser)


def _attack(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "--model", required=True)
    source = parser.add_mutually_exclusive_group()
    add_shared(source, "--data", **DEFAULT_DATA)
    source.add_argument("--sample", type=count, metavar="N", help="sample N seed pairs from the language model")
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", required=True, help="where to write violations.jsonl and the report")
    add("--budget", type=count, metavar="N", help="the most pairs to put to the model in all (default: 200 a seed)")
    add("--max-seeds", type=count, metavar="N", help="stop taking seeds once N of them break no rule")
    add_shared(parser, "--lm")
    add("--max-ratio", type=bound, metavar="X", help="the most an edit may multiply perplexity by (default: 2.5)")
    add("--max-perplexity", type=bound, default=math.inf, metavar="X", help="an absolute bound as well")
    surprise = "the most nats by which an edit may make its span and the next two words less likely (default: 4)"
    add("--max-surprise", type=bound, metavar="X", help=surprise)
    add(
        "--min-confidence", type=fraction, metavar="P", help="the least probability of a find's answers (default: 0.65)"
    )
    kinds = (
        "fill,phrase,negation,quantifier,number,date,name,antonym,hypernym (the default with a GPT-2 as --lm); or the "
        "paper's word,remove,insert, which need no download and make the three defaults above 1.25, inf and 0; "
        "or aligned"
    )
    add("--edits", type=names, metavar="KINDS", help=kinds)
    add("--mlm", help="the BERT or RoBERTa that proposes words (default: FacebookAI/roberta-base)")
    add("--no-minimise", action="store_true", help="spend no queries on undoing the edits that a find does not need")
    add("--strategy", choices=("beam", "gradient", "random"), default="beam", help="(default: %(default)s)")
    add("--corpus", metavar="FILE", help="pairs whose trees give the subtrees for --edits insert (default: the data)")
    add("--parser", default="auto", help="for seeds without trees: auto, stanza, none, or a folder of stanza's models")
    add_shared(parser, "--rules", "--transforms", "--consistent", "--decoding", "--seed", "--overwrite", "--json")
    add_model_options(parser, precision="auto")
    add_reading(parser)


def _repair(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "--model", required=True)
    add = parser.add_argument
    add(
        "--train",
        metavar="FILE",
        required=True,
        nargs="+",
        action="extend",
        help="pairs, in one file or several; without a label, the model's own answer is the target",
    )
    add("--dev", metavar="FILE", required=True, help="other pairs, on which the checkpoint is chosen")
    add("--test", metavar="FILE", help="yet other pairs, for the final table (default: --dev)")
    add("--out", type=Path, metavar="DIR", required=True, help="where to write the model and the report")
    add_shared(parser, "--rules", help="built-in names or a rule file (default: R2,R3,R4; for two classes, R1)")
    add(
        "--method",
        choices=("teach", "penalty"),
        help="teach also gives derived pairs targets that obey the rules (default: penalty)",
    )
    add("--weight", type=amount, default=1.0, metavar="λ", help="of the rules on the pairs, both ways (default: 1)")
    add("--search-weight", type=amount, default=0.0, metavar="λ", help="of the rules on searched sets (default: 0)")
    add(
        "--search",
        choices=("random", "beam", "chains"),
        default="random",
        help="single edits (the default), an attack's beam, or chains as for R5",
    )
    add("--freeze", type=whole, metavar="N", help="how many of the lowest layers stay as they are (default: half)")
    add("--steps", type=count, metavar="N", help="(default: three epochs, and at most 800; with teach, 2,000)")
    add("--batch-size", type=count, default=16, metavar="N", help="(default: %(default)s)")
    add("--learning-rate", type=positive, metavar="X", help="the peak (default: 5e-5; for word-level models, 3e-4)")
    add("--max-accuracy-drop", type=fraction, default=0.005, metavar="X", help="on dev, as a fraction (default: 0.005)")
    add("--dev-pairs", type=count, default=2000, metavar="N", help="the most dev pairs to use (default: %(default)s)")
    add("--keep", choices=("best", "last"), default="best", help="which checkpoint; last is for controls")
    add_shared(parser, "--transforms", "--tnorm", "--lm", "--seed", "--overwrite", "--json")
    add_stored_options(parser, precision="auto")
    add_reading(parser, labels=True)


def _select(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "--model", "--data", required=True)
    parser.add_argument("-k", type=count, required=True, help="how many pairs; the set has twice as many rows")
    parser.add_argument("--out", type=Path, metavar="FILE", required=True, help="a .jsonl file")
    parser.add_argument("--labels", metavar="FILE", help="a pair file with corrected labels for reversed pairs")
    add_shared(parser, "--rules", help="rules of one or two variables: names, or a file (default: R1 to R4)")
    add_shared(parser, "--transforms", "--overwrite", "--json")
    add_model_options(parser)
    add_reading(parser, labels=True)


def _rules(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", nargs="?", metavar="RULES", help=FLAGS["--rules"]["help"])
    add_shared(parser, "--transforms", "--json")


def _export(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, "--model", required=True, help="a run folder, an export or a transformer")
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="the folder to write")
    parser.add_argument(
        "--format",
        choices=("safetensors", "stablehlo", "onnx"),
        help="write only this one; stablehlo is for word-level models, and onnx for transformers",
    )
    add_shared(parser, "--overwrite")
    add_stored_options(parser)


_COMMANDS = {
    "run": (
        _run,
        "Train and regularise a model as a config says; --config.KEY=VALUE overrides a key. Run it again to resume.",
        "quickstart --workdir runs/strong --config.search.weight=0.5",
    ),
    "score": (
        _score,
        "Print the probabilities of each pair, or the losses of each substitution set, as JSON Lines.",
        "--model runs/quickstart --data synthetic:test --limit 3",
    ),
    "audit": (
        _audit,
        "Count how often a model breaks each rule on your pairs. Labels are optional.",
        "--model runs/quickstart --data synthetic:test --fail-above R2=0.2",
    ),
    "compare": (
        _compare,
        "Audit two or more models on the same pairs: their differences, with intervals, and where they disagree.",
        "--model runs/quickstart --model runs/repaired --data synthetic:test",
    ),
    "pairs": (
        _pairs,
        "Print the pairs that an audit needs, so that they can be scored elsewhere for audit --predictions.",
        "--data synthetic:test --rules R2,R3,R4 --limit 3",
    ),
    "attack": (
        _attack,
        "Search for fluent edits of your pairs on which a model breaks a rule.",
        "--model runs/quickstart --data synthetic:test --max-seeds 20 --out runs/finds",
    ),
    "repair": (
        _repair,
        "Fine-tune a model to break fewer rules, within a floor on its accuracy. Run it again to resume.",
        "--model runs/quickstart --train synthetic:train --dev synthetic:dev --steps 20 --out runs/repaired",
    ),
    "align": (
        align_arguments.add_actions,
        "Show which phrases of two sentences correspond; train and evaluate aligners.",
        'predict "A man is riding his bicycle." "A person rides a bike."',
    ),
    "select": (
        _select,
        "Make an adversarial set: the pairs on which a model is most inconsistent, in both directions.",
        "--model runs/quickstart --data synthetic:test -k 100 --out runs/hardest.jsonl",
    ),
    "rules": (
        _rules,
        "Explain a rule set: what it means, whether it can hold, and which rules follow from others.",
        "extended",
    ),
    "study": (
        _study,
        "Run a sweep and write its table and plots; --config.KEY=VALUE goes to every run. Finished runs are skipped.",
        "weights --preset synthetic --seeds 0,1",
    ),
    "train-parser": (
        _train_parser,
        "Train a stanza tagger and parser on a file's trees, for where stanza's English model cannot be downloaded.",
        "--train synthetic:dev --test synthetic:test --out runs/parser",
    ),
    "export": (
        _export,
        "Write a model as safetensors, which load as --model, and as StableHLO or ONNX, which run without nli-jax.",
        "--model runs/quickstart --out runs/exported",
    ),
}


def make_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The whole, and each command's own."""
    description = "Find where a natural language inference model breaks logic, and train it to stop."
    parser = Parser(prog="nli-jax", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"nli-jax {metadata.version('nli-jax')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_flags, summary, example) in _COMMANDS.items():
        epilog = f"example: nli-jax {name} {example}"
        add_flags(commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False))
    return parser, dict(commands.choices)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser, commands = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    vars(arguments).pop(GIVEN, None)
    arguments.overrides = {}
    for word in rest:
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if arguments.command not in ("run", "study") or not word.startswith(_OVERRIDE):
            commands[arguments.command].error(f"unrecognised argument {word}")
        if not equals:
            commands[arguments.command].error(f"write an override as {word}=VALUE")
        if arguments.overrides.get(key, value) != value:
            log.warning(OVERRIDDEN, _OVERRIDE + key, value)
        arguments.overrides[key] = value
    if vars(arguments).get("decoding") and not arguments.consistent:
        commands[arguments.command].error("--decoding is for --consistent")
    manual = arguments.command == "run" and arguments.coordinator not in (None, "auto")
    if manual and arguments.process_id not in range(arguments.processes or 0):
        commands["run"].error("--coordinator needs --processes N, and a --process-id below N")
    if arguments.command == "run" and arguments.processes and not manual:
        commands["run"].error("--processes needs --coordinator HOST:PORT")
    return arguments
