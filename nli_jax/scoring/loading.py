"""Loading whatever `--model` and `--lm` name."""

import dataclasses
import logging

from nli_jax.checkpoints.hub.pretrained import read_language_model
from nli_jax.checkpoints.names import Name, as_given, is_transformer, load_stored
from nli_jax.data.files import read_lines
from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.runtime.precision import AUTO
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.torch_backend import TorchScorer
from nli_jax.settings.base import job, plain
from nli_jax.settings.shared import LoadSettings, ModelSourceConfig, ServerConfig
from nli_jax.text.prompts import Judge

log = logging.getLogger(__name__)

DEFAULT_LM = "distilbert/distilgpt2"
"""For models that have no language model of their own."""


@job
def load(model: Name, *, settings: LoadSettings) -> Model | Scorer:
    """Loads a model by its name on the Hugging Face hub, its URL, or its folder: a run, an export or a transformer.

    A run's checkpoint loads by its own folder, such as `runs/mine/checkpoints/control` or `.../regularise/2000`.

    >>> import nli_jax
    >>> model = nli_jax.load("cross-encoder/nli-MiniLM2-L6-H768", precision="auto")
    >>> model.labels
    ('entailment', 'neutral', 'contradiction')
    """
    judge, labels, precision = judge_of(settings), settings.labels, settings.precision
    origin = plain({"model": model, **settings.given(), **({"prompt": judge.prompt} if judge.prompt else {})})
    origin.pop("transforms", None)
    scorer: Scorer
    if isinstance(model, str) and model.lower().startswith(("http://", "https://")):
        from nli_jax.scoring.served.loading import connect

        if precision not in (None, AUTO) or settings.backend != "jax":
            raise InputError("`precision` and `backend` are for a model that runs here; a server chooses its own")
        scorer = connect(model, judge, settings)
    elif given := settings.part(ServerConfig):
        raise InputError(f"`{min(given)}` is for a model behind a URL, which begins with http:// or https://")
    elif settings.backend == "jax":
        stored = load_stored(model, labels, judge, settings.transforms)
        return dataclasses.replace(stored.model(), precision=precision, origin=origin)
    elif judge or not is_transformer(model):
        raise InputError('`backend="transformers"` takes a hub name or a folder, and no `prompt` or `max_length`')
    else:
        scorer = TorchScorer(as_given(model), labels, precision)
    scorer.origin = {**origin, **scorer.origin}
    return scorer


def judge_of(settings: ModelSourceConfig) -> Judge:
    """A prompt without a slot is the name of a file."""
    prompt = settings.prompt
    if prompt and "{" not in prompt:
        prompt = "".join(read_lines(prompt)).removesuffix("\n")
    return Judge(prompt, settings.answers, settings.max_length)


def load_lm(lm: Name) -> LanguageModel:
    """Loads a model of the GPT-2 family by hub name or folder, or the language model of a run folder or an export."""
    if is_transformer(lm):
        return read_language_model(as_given(lm))
    found = load(lm).lm
    if found is None:
        raise InputError(f"{lm}: this run trained no language model")
    return found


def language_model_for(model: Model | Scorer, lm: LanguageModel | Name | None = None) -> LanguageModel:
    """The one given, or else the model's own, or else the default."""
    if isinstance(lm, LanguageModel):
        return lm
    if lm is None and model.lm is None:
        log.info("judging fluency with %s; `lm` names another", DEFAULT_LM)
    return model.lm if model.lm and lm is None else load_lm(lm or DEFAULT_LM)
