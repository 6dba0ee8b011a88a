"""The settings of the jobs that score given pairs, and of `export`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from cyclopts import Parameter
from pydantic import Field, model_validator

from nli_jax.errors import InputError
from nli_jax.settings.base import PYTHON_ONLY, WORDS, Fraction, FractionByKey, PositiveInt, Settings
from nli_jax.settings.shared import (
    DecodingConfig,
    HostConfig,
    LabelReaderConfig,
    LoadSettings,
    ModelSourceConfig,
    OutputConfig,
    RequiredPath,
    RuleConfig,
    ScoringConfig,
    SetReaderConfig,
    TNormSetting,
)


class PairsSettings(SetReaderConfig, RuleConfig):
    """The settings of `needed_pairs`."""


class ScoreSettings(HostConfig, DecodingConfig, SetReaderConfig, RuleConfig):
    """The settings of `score`."""

    rules: Any = None
    """Score each row as a substitution set against these rules: built-in names such as R2,R5, or a rule file."""
    tnorm: TNormSetting = "godel"
    """The t-norm of the rules' losses."""


class Gates(Settings):
    HEADING = "Gates, which fail with exit status 1"

    fail_above: FractionByKey = {}
    """Fail if a rule's rate is above a fraction, as in R2=0.05, or if it has too few cases to tell."""
    min_accuracy: Fraction | None = None
    """Fail if accuracy is below this fraction, or if too few pairs have labels to tell."""
    baseline: Any = None
    """Fail if accuracy or a violation rate is significantly worse than in this audit.json. In Python it may be an
    Audit."""


class CompareSettings(DecodingConfig, SetReaderConfig, LabelReaderConfig, OutputConfig, RuleConfig):
    """The settings of `compare`. They apply to all the models."""


class AuditSettings(HostConfig, Gates, CompareSettings):
    """The settings of `audit`."""


DEFAULT_CHECKER = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"


class CheckSettings(LoadSettings, LabelReaderConfig, OutputConfig):
    """The settings of `check`."""

    premise_column: str | None = None
    """The contexts' column, if it is not called contexts or as in ragas, deepeval, LangChain or LlamaIndex."""
    hypothesis_column: str | None = None
    """The answer's column."""
    calibration: Path | None = None
    """A calibration.json. By default the one in the model's folder, or else a shipped one."""
    context_words: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """The most words of the contexts to show the model for a claim. By default the calibration's, which is usually
    200. Give 0 for a model that was trained only on sentence pairs, so that it sees just the closest evidence."""
    languages: Annotated[tuple[str, ...], WORDS] = ("en",)
    """The languages that the model reads, as codes such as en,fr, or any. A row in another gets an error."""
    for_precision: Annotated[float, Field(gt=0, le=1)] | None = None
    """Fit a calibration to the labels, so that this fraction of the flagged answers are unsupported."""
    for_recall: Annotated[float, Field(gt=0, le=1)] | None = None
    """Fit a calibration to the labels, so that this fraction of the unsupported answers are flagged."""
    fail_above: FractionByKey = {}
    """Exit with status 1 if over a fraction of the answers are not supported, as in unsupported=0.1. Answers with no
    claims count too, unless they have a limit of their own, as in no_claim=0.2."""
    min_accuracy: Fraction | None = None
    """Exit with status 1 if under this fraction of the labelled answers get the right verdict."""
    baseline: Path | None = None
    """Exit with status 1 if, beyond chance, fewer answers are supported than in this check.json, or fewer labelled
    ones get the right verdict."""
    warm_up: Annotated[bool, PYTHON_ONLY] = False
    """First compile a transformer for every length, so that no later call with the same loaded model waits."""

    @property
    def fits(self) -> bool:
        return bool(self.for_precision or self.for_recall)

    @model_validator(mode="after")
    def _check_aim(self) -> Self:
        if self.for_precision and self.for_recall:
            raise InputError("one threshold cannot be set both by `for_precision` and by `for_recall`")
        return self


class SelectSettings(ScoringConfig, LabelReaderConfig, OutputConfig, RuleConfig):
    """The settings of `select`."""

    k: Annotated[PositiveInt, Parameter(name="-k")]
    """How many pairs to take. The set has their reverses too."""
    rules: Any = "R1,R2,R3,R4"
    """Rules of one or two variables: built-in names, or a rule file."""
    corrections: Annotated[Any, Parameter(name="--labels", metavar="FILE")] = None
    """Pairs with your own labels for the reversed pairs."""
    out: RequiredPath = None
    """The .jsonl file to write."""


class ExportSettings(ModelSourceConfig, OutputConfig):
    """The settings of `export`."""

    out: RequiredPath = None
    """The folder to write."""
    format: Literal["safetensors", "stablehlo", "onnx"] | None = None
    """Write only this format. stablehlo is for word-level models, and onnx is for transformers."""
