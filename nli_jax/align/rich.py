"""The default features: separate similarity measures, wider context, and how a link compares with competing links.

Most of MANLI's errors are links between equal function words. So links are sorted into kinds, each with weights of its
own, and a link is judged by the content words that match around it.
"""

from functools import lru_cache

import numpy as np
from rapidfuzz.distance import Prefix
from rapidfuzz.process import cdist

from nli_jax.align import similarity
from nli_jax.align import words as classes
from nli_jax.align.features import EditFeatures, shifted
from nli_jax.align.similarity import LexicalResources, SimilarityMatrix
from nli_jax.align.words import Words
from nli_jax.data.wordnet import WordNet

NamedFeatures = dict[str, np.ndarray]

_NEIGHBOURS = ((-1, -1), (1, 1), (-2, -2), (2, 2), (-1, 1), (1, -1), (-2, -1), (-1, -2), (2, 1), (1, 2))
_FREQUENT_WORDS = ("the", "a", "of", "in", "to", "be", "'s", "and", "that", ",", '"')
_CLASS_FEATURE_NAMES = (
    *(f"{side} {name}" for side in ("hypothesis", "premise") for name in classes.CLASSES),
    *(f"hypothesis word {word}" for word in _FREQUENT_WORDS),
)


def rich(premise: Words, hypothesis: Words, resources: LexicalResources, max_phrase: int) -> EditFeatures:
    same = similarity.equal(premise.lower, hypothesis.lower)
    content = np.outer(premise.is_content, hypothesis.is_content)
    lexical = _lexical(premise, hypothesis, resources, max_phrase)
    variant = np.max([same, *(lexical[name] for name in ("stem", "lemma") if name in lexical)], axis=0)
    related = [grid for name, grid in lexical.items() if name in ("synonym", "derived", "part", "initials", "phrase")]
    loosely = [grid for name, grid in lexical.items() if name in ("hyponym", "hypernym", "antonym")]
    close = (lexical["spelling"] >= 0.75) | (lexical["prefix"] >= 0.8)
    alike = np.max([variant, 0.8 * close * content, *(0.8 * g for g in related), *(0.5 * g for g in loosely)], axis=0)

    anchors = alike * content / np.sqrt(np.maximum(np.outer(variant.sum(axis=1), variant.sum(axis=0)), 1))
    context = _context(premise, hypothesis, alike, anchors)
    links = {
        **{"bias": np.ones(1), "same": same, "alike": alike, **lexical, **context},
        **_competition_features(alike, context),
        **_classes(premise, hypothesis),
        **_names(premise, hypothesis, alike * content),
    }
    p, h = premise.classes[:, None], hypothesis.classes
    matching = variant > 0
    kinds = {
        "same content word": matching & content,
        "same determiner": matching & (h == classes.DETERMINER),
        "same preposition": matching & (h == classes.PREPOSITION),
        "same auxiliary": matching & (h == classes.AUXILIARY),
        "same mark": matching & (h == classes.MARK),
        "same other word": matching,
        "related words": alike > 0,
        "two names": (p == classes.NAME) & (h == classes.NAME),
        "two content words": content,
        "two function words": np.outer(~premise.is_content, ~hypothesis.is_content),
        "content and function word": np.ones(1),
    }
    shape = (max_phrase, max_phrase, len(premise), len(hypothesis))
    m, n = np.arange(max_phrase)[:, None, None, None], np.arange(max_phrase)[:, None, None]
    matches = {
        "match": np.ones(1),
        "premise phrase": m > 0,
        "hypothesis phrase": n > 0,
        "two phrases": m * n > 0,
        "premise non-constituent": ~premise.constituents(max_phrase)[:, None, :, None],
        "hypothesis non-constituent": ~hypothesis.constituents(max_phrase)[:, None],
    }
    return EditFeatures.of(shape, matches, links, kinds)


