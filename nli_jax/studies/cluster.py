"""Runs a study's runs as separate jobs through submitit, on a Slurm cluster or on this machine's devices."""

import logging
import os
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import FailedSubmissionError, UncompletedJobError

from nli_jax.errors import InputError, NliJaxError
from nli_jax.studies.slurm import slurm_executor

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
