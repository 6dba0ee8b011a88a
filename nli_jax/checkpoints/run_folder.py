"""The layout of a run folder. docs/runs.md lists the files."""

import dataclasses
from os import PathLike
from pathlib import Path
from typing import Any

from nli_jax.base.folders import SWAP, write_json
from nli_jax.checkpoints import migrations
from nli_jax.checkpoints.hub.pretrained import read_classifier
from nli_jax.checkpoints.manifest import check_digest, file_digest, read_json, read_manifest, tree_digest
from nli_jax.checkpoints.networks import WordNetworks, warn_if_unfinished
from nli_jax.checkpoints.store import CheckpointStore
from nli_jax.checkpoints.wrapped import Wrapped
from nli_jax.errors import InputError
from nli_jax.logic.plugins import Transforms, resolve_plugin
from nli_jax.models.model import StoredModel
from nli_jax.models.trees import as_dicts, shaped_like, with_checkpoint

FORMAT_VERSION = 4
KEPT = "kept"
"""The series of the checkpoint that was chosen on dev pairs, if that need not be the last. Version 2 has none."""
MODEL_PHASES = ("train", "regularise", KEPT)
_INITIAL, _BASE, _WRAPPED = "initial", "base", "wrapped"
_LOADABLE = (_INITIAL, "control", *MODEL_PHASES)
"""The series of checkpoints that hold a classifier."""


