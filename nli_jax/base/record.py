"""What made a result."""

import platform
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

_PACKAGES = ("nli-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers")


@cache
def versions_here() -> dict[str, str]:
    return {"python": platform.python_version()} | {package: metadata.version(package) for package in _PACKAGES}


@dataclass(frozen=True, kw_only=True)
class Recorded:
    """A job's result."""

    settings: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The job's settings, with the names of its model and its data, and the text of its rules."""
    versions: dict[str, Any] = field(default_factory=versions_here, repr=False, compare=False)
    """Of Python and the libraries."""

    def record(self, format_version: int) -> dict[str, Any]:
        return {"version": format_version, "settings": self.settings, "versions": self.versions}
