"""What the transformations know about English words."""

import re
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from math import gcd


def word_set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


NUMBERS = word_set("two three four five six seven eight nine ten eleven twelve")
DETERMINERS = NUMBERS | word_set(
    "a an the this these those his her its their my your our some any no each every all both another one several many"
)
PREPOSITIONS = word_set(
    "in on at of with without for from by to into onto over under near behind beside between among through across "
    "along around about above below against during inside outside up down off out toward towards within atop next"
)
SUBJECTS = word_set("i you he she it we they")
OBJECTS = word_set("me him us them it you himself herself itself themselves something someone")
BE = word_set("am is are was were")
MODALS = word_set("can cannot could will would shall should may might must")
AUXILIARIES = BE | MODALS | word_set("has have had do does did")
QUESTION_WORDS = word_set("who whom whose which what when where why how")
LINKS = QUESTION_WORDS | word_set(
    "that while whilst as if unless until because although though since after before whether so but or nor than yet"
)
"""Words that may begin another clause."""
FUNCTION_WORDS = (
    DETERMINERS | PREPOSITIONS | SUBJECTS | OBJECTS | AUXILIARIES | LINKS | word_set("and not there be been being")
)
PEOPLE = word_set("man woman boy girl person child kid lady guy baby dog cat")
"""Nouns that captions leave without an article, and that are hardly ever the first half of a compound."""

WORD = re.compile(r"[^\W_]+")
ENDED = re.compile(r"[.!?…][\"'”’)\]]*\Z")
_IRREGULAR_PLURALS = word_set("people police men women children folks")
_INFLECTED = ("VBZ", "VBD", "VBN", "VBG")


def words(text: str) -> list[str]:
    """Splits a text into lower-case words, also at apostrophes."""
    return WORD.findall(text.lower())


@lru_cache(maxsize=1 << 16)
def tags(word: str) -> frozenset[str]:
    """Returns the tags that a lower-case word can have, among NOUN, PLURAL, ADJ, ADV, VB, VBZ, VBD, VBN and VBG.

    >>> sorted(tags("walks"))
    ['NOUN', 'PLURAL', 'VBZ']
    """
    from lemminflect import getAllInflections, getAllLemmas

    if word in _IRREGULAR_PLURALS:
        return word_set("NOUN PLURAL")
    lemmas = getAllLemmas(word)
    possible = {"NOUN", "ADJ", "ADV"} & set(lemmas)
    if any(lemma != word for lemma in lemmas.get("NOUN", ())):
        possible.add("PLURAL")
    for lemma in lemmas.get("VERB", ()):
        forms = getAllInflections(lemma, "VERB")
        forms = {"VBN": forms.get("VBD", ()), **forms}  # A regular verb's participle is not listed.
        possible.update(tag for tag in ("VB", *_INFLECTED) if word in forms.get(tag, ()))
    return frozenset(possible)


@lru_cache(maxsize=1 << 14)
def base_form(verb: str, tag: str) -> str | None:
    """Returns the verb of which this is the form `tag`."""
    from lemminflect import getAllInflections, getAllLemmas

    lemmas = getAllLemmas(verb, "VERB").get("VERB", ())
    return next((lemma for lemma in lemmas if verb in getAllInflections(lemma, "VERB").get(tag, ())), None)


@lru_cache(maxsize=1 << 14)
def inflected(verb: str, tag: str) -> str | None:
    """Returns the form `tag` of a verb, or None if it has several, as with "lay" and "lied"."""
    from lemminflect import getAllInflections

    forms = getAllInflections(verb, "VERB").get(tag, ())
    return forms[0] if len(forms) == 1 else None


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    from snowballstemmer import stemmer

    return stemmer("english").stemWord(word[:40])


def topics(text: str) -> set[str]:
    """Returns the stems of a text's content words."""
    return set(map(_stem, set(words(text)) - FUNCTION_WORDS))


def ended(text: str) -> str | None:
    """Adds a full stop if the text needs one. Returns None if it is blank, or breaks off at a comma or the like."""
    text = text.rstrip()
    if not text or text[-1] in ",:;-–—([“‘`":
        return None
    return text if ENDED.search(text[-8:]) else text + "."


def shuffled(size: int, text: str) -> Iterator[int]:
    """Yields each index below `size` once, in a pseudo-random order that depends only on `text`."""
    if size:
        stride, start = divmod(zlib.crc32(text.encode(errors="surrogatepass")), size)
        stride = next(step for step in count(stride % size) if gcd(step, size) == 1)
        yield from ((start + step_number * stride) % size for step_number in range(size))