class RunFolder:
    """The paths of a run folder's files, and the loading of its models. A *series* is the checkpoints of one phase."""

    def __init__(self, path: str | PathLike[str], transforms: Transforms = None) -> None:
        self.path, self._transforms = Path(path), transforms
        self.manifest = self.path / "run.json"
        self.config = self.path / "config.json"
        self.versions = self.path / "versions.json"
        self.networks = self.path / "networks.json"
        self.base = self.path / _BASE
        self.metrics = self.path / "metrics.jsonl"
        self.adversarial_examples = self.path / "adversarial_examples.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.results = self.path / "results.json"
        self.violations = self.path / "violations.jsonl"
        self.worst = self.path / "worst.jsonl"

    def store(self, series: str) -> CheckpointStore:
        return CheckpointStore(self.path / "checkpoints" / series)

    def training_checkpoint(self, phase: str) -> dict[str, Any] | None:
        """Returns the latest checkpoint of a phase in the current format, or None if it has none."""
        step = self.store(phase).latest_step()
        return None if step is None else migrations.training_checkpoint(self._restore(phase), step)

    def write_manifest(self, data_digest: str) -> None:
        write_json(self.manifest, {"format": "nli-jax run", "version": FORMAT_VERSION, "data_sha256": data_digest})

    def read_manifest(self) -> dict[str, Any]:
        if not self.manifest.is_file() and (self.path / SWAP).exists():
            raise InputError(f"{self.path} is being written, or its command was killed; in that case, run it again")
        if not self.manifest.is_file():
            problem = "is not a run folder: it has no run.json" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}; `nli-jax run` makes one")
        return read_manifest(self.manifest, FORMAT_VERSION)

    def save_initial(self, stored: StoredModel, name: str = "") -> None:
        """Stores all that training starts from, frozen weights included, so that the folder needs no other file.

        The code of a wrapped model is not stored. It is found again under its `name` among the user's functions.
        """
        if isinstance(stored, WordNetworks):
            write_json(self.networks, stored.describe())
            self.store(_INITIAL).save(0, stored.arrays())
        elif isinstance(stored, Wrapped):
            write_json(self.networks, {_WRAPPED: name})
            self.store(_INITIAL).save(0, {_WRAPPED: as_dicts(stored.variables)})
        else:
            self.base.mkdir(exist_ok=True)
            stored.save(self.base)
            write_json(self.networks, {"transformer": _BASE})
            self.store(_INITIAL).save(0, {_BASE: 1})

    def load_initial(self) -> StoredModel:
        return self._rebuild(self.store(_INITIAL).restore())

    def _rebuild(self, arrays: dict[str, Any] | None) -> StoredModel:
        if arrays is None:
            raise InputError(f"{self.path}: the run has no checkpoint yet")
        if _WRAPPED in arrays:
            model = resolve_plugin(self.wrapped_name(), "model", {}, self._transforms)()
            return model.with_params(shaped_like(model.params, arrays[_WRAPPED])).as_stored()
        if _BASE in arrays:
            return read_classifier(self.base)
        return WordNetworks.rebuild(self.networks, arrays, self._transforms)

    def wrapped_name(self) -> str | None:
        """Returns the name of the user's function that makes the model, if the run trains a wrapped one."""
        return read_json(self.networks).get(_WRAPPED) if self.networks.exists() else None

    def has_begun(self) -> bool:
        return self.results.exists() or bool(self._latest_steps())

    def record_end(self) -> None:
        """Records the hashes of the final checkpoints, so that no other model is ever loaded in their place."""
        final = {
            series: {"step": step, "sha256": tree_digest(self._restore(series))}
            for series, step in self._model_steps().items()
        }
        digests = {self.networks.name: file_digest(self.networks)}
        write_json(self.manifest, self.read_manifest() | {"final": final, "sha256": digests})

    def load_latest(self) -> StoredModel:
        """Loads the model that the run ended with, or with a warning the one that an unfinished run has reached."""
        manifest, steps = self.read_manifest(), self._model_steps()
        states = {series: self._restore(series) for series in steps}
        finished = "final" in manifest or self.results.exists()
        if finished:
            self._check_end(manifest, steps, states)
        stored = self._rebuild(states.get(_INITIAL))
        if finished and manifest["version"] > 1:
            check_digest(self.networks, self.manifest, manifest.get("sha256"))
        phase = next((phase for phase in MODEL_PHASES if phase in steps), _INITIAL)
        reached = {"phase": phase, "step": steps[phase], "finished": finished}
        warn_if_unfinished(self.path, reached)
        return _trained(stored, None if phase == _INITIAL else states[phase], states.get("lm"), reached)

    def load_checkpoint(self, series: str, step: int | None = None) -> StoredModel:
        """Loads the classifier at a step of a phase, or at its latest, with the latest language model."""
        self.read_manifest()
        store = self.store(series)
        if series not in _LOADABLE or not store.steps() or step not in (None, *store.steps()):
            saved = ", ".join(f"{name}/{number}" for name in _LOADABLE for number in self.store(name).steps())
            raise InputError(f"{self.path} has no such checkpoint of a classifier; it has {saved or 'none'}")
        reached = {"phase": series, "step": step or store.latest_step(), "finished": True}
        checkpoint = None if series == _INITIAL else store.restore(step)
        return _trained(self.load_initial(), checkpoint, self.store("lm").restore(), reached)

    def _restore(self, series: str) -> dict[str, Any]:
        return self.store(series).restore() or {}

    def _latest_steps(self) -> dict[str, int]:
        steps = {series: self.store(series).latest_step() for series in (_INITIAL, "lm", *MODEL_PHASES)}
        return {series: step for series, step in steps.items() if step is not None}

    def _model_steps(self) -> dict[str, int]:
        return _without_superseded(self._latest_steps())

    def _check_end(self, manifest: dict[str, Any], steps: dict[str, int], states: dict[str, dict[str, Any]]) -> None:
        """Checks that the checkpoints are those that the run ended with.

        Version 1 recorded no hashes. There the config says which phases ran, and a checkpoint says whether it was the
        last.
        """
        try:
            if manifest["version"] == 1:
                config = read_json(self.config)
                ran = {phase: None for phase in ("lm", "train", "regularise") if config[phase]["epochs"]}
                expected = _without_superseded({_INITIAL: None} | ran)
                actual: dict[str, Any] = {
                    series: None for series, state in states.items() if state.get("finished", True)
                }
            else:
                expected = dict(manifest["final"])
                actual = {series: {"step": steps[series], "sha256": tree_digest(states[series])} for series in steps}
        except (KeyError, TypeError, ValueError) as error:
            damaged = self.config if manifest["version"] == 1 else self.manifest
            raise InputError(f"{damaged}: the file is damaged ({error!r})") from error
        for series in (*expected, *steps):
            if series not in expected or series not in actual or actual[series] != expected[series]:
                problem = "is not the checkpoint that the run ended with" if series in steps else "is missing"
                raise InputError(
                    f"{self.store(series).path} {problem}, so this finished run is damaged. Restore it from a copy; "
                    f"or remove it and {self.results.name}, and the run's command will train it again"
                )


def _trained(
    initial: StoredModel, checkpoint: dict[str, Any] | None, lm: dict[str, Any] | None, reached: dict[str, Any]
) -> StoredModel:
    stored = initial
    if checkpoint and isinstance(initial, Wrapped):
        stored = initial.with_params(with_checkpoint(initial.variables, checkpoint["params"]))
    elif checkpoint:
        stored = initial.with_params({"params": checkpoint["params"]})
    if not isinstance(stored, WordNetworks):
        return stored
    lm_params = stored.lm_params | ({"params": lm["params"]} if lm else {})
    return dataclasses.replace(stored, lm_params=lm_params, reached=reached)


def _without_superseded(by_series: dict[str, Any]) -> dict[str, Any]:
    """Keeps the series that the model needs. A phase's may be deleted once a later phase has a checkpoint."""
    earlier = [phase for phase in MODEL_PHASES if phase in by_series][:-1]
    return {series: value for series, value in by_series.items() if series not in earlier}
