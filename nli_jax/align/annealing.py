"""Decodes an alignment, which is the best set of phrase matches that do not overlap, by simulated annealing.

A match is an EQ or SUB edit. Every token outside the matches is deleted or inserted, so an alignment's score is a
constant plus its matches' gains: each one's score, less that of deleting and inserting its tokens.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int

Gains = Float[np.ndarray, "premise_size hypothesis_size premise hypothesis"]
"""`gains[m, n, i, j]` is the gain of matching m + 1 premise tokens from i with n + 1 hypothesis tokens from j."""
PhraseMatches = Int[np.ndarray, "matches 4"]
"""Phrase matches, each as a row (m, n, i, j) of indices into `Gains`."""

STEPS, FIRST_TEMPERATURE, COOLING = 100, 40.0, 0.9
"""The annealing schedule: the number of steps, the first temperature, and the factor on it at each step."""
_MAX_CANDIDATES = 1024


def anneal(gains: Gains, rng: np.random.Generator) -> PhraseMatches:
    """Searches for the matches that do not overlap and have the highest total gain.

    Each step adds one match and drops those that it overlaps. The best state seen is then improved greedily.
    """
    candidates = _candidate_matches(gains)
    overlap = overlaps(candidates)
    chosen = overlap.sum(axis=1) == 1
    if not chosen.all():
        contested = np.flatnonzero(~chosen)
        chosen[contested] = _search(gains[tuple(candidates[contested].T)], overlap[np.ix_(contested, contested)], rng)
    return candidates[chosen]


def overlaps(matches: PhraseMatches) -> Bool[np.ndarray, "matches matches"]:
    first, last = matches[:, 2:], matches[:, 2:] + matches[:, :2]
    return ((first[:, None] <= last) & (first <= last[:, None])).any(axis=2)


@lru_cache(maxsize=4096)
def in_bounds(shape: tuple[int, ...]) -> Bool[np.ndarray, "premise_size hypothesis_size premise hypothesis"]:
    m, n, i, j = np.indices(shape, sparse=True)
    return (i + m < shape[2]) & (j + n < shape[3])


def _candidate_matches(gains: Gains) -> PhraseMatches:
    """Lists the matches that a best alignment may need: those that gain more than nothing and than any match inside
    them.
    """
    gains = np.where(in_bounds(gains.shape), gains, 0)
    best, inside = gains.copy(), np.zeros_like(gains)
    for m in range(1, len(gains)):
        best[m, :, :-1] = np.maximum(best[m, :, :-1], np.maximum(best[m - 1, :, :-1], best[m - 1, :, 1:]))
    for n in range(1, gains.shape[1]):
        inside[:, n, :, :-1] = np.maximum(best[:, n - 1, :, :-1], best[:, n - 1, :, 1:])
        best[:, n] = np.maximum(best[:, n], inside[:, n])
    inside[1:, :, :-1] = np.maximum(inside[1:, :, :-1], np.maximum(best[:-1, :, :-1], best[:-1, :, 1:]))
    candidates = np.argwhere(gains > np.maximum(inside, 0))
    return candidates[np.argsort(-gains[tuple(candidates.T)], kind="stable")[:_MAX_CANDIDATES]]


def _search(
    gains: Float[np.ndarray, " matches"], overlap: Bool[np.ndarray, "matches matches"], rng: np.random.Generator
) -> Bool[np.ndarray, " matches"]:
    """Anneals among overlapping matches. An argmax under Gumbel noise × T samples in proportion to exp(score ÷ T)."""
    gains = gains.astype(float)
    costs, apart = overlap * gains, 1.0 - overlap
    noise = rng.gumbel(size=(STEPS, len(gains))) * (FIRST_TEMPERATURE * COOLING ** np.arange(STEPS))[:, None] + gains
    states = np.zeros((STEPS + 1, len(gains)))
    for step in range(STEPS):
        added = (noise[step] - costs.dot(states[step])).argmax()
        np.multiply(states[step], apart[added], out=states[step + 1])
        states[step + 1, added] = 1
    state = states[(states @ gains).argmax()]
    while (changes := gains - costs @ state).max() > 1e-9:
        state *= apart[changes.argmax()]
        state[changes.argmax()] = 1
    return state > 0
