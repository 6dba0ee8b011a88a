"""The settings of the aligner's jobs."""

from typing import Annotated, Literal

from cyclopts import Parameter

from nli_jax.settings.base import NameOrPath, PositiveInt
from nli_jax.settings.shared import LabelReaderConfig, OutputConfig, ReaderConfig, RequiredPath, SeedConfig

Preset = Literal["default", "plain", "vectors", "manli", "stanford", "contextual"]
Heuristic = Literal[
    "intersection", "union", "grow", "grow-diag", "grow-diag-final", "grow-diag-final-and", "forward", "reverse"
]


class Resources(SeedConfig):
    wordnet: NameOrPath | None = None
    """WordNet's dict folder. By default that of WNSEARCHDIR, or the system's."""
    vectors: NameOrPath | None = None
    """A file in GloVe's text format, for aligners that need vectors."""
    encoder: NameOrPath | None = None
    """For the aligner contextual: a BERT or RoBERTa, by name or folder."""


class Aligning(Resources):
    aligner: NameOrPath | None = None
    """default, plain, contextual, bag-of-words, identical, eflomal, or a file of trained weights."""
    symmetrise: Heuristic = "intersection"
    """For eflomal: how its two directions are joined."""
    bitext: NameOrPath | None = None
    """For eflomal: an alignment file whose sentences, without their links, it also learns from."""
    lexicon: Annotated[bool, Parameter(negative="--no-lexicon")] = True
    """For eflomal: teach it that each word translates as itself."""


class Learning(Resources):
    max_phrase: PositiveInt | None = None
    """The most tokens in a phrase. By default 3, or 6 for contextual."""


class AlignSettings(ReaderConfig, Aligning):
    """Which aligner predicts."""

    tokenised: NameOrPath | None = None
    """In place of pairs: an alignment file, whose tokens are kept as they are."""


class TrainAlignerSettings(Learning, OutputConfig):
    """Which aligner is learnt."""

    out: RequiredPath = None
    """The JSON file of weights."""
    preset: Preset = "default"
    """The features, and how they are learnt."""


class EvaluateAlignerSettings(Learning, Aligning):
    """What is scored against gold alignments, and how."""

    predictions: NameOrPath | None = None
    """In place of an aligner: any aligner's output for those pairs. Lines of i-j will do."""
    cross_validate: Preset | None = None
    """In place of an aligner: train and test a preset on the data."""
    folds: PositiveInt = 5
    """Of the cross-validation."""
    hypothesis_first: bool = False
    """In the predicted i-j, i is the hypothesis's token."""
    with_possible: bool = False
    """Count possible links too, on both sides."""
    breakdown: bool = False
    """Add the recall of identical words, of others and of groups."""


class EntailmentSettings(LabelReaderConfig, Aligning):
    """Which aligner's score predicts entailment."""
