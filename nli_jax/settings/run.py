"""The settings of a run, which are the keys of its config."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import field_validator, model_validator

from nli_jax.errors import InputError
from nli_jax.settings.base import (
    WORDS,
    Fraction,
    FractionBelowOne,
    NameOrPath,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PositiveOrInfinite,
    Settings,
    TextByKey,
)
from nli_jax.settings.search import PAPERS_MAX_RATIO
from nli_jax.settings.shared import HostConfig, LabelReaderConfig, RuleConfig, SeedConfig, TNormSetting
from nli_jax.text.edits import KINDS

Method = Literal["teach", "penalty"]
StrategyName = Literal["random", "beam", "chains"]
POOL_WEIGHT = 1.0
"""The default weight of a triple from a pool, relative to a pair of the batch."""
FASTER_FOR_ADAPTERS = 3
"""Low-rank adapters get this many times the learning rate. Hu et al. 2022 train RoBERTa-large's at 3e-4."""


class Phase(Settings):
    """The settings of one phase of training."""

    epochs: NonNegativeFloat = 1.0
    """The number of passes over the data, which may be a fraction. 0 skips the phase."""
    steps: PositiveInt | None = None
    """A number of steps to take in place of `epochs`."""
    learning_rate: PositiveFloat = 1e-3
    """The peak learning rate."""
    batch_size: PositiveInt = 64
    """The number of examples in a step, over all devices."""
    microbatches: PositiveInt = 1
    """Gradient accumulation: each device takes its part of a batch in this many pieces, which needs less memory."""
    optimizer: Any = "adam"
    """The optimiser: adam, adagrad, sgd, muon, or your own function from a learning-rate schedule to an optax
    optimiser."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """The learning-rate schedule. cosine is a short warm-up, and then a cosine decay to zero."""
    weight_decay: NonNegativeFloat = 0.0
    """The weight decay, which is decoupled as in AdamW."""
    clip_norm: PositiveOrInfinite = 5.0
    """The global norm that gradients are clipped to."""

    @property
    def is_on(self) -> bool:
        return bool(self.steps or self.epochs)


class TrainPhase(Phase):
    epochs: NonNegativeFloat = 5.0
    """The number of passes over the data, which may be a fraction. For a transformer the default is 3. 0 skips the
    phase."""
    learning_rate: PositiveFloat = 1e-3
    """The peak learning rate. For a transformer the default is 5e-5, and three times that with adapters."""
    batch_size: PositiveInt = 64
    """The number of pairs in a step, over all devices. For a transformer the default is 32."""


class RegularisePhase(Phase):
    learning_rate: PositiveFloat = 4e-4
    """The peak learning rate. For a transformer the default is 1e-4, and three times that with adapters."""
    batch_size: PositiveInt = 64
    """The number of pairs in a step, over all devices. For a transformer the default is 16."""


class LanguagePhase(Phase):
    epochs: NonNegativeFloat = 1.0
    """The number of passes over the sentences. 0 skips the phase, which is the default for a transformer."""
    learning_rate: PositiveFloat = 4e-3
    """The peak learning rate."""
    size: PositiveInt = 512
    """The LSTM's hidden units."""
    embedding_size: PositiveInt = 256
    """The width of its word vectors."""
    words: PositiveInt = 10_000
    """The size of its vocabulary."""