def _lexical(premise: Words, hypothesis: Words, resources: LexicalResources, max_phrase: int) -> NamedFeatures:
    prefix = cdist(premise.lower, hypothesis.lower, scorer=Prefix.similarity)
    shorter = np.minimum.outer(*([len(word) for word in words.lower] for words in (premise, hypothesis)))
    parts = [[_parts(word) for word in words.lower] for words in (premise, hypothesis)]
    measures = {
        "stem": similarity.equal(premise.stems, hypothesis.stems),
        "spelling": similarity.spelling(premise.lower, hypothesis.lower),
        "prefix": (prefix >= 3) * prefix / np.clip(shorter, 4, None),
        "part": np.maximum(
            similarity.sharing(parts[0], [(stem,) for stem in hypothesis.stems]),
            similarity.sharing([(stem,) for stem in premise.stems], parts[1]),
        ),
        "initials": np.maximum(_initials(premise, hypothesis), _initials(hypothesis, premise).T),
    }
    sides = similarity.looked_up(premise), similarity.looked_up(hypothesis)
    if resources.wordnet:
        measures |= similarity.relations(resources.wordnet, *sides)
        measures["phrase"] = _phrases(premise, hypothesis, resources.wordnet, max_phrase)
    if resources.vectors:
        cosine = similarity.cosine(resources.vectors, *sides)
        measures |= {"cosine": cosine, "high cosine": np.maximum(2 * cosine - 1, 0)}
    return measures


def _phrases(premise: Words, hypothesis: Words, wordnet: WordNet, max_phrase: int) -> SimilarityMatrix:
    """Marks the words of synonymous phrases that share no word, such as "death penalty" and "capital punishment"."""
    p, h = (similarity.terms(wordnet, words, max_phrase) for words in (premise, hypothesis))
    p_spans, h_spans = list(p), list(h)
    grid = np.zeros((len(premise), len(hypothesis)), np.float32)
    if len(p) + len(h) == len(premise) + len(hypothesis):
        return grid
    senses = ([wordnet.entry(term).senses for term in side.values()] for side in (p, h))
    for a, b in np.argwhere(similarity.sharing(*senses)).tolist():
        (m, i), (n, j) = p_spans[a], h_spans[b]
        if m + n and set(premise.stems[i : i + m + 1]).isdisjoint(hypothesis.stems[j : j + n + 1]):
            grid[i : i + m + 1, j : j + n + 1] = 1
    return grid


@lru_cache(maxsize=1 << 16)
def _parts(word: str) -> tuple[str, ...]:
    pieces = word.replace("/", "-").split("-")
    return tuple(classes.stem(piece) for piece in pieces if piece) if len(pieces) > 1 else ()


def _initials(spelt: Words, short: Words) -> SimilarityMatrix:
    """Marks the links between an abbreviation and each word that it stands for."""
    grid = np.zeros((len(spelt), len(short)), np.float32)
    capitals = [(j, token.replace(".", "").lower()) for j, token in enumerate(short.tokens) if token.isupper()]
    initials = "".join(word[0] for word in spelt.lower) if capitals else ""
    for j, letters in capitals:
        if len(letters) > 1 and (start := initials.find(letters)) >= 0:
            grid[start : start + len(letters), j] = spelt.tokens[start][0].isupper()
    return grid


@lru_cache(maxsize=1024)
def _decay_weights(length: int, reach: float) -> np.ndarray:
    """Returns a matrix whose row i weighs the tokens before i, decaying exponentially with distance."""
    distance = np.subtract.outer(np.arange(length), np.arange(length))
    return np.where(distance > 0, np.exp(-(abs(distance) - 1) / reach), 0).astype(np.float32)


@lru_cache(maxsize=1024)
def _position_features(rows: int, columns: int) -> NamedFeatures:
    i, j = np.indices((rows, columns), sparse=True)
    return {
        "distortion": abs((i + 0.5) / rows - (j + 0.5) / columns).astype(np.float32),
        "both first": (i == 0) & (j == 0),
        "hypothesis first": j == 0,
        "both last": (i == rows - 1) & (j == columns - 1),
        "one last": (i == rows - 1) != (j == columns - 1),
    }


