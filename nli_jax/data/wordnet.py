"""Looks words up in WordNet, through NLTK."""

import io
import math
import os
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from nli_jax.data.files import FileName, read_lines
from nli_jax.errors import InputError

_PLACES = ("/usr/share/wordnet", "~/nltk_data/corpora/wordnet", "/usr/local/WordNet-3.0/dict")
_FILES = ("cntlist.rev", *(f"{kind}.{pos}" for kind in ("index", "data") for pos in ("noun", "verb", "adj", "adv")))
_SENSES = 3
"""How many senses of each part of speech are used. Rarer senses would relate too many words."""
_MIN_DEPTH, _MIN_COUNT = 3, 8
"""A usable hypernym is this many steps below "entity", and has this many uses in WordNet's tagged corpus."""
_POS = {"1": "n", "2": "v"}


@dataclass(frozen=True)
class Entry:
    lemmas: frozenset[str]
    senses: frozenset[Any]
    broader: frozenset[Any]
    """The hypernyms up to two steps above its senses."""
    antonyms: frozenset[str]
    relatives: frozenset[str]
    """Lemmas derived from it or pertaining to it, as "protection" and "protect", or "Spanish" and "Spain"."""


def find_wordnet(folder: FileName | None = None) -> Path | None:
    """Returns the given folder, or that of WNSEARCHDIR, or the first usual place that has the database."""
    if named := folder or os.environ.get("WNSEARCHDIR"):
        if missing := [name for name in _FILES if not (Path(named) / name).is_file()]:
            raise InputError(f"{named} is not a WordNet database: it has no {missing[0]}")
        return Path(named)
    places = (Path(place).expanduser() for place in _PLACES)
    return next((place for place in places if all((place / name).is_file() for name in _FILES)), None)


@cache
def open_wordnet(folder: Path) -> "WordNet":
    return WordNet(folder)


class WordNet:
    def __init__(self, folder: Path) -> None:
        self._folder, self._reader = folder, _reader(folder)
        self.version: str = self._reader.get_version()
        self.entry = lru_cache(maxsize=1 << 17)(self._entry)
        self.distances = lru_cache(maxsize=1 << 17)(self._distances)
        self._ancestors = cache(self._find_ancestors)

    @cached_property
    def phrase_starts(self) -> frozenset[str]:
        """The first words of its entries of several words."""
        return frozenset(lemma.partition("_")[0] for lemma in self._reader.all_lemma_names() if "_" in lemma)

    def _forms(self, word: str) -> list[tuple[str, list[Any]]]:
        """Returns each base form of a lower-case word or underscored phrase, with its most frequent senses."""
        offsets = self._reader._lemma_pos_offset_map
        return [
            (form, [self._reader.synset_from_pos_and_offset(pos, offset) for offset in offsets[form][pos][:_SENSES]])
            for pos in "nvar"
            for form in self._reader._morphy(word, pos)
        ]

    def _entry(self, word: str) -> Entry:
        forms = self._forms(word)
        senses = [sense for _, form_senses in forms for sense in form_senses]
        lemmas = [
            lemma
            for form, form_senses in forms
            for s in form_senses
            for lemma in s.lemmas()
            if lemma.name().lower() == form
        ]
        parents = [parent for sense in senses for parent in _parents(sense)]
        return Entry(
            frozenset(form for form, _ in forms),
            frozenset(sense.name() for sense in senses),
            frozenset(sense.name() for parent in parents for sense in (parent, *_parents(parent))),
            frozenset(other.name().lower() for lemma in lemmas for other in lemma.antonyms()),
            frozenset(
                other.name().lower()
                for lemma in lemmas
                for other in (*lemma.derivationally_related_forms(), *lemma.pertainyms())
            ),
        )

    def opposites(self, lemma: str, pos: str) -> list[str]:
        """Returns the antonyms of a lemma's most frequent sense. `pos` is n, v or a."""
        lemmas = (entry for sense in self._commonest(lemma, pos) for entry in sense.lemmas() if entry.name() == lemma)
        return [other.name() for entry in lemmas for other in entry.antonyms()]

    def broader(self, noun: str) -> list[str]:
        """Returns common words for the hypernyms of a noun's most frequent sense, nearest first."""
        above = (hypernym for sense in self._commonest(noun, "n") for hypernym in sense.closure(_parents))
        concrete = (sense for sense in above if sense.min_depth() >= _MIN_DEPTH)
        lemmas = (lemma for sense in concrete for lemma in sense.lemmas()[:1] if lemma.count() >= _MIN_COUNT)
        return [lemma.name() for lemma in lemmas if self._commonest(lemma.name(), "n") == [lemma.synset()]]

    def _commonest(self, lemma: str, pos: str) -> list[Any]:
        offsets = self._reader._lemma_pos_offset_map.get(lemma, {}).get(pos, ())
        return [self._reader.synset_from_pos_and_offset(pos, offset) for offset in offsets[:1]]

    def _distances(self, word: str) -> dict[str, float]:
        """Returns, for each sense at or above the word's own, the least information lost in going up to it.

        The Jiang-Conrath distance of two words is the least sum of these over the senses that they share.
        """
        distances: dict[str, float] = {}
        for sense in (sense for _, senses in self._forms(word) for sense in senses if sense.pos() in "nv"):
            for above in self._ancestors(sense):
                lost = math.log((self._counts[above] + 1) / (self._counts[sense.name()] + 1))
                distances[above] = min(lost, distances.get(above, math.inf))
        return distances

    def _find_ancestors(self, sense: Any) -> frozenset[str]:
        # The 3.0 database has a cycle among its verbs, so this cannot recurse.
        ancestors, queue = {sense}, [sense]
        while queue:
            above = set(_parents(queue.pop())) - ancestors
            ancestors |= above
            queue += above
        return frozenset(ancestor.name() for ancestor in ancestors)

    @cached_property
    def _counts(self) -> Counter[str]:
        """How often each sense, or one below it, was tagged. The published tables do not fit Debian's build."""
        counts: Counter[str] = Counter()
        for line in read_lines(self._folder / "cntlist.rev"):
            key, number, count = line.split()
            lemma, _, code = key.partition("%")
            pos = _POS.get(code[0])
            for offset in self._reader._lemma_pos_offset_map.get(lemma, {}).get(pos, [])[int(number) - 1 : int(number)]:
                for above in self._ancestors(self._reader.synset_from_pos_and_offset(pos, offset)):
                    counts[above] += int(count)
        return counts


def _parents(sense: Any) -> list[Any]:
    return [*sense.hypernyms(), *sense.instance_hypernyms()]


def _reader(folder: Path) -> Any:
    import nltk
    from nltk.corpus.reader.wordnet import WordNetCorpusReader

    class Reader(WordNetCorpusReader):
        """Needs neither the names of the lexicographers' files, which Debian leaves out, nor a second WordNet."""

        def open(self, file: str) -> Any:
            if file == "lexnames":
                return io.StringIO("".join(f"{number} file{number} 0\n" for number in range(45)))
            return super().open(file)

        def map_wn(self, version: str = "") -> None:
            return None

    nltk.data.path.append(str(folder.resolve()))
    with warnings.catch_warnings(action="ignore"):  # that it has no other languages
        return Reader(str(folder.resolve()), None)
