"""Bringing what earlier releases stored up to the current formats, so that no other code needs to know them."""

from typing import Any

import numpy as np


def training_checkpoint(checkpoint: dict[str, Any], step: int) -> dict[str, Any]:
    """Up to version 3 of the run folder, a checkpoint held neither its step nor the shapes of its batches.

    The step is also the last array of the optimiser's state, where the learning-rate schedule counts.
    """
    if "step" in checkpoint:
        return checkpoint
    opt_state = [*checkpoint.get("opt_state", ()), np.int32(step)]
    return checkpoint | {"step": step, "opt_state": opt_state, "batch_shapes": np.frombuffer(b"[]", np.uint8)}
