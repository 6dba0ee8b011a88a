"""The data, sizes and training settings of the paper's studies. All start from the run preset `paper`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nli_jax.studies.spec import NO_RULES, FreshAttack, Run, TrainedParser
from nli_jax.training.config import settings_of

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Preset:
    corpora: Mapping[str, Settings]
    """The settings that are particular to each corpus. The first is the one that single-corpus studies use."""
    tests: Mapping[str, str]
    models: Mapping[str, Settings]
    training: Settings
    tuning: Settings
    weight_key: str
    """The λ that the `weights` study varies, over `weights`."""
    weights: Sequence[float]
    set_sizes: Sequence[int] = (100, 500, 1000)
    published: str = "published/snli_genadv_{model}_{k}_test.jsonl.gz"
    attack_seeds: int = 500
    weights_model: str = "dam"
    further_corpus_models: Sequence[str] = ("dam",)
    """The models that are trained on the other corpora too."""
    model_tuning: Mapping[str, Settings] = field(default_factory=dict)
    """Where a model's fine-tuning differs from `tuning`."""

    @property
    def search_weight(self) -> float:
        """λ for the studies of search, which need one even where the preset does not search."""
        return self.tuning["search.weight"] or 0.1

    @property
    def corpus(self) -> str:
        return next(iter(self.corpora))

    @property
    def test(self) -> str:
        return self.tests[self.corpus]

    def attack(self, strategy: str = "beam", examples: int = 0) -> FreshAttack:
        return FreshAttack(self.test, self.attack_seeds, 40 * self.attack_seeds, examples, strategy, "paper")

    def trained(self, model: str, corpus: str | None = None) -> Run:
        """A model trained without rules. DAM's run trains the corpus's language model, and the others borrow it."""
        corpus = corpus or self.corpus
        lm = {} if model == "dam" else {"lm.epochs": 0, "lm_from": self.trained("dam", corpus)}
        settings = {
            "preset": "paper",
            **self.training,
            **self.corpora[corpus],
            "model.architecture": model,
            **self.models[model],
        }
        return Run(f"{corpus}-{model}", {**settings, **lm, "regularise.epochs": 0})

    def tuned(self, model: str, changes: Settings | None = None, corpus: str | None = None) -> Run:
        """That model, fine-tuned with rules. Its name lists the `changes` that differ from this preset's settings."""
        start = self.trained(model, corpus)
        usual = {**start.settings, **self.tuning, **self.model_tuning.get(model, {})}
        usual |= self.corpora[corpus or self.corpus]
        usual |= {"init_from": start, "lm_from": "", "lm.epochs": 0, "train.epochs": 0}
        changed = {key: value for key, value in sorted((changes or {}).items()) if usual.get(key) != value}
        name = "+".join([f"{start.name}-tuned", *(f"{key}={value}" for key, value in changed.items())])
        settings = usual | changed
        return Run(name, settings, is_control=NO_RULES.items() <= settings.items())

    def stages(self, model: str, corpus: str | None = None) -> dict[str, Run]:
        """Before, the control at equal steps, and after."""
        control, after = (self.tuned(model, changes, corpus) for changes in (NO_RULES, {}))
        return {"before": self.trained(model, corpus), "λ = 0": control, "regularised": after}


def _optimiser(name: str, rate: float, size: int, dropout: float) -> Settings:
    shared = {"optimizer": name, "learning_rate": rate, "schedule": "constant", "batch_size": 32}
    phases = {f"{phase}.{key}": value for phase in ("train", "regularise") for key, value in shared.items()}
    return {"model.size": size, "model.dropout": dropout, **phases}


