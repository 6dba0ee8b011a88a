"""Reads what a classifier's outputs mean from its config.json."""

from collections.abc import Mapping, Sequence
from typing import Any

from nli_jax.checkpoints.hub.source import CONFIG, ModelFiles
from nli_jax.errors import InputError
from nli_jax.text.labels import model_labels


def read_outputs(source: ModelFiles, labels: Sequence[str] | None) -> tuple[str, ...]:
    """Returns the label of each logit, as the user gave them or else as the config names them."""
    if (problem := source.config.get("problem_type")) not in (None, "single_label_classification"):
        raise InputError(
            f"{source.name}: its problem_type is {problem}, so its outputs are not the probabilities of one label "
            "among several; audit a Python function that turns them into those"
        )
    written = _written_labels(source.config)
    outputs = model_labels(labels, "`labels`") if labels else named_outputs(source.config)
    if not outputs:
        raise InputError(
            f"{source.name} calls its outputs {', '.join(written)}, which does not say what they mean. Name them in "
            "that order with `labels`, from entailment, neutral, contradiction, not_entailment, or those that the "
            "rules declare"
        )
    if len(outputs) != len(written):
        raise InputError(f"{source.name} has {len(written)} outputs, and `labels` names {len(outputs)}")
    return outputs


def named_outputs(config: Mapping[str, Any]) -> tuple[str, ...]:
    try:
        return model_labels(_written_labels(config), CONFIG)
    except InputError:
        return ()


def _written_labels(config: Mapping[str, Any]) -> list[str]:
    names, default_count = config.get("id2label") or {}, 3 if config.get("model_type") == "bart" else 2
    return [str(names.get(str(n), f"LABEL_{n}")) for n in range(len(names) or config.get("num_labels", default_count))]