class SearchConfig(Settings):
    weight: NonNegativeFloat = 1.0
    """λ, the weight of the inconsistency loss on edited pairs (Eq. 6), relative to the mean cross-entropy. 0 makes no
    edits."""
    aggregate: Literal["max", "sum", "mean"] = "mean"
    """How the losses of a step's sets combine. sum is line 8 of the paper's Algorithm 1, and max is its Eq. 6."""
    per_set: Literal["one_rule", "all_rules"] = "one_rule"
    """Which rules an edited pair is trained on. With one_rule it gets one rule, and any others that need no further
    forward passes. all_rules gives it all of them, and costs several times as much."""
    sets: PositiveInt | None = None
    """How many substitution sets a step trains on: the paper's n_a. By default one for each pair of the batch."""
    every: PositiveInt = 1
    """Search once in this many steps, and keep enough sets for all of them."""
    seeds: PositiveInt | None = None
    """How many pairs one search edits. By default there is one for each set."""
    seeds_from: Literal["data", "lm"] = "data"
    """Whether the pairs to edit are the batch's own, or are sampled from the language model."""
    edits_per_seed: PositiveInt = 1
    """How many edits of each pair are scored, of which the worst is kept. With 1, a random edit is used unscored."""
    strategy: StrategyName = "random"
    """The search: random single edits, the attack's beam search, or chains of related sentences for rules such as
    R5."""
    adversary: Any = None
    """Your own function of the model, the batch's pairs and a random generator, which gives the adversarial sets."""
    edits: Annotated[tuple[str, ...] | None, WORDS] = None
    """The kinds of edit, built in or functions among `transforms`. By default a transformer gets those of `attack`,
    which need a masked language model, and any other model gets the paper's."""
    proposers: Any = ()
    """In Python, your own kinds of edit, as for an attack."""
    mlm: NameOrPath = ""
    """The BERT or RoBERTa that proposes words. By default FacebookAI/roberta-base."""
    max_ratio: PositiveOrInfinite = math.inf
    """The most that an edit may multiply its sentence's perplexity by."""
    max_perplexity: PositiveOrInfinite = math.inf
    """The highest perplexity that an edited sentence may have."""
    parser: NameOrPath = "none"
    """The parser for the paper's edits of sentences without trees: auto, stanza, none, or a folder of stanza's
    models."""

    @property
    def limits(self) -> tuple[float, float]:
        """`max_ratio` and `max_perplexity`. They do not apply to chains."""
        return (math.inf, math.inf) if self.strategy == "chains" else (self.max_ratio, self.max_perplexity)

    @property
    def needs_lm(self) -> bool:
        return self.weight > 0 and not self.adversary and (self.seeds_from == "lm" or min(self.limits) < math.inf)

    @property
    def is_searched(self) -> bool:
        """Whether edits are scored, and not only drawn."""
        is_drawn = (self.strategy, self.edits_per_seed, self.aggregate != "max") == ("random", 1, True)
        return not is_drawn or min(self.limits) < math.inf


class InBatchConfig(Settings):
    weight: NonNegativeFloat = 1.0
    """λ, the weight of the inconsistency loss on the batch's own pairs in both orders, and on tuples, groups and stored
    adversarial examples."""
    rules: NameOrPath = ""
    """The rules for the batch's pairs. The default is the run's rules of two variables, and of one too if there are no
    edits or if `each_sentence` is set."""
    each_sentence: bool = False
    """Apply the run's rules of one variable, such as R1, to every sentence of the batch, and not only to some edits. It
    costs two more forward passes for a pair. It is meant for a model that often violates R1, such as cBiLSTM."""
    pool_weight: NonNegativeFloat = POOL_WEIGHT
    """The weight, relative to `weight`, of rules of three variables such as transitivity. They are applied to every
    ordered triple from a premise and its hypotheses, which are put into the same batch. 0 turns this off."""
    aggregate: Literal["mean", "sum"] = "mean"
    """Whether the loss is the mean or the sum over the batch and both orders."""
    method: Method = "teach"
    """teach adds distillation from a teacher whose targets obey the rules. penalty uses the inconsistency loss
    alone."""


