"""A whole run: train, regularise, and compare the model before with the model after."""

import dataclasses
import logging
import math
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib import metadata
from typing import Any, TypeVar

import jax
from ml_collections import ConfigDict

from nli_jax.auditing.tally import audit
from nli_jax.base.folders import locked, write_json, write_json_lines
from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.pairs import sentences_of
from nli_jax.errors import InputError
from nli_jax.logic.library import load_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.logic.transforms import digest_of
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model, Stored
from nli_jax.models.network import Network
from nli_jax.models.word.classifier import check_head
from nli_jax.runtime import hosts
from nli_jax.runtime.precision import for_training
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.loading import language_model_for
from nli_jax.search.attack import attack
from nli_jax.search.bound import is_bounded
from nli_jax.search.editor import check_kinds
from nli_jax.text.parser import find_parser
from nli_jax.training.config import flatten, typed
from nli_jax.training.fitting import Hook, Task, fit
from nli_jax.training.hooks import Averages, Checkpoints
from nli_jax.training.preparation import Data, inherit, initial_model, read_data
from nli_jax.training.settings import Run
from nli_jax.training.step import Metrics
from nli_jax.training.tasks import ClassifierTask, LanguageTask, Objective

log = logging.getLogger(__name__)

N = TypeVar("N", bound=Network)

_FOLLOWS = {"control": "regularise"}
_FREE_TO_CHANGE = ("log_every", "checkpoint_every", "data.root")
"""Keys that may differ when a run resumes. The training pairs themselves are checked by their digest."""


def run(config: ConfigDict, folder: RunFolder) -> dict[str, Any]:
    """Starts or resumes the run in `folder`, and returns its results. A finished run is not run again."""
    if config.init_from:
        inherit(config, folder if folder.store("initial").latest_step() == 0 else RunFolder(config.init_from))
    settings = typed(config)
    _check(settings)
    data = read_data(settings.data)
    with ExitStack() as stack:
        if hosts.is_first():
            stack.enter_context(_claim(folder, settings, data))
            if folder.store("initial").latest_step() is None and not folder.results.exists():
                initial = initial_model(settings, data)
                _starting_model(settings, initial)
                folder.save_initial(initial)
        hosts.wait_for_all("the run folder is ready")
        if folder.results.exists():
            folder.load_latest()  # the results speak of a model, which must still be there
            log.info("%s: this run has already finished", folder.path)
            return read_json(folder.results)
        metrics = stack.enter_context(closing(MetricsLog(folder))) if hosts.is_first() else None
        models = _train(settings, folder, metrics, data)
        results, finds, worst = _evaluate(settings, models, data)
        if hosts.is_first():
            folder.record_end()
            write_json_lines(folder.violations, finds)
            write_json_lines(folder.worst, worst)
            write_json(folder.results, results)
        return results


def _check(config: Run) -> None:
    """Finds now the mistakes that would otherwise show only after a phase of training."""
    objective_of(config)
    check_head(config.model.architecture, config.model.head)
    check_kinds(config.search.edits.split(","))
    if config.checkpoint_every % config.search.every:
        raise InputError("checkpoint_every must be a multiple of search.every, so that a run resumes at a search")
    if config.in_batch.method == "teach" and not (config.train.epochs or config.init_from):
        raise InputError("in_batch.method=teach needs a trained model to learn from: set train.epochs or init_from")
    if config.search.parser != "auto":
        find_parser(config.search.parser)


def rules_of(config: Run, names: str = "") -> RuleSet:
    return load_rules(names or config.rules, config.transforms)


def objective_of(config: Run) -> Objective:
    """That of the phase `regularise`."""
    rules, in_batch = rules_of(config), config.in_batch
    on_pairs = rules_of(config, in_batch.rules) if in_batch.rules else rules.with_arity([1, 2])
    if in_batch.weight and not 1 <= on_pairs.arity <= 2:
        raise InputError(
            "the in-batch term has only a pair to work on: in_batch.rules must be rules of one or two variables"
        )
    weight = in_batch.weight * (2 * config.regularise.batch_size if in_batch.aggregate == "sum" else 1)
    return Objective(rules, config.tnorm, on_pairs, weight, config.search, in_batch.method == "teach", config.swap)


