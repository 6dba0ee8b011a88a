"""A run's metrics, as JSON Lines and for TensorBoard."""

import json
import math
import shutil
from typing import Any

from tensorboardX import SummaryWriter

from nli_jax.base.folders import to_json, write_json_lines
from nli_jax.checkpoints.run_folder import RunFolder


class MetricsLog:
    """Opening it drops the rows that a killed run wrote after its last checkpoint, as those steps are taken again."""

    def __init__(self, folder: RunFolder) -> None:
        self._path = folder.metrics
        lines = self._path.read_text(encoding="utf-8").splitlines(keepends=True) if self._path.exists() else []
        rows = [json.loads(line) for line in lines if line.endswith("\n")]
        saved = {phase: folder.store(phase).latest_step() or 0 for phase in {row["phase"] for row in rows}}
        rows = [_finite(row) for row in rows if row["step"] <= saved[row["phase"]]]
        write_json_lines(self._path, rows)
        shutil.rmtree(folder.tensorboard, ignore_errors=True)
        self._board = SummaryWriter(str(folder.tensorboard), flush_secs=10)
        for row in rows:
            self._plot(**row)

    def write(self, phase: str, step: int, values: dict[str, float]) -> None:
        values = _finite(values)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(to_json({"phase": phase, "step": step, **values}) + "\n")
        self._plot(phase, step, **values)

    def close(self) -> None:
        self._board.close()

    def _plot(self, phase: str, step: int, **values: Any) -> None:
        for name, value in values.items():
            self._board.add_scalar(f"{phase}/{name}", value, step)


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, and a dev perplexity that overflows is no reason to stop."""
    return {name: value for name, value in row.items() if isinstance(value, str) or math.isfinite(value)}
