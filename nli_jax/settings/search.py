"""The settings of an attack."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from cyclopts import Parameter
from pydantic import Field

from nli_jax.settings.base import PYTHON_ONLY, WORDS, Fraction, PositiveInt, PositiveOrInfinite
from nli_jax.settings.shared import (
    DecodingConfig,
    HostConfig,
    OutputConfig,
    ReaderConfig,
    RequiredPath,
    RuleConfig,
    SeedConfig,
)
from nli_jax.text.edits import KINDS

DEFAULT_MLM = "FacebookAI/roberta-base"
CONFIDENT = 0.65
MAX_SURPRISE = 4.0
PAPERS_MAX_RATIO = 1.25
QUERIES_PER_SEED = 200


class AttackSettings(HostConfig, DecodingConfig, ReaderConfig, SeedConfig, OutputConfig, RuleConfig):
    """How `attack` searches, and what counts as a find."""

    PRESETS: ClassVar = {
        "paper": {"edits": KINDS, "max_ratio": PAPERS_MAX_RATIO, "max_surprise": math.inf, "min_confidence": 0.0}
    }

    out: RequiredPath = None
    """The folder for violations.jsonl and the report. An attack that was stopped there resumes."""
    preset: Literal["paper"] | None = None
    """paper has the edits and the bound of Minervini & Riedel 2018, and no floor on confidence."""
    max_seeds: PositiveInt | None = None
    """Stop taking seeds once this many break no rule."""
    budget: PositiveInt | None = None
    """The most distinct pairs to put to the model in all. By default 200 for each seed."""
    sample: PositiveInt | None = None
    """Sample this many seed pairs from a run's language model, in place of the data."""
    strategy: Literal["beam", "random"] = "beam"
    """A beam over several edits, or random single edits as in the paper."""
    edits: Annotated[tuple[str, ...] | None, WORDS] = None
    """The kinds of edit. By default fill, phrase, negation, quantifier, number, date, name, antonym and hypernym; but
    with a run's own language model, or none, the paper's word, remove and insert. There is aligned too.
    """
    proposers: Annotated[Any, PYTHON_ONLY] = ()
    """Your own kinds of edit: a list of Proposers, or a dict of them by name. With `edits=[]` they are alone."""
    mlm: Any = None
    """The BERT or RoBERTa that proposes words. By default FacebookAI/roberta-base."""
    lm: Any = None
    """The judge of fluency: a GPT-2 model or a run folder. By default the model's own, or else distilgpt2."""
    max_ratio: PositiveOrInfinite = 2.5
    """The most that an edit may multiply its sentence's perplexity by, or inf."""
    max_perplexity: PositiveOrInfinite = math.inf
    """The highest perplexity that an edited sentence may have."""
    max_surprise: PositiveOrInfinite | None = None
    """The most nats by which an edit may make its span and the next two words less likely. By default 4, unless the
    ratio has no bound either.
    """
    min_confidence: Fraction = CONFIDENT
    """The least probability of each answer that a find rests on."""
    minimise: Annotated[bool, Parameter(negative="--no-minimise")] = True
    """Spend queries on undoing the edits that a find does not need."""
    corpus: Any = None
    """Pairs whose trees give the subtrees for the edit insert. By default the data."""
    parser: Any = "auto"
    """For the paper's edits on seeds without trees: auto, stanza, none, or a folder of stanza's models."""
    on_find: Annotated[Callable[[Any], object] | None, Field(exclude=True), PYTHON_ONLY] = None
    """Is called with each find as it comes."""

    @property
    def limits(self) -> tuple[float, float, float]:
        """On the ratio, the perplexity and the surprise."""
        usual = MAX_SURPRISE if self.max_ratio < math.inf else math.inf
        return self.max_ratio, self.max_perplexity, self.max_surprise or usual
