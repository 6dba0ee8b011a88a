"""How well a model tells entailment from the rest, whatever the share of each in the data."""

import numpy as np
from jaxtyping import Bool, Float


def balanced_accuracy(entailed: Bool[np.ndarray, " pairs"], said: Bool[np.ndarray, " pairs"]) -> float | None:
    """The mean of the two classes' recalls. None unless both occur."""
    if entailed.all() or not entailed.any():
        return None
    return float(said[entailed].mean() + (~said[~entailed]).mean()) / 2


def auc(entailed: Bool[np.ndarray, " pairs"], scores: Float[np.ndarray, " pairs"]) -> float | None:
    """The chance that an entailed pair outscores another, a tie counting half. None unless both classes occur."""
    if entailed.all() or not entailed.any():
        return None
    rest = np.sort(scores[~entailed])
    below, not_above = (np.searchsorted(rest, scores[entailed], side) for side in ("left", "right"))
    return float((below + not_above).mean() / (2 * len(rest)))
