"""The flags that say how to read a file of pairs."""

import argparse

from nli_jax.cli.flags import count
from nli_jax.data.layout import OPTIONS, QUOTINGS

_VALUES = {"quoting": "|".join(QUOTINGS), "label_order": "A,B,C", "label_map": "A=B,..."}


def add_reading(parser: argparse.ArgumentParser, labels: bool = False) -> None:
    """For every command that reads pairs."""
    add = parser.add_argument_group("reading files of pairs").add_argument
    add("--limit", type=count, metavar="N", help="read only the first N pairs")
    for option, meaning in OPTIONS.items():
        if labels or not option.startswith("label_"):
            add(f"--{option.replace('_', '-')}", metavar=_VALUES.get(option, "NAME"), help=meaning)