def _starting_model(config: Run, stored: Stored) -> Model:
    """With the language model that its searches need. A transformer has none of its own, and borrows one."""
    model, search = stored.model(config.model.freeze), config.search
    for_attack = config.attack.seeds and is_bounded(search.max_ratio, search.max_perplexity)
    for_steps = config.regularise.epochs and search.needs_lm
    if model.lm or not (for_attack or for_steps):
        return model
    if not stored.layers:
        raise InputError("the search needs a language model: set lm.epochs above zero, or init_from a run that has one")
    return dataclasses.replace(model, lm=language_model_for(model, config.lm_from or None))


@contextmanager
def _claim(folder: RunFolder, config: Run, data: Data) -> Iterator[None]:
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


def _resolved(config: Run) -> dict[str, Any]:
    """The config as strict JSON, which has no infinity, with the text of the rules that it names."""
    values = jax.tree.map(lambda value: "inf" if value == math.inf else value, dataclasses.asdict(config))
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


def _train(config: Run, folder: RunFolder, metrics: MetricsLog | None, data: Data) -> dict[str, Model]:
    """The model after the last phase; and before it, if that phase regularised a model that had been trained.

    The control takes that phase's settings, batches and dropout masks, and differs from it only in its objective.
    """

    def phase(name: str, network: N, make_task: Callable[[], Task], evaluate: Callable[[N], Metrics]) -> N:
        """Only the process that has `metrics` writes. A task is not even made for a phase that has finished."""
        settings = getattr(config, _FOLLOWS.get(name, name))
        checkpoints = Checkpoints(folder.store(name), config.checkpoint_every)
        if settings.epochs == 0 or (checkpoints.finished and checkpoints.start):
            return network.with_params(
                network.params | ({"params": checkpoints.start.trained} if checkpoints.start else {})
            )
        task, hooks = make_task(), list[Hook]()
        if metrics:
            readers: list[Callable[[int, Metrics], None]] = [task.watch, partial(metrics.write, name)]
            averages = Averages(
                config.log_every,
                readers,
                lambda _, params: evaluate(network.with_params(params)),
                config.checkpoint_every,
            )
            hooks += [averages, checkpoints]
        return network.with_params(fit(task, settings, config.seed, hooks, checkpoints.start))

    def perplexity(lm: LanguageModel) -> Metrics:
        return {"dev_perplexity": Fluency(lm).corpus_perplexity(list(sentences_of(data.dev)))}

    def figures(model: Model) -> Metrics:
        result = audit(model, data.dev, rules=rules_of(config).within(model.labels).with_arity([2]))
        rates = {"dev_accuracy": result.accuracy} | {f"dev_{name}": rule.rate for name, rule in result.rules.items()}
        return {name: value for name, value in rates.items() if value is not None}

    def classifier(name: str, model: Model, objective: Objective) -> Model:
        fast = dataclasses.replace(model, precision=for_training(config.precision, model.gains))
        like = _FOLLOWS.get(name, name)
        task = partial(ClassifierTask, like, fast, data.train, objective, getattr(config, like).batch_size)
        return phase(name, model, task, figures)

    model = _starting_model(config, folder.load_initial())
    if lm := model.lm:
        task = partial(LanguageTask, lm, data.train, config.lm.batch_size)
        model = dataclasses.replace(model, lm=phase("lm", lm, task, perplexity))
    before = classifier("train", model, Objective())
    controlled = config.regularise.epochs and config.control != "none"
    control = {"control": classifier("control", before, Objective())} if controlled else {}
    after = classifier("regularise", before, objective_of(config))
    compared = config.regularise.epochs and (config.train.epochs or config.init_from)
    return ({"before": before} if compared else {}) | control | {"after": after}


def _evaluate(config: Run, models: dict[str, Model], data: Data) -> tuple[dict[str, Any], list[Any], list[Any]]:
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
            minimise=False,  # every query goes to breaking seeds, which is what is measured
            parser=config.search.parser,
            seed=config.seed,
        )
        attacks[when] = found.to_dict()
        finds += [{"model": when, **find.to_dict()} for find in found.finds]
    summaries = {when: result.to_dict() for when, result in audits.items()}
    return {"data": name, "audit": summaries, "attack": attacks}, finds, worst
