"""The flags that say how to read a file of pairs."""

import argparse

from nli_jax.cli.flags import count, label_map, names


def add_reading(parser: argparse.ArgumentParser, labels: bool = False) -> None:
    """For every command that reads pairs."""
    add = parser.add_argument_group("reading files of pairs").add_argument
    add("--limit", type=count, metavar="N", help="read only the first N pairs")
    for role in ("premise", "hypothesis", *["label"] * labels):
        add(f"--{role}-column", metavar="NAME", help=f"if the {role}'s column has no usual name")
    add("--sheet", metavar="NAME", help="if a workbook has pairs on several")
    if labels:
        usual = "entailment,neutral,contradiction"
        add("--label-order", type=names, metavar="A,B,C", help=f"what the labels 0, 1 and 2 mean (default: {usual})")
        add("--label-map", type=label_map, metavar="A=B,...", help="other spellings, as in agree=entailment,skip=-")
