"""The settings that several jobs share: those of reading files, of rules, of the model, and of the output."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from cyclopts import Parameter
from pydantic import Field, model_validator

from nli_jax.errors import InputError
from nli_jax.settings.base import (
    WORDS,
    JsonObject,
    NameOrPath,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Settings,
    TextByKey,
)

MODEL_LABELLED = "builtin:model-labelled"
"""Everyday pairs that a language model wrote and labelled. No person has checked them."""
TNormSetting = Annotated[Any, Parameter(metavar="NAME")]
"""godel, product, lukasiewicz, or a user's own."""
RequiredPath = Annotated[Path | None, Field(exclude=True), Parameter(required=True)]
"""For an `out` that a command needs, as its result would be lost, and that a Python caller may do without."""


class ReaderConfig(Settings):
    HEADING = "Reading files"

    limit: PositiveInt | None = None
    """Read only this many pairs of each file."""
    premise_column: str | None = None
    """The premise's column: a name, a path such as example.premise, or in a table with no header a number from 1."""
    hypothesis_column: str | None = None
    """The hypothesis's column."""
    context_column: str | None = None
    """The column of a text that both belong to, such as the question that two responses answer. If the rules declare
    their labels, the default is context, question, instruction, prompt or query."""
    sheet: str | None = None
    """The sheet to read, if a workbook has pairs on several."""
    quoting: Literal["auto", "csv", "none"] = "auto"
    """Whether quotes in a TSV enclose cells (csv) or are part of the text (none). auto takes whichever fits the
    file."""

    def __init__(self, columns: Mapping[str, str | int] | None = None, **values: Any) -> None:
        """Also takes `columns={"premise": "doc"}` for `premise_column="doc"`, and likewise for the other columns."""
        super().__init__(**values | {f"{role}_column": name for role, name in (columns or {}).items()})


class LabelReaderConfig(ReaderConfig):
    HEADING = ReaderConfig.HEADING

    label_column: str | None = None
    """The label's column."""
    label_order: Annotated[tuple[str, ...] | None, WORDS] = None
    """What numbered labels mean, from 0, as in entailment,neutral,contradiction. Numbers are never guessed."""
    label_map: TextByKey = {}
    """What other spellings of labels mean, as in agree=entailment,skip=-."""


class SetReaderConfig(ReaderConfig):
    HEADING = ReaderConfig.HEADING

    bind: TextByKey = {}
    """The column whose text a rule's variable takes, as in N=hypothesis_neg."""
    group_column: str | None = None
    """The column that lists a group's sentences, or names the group of the row's one sentence."""
    sentence_column: str | None = None
    """The column of a row's one sentence, in a file of groups. The default is sentence, text, phrase or answer."""


class PluginConfig(Settings):
    transforms: Any = None
    """A Python file of your own functions, which rules and settings can name. The file is run. In Python it may be a
    dict."""


class RuleConfig(PluginConfig):
    rules: Any = None
    """The rules: built-in names and rule files, as in R2,claims,mine.rules, or a rule's text. The default is R1 to
    R5."""


class SeedConfig(Settings):
    seed: NonNegativeInt = 0
    """The random seed."""


class OutputConfig(Settings):
    out: Annotated[Path | None, Field(exclude=True)] = None
    """A folder for the result as JSON, and for report.html."""
    overwrite: Annotated[bool, Field(exclude=True)] = False
    """Replace an earlier result there."""


class ModelSourceConfig(PluginConfig):
    HEADING = "The model"

    labels: Annotated[tuple[str, ...] | None, WORDS, Parameter(name="--model-labels")] = None
    """What a transformer's outputs mean, in order, if it calls them LABEL_0, LABEL_1 and so on."""
    prompt: NameOrPath | None = None
    """The prompt of a generative model: a text with {premise}, {hypothesis} and perhaps {context} in it, or a file
    that holds one. A chat model gets it as the user's message."""
    answers: TextByKey = None
    """The label that each answer of a generative model stands for, as in yes=entailment,no=not_entailment."""
    max_length: PositiveInt | None = None
    """The most tokens that a transformer reads of a pair. By default its tokenizer's limit."""


