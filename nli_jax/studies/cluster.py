"""Runs a study's runs as separate jobs through submitit, on a Slurm cluster or on this machine's devices."""

import logging
import math
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import submitit
from pydantic import TypeAdapter
from submitit.core.utils import FailedSubmissionError, UncompletedJobError
from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from nli_jax.errors import InputError, NliJaxError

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


log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_NO_TIMEOUT = 10**7


class Task(NamedTuple):
    work: Callable[[], object]
    needs: Sequence[str]


class _Resumed(submitit.helpers.Checkpointable):
    """A job that is preempted, or runs out of time, is queued again, and goes on from its run's last checkpoint."""

    def __call__(self, work: Callable[[], object]) -> str | None:
        """Does the work, and returns the message of any error that the user can fix."""
        logging.basicConfig()
        logging.getLogger("nli_jax").setLevel(logging.INFO)
        try:
            work()
        except NliJaxError as error:
            return str(error)
        return None


class Cluster:
    """`slurm` has options of submitit's SlurmExecutor. Without it, each of the `devices` takes one job at a time."""

    def __init__(self, folder: Path, slurm: Mapping[str, str] | None, devices: Sequence[str]) -> None:
        if slurm and devices:
            raise InputError("`devices` is for runs on this machine; with `slurm`, ask for GPUs with gpus_per_node")
        self._folder = folder.absolute()
        self._slurm = slurm_executor(self._folder, slurm) if slurm else None
        self._free = [cuda_device(device, os.environ.get("CUDA_VISIBLE_DEVICES")) for device in devices]

    def finish(self, tasks: Mapping[str, Task]) -> None:
        """Runs each task once those that it needs are done. An error or an interrupt cancels the others."""
        order, waiting = TopologicalSorter({name: task.needs for name, task in tasks.items()}), list[str]()
        running: dict[str, tuple[submitit.Job[Any], str]] = {}
        order.prepare()
        try:
            while order.is_active():
                waiting += order.get_ready()
                while waiting and (self._slurm or self._free):
                    name, device = waiting.pop(0), "" if self._slurm else self._free.pop(0)
                    running[name] = (job := self._submit(tasks[name], device)), device
                    log.info("%s: job %s, which logs to %s", name, job.job_id, job.paths.stderr)
                time.sleep(_POLL_SECONDS)
                for name in [name for name, (job, _) in running.items() if job.done()]:
                    job, device = running.pop(name)
                    _check(name, job)
                    self._free.append(device)
                    order.done(name)
        finally:
            for job, _ in running.values():
                job.cancel(check=False)

    def _submit(self, task: Task, device: str) -> submitit.Job[Any]:
        if self._slurm:
            try:
                return self._slurm.submit(_Resumed(), task.work)
            except (FailedSubmissionError, UncompletedJobError) as error:
                raise InputError(f"`slurm`: sbatch refused the job: {' '.join(str(error).split())[:600]}") from None
        # submitit's own `visible_gpus` takes only numbers, and a GPU may be named by its UUID.
        python = shlex.join(["env", f"CUDA_VISIBLE_DEVICES={device}", sys.executable])
        executor = submitit.LocalExecutor(self._folder, python=python)
        executor.update_parameters(timeout_min=_NO_TIMEOUT)
        return executor.submit(_Resumed(), task.work)


def cuda_device(device: str, visible_devices: str | None) -> str:
    """Finds the GPU that a device number stands for. As in CUDA, numbers count the GPUs that are visible.

    Args:
        device: A number from 0, or "cpu".
        visible_devices: This process's CUDA_VISIBLE_DEVICES, or None if it is not set.

    Returns:
        The CUDA_VISIBLE_DEVICES of a job on that device, which is empty for the CPU.

    >>> cuda_device("1", "4,5"), cuda_device("1", None), cuda_device("cpu", "4,5")
    ('5', '1', '')
    """
    if device == "cpu":
        return ""
    if visible_devices is None:
        return device
    gpus = visible_devices.replace(",", " ").split()
    if int(device) >= len(gpus):
        raise InputError(
            f"there is no GPU {device}: `devices` counts from 0 among the {len(gpus)} "
            f"of CUDA_VISIBLE_DEVICES={visible_devices}"
        )
    return gpus[int(device)]


def _check(name: str, job: submitit.Job[Any]) -> None:
    try:
        fault = job.result()
    except UncompletedJobError:
        fault = f"its job failed; see {job.paths.stderr}"
    if fault:
        raise InputError(f"{name}: {fault}. The same command goes on from what is finished")
