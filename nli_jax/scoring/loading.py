"""Loading whatever `--model` and `--lm` name."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

from nli_jax.checkpoints.hub.pretrained import read_language_model
from nli_jax.checkpoints.names import Name, as_given, is_transformer, load_stored
from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.runtime.precision import AUTO, check_precision
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.torch_backend import TorchScorer
from nli_jax.text.prompts import Judge

log = logging.getLogger(__name__)

DEFAULT_LM = "distilbert/distilgpt2"
"""For models that have no language model of their own."""
_BACKENDS = "jax", "transformers"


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
    """Loads a model by its name on the Hugging Face hub, its URL, or its folder: a run, an export or a transformer.

    Args:
        labels: What a transformer's outputs mean, in order, if it calls them LABEL_0, LABEL_1 and so on.
        precision: "float32", "bfloat16", "int8" or "auto". By default, float32 to measure and auto to search.
        backend: "transformers" runs any classifier in torch, which cannot then be trained.
        prompt: For a model that writes its answer: a text that holds {premise} and {hypothesis}.
        answers: The label that each of its answers stands for, as in {"yes": "entailment", "no": "not_entailment"}.
        api: What a URL speaks: "tei" or "openai". docs/served.md describes this and the arguments after it.

    >>> import nli_jax
    >>> model = nli_jax.load("cross-encoder/nli-MiniLM2-L6-H768", precision="auto")
    >>> model.labels
    ('entailment', 'neutral', 'contradiction')
    """
    judge = Judge(prompt, answers)
    check_precision(precision)
    if backend not in _BACKENDS:
        raise InputError(f"the backends are {' and '.join(_BACKENDS)}, not {backend!r}")
    if isinstance(model, str) and model.lower().startswith(("http://", "https://")):
        from nli_jax.scoring.served.loading import connect

        if precision not in (None, AUTO) or backend != "jax":
            raise InputError("--precision and --backend are for a model that runs here; a server chooses its own")
        return connect(model, api, api_model, labels, judge, cache, concurrency, timeout)
    served = {"api": api, "api-model": api_model, "cache": cache, "concurrency": concurrency, "timeout": timeout}
    if given := [flag for flag, value in served.items() if value is not None]:
        raise InputError(f"--{given[0]} is for a model behind a URL, which begins with http:// or https://")
    if backend == "jax":
        return dataclasses.replace(load_stored(model, labels, judge).model(), precision=precision)
    if judge or not is_transformer(model):
        raise InputError(
            "--backend transformers takes a classifier by its hub name or transformers folder, and no prompt"
        )
    return TorchScorer(as_given(model), labels, precision)


def load_lm(lm: Name) -> LanguageModel:
    """Loads a model of the GPT-2 family by hub name or folder, or the language model of a run folder or an export."""
    if is_transformer(lm):
        return read_language_model(as_given(lm))
    found = load(lm).lm
    if found is None:
        raise InputError(f"{lm}: this run trained no language model")
    return found


def language_model_for(model: Model | Scorer, lm: Name | None = None) -> LanguageModel:
    """The one named, or else the model's own, or else the default."""
    if lm is None and model.lm is None:
        log.info("judging fluency with %s; --lm names another", DEFAULT_LM)
    return model.lm if model.lm and lm is None else load_lm(lm or DEFAULT_LM)
