"""The settings of a repair, which is a preset of a run."""

from typing import Any, Literal, Self

from pydantic import model_validator

from nli_jax.errors import InputError
from nli_jax.settings.base import Amount, Count, Rate, Whole
from nli_jax.settings.run import Method, RunSettings, Selecting, Strategy
from nli_jax.settings.shared import Output, Precise, ReadingLabels, Required, Ruled, Seeded, TNorm

_MAX_EPOCHS, _CANDIDATES = 3, 4
_MAX_STEPS = {"teach": 2000, "penalty": 800}
_SEARCHES = {
    "random": {"sets": 2, "every": 1, "seeds": 4, "edits_per_seed": 4},
    "beam": {"sets": 4, "every": 4, "seeds": 16, "edits_per_seed": 8},
    "chains": {"sets": 4, "every": 4, "seeds": 16, "edits_per_seed": 3},
}


class RepairSettings(Precise, ReadingLabels, Selecting, Seeded, Output, Ruled):
    """How `repair` trains, and which checkpoint it keeps."""

    out: Required = None
    """The folder for the model and the report. A repair that was stopped there resumes."""
    test: Any = None
    """Yet other pairs, for the final table. By default it is on the dev pairs."""
    method: Method = "penalty"
    """teach also gives the pairs that the rules derive targets that obey them."""
    weight: Amount = 1.0
    """λ of the rules on the training pairs, both ways."""
    search_weight: Amount = 0.0
    """λ of the rules on searched sets."""
    search: Strategy = "random"
    """Random single edits, the attack's beam, or chains of kindred sentences for rules such as R5."""
    tnorm: TNorm = "godel"
    """The t-norm of the rules' losses."""
    lm: Any = None
    """The search's judge of fluency. By default the model's own, or else distilgpt2."""
    freeze: Whole | None = None
    """How many of the lowest layers stay as they are. By default half."""
    steps: Count | None = None
    """By default three epochs, and at most 800; with teach, 2,000."""
    batch_size: Count = 16
    """Pairs in a step."""
    learning_rate: Rate | None = None
    """The peak rate. By default 5e-5, or for a word-level model 3e-4."""
    keep: Literal["best", "last"] = "best"
    """Which checkpoint is kept: the one with the fewest violations on dev, or the last, as a control needs."""
    dev_pairs: Count = 2000
    """The most dev pairs to use."""

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if self.search != "random" and not self.search_weight:
            raise InputError(f"the search {self.search} would not run, as its weight is 0; add `search_weight=1`")
        if self.precision == "int8":
            raise InputError('int8 has no gradient, so it cannot train; use `precision="bfloat16"` or auto')
        return self

    def as_run(self, pairs: int, layers: int, usual_rate: float) -> RunSettings:
        """The run that repairs a model of that many `layers` on that many `pairs`."""
        steps = self.steps or min(_MAX_EPOCHS * -(-pairs // self.batch_size), _MAX_STEPS[self.method])
        search = _SEARCHES[self.search]
        keys = {
            **{name: getattr(self, name) for name in ("rules", "transforms", "seed", "tnorm", *Selecting.model_fields)},
            "precision": self.precision or "auto",
            "anchor": True,
            "log_every": 50,
            "checkpoint_every": search["every"] * -(-steps // (_CANDIDATES * search["every"])),
            "model.freeze": layers // 2 if self.freeze is None else self.freeze,
            "lm.epochs": 0,
            "train.epochs": 0,
            "regularise": {"steps": steps, "batch_size": self.batch_size, "clip_norm": 1.0},
            "regularise.learning_rate": self.learning_rate or usual_rate,
            "in_batch": {"weight": self.weight, "method": self.method},
            "search": {**search, "weight": self.search_weight, "strategy": self.search, "aggregate": "mean"},
        }
        return RunSettings(**keys)
