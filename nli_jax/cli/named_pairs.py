"""The pairs that a command's flags name."""

from argparse import Namespace

from nli_jax.data.layout import Layout
from nli_jax.data.pairs import Pair
from nli_jax.data.sources import read_source


def layout(arguments: Namespace) -> Layout:
    """A command without the flags for labels reads none."""
    return Layout.of(vars(arguments))


def named_pairs(arguments: Namespace, source: str) -> list[Pair]:
    return read_source(source, arguments.limit, layout(arguments))
