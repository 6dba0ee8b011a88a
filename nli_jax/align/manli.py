"""The features of MANLI, and of a token aligner like the Stanford RTE system that MANLI was compared with."""

import numpy as np

from nli_jax.align import similarity
from nli_jax.align.annealing import Gains
from nli_jax.align.features import EditFeatures, shifted
from nli_jax.align.similarity import LexicalResources, SimilarityMatrix
from nli_jax.align.words import Words

_RELATIONS = {"lemma": 0.95, "synonym": 0.9, "derived": 0.9, "hyponym": 0.7, "hypernym": 0.7, "antonym": 0.7}


def manli(premise: Words, hypothesis: Words, resources: LexicalResources, max_phrase: int) -> EditFeatures:
    """Computes the features of MacCartney et al. 2008: edit type and size, lexical similarity, and context."""
    shape = (max_phrase, max_phrase, len(premise), len(hypothesis))
    m, n, i, j = np.indices(shape, sparse=True)
    words = _word_similarity(premise, hypothesis, resources)
    spelt = _phrase_spelling(premise, hypothesis, max_phrase)
    similar, same = np.maximum(_close_only(spelt), _phrase_relations(premise, hypothesis, resources, shape)), spelt == 1
    similar[0, 0] = words
    near = shifted(words)
    return EditFeatures.of(
        shape,
        {
            "EQ": same,
            "SUB": ~same,
            "EQ size": same * (m + n),
            "SUB premise size": ~same * m,
            "SUB hypothesis size": ~same * n,
            "non-constituents": 2 - premise.constituents(max_phrase)[m, i] - hypothesis.constituents(max_phrase)[n, j],
            "similarity": similar,
            "distortion": abs((i + (m + 1) / 2) / len(premise) - (j + (n + 1) / 2) / len(hypothesis)),
            "left neighbours match": near(-1, -1),
            "right neighbours match": np.reshape([near(a + 1, b + 1) for a, b in np.ndindex(shape[:2])], shape),
        },
    )


def stanford(premise: Words, hypothesis: Words, resources: LexicalResources, max_phrase: int) -> EditFeatures:
    """Computes a token aligner's features. Shallow phrases stand in for dependencies, with their last word as
    the head.
    """
    shape = (max_phrase, max_phrase, len(premise), len(hypothesis))
    words = _word_similarity(premise, hypothesis, resources)
    near = shifted(words)
    (p_head, p_governor), (h_head, h_governor) = _heads(premise), _heads(hypothesis)
    depends = np.outer(p_head != np.arange(len(premise)), h_head != np.arange(len(hypothesis)))
    before, after = (
        np.pad(words, (0, 1))[np.ix_(p, h)]
        for p, h in zip(premise.content_neighbours, hypothesis.content_neighbours, strict=True)
    )
    same = similarity.equal(premise.lower, hypothesis.lower)
    return EditFeatures.of(
        shape,
        {
            "EQ": same,
            "SUB": 1 - same,
            "similarity": words,
            "content words": words * np.outer(premise.is_content, hypothesis.is_content),
            "same word class": premise.classes[:, None] == hypothesis.classes,
            "heads match": words[np.ix_(p_head, h_head)] * depends,
            "governors match": np.pad(words, (0, 1))[np.ix_(p_governor, h_governor)],
            "dependents match": near(-1, -1) * np.outer(_continues(premise), _continues(hypothesis)),
            "arguments before match": before,
            "arguments after match": after,
        },
    )


def _word_similarity(premise: Words, hypothesis: Words, resources: LexicalResources) -> SimilarityMatrix:
    """Returns the highest of several similarity measures, each on a scale of 0 to 1."""
    assert resources.wordnet and resources.vectors
    sides = similarity.looked_up(premise), similarity.looked_up(hypothesis)
    related = similarity.relations(resources.wordnet, *sides)
    measures = [
        _close_only(similarity.spelling(premise.lower, hypothesis.lower)),
        _RELATIONS["lemma"] * similarity.equal(premise.stems, hypothesis.stems),
        *(_RELATIONS[name] * grid for name, grid in related.items()),
        0.8 * similarity.jiang_conrath(resources.wordnet, *sides),
        0.9 * similarity.cosine(resources.vectors, *sides),
    ]
    return np.max(measures, axis=0)


def _close_only(spelt: np.ndarray) -> np.ndarray:
    """Sets a spelling similarity of one half or less to 0, since unrelated words often share half their letters."""
    return np.maximum(2 * spelt - 1, 0)


def _phrase_spelling(premise: Words, hypothesis: Words, max_phrase: int) -> Gains:
    p, h = (
        [" ".join(words.lower[start : start + size + 1]) for size in range(max_phrase) for start in range(len(words))]
        for words in (premise, hypothesis)
    )
    return similarity.spelling(p, h).reshape(max_phrase, len(premise), max_phrase, len(hypothesis)).swapaxes(1, 2)


def _phrase_relations(premise: Words, hypothesis: Words, resources: LexicalResources, shape: tuple[int, ...]) -> Gains:
    assert resources.wordnet
    p, h = (similarity.terms(resources.wordnet, words, shape[0]) for words in (premise, hypothesis))
    related = similarity.relations(resources.wordnet, list(p.values()), list(h.values()))
    (m, i), (n, j) = np.array(list(p)).T[:, :, None], np.array(list(h)).T
    similar = np.zeros(shape, np.float32)
    similar[m, n, i, j] = np.max([_RELATIONS[name] * grid for name, grid in related.items()], axis=0)
    return similar


def _heads(words: Words) -> tuple[np.ndarray, np.ndarray]:
    """Returns each token's head, and its phrase's governor, which is the content word before the phrase or -1."""
    first, last = words.chunks.searchsorted(words.chunks), words.chunks.searchsorted(words.chunks, "right") - 1
    return last, words.content_neighbours[0][first]


def _continues(words: Words) -> np.ndarray:
    return np.diff(words.chunks, prepend=-1) == 0
