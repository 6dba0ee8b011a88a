"""Loading whatever `--model` and `--lm` name."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

from nli_jax.checkpoints import hub
from nli_jax.checkpoints.names import Name, as_given, is_transformer, load_stored
from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.scoring.scorer import Scorer
from nli_jax.text.prompts import Judge

log = logging.getLogger(__name__)

DEFAULT_LM = "distilbert/distilgpt2"
"""For models that have no language model of their own."""


def load(
    model: Name,
    *,
    labels: Sequence[str] | None = None,
    precision: str | None = None,
    backend: str = "jax",
    prompt: str | None = None,
    answers: Mapping[str, str] | None = None,
    api: str | None = None,
    api_model: str | None = None,
    cache: Name | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
) -> Model | Scorer:
    """Loads a model by its name on the Hugging Face hub, its URL, or its folder: a run, an export or a transformer."""
    judge = Judge(prompt, answers)
    if isinstance(model, str) and model.lower().startswith(("http://", "https://")):
        from nli_jax.scoring.served.connecting import connect

        return connect(model, api, api_model, labels, judge, cache, concurrency, timeout)
    return dataclasses.replace(load_stored(model, labels, judge).model(), precision=precision)


def load_lm(lm: Name) -> LanguageModel:
    """Loads a model of the GPT-2 family by hub name or folder, or the language model of a run folder or an export."""
    if is_transformer(lm):
        return hub.read_language_model(as_given(lm))
    found = load(lm).lm
    if found is None:
        raise InputError(f"{lm}: this run trained no language model")
    return found


def language_model_for(model: Model | Scorer, lm: Name | None = None) -> LanguageModel:
    """The one named, or else the model's own, or else the default."""
    if lm is None and model.lm is None:
        log.info("judging fluency with %s; --lm names another", DEFAULT_LM)
    return model.lm if model.lm and lm is None else load_lm(lm or DEFAULT_LM)