def _context(premise: Words, hypothesis: Words, alike: SimilarityMatrix, anchors: SimilarityMatrix) -> NamedFeatures:
    near, rows, columns = shifted(alike), len(premise), len(hypothesis)
    context = {f"alike at {down:+} {right:+}": near(down, right) for down, right in _NEIGHBOURS}
    context["alike on both sides"] = near(-1, -1) * near(1, 1)
    padded = np.zeros((rows + 1, columns + 1), alike.dtype)
    padded[:-1, :-1] = alike
    for p_side, p in zip(("before", "after"), premise.content_neighbours, strict=True):
        for h_side, h in zip(("before", "after"), hypothesis.content_neighbours, strict=True):
            context[f"content {p_side} alike {h_side}"] = padded[p][:, h]
    for name, reach in (("near", 2.0), ("far", 6.0)):
        p, h = _decay_weights(rows, reach), _decay_weights(columns, reach)
        above, below = p @ anchors, p.T @ anchors
        context[f"{name} anchors before"], context[f"{name} anchors after"] = np.tanh(above @ h.T), np.tanh(below @ h)
        context[f"{name} anchors crossed"] = np.tanh(above @ h + below @ h.T)
    context["anchors on both sides"] = context["near anchors before"] * context["near anchors after"]
    return context | {
        **_position_features(rows, columns),
        "both end a clause": np.outer(*(np.append(w.classes[1:] == classes.MARK, True) for w in (premise, hypothesis))),
        "share anchored": anchors.max(axis=0).sum(keepdims=True) / max(hypothesis.is_content.sum(), 1),
    }


def _competition_features(alike: SimilarityMatrix, context: NamedFeatures) -> NamedFeatures:
    """Computes features that say whether either token of a link has a better partner."""
    support = sum(
        context[name] for name in ("alike at -1 -1", "alike at +1 +1", "near anchors before", "near anchors after")
    )
    strength = alike * (1 + support / 2 + context["far anchors crossed"] / 4)
    rivalry = {}
    for side, axis in (("hypothesis", 0), ("premise", 1)):
        rival_alike, rival_strength = _best_other(alike, axis), _best_other(strength, axis)
        rivalry[f"{side} word has a rival"] = rival_alike
        rivalry[f"{side} word's rival leads by"] = np.clip(rival_strength - strength, 0, 1.5)
        rivalry[f"{side} word is best here"] = strength > rival_strength
    free = (1 - rivalry["hypothesis word has a rival"]) * (1 - rivalry["premise word has a rival"])
    return rivalry | {"both free": free, "free and supported": free * support / 2}


def _best_other(grid: SimilarityMatrix, axis: int) -> SimilarityMatrix:
    if grid.shape[axis] == 1:
        return np.zeros_like(grid)
    ordered = np.sort(grid, axis=axis)
    best, second = ordered.take([-1], axis), ordered.take([-2], axis)
    return np.where(grid == best, second, best)


def _classes(premise: Words, hypothesis: Words) -> NamedFeatures:
    p, h = premise.classes[:, None], hypothesis.classes
    stems = np.array(hypothesis.stems)
    kinds = np.arange(len(classes.CLASSES))[:, None, None]
    named = dict(
        zip(
            _CLASS_FEATURE_NAMES,
            (*(h == kinds), *(p == kinds), *(stems == np.array(_FREQUENT_WORDS)[:, None])),
            strict=True,
        )
    )
    same = np.zeros((len(p) + 2, len(h) + 2), bool)
    same[1:-1, 1:-1], same[0, 0], same[-1, -1] = p == h, True, True
    return named | {
        "same class": same[1:-1, 1:-1],
        "same class before": same[:-2, :-2],
        "same class after": same[2:, 2:],
    }


def _names(premise: Words, hypothesis: Words, alike: SimilarityMatrix) -> NamedFeatures:
    """Computes features for links that extend a neighbouring match, as "Ada" extends that of "Lovelace" to
    "Lovelace".
    """
    named: NamedFeatures = {}
    for side, words, grid in (("premise", premise, alike), ("hypothesis", hypothesis, alike.T)):
        is_name = words.classes == classes.NAME
        run = np.cumsum(~is_name)
        earlier = (run[:, None] == run) & is_name[:, None] & is_name & (_decay_weights(len(words), np.inf) > 0)
        near, free = shifted(grid), 1 - grid.max(axis=1, keepdims=True)
        extensions = {
            "name before a match": np.minimum(earlier.T @ grid, 1),
            "name after a match": np.minimum(earlier @ grid, 1),
            "word before a match": near(1, 0),
            "word after a match": near(-1, 0),
        }
        named |= {f"{side} {name}": free * g if side == "premise" else (free * g).T for name, g in extensions.items()}
    return named
