"""Converts alignments between token links and the EQ, SUB, DEL and INS edits of phrases."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from jaxtyping import Float

from nli_jax.align.annealing import Gains, PhraseMatches, anneal
from nli_jax.text.alignment import Alignment, Link

MAX_PHRASE = 6
_STOPS = (".", "!", "?")


@dataclass(frozen=True)
class PhraseEdit:
    """An edit of phrases. Those of an EQ differ at most in case. DEL has no hypothesis tokens, and INS no premise
    tokens.
    """

    kind: str
    premise: range
    hypothesis: range


def to_edits(alignment: Alignment, max_phrase: int = MAX_PHRASE) -> list[PhraseEdit]:
    """Returns the edits that are nearest to an alignment's links: those of the hypothesis in order, then the
    deletions.
    """
    edits = []
    for m, n, i, j in nearest_matches(alignment, max_phrase).tolist():
        sides = alignment.premise[i : i + m + 1], alignment.hypothesis[j : j + n + 1]
        kind = "EQ" if " ".join(sides[0]).lower() == " ".join(sides[1]).lower() else "SUB"
        edits.append(PhraseEdit(kind, range(i, i + m + 1), range(j, j + n + 1)))
    kept, matched = {i for edit in edits for i in edit.premise}, {j for edit in edits for j in edit.hypothesis}
    edits += [
        PhraseEdit("INS", range(0), range(j, j + 1)) for j in range(len(alignment.hypothesis)) if j not in matched
    ]
    edits.sort(key=lambda edit: edit.hypothesis.start)
    return edits + [
        PhraseEdit("DEL", range(i, i + 1), range(0)) for i in range(len(alignment.premise)) if i not in kept
    ]


def to_links(matches: Iterable[Iterable[int]]) -> frozenset[Link]:
    """Links every premise token of each match to every hypothesis token of it."""
    return frozenset(link for m, n, i, j in matches for link in product(range(i, i + m + 1), range(j, j + n + 1)))


def relink_final_stop(alignment: Alignment) -> Alignment:
    """Moves the link of the hypothesis's full stop back to the end of the last premise sentence that it draws on.

    The features see no sentences, and so prefer the premise's last stop. So does MSR's gold, where this costs 0.3 F1.
    """
    premise, last = alignment.premise, len(alignment.hypothesis) - 1
    stops = [link for link in alignment.links if link[1] == last and premise[link[0]] in _STOPS]
    others = alignment.links.difference(stops)
    if len(stops) != 1 or not others:
        return alignment
    for i in range(max(i for i, _ in others) + 1, stops[0][0]):
        before, after = premise[i - 1], premise[i + 1]
        abbreviated = before.isalpha() and len(before) <= (3 if before.istitle() else 1)  # as Mrs. and U.S.
        if premise[i] == alignment.hypothesis[last] and after[0].isupper() and not abbreviated:
            return replace(alignment, links=others | {(i, last)})
    return alignment


def nearest_matches(alignment: Alignment, max_phrase: int) -> PhraseMatches:
    """Finds the phrase matches that lose and add the fewest links. Ties favour links between identical words."""
    worth = np.full((len(alignment.premise), len(alignment.hypothesis)), -1.01)
    for i, j in alignment.links:
        is_same_word = alignment.premise[i].lower() == alignment.hypothesis[j].lower()
        worth[i, j] = 1.001 if is_same_word else 1.0
    return anneal(block_sums(worth, max_phrase), np.random.default_rng(0))


def block_sums(grid: Float[np.ndarray, "premise hypothesis"], max_phrase: int) -> Gains:
    """Sums a matrix over the links of every possible phrase match."""
    sums = np.zeros((max_phrase, max_phrase, *grid.shape), grid.dtype)
    for m in range(max_phrase):
        sums[m:, 0, : max(len(grid) - m, 0)] += grid[m:]
    for n in range(1, max_phrase):
        sums[:, n, :, :-n] = sums[:, n - 1, :, :-n] + sums[:, 0, :, n:]
    return sums
