"""Every setting of training, with its type, its range and its default. A run's config is a `Run` as nested keys."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from nli_jax.errors import InputError
from nli_jax.logic.losses import TNORMS
from nli_jax.models.word.architectures import ARCHITECTURES
from nli_jax.models.word.classifier import HEADS
from nli_jax.search.bound import is_bounded
from nli_jax.search.candidates import DEFAULT_MAX_RATIO
from nli_jax.text.edits import KINDS
from nli_jax.training.objective import AGGREGATES
from nli_jax.training.step import OPTIMIZERS, SCHEDULES


class Must(NamedTuple):
    be: str
    holds: Callable[[Any], bool]


def one_of(choices: Iterable[str]) -> Must:
    return Must(f"one of {', '.join(choices)}", tuple(choices).__contains__)


_NOT_NEGATIVE, _POSITIVE = Must("zero or more", lambda x: x >= 0), Must("above zero", lambda x: x > 0)
_FINITE = Must("finite", lambda x: x < math.inf)
Whole = Annotated[int, _NOT_NEGATIVE]
Count = Annotated[int, _POSITIVE]
Amount = Annotated[float, _NOT_NEGATIVE, _FINITE]
Rate = Annotated[float, _POSITIVE, _FINITE]
Limit = Annotated[float, _POSITIVE]
Share = Annotated[float, _NOT_NEGATIVE, Must("below one", lambda x: x < 1)]
Fraction = Annotated[float, Must("from 0 to 1", lambda x: 0 <= x <= 1)]
TNorm = Annotated[str, one_of(TNORMS)]
Method = Annotated[str, one_of(["teach", "penalty"])]
_KINDS = {
    int: Must("a whole number", lambda x: isinstance(x, Integral)),
    float: Must("a number", lambda x: isinstance(x, Real)),
}


class Checked:
    """Refuses a field that is outside its annotated range."""

    def __post_init__(self) -> None:
        for name, hint in hints(type(self)).items():  # type: ignore[arg-type]
            check(name, hint, getattr(self, name))


@cache
def hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


def check(name: str, hint: Any, value: Any) -> None:
    if type(None) in get_args(hint):
        hint = None if value is None else get_args(hint)[0]
    kind, *musts = get_args(hint) if get_origin(hint) is Annotated else (None,)
    for must in [_KINDS[kind], *musts] if kind in _KINDS else musts:
        if not must.holds(value):
            raise InputError(f"{name} must be {must.be}, not {value!r}")


@dataclass(frozen=True)
class Phase(Checked):
    """How one `fit` optimises."""

    epochs: Amount  # 0 skips the phase; a fraction is part of an epoch
    learning_rate: Rate
    batch_size: Count = 64  # over all devices
    optimizer: Annotated[str, one_of(OPTIMIZERS)] = "adam"
    schedule: Annotated[str, one_of(SCHEDULES)] = "cosine"  # a short warm-up, then cosine decay to zero; or "constant"
    weight_decay: Amount = 0.0
    clip_norm: Limit = 5.0


@dataclass(frozen=True)
class LanguagePhase(Phase):
    size: Count = 512
    embedding_size: Count = 256
    words: Count = 10_000


@dataclass(frozen=True)
class Search(Checked):
    weight: Amount = 0.1  # λ of Eq. 6, against the mean cross-entropy; 0 turns the search off
    aggregate: Annotated[str, one_of(AGGREGATES)] = "max"  # of the losses of the n_a sets
    sets: Count = 8  # n_a
    every: Count = 1  # steps that one search serves; it keeps n_a sets for each
    seeds: Count = 16  # a search
    seeds_from: Annotated[str, one_of(["data", "lm"])] = "data"  # the batch's own pairs, or samples
    edits_per_seed: Count = 8
    strategy: Annotated[str, one_of(["random", "beam", "chains"])] = "random"  # see docs/runs.md
    edits: str = ",".join(KINDS)
    max_ratio: Limit = DEFAULT_MAX_RATIO
    max_perplexity: Limit = math.inf
    parser: str = "auto"  # as for --parser

    @property
    def limits(self) -> tuple[float, float]:
        """`max_ratio` and `max_perplexity`, to which chains are not held."""
        return (math.inf, math.inf) if self.strategy == "chains" else (self.max_ratio, self.max_perplexity)

    @property
    def needs_lm(self) -> bool:
        return self.weight > 0 and (self.seeds_from == "lm" or is_bounded(*self.limits))


@dataclass(frozen=True)
class InBatch(Checked):
    weight: Amount = 0.0  # λ of the rule loss on the batch's own pairs, in both directions
    rules: str = ""  # by default those of `rules` with at most two variables
    aggregate: Annotated[str, one_of(["mean", "sum"])] = "mean"  # over the batch and both directions
    method: Method = "penalty"  # "teach" also distils the starting model's answers, made to obey these rules


@dataclass(frozen=True)
class Sources(Checked):
    root: str = ""  # the folder that the files below are in
    train: str = ""  # a pair file, tfds:snli/train or synthetic:train
    dev: str = ""
    dev_from_train: Whole = 0  # instead of `dev`, hold out this many training pairs, the same in every run
    test: str = ""  # if given, the final report is on this, not on dev
    vectors: str = ""  # a GloVe-format file or a name such as glove.840B.300d; if empty, they are random
    limit: Whole = 0  # read only this many pairs of each file
    premise_column: str = ""  # this and the rest are as for their flags
    hypothesis_column: str = ""
    label_column: str = ""
    sheet: str = ""
    quoting: str = ""
    label_order: str = ""
    label_map: str = ""


@dataclass(frozen=True)
class Shape(Checked):
    architecture: Annotated[str, one_of(ARCHITECTURES)] = "dam"
    head: Annotated[str, one_of(HEADS)] = "plain"  # on a "symmetric" one, R2 to R4 always hold; for dam and esim
    size: Count = 200
    dropout: Share = 0.1
    random_dimensions: Count = 300  # of random vectors
    vector_norm: Rate = 8.0
    first_words: Whole = 100_000  # kept from the top of the vector file, besides the words of the data
    freeze: Whole = 0  # of a transformer, the only key here that counts: how many of its lowest layers are not trained


@dataclass(frozen=True)
class FinalAttack(Checked):
    seeds: Whole = 0
    budget: Whole = 0  # 0 is 200 a seed


@dataclass(frozen=True)
class Run(Checked):
    """A run has three phases: `lm`, `train` on cross-entropy alone, and `regularise` on cross-entropy and rules."""

    seed: Whole = 0
    init_from: str = ""  # the model that this run starts from: a run folder, an export or a transformer
    lm_from: str = ""  # a run folder whose language model alone it starts from; for a transformer, any --lm
    rules: str = "R1,R2,R3,R4,R5"  # names or a file; for the search and the audit
    transforms: str = ""  # a Python file of functions that the rules may call
    tnorm: TNorm = "godel"
    precision: Annotated[str, one_of(["float32", "bfloat16", "auto"])] = "float32"  # of the classifier's training
    log_every: Count = 100  # steps
    checkpoint_every: Count = 2000  # steps; the dev set is scored at each checkpoint
    data: Sources = dataclasses.field(default_factory=Sources)
    model: Shape = dataclasses.field(default_factory=Shape)
    lm: LanguagePhase = dataclasses.field(default_factory=lambda: LanguagePhase(1.0, 4e-3))
    train: Phase = dataclasses.field(default_factory=lambda: Phase(5.0, 1e-3))
    regularise: Phase = dataclasses.field(default_factory=lambda: Phase(1.0, 4e-4))
    search: Search = dataclasses.field(default_factory=Search)
    in_batch: InBatch = dataclasses.field(default_factory=InBatch)
    swap: Share = 0.0  # augmentation: the share of the `regularise` phase's pairs that are reversed and relabelled
    control: Annotated[str, one_of(["none", "no_rules"])] = "none"  # also take the `regularise` steps without rules
    attack: FinalAttack = dataclasses.field(default_factory=FinalAttack)
