"""Recognises the headings of an answer, and decides which of them a claim needs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nli_jax.evidence.references import MOST_FRAGMENT_WORDS
from nli_jax.text.markdown import BOLD_LEVEL, TextBlock
from nli_jax.text.transforms.words import (
    AUXILIARIES,
    ENDED,
    FUNCTION_WORDS,
    SUBJECTS,
    WORD,
    tags,
    topics,
    word_set,
    words,
)

_ANNOUNCES = re.compile(
    r"\bhere(?:'s| is| are)\b|\Abelow (?:is|are)\b|\Athe following\b|\b(?:follow|use|take) these\b|\bas follows\b"
    r"|\b(?:is|are|were|be|includes?|as|by)(?: the following)?:\Z",
    re.I,
)
_NOT_A_FACT = re.compile(
    r'"[^"]*"|\b\d+[ -](?:\w+ )?(?:word|step|point|sentence|tip|way)s?\b|\b(?:step|part) \d+', re.I
)
"""A quoted question, and figures that are about the answer itself."""
_FACT = re.compile(r"\b[a-z]+ \d{2}[\d,.]*(?![\d,.]| [A-Z])|\b(?:1[5-9]|20)\d\d\b|[$€£]\d|\d%|, (?:which|who) ")
_BEFORE_NOUN = FUNCTION_WORDS - SUBJECTS | word_set("main key following")
_GENERIC = topics(
    "here summary overview introduction conclusion answer response key main fact point detail note step result finding "
    "found information following below brief short concise word source reference example instruction list follow s"
)
"""A heading with no other stems than these says nothing about its claims."""


class Heading(NamedTuple):
    text: str
    level: int
    """A lower level is a more important heading."""
    position: int
    """The heading's index among the statements."""


def with_headings(text: str, headings: Sequence[Heading], is_incomplete: bool) -> str:
    """Prefixes the headings that add information. A complete sentence takes only those that name a subject."""
    stems = topics(text)
    kept = [
        heading.text
        for heading in headings[-2:]
        if not topics(heading.text) - _GENERIC <= stems and (is_incomplete or _names_a_subject(heading.text))
    ]
    return " ".join([*kept, text])


def lead_in_level(block: TextBlock) -> int:
    """A line that ends in a colon ranks below every heading, and lower still if it is nested in a list."""
    return BOLD_LEVEL + 1 + block.level


def heading_level(block: TextBlock) -> int:
    return block.level if block.kind == "heading" else lead_in_level(block)


def is_heading(sentence: str, block: TextBlock) -> bool:
    return block.kind != "code" and (sentence.endswith(":") or (block.kind == "heading" and not ENDED.search(sentence)))


def is_informative(heading: str) -> bool:
    return bool(topics(_NOT_A_FACT.sub("", heading)) - _GENERIC or {"no", "not"}.intersection(words(heading)))


def _names_a_subject(heading: str) -> bool:
    """Tells whether a heading names the subject of what follows, and does not just announce it."""
    return len(words(heading)) <= MOST_FRAGMENT_WORDS and not _ANNOUNCES.search(heading) and not states_a_fact(heading)


def states_a_fact(lead_in: str) -> bool:
    """Tells whether a heading, or a line that introduces a list, states a fact itself."""
    text = _NOT_A_FACT.sub("", lead_in)
    if _ANNOUNCES.search(text):
        return bool(_FACT.search(text))
    tokens = WORD.findall(text)
    if not tokens or tokens[0].lower() in ("how", "what", "why", "when", "where", "who", "to", "if", "for"):
        return False
    for before, word, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        kinds = tags(word) if word.islower() and before.lower() not in _BEFORE_NOUN else frozenset()
        is_noun = "PLURAL" in kinds and after in ("of", "and", "for", "to", "in", "from")
        if word in AUXILIARIES or (kinds & {"VBZ", "VBD"} and not is_noun):
            return True
    return False
