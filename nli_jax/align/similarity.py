"""How alike every premise word or phrase is to every hypothesis one, by spelling, WordNet and word vectors."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

import numpy as np
from jaxtyping import Float
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from nli_jax.align.words import Words
from nli_jax.data.wordnet import WordNet

Grid = Float[np.ndarray, "premise hypothesis"]


@dataclass(frozen=True)
class Resources:
    wordnet: WordNet | None = None
    vectors: Mapping[str, Float[np.ndarray, " dimensions"]] | None = None
    """Of unit length, by lower-case word."""


def spelling(premise: Sequence[str], hypothesis: Sequence[str]) -> Grid:
    """One less the edit distance over the longer length."""
    return cdist(premise, hypothesis, scorer=Levenshtein.normalized_similarity)


def equal(premise: Sequence[str], hypothesis: Sequence[str]) -> Grid:
    ids = {word: number for number, word in enumerate(hypothesis)}
    p, h = (np.array([ids.get(word, -1) for word in side]) for side in (premise, hypothesis))
    return (p[:, None] == h).astype(np.float32)


def sharing(premise: Sequence[Collection[Hashable]], hypothesis: Sequence[Collection[Hashable]]) -> Grid:
    """1 where two collections have a member in common."""
    grid = np.zeros((len(premise), len(hypothesis)), np.float32)
    if shared := set().union(*hypothesis).intersection(chain.from_iterable(premise)):
        columns = [(j, shared.intersection(keys)) for j, keys in enumerate(hypothesis) if not shared.isdisjoint(keys)]
        for i, keys in enumerate(premise):
            for j, theirs in () if shared.isdisjoint(keys) else columns:
                if not theirs.isdisjoint(keys):
                    grid[i, j] = 1
    return grid


def looked_up(words: Words) -> list[str]:
    """WordNet reads "in" as an inch and "is" as iodines, so function words are not looked up."""
    return [word if content else "" for word, content in zip(words.lower, words.is_content, strict=True)]


def relations(wordnet: WordNet, premise: Sequence[str], hypothesis: Sequence[str]) -> dict[str, Grid]:
    p, h = ([wordnet.entry(word) for word in side] for side in (premise, hypothesis))
    senses, lemmas = [entry.senses for entry in h], [entry.lemmas for entry in h]
    return {
        "lemma": sharing([entry.lemmas for entry in p], lemmas),
        "synonym": sharing([entry.senses for entry in p], senses),
        "hyponym": sharing([entry.broader for entry in p], senses),
        "hypernym": sharing([entry.senses for entry in p], [entry.broader for entry in h]),
        "antonym": sharing([entry.antonyms for entry in p], lemmas),
        "derived": np.maximum(
            sharing([entry.relatives for entry in p], lemmas),
            sharing([entry.lemmas for entry in p], [entry.relatives for entry in h]),
        ),
    }


def jiang_conrath(wordnet: WordNet, premise: Sequence[str], hypothesis: Sequence[str]) -> Grid:
    """1 ÷ (1 + the distance) between the closest senses, or 0 if nothing is above both."""
    grid = np.zeros((len(premise), len(hypothesis)), np.float32)
    others = [(j, wordnet.distances(word)) for j, word in enumerate(hypothesis) if word]
    for i, ours in enumerate(map(wordnet.distances, premise)):
        for j, theirs in others if ours else ():
            if shared := ours.keys() & theirs.keys():
                grid[i, j] = 1 / (1 + min(ours[sense] + theirs[sense] for sense in shared))
    return grid


def cosine(vectors: Mapping[str, np.ndarray], premise: Sequence[str], hypothesis: Sequence[str]) -> Grid:
    """Never below 0, which is also what a word without a vector gets."""
    unknown = 0 * next(iter(vectors.values()))
    p, h = (np.stack([vectors.get(word, unknown) for word in side]) for side in (premise, hypothesis))
    return np.maximum(p @ h.T, 0)


def terms(wordnet: WordNet, words: Words, max_phrase: int) -> dict[tuple[int, int], str]:
    """The words, and the phrases that are WordNet entries, as "give_up", by size (less one) and start."""
    found = {(0, start): word for start, word in enumerate(looked_up(words))}
    for start, word in enumerate(words.lower):
        for phrase in _phrase_starts(wordnet, word):
            for extra, following in enumerate(words.lower[start + 1 : start + max_phrase], 1):
                phrase = f"{phrase}_{following}"
                if wordnet.entry(phrase).senses:
                    found[extra, start] = phrase
    return found


@lru_cache(maxsize=1 << 17)
def _phrase_starts(wordnet: WordNet, word: str) -> list[str]:
    return sorted(wordnet.phrase_starts.intersection((word, *wordnet.entry(word).lemmas)))
