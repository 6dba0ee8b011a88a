"""Negation: makes a sentence that cannot be true together with the given one.

Both may be false, as with "Two dogs run" and "No dogs run".
"""

import re
from collections.abc import Iterator

from nli_jax.text.transforms.clauses import Clause, main_clause
from nli_jax.text.transforms.words import (
    AUXILIARIES,
    BE,
    DETERMINERS,
    FUNCTION_WORDS,
    LINKS,
    NUMBERS,
    PEOPLE,
    SUBJECTS,
    base_form,
    inflected,
    tags,
    word_set,
)

_NEGATIVE = word_set("not no never nobody nothing none neither nor nowhere cannot hardly barely scarcely rarely seldom")
_UNSAFE = word_set(
    "may might could or but if unless until although though whereas whether only even still also already just too so "
    "yet either ever any anyone anybody anything anywhere anymore sometimes often usually occasionally perhaps maybe "
    "probably possibly likely apparently reportedly allegedly almost nearly somewhat somewhere somehow however "
    'according least always now once since ; : ! ( " “ ` —'
)
"""The words that a negation leaves outside its scope, or cannot stand beside."""
_PARTIAL = word_set("some someone somebody something several many few most much various certain lot lots")
_PART_OF = re.compile(r"(?<!\bis )(?<!\bare )(?<!\bwas )(?<!\bwere )\b(?:parts?|portions?|half|sections?) of\b")
"""Matches a partial object, since "ate part of it" and "did not eat part of it" can both be true."""
_OPPOSITE_SUBJECTS = {
    "someone": "no one",
    "somebody": "nobody",
    "something": "nothing",
    "nobody": "somebody",
    "nothing": "something",
    "everyone": "not everyone",
    "everybody": "not everybody",
    "everything": "not everything",
    "every": "not every",
    "all": "not all",
}
_COUNTING = NUMBERS | word_set("a an one some several many")
_AMOUNTS = word_set(
    "few lot lots couple number bunch dozen dozens hundred hundreds thousand thousands million millions most much both "
    "each half majority percent per more less fewer multiple numerous various single total third quarter "
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty "
    "ninety billion billions zero plenty tons enough countless certain different little minority handful"
)
_DEFINITE = SUBJECTS | word_set("the this these those his her its their my your our")
_SECOND_SENTENCE = re.compile(r"[.…]['’”\"]?\s+\S|\n\s*\S|\s-+\s|--")
_REPORTED = re.compile(
    r",.*\b(?:said|says?|claims?|claimed|reports?|reported|reveal(?:s|ed)|shows?|found|told|announced)\b"
)


def negate(text: str) -> Iterator[str]:
    """Yields a denial of the text, if a safe one can be made.

    An indefinite subject takes the negation itself, as "A dog runs" and "A dog does not run" can both be true.

    >>> [next(negate(text)) for text in ("The dog runs.", "Some dogs run.", "She didn't leave.")]
    ['The dog does not run.', 'No dogs run.', 'She left.']
    """
    clause = main_clause(text)
    if not clause or not _UNSAFE.isdisjoint(clause.words) or _SECOND_SENTENCE.search(text) or _REPORTED.search(text):
        return
    if not _has_second_clause(clause) and (denial := _denial(text, clause)):
        yield denial


def _denial(text: str, clause: Clause) -> str | None:
    words, verb = clause.words, clause.verb
    first, subject = words[0], words[:verb]
    negations = [index for index, word in enumerate(words) if word in _NEGATIVE]
    if first == "there":
        return _deny_existence(text, clause, negations)
    if negations == [0]:
        if subject[:2] == ["no", "one"]:
            return _splice(text, clause, 0, 2, "someone")
        if first == "no" and "PLURAL" in tags(subject[-1]) and len(subject) == 2:
            return _splice(text, clause, 0, 1, "some")
        return _splice(text, clause, 0, 1, _OPPOSITE_SUBJECTS[first]) if first in _OPPOSITE_SUBJECTS else None
    bare = first not in FUNCTION_WORDS and _is_bare(text, clause)
    if bare is None:
        return None
    indefinite = first in _COUNTING or first in _OPPOSITE_SUBJECTS or first[0].isdigit() or bare
    amount = first not in _DEFINITE and _is_amount(subject)
    if not indefinite and not amount:
        if not _PARTIAL.isdisjoint(words) or first in ("another", "other", "others") or negations[1:]:
            return None
        if _PART_OF.search(" ".join(words[verb:])):
            return None
        if negations:
            return _affirm(text, clause) if negations == [verb + 1] and words[verb + 1] == "not" else None
        return _deny_verb(text, clause)
    if negations or not {"another", "other", "others"}.isdisjoint(subject[:2]):
        return None
    opening = first if first in FUNCTION_WORDS or tags(first) or _is_amount([first]) else text[slice(*clause.spans[0])]
    if amount or "and" in subject or "," in subject or first[0].isdigit() or not _PARTIAL.isdisjoint(words[1:]):
        return _splice(text, clause, 0, 1, f"it is not true that {opening}")
    if first in _OPPOSITE_SUBJECTS:
        return _splice(text, clause, 0, 1, _OPPOSITE_SUBJECTS[first])
    if first in _COUNTING:
        return _splice(text, clause, 0, 1, "none" if words[1] == "of" or verb == 1 else "no")
    return _splice(text, clause, 0, 1, f"no {opening}")


