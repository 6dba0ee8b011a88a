"""How well alignments match gold ones, and how well their scores predict entailment."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from nli_jax.errors import InputError
from nli_jax.text.alignment import Alignment


def link_scores(predicted: Sequence[Alignment], gold: Sequence[Alignment]) -> dict[str, float]:
    """Precision and recall of sure links, each a mean over pairs; their harmonic mean; the share of exact matches.

    A pair with no links to judge has a precision (or recall) of 1 only if the other side has none either.
    """
    if not any(pair.links for pair in gold):
        raise InputError("there is nothing to score against: no gold pair has a sure link")
    rows = []
    for ours, theirs in zip(predicted, gold, strict=True):
        right, exact = len(ours.links & theirs.links), ours.links == theirs.links
        rows.append([*(right / len(side.links) if side.links else exact for side in (ours, theirs)), exact])
    precision, recall, exact = np.mean(rows, axis=0).tolist()
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {"precision": precision, "recall": recall, "f1": f1, "exact": exact}


def recall_by_kind(predicted: Sequence[Alignment], gold: Sequence[Alignment]) -> dict[str, float | None]:
    """The share of all gold links that were found, for each kind that there is.

    A link is in a group if either word has another. If not, its words are identical, but for letter case, or other.
    """
    found, total = Counter[str](), Counter[str]()
    for ours, theirs in zip(predicted, gold, strict=True):
        rows, columns = Counter(i for i, _ in theirs.links), Counter(j for _, j in theirs.links)
        for i, j in theirs.links:
            identical = theirs.premise[i].lower() == theirs.hypothesis[j].lower()
            kind = "groups" if rows[i] + columns[j] > 2 else "identical" if identical else "other"
            total[kind] += 1
            found[kind] += (i, j) in ours.links
    return {kind: found[kind] / total[kind] if total[kind] else None for kind in ("identical", "other", "groups")}


def best_threshold(scores: Float[np.ndarray, " pairs"], entailed: Bool[np.ndarray, " pairs"]) -> float:
    """The most accurate place for "entailed if the score is above this", midway between two scores."""
    distinct, place = np.unique(scores, return_inverse=True)
    thresholds = np.concatenate([distinct[:1] - 1, (distinct[:-1] + distinct[1:]) / 2, distinct[-1:] + 1])
    return float(thresholds[np.concatenate([[0], np.bincount(place, np.where(entailed, -1, 1)).cumsum()]).argmax()])


def entailment_scores(
    scores: Float[np.ndarray, " pairs"], entailed: Bool[np.ndarray, " pairs"], threshold: float
) -> dict[str, float]:
    """In average precision, pairs with equal scores share a rank."""
    _, place, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    hits = np.bincount(place, entailed)
    return {
        "accuracy": float(np.mean((scores > threshold) == entailed)),
        "average_precision": float((hits * hits.cumsum() / counts.cumsum()).sum() / hits.sum()),
    }
