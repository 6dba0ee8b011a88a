"""Finds the main verb of a statement without a parser, and gives up where the words allow two readings."""

from collections.abc import Sequence
from typing import NamedTuple

from nli_jax.text.sentence import Sentence, Span
from nli_jax.text.transforms.words import (
    AUXILIARIES,
    DETERMINERS,
    FUNCTION_WORDS,
    LINKS,
    MODALS,
    NUMBERS,
    OBJECTS,
    PEOPLE,
    PREPOSITIONS,
    SUBJECTS,
    tags,
    word_set,
)

LONGEST = 400
"""A text of more characters than this counts as a passage, whatever its punctuation."""
_SPELT_OUT = {"n't": "not", "'re": "are", "'m": "am", "'ve": "have", "'ll": "will", "ca": "can", "wo": "will"}
_PRONOUNS = SUBJECTS | word_set("there someone somebody something nobody nothing everyone everybody everything")
_OBJECT_STARTS = DETERMINERS | OBJECTS
_OPENERS = DETERMINERS | _PRONOUNS
_ARTICLES = word_set("a an the his its their my your our every 's")
_SINGLE = word_set("a an one this each every another")
_DESCRIBING = word_set(
    "dressed covered filled named called seated surrounded clad parked lined painted located based known colored "
    "wrapped decorated tied attached equipped armed made set aged dated pictured posted related used gathered"
)
"""Participles that follow a noun more often to describe it than to say what it did."""
_NO_PASSIVE = word_set("died arrived happened occurred failed seemed appeared remained existed lasted tended insisted")
_NO_SUBJECT = (FUNCTION_WORDS - DETERMINERS - _PRONOUNS) | word_set("please let here")


class Clause(NamedTuple):
    """The main clause of a sentence. `words` are in lower case, with contractions spelt out."""

    words: list[str]
    spans: Sequence[Span]
    verb: int
    """The index of the finite verb."""
    tense: str
    """AUX for an auxiliary, or else the verb's Penn Treebank tag."""


def main_clause(text: str) -> Clause | None:
    """Finds the main clause, or returns None unless the text begins with a subject and a finite verb.

    >>> clause = main_clause("A man in a red shirt walks his dog.")
    >>> clause.words[clause.verb], clause.tense
    ('walks', 'VBZ')
    >>> main_clause("A man dressed in red walking his dog.")
    """
    if len(text) > LONGEST or "?" in text:
        return None
    spans = Sentence(text).spans
    tokens = [text[start:end] for start, end in spans]
    plain = [token.lower().replace("’", "'") for token in tokens]
    words = [_SPELT_OUT.get(word, word) for word in plain]
    if len(words) < 2 or words[0] in _NO_SUBJECT or not words[0][0].isalnum():
        return None
    verb_and_tense = _verb([*words, ".", "."], [token.islower() for token in tokens])
    return Clause(words, spans, *verb_and_tense) if verb_and_tense else None


def _verb(words: list[str], lower: list[bool]) -> tuple[int, str] | None:
    """Walks through the subject to find the verb and its tense. `words` ends in two extra full stops, for lookahead."""
    plural: bool | None = None  # Of the subject's head.
    past_head = False  # In a phrase that describes the head.
    single = False  # In a phrase that began with "a" or the like, and so holds no plural.
    joined = False
    passed = False  # A word that may have been the verb, in the past tense.
    last = ""
    index = -1
    while (index := index + 1) < len(lower):
        word, following = words[index], words[index + 1]
        after_noun = _may_end_a_subject(last)
        if word in AUXILIARIES and lower[index] and not _is_noun(word, following):
            return (index, "AUX") if after_noun or last in _OBJECT_STARTS or last in PREPOSITIONS else None
        if word == "," and after_noun and (close := _end_of_aside(words, index)):
            index, past_head = close, True
            continue
        if word in LINKS or (index and word in SUBJECTS) or not (word[0].isalnum() or word == "'s"):
            return None
        if word == "'s" and last in _PRONOUNS:
            return None
        if word == "and":
            joined, single = True, False
            plural = None if past_head else True
        elif word in PREPOSITIONS:
            if word == "to" and last != "next":
                return None
            past_head, single = True, False
        elif word in DETERMINERS:
            if after_noun and word not in NUMBERS and not tags(last) & {"VBG", "VBN"}:
                return None
            single = word in _SINGLE and following not in ("few", "couple", "dozen", "of")
            plural = plural if past_head or joined else not single and word != "the"
        else:
            if after_noun and lower[index]:
                tense = _finite(words, index, last, plural, past_head, single)
                if tense is None or tense:
                    return (index, tense) if tense and not (passed and tags(word) & {"NOUN", "VBN"}) else None
                passed = passed or "VBD" in tags(word)
                if tags(word) & {"VBG", "VBN"} and (last in PEOPLE or "NOUN" not in tags(word) or plural):
                    past_head, single = True, False
            elif lower[index] and tags(word) and tags(word) <= {"VBZ", "VBD"}:
                return None
            if not past_head and not joined:
                plural = "PLURAL" in tags(word) or word in ("i", "you", "we", "they")
        last = word
    return None


