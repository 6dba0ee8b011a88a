"""The settings of a run, which are the keys of its config."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from nli_jax.errors import InputError
from nli_jax.settings.base import WORDS, Amount, Count, Fraction, Limit, Name, Rate, Settings, Share, Whole
from nli_jax.settings.search import PAPERS_MAX_RATIO
from nli_jax.settings.shared import Hosts, ReadingLabels, Ruled, Seeded, TNorm
from nli_jax.text.edits import KINDS

Method = Literal["teach", "penalty"]
Strategy = Literal["random", "beam", "chains"]


class Phase(Settings):
    epochs: Amount = 1.0
    """Passes over the data. 0 skips the phase, and a fraction is part of a pass."""
    steps: Count | None = None
    """Take this many steps instead."""
    learning_rate: Rate = 1e-3
    """The peak rate."""
    batch_size: Count = 64
    """Over all devices."""
    optimizer: Literal["adam", "adagrad", "sgd", "muon"] = "adam"
    """From optax."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """cosine is a short warm-up, and then a cosine decay to zero."""
    weight_decay: Amount = 0.0
    """Decoupled, as in AdamW."""
    clip_norm: Limit = 5.0
    """The largest norm of a gradient."""

    @property
    def is_on(self) -> bool:
        return bool(self.steps or self.epochs)


class LanguagePhase(Phase):
    size: Count = 512
    """The LSTM's hidden units."""
    embedding_size: Count = 256
    """The width of its word vectors."""
    words: Count = 10_000
    """The size of its vocabulary."""


class Search(Settings):
    weight: Amount = 0.1
    """λ of Eq. 6, against the mean cross-entropy. 0 turns the search off."""
    aggregate: Literal["max", "sum", "mean"] = "max"
    """Of the losses of a step's sets."""
    sets: Count = 8
    """How many substitution sets a step trains on: the paper's n_a."""
    every: Count = 1
    """The steps that one search serves. It keeps that many sets for each."""
    seeds: Count = 16
    """The pairs that one search edits."""
    seeds_from: Literal["data", "lm"] = "data"
    """The batch's own pairs, or samples from the language model."""
    edits_per_seed: Count = 8
    """How many edits of each seed are scored."""
    strategy: Strategy = "random"
    """Random single edits, the attack's beam, or chains of kindred sentences for rules such as R5."""
    edits: Annotated[tuple[str, ...], WORDS] = KINDS
    """The kinds of edit."""
    max_ratio: Limit = PAPERS_MAX_RATIO
    """The most that an edit may multiply its sentence's perplexity by, or inf."""
    max_perplexity: Limit = math.inf
    """The highest perplexity that an edited sentence may have."""
    parser: Name = "auto"
    """For sentences without trees: auto, stanza, none, or a folder of stanza's models."""

    @property
    def limits(self) -> tuple[float, float]:
        """`max_ratio` and `max_perplexity`, to which chains are not held."""
        return (math.inf, math.inf) if self.strategy == "chains" else (self.max_ratio, self.max_perplexity)

    @property
    def needs_lm(self) -> bool:
        return self.weight > 0 and (self.seeds_from == "lm" or min(self.limits) < math.inf)


class InBatch(Settings):
    weight: Amount = 0.0
    """λ of the rules' loss on the batch's own pairs, in both directions."""
    rules: Name = ""
    """By default, those of the run's rules that have at most two variables."""
    aggregate: Literal["mean", "sum"] = "mean"
    """Over the batch and both directions."""
    method: Method = "penalty"
    """teach also distils the starting model's answers, made to obey these rules."""


class Sources(ReadingLabels):
    root: Name = ""
    """The folder that the files below are in."""
    train: Name = ""
    """A file of pairs, or a name such as tfds:snli/train or synthetic:train."""
    dev: Name = ""
    """The pairs that are scored at each checkpoint."""
    dev_from_train: Whole = 0
    """In place of dev, hold out this many training pairs, the same in every run."""
    test: Name = ""
    """If given, the final report is on these pairs, and not on dev."""
    vectors: Name = ""
    """A file in GloVe's format, or a name such as glove.840B.300d. By default they are random."""

    def __init__(self, **values: Any) -> None:
        """A config takes back a setting of reading with 0 or an empty text, as ml-collections has no typed None."""
        unset = [name for name in ReadingLabels.model_fields if values.get(name) in ("", 0, "0")]
        values.update(dict.fromkeys(unset))
        super().__init__(**values)


class Shape(Settings):
    architecture: str = "dam"
    """dam, esim or cbilstm."""
    head: Literal["plain", "symmetric"] = "plain"
    """On a symmetric one, R2 to R4 always hold. It is for dam and esim."""
    size: Count = 200
    """Hidden units."""
    dropout: Share = 0.1
    """The share of units dropped in training."""
    random_dimensions: Count = 300
    """The width of random word vectors."""
    vector_norm: Rate = 8.0
    """The length that word vectors are scaled to."""
    first_words: Whole = 100_000
    """How many words are kept from the top of the vector file, besides those of the data."""
    freeze: Whole = 0
    """How many of a transformer's lowest layers are not trained. No other key of this section counts for one."""


class FinalAttack(Settings):
    seeds: Whole = 0
    """How many seeds the final attack takes. 0 skips it."""
    budget: Whole = 0
    """Its queries in all. 0 stands for 200 a seed."""


class Selecting(Settings):
    keep: Literal["best", "last"] = "last"
    """Which checkpoint is kept: the one with the fewest violations on dev, or the last, as a control needs."""
    max_accuracy_drop: Fraction = 0.005
    """How far the best checkpoint's dev accuracy may be below the original's, as a fraction."""
    dev_pairs: Count | None = None
    """The most dev pairs to use."""


class RunSettings(Selecting, Seeded, Ruled):
    """A run has three phases: `lm`, `train` on cross-entropy alone, and `regularise` on cross-entropy and rules."""

    init_from: Name = ""
    """The model that the run starts from: a run folder, an export or a transformer."""
    lm_from: Name = ""
    """A run folder whose language model alone it starts from. For a transformer, also a GPT-2."""
    tnorm: TNorm = "godel"
    """The t-norm of the rules' losses."""
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    """Of the matrix products in the classifier's training."""
    anchor: bool = False
    """Train on pairs without a label too, with the starting model's answers as their targets."""
    swap: Share = 0.0
    """Augmentation: the share of the regularise phase's pairs that are reversed and relabelled."""
    control: Literal["none", "no_rules"] = "none"
    """no_rules also takes the regularise phase's steps without rules, as one more column of the results."""
    log_every: Count = 100
    """In steps."""
    checkpoint_every: Count = 2000
    """In steps. The dev pairs are scored at each checkpoint."""
    data: Sources = Sources()
    model: Shape = Shape()
    lm: LanguagePhase = LanguagePhase(learning_rate=4e-3)
    train: Phase = Phase(epochs=5.0)
    regularise: Phase = Phase(learning_rate=4e-4)
    search: Search = Search()
    in_batch: InBatch = InBatch()
    attack: FinalAttack = FinalAttack()

    @model_validator(mode="after")
    def _check_checkpoints(self) -> Self:
        if self.checkpoint_every % self.search.every:
            raise InputError(
                "`checkpoint_every` must be a multiple of `search.every`, so that a run resumes at a search"
            )
        return self


class Launch(Hosts):
    """Where a run goes, and two of its keys."""

    workdir: Path | None = None
    """The run folder, which all hosts must share. By default runs/CONFIG."""
    seed: Whole | None = None
    """The same as the key seed."""
    limit: Count | None = None
    """The same as the key data.limit."""