def _is_amount(subject: list[str]) -> bool:
    """Tells whether a subject is an amount, as in "twenty-two dogs" or "part of the roof"."""
    first, *rest = subject
    is_singular = first not in FUNCTION_WORDS and bool(tags(first)) and "PLURAL" not in tags(first)
    is_part = is_singular and rest[:1] == ["of"] and (first == "part" or not DETERMINERS.isdisjoint(rest[1:2]))
    return is_part or not _AMOUNTS.isdisjoint([first.partition("-")[0], *rest[:2]])


def _is_bare(text: str, clause: Clause) -> bool | None:
    """Tells whether the subject lacks an article, as in "Young people sing" but not "Lee's friends sing".

    It returns None where the subject may be a name, as in "Banks will sing".
    """
    subject, verb = clause.words[: clause.verb], clause.words[clause.verb]
    head = next((index for index, word in enumerate(subject) if word in FUNCTION_WORDS), len(subject)) - 1
    capital = text[clause.spans[head][0]].isupper()
    if "'s" in subject[: head + 1] or (capital and head):
        return False
    if clause.tense == "VBZ" or verb in ("is", "was", "has", "does"):
        return not PEOPLE.isdisjoint(subject[: head + 1])
    if not any("PLURAL" in tags(word) or word in PEOPLE for word in subject[: head + 1]):
        return None if verb in ("are", "were") and "and" not in subject else False
    agrees = clause.tense == "VB" or verb in ("are", "were", "do", "have")
    return True if agrees or not capital or not subject[head].endswith("s") else None


def _has_second_clause(clause: Clause) -> bool:
    """Whether "and" or a comma is followed by another finite verb, which the negation would not reach."""
    rest = clause.words[clause.verb + 1 :]
    joint = next((index for index, word in enumerate(rest) if word in ("and", ",")), None)
    if joint is None:
        return False
    finite = {"VBZ", "VBD", "VB"} if clause.tense == "VB" else {"VBZ", "VBD"}
    for last, word in zip(rest[joint:], rest[joint + 1 :], strict=False):
        if word in AUXILIARIES or word in SUBJECTS or word == "then":
            return True
        if word not in FUNCTION_WORDS and tags(word) & finite and (last == "and" or last not in FUNCTION_WORDS):
            return True
    return False


def _deny_existence(text: str, clause: Clause, negations: list[int]) -> str | None:
    words = clause.words
    if clause.verb != 1 or words[1] not in BE or len(words) < 4:
        return None
    if negations:
        if negations != [2] or words[2] != "no":
            return None
        if words[3] == "one":
            return _splice(text, clause, 2, 4, "someone")
        return _splice(text, clause, 2, 3, "some") if words[1] in ("are", "were") else None
    if not _AMOUNTS.isdisjoint(words[2:5]) or "and" in words or not _PARTIAL.isdisjoint(words[3:]):
        return _splice(text, clause, 0, 1, "it is not true that there")
    if words[2] in _COUNTING:
        return None if words[3] == "of" else _splice(text, clause, 2, 3, "no")
    if words[2] in ("someone", "somebody", "something"):
        return _splice(text, clause, 2, 3, _OPPOSITE_SUBJECTS[words[2]])
    return _splice(text, clause, 2, 3, f"no {words[2]}") if "PLURAL" in tags(words[2]) else None


def _deny_verb(text: str, clause: Clause) -> str | None:
    index, tense = clause.verb, clause.tense
    verb, following = [*clause.words, "."][index : index + 2]
    if following in ("all", "both", "each") or not text[clause.spans[index][0]].isalpha():
        return None
    if verb in ("has", "have", "had"):
        if following == "been" or (following not in FUNCTION_WORDS and "VBN" in tags(following)):
            return None if following == "got" else _splice(text, clause, index, index + 1, f"{verb} not")
        support = {"has": "does", "have": "do", "had": "did"}[verb]
        unclear = following not in FUNCTION_WORDS and "NOUN" not in tags(following)
        return None if unclear else _splice(text, clause, index, index + 1, f"{support} not have")
    if verb in ("do", "does", "did"):
        emphatic = following in ("have", "do") or (following not in FUNCTION_WORDS and "VB" in tags(following))
        return None if emphatic else _splice(text, clause, index, index + 1, f"{verb} not do")
    if tense == "AUX":
        return _splice(text, clause, index, index + 1, "cannot" if verb == "can" else f"{verb} not")
    base = base_form(verb, tense)
    support = {"VB": "do", "VBZ": "does", "VBD": "did"}[tense]
    return _splice(text, clause, index, index + 1, f"{support} not {base}") if base and verb != "used" else None


def _affirm(text: str, clause: Clause) -> str | None:
    index = clause.verb
    verb, _, following = [*clause.words, "."][index : index + 3]
    rest = clause.words[index + 2 :]
    if not text[clause.spans[index][0]].isalpha() or not LINKS.isdisjoint(set(rest) - {"that"}) or "all" in rest:
        return None
    if verb not in ("do", "does", "did"):
        return _splice(text, clause, index, index + 2, verb)
    if following not in ("have", "do") and "VB" not in tags(following):
        return None
    form = following if verb == "do" else inflected(following, "VBZ" if verb == "does" else "VBD")
    return _splice(text, clause, index, index + 3, form) if form else None


def _splice(text: str, clause: Clause, first: int, end: int, new: str) -> str:
    """Puts `new` in place of the words `first:end`. A capital at the start of the sentence stays there."""
    start, stop = clause.spans[first][0], clause.spans[end - 1][1]
    if first == 0 and (text[start].isupper() or text[start].isdigit()):
        new = new[0].upper() + new[1:]
    return text[:start] + new + text[stop:]
