"""The provenance that every result carries: its settings, and the versions of the libraries."""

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
    """The base class of a job's result."""

    settings: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The job's settings, with the names of its model and its data, and the text of its rules."""
    versions: dict[str, Any] = field(default_factory=versions_here, repr=False, compare=False)
    """The versions of Python and of the libraries."""

    def record(self, format_version: int) -> dict[str, Any]:
        """Returns the fields that every stored result has."""
        return {"version": format_version, "settings": self.settings, "versions": self.versions}
