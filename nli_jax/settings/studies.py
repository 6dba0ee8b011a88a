"""The settings of a study, and of training the parser that one may need."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nli_jax.settings.base import WORDS, Count, Name, Settings, Whole
from nli_jax.settings.shared import Output, Reading, Required


class StudySettings(Settings):
    """Which of a study's runs are made, and where."""

    preset: str
    """The data and sizes: paper, authors, cpu or synthetic."""
    workdir: Path | None = None
    """Studies that share it share their runs. By default runs/PRESET."""
    seeds: Annotated[tuple[Whole, ...], WORDS, Parameter(show_default=False)] = (0,)
    """The random seeds, as in 0,1,2. By default 0."""
    rows: tuple[str, ...] = ()
    """Keep to the rows with this label. The flag may be repeated."""


class ParserSettings(Reading, Output):
    """How `train_parser` trains."""

    out: Required = None
    """The folder to write, which then works as a parser."""
    vectors: Name = ""
    """A file in GloVe's format, or a name. By default they are random."""
    size: Count = 128
    """Hidden units."""
    epochs: Count = 3
    """Passes over the trees."""
