"""Edits as splices of the user's own text, so that everything outside an edit keeps its spelling."""

import re
from itertools import takewhile
from typing import NamedTuple

from nli_jax.text.contexts import in_same_context

KINDS = ("word", "remove", "insert")
"""The paper's kinds of edit, each of which changes one sentence."""
ALIGNED = "aligned"
"""The kind of edit that gives two aligned phrases, one in each sentence, the same new head word."""

_WORD = re.compile(r"\w*")
_PIECE = re.compile(r"\d+(?:[.,:]\d+)+|\w+(?:['’]\w+)*|.", re.S)
_ARTICLE_BEFORE = re.compile(r"(?<![\w'’-])(?:an?|An|^A)(?= +$)")
_VOWEL_SOUND = re.compile(r"(?!uni(?![nmd])|us[eui]|ut[ei]|uk|eu|one\b|once)[aeiou]|hour|hon[eo]|heir|8", re.I)


class Edit(NamedTuple):
    """The replacement of the characters `start:end` by `text`."""

    kind: str
    start: int
    end: int
    text: str

    @property
    def is_word(self) -> bool:
        """Whether it changes words, and does not remove or insert a subtree."""
        return self.kind not in ("remove", "insert")

    def apply(self, sentence: str) -> str:
        return in_same_context(sentence[: self.start] + self.text + sentence[self.end :], sentence)


def between(old: str, new: str, kind: str) -> Edit:
    """Finds the shortest splice of whole words that turns `old` into `new`.

    >>> between("The dog runs home.", "The dog does not run home.", "negation")
    Edit(kind='negation', start=8, end=12, text='does not run')
    """
    first, second = _PIECE.findall(old), _PIECE.findall(new)
    same_start = _common_prefix(first, second)
    same_end = _common_prefix(first[len(same_start) :][::-1], second[len(same_start) :][::-1])
    start, kept = sum(map(len, same_start)), sum(map(len, same_end))
    return Edit(kind, start, len(old) - kept, new[start : len(new) - kept])


def replace(sentence: str, start: int, end: int, word: str) -> Edit:
    """Changes a word, keeping its case.

    >>> replace("A dog runs.", 2, 5, "owl").apply("A dog runs.")
    'An owl runs.'
    """
    old = sentence[start:end]
    cased = word.upper() if old.isupper() and len(old) > 1 else word.capitalize() if old[0].isupper() else word
    return _with_article(sentence, Edit("word", start, end, cased))


def remove(sentence: str, start: int, end: int) -> Edit:
    """Removes a phrase and one of the gaps beside it.

    >>> remove("Young men run.", 0, 5).apply("Young men run.")
    'Men run.'
    """
    after = len(sentence) - len(sentence[end:].lstrip())
    if start == 0:
        word = _word_at(sentence, after) if sentence[0].isupper() else ""
        return Edit("remove", 0, after + len(word), word[:1].upper() + word[1:])
    if after > end and sentence[start - 1].isspace():
        return _with_article(sentence, Edit("remove", start, after, ""))
    return Edit("remove", len(sentence[:start].rstrip()), end, "")


def insert_before(sentence: str, start: int, phrase: str) -> Edit:
    """Inserts a phrase before the common word at `start`.

    >>> insert_before("Men run.", 0, "old").apply("Men run.")
    'Old men run.'
    """
    if start == 0 and sentence[0].isupper():
        word = _word_at(sentence, 0)
        return Edit("insert", 0, len(word), f"{phrase.capitalize()} {word.lower()}")
    return _with_article(sentence, Edit("insert", start, start, f"{phrase} "))


def insert_after(end: int, phrase: str) -> Edit:
    return Edit("insert", end, end, f" {phrase}")


def takes_an(text: str) -> bool:
    """Tells whether a text starts with a vowel sound, so that its article is "an"."""
    return bool(_VOWEL_SOUND.match(text))


def _common_prefix(first: list[str], second: list[str]) -> list[str]:
    return [piece for piece, _ in takewhile(lambda both: both[0] == both[1], zip(first, second, strict=False))]


def _word_at(sentence: str, start: int) -> str:
    return _WORD.findall(sentence, start)[0]


def _with_article(sentence: str, edit: Edit) -> Edit:
    """Widens the edit over a preceding "a" or "an" that no longer fits the next word."""
    article = _ARTICLE_BEFORE.search(sentence, max(edit.start - 8, 0), edit.start)
    if not article:
        return edit
    fitting = article[0][0] + ("n" if takes_an(edit.text or sentence[edit.end :]) else "")
    if fitting == article[0]:
        return edit
    return Edit(edit.kind, article.start(), edit.end, fitting + sentence[article.end() : edit.start] + edit.text)
