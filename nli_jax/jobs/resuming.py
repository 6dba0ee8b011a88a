"""Decides whether the unfinished work in a folder belongs to the job that is about to resume it.

A run, a repair and an attack each store a `fingerprint`: their settings, with a digest of each input's contents.
`differences` compares two of those.
"""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from nli_jax.checkpoints.manifest import file_digest
from nli_jax.settings.base import Settings, dotted
from nli_jax.text.labels import LABELS

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Settings)

FORMAT_VERSION = 4
"""The version of the settings that are stored beside unfinished work."""
INPUTS = "fingerprint"
_FREE_TO_CHANGE = (
    *("version", "log_every", "checkpoint_every", "keep_checkpoints", "cache", "concurrency", "timeout"),
    *("microbatches", "lm.microbatches", "train.microbatches", "regularise.microbatches"),
    *("rematerialise", "model.rematerialise"),
    *("data", "data.root", "rules", "transforms", INPUTS),  # these are compared by their contents
)
"""The settings that may differ when a job resumes."""


def fingerprint(settings: Mapping[str, Any], digests: Mapping[str, str | None]) -> dict[str, Any]:
    """Joins a job's stored settings with a digest of each input, by its name. An absent input has None."""
    return {**settings, "version": FORMAT_VERSION, INPUTS: {name: sha for name, sha in digests.items() if sha}}


def digest_of_values(values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def digest_of_files(name: object) -> str | None:
    """Hashes a file, or the files in a folder. It returns None for any other name, such as one on the hub."""
    if not (isinstance(name, str | Path) and name and Path(name).exists()):
        return None
    files = sorted(filter(Path.is_file, Path(name).iterdir())) if Path(name).is_dir() else [Path(name)]
    return digest_of_values([*map(file_digest, files)])


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> str:
    """Describes how two fingerprints differ. A key that only one of them has does not count.

    >>> differences({"steps": 4, "seed": 0}, {"steps": 8, "seed": 0, "weight": 1})
    'steps was 4 and is now 8'
    >>> differences(fingerprint({}, {"dev pairs": "a1"}), fingerprint({}, {"dev pairs": "b2"}))
    'the dev pairs have changed'
    """
    stored, current = dotted(stored), dotted(current)
    for key in ("label_order", "data.label_order"):  # release 0.1 took this order for numbers, where none was given
        if not stored.get(key) and current.get(key) == list(LABELS):
            stored.pop(key, None)
    changes = [
        f"{key} was {stored[key]!r:.80} and is now {value!r:.80}"
        for key, value in current.items()
        if stored.get(key, value) != value and key not in _FREE_TO_CHANGE
    ]
    recorded, inputs = stored.get(INPUTS, {}), current.get(INPUTS, {})
    changed = [name for name, digest in inputs.items() if recorded.get(name, digest) != digest]
    if stored and not (changes or changed) and (unknown := [name for name in inputs if name not in recorded]):
        log.warning("this work has no digest of its %s, so a change there would go unnoticed", " or ".join(unknown))
    return "; ".join(changes or (f"the {name} {'have' if name.endswith('s') else 'has'} changed" for name in changed))


def with_former_defaults(
    stored: Mapping[str, Any], former_defaults: Mapping[str, Any], settings: S, explicit: Mapping[str, Any]
) -> tuple[dict[str, Any], S]:
    """Returns the stored settings in today's form, and the settings to resume with.

    Work that an earlier release began keeps that release's defaults, for every setting that is not in `explicit`.
    """
    if not former_defaults:
        return dict(stored), settings
    known = dotted(settings.stored())
    kept = {key: value for key, value in former_defaults.items() if key in known}
    former = type(settings)(**kept)
    return {**stored, **{key: dotted(former.stored())[key] for key in kept}}, former.changed(explicit)
