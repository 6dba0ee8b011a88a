"""The settings of a repair, which is a preset of a run."""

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
_STEPS = {"transformer": (120, 420), "small": (1000, 8000)}
"""The fewest and the most. In between, a pair is edited eight times, and a claim is read once."""
_QUERIES_PER_SEED = 40
_MANY_WEIGHTS, _RANK = 100_000_000, 16
_SEARCHES: dict[str, dict[str, int]] = {
    "random": {"every": 1},
    "beam": {"sets": 4, "every": 4, "seeds": 16, "edits_per_seed": 8},
    "chains": {"sets": 4, "every": 4, "seeds": 16, "edits_per_seed": 3},
}


class RepairSettings(
    ChunkConfig, PrecisionConfig, LabelReaderConfig, CheckpointConfig, SeedConfig, OutputConfig, RuleConfig
):
    """How `repair` trains, and which checkpoint it keeps."""

    out: RequiredPath = None
    """The folder for the model and the report. A repair that was stopped there resumes."""
    test: Any = None
    """Yet other pairs, for the final table. By default it is on the dev pairs."""
    evidence: Literal["auto", "check", "all"] = "auto"
    """check trains on the claims of generated answers, as that command shows them to the model; all on whole pairs.
    auto goes by the file's fields. For check, the default rules are answers, and there are no edits."""
    method: Method = "teach"
    """teach gives the pairs that the rules derive targets that obey them. penalty is the rules' loss alone."""
    weight: NonNegativeFloat = 1.0
    """λ of the rules on the training pairs, both ways. 0 is a control."""
    search_weight: NonNegativeFloat | None = None
    """λ of the rules on edited pairs. By default the same."""
    pool_weight: NonNegativeFloat = POOL_WEIGHT
    """The weight, relative to `weight`, of rules such as transitivity on triples from a premise and its hypotheses."""
    search: StrategyName = "random"
    """One random edit of each pair, the attack's beam, or chains of kindred sentences for rules such as R5."""
    edits: Annotated[tuple[str, ...] | None, WORDS] = None
    """The kinds of edit, in training and in the final attack. By default those of `attack`."""
    proposers: Annotated[Any, PYTHON_ONLY] = ()
    """Your own kinds of edit, as for `attack`."""
    mlm: Any = None
    """The BERT or RoBERTa that proposes words. By default FacebookAI/roberta-base."""
    lm: Any = None
    """The final attack's judge of fluency. By default the model's own, or else distilgpt2."""
    attack_seeds: NonNegativeInt = 20
    """How many seeds a fresh attack takes at the end, before and after. 0 skips it."""
    tnorm: TNormSetting = "product"
    """Of the rules' losses: godel, product, lukasiewicz, or your own."""
    freeze: NonNegativeInt | None = None
    """How many of the lowest layers stay as they are. By default half."""
    rank: NonNegativeInt | None = None
    """Of low-rank adapters, which are merged on saving. By default 16 if over 100 million weights would train."""
    steps: PositiveInt | None = None
    """By default from 120 for a small file to 420; for a model that is no transformer, from 1,000 to 8,000."""
    batch_size: PositiveInt = 16
    """Pairs in a step. Each comes with an edited one."""
    microbatches: PositiveInt = 1
    """Gradient accumulation: each device takes its part of a batch in this many pieces, which needs less memory."""
    rematerialise: bool | None = None
    """Compute each layer again for its gradient, which needs far less memory. By default from 1,024 tokens on."""
    learning_rate: PositiveFloat | None = None
    """The peak rate. By default 1e-4, for adapters 3e-4, and for a model that is no transformer 3e-4."""
    keep: Literal["best", "last"] = "best"
    """Which checkpoint is kept: the one with the lowest rates on dev, or the last, as a control needs."""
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
        """With the defaults that suit the claims of generated answers. The original is no teacher where labels are."""
        usual = {"rules": "answers", "search_weight": 0.0, "attack_seeds": 0, "dev_pairs": DEV_CLAIMS}
        usual |= {"method": "penalty", "weight": 0.3} if labels_lead else {}
        given = {name: value for name, value in self.given().items() if value is not None}
        return self.changed({name: value for name, value in usual.items() if name not in given} | {"evidence": "check"})

    def frozen_of(self, layers: int) -> int:
        return layers // 2 if self.freeze is None else self.freeze

    def as_run(self, pairs: int, layers: int, weights: int, usual_rate: float) -> RunSettings:
        """The run that repairs, on that many `pairs`, a model of that many `layers` and unfrozen `weights`."""
        fewest, most = _STEPS["transformer" if layers else "small"]
        passes, search = 1 if self.evidence == "check" else 8, _SEARCHES[self.search]
        steps = self.steps or min(max(passes * pairs // self.batch_size, fewest), most)
        rank = _RANK * bool(layers and weights > _MANY_WEIGHTS) if self.rank is None else self.rank
        keys = {
            **{
                name: getattr(self, name)
                for name in ("rules", "transforms", "seed", "tnorm", *CheckpointConfig.model_fields)
            },
            **{f"search.{name}": getattr(self, name) for name in ("edits", "proposers", "mlm")},
            "precision": self.precision or "auto",
            "anchor": (self.evidence, self.method) != ("check", "penalty"),
            "log_every": 50,
            "checkpoint_every": search["every"] * -(-steps // (_CANDIDATES * search["every"])),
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
