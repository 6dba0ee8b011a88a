"""Similarity matrices between the words or phrases of a premise and a hypothesis, by spelling, WordNet and vectors."""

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

SimilarityMatrix = Float[np.ndarray, "premise hypothesis"]


@dataclass(frozen=True)
class LexicalResources:
    wordnet: WordNet | None = None
    vectors: Mapping[str, Float[np.ndarray, " dimensions"]] | None = None
    """Word vectors of unit length, by lower-case word."""


def spelling(premise: Sequence[str], hypothesis: Sequence[str]) -> SimilarityMatrix:
    """Computes 1 minus the edit distance divided by the longer length, for each pair of words."""
    return cdist(premise, hypothesis, scorer=Levenshtein.normalized_similarity)


def equal(premise: Sequence[str], hypothesis: Sequence[str]) -> SimilarityMatrix:
    ids = {word: number for number, word in enumerate(hypothesis)}
    p, h = (np.array([ids.get(word, -1) for word in side]) for side in (premise, hypothesis))
    return (p[:, None] == h).astype(np.float32)


def sharing(premise: Sequence[Collection[Hashable]], hypothesis: Sequence[Collection[Hashable]]) -> SimilarityMatrix:
    """Marks with 1 each pair of collections that have a member in common."""
    grid = np.zeros((len(premise), len(hypothesis)), np.float32)
    if shared := set().union(*hypothesis).intersection(chain.from_iterable(premise)):
        columns = [(j, shared.intersection(keys)) for j, keys in enumerate(hypothesis) if not shared.isdisjoint(keys)]
        for i, keys in enumerate(premise):
            if shared.isdisjoint(keys):
                continue
            for j, of_hypothesis in columns:
                if not of_hypothesis.isdisjoint(keys):
                    grid[i, j] = 1
    return grid


def looked_up(words: Words) -> list[str]:
    """Returns the words to look up in WordNet. Function words are blanked, as it reads "in" as an inch."""
    return [word if content else "" for word, content in zip(words.lower, words.is_content, strict=True)]


def relations(wordnet: WordNet, premise: Sequence[str], hypothesis: Sequence[str]) -> dict[str, SimilarityMatrix]:
    """Marks the pairs of words that stand in each WordNet relation."""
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


def jiang_conrath(wordnet: WordNet, premise: Sequence[str], hypothesis: Sequence[str]) -> SimilarityMatrix:
    """Computes 1 ÷ (1 + the Jiang-Conrath distance) of the closest senses, or 0 if they share no hypernym."""
    grid = np.zeros((len(premise), len(hypothesis)), np.float32)
    others = [(j, wordnet.distances(word)) for j, word in enumerate(hypothesis) if word]
    for i, of_premise in enumerate(map(wordnet.distances, premise)):
        if not of_premise:
            continue
        for j, of_hypothesis in others:
            if shared := of_premise.keys() & of_hypothesis.keys():
                grid[i, j] = 1 / (1 + min(of_premise[sense] + of_hypothesis[sense] for sense in shared))
    return grid


def cosine(vectors: Mapping[str, np.ndarray], premise: Sequence[str], hypothesis: Sequence[str]) -> SimilarityMatrix:
    """Computes the cosine similarity of word vectors, clipped at 0. A word without a vector gets 0."""
    unknown = 0 * next(iter(vectors.values()))
    p, h = (np.stack([vectors.get(word, unknown) for word in side]) for side in (premise, hypothesis))
    return np.maximum(p @ h.T, 0)


def terms(wordnet: WordNet, words: Words, max_phrase: int) -> dict[tuple[int, int], str]:
    """Returns a sentence's words and its WordNet phrases, such as "give_up", by (length − 1, start)."""
    by_position = {(0, start): word for start, word in enumerate(looked_up(words))}
    for start, word in enumerate(words.lower):
        for phrase in _phrase_starts(wordnet, word):
            for extra, following in enumerate(words.lower[start + 1 : start + max_phrase], 1):
                phrase = f"{phrase}_{following}"
                if wordnet.entry(phrase).senses:
                    by_position[extra, start] = phrase
    return by_position


@lru_cache(maxsize=1 << 17)
def _phrase_starts(wordnet: WordNet, word: str) -> list[str]:
    return sorted(wordnet.phrase_starts.intersection((word, *wordnet.entry(word).lemmas)))
