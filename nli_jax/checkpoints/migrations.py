"""Bringing what earlier releases stored up to the current formats, so that no other code needs to know them."""

from typing import Any

import numpy as np

from nli_jax.settings.base import dotted
from nli_jax.text.edits import KINDS

_RUN_BEHAVIOUR_OF_0_1 = {"search.per_set": "all_rules", "attack.preset": "paper", "model.hidden_dropout": 0.0}
"""What release 0.1 did, and had no keys for."""
_RENAMED_SINCE_0_1 = {"model_labels": "labels", "prompt_text": "prompt", "transforms_file": "transforms_sha256"}


def training_checkpoint(checkpoint: dict[str, Any], step: int) -> dict[str, Any]:
    """Up to version 3 of the run folder, a checkpoint held neither its step nor the shapes of its batches.

    The step is also the last array of the optimiser's state, where the learning-rate schedule counts.
    """
    if "step" in checkpoint:
        return checkpoint
    opt_state = [*checkpoint.get("opt_state", ()), np.int32(step)]
    return checkpoint | {"step": step, "opt_state": opt_state, "batch_shapes": np.frombuffer(b"[]", np.uint8)}


def run_settings(stored: dict[str, Any], manifest: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives a run's stored settings by dotted key, and those whose defaults have changed since the run began.

    Release 0.1 stored no version, and nearly all defaults have changed since. In 0.2 the preset paper took a maximum.
    """
    settings, version = dotted(stored), stored.get("version")
    settings.setdefault("fingerprint", {"training pairs": manifest.get("data_sha256")})
    if not version:
        return (settings := _RUN_BEHAVIOUR_OF_0_1 | settings), settings
    took_maximum = version == 3 and (settings.get("preset"), settings["search.aggregate"]) == ("paper", "max")
    return settings, {"search.aggregate": "max"} if took_maximum else {}


def repair_settings(stored: dict[str, Any], examples: int, layers: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Does the same for an unfinished repair, on that many training `examples`, of a model of that many `layers`."""
    settings = {"fingerprint": {"training and dev pairs": stored["data"]} if stored.get("data") else {}, **stored}
    if stored.get("version") == 3 and layers and not stored["steps"]:
        passes = 1 if stored["evidence"] == "check" else 8
        steps = {"steps": min(max(passes * examples // stored["batch_size"], 120), 510)}
        return settings | steps, steps
    if "version" not in stored:
        settings = {"method": "penalty", "attack_seeds": 0, "rank": 0, "edits": KINDS, **settings}
        count = min(3 * -(-examples // stored["batch_size"]), 2000 if settings["method"] == "teach" else 800)
        defaults = {"rules": stored["rule_text"], "steps": count, "learning_rate": 5e-5 if layers else None}
        settings |= {new: stored[old] for old, new in _RENAMED_SINCE_0_1.items() if old in stored}
        settings |= {name: stored[name] or value for name, value in defaults.items()}
    return settings, {} if stored.get("version") else settings


def attack_settings(header: dict[str, Any]) -> dict[str, Any]:
    """Version 1 of an unfinished attack had a digest of its seed pairs alone."""
    settings = header["settings"]
    return {"fingerprint": {"seed pairs": settings.get("data")}, **settings}


def candidates(stored: dict[str, Any]) -> list[dict[str, Any]]:
    """The checkpoints that a repair has evaluated. In release 0.1 they had only counts, and shared one floor."""
    return [{"weighted": one["violations"], "floor": stored["floor"], **one} for one in stored["candidates"]]
