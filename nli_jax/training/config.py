"""Every setting of a run, with its default. Configs in experiments/ change some of them."""

import difflib
import math
import runpy
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nli_jax.data.layout import OPTIONS
from nli_jax.errors import InputError
from nli_jax.logic.losses import TNORMS
from nli_jax.models.word.architectures import ARCHITECTURES
from nli_jax.search.candidates import DEFAULT_MAX_RATIO
from nli_jax.text.edits import KINDS
from nli_jax.training.objective import AGGREGATES
from nli_jax.training.step import OPTIMIZERS


def _phase(epochs: float, learning_rate: float, batch_size: int = 64) -> dict[str, Any]:
    return {
        "epochs": epochs,  # 0 skips the phase; a fraction is part of an epoch
        "batch_size": batch_size,  # over all devices
        "optimizer": "adam",
        "learning_rate": learning_rate,
        "schedule": "cosine",  # a short linear warm-up, then cosine decay to zero; or "constant"
        "weight_decay": 0.0,
        "clip_norm": 5.0,
    }


def default_config() -> ConfigDict:
    """A run has three phases: `lm`, `train` on cross-entropy alone, and `regularise` on cross-entropy and rules."""
    return ConfigDict(
        {
            "seed": 0,
            "init_from": "",  # a run folder whose model and language model this run starts from
            "lm_from": "",  # a run folder whose language model alone this run starts from
            "rules": "R1,R2,R3,R4,R5",  # names or a file; for the search and the audit
            "transforms": "",  # a Python file of functions that the rules may call
            "tnorm": "godel",
            "log_every": 100,  # steps
            "checkpoint_every": 2000,  # steps; the dev set is scored at each checkpoint
            "data": {
                "root": "",  # the folder that the files below are in
                "train": "",  # a pair file, tfds:snli/train or synthetic:train
                "dev": "",
                "dev_from_train": 0,  # instead of `dev`, hold out this many training pairs, the same in every run
                "test": "",  # if given, the final report is on this, not on dev
                "vectors": "",  # a GloVe-format file or a name such as glove.840B.300d; if empty, they are random
                "limit": 0,  # read only this many pairs of each file
                **dict.fromkeys(OPTIONS, ""),  # label_order, premise_column and the others, as for their flags
            },
            "model": {
                "architecture": "dam",
                "size": 200,
                "dropout": 0.1,
                "random_dimensions": 300,  # of random vectors
                "vector_norm": 8.0,
                "first_words": 100_000,  # kept from the top of the vector file, besides the words of the data
            },
            "lm": {**_phase(1.0, 4e-3), "size": 512, "embedding_size": 256, "words": 10_000},
            "train": _phase(5.0, 1e-3),
            "regularise": _phase(1.0, 4e-4),
            "search": {
                "weight": 0.1,  # λ of Eq. 6, against the mean cross-entropy; 0 turns the search off
                "aggregate": "max",  # of the losses of the n_a sets: max, sum or mean
                "sets": 8,  # n_a
                "seeds": 16,  # a step
                "seeds_from": "data",  # the batch's own pairs; or "lm"
                "edits_per_seed": 8,
                "strategy": "random",  # single edits; or "beam", which spends as many queries on up to four edits
                "edits": ",".join(KINDS),
                "max_ratio": DEFAULT_MAX_RATIO,
                "max_perplexity": math.inf,
                "parser": "auto",  # as for --parser
            },
            "in_batch": {
                "weight": 0.0,  # λ of the rule loss on the batch's own pairs, in both directions
                "rules": "",  # by default those of `rules` with at most two variables
                "aggregate": "mean",  # or "sum", over the batch and both directions
            },
            "swap": 0.0,  # augmentation: the share of the `regularise` phase's pairs that are reversed and relabelled
            "attack": {"seeds": 0, "budget": 0},  # a final attack on this many seeds; budget 0 is 200 a seed
        }
    ).lock()


_CHOICES = {
    "tnorm": tuple(TNORMS),
    "architecture": tuple(ARCHITECTURES),
    "optimizer": tuple(OPTIMIZERS),
    "schedule": ("cosine", "constant"),
    "search.aggregate": AGGREGATES,
    "in_batch.aggregate": ("mean", "sum"),
    "seeds_from": ("data", "lm"),
    "search.strategy": ("random", "beam"),
}
_MAY_BE_ZERO = (
    "seed",
    "limit",
    "dev_from_train",
    "swap",
    "dropout",
    "first_words",
    "epochs",
    "weight_decay",
    "weight",
    "attack.seeds",
    "budget",
)
_MAY_BE_INFINITE = ("max_ratio", "max_perplexity", "clip_norm")


def load_config(name: str, overrides: Mapping[str, object] | None = None) -> ConfigDict:
    """The defaults, then `get_config()` of the named or given file, then `overrides` by dotted key."""
    return configure(overrides or {}, configure(settings_of(name), source=name))


def settings_of(name: str) -> dict[str, Any]:
    """What the named or given config file sets, by dotted key."""
    return dict(flatten(_run_file(_find(name)).to_dict()))


def configure(settings: Mapping[str, object], config: ConfigDict | None = None, source: str = "--config") -> ConfigDict:
    """Checks `settings` and applies them to `config`, or to the defaults. `source` names them in errors."""
    config = default_config() if config is None else config
    for key, value in settings.items():
        _set(config, key, value, source)
    return config


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _find(name: str) -> Path:
    files = Path(str(resources.files("nli_jax.experiments"))).glob("[!_]*.py")
    named = {file.stem: file for file in sorted(files)}
    if not Path(name).is_file() and name not in named:
        raise InputError(f"{name!r} is neither a config file nor one of {', '.join(named)}")
    return Path(name) if Path(name).is_file() else named[name]


def _run_file(path: Path) -> ConfigDict:
    try:
        return ConfigDict(runpy.run_path(str(path))["get_config"]())
    except Exception as error:  # the file is the user's program
        line, trace = getattr(error, "lineno", 1), error.__traceback__
        while trace:
            line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == str(path) else line
            trace = trace.tb_next
        reason = " ".join(str(error).split())
        if isinstance(error, KeyError) and reason == "'get_config'":
            reason = "a config file must define get_config()"
        raise InputError.at(path, line, reason) from error


def _set(config: ConfigDict, key: str, value: Any, source: str) -> None:
    defaults = dict(flatten(default_config().to_dict()))
    if key not in defaults:
        similar = difflib.get_close_matches(key, defaults, 1)
        raise InputError(f"{source}: unknown key {key}" + (f"; did you mean {similar[0]}?" if similar else ""))
    kind = type(defaults[key])
    try:
        value = kind(str(value))
    except ValueError:
        raise InputError(f"{source}: {key} must be {'a whole' if kind is int else 'a'} number, not {value!r}") from None
    if problem := _problem(key, value):
        raise InputError(f"{source}: {key} must be {problem}, not {value!r}")
    config.update_from_flattened_dict({key: value})


def _problem(key: str, value: Any) -> str | None:
    name = key.rpartition(".")[2]
    if isinstance(value, str):
        choices = _CHOICES.get(key) or _CHOICES.get(name, (value,))
        return None if value in choices else f"one of {', '.join(choices)}"
    if name in ("dropout", "swap") and value >= 1:
        return "below one"
    if value == math.inf and name not in _MAY_BE_INFINITE:
        return "finite"
    if name in _MAY_BE_ZERO or key in _MAY_BE_ZERO:
        return None if value >= 0 else "zero or more"
    return None if value > 0 else "above zero"
