"""Bringing what earlier releases stored up to the current formats, so that no other code needs to know them."""

import math
from typing import Any

import numpy as np

from nli_jax.settings.base import dotted
from nli_jax.text.edits import KINDS

_RUN_BEHAVIOUR_OF_0_1 = {"search.per_set": "all_rules", "attack.preset": "paper", "model.hidden_dropout": 0.0}
"""What release 0.1 did, and had no keys for."""
_RUN_BEHAVIOUR_OF_0_2 = {"in_batch.pool_weight": 0.0}
"""What releases up to 0.2 did, and had no keys for."""
_RENAMED_SINCE_0_1 = {"model_labels": "labels", "prompt_text": "prompt", "transforms_file": "transforms_sha256"}


def training_checkpoint(checkpoint: dict[str, Any], step: int) -> dict[str, Any]:
    """Adds the step and the batch shapes to a checkpoint from version 3 of the run folder or earlier.

    The step is also the last array of the optimiser's state, where the learning-rate schedule counts.
    """
    if "step" in checkpoint:
        return checkpoint
    opt_state = [*checkpoint.get("opt_state", ()), np.int32(step)]
    return checkpoint | {"step": step, "opt_state": opt_state, "batch_shapes": np.frombuffer(b"[]", np.uint8)}


def run_settings(stored: dict[str, Any], manifest: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Reads the settings that a run stored, in any release.

    Args:
        stored: the contents of the run's config.json.
        manifest: the contents of its run.json.

    Returns:
        The settings by dotted key, and the former values of those whose defaults have changed since the run began.
    """
    settings, version = dotted(stored), stored.get("version")
    settings.setdefault("fingerprint", {"training pairs": manifest.get("data_sha256")})
    if not version:  # Release 0.1 stored no version, and nearly all defaults have changed since.
        settings = _RUN_BEHAVIOUR_OF_0_1 | _RUN_BEHAVIOUR_OF_0_2 | settings
        return settings, settings
    if version > 3:
        return settings, {}
    former_defaults: dict[str, Any] = dict(_RUN_BEHAVIOUR_OF_0_2)
    if settings.get("preset") == "paper" and settings["search.aggregate"] == "max":
        former_defaults["search.aggregate"] = "max"
    return settings, former_defaults


def repair_settings(stored: dict[str, Any], examples: int, layers: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Reads the settings that an unfinished repair stored, in any release.

    Args:
        stored: the contents of the repair's config.json.
        examples: how many training examples it has, which decided the default number of steps.
        layers: how many transformer layers its model has, or 0 if the model is not a transformer.

    Returns:
        The settings, and the former values of those whose defaults have changed since the repair began.
    """
    digests = {"training and dev pairs": stored["data"]} if stored.get("data") else {}
    settings = {"fingerprint": digests, "pool_weight": 0.0, **stored}
    if stored.get("version") == 3:
        former_defaults: dict[str, Any] = {"pool_weight": 0.0}
        if layers and not stored["steps"]:
            passes = 1 if stored["evidence"] == "check" else 8
            former_defaults["steps"] = min(max(passes * examples // stored["batch_size"], 120), 510)
        return settings | former_defaults, former_defaults
    if "version" not in stored:
        settings = {"method": "penalty", "attack_seeds": 0, "rank": 0, "edits": KINDS, **settings}
        most_steps = 2000 if settings["method"] == "teach" else 800
        steps = min(3 * math.ceil(examples / stored["batch_size"]), most_steps)
        defaults = {"rules": stored["rule_text"], "steps": steps, "learning_rate": 5e-5 if layers else None}
        settings |= {new: stored[old] for old, new in _RENAMED_SINCE_0_1.items() if old in stored}
        settings |= {name: stored[name] or value for name, value in defaults.items()}
    return settings, {} if stored.get("version") else settings


def attack_settings(header: dict[str, Any]) -> dict[str, Any]:
    """Reads the settings of an unfinished attack. Version 1 had a digest of only its seed pairs."""
    settings = header["settings"]
    return {"fingerprint": {"seed pairs": settings.get("data")}, **settings}


def check_outcomes(stored: dict[str, Any]) -> list[tuple[str | None, bool | None]]:
    """Rebuilds the (verdict, label) of each answer from the counts, precision and recall in a version 1 check.json."""
    labelled = stored.get("labels", {}).get("answers", {"count": 0, "unsupported": 0, "recall": 0, "precision": 0})
    caught = round((labelled["recall"] or 0) * labelled["unsupported"])
    supported = labelled["count"] - labelled["unsupported"]
    false_alarms = round(caught / labelled["precision"]) - caught if caught else min(stored["unsupported"], supported)
    counts: dict[tuple[str | None, bool | None], int] = {
        ("unsupported", False): caught,
        ("supported", False): labelled["unsupported"] - caught,
        ("unsupported", True): false_alarms,
        ("supported", True): supported - false_alarms,
        ("unsupported", None): stored["unsupported"] - caught - false_alarms,
        (None, None): stored["errors"],
    }
    counts["supported", None] = stored["answers"] - sum(counts.values())
    return [outcome for outcome, count in counts.items() for _ in range(count)]


def candidates(stored: dict[str, Any]) -> list[dict[str, Any]]:
    """Reads the checkpoints that a repair has evaluated. In release 0.1 they had only counts, and shared one floor."""
    return [
        {"weighted": candidate["violations"], "floor": stored["floor"], **candidate}
        for candidate in stored["candidates"]
    ]