_PAPER = Preset(
    corpora={
        "snli": {"data.train": "tfds:snli/train", "data.dev": "tfds:snli/validation"},
        "multinli": {"data.train": "tfds:multi_nli/train", "data.dev_from_train": 10_000},
    },
    tests={"snli": "tfds:snli/test", "multinli": "tfds:multi_nli/validation_matched"},
    models={
        "dam": _optimiser("adagrad", 0.05, 200, 0.2),
        "esim": _optimiser("adam", 4e-4, 300, 0.5),
        "cbilstm": _optimiser("adam", 1e-3, 300, 0.0),
    },
    # The paper does not say how long the first training or the language model's took: those epochs are our choice.
    training={"data.vectors": "glove.840B.300d", "model.vector_norm": 1.0, "train.epochs": 20, "lm.epochs": 3},
    tuning={"regularise.epochs": 10, "search.weight": 0.1, "in_batch.weight": 0.0, "search.parser": "stanza"},
    weight_key="search.weight",
    weights=(0.0, 1e-4, 1e-3, 1e-2, 0.1, 1.0),
    weights_model="esim",
    further_corpus_models=("dam", "esim", "cbilstm"),
)

_AUTHORS = replace(
    _PAPER,
    tuning={
        **{"regularise.epochs": 10, "search.weight": 0.0, "in_batch.weight": 0.01, "in_batch.aggregate": "sum"},
        "in_batch.rules": Path(__file__).with_name("authors.rules"),
    },
    weight_key="in_batch.weight",
)

_BOTH_TERMS = {"search.aggregate": "mean", "in_batch.weight": 0.5, "in_batch.rules": "R2,R3,R4"}
_SNLI_TEST = "snli/snli_1.0_test.jsonl.gz"
_DAM = settings_of("snli_dam")

_CPU = Preset(
    corpora={
        "snli": {},
        "multinli": {
            **{"data.train": "multinli/multinli_1.0_train.jsonl.gz", "data.dev": "", "data.dev_from_train": 2000},
            **{"lm.epochs": 1, "train.epochs": 5, "regularise.epochs": 1},
            "search.parser": "none",  # one trained on SNLI's captions is no guide to these genres
        },
    },
    tests={"snli": _SNLI_TEST, "multinli": "multinli/multinli_1.0_dev_matched.jsonl.gz"},
    models={
        "dam": {},
        "esim": {"model.size": 100, "train.epochs": 2, "train.learning_rate": 2e-3},
        "cbilstm": {"model.size": 100, "train.epochs": 3, "train.learning_rate": 2e-3},
    },
    training=_DAM,
    tuning={
        **{"regularise.epochs": 0.5, "regularise.learning_rate": 4e-4, "regularise.weight_decay": 0.05},
        **{"search.weight": 0.1, "search.sets": 4, "search.seeds": 8, "search.edits_per_seed": 6, **_BOTH_TERMS},
        "search.parser": TrainedParser(_DAM["data.dev"], _SNLI_TEST, _DAM["data.vectors"], size=128, epochs=2),
    },
    weight_key="in_batch.weight",
    weights=(0.0, 0.03, 0.1, 0.5, 3.0),
    model_tuning={
        # Nothing in its shape favours symmetry, so it needs many more steps, which are affordable only without search.
        "cbilstm": {
            **{"regularise.epochs": 2, "regularise.learning_rate": 3e-3},
            **{"in_batch.weight": 1.0, "search.weight": 0.0},
        }
    },
)

_SYNTHETIC = Preset(
    corpora={"synthetic": {"data.train": "synthetic:train", "data.dev": "synthetic:dev"}},
    tests={"synthetic": "synthetic:test"},
    models={"dam": {}, "esim": {"model.size": 24}, "cbilstm": {}},
    training={
        key: value for key, value in settings_of("quickstart").items() if key.startswith(("model.", "lm.", "train."))
    },
    tuning={
        **{"regularise.epochs": 5.0, "regularise.learning_rate": 2e-3},
        **{"search.weight": 0.3, "search.parser": "none", **_BOTH_TERMS},
    },
    weight_key="in_batch.weight",
    weights=(0.0, 0.1, 1.0),
    set_sizes=(20,),
    published="",
    attack_seeds=20,
)

PRESETS = {"paper": _PAPER, "authors": _AUTHORS, "cpu": _CPU, "synthetic": _SYNTHETIC}
