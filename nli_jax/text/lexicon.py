"""Decides which words may replace which, for the paper's word edits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from nli_jax.text.grammar import AUXILIARIES, NOUNS
from nli_jax.text.sentence import Sentence

_OPEN_TAGS = frozenset(("NN", "NNS", "JJ", "VB", "VBD", "VBG", "VBN", "VBP", "VBZ"))
_INTERCHANGEABLE = (
    "in on near behind under beside inside above by at",
    "through across along around past over into toward",
    "two three four five six seven eight nine ten several many",
    "his her their",
    "outside indoors outdoors together alone",
)
_FUNCTION_WORDS = (
    "a an the this that these those some any no each every all both another other same such one few most own its my "
    "your our i you he she it we they him them me us himself herself themselves there here who whom whose which what "
    "when where why how and or but nor so if as than then while because not to of for from with without about up down "
    "out off onto between against among during after before next front very too also just only would could should may "
    "might must ca wo going something someone"
)
_CLOSED: dict[str, Sequence[str]] = {
    **dict.fromkeys((*AUXILIARIES, *_FUNCTION_WORDS.split()), ()),
    **{word: group.split() for group in _INTERCHANGEABLE for word in group.split()},
}
_OBJECT_STARTS = frozenset(
    ("a", "an", "the", "some", "his", "her", "their", "its", "two", "three", "it", "them", "him")
)
_SUFFIXES = ("ing", "ed", "ly", "ss", "s", "")


class Lexicon:
    """Sorts `words` into classes, by their most frequent tag in the corpus's trees or else by their ending.

    It also notes each word's neighbours there, so that "hoping that" does not become "resting that".
    """

    def __init__(self, words: Iterable[str], corpus: Iterable[Sentence]) -> None:
        tags: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._frames: defaultdict[str, set[str]] = defaultdict(set)
        for sentence in corpus:
            tokens = [token.lower() for token in sentence.tokens]
            for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
                self._frames[token] |= {_frame("", following), _frame(previous, following)}
            for token, tag in zip(tokens, sentence.tree.tags if sentence.tree else (), strict=False):
                tags[token][tag] += 1
        self._tags = {word: counts.most_common(1)[0][0] for word, counts in tags.items()}
        self._classes: defaultdict[str, list[str]] = defaultdict(list)
        for word in words:
            if word.isalpha() and len(word) > 2 and word not in _CLOSED:
                self._classes[_ending(word)].append(word)
                if word in self._tags and _is_plausible(word, self._tags[word]):
                    self._classes[self._tags[word]].append(word)
        self._fitting: dict[tuple[str, str], list[str]] = {}

    @property
    def words(self) -> list[str]:
        """Every word that `alternatives` may return."""
        return [word for group in (*self._classes.values(), *_CLOSED.values()) for word in group]

    def fits(self, previous: str, word: str, following: str) -> bool:
        """Returns False if the corpus has `word`, but never between tokens like these. "" marks an end of the text."""
        return word not in self._frames or _frame(previous, following) in self._frames[word]

    def alternatives(self, previous: str, word: str, following: str, tag: str | None) -> Sequence[str]:
        """Returns the words that could replace this one. There are none if its `tag` is unusual, and so likely
        wrong."""
        if word in _CLOSED:
            return _CLOSED[word]
        frequent_tag = self._tags.get(word, tag)
        if frequent_tag is not None and (not _is_plausible(word, frequent_tag) or tag not in (frequent_tag, None)):
            return ()
        if frequent_tag in NOUNS and {self._tags.get(previous), self._tags.get(following)} & set(
            NOUNS
        ):  # as in "golf course"
            return ()
        key = frequent_tag or _ending(word), _frame(previous, following)
        if key not in self._fitting:
            self._fitting[key] = [other for other in self._classes[key[0]] if self.fits(previous, other, following)]
        return self._fitting[key]


def _frame(previous: str, following: str) -> str:
    """Summarises a context: whether "a" or "an" precedes, and whether an end, an object or a function word follows."""
    after = following if following in _CLOSED and following not in _OBJECT_STARTS else "object"
    return ("a " if previous in ("a", "an") else "") + (after if following.isalnum() else "end")


def _is_plausible(word: str, tag: str) -> bool:
    """Tells whether the tag is of an open class, and agrees with the word's ending."""
    return tag in {"-ing": ("VBG",), "-s": ("NNS", "VBZ")}.get(_ending(word), _OPEN_TAGS)


@lru_cache(maxsize=1 << 16)
def _ending(word: str) -> str:
    return "-" + next(suffix for suffix in _SUFFIXES if word.endswith(suffix)).replace("ss", "")
