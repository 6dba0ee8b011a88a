"""Whether the work in a folder is that of the job which is about to go on with it."""

import logging
from collections.abc import Mapping
from typing import Any, TypeVar

from nli_jax.settings.base import Settings, dotted
from nli_jax.text.labels import LABELS

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Settings)

FORMAT_VERSION = 3
"""Of the settings kept beside unfinished work. Earlier ones state none."""
_FREE_TO_CHANGE = (
    "version",
    "log_every",
    "checkpoint_every",
    "keep_checkpoints",
    "data.root",
    "cache",
    "concurrency",
    "timeout",
    "rules",
    "transforms",
)
"""The data, the rules and their transformations are checked by their contents."""


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Between two sets of stored settings, in words. What only one of them has is no difference.

    >>> differences({"steps": 4, "seed": 0}, {"steps": 8, "seed": 0, "weight": 1})
    'steps was 4 and is now 8'
    """
    then = dotted(then)
    for key in ("label_order", "data.label_order"):  # version 0.1 took this order for numbers, where none was given
        if not then.get(key) and dotted(now).get(key) == list(LABELS):
            then.pop(key, None)
    return "; ".join(
        f"{key} was {then[key]!r:.80} and is now {value!r:.80}"
        for key, value in dotted(now).items()
        if then.get(key, value) != value and key not in _FREE_TO_CHANGE
    )


def begun_with(stored: Mapping[str, Any], settings: S, former: Mapping[str, Any]) -> tuple[dict[str, Any], S]:
    """The stored settings as this release writes them, and those to go on with.

    Work that an earlier release began keeps its own values of all that is not given, since defaults change. `former`
    has its values of the settings that it did not store.
    """
    if stored.get("version") == FORMAT_VERSION:
        return dict(stored), settings
    known = dotted(settings.stored())
    values = {**former, **{key: value for key, value in dotted(stored).items() if key in known}}
    then = type(settings)(**values)
    return dotted(stored) | {key: dotted(then.stored())[key] for key in values}, then.changed(settings.given())
