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
"""A prediction is confident if its probability is at least this."""
MAX_SURPRISE = 4.0
"""The default limit, in nats, on how much less likely an edit may make the words around it."""
PAPERS_MAX_RATIO = 1.25
"""The limit on the rise in perplexity under the preset `paper`."""
QUERIES_PER_SEED = 200
"""The default budget of an attack, for each seed."""


class AttackSettings(HostConfig, DecodingConfig, ReaderConfig, SeedConfig, OutputConfig, RuleConfig):
    """The settings of `attack`."""

    PRESETS: ClassVar = {
        "paper": {"edits": KINDS, "max_ratio": PAPERS_MAX_RATIO, "max_surprise": math.inf, "min_confidence": 0.0}
    }

    out: RequiredPath = None
    """The folder for violations.jsonl and the report. An attack that was stopped there resumes."""
    preset: Literal["paper"] | None = None
    """With paper, use the edits and the fluency bound of Minervini & Riedel 2018, and count violations of any
    confidence."""
    max_seeds: PositiveInt | None = None
    """The most seeds to attack. A seed is a pair of the data on which the model violates no rule."""
    budget: PositiveInt | None = None
    """The most queries in all. A query is one distinct pair that the model scores. The default is 200 for each seed."""
    sample: PositiveInt | None = None
    """Sample this many seed pairs from a run's language model, in place of the data."""
    strategy: Literal["beam", "random"] = "beam"
    """The search: a beam search that combines several edits, or random single edits as in the paper."""
    edits: Annotated[tuple[str, ...] | None, WORDS] = None
    """The kinds of edit. The default is fill, phrase, negation, quantifier, number, date, name, antonym and hypernym.
    With a run's own language model, or with none, it is the paper's word, remove and insert. The kind aligned also
    exists."""
    proposers: Annotated[Any, PYTHON_ONLY] = ()
    """Your own kinds of edit, as a list of Proposers or a dict of them by name. With `edits=[]`, no others are made."""
    mlm: Any = None
    """The BERT or RoBERTa that proposes words. By default FacebookAI/roberta-base."""
    lm: Any = None
    """The language model that judges fluency: a GPT-2, Llama, Mistral or Qwen model, or a run folder. The default is
    the model's own, or distilgpt2."""
    max_ratio: PositiveOrInfinite = 2.5
    """The most that an edit may multiply its sentence's perplexity by, or inf."""
    max_perplexity: PositiveOrInfinite = math.inf
    """The highest perplexity that an edited sentence may have."""
    max_surprise: PositiveOrInfinite | None = None
    """The most, in nats, by which an edit may make its span and the next two words less likely. The default is 4, or no
    limit if `max_ratio` is inf."""
    min_confidence: Fraction = CONFIDENT
    """A violation counts only if every prediction behind it has at least this probability."""
    minimise: Annotated[bool, Parameter(negative="--no-minimise")] = True
    """Spend queries on undoing the edits that an adversarial example does not need."""
    corpus: Any = None
    """Pairs whose parse trees supply the subtrees that the edit insert adds. The default is the data."""
    parser: Any = "auto"
    """The parser for the paper's edits of seeds without trees: auto, stanza, none, or a folder of stanza's models."""
    on_find: Annotated[Callable[[Any], object] | None, Field(exclude=True), PYTHON_ONLY] = None
    """A function that is called with each adversarial example as soon as it is found."""

    @property
    def limits(self) -> tuple[float, float, float]:
        """The limits on the perplexity ratio, on the perplexity and on the surprise."""
        default = MAX_SURPRISE if self.max_ratio < math.inf else math.inf
        return self.max_ratio, self.max_perplexity, self.max_surprise or default
