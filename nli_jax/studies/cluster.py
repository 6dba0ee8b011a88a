"""A study's runs as jobs of their own, through submitit: on a Slurm cluster, or here with a device each."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import UncompletedJobError

from nli_jax.errors import InputError, NliJaxError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_NO_TIMEOUT = 10**7
_SLURM = {"time": 24 * 60, "job_name": "nli-jax"}
_MOST_TIMEOUTS = 20


class Task(NamedTuple):
    work: Callable[[], object]
    needs: Sequence[str]


class _Resumed(submitit.helpers.Checkpointable):
    """A job that is preempted, or runs out of time, is queued again, and goes on from its run's last checkpoint."""

    def __call__(self, work: Callable[[], object]) -> str | None:
        """Gives the message of any fault that is the user's to mend."""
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
        self._folder, self._slurm, self._free = folder.absolute(), slurm, list(devices)

    def finish(self, tasks: Mapping[str, Task]) -> None:
        """Each is submitted when those that it needs are done. At a fault or an interrupt, the others are cancelled."""
        order, waiting = TopologicalSorter({name: task.needs for name, task in tasks.items()}), list[str]()
        running: dict[str, tuple[submitit.Job[Any], str]] = {}
        order.prepare()
        try:
            while order.is_active():
                waiting += order.get_ready()
                while waiting and (self._slurm or self._free):
                    name, device = waiting.pop(0), "" if self._slurm else self._free.pop(0)
                    running[name] = (job := self._executor(device).submit(_Resumed(), tasks[name].work)), device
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

    def _executor(self, device: str) -> submitit.Executor:
        if not self._slurm:
            local, gpus = submitit.LocalExecutor(self._folder), [] if device == "cpu" else [int(device)]
            local.update_parameters(timeout_min=_NO_TIMEOUT, gpus_per_node=len(gpus), visible_gpus=gpus)
            return local
        options = {name: int(value) if value.isdecimal() else value for name, value in self._slurm.items()}
        try:
            executor = submitit.SlurmExecutor(self._folder, max_num_timeout=_MOST_TIMEOUTS)
            executor.update_parameters(**_SLURM | options)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"`slurm`: {' '.join(str(error).split())[:600]}") from None
        return executor


def _check(name: str, job: submitit.Job[Any]) -> None:
    try:
        fault = job.result()
    except UncompletedJobError:
        fault = f"its job failed; see {job.paths.stderr}"
    if fault:
        raise InputError(f"{name}: {fault}. The same command goes on from what is finished")
