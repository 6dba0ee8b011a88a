"""Gives a parse tree to each sentence that a search will edit."""

import logging
from collections.abc import Collection, Sequence
from os import PathLike

from nli_jax.search.editor import MAX_EDITED_TOKENS
from nli_jax.text.parser import find_parser
from nli_jax.text.sentence import Sentence

log = logging.getLogger(__name__)


def editable(sentences: Collection[Sentence]) -> list[Sentence]:
    """Returns the sentences that are short enough to edit, and logs a warning with the number of the others."""
    short = [sentence for sentence in sentences if len(sentence.spans) <= MAX_EDITED_TOKENS]
    if too_long := len(sentences) - len(short):
        log.warning("%d sentences have more than %d tokens and will not be edited", too_long, MAX_EDITED_TOKENS)
    return short


def with_trees(sentences: Sequence[Sentence], parser_name: str | PathLike[str]) -> dict[str, Sentence]:
    """Returns the sentences by their text, after parsing those that have no tree, if a parser is available.

    It logs one warning with the number of sentences that still have no tree.
    """
    by_text = {sentence.text: sentence for sentence in sentences}
    unparsed = [sentence.text for sentence in editable(by_text.values()) if not sentence.tree]
    parser = find_parser(parser_name) if unparsed or parser_name != "auto" else None  # looking for stanza imports torch
    if parser:
        by_text |= {sentence.text: sentence for sentence in parser.parse(unparsed)}
    if left := sum(not by_text[text].tree for text in unparsed):
        advice = "" if parser else "; stanza with its English model would parse them"
        log.warning(
            "%s of %s sentences have no parse tree, so only word edits apply to them%s",
            f"{left:,}",
            f"{len(by_text):,}",
            advice,
        )
    return by_text
