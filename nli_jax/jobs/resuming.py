"""Whether the work in a folder is that of the job which is about to go on with it.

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
"""Of the settings kept beside unfinished work."""
INPUTS = "fingerprint"
_FREE_TO_CHANGE = (
    *("version", "log_every", "checkpoint_every", "keep_checkpoints", "cache", "concurrency", "timeout"),
    *("microbatches", "lm.microbatches", "train.microbatches", "regularise.microbatches"),
    *("rematerialise", "model.rematerialise"),
    *("data", "data.root", "rules", "transforms", INPUTS),  # these are compared by their contents
)


def fingerprint(settings: Mapping[str, Any], digests: Mapping[str, str | None]) -> dict[str, Any]:
    """Joins a job's stored settings with a digest of each input, by its name. An absent input has None."""
    return {**settings, "version": FORMAT_VERSION, INPUTS: {name: sha for name, sha in digests.items() if sha}}


def digest_of_values(values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def digest_of_files(name: object) -> str | None:
    """Of a file, or of those in a folder. Any other name, such as one on the hub, has none."""
    if not (isinstance(name, str | Path) and name and Path(name).exists()):
        return None
    files = sorted(filter(Path.is_file, Path(name).iterdir())) if Path(name).is_dir() else [Path(name)]
    return digest_of_values([*map(file_digest, files)])


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Says in words how two fingerprints differ. What only one of them has is no difference.

    >>> differences({"steps": 4, "seed": 0}, {"steps": 8, "seed": 0, "weight": 1})
    'steps was 4 and is now 8'
    >>> differences(fingerprint({}, {"dev pairs": "a1"}), fingerprint({}, {"dev pairs": "b2"}))
    'the dev pairs have changed'
    """
    then, now = dotted(then), dotted(now)
    for key in ("label_order", "data.label_order"):  # release 0.1 took this order for numbers, where none was given
        if not then.get(key) and now.get(key) == list(LABELS):
            then.pop(key, None)
    changes = [
        f"{key} was {then[key]!r:.80} and is now {value!r:.80}"
        for key, value in now.items()
        if then.get(key, value) != value and key not in _FREE_TO_CHANGE
    ]
    recorded, inputs = then.get(INPUTS, {}), now.get(INPUTS, {})
    changed = [name for name, digest in inputs.items() if recorded.get(name, digest) != digest]
    if then and not (changes or changed) and (unknown := [name for name in inputs if name not in recorded]):
        log.warning("this work has no digest of its %s, so a change there would go unnoticed", " or ".join(unknown))
    return "; ".join(changes or (f"the {name} {'have' if name.endswith('s') else 'has'} changed" for name in changed))


def begun_with(
    stored: Mapping[str, Any], former_defaults: Mapping[str, Any], settings: S, given: Mapping[str, Any]
) -> tuple[dict[str, Any], S]:
    """Gives the stored settings as this release writes them, and the settings to go on with.

    Work that an earlier release began keeps that release's defaults, for all that the user has not `given`.
    """
    if not former_defaults:
        return dict(stored), settings
    known = dotted(settings.stored())
    kept = {key: value for key, value in former_defaults.items() if key in known}
    then = type(settings)(**kept)
    return {**stored, **{key: dotted(then.stored())[key] for key in kept}}, then.changed(given)
