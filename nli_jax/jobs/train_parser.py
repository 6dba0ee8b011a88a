"""Training a stanza parser, for where stanza's English model cannot be downloaded."""

from typing import Any

from nli_jax.base.folders import write_json
from nli_jax.base.record import Recorded
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.errors import InputError
from nli_jax.jobs.inputs import described
from nli_jax.jobs.output import out_folder
from nli_jax.settings.base import job
from nli_jax.settings.studies import ParserSettings
from nli_jax.text.parser_training import PARSER_FILES
from nli_jax.training.parser_run import PARSER_RESULTS, run_parser

FORMAT_VERSION = 2
"""Of parser.json. Version 1 states no version, and has no settings."""


@job
def train_parser(train: Pairs, test: Pairs, *, settings: ParserSettings) -> dict[str, Any]:
    """Trains a tagger and a parser on the trees of `train`, and gives their `bracket_f1` on those of `test`.

    For example `train_parser("snli_dev.jsonl", "snli_test.jsonl", out="runs/parser")`.
    """
    pairs = as_pairs(train, settings), as_pairs(test, settings)
    with out_folder(settings, [*PARSER_FILES, PARSER_RESULTS], [train, test]) as staging:
        if not staging:
            raise InputError("`out` is required")
        results = run_parser(*pairs, settings.vectors, staging, settings.size, settings.epochs)
        results |= Recorded(settings=described(settings, train=train, test=test)).record(FORMAT_VERSION)
        write_json(staging / PARSER_RESULTS, results)
    return results
