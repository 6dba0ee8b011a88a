"""Making a classifier of an encoder that was published without one."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from nli_jax.checkpoints.hub.labels import named_outputs
from nli_jax.models.hub.classifier import CrossEncoder
from nli_jax.text.labels import LABELS

_HEADLESS = re.compile(r"(Model|ForMaskedLM|ForPreTraining)$")
_SPREAD = 0.02
"""Of a new matrix's weights, as in `transformers`."""


def is_headless(config: Mapping[str, Any]) -> bool:
    """
    >>> [is_headless({"architectures": [name]}) for name in ("BertForMaskedLM", "BertForSequenceClassification")]
    [True, False]
    """
    names = config.get("architectures") or ([] if config.get("id2label") else ["Model"])
    return bool(names and _HEADLESS.search(str(names[0])) and not named_outputs(config))


def as_classifier(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of config.json that change."""
    names = [_HEADLESS.sub("ForSequenceClassification", name) for name in config.get("architectures") or ()]
    numbers = {label: number for number, label in enumerate(LABELS)}
    return {"architectures": names or None, "id2label": dict(enumerate(LABELS)), "label2id": numbers}


def with_head(weights: Mapping[str, Any], encoder: CrossEncoder, seed: int) -> dict[str, Any]:
    """The encoder's weights under a classifier's names, and new ones for the head. Any other head is left out."""
    rng, found = np.random.default_rng(seed), {}
    for name, need in encoder.weight_specs.items():
        if (array := weights.get(name, weights.get(name.partition(".")[2]))) is not None:
            found[name] = array
        elif need.depth == encoder.family.layers and len(need.shape) == 2:
            found[name] = _SPREAD * rng.standard_normal(need.shape, np.float32)
        elif need.depth == encoder.family.layers:
            found[name] = np.full(need.shape, name.endswith("weight"), np.float32)  # a norm's scale, or a bias
    return found
