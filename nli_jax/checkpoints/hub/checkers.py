"""The prompts and labels of published fact checkers, which are in their authors' code and not in their model files."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nli_jax.checkpoints.hub.source import CONFIG, ModelFiles
from nli_jax.errors import InputError
from nli_jax.text.labels import NOT_ENTAILMENT
from nli_jax.text.prompts import Judge

_KEY, _VERSION = "nli_jax_judge", 3
"""The key under which a config.json keeps its model's `Judge`, and its version. Version 1 is only for T5, and version 3
adds {context}. A judge without that slot is written as version 2, which release 0.2.0 reads."""
_LABELS = NOT_ENTAILMENT, "entailment"
CHECKERS = {
    "lytang/minicheck-deberta-v3-large": Judge("{premise}[SEP]{hypothesis}", max_length=2048),
    "lytang/minicheck-flan-t5-large": Judge(
        "predict: {premise}</s>{hypothesis}", dict(zip("01", _LABELS, strict=True)), 2048
    ),
    "lytang/minicheck-roberta-large": Judge("{premise}</s>{hypothesis}", max_length=512),
    "yaxili96/factcg-deberta-v3-large": Judge(
        '{premise}\n\nChoose your answer: based on the paragraph above can we conclude that "{hypothesis}"?\n\n'
        "OPTIONS:\n- Yes\n- No\nI think the answer is ",
        max_length=2048,
    ),
}
HHEM_TYPES = "HHEMv2", "HHEMv2Config"
"""HHEM is known by its `model_type`. Its config may name another prompt, and another T5 as its `foundation`."""
_HHEM = Judge(
    "<pad> Determine if the hypothesis is true given the premise?\n\nPremise: {premise}\n\nHypothesis: {hypothesis}",
    max_length=8192,
)
_NEED_CODE = ("bespokelabs/bespoke-minicheck-7b",)


def open_source(name: str | Path) -> ModelFiles:
    """Opens a model's files. A published checker's config gains its labels and its prompt, so that exports keep
    them."""
    if str(name).partition("@")[0].lower() in _NEED_CODE:
        raise InputError(
            f"{name} needs code from its repository, which nli-jax never runs; put it behind a chat server, "
            "and give that URL with its `prompt` and `answers`"
        )
    source = ModelFiles(name)
    if _KEY in source.config:
        return source
    short = Path(source.repository or name).absolute().name.lower()  # so that a clone is known too
    judge = next((judge for known, judge in CHECKERS.items() if known.endswith(f"/{short}")), None)
    if source.config.get("model_type") in HHEM_TYPES:
        prompt = source.config.get("prompt", "").replace("{text1}", "{premise}").replace("{text2}", "{hypothesis}")
        judge = Judge(prompt or None).with_defaults(_HHEM)
        source.config.setdefault("foundation", "google/flan-t5-base")
    if judge:
        source.config |= judge_config(judge)
    if judge and not judge.answers:
        source.config |= {
            "id2label": {str(n): label for n, label in enumerate(_LABELS)},
            "label2id": {label: n for n, label in enumerate(_LABELS)},
            "problem_type": "single_label_classification",
        }
    return source


def judge_config(judge: Judge) -> dict[str, Any]:
    version = _VERSION if "context" in judge.pieces()[1::2] else 2
    return {_KEY: {"version": version, **dataclasses.asdict(judge)}} if judge else {}


def prompt_in(config: Mapping[str, Any]) -> str:
    """Returns the prompt that `judge_config` has put into a config, or an empty text."""
    return (config.get(_KEY) or {}).get("prompt") or ""


def stored_judge(source: ModelFiles) -> Judge:
    stored = source.config.get(_KEY) or {"version": _VERSION}
    if stored.get("version") not in range(1, _VERSION + 1):
        raise InputError(f"{source.name}/{CONFIG}: version {stored.get('version')} of {_KEY} needs a newer nli-jax")
    return Judge(stored.get("prompt"), stored.get("answers"), stored.get("max_length"))
