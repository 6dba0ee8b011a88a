"""Reading a config.json of `transformers`."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, TypeVar

from nli_jax.errors import InputError

T = TypeVar("T")

Supported = Mapping[str, Any]
"""The keys that change a network's outputs in ways that are not written here, and the values that they may have."""

OTHER_BACKEND = '`backend="transformers"` can audit and attack it'


def from_config(kind: type[T], config: Mapping[str, Any], supported: Supported) -> T:
    """The dataclass `kind`, filled from config.json. A key of `supported` must be absent, or have one of its values."""
    for key, values in {**supported, "quantization_config": (), "transformers_weights": ()}.items():
        if config.get(key) is not None and config[key] not in list(values):
            allowed = f"only {', '.join(map(json.dumps, values))} can be run" if values else "that cannot be run"
            raise InputError(f"{key} is {json.dumps(config[key])[:60]}, and {allowed} in JAX")
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: config[name] for name in names if config.get(name) is not None})
