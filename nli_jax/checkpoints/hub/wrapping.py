"""What sentence-transformers saves around a cross-encoder."""

import json
from typing import NamedTuple

from nli_jax.checkpoints.hub.source import Source
from nli_jax.errors import InputError

FILES = _MODULES, _MODEL, _INPUT = "modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"


class Wrapping(NamedTuple):
    prefix: str
    """Its default prompt, which goes before the premise."""
    max_tokens: int | None


def read_wrapping(source: Source) -> Wrapping:
    """Refuses by name the settings that would change its answers in other ways."""
    if _MODULES not in source.present(*FILES):
        return Wrapping("", None)
    model, inputs = source.settings(_MODEL), source.settings(_INPUT)
    try:
        modules = [module["type"].rpartition(".")[2] for module in json.loads((source.folder / _MODULES).read_bytes())]
        prompt = model["prompts"][name] if (name := model.get("default_prompt_name")) else ""
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{source.name}: {_MODULES} or {_MODEL} is damaged ({error!r})") from error
    unusual = [f"the module {module}" for module in modules[1:]]
    unusual += [
        key for key in ("do_lower_case", "processing_kwargs", "query_length", "document_length") if inputs.get(key)
    ]
    unusual += ["a chat template"] if "message" in inputs.get("modality_config", ()) else []
    if unusual:
        raise InputError(
            f"{source.name}: sentence-transformers runs it with {unusual[0]}, which nli-jax does not; "
            "audit a Python function that calls CrossEncoder.predict"
        )
    return Wrapping(prompt or "", inputs.get("max_seq_length"))
