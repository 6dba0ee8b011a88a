"""The layout of a run folder. docs/runs.md lists the files."""

import dataclasses
import logging
from os import PathLike
from pathlib import Path
from typing import Any

from nli_jax.checkpoints.manifest import read_manifest
from nli_jax.checkpoints.networks import Networks
from nli_jax.checkpoints.store import CheckpointStore
from nli_jax.data.writing import write_json
from nli_jax.errors import InputError
from nli_jax.models.lm.language_model import Params

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MODEL_PHASES = ("train", "regularise")


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = self.path / "run.json"
        self.config = self.path / "config.json"
        self.versions = self.path / "versions.json"
        self.networks = self.path / "networks.json"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.results = self.path / "results.json"
        self.violations = self.path / "violations.jsonl"
        self.worst = self.path / "worst.jsonl"

    def store(self, series: str) -> CheckpointStore:
        return CheckpointStore(self.path / "checkpoints" / series)

    def write_manifest(self, data_digest: str) -> None:
        write_json(self.manifest, {"format": "nli-jax run", "version": FORMAT_VERSION, "data_sha256": data_digest})

    def read_manifest(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            problem = "is not a run folder: it has no run.json" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {problem}; `nli-jax run` makes one")
        return read_manifest(self.manifest, FORMAT_VERSION)

    def save_initial(self, networks: Networks) -> None:
        """Stores all that training starts from, frozen vectors included, so that the folder needs no other file."""
        write_json(self.networks, networks.describe())
        self.store("initial").save(0, networks.arrays())

    def load_initial(self) -> Networks:
        arrays = self.store("initial").restore()
        if arrays is None:
            raise InputError(f"{self.path}: the run has no checkpoint yet")
        return Networks.rebuild(self.networks, arrays)

    def load_latest(self) -> Networks:
        self.read_manifest()
        networks = self.load_initial()
        if not self.results.exists():
            log.warning("%s: the run has not finished; using its latest checkpoint", self.path)
        params, lm_params = self._trained(MODEL_PHASES, networks.params), self._trained(("lm",), networks.lm_params)
        return dataclasses.replace(networks, params=params, lm_params=lm_params)

    def _trained(self, phases: tuple[str, ...], initial: Params) -> Params:
        for phase in reversed(phases):
            if state := self.store(phase).restore():
                return initial | {"params": state["params"]}
        return initial
