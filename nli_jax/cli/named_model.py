"""The model that a command's flags name."""

from argparse import Namespace

from nli_jax.checkpoints.names import load_stored
from nli_jax.data.files import read_lines
from nli_jax.errors import InputError
from nli_jax.evidence.scorer import with_evidence
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Stored
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.decoding import DECODERS
from nli_jax.scoring.loading import load
from nli_jax.scoring.scorer import Scorer
from nli_jax.text.prompts import Judge

_PASSED_ON = ("precision", "backend", "answers", "api", "api_model", "cache", "concurrency", "timeout")


def named_model(arguments: Namespace, name: str | None = None) -> Scorer:
    """The model of `--model`, or that of `name` under the same flags."""
    options = {flag: getattr(arguments, flag) for flag in _PASSED_ON}
    model = load(name or arguments.model, labels=arguments.model_labels, prompt=named_prompt(arguments), **options)
    return as_scorer(with_evidence(model, arguments.evidence))


def check_evidence(arguments: Namespace, has_model: bool) -> None:
    if arguments.evidence != "all" and not has_model:
        raise InputError("--evidence needs a --model to ask; for saved predictions, pass it to `nli-jax score`")


def named_stored(arguments: Namespace) -> Stored:
    return load_stored(arguments.model, arguments.model_labels, Judge(named_prompt(arguments), arguments.answers))


def named_prompt(arguments: Namespace) -> str | None:
    return "".join(read_lines(arguments.prompt)).removesuffix("\n") if arguments.prompt else None


def model_name(arguments: Namespace) -> str:
    name = arguments.model or f"the predictions in {arguments.predictions}"
    evidence = [f"--evidence {arguments.evidence}"] * (arguments.evidence != "all")
    extras = " and ".join(evidence + ["consistent decoding"] * arguments.consistent)
    return f"{name}, with {extras}" if extras else name


def decoded(arguments: Namespace, scorer: Scorer, rules: RuleSet) -> Scorer:
    return DECODERS[arguments.decoding or "joint"](scorer, rules) if arguments.consistent else scorer
