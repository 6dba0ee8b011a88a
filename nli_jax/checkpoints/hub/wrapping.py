"""Reads the settings that sentence-transformers saves with a cross-encoder."""

import json
from typing import NamedTuple

from nli_jax.checkpoints.hub.source import ModelFiles
from nli_jax.errors import InputError

FILES = _MODULES, _MODEL, _INPUT = "modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"


class Wrapping(NamedTuple):
    prefix: str
    """The default prompt, which goes before the premise."""
    max_tokens: int | None


def read_wrapping(source: ModelFiles) -> Wrapping:
    """Reads the prompt and the length limit, and refuses any other setting that would change the predictions."""
    if _MODULES not in source.present(*FILES):
        return Wrapping("", None)
    model, inputs = source.settings(_MODEL), source.settings(_INPUT)
    try:
        modules = [module["type"].rpartition(".")[2] for module in json.loads((source.folder / _MODULES).read_bytes())]
        prompt = model["prompts"][name] if (name := model.get("default_prompt_name")) else ""
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{source.name}: {_MODULES} or {_MODEL} is damaged ({error!r})") from error

    input_options = ("do_lower_case", "processing_kwargs", "query_length", "document_length")
    unsupported = [f"the module {module}" for module in modules[1:]]
    unsupported += [option for option in input_options if inputs.get(option)]
    if "message" in inputs.get("modality_config", ()):
        unsupported.append("a chat template")
    if unsupported:
        raise InputError(
            f"{source.name}: sentence-transformers runs it with {unsupported[0]}, which nli-jax does not; "
            "audit a Python function that calls CrossEncoder.predict"
        )
    return Wrapping(prompt or "", inputs.get("max_seq_length"))
