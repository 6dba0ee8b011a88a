"""The flags of `nli-jax align` and its actions."""

import argparse
from pathlib import Path
from typing import Any

from nli_jax.cli.flags import add_shared, count
from nli_jax.cli.reading_flags import add_reading

PRESETS = ("default", "plain", "vectors", "manli", "stanford", "contextual")
HEURISTICS = (
    "intersection",
    "union",
    "grow",
    "grow-diag",
    "grow-diag-final",
    "grow-diag-final-and",
    "forward",
    "reverse",
)
_GOLD = "gold alignments: MSR's or MultiMWA's format, JSON, or lines of PREMISE ||| HYPOTHESIS ||| i-j"


def add_actions(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, (add_flags, summary, example) in _ACTIONS.items():
        epilog = f"example: nli-jax align {name} {example}"
        action = actions.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        add_flags(action)
        action.add_argument("--wordnet", metavar="DIR", help="its dict folder (default: WNSEARCHDIR, or the system's)")
        action.add_argument("--vectors", metavar="FILE", help="in GloVe's text format, for aligners that need them")
        action.add_argument("--encoder", metavar="MODEL", help="for `contextual`: a BERT or RoBERTa, by name or folder")
        add_shared(action, "--seed")


def _aligner(parser: argparse.ArgumentParser, group: Any = None) -> None:
    text = "default, plain, contextual, bag-of-words, identical, eflomal, or a file from `align train`"
    (group or parser).add_argument("--aligner", help=text)
    add = parser.add_argument_group("for --aligner eflomal").add_argument
    add("--symmetrise", choices=HEURISTICS, default="intersection", metavar="HOW", help=", ".join(HEURISTICS))
    add("--bitext", metavar="FILE", help="an alignment file whose sentences, without their links, it also learns from")
    add("--no-lexicon", action="store_true", help="do not teach it that each word translates as itself")
    add_shared(parser, "--json")


def _max_phrase(parser: argparse.ArgumentParser) -> None:
    text = "the most tokens in a phrase (default: 3, or 6 for `contextual`)"
    parser.add_argument("--max-phrase", type=count, metavar="N", help=text)


def _train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="FILE", nargs="+", action="extend", required=True, help=_GOLD)
    parser.add_argument("--out", type=Path, metavar="FILE", required=True, help="the JSON file of weights")
    parser.add_argument("--preset", choices=PRESETS, default="default", help="the features and how they are learnt")
    _max_phrase(parser)
    add_shared(parser, "--overwrite")


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sentences", nargs="*", metavar="SENTENCE", help="a premise and a hypothesis")
    source = parser.add_mutually_exclusive_group()
    add_shared(source, "--data")
    source.add_argument("--tokenised", metavar="FILE", help="an alignment file, whose tokens are kept as they are")
    parser.add_argument("--format", choices=("text", "pharaoh", "json", "msr"), default="text")
    add_reading(parser)
    _aligner(parser)


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="FILE", required=True, help=_GOLD)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--predictions", metavar="FILE", help="any aligner's output for those pairs; i-j lines will do")
    source.add_argument("--cross-validate", choices=PRESETS, metavar="PRESET", help="train and test a preset on --data")
    _aligner(parser, source)
    parser.add_argument("--hypothesis-first", action="store_true", help="in the predicted i-j, i is the hypothesis's")
    parser.add_argument("--with-possible", action="store_true", help="count possible links too, on both sides")
    parser.add_argument("--breakdown", action="store_true", help="add the recall of identical words, others and groups")
    parser.add_argument("--folds", type=count, default=5, metavar="K", help="(default: %(default)s)")
    _max_phrase(parser)


def _rte(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dev", metavar="FILE", required=True, help="labelled pairs, on which the threshold is tuned")
    parser.add_argument("--test", metavar="FILE", required=True, help="other labelled pairs")
    add_reading(parser, labels=True)
    _aligner(parser)


_ACTIONS = {
    "predict": (_predict, "Align two sentences, or a file of pairs.", '"A dog runs." "An animal is running."'),
    "train": (_train, "Learn an aligner's weights from gold alignments.", "--data dev.align.txt --out weights.json"),
    "evaluate": (_evaluate, "Score an aligner against gold alignments.", "--data test.align.txt --aligner identical"),
    "rte": (_rte, "Predict entailment from the alignment's score.", "--dev synthetic:dev --test synthetic:test"),
}
