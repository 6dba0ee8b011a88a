"""The data, model sizes and training settings that the studies of Minervini & Riedel 2018 run with.

A study says what to compare, and a preset says at what scale. `--preset` chooses one of `PRESETS`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nli_jax.studies.spec import CONTROL_LABEL, NO_RULES, FreshAttack, Measure, Row, Run
from nli_jax.training.config import settings_of

ConfigValues = Mapping[str, Any]
"""Values of a run's config, by dotted key."""

DEFAULT_RECIPE, PAPERS_METHOD = "default", "paper"
QUERIES_PER_SEED = 40
"""The budget of an attack that follows the paper, for each pair that it starts from."""


@dataclass(frozen=True)
class Preset:
    """Everything about a study's runs that does not depend on the question that the study asks.

    Attributes:
        corpora: the config values that are particular to each corpus. Studies of one corpus use the first.
        tests: the test set of each corpus.
        models: the config values that are particular to each architecture.
        training: the config values for training on labels alone, and for the language model.
        fine_tuning: the optimiser and the number of epochs of fine-tuning. All models and recipes share them.
        recipes: the ways to fine-tune with rules, by name. Studies of one recipe use the first.
        weight_keys: the config keys that the study `weights` sets to each λ.
        weights: the values of λ that it tries.
        weights_model: the architecture that it trains.
        set_sizes: the numbers of pairs in the adversarial sets of Table 5.
        published_sets: the file names of the paper's own adversarial sets, or an empty text if there are none.
        attack_seeds: how many pairs an attack starts from.
    """

    corpora: Mapping[str, ConfigValues]
    tests: Mapping[str, str]
    models: Mapping[str, ConfigValues]
    training: ConfigValues
    fine_tuning: ConfigValues
    recipes: Mapping[str, ConfigValues]
    weight_keys: Sequence[str]
    weights: Sequence[float]
    weights_model: str = "dam"
    set_sizes: Sequence[int] = (100, 500, 1000)
    published_sets: str = "published/snli_genadv_{model}_{k}_test.jsonl.gz"
    attack_seeds: int = 500

    @property
    def corpus(self) -> str:
        """The name of the first corpus."""
        return next(iter(self.corpora))

    @property
    def test(self) -> str:
        """The test set of the first corpus."""
        return self.tests[self.corpus]

    def attack(self, strategy: str = "beam", examples: int = 0) -> FreshAttack:
        """Returns the measure that attacks a model with the paper's edits. The model needs a language model."""
        budget = QUERIES_PER_SEED * self.attack_seeds
        return FreshAttack(self.test, self.attack_seeds, budget, examples, strategy, preset="paper")

    def language_model(self, corpus: str | None = None) -> Run:
        """Returns the run that trains only the language model, which judges the fluency of edited sentences."""
        corpus = corpus or self.corpus
        return Run(f"{corpus}-lm", {**self.training, **self.corpora[corpus], "train.epochs": 0, "regularise.epochs": 0})

    def trained(self, model: str, corpus: str | None = None) -> Run:
        """Returns the run that trains an architecture on labels alone."""
        corpus = corpus or self.corpus
        settings = {**self.training, **self.corpora[corpus], "model.architecture": model, **self.models[model]}
        return Run(f"{corpus}-{model}", settings | {"lm.epochs": 0, "regularise.epochs": 0})

    def fine_tuned(
        self, model: str, changes: ConfigValues | None = None, *, corpus: str | None = None, recipe: str | None = None
    ) -> Run:
        """Returns the run that fine-tunes `trained(model)` with rules.

        Args:
            model: the architecture.
            changes: config values that replace the recipe's. The run's name lists them.
            corpus: by default the first.
            recipe: by default the first.
        """
        recipe = recipe or next(iter(self.recipes))
        start = self.trained(model, corpus)
        unchanged = {**start.settings, **self.fine_tuning, **self.recipes[recipe]}
        unchanged |= {"init_from": start, "lm_from": self.language_model(corpus), "train.epochs": 0}
        changed = {key: value for key, value in sorted((changes or {}).items()) if unchanged.get(key) != value}
        name = "+".join([f"{start.name}-{recipe}", *(f"{key}={value}" for key, value in changed.items())])
        settings = unchanged | changed
        return Run(name, settings, is_control=NO_RULES.items() <= settings.items())

    def before_and_after(self, model: str, measures: Sequence[Measure], corpus: str | None = None) -> list[Row]:
        """Returns a row for the model before fine-tuning, and for each recipe a row with rules and one without."""
        labels = {"corpus": corpus or self.corpus, "model": model}
        rows = [Row(labels | {"recipe": "none", "stage": "before"}, self.trained(model, corpus), measures)]
        for recipe in self.recipes:
            for stage, changes in ((CONTROL_LABEL, NO_RULES), ("regularised", {})):
                run = self.fine_tuned(model, changes, corpus=corpus, recipe=recipe)
                rows.append(Row(labels | {"recipe": recipe, "stage": stage}, run, measures))
        return rows


