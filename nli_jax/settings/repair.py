"""The settings of a repair, which is a preset of a run."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from nli_jax.errors import InputError
from nli_jax.settings.base import PYTHON_ONLY, WORDS, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from nli_jax.settings.run import FASTER_FOR_ADAPTERS, POOL_WEIGHT, CheckpointConfig, Method, RunSettings, StrategyName
from nli_jax.settings.shared import (
    ChunkConfig,
    LabelReaderConfig,
    OutputConfig,
    PrecisionConfig,
    RequiredPath,
    RuleConfig,
    SeedConfig,
    TNormSetting,
)

DEV_CLAIMS, DEV_ANSWERS = 400, 100
_CANDIDATES = 3
"""How many checkpoints are evaluated on dev."""
_STEPS = {"transformer": (120, 420), "small": (1000, 8000)}
"""The fewest and the most steps by default. Between those, each pair is used eight times, and each claim once."""
_MOST_STEPS_ON_ACCELERATOR = 2500
"""MiniLM is more accurate and more consistent after this many steps than after 420, but on a CPU they take an hour."""
_QUERIES_PER_SEED = 40
_MANY_WEIGHTS, _RANK = 100_000_000, 16
"""If more weights than this would be trained, low-rank adapters of this rank are trained instead."""
_SEARCHES: dict[str, dict[str, int]] = {
    "random": {"every": 1},
    "beam": {"sets": 4, "every": 4, "seeds": 16, "edits_per_seed": 8},
    "chains": {"sets": 4, "every": 4, "seeds": 16, "edits_per_seed": 3},
}


class RepairSettings(
    ChunkConfig, PrecisionConfig, LabelReaderConfig, CheckpointConfig, SeedConfig, OutputConfig, RuleConfig
):
    """The settings of `repair`."""

    out: RequiredPath = None
    """The folder for the model and the report. A repair that was stopped there resumes."""
    test: Any = None
    """A third set of pairs, for the final table. By default that table is on the dev pairs."""
    evidence: Literal["auto", "check", "all"] = "auto"
    """With check, train on the claims of generated answers as that command shows them, by default with the rules
    answers and no edits. With all, train on whole pairs. auto decides by the file's fields."""
    method: Method = "teach"
    """teach adds distillation from a teacher whose targets obey the rules. penalty uses the inconsistency loss
    alone."""
    weight: NonNegativeFloat = 1.0
    """λ, the weight of the inconsistency loss on the training pairs in both orders. 0 gives a control."""
    search_weight: NonNegativeFloat | None = None
    """The weight of the inconsistency loss on edited pairs. By default it is `weight`."""
    pool_weight: NonNegativeFloat = POOL_WEIGHT
    """The weight, relative to `weight`, of rules such as transitivity on triples from a premise and its hypotheses."""
    search: StrategyName = "random"
    """How pairs are edited: one random edit each, the attack's beam search, or chains of related sentences for R5."""
    edits: Annotated[tuple[str, ...] | None, WORDS] = None
    """The kinds of edit, in training and in the final attack. By default those of `attack`."""
    proposers: Annotated[Any, PYTHON_ONLY] = ()
    """Your own kinds of edit, as for `attack`."""
    mlm: Any = None
    """The BERT or RoBERTa that proposes words. By default FacebookAI/roberta-base."""
    lm: Any = None
    """The language model that judges fluency in the final attack. The default is the model's own, or distilgpt2."""
    attack_seeds: NonNegativeInt = 20
    """How many pairs the final attack tries to break, before and after the repair. 0 skips it."""
    tnorm: TNormSetting = "product"
    """The t-norm of the inconsistency loss: godel, product, lukasiewicz, or your own."""
    freeze: NonNegativeInt | None = None
    """How many of the lowest layers are frozen. The default is half of them."""
    rank: NonNegativeInt | None = None
    """The rank of low-rank adapters, which are merged on saving. The default is 16 if over 100 million weights would be
    trained, and otherwise no adapters."""
    steps: PositiveInt | None = None
    """The number of training steps. By the size of the data, the default is 120 to 420 on a CPU and up to 2,500 on an
    accelerator, or 1,000 to 8,000 for a model that is not a transformer."""
    batch_size: PositiveInt = 16
    """The number of pairs in a step. Each comes with an edited pair."""
    microbatches: PositiveInt = 1
    """Gradient accumulation: each device takes its part of a batch in this many pieces, which needs less memory."""
    rematerialise: bool | None = None
    """Compute each layer again for its gradient, which needs far less memory. By default from 1,024 tokens on."""
    learning_rate: PositiveFloat | None = None
    """The peak learning rate. The default is 1e-4, or 3e-4 for adapters and for a model that is not a transformer."""
    keep: Literal["best", "last"] = "best"
    """Which checkpoint is kept: the one with the fewest violations on dev, or the last, as a control needs."""
    dev_pairs: PositiveInt = 1000
    """The most dev pairs to use. For check, by default 400 claims, or 100 answers if only those have labels."""

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.search != "random" and not self._search_weight:
            raise InputError(f"the search {self.search} would not run, as its weight is 0; add `search_weight=1`")
        if self.precision == "int8":
            raise InputError('int8 has no gradient, so it cannot train; use `precision="bfloat16"` or auto')
        return self

    @property
    def _search_weight(self) -> float:
        return self.weight if self.search_weight is None else self.search_weight

    def for_claims(self, labels_lead: bool) -> Self:
        """Applies the defaults for the claims of generated answers. With enough labels, there is no teacher."""
        defaults = {"rules": "answers", "search_weight": 0.0, "attack_seeds": 0, "dev_pairs": DEV_CLAIMS}
        defaults |= {"method": "penalty", "weight": 0.3} if labels_lead else {}
        explicit = {name: value for name, value in self.given().items() if value is not None}
        return self.changed(
            {name: value for name, value in defaults.items() if name not in explicit} | {"evidence": "check"}
        )

    def for_accelerator(self, pairs: int) -> Self:
        """Applies a transformer's longer default on a GPU or TPU, given the number of training examples."""
        if self.steps or self.evidence == "check":
            return self
        return self.changed({"steps": self._steps_for(pairs, _STEPS["transformer"][0], _MOST_STEPS_ON_ACCELERATOR)})

    def _steps_for(self, pairs: int, fewest: int, most: int) -> int:
        passes = 1 if self.evidence == "check" else 8
        return min(max(passes * pairs // self.batch_size, fewest), most)

    def frozen_of(self, layers: int) -> int:
        return layers // 2 if self.freeze is None else self.freeze

    def as_run(self, pairs: int, layers: int, weights: int, usual_rate: float) -> RunSettings:
        """Returns the config of the run that this repair is.

        Args:
            pairs: the number of training examples.
            layers: the model's number of transformer layers, or 0.
            weights: the number of its weights that are not frozen.
            usual_rate: the learning rate that suits the model.
        """
        steps = self.steps or self._steps_for(pairs, *_STEPS["transformer" if layers else "small"])
        search = _SEARCHES[self.search]
        default_rank = _RANK if layers and weights > _MANY_WEIGHTS else 0
        rank = default_rank if self.rank is None else self.rank
        keys = {
            **{
                name: getattr(self, name)
                for name in ("rules", "transforms", "seed", "tnorm", *CheckpointConfig.model_fields)
            },
            **{f"search.{name}": getattr(self, name) for name in ("edits", "proposers", "mlm")},
            "precision": self.precision or "auto",
            "anchor": (self.evidence, self.method) != ("check", "penalty"),
            "log_every": 50,
            "checkpoint_every": search["every"] * math.ceil(steps / (_CANDIDATES * search["every"])),
            "model": {"freeze": self.frozen_of(layers), "rank": rank, "rematerialise": self.rematerialise},
            "lm.epochs": 0,
            "train.epochs": 0,
            "regularise": {"steps": steps, "batch_size": self.batch_size, "clip_norm": 1.0},
            "regularise.microbatches": self.microbatches,
            "regularise.learning_rate": self.learning_rate or usual_rate * (FASTER_FOR_ADAPTERS if rank else 1),
            "in_batch": {"weight": self.weight, "method": self.method, "pool_weight": self.pool_weight},
            "search": {**search, "weight": self._search_weight, "strategy": self.search},
            "attack": {"seeds": self.attack_seeds, "budget": _QUERIES_PER_SEED * self.attack_seeds},
        }
        return RunSettings(**keys)
