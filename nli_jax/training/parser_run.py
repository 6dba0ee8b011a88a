"""Training a stanza parser on one file's trees, and scoring it on another's."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nli_jax.base.folders import write_json
from nli_jax.data.glove import vector_file
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.data.vectors import read_vectors
from nli_jax.errors import InputError
from nli_jax.text.parser import Parser, require_stanza
from nli_jax.text.parser_training import bracket_f1, train_parser
from nli_jax.text.vocabulary import common_words, count_tokens

log = logging.getLogger(__name__)

PARSER_RESULTS = "parser.json"
MIN_TREES = 20
_FIRST_WORDS = 100_000
_RANDOM_DIMENSIONS = 32


def run_parser(
    train: Sequence[Pair], test: Sequence[Pair], vectors: str, folder: Path, size: int, epochs: int
) -> dict[str, Any]:
    """Trains a parser, and returns its bracket F1, with its own tags, on the test sentences not trained on."""
    require_stanza()
    seen = {text: sentence for text, sentence in sentences_of(train).items() if sentence.tree}
    unseen = [sentence for text, sentence in sentences_of(test).items() if sentence.tree and text not in seen]
    if len(seen) < MIN_TREES or not unseen:
        raise InputError(
            f"a parser needs {MIN_TREES} trees to train on and others to test on; these files have {len(seen)} and "
            f"{len(unseen)}. Trees go in the columns sentence1_parse and sentence2_parse"
        )
    counts = count_tokens(seen)
    if vectors:
        words, table = read_vectors(vector_file(vectors, ""), counts, _FIRST_WORDS)
    else:
        words = common_words(counts)
        table = np.random.default_rng(0).standard_normal((len(words), _RANDOM_DIMENSIONS))
    train_parser(list(seen.values()), words, table, folder, size, epochs)

    parsed = Parser(folder).parse([sentence.text for sentence in unseen])
    results = {
        "train_trees": len(seen),
        "test_trees": len(unseen),
        "bracket_f1": bracket_f1(zip(unseen, parsed, strict=True)),
    }
    log.info("the parser's bracket F1 is %.1f%% on %d trees", 100 * results["bracket_f1"], len(unseen))
    write_json(folder / PARSER_RESULTS, results)
    return results
