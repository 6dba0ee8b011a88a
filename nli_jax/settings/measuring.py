"""The settings of the jobs that ask a model about given pairs, or only write it."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from nli_jax.settings.base import Count, Fraction, Rates, Settings
from nli_jax.settings.shared import (
    Asking,
    Decoding,
    Opening,
    Output,
    ReadingLabels,
    ReadingSets,
    Required,
    Ruled,
    TNorm,
)


class PairsSettings(ReadingSets, Ruled):
    """Which pairs an audit needs."""


class ScoreSettings(Decoding, ReadingSets, Ruled):
    """What `score` reads, and what it gives for each row."""

    rules: Any = None
    """Score each row as a substitution set against these rules: built-in names such as R2,R5, or a rule file."""
    tnorm: TNorm = "godel"
    """The t-norm of the rules' losses."""


class Gates(Settings):
    HEADING = "Gates, which fail with exit status 1"

    fail_above: Rates = {}
    """Fail if a rule's rate is above a fraction, as in R2=0.05, or if it has too few cases to tell."""
    min_accuracy: Fraction | None = None
    """Fail if accuracy is below this fraction, or if too few pairs have labels to tell."""
    baseline: Any = None
    """Fail if accuracy or a rate is worse, beyond chance, than in this audit.json. In Python, also an Audit."""


class CompareSettings(Decoding, ReadingSets, ReadingLabels, Output, Ruled):
    """What `compare` counts, for all the models alike."""


class AuditSettings(Gates, CompareSettings):
    """What `audit` counts, and what it holds the model to."""


class SelectSettings(Asking, ReadingLabels, Output, Ruled):
    """Which pairs `select` takes."""

    k: Annotated[Count, Parameter(name="-k")]
    """How many pairs to take. The set has their reverses too."""
    rules: Any = "R1,R2,R3,R4"
    """Rules of one or two variables: built-in names, or a rule file."""
    corrections: Annotated[Any, Parameter(name="--labels", metavar="FILE")] = None
    """Pairs with your own labels for the reversed pairs."""
    out: Required = None
    """The .jsonl file to write."""


class ExportSettings(Opening, Output):
    """How `export` writes a model."""

    out: Required = None
    """The folder to write."""
    format: Literal["safetensors", "stablehlo", "onnx"] | None = None
    """Write only this one. stablehlo is for word-level models, and onnx for transformers."""