class DataConfig(LabelReaderConfig):
    root: NameOrPath = ""
    """The folder that the files below are in."""
    train: NameOrPath = ""
    """A file of pairs, or a name such as tfds:snli/train or synthetic:train."""
    unlabelled: NameOrPath = ""
    """A file of further pairs, tuples, groups or adversarial examples, which only the rules learn from. Its labels are
    ignored."""
    labels: NonNegativeFloat | None = None
    """Keep only this many of the training labels, or this share of them if it is below 1. The run's seed chooses
    which."""
    labelled_only: bool = False
    """Leave out the training pairs that then have no label, as a control."""
    dev: NameOrPath = ""
    """The pairs that are scored at each checkpoint."""
    dev_from_train: NonNegativeInt = 0
    """In place of dev, hold out this many training pairs, the same in every run."""
    test: NameOrPath = ""
    """If given, the final report is on these pairs, and not on dev."""
    vectors: NameOrPath = ""
    """Word vectors: a file in GloVe's format, or a name such as glove.840B.300d. By default they are random."""

    def __init__(self, **values: Any) -> None:
        """Treats 0 or an empty text as unset for the options of reading, since ml-collections has no typed None."""
        unset = [name for name in LabelReaderConfig.model_fields if values.get(name) in ("", 0, "0")]
        values.update(dict.fromkeys(unset))
        super().__init__(**values)


class ModelConfig(Settings):
    architecture: Any = "dam"
    """The word-level architecture: dam, esim, cbilstm, or your own."""
    head: Literal["plain", "symmetric"] = "plain"
    """The classification head. A symmetric head, for dam and esim, obeys R2 to R4 by construction."""
    size: PositiveInt = 200
    """The number of hidden units."""
    dropout: FractionBelowOne = 0.1
    """The dropout rate of a word-level model."""
    random_dimensions: PositiveInt = 300
    """The width of random word vectors."""
    vector_norm: PositiveFloat = 8.0
    """The length that word vectors are scaled to."""
    first_words: NonNegativeInt = 100_000
    """How many words are kept from the top of the vector file, besides those of the data."""
    freeze: NonNegativeInt = 0
    """How many of a transformer's lowest layers are not trained."""
    hidden_dropout: FractionBelowOne | None = None
    """The dropout rate of a transformer. The default is 0.1, or 0 if the run only fine-tunes with rules and
    `anchor`."""
    rank: NonNegativeInt = 0
    """Train low-rank adapters of this rank in place of a transformer's matrices. They are merged on saving."""
    rematerialise: bool | None = None
    """Compute each layer of a transformer again for its gradient, to save memory. By default from 1,024 tokens on."""
    labels: Annotated[tuple[str, ...] | None, WORDS] = None
    """What the outputs of the transformer `init_from` mean, in order, if it calls them LABEL_0, LABEL_1 and so on."""
    prompt: NameOrPath = ""
    """The prompt of a generative `init_from`, or a file that holds it. The default is that of the rules' labels."""
    answers: TextByKey = None
    """The label that each answer of a generative `init_from` stands for, as in A=first,B=second."""


class FinalAttackConfig(Settings):
    seeds: NonNegativeInt = 0
    """How many pairs the final attack tries to break. 0 skips it."""
    budget: NonNegativeInt = 0
    """The most queries that it makes in all. 0 stands for 200 for each seed."""
    preset: Literal["paper"] | None = None
    """The preset of `attack` to use."""


class CheckpointConfig(Settings):
    keep: Literal["best", "last"] = "last"
    """Which checkpoint is kept: the one with the fewest violations on dev, or the last, as a control needs."""
    max_accuracy_drop: Fraction | None = None
    """How far dev accuracy may fall below the original's. By default 0.005, plus the fall's standard error."""
    dev_pairs: PositiveInt | None = None
    """The most dev pairs to use."""


