"""Flags that several commands share, and the types of their values."""

import argparse
import math
import re
from collections.abc import Callable
from typing import Any

from nli_jax.errors import InputError
from nli_jax.text.labels import meanings_in

_LARGEST = 1e30
"""Well within float32, in which weights and rates are used."""


def count(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of one or more, not {text!r}")
    return int(text)


def whole(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to {2**32 - 1}, not {text!r}")
    return int(text)


def amount(text: str) -> float:
    return _number(text, lambda value: 0 <= value <= _LARGEST, f"a number of zero or more, up to {_LARGEST:g}")


def positive(text: str) -> float:
    return _number(text, lambda value: 0 < value <= _LARGEST, f"a number above zero, up to {_LARGEST:g}")


def fraction(text: str) -> float:
    return _number(text, lambda value: 0 <= value <= 1, "a fraction from 0 to 1, such as 0.05 for 5%")


def bound(text: str) -> float:
    return _number(text, lambda value: value > 0, "a number above zero, or inf for no bound")


def _number(text: str, allowed: Callable[[float], bool], expected: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not allowed(value):
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
    return value


def rates(text: str) -> list[tuple[str, float]]:
    """Of `RULE=RATE,...`."""
    entries = [entry.partition("=") for entry in text.split(",")]
    if not all(equals for _, equals, _ in entries):
        raise argparse.ArgumentTypeError(f"expected RULE=RATE, between commas, not {text!r}")
    return [(name.strip().lower(), fraction(rate)) for name, _, rate in entries]


def binding(text: str) -> list[tuple[str, str]]:
    """Of `VARIABLE=COLUMN,...`."""
    entries = [tuple(map(str.strip, entry.split("=", 1))) for entry in re.split(r",(?=\s*\w+\s*=)", text)]
    if not all(len(entry) == 2 and entry[0].isidentifier() and entry[1] for entry in entries):
        raise argparse.ArgumentTypeError(f"expected VARIABLE=COLUMN, as in N=hypothesis_neg, not {text!r}")
    return [(variable.upper(), column) for variable, column in entries]


def names(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def label_map(text: str) -> dict[str, str]:
    try:
        return meanings_in(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


FLAGS: dict[str, dict[str, Any]] = {
    "--model": {"help": "a name on the Hugging Face hub, a transformers folder, a run folder, an export or a URL"},
    "--consistent": {"action": "store_true", "help": "label each pair together with its reverse, within the rules"},
    "--decoding": {"choices": ("joint", "longer"), "help": "for --consistent: longer asks most pairs only one way"},
    "--lm": {"help": "the judge of fluency: a GPT-2 model or a run folder (default: the model's own, or distilgpt2)"},
    "--tnorm": {"choices": ("godel", "product", "lukasiewicz"), "default": "godel", "help": "for the losses"},
    "--seed": {"type": whole, "default": 0, "metavar": "N", "help": "the random seed (default: 0)"},
    "--data": {
        "metavar": "FILE",
        "help": "pairs as CSV, TSV, JSON, Parquet or Excel; or tfds:snli/test, synthetic:test",
    },
    "--rules": {"help": "built-in names such as R2,R5, extended or claims, or a rule file (default: R1 to R5)"},
    "--transforms": {"metavar": "FILE", "help": "a Python file, whose functions the rules may call; it is run"},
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
