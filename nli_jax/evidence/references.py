"""Finds what a sentence of an answer needs in order to be understood: a question, or the referent of a pronoun."""

import re

from nli_jax.text.segmenting import sentence_spans, unwrapped
from nli_jax.text.transforms.clauses import main_clause
from nli_jax.text.transforms.words import (
    AUXILIARIES,
    DETERMINERS,
    ENDED,
    QUESTION_WORDS,
    SUBJECTS,
    WORD,
    tags,
    topics,
    words,
)

_ROLE = re.compile(r"(?im)^ *(?:user|customer|human|assistant|agent|q|question): *")
_REQUEST = re.compile(
    r"(?:can|could|would|will) you (?:please |help|tell|explain|give|show|list|summari|write|desc)", re.I
)
PRONOUN = re.compile(r"(?:it(?!(?: is|['’]s| was)(?: \w+){1,3} (?:to|that)\b)|its|he|his|she|her|they|their)\b", re.I)
"""A pronoun at the start of a sentence. The "it" of "it is important to" refers to nothing."""
MOST_FRAGMENT_WORDS = 8
_MOST_QUESTION_WORDS = 50


def last_question(conversation: str) -> str:
    """Returns the last question of a conversation, with the sentence before it if a pronoun refers to that."""
    text = _ROLE.sub("", conversation[-2000:])
    sentences = [unwrapped(text[start:end]) for start, end in sentence_spans(text)]
    candidates = [index for index, sentence in enumerate(sentences) if sentence.endswith("?")] or range(len(sentences))
    if not candidates:
        return ""
    last = candidates[-1]
    refers_back = not {"it", "its", "they", "them", "one"}.isdisjoint(words(sentences[last]))
    first = max(last - 1, 0) if refers_back else last
    question_words = " ".join(sentences[first : last + 1]).split()
    question = " ".join(question_words[-_MOST_QUESTION_WORDS:])
    return question if ENDED.search(question) else f"{question}?"


def is_yes_or_no_question(question: str) -> bool:
    last = question[sentence_spans(question)[-1][0] :] if question else ""
    return bool(last) and not _REQUEST.match(last) and {*words(last)[:1]}.isdisjoint(QUESTION_WORDS) and last[-1] == "?"


def with_antecedent(sentence: str, previous: str) -> str:
    """Replaces an opening pronoun with the previous sentence's subject, if it has no other name or definite noun.

    >>> with_antecedent("Its case is red.", "The router weighs 2 kg.")
    "The router's case is red."
    """
    pronoun, clause = PRONOUN.match(sentence), main_clause(previous)
    if not (pronoun and clause) or sentence[pronoun.end() : pronoun.end() + 1] != " ":
        return sentence
    subject, predicate = previous[: clause.spans[clause.verb][0]].strip(), previous[clause.spans[clause.verb][0] :]
    word, names = pronoun[0].lower(), clause.words[: clause.verb]
    is_plural = "PLURAL" in tags(names[-1])
    agrees = subject.istitle() if word in ("he", "his", "she", "her") else is_plural == word.startswith("the")
    is_plain = "," not in subject and {*SUBJECTS, "there", "this", "that"}.isdisjoint(names)
    if not (agrees and is_plain) or re.search(r"\b(?:the|[A-Z][a-z]+)\b", predicate):
        return sentence
    replacement = f"{subject}'s" if word in ("its", "his", "her", "their") else subject
    return replacement + sentence[pronoun.end() :]


def is_fragment(text: str) -> bool:
    """Tells whether a text lacks a subject or a verb. A short text counts as a fragment unless both are evident."""
    first, *rest = words(text) or [""]
    if first in AUXILIARIES or tags(first) == {"VBZ"}:
        return True
    is_imperative = "VB" in tags(first) and not DETERMINERS.isdisjoint(rest[:2])
    has_auxiliary = not (AUXILIARIES - {"am"}).isdisjoint(WORD.findall(text)[1:])  # Neither "9 am" nor "7 May" has one.
    has_verb = is_imperative or has_auxiliary or main_clause(re.sub(r"(?<=\d) am\b", "", text)) is not None
    only_points_back = not topics(text) - {"t", "s"}  # As in "You can't."
    return only_points_back or (len(rest) < MOST_FRAGMENT_WORDS and not has_verb)
