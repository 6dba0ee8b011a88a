"""Measures how well alignments match gold ones, and how well their scores predict entailment."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from nli_jax.errors import InputError
from nli_jax.text.alignment import Alignment


def link_scores(predicted: Sequence[Alignment], gold: Sequence[Alignment]) -> dict[str, float]:
    """Computes precision and recall of sure links as means over pairs, their F1, and the share of exact matches.

    A pair with no links to judge has a precision (or recall) of 1 only if the other side has none either.
    """
    if not any(pair.links for pair in gold):
        raise InputError("there is nothing to score against: no gold pair has a sure link")
    by_pair = []
    for prediction, reference in zip(predicted, gold, strict=True):
        right, is_exact = len(prediction.links & reference.links), float(prediction.links == reference.links)
        precision = right / len(prediction.links) if prediction.links else is_exact
        recall = right / len(reference.links) if reference.links else is_exact
        by_pair.append([precision, recall, is_exact])
    precision, recall, exact = np.mean(by_pair, axis=0).tolist()
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {"precision": precision, "recall": recall, "f1": f1, "exact": exact}


def recall_by_kind(predicted: Sequence[Alignment], gold: Sequence[Alignment]) -> dict[str, float | None]:
    """Computes the recall of three kinds of gold link.

    A link is in a group if either of its words has another link. Otherwise its words are identical, ignoring case, or
    other.
    """
    recalled, total = Counter[str](), Counter[str]()
    for prediction, reference in zip(predicted, gold, strict=True):
        rows, columns = Counter(i for i, _ in reference.links), Counter(j for _, j in reference.links)
        for i, j in reference.links:
            identical = reference.premise[i].lower() == reference.hypothesis[j].lower()
            kind = "groups" if rows[i] + columns[j] > 2 else "identical" if identical else "other"
            total[kind] += 1
            recalled[kind] += (i, j) in prediction.links
    return {kind: recalled[kind] / total[kind] if total[kind] else None for kind in ("identical", "other", "groups")}


def best_threshold(scores: Float[np.ndarray, " pairs"], entailed: Bool[np.ndarray, " pairs"]) -> float:
    """Finds the most accurate threshold for "entailed if the score is above it", midway between two scores."""
    distinct, rank = np.unique(scores, return_inverse=True)
    thresholds = np.concatenate([distinct[:1] - 1, (distinct[:-1] + distinct[1:]) / 2, distinct[-1:] + 1])
    gain_by_score = np.bincount(rank, np.where(entailed, -1, 1))  # in right predictions, once it is rejected
    gain_by_threshold = np.concatenate([[0], gain_by_score.cumsum()])
    return float(thresholds[gain_by_threshold.argmax()])


def entailment_scores(
    scores: Float[np.ndarray, " pairs"], entailed: Bool[np.ndarray, " pairs"], threshold: float
) -> dict[str, float]:
    """Computes accuracy at the threshold, and average precision, in which equal scores share a rank."""
    _, rank, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    hits = np.bincount(rank, entailed)
    return {
        "accuracy": float(np.mean((scores > threshold) == entailed)),
        "average_precision": float((hits * hits.cumsum() / counts.cumsum()).sum() / hits.sum()),
    }