def _published_model(optimizer: str, learning_rate: float, size: int, dropout: float) -> ConfigValues:
    each_phase = {"optimizer": optimizer, "learning_rate": learning_rate, "schedule": "constant", "batch_size": 32}
    phases = {f"{phase}.{key}": value for phase in ("train", "regularise") for key, value in each_phase.items()}
    return {"model.size": size, "model.dropout": dropout, **phases}


def _section(config: str, *sections: str) -> ConfigValues:
    """Returns the values of a shipped config whose keys are in one of the sections, such as `model`."""
    return {key: value for key, value in settings_of(config).items() if key.partition(".")[0] in sections}


_PAPER = Preset(
    corpora={
        "snli": {"data.train": "tfds:snli/train", "data.dev": "tfds:snli/validation"},
        "multinli": {"data.train": "tfds:multi_nli/train", "data.dev_from_train": 10_000},
    },
    tests={"snli": "tfds:snli/test", "multinli": "tfds:multi_nli/validation_matched"},
    models={
        "dam": _published_model("adagrad", 0.05, size=200, dropout=0.2),
        "esim": _published_model("adam", 4e-4, size=300, dropout=0.5),
        "cbilstm": _published_model("adam", 1e-3, size=300, dropout=0.0),
    },
    # The paper does not say how long the first training or the language model's took: those epochs are our choice.
    training={"data.vectors": "glove.840B.300d", "model.vector_norm": 1.0, "train.epochs": 20, "lm.epochs": 3},
    fine_tuning={"regularise.epochs": 10},
    recipes={PAPERS_METHOD: {"preset": "paper", "search.parser": "stanza"}},
    weight_keys=["search.weight"],
    weights=(0.0, 1e-4, 1e-3, 1e-2, 0.1, 1.0),
    weights_model="esim",
)

_AUTHORS_RUNS = {
    "preset": "paper",
    "search.weight": 0.0,
    "in_batch.weight": 0.01,
    "in_batch.aggregate": "sum",
    "in_batch.rules": Path(__file__).with_name("authors.rules"),
}
_AUTHORS = replace(_PAPER, recipes={"authors": _AUTHORS_RUNS, **_PAPER.recipes}, weight_keys=["in_batch.weight"])

_RECURRENT_ON_GPU = {
    "model.size": 300,
    "model.dropout": 0.2,
    "precision": "bfloat16",
    "train.epochs": 5,
    "train.batch_size": 512,
    "train.learning_rate": 4e-3,
}
_GPU = Preset(
    corpora={
        "snli": {},
        "multinli": {
            "data.train": "multinli/multinli_1.0_train.jsonl.gz",
            "data.dev": "",
            "data.dev_from_train": 2000,
        },
    },
    tests={"snli": "snli/snli_1.0_test.jsonl.gz", "multinli": "multinli/multinli_1.0_dev_matched.jsonl.gz"},
    models={"dam": {}, "esim": _RECURRENT_ON_GPU, "cbilstm": _RECURRENT_ON_GPU},
    training=settings_of("snli_dam"),
    fine_tuning=_section("snli_dam_regularised", "regularise"),
    recipes={
        DEFAULT_RECIPE: _section("snli_dam_regularised", "in_batch", "search"),
        PAPERS_METHOD: _section("snli_dam_paper", "preset", "search"),
    },
    weight_keys=["in_batch.weight", "search.weight"],
    weights=(0.0, 0.01, 0.1, 1.0),
    set_sizes=(1000,),
    attack_seeds=200,
)

_RECURRENT_ON_CPU = {"model.size": 100, "model.dropout": 0.05, "train.learning_rate": 5e-3}
_CPU = replace(
    _GPU,
    models={
        "dam": {},
        "esim": _RECURRENT_ON_CPU | {"train.epochs": 2},
        "cbilstm": _RECURRENT_ON_CPU | {"train.epochs": 3},
    },
    # Fine-tuning takes a quarter of the steps, with the learning rate and the weights that suit that length on dev.
    fine_tuning={**_GPU.fine_tuning, "regularise.epochs": 0.5, "regularise.learning_rate": 1e-3},
    recipes={
        **_GPU.recipes,
        DEFAULT_RECIPE: {"in_batch.weight": 0.1, "in_batch.pool_weight": 15.0, "search.weight": 0.1},
    },
)

_SYNTHETIC = Preset(
    corpora={"synthetic": {"data.train": "synthetic:train", "data.dev": "synthetic:dev"}},
    tests={"synthetic": "synthetic:test"},
    models={"dam": {}, "esim": {"model.size": 24}, "cbilstm": {}},
    training=_section("quickstart", "model", "lm", "train"),
    fine_tuning=_section("quickstart", "regularise"),
    recipes={DEFAULT_RECIPE: {}, PAPERS_METHOD: {"preset": "paper", "search.parser": "none"}},
    weight_keys=["in_batch.weight", "search.weight"],
    weights=(0.0, 0.1, 1.0),
    set_sizes=(20,),
    published_sets="",
    attack_seeds=20,
)

PRESETS = {"paper": _PAPER, "authors": _AUTHORS, "gpu": _GPU, "cpu": _CPU, "synthetic": _SYNTHETIC}
