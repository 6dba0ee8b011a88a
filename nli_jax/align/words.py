"""Word classes, stems and shallow phrases of English tokens, computed without a lexical resource."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import snowballstemmer
from jaxtyping import Bool, Int

CLASSES = ("content", "name", "number", "determiner", "preposition", "auxiliary", "pronoun", "connective", "mark")
CONTENT, NAME, NUMBER, DETERMINER, PREPOSITION, AUXILIARY, PRONOUN, CONNECTIVE, MARK = range(len(CLASSES))
_STANDS_ALONE = np.isin(range(len(CLASSES)), (MARK, CONNECTIVE, PRONOUN))
_FOLLOWS_AUXILIARY = np.isin(range(len(CLASSES)), (AUXILIARY, CONTENT))

BE = frozenset(["be", "is", "are", "was", "were", "been", "being", "am", "'re", "'m"])
_CLOSED = {
    word: kind
    for kind, words in {
        DETERMINER: "a an the this these those some any no each every another its his their our your my",
        PREPOSITION: "of in on at to for from by with as into onto over under about after before between during "
        "through against among within without near since until across around toward towards up out off down 's",
        AUXILIARY: f"{' '.join(BE)} has have had having do does did will would shall should can could might must 've",
        PRONOUN: "i you he she it we they him her them me there who whom whose which what",
        CONNECTIVE: "and or but nor that if than because while when where although though whether so also not n't",
    }.items()
    for word in words.split()
}
_NUMBERS = {
    word: str(value)
    for words in (
        "zero one two three four five six seven eight nine ten eleven twelve",
        "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth",
    )
    for value, word in enumerate(words.split())
}
_SPELLINGS = {"an": "a", "n't": "not", "%": "percent", "&": "and", "``": '"', "''": '"', "“": '"', "”": '"', "'": "'s"}
_INNER_MARKS = re.compile(r"(?<=\w)[.,-](?=\w|$)|(?<=\d)(st|nd|rd|th)$")


@lru_cache(maxsize=1 << 17)
def stem(word: str) -> str:
    """Stems a lower-case word. The forms of "be" share a stem, as do "U.S." and "US", and "two" and "2"."""
    if word in BE:
        return "be"
    return _SPELLINGS.get(word) or _NUMBERS.get(word) or _stemmed(_INNER_MARKS.sub("", word))


def _stemmed(word: str) -> str:
    """Applies a new Snowball stemmer, since a stemmer has state and threads cannot share one."""
    return snowballstemmer.stemmer("english").stemWord(word)


@lru_cache(maxsize=1 << 17)
def word_class(token: str) -> int:
    word = token.lower().replace("’", "'")
    if word in _CLOSED and not (token.isupper() and len(token) > 1):
        return _CLOSED[word]
    if word in _NUMBERS or word[0].isdigit():
        return NUMBER
    if not any(map(str.isalnum, token)) or word in ("-lrb-", "-rrb-"):
        return MARK
    return NAME if token[0].isupper() else CONTENT


class Words:
    """The tokens of one sentence, with their stems and word classes."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = tokens
        self.lower = [token.lower().replace("’", "'") for token in tokens]
        self.stems = [stem(word) for word in self.lower]
        self.classes = np.array([word_class(token) for token in tokens])
        self.is_content = self.classes <= NUMBER

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def content_neighbours(self) -> Int[np.ndarray, "2 tokens"]:
        """The nearest content word before each token, and after it; -1 where there is none."""
        content_positions, tokens = np.flatnonzero(self.is_content), np.arange(len(self))
        padded = np.append(content_positions, -1)
        return padded[
            np.stack([content_positions.searchsorted(tokens) - 1, content_positions.searchsorted(tokens, "right")])
        ]

    @cached_property
    def chunks(self) -> Int[np.ndarray, " tokens"]:
        """The index of each token's shallow phrase: function words, then the content words that they introduce."""
        alone = _STANDS_ALONE[self.classes]
        joins = (self.is_content[1:] | ~self.is_content[:-1]) & ~alone[1:] & ~alone[:-1]
        joins &= (self.classes[:-1] != AUXILIARY) | _FOLLOWS_AUXILIARY[self.classes[1:]]
        return np.concatenate([[0], np.cumsum(~joins)])

    def constituents(self, max_phrase: int) -> Bool[np.ndarray, "size tokens"]:
        """Tells, by (length − 1, start), which spans are one token, or part of a shallow phrase that ends in a content
        word.
        """
        last = np.minimum(np.arange(max_phrase)[:, None] + np.arange(len(self)), len(self) - 1)
        return (last == np.arange(len(self))) | (self.chunks[last] == self.chunks) & self.is_content[last]