PrecisionName = Literal["float32", "bfloat16", "int8", "auto"]


class PrecisionConfig(ModelSourceConfig):
    HEADING = ModelSourceConfig.HEADING

    precision: PrecisionName | None = None
    """The precision of matrix products. auto is the fastest that suits the device. The default is float32 for
    measuring, and auto for searching and training."""
    shard_weights: Annotated[bool | None, Field(exclude=True)] = None
    """Split a transformer's weights among this host's devices, in place of a copy on each. By default that is done only
    if a copy does not fit."""


class ServerConfig(Settings):
    HEADING = "A model behind a URL"

    api: Literal["tei", "openai"] | None = None
    """The API of the server. A key is read from the environment variable NLI_JAX_API_KEY."""
    api_model: str | None = None
    """Which of the server's models to ask."""
    request: JsonObject = None
    """More fields for each chat request, as JSON: {"reasoning_effort": "low"}. A null leaves a field out."""
    cache: Path | None = None
    """A folder that keeps the server's replies for later jobs. An unfinished job resumes without it."""
    concurrency: PositiveInt | None = None
    """The most requests at once. By default 4."""
    timeout: PositiveFloat | None = None
    """The seconds that one request may take. By default 60."""


class LoadSettings(ServerConfig, PrecisionConfig):
    """The settings of `load`."""

    HEADING = ModelSourceConfig.HEADING

    backend: Literal["jax", "transformers"] = "jax"
    """The framework that runs the model. transformers runs any classifier in PyTorch, but cannot train it."""


class ScoringConfig(LoadSettings):
    HEADING = ModelSourceConfig.HEADING

    evidence: Literal["auto", "select", "check", "windows", "all"] = "auto"
    """How a long premise is read. select shows the model the sentences that bear on the hypothesis, and auto does so
    only if the pair is too long. windows tries each part in turn. all leaves a pair that is too long without a
    prediction. check reads a generated answer as that command does."""


class DecodingConfig(ScoringConfig):
    HEADING = ModelSourceConfig.HEADING

    consistent: bool = False
    """Decode each pair together with its reverse, so that their labels obey the rules."""
    decoding: Literal["longer", "joint"] | None = None
    """The method of consistent decoding. With longer, the default for NLI, the direction with the longer premise
    decides. With joint, the default for other tasks, the likeliest two labels are taken."""

    @model_validator(mode="after")
    def _check_decoding(self) -> Self:
        if self.decoding and not self.consistent:
            raise InputError("`decoding` is for `consistent=True`")
        return self


class ChunkConfig(Settings):
    chunk_tokens: Annotated[PositiveInt | None, Field(exclude=True)] = None
    """How many tokens a device scores in one call. By default 32,768 on a GPU or TPU, and far fewer on a CPU."""


class HostConfig(ChunkConfig):
    HEADING = "Several hosts, which each run the same command"

    coordinator: Annotated[str | None, Field(exclude=True)] = None
    """Process 0's HOST:PORT, or auto on a TPU pod and under Slurm or Open MPI."""
    processes: Annotated[PositiveInt | None, Field(exclude=True)] = None
    """How many processes there are."""
    process_id: Annotated[NonNegativeInt | None, Field(exclude=True)] = None
    """The number of this process, from 0."""

    @model_validator(mode="after")
    def _check_hosts(self) -> Self:
        manual = self.coordinator not in (None, "auto")
        if manual and self.process_id not in range(self.processes or 0):
            raise InputError("`coordinator` needs `processes`, and a `process_id` below that")
        if self.processes and not manual:
            raise InputError('`processes` needs `coordinator="HOST:PORT"`')
        return self
