"""`nli-jax align` and its actions."""

import importlib
from types import SimpleNamespace
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from nli_jax.cli.printing import FLAT, Json
from nli_jax.errors import InputError
from nli_jax.settings.align import AlignSettings, EntailmentSettings, EvaluateAlignerSettings, TrainAlignerSettings
from nli_jax.settings.base import Settings

align = App(name="align", help="Show which phrases of two sentences correspond; train and evaluate aligners.")

_GOLD = Parameter(help="Gold alignments: MSR's or MultiMWA's format, JSON, or lines of PREMISE ||| HYPOTHESIS ||| i-j.")


def _call(action: str, settings: Settings, **others: Any) -> None:
    function = getattr(importlib.import_module("nli_jax.jobs.align"), f"_{action}")
    function(SimpleNamespace(**dict(settings), **others, settings=settings))


@align.command
def predict(
    *sentences: Annotated[str, Parameter(help="A premise and a hypothesis.")],
    data: Annotated[str | None, Parameter(help="A file of pairs.")] = None,
    tokenised: Annotated[str | None, Parameter(help="An alignment file, whose tokens are kept as they are.")] = None,
    format: Literal["text", "pharaoh", "json", "msr"] = "text",
    settings: Annotated[AlignSettings | None, FLAT] = None,
    json: Json = False,
) -> None:
    """Align two sentences, or a file of pairs.

    For example: nli-jax align predict "A dog runs." "An animal is running."
    """
    if data and tokenised:
        raise InputError("give `data` or `tokenised`, not both")
    others = {"sentences": sentences, "data": data, "tokenised": tokenised, "format": format, "json": json}
    _call("predict", settings or AlignSettings(), **others)


@align.command
def train(
    *,
    data: Annotated[list[str], _GOLD, Parameter(consume_multiple=1)],
    settings: Annotated[TrainAlignerSettings | None, FLAT] = None,
) -> None:
    """Learn an aligner's weights from gold alignments.

    For example: nli-jax align train --data dev.align.txt --out weights.json
    """
    _call("train", settings or TrainAlignerSettings(), data=data)


@align.command
def evaluate(
    *, data: Annotated[str, _GOLD], settings: Annotated[EvaluateAlignerSettings | None, FLAT] = None, json: Json = False
) -> None:
    """Score an aligner against gold alignments.

    For example: nli-jax align evaluate --data test.align.txt --aligner identical
    """
    settings = settings or EvaluateAlignerSettings()
    if sum(map(bool, (settings.aligner, settings.predictions, settings.cross_validate))) > 1:
        raise InputError("give only one of `aligner`, `predictions` and `cross_validate`")
    _call("evaluate", settings, data=data, json=json)


@align.command
def rte(
    *,
    dev: Annotated[str, Parameter(help="Labelled pairs, on which the threshold is tuned.")],
    test: Annotated[str, Parameter(help="Other labelled pairs.")],
    settings: Annotated[EntailmentSettings | None, FLAT] = None,
    json: Json = False,
) -> None:
    """Predict entailment from the alignment's score.

    For example: nli-jax align rte --dev synthetic:dev --test synthetic:test
    """
    _call("rte", settings or EntailmentSettings(), dev=dev, test=test, json=json)