class RunSettings(CheckpointConfig, SeedConfig, RuleConfig):
    """The config of a run, which has three phases.

    `lm` trains a language model, `train` trains the classifier on labels alone, and `regularise` fine-tunes it on
    labels and rules.
    """

    PRESETS: ClassVar = {
        "paper": {
            **{"tnorm": "godel", "anchor": False, "in_batch.weight": 0.0, "in_batch.method": "penalty"},
            "in_batch.pool_weight": 0.0,
            **{"search.weight": 0.1, "search.aggregate": "sum", "search.per_set": "all_rules", "search.sets": 8},
            **{"search.seeds": 16, "search.edits_per_seed": 8, "search.edits": KINDS, "search.parser": "auto"},
            **{"search.max_ratio": PAPERS_MAX_RATIO, "attack.preset": "paper"},
        }
    }

    preset: Literal["paper"] | None = None
    """With paper, `regularise` is Algorithm 1 of Minervini & Riedel 2018: the Gödel loss, summed over the eight worst
    edits."""
    init_from: Any = ""
    """The model to start from: a run folder, one of its checkpoints, an export, or a transformer, even with no head.
    If the rules declare other labels, an NLI transformer gets a new head for them. It may also be a model from `load`
    or `wrap`, a function that returns one, or that function's name."""
    lm_from: NameOrPath = ""
    """A run folder to take only the language model from. For a transformer it may also be a pretrained one."""
    tnorm: TNormSetting = "product"
    """The t-norm of the inconsistency loss: godel, product, lukasiewicz, or your own."""
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    """The precision of matrix products in the classifier's training. With auto, those that need no gradient may be
    int8."""
    anchor: bool = True
    """Whether the teacher starts from a frozen copy of the starting model. If not, it starts from the current model."""
    swap: FractionBelowOne = 0.0
    """Augmentation: the share of the regularise phase's pairs that are reversed and relabelled."""
    control: Literal["none", "no_rules"] = "none"
    """With no_rules, also take the steps of `regularise` without the rules, and report that model as a control."""
    loss_terms: Any = ()
    """Your own terms for the regularise phase's loss: functions of log-probabilities and a batch, or their names."""
    metrics: Any = ()
    """Your own metrics to log at each checkpoint: functions of the model and the dev pairs, or their names."""
    log_every: PositiveInt = 100
    """The number of steps between rows of metrics."""
    checkpoint_every: PositiveInt = 2000
    """The number of steps between checkpoints. The dev pairs are scored at each."""
    keep_checkpoints: PositiveInt = 1
    """How many of each phase's latest checkpoints stay in the run folder."""
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    lm: LanguagePhase = LanguagePhase()
    train: TrainPhase = TrainPhase()
    regularise: RegularisePhase = RegularisePhase()
    search: SearchConfig = SearchConfig()
    in_batch: InBatchConfig = InBatchConfig()
    attack: FinalAttackConfig = FinalAttackConfig()

    def for_transformer(self) -> Self:
        """Applies the defaults of fine-tuning (Devlin et al. 2019), as those of a new network would ruin a
        transformer."""
        faster = FASTER_FOR_ADAPTERS if self.model.rank else 1
        defaults = {"lm.epochs": 0, "train.epochs": 3, "train.batch_size": 32, "regularise.batch_size": 16}
        default_rates = {"train.learning_rate": 5e-5 * faster, "regularise.learning_rate": 1e-4 * faster}
        return self.changed(defaults | default_rates | self.given())

    @field_validator("init_from")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @property
    def anchors_to_start(self) -> bool:
        """Whether the starting model is the teacher's reference, so that it must already know the task."""
        return self.anchor and self.regularise.is_on and not self.train.is_on

    @property
    def hidden_dropout(self) -> float:
        default = 0.1 if self.train.is_on or not self.anchor else 0.0
        return default if self.model.hidden_dropout is None else self.model.hidden_dropout

    @model_validator(mode="after")
    def _check_checkpoints(self) -> Self:
        if self.checkpoint_every % self.search.every:
            raise InputError(
                "`checkpoint_every` must be a multiple of `search.every`, so that a run resumes at a search"
            )
        return self


class LaunchConfig(HostConfig):
    """The settings of `run` that are not in its config."""

    workdir: Path | None = None
    """The run folder, which all hosts must share. By default runs/CONFIG."""
    seed: NonNegativeInt | None = None
    """The random seed. It replaces the config's `seed`."""
    limit: PositiveInt | None = None
    """Read only this many pairs of each file. It replaces the config's `data.limit`."""
