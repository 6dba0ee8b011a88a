"""Flags that several commands share, and the types of their values."""

import argparse
import contextlib
import math
from typing import Any


def count(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of one or more, not {text!r}")
    return int(text)


def whole(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to {2**32 - 1}, not {text!r}")
    return int(text)


def amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of zero or more, not {text!r}")


def positive(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number above zero, not {text!r}")


def names(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def label_map(text: str) -> dict[str, str]:
    entries = [entry.rpartition("=") for entry in text.split(",") if entry.strip()]
    if not all(equals for _, equals, _ in entries):
        raise argparse.ArgumentTypeError(f"expected SPELLING=LABEL, between commas, not {text!r}")
    return {spelling.strip(): label.strip() for spelling, _, label in entries}


FLAGS: dict[str, dict[str, Any]] = {
    "--model": {"help": "a name on the Hugging Face hub, a transformers folder, a run folder, an export or a URL"},
    "--consistent": {"action": "store_true", "help": "label each pair together with its reverse, within the rules"},
    "--lm": {"help": "the judge of fluency: a GPT-2 model or a run folder (default: the model's own, or distilgpt2)"},
    "--tnorm": {"choices": ("godel", "product", "lukasiewicz"), "default": "godel", "help": "for the losses"},
    "--seed": {"type": whole, "default": 0, "metavar": "N", "help": "the random seed (default: 0)"},
    "--data": {
        "metavar": "FILE",
        "help": "pairs as CSV, TSV, JSON, Parquet or Excel; or tfds:snli/test, synthetic:test",
    },
    "--rules": {"help": "built-in names such as R2,R5 or extended, or a rule file (default: R1 to R5)"},
    "--json": {"action": "store_true", "help": "print the result as JSON"},
    "--overwrite": {"action": "store_true", "help": "replace earlier results in --out"},
}


DEFAULT_DATA = {
    "default": "builtin:model-labelled",
    "help": f"{FLAGS['--data']['help']} (default: %(default)s, about 200 everyday pairs)",
}


def add_shared(parser: Any, *flags: str, **options: Any) -> None:
    for flag in flags:
        parser.add_argument(flag, **FLAGS[flag] | options)
