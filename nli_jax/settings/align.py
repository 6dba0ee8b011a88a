"""The settings of the aligner's jobs."""

from typing import Annotated, Literal

from cyclopts import Parameter

from nli_jax.settings.base import NameOrPath, PositiveInt
from nli_jax.settings.shared import LabelReaderConfig, OutputConfig, ReaderConfig, RequiredPath, SeedConfig

AlignerPreset = Literal["default", "plain", "vectors", "manli", "stanford", "contextual"]
Heuristic = Literal[
    "intersection", "union", "grow", "grow-diag", "grow-diag-final", "grow-diag-final-and", "forward", "reverse"
]


class AlignerResourceConfig(SeedConfig):
    wordnet: NameOrPath | None = None
    """WordNet's dict folder. By default that of WNSEARCHDIR, or the system's."""
    vectors: NameOrPath | None = None
    """A file in GloVe's text format, for aligners that need vectors."""
    encoder: NameOrPath | None = None
    """For the aligner contextual: a BERT or RoBERTa, by name or folder."""


class AlignerConfig(AlignerResourceConfig):
    aligner: NameOrPath | None = None
    """The aligner: default, plain, contextual, bag-of-words, identical, eflomal, or a file of trained weights."""
    symmetrise: Heuristic = "intersection"
    """For eflomal: how its two directions are joined."""
    bitext: NameOrPath | None = None
    """For eflomal: an alignment file whose sentences, without their links, it also learns from."""
    lexicon: Annotated[bool, Parameter(negative="--no-lexicon")] = True
    """For eflomal: teach it that each word translates as itself."""


class AlignerTrainingConfig(AlignerResourceConfig):
    max_phrase: PositiveInt | None = None
    """The most tokens in a phrase. By default 3, or 6 for contextual."""


class AlignSettings(ReaderConfig, AlignerConfig):
    """The settings of `align_pairs`."""

    tokenised: NameOrPath | None = None
    """An alignment file to read in place of pairs. Its tokens are kept as they are."""


class TrainAlignerSettings(AlignerTrainingConfig, OutputConfig):
    """The settings of `train_aligner`."""

    out: RequiredPath = None
    """The JSON file of weights."""
    preset: AlignerPreset = "default"
    """The features, and how they are learnt."""


class EvaluateAlignerSettings(AlignerTrainingConfig, AlignerConfig):
    """The settings of `evaluate_aligner`."""

    predictions: NameOrPath | None = None
    """A file with any aligner's output for those pairs, to score in place of an aligner. Lines of i-j links are
    enough."""
    cross_validate: AlignerPreset | None = None
    """Cross-validate this preset on the data, in place of scoring a trained aligner."""
    folds: PositiveInt = 5
    """The number of folds of the cross-validation."""
    hypothesis_first: bool = False
    """Read a predicted link i-j with i as the hypothesis's token."""
    with_possible: bool = False
    """Count possible links too, on both sides."""
    breakdown: bool = False
    """Also report the recall of links between identical words, between other words, and between phrases."""


class EntailmentSettings(LabelReaderConfig, AlignerConfig):
    """The settings of `align_rte`."""
