"""A whole run: train, regularise, and compare the model before with the model after."""

import dataclasses
import logging
import math
import platform
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib import metadata
from typing import Any

import jax
from ml_collections import ConfigDict

from nli_jax.auditing.counting import audit
from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.networks import Networks
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.writing import locked, write_json, write_json_lines
from nli_jax.errors import InputError
from nli_jax.logic.transforms import digest_of
from nli_jax.models.model import Model
from nli_jax.runtime import hosts
from nli_jax.search.attacking import attack
from nli_jax.search.editor import check_kinds
from nli_jax.text.parser import find_parser
from nli_jax.training.config import flatten
from nli_jax.training.loop import Trainer
from nli_jax.training.preparation import Data, inherit, initial_networks, read_data
from nli_jax.training.tasks import ClassifierTask, LanguageTask, in_batch_rules, rules_of

log = logging.getLogger(__name__)

_FREE_TO_CHANGE = ("log_every", "checkpoint_every", "data.root")
"""Keys that may differ when a run resumes. The training pairs themselves are checked by their digest."""


def run(config: ConfigDict, folder: RunFolder) -> dict[str, Any]:
    """Starts or resumes the run in `folder`, and returns its results. A finished run is not run again."""
    if config.init_from:
        inherit(config, folder if folder.store("initial").latest_step() == 0 else RunFolder(config.init_from))
    _check(config)
    data = read_data(config.data)
    with ExitStack() as stack:
        if hosts.is_first():
            stack.enter_context(_claim(folder, config, data))
            if folder.store("initial").latest_step() is None and not folder.results.exists():
                networks = initial_networks(config, data)
                _check_lm(config, networks)
                folder.save_initial(networks)
        hosts.wait_for_all("the run folder is ready")
        if folder.results.exists():
            folder.load_latest()  # the results speak of a model, which must still be there
            log.info("%s: this run has already finished", folder.path)
            return read_json(folder.results)
        metrics = stack.enter_context(closing(MetricsLog(folder))) if hosts.is_first() else None
        models = _train(Trainer(config, folder, metrics), folder.load_initial(), data)
        results, finds, worst = _evaluate(config, models, data)
        if hosts.is_first():
            folder.record_end()
            write_json_lines(folder.violations, finds)
            write_json_lines(folder.worst, worst)
            write_json(folder.results, results)
        return results


def _check(config: ConfigDict) -> None:
    """Finds now the mistakes that would otherwise show only after a phase of training."""
    rules_of(config)
    check_kinds(config.search.edits.split(","))
    if config.search.parser != "auto":
        find_parser(config.search.parser)
    if config.in_batch.weight:
        in_batch_rules(config)


def _check_lm(config: ConfigDict, networks: Networks) -> None:
    search = config.search
    searches = config.attack.seeds or (config.regularise.epochs and search.weight)
    needs_lm = search.seeds_from == "lm" or min(search.max_ratio, search.max_perplexity) < math.inf
    if searches and needs_lm and networks.lm is None:
        raise InputError("the search needs a language model: set lm.epochs above zero, or init_from a run that has one")


@contextmanager
def _claim(folder: RunFolder, config: ConfigDict, data: Data) -> Iterator[None]:
    """Locks the folder, and makes sure that it is empty or holds this same run."""
    if not folder.manifest.exists() and any(not file.name.startswith(".") for file in folder.path.glob("*")):
        raise InputError(f"{folder.path} is not empty and is not a run folder; choose another --workdir")
    with locked(folder.path):
        resolved = _resolved(config)
        if begun := folder.has_begun():
            _check_same_run(folder, resolved, data)
        if not folder.results.exists():
            folder.write_manifest(data.digest())
        if not begun:
            write_json(folder.config, resolved)
            write_json(folder.versions, _versions())
        yield


def _resolved(config: ConfigDict) -> dict[str, Any]:
    """The config as strict JSON, which has no infinity, with the text of the rules that it names."""
    values = jax.tree.map(lambda value: "inf" if value == math.inf else value, config.to_dict())
    names = {"rules": config.rules, "in_batch": config.in_batch.rules}
    texts = {key: str(rules_of(config, name)) for key, name in names.items() if name}
    return values | {"rule_text": texts, "transforms_sha256": digest_of(config.transforms)}


def _check_same_run(folder: RunFolder, resolved: dict[str, Any], data: Data) -> None:
    manifest, stored = folder.read_manifest(), dict(flatten(read_json(folder.config)))
    changes = [
        f"{key} was {stored[key]!r} and is now {value!r}"
        for key, value in flatten(resolved)
        if stored.get(key, value) != value and key not in _FREE_TO_CHANGE
    ]
    if changes or manifest["data_sha256"] != data.digest():
        change = "; ".join(changes) or "the training pairs have changed"
        raise InputError(f"{folder.path} holds a different run ({change}); choose another --workdir")


def _versions() -> dict[str, Any]:
    packages = ("nli-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    return {
        "python": platform.python_version(),
        **{package: metadata.version(package) for package in packages},
        "devices": [device.device_kind for device in jax.devices()],
    }


def _train(trainer: Trainer, networks: Networks, data: Data) -> dict[str, Model]:
    """The model after the last phase; and before it, if that phase regularised a model that had been trained."""
    config = trainer.config
    if lm := networks.model().lm:
        lm_params = trainer.fit("lm", lm.params, partial(LanguageTask, lm, data.train, data.dev, config.lm.batch_size))
        networks = dataclasses.replace(networks, lm_params=lm_params)

    def fit(phase: str, model: Model) -> Model:
        task = partial(ClassifierTask, model, data.train, data.dev, config, phase)
        return dataclasses.replace(model, params=trainer.fit(phase, model.params, task))

    before = fit("train", networks.model())
    after = fit("regularise", before)
    compared = config.regularise.epochs and (config.train.epochs or config.init_from)
    return {"before": before, "after": after} if compared else {"after": after}


def _evaluate(config: ConfigDict, models: dict[str, Model], data: Data) -> tuple[dict[str, Any], list[Any], list[Any]]:
    """The results, the attacks' finds, and the audits' worst violations."""
    name, pairs = (
        (config.data.test, data.test) if data.test else (config.data.dev or "held-out training pairs", data.dev)
    )
    audits = {when: audit(model, pairs, rules=rules_of(config)) for when, model in models.items()}
    worst = [{"model": when, **case} for when, result in audits.items() for case in result.worst]
    attacks, finds = {}, []
    for when, model in models.items() if config.attack.seeds else ():
        found = attack(
            model,
            pairs,
            rules=rules_of(config),
            budget=config.attack.budget or None,
            max_seeds=config.attack.seeds,
            max_ratio=config.search.max_ratio,
            max_perplexity=config.search.max_perplexity,
            edits=config.search.edits.split(","),
            parser=config.search.parser,
            seed=config.seed,
        )
        attacks[when] = found.to_dict()
        finds += [{"model": when, **find.to_dict()} for find in found.finds]
    summaries = {when: result.to_dict() for when, result in audits.items()}
    return {"data": name, "audit": summaries, "attack": attacks}, finds, worst
