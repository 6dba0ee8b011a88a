"""Submitting to Slurm through submitit, with options that were given as text."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import submitit
from pydantic import TypeAdapter
from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from nli_jax.errors import InputError

_DEFAULT_OPTIONS = {"time": 24 * 60, "job_name": "nli-jax"}
_MAX_TIMEOUTS = 20
_FINAL_STATES = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "REVOKED", "TIMEOUT"),
)
"""PREEMPTED is not among them, because a preempted job puts itself back in the queue."""


class _Watcher(SlurmInfoWatcher):
    """submitit takes any state that it does not know, such as SUSPENDED or CONFIGURING, for the end of the job."""

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode=mode).upper().startswith(_FINAL_STATES)


class _Job(SlurmJob[Any]):
    watcher = _Watcher(delay_s=600)


def slurm_executor(folder: Path, options: Mapping[str, str]) -> submitit.SlurmExecutor:
    """Makes the executor that submits a study's jobs.

    Args:
        folder: Where the jobs' scripts and logs go.
        options: Options of `submitit.SlurmExecutor` as text, such as `{"partition": "gpu", "time": "12:00:00"}`.

    Returns:
        The executor. Nothing has been submitted or written yet.

    Raises:
        InputError: If an option is wrong, or this machine has no Slurm.
    """
    try:
        parameters = _DEFAULT_OPTIONS | dict(_parse_option(name, text) for name, text in options.items())
        if any(parameters.get(name, 1) != 1 for name in ("nodes", "ntasks_per_node")):
            raise ValueError("each run of a study is one process, so nodes and ntasks_per_node must be 1")
        executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS)
        executor.update_parameters(**parameters)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"`slurm`: {' '.join(str(error).split())[:600]}") from None
    executor.job_class = _Job
    return executor


def time_in_minutes(text: str) -> int:
    """Converts a time limit to minutes. submitit needs a number, to tell a timeout from a preemption.

    Args:
        text: A limit in one of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S.

    Returns:
        The minutes, rounded up as Slurm rounds them.

    >>> [time_in_minutes(text) for text in ("90", "90:30", "12:00:00", "2-12", "2-12:30", "1-00:00:01")]
    [90, 91, 720, 3600, 3630, 1441]
    """
    if not (match := re.fullmatch(r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2})", text)):
        raise ValueError(f"time must be in minutes, or as in 12:00:00 or 2-12:00:00, not {text!r}")
    clock = [int(part) for part in match["clock"].split(":")]
    starts_with_hours = match["days"] is not None or len(clock) == 3
    hours, minutes, seconds, *_ = [*clock, 0, 0] if starts_with_hours else [0, *clock, 0]
    return (int(match["days"] or 0) * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


def _parse_option(name: str, text: str) -> tuple[str, Any]:
    """Settings split an entry at its last `=`. An option ends at the first, as in `setup=export NAME=value`."""
    name, _, text = f"{name}={text}".partition("=")
    parsers: dict[str, Callable[[str], Any]] = {
        "time": time_in_minutes,
        "setup": str.splitlines,
        "teardown": str.splitlines,
        "srun_args": shlex.split,
        "use_srun": TypeAdapter(bool).validate_python,
        "stderr_to_stdout": TypeAdapter(bool).validate_python,
        "exclusive": lambda text: {"true": True, "false": None}.get(text.lower(), text),
    }
    if name in parsers:
        return name, parsers[name](text)
    return name, int(text) if text.isdecimal() else text
