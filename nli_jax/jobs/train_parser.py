"""Training a stanza parser, for where stanza's English model cannot be downloaded."""

from typing import Any

from nli_jax.base.folders import write_json
from nli_jax.base.record import Recorded
from nli_jax.data.in_memory import Pairs, as_pairs
from nli_jax.errors import InputError
from nli_jax.jobs.inputs import settings_record
from nli_jax.jobs.output import out_folder
from nli_jax.settings.base import job
from nli_jax.settings.studies import ParserSettings
from nli_jax.text.parser_training import PARSER_FILES
from nli_jax.training.parser_run import PARSER_RESULTS, run_parser

FORMAT_VERSION = 2
"""The version of parser.json. Version 1 states no version, and has no settings."""


@job
def train_parser(train: Pairs, test: Pairs, *, settings: ParserSettings) -> dict[str, Any]:
    """Trains a stanza tagger and constituency parser, for the paper's subtree edits.

    For example, `train_parser("snli_dev.jsonl", "snli_test.jsonl", out="runs/parser")`.

    Args:
        train: pairs with parse trees.
        test: other pairs with parse trees.

    Returns:
        A dict with the `bracket_f1` on `test`, and the numbers of trees.
    """
    pairs = as_pairs(train, settings), as_pairs(test, settings)
    with out_folder(settings, [*PARSER_FILES, PARSER_RESULTS], [train, test]) as staging:
        if not staging:
            raise InputError("`out` is required")
        results = run_parser(*pairs, settings.vectors, staging, settings.size, settings.epochs)
        results |= Recorded(settings=settings_record(settings, train=train, test=test)).record(FORMAT_VERSION)
        write_json(staging / PARSER_RESULTS, results)
    return results
