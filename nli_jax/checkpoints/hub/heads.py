"""Gives a transformer a new classification head, if it has none or has one for other labels."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from nli_jax.checkpoints.hub.labels import named_outputs
from nli_jax.models.hub.classifier import CrossEncoder

_HEADLESS = re.compile(r"(Model|ForMaskedLM|ForPreTraining)$")
_INIT_STDDEV = 0.02
"""The standard deviation of a new matrix's weights, as in `transformers`."""


def is_headless(config: Mapping[str, Any]) -> bool:
    """Tells whether a config is that of an encoder without a classifier.

    >>> [is_headless({"architectures": [name]}) for name in ("BertForMaskedLM", "BertForSequenceClassification")]
    [True, False]
    """
    names = config.get("architectures") or ([] if config.get("id2label") else ["Model"])
    return bool(names and _HEADLESS.search(str(names[0])) and not named_outputs(config))


def as_classifier(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keys of config.json that change when the head is added, apart from its labels."""
    names = [_HEADLESS.sub("ForSequenceClassification", name) for name in config.get("architectures") or ()]
    return {"architectures": names or None}


def without_output_layer(weights: Mapping[str, Any], encoder: CrossEncoder, outputs: int) -> dict[str, Any]:
    """Drops the last layer of a classifier's head, which has a row for each of its `outputs`. The rest of it stays."""
    in_head = [name for name, spec in encoder.weight_specs.items() if spec.depth == encoder.family.layers]
    return {name: array for name, array in weights.items() if not (name in in_head and len(array) == outputs)}


def with_head(weights: Mapping[str, Any], encoder: CrossEncoder, seed: int) -> dict[str, Any]:
    """Renames the encoder's weights for a classifier, and initialises the head. Any other head is dropped."""
    rng, renamed = np.random.default_rng(seed), {}
    for name, spec in encoder.weight_specs.items():
        if (array := weights.get(name, weights.get(name.partition(".")[2]))) is not None:
            renamed[name] = array
        elif spec.depth == encoder.family.layers and len(spec.shape) == 2:
            renamed[name] = _INIT_STDDEV * rng.standard_normal(spec.shape, np.float32)
        elif spec.depth == encoder.family.layers:
            renamed[name] = np.full(spec.shape, name.endswith("weight"), np.float32)  # a norm's scale, or a bias
    return renamed