def _finite(words: list[str], index: int, last: str, plural: bool | None, past_head: bool, single: bool) -> str | None:
    """Returns the tense of a word that follows a noun: "" if it is not the verb, and None if that is unclear."""
    word, following = words[index], words[index + 1]
    can_be = tags(word)
    if following in AUXILIARIES:
        return ""
    if can_be == {"ADV"}:
        return None
    sure = last in _PRONOUNS or following in _OBJECT_STARTS
    if "VBZ" in can_be and not plural:
        if "NOUN" not in can_be or sure or last in PEOPLE or (single and "ADJ" not in tags(last)):
            return "VBZ"
        verb_follows = following not in FUNCTION_WORDS and tags(following) & {"VB", "VBZ", "VBD"}
        if past_head or verb_follows or following in ("of", "and") or "ADJ" in tags(last):
            return ""
        return None if _verb_follows(words, index) or index == 1 else "VBZ"
    if "VB" in can_be and plural is not False:
        if "VBD" in can_be or ("VBZ" in tags(last) and index > 1 and "PLURAL" in tags(words[index - 2])):
            return None
        if "PLURAL" in tags(last) or last in _PRONOUNS or last in PEOPLE or sure or not can_be & {"NOUN", "ADJ"}:
            return None if _verb_follows(words, index) and not sure else "VB"
    if "VBD" in can_be and "VB" not in can_be:
        if last in SUBJECTS or (word not in _DESCRIBING and following == "that" and words[index + 2] in _OPENERS):
            return "VBD"
        if word in _DESCRIBING or following == "by" or (past_head and following not in FUNCTION_WORDS):
            return ""
        if "VBN" in can_be and word not in _NO_PASSIVE:
            return None if _may_only_describe(words, index) else "VBD"
        return None if _verb_follows(words, index) and not sure else "VBD"
    return ""


def _may_only_describe(words: list[str], index: int) -> bool:
    """Whether any later word could be the verb in place of this one, as in "The drugs tested here reduce pain"."""
    for later in range(index + 1, len(words)):
        word, last = words[later], words[later - 1]
        is_object = last in _ARTICLES or (last in ("of", "to", "at", "into", "with", "from") and later > index + 2)
        if word in AUXILIARIES or (word not in FUNCTION_WORDS and tags(word) & {"VB", "VBZ", "VBD"} and not is_object):
            return True
    return False


def _verb_follows(words: list[str], index: int) -> bool:
    """Whether a later word of the same clause may be its verb."""
    for last, word in zip(words[index:], words[index + 1 :], strict=False):
        if word in LINKS or word in SUBJECTS - OBJECTS:
            return False
        if word in AUXILIARIES:
            return True
        if (
            last != words[index]
            and _may_end_a_subject(last)
            and "ADJ" not in tags(last)
            and tags(word) & {"VBZ", "VBD"}
        ):
            return True
    return False


def _may_end_a_subject(word: str) -> bool:
    if word in _PRONOUNS:
        return True
    return word[:1].isalnum() and word not in FUNCTION_WORDS and ("NOUN" in tags(word) or not tags(word))


def _is_noun(auxiliary: str, following: str) -> bool:
    """Tells whether a modal is really a noun, as in "a trash can" and "in may"."""
    is_verb = following in ("not", "be", "have", "do") or (following not in FUNCTION_WORDS and "VB" in tags(following))
    return auxiliary in MODALS and not is_verb and "ADV" not in tags(following)


def _end_of_aside(words: list[str], comma: int) -> int | None:
    """Returns the index of the comma that ends an aside, as in "Lee, 45, of Leeds, was"."""
    for index in range(comma + 2, len(words) - 1):
        following = words[index + 1]
        if words[index] == "," and (following in AUXILIARIES or tags(following) & {"VBZ", "VBD"}):
            return index
        if words[index] in AUXILIARIES and words[comma + 1] not in ("who", "which"):
            break
    return None
