"""Writes a run's metrics, as JSON Lines and for TensorBoard."""

import json
import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from nli_jax.base.folders import to_json, write_json_lines
from nli_jax.checkpoints.run_folder import RunFolder


class MetricsLog:
    """A run's log. Opening it drops the rows after the last checkpoint, since those steps will be taken again."""

    def __init__(self, folder: RunFolder) -> None:
        self._path, self._examples_path = folder.metrics, folder.adversarial_examples
        rows = [_finite(row) for row in _saved_rows(self._path, folder)]
        write_json_lines(self._path, rows)
        if self._examples_path.exists():
            write_json_lines(self._examples_path, _saved_rows(self._examples_path, folder))
        shutil.rmtree(folder.tensorboard, ignore_errors=True)
        self._board = SummaryWriter(str(folder.tensorboard), flush_secs=10)
        for row in rows:
            self._plot(**row)

    def write(self, phase: str, step: int, values: dict[str, float]) -> None:
        values = _finite(values)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(to_json({"phase": phase, "step": step, **values}) + "\n")
        self._plot(phase, step, **values)

    def write_examples(self, phase: str, step: int, examples: Sequence[Mapping[str, Any]]) -> None:
        """Keeps a sample of the adversary's sentences. They have a file of their own, as they quote the data."""
        if examples:
            with self._examples_path.open("a", encoding="utf-8") as file:
                file.writelines(to_json({"phase": phase, "step": step, **example}) + "\n" for example in examples)

    def close(self) -> None:
        self._board.close()

    def _plot(self, phase: str, step: int, **values: Any) -> None:
        for name, value in values.items():
            self._board.add_scalar(f"{phase}/{name}", value, step)


def _saved_rows(path: Path, folder: RunFolder) -> list[dict[str, Any]]:
    """Reads the whole rows up to each phase's latest checkpoint."""
    rows = [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
    saved = {phase: folder.store(phase).latest_step() or 0 for phase in {row["phase"] for row in rows}}
    return [row for row in rows if row["step"] <= saved[row["phase"]]]


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    """Drops values that are not finite, which JSON cannot hold. An overflowing perplexity is no reason to stop."""
    return {name: value for name, value in row.items() if isinstance(value, str) or math.isfinite(value)}
