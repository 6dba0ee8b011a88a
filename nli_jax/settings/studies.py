"""The settings of a study, and of training the parser that one may need."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from pydantic import Field

from nli_jax.settings.base import WORDS, NameOrPath, NonNegativeInt, PositiveInt, Settings, TextByKey
from nli_jax.settings.shared import OutputConfig, ReaderConfig, RequiredPath


class StudySettings(Settings):
    """The settings of `study`."""

    preset: str | None = None
    """The data and sizes, for a study that takes them: paper, authors, gpu, cpu or synthetic."""
    workdir: Path | None = None
    """The working folder. Studies that share it share their runs. The default is runs/PRESET, or runs/STUDY."""
    seeds: Annotated[tuple[NonNegativeInt, ...], WORDS, Parameter(show_default=False)] = ()
    """The random seeds, as in 0,1,2. By default the study's, or else 0."""
    devices: Annotated[tuple[Annotated[str, Field(pattern=r"^(cpu|[0-9]+)$")], ...], WORDS, Field(exclude=True)] = ()
    """Run a process on each of these GPUs, as in 0,1, counted within CUDA_VISIBLE_DEVICES; or on the CPU: cpu,cpu."""
    slurm: Annotated[TextByKey, Field(exclude=True)] = {}
    """Submit each run to Slurm with these options of submitit, as in partition=gpu,gpus_per_node=1."""
    rows: tuple[str, ...] = ()
    """Run only the rows that have this label, or all of several labels, as in multinli,dam. It may be repeated."""


class ParserSettings(ReaderConfig, OutputConfig):
    """The settings of `train_parser`."""

    out: RequiredPath = None
    """The folder to write, which then works as a parser."""
    vectors: NameOrPath = ""
    """Word vectors: a file in GloVe's format, or a name. By default they are random."""
    size: PositiveInt = 128
    """The number of hidden units."""
    epochs: PositiveInt = 3
    """The number of passes over the trees."""
