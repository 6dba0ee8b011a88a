"""Reads the config.json of a `transformers` model."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, TypeVar

from nli_jax.errors import InputError

T = TypeVar("T")

SupportedValues = Mapping[str, Any]
"""The config keys whose other values would change a network in ways not implemented here, each with the values that
are."""

OTHER_BACKEND = '`backend="transformers"` can audit and attack it'


def from_config(kind: type[T], config: Mapping[str, Any], supported: SupportedValues) -> T:
    """Fills the dataclass `kind` from config.json, and refuses a value that is not among the `supported` ones."""
    for key, values in {**supported, "quantization_config": (), "transformers_weights": ()}.items():
        if config.get(key) is not None and config[key] not in list(values):
            allowed = f"only {', '.join(map(json.dumps, values))} can be run" if values else "that cannot be run"
            raise InputError(f"{key} is {json.dumps(config[key])[:60]}, and {allowed} in JAX")
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: config[name] for name in names if config.get(name) is not None})
