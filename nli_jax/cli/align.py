"""`nli-jax align` and its actions."""

from typing import Annotated, Literal

from cyclopts import App, Parameter

import nli_jax
from nli_jax.cli.printing import FLAT, Json, show
from nli_jax.errors import InputError
from nli_jax.settings.align import AlignSettings, EntailmentSettings, EvaluateAlignerSettings, TrainAlignerSettings

align = App(name="align", help="Show which phrases of two sentences correspond; train and evaluate aligners.")

_GOLD = Parameter(help="Gold alignments: MSR's or MultiMWA's format, JSON, or lines of PREMISE ||| HYPOTHESIS ||| i-j.")


@align.command
def predict(
    *sentences: Annotated[str, Parameter(help="A premise and a hypothesis.")],
    data: Annotated[str | None, Parameter(help="A file of pairs.")] = None,
    format: Literal["text", "pharaoh", "json", "msr"] = "text",
    settings: Annotated[AlignSettings | None, FLAT] = None,
    json: Json = False,
) -> None:
    """Align two sentences, or a file of pairs.

    For example: nli-jax align predict "A dog runs." "An animal is running."
    """
    from nli_jax.report.alignments import written_as

    if len(sentences) != (0 if data or (settings and settings.tokenised) else 2):
        raise InputError("give a premise and a hypothesis, each in quotes, or else `data` or `tokenised`")
    aligned = nli_jax.align_pairs([sentences] if sentences else data, settings=settings)
    print(written_as("json" if json else format, aligned))


@align.command
def train(
    *,
    data: Annotated[list[str], _GOLD, Parameter(consume_multiple=1)],
    settings: Annotated[TrainAlignerSettings | None, FLAT] = None,
) -> None:
    """Learn an aligner's weights from gold alignments.

    For example: nli-jax align train --data dev.align.txt --out weights.json
    """
    file = nli_jax.train_aligner(data, settings=settings)
    print(f"The weights are in {file}, which loads as --aligner.")


@align.command
def evaluate(
    *, data: Annotated[str, _GOLD], settings: Annotated[EvaluateAlignerSettings | None, FLAT] = None, json: Json = False
) -> None:
    """Score an aligner against gold alignments.

    For example: nli-jax align evaluate --data test.align.txt --aligner identical
    """
    show(nli_jax.evaluate_aligner(data, settings=settings), json)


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
    show(nli_jax.align_rte(dev, test, settings=settings), json)
