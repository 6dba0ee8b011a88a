"""Several processes, on one machine or many, through `jax.distributed`. With one process, all of this does nothing."""

import ipaddress
import json
import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from nli_jax.errors import InputError, NliJaxError
from nli_jax.runtime.compilation_cache import drop_compilations

log = logging.getLogger(__name__)

T = TypeVar("T")
_is_leading = ContextVar("is_leading", default=False)


def connect(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Joins this process to the others, and returns when all of them can communicate.

    Args:
        coordinator: Process 0's HOST:PORT, or "auto" where JAX can read the cluster's layout (TPU, Slurm, Open MPI).
        processes: How many processes there are. None with "auto".
        process_id: This process's number, from 0. None with "auto".
    """
    if not jax.distributed.is_initialized():  # by the user, or by an earlier job
        drop_compilations()
        if coordinator == "auto":
            _initialize_from_environment()
        else:
            jax.distributed.initialize(
                coordinator,
                processes,
                process_id,
                cluster_detection_method="deactivate",
                coordinator_bind_address=bind_address(coordinator) if process_id == 0 else None,
            )
    # The first collective operation opens the connections, and on CPUs it gives up after 30 seconds. It must therefore
    # happen now, before any process spends time on loading a model or data.
    wait_for_all("connected")


def _initialize_from_environment() -> None:
    """Under Slurm and Open MPI, JAX gives each process one GPU. A process that has its host to itself takes all."""
    takes_all_devices = _is_alone_on_host() and not os.environ.get("JAX_LOCAL_DEVICE_IDS")
    try:
        jax.distributed.initialize(local_device_ids=[] if takes_all_devices else None)  # [] sets no restriction
    except ValueError as error:
        raise InputError(
            f'`coordinator="auto"` found no TPU pod, Slurm step or Open MPI job ({error}); '
            'pass `coordinator="HOST:PORT"` with `processes` and `process_id`'
        ) from error


def _is_alone_on_host() -> bool:
    """Open MPI is asked first, as in JAX, because `mpirun` may be started inside a Slurm job."""
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in os.environ:
        return os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"] == "1"
    return "SLURM_NTASKS" in os.environ and os.environ["SLURM_NTASKS"] == os.environ.get("SLURM_STEP_NUM_NODES")


def bind_address(coordinator: str) -> str | None:
    """Returns the address that process 0 listens at, or None for all of the machine's addresses.

    It is the coordinator's address if other hosts can reach this one there. They cannot if that is a gateway's address,
    or if this machine resolves its own name to loopback, as Debian does.

    >>> bind_address("127.0.0.1:1234")
    '127.0.0.1:1234'
    """
    host = coordinator.rpartition(":")[0].strip("[]")
    with suppress(OSError):
        family, *_, address = socket.getaddrinfo(host, 0)[0]
        with socket.socket(family) as trial:
            trial.bind(address)
        if host.lower() in ("localhost", address[0]) or not ipaddress.ip_address(address[0]).is_loopback:
            return coordinator
    log.info("other hosts could not reach this one at %s alone, so it listens on all its addresses", host)
    return None


def is_first() -> bool:
    """Tells whether this is process 0, which writes the files."""
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def share_of(items: Sequence[T]) -> Sequence[T]:
    """Returns this process's share of the items."""
    return items[jax.process_index() :: jax.process_count()]


def gather(items: list[Any]) -> list[Any]:
    """Concatenates the `items` of all processes, in the order of the processes. They must be JSON values."""
    if jax.process_count() == 1:
        return items
    return [item for part in _exchange_json(items, multihost_utils.process_allgather) for item in part]


def is_leading() -> bool:
    return _is_leading.get()


@contextmanager
def leading() -> Iterator[None]:
    """Makes process 0 the leader within a block. It alone runs the job, and sends tasks to those that `follow`."""
    token = _is_leading.set(True)
    try:
        yield
    finally:
        _is_leading.reset(token)
        _broadcast(None)


def with_followers(work: Callable[[Any], Any], task: Any) -> list[Any]:
    """Sends a task to all processes, runs `work` on it here, and returns every process's result, as JSON."""
    _broadcast(task)
    outcome = {"error": "it stopped"}
    try:
        outcome = {"result": work(task)}
    finally:
        outcomes = gather([outcome])
    for number, outcome_of_process in enumerate(outcomes):
        if "error" in outcome_of_process:
            raise NliJaxError(f"process {number} failed: {outcome_of_process['error']}")
    return [finished["result"] for finished in outcomes]


def follow(work: Callable[[Any], Any]) -> None:
    """Runs `work` on the leader's tasks until the leader finishes. Any error is raised in the leader."""
    while (task := _broadcast(None)) is not None:
        try:
            outcome = {"result": work(task)}
        except Exception as error:
            outcome = {"error": str(error) if isinstance(error, NliJaxError) else repr(error)}
        gather([outcome])


def _broadcast(value: Any) -> Any:
    """Returns the `value` of process 0 in every process."""
    return _exchange_json(value, lambda array: multihost_utils.broadcast_one_to_all(array)[None])[0]


def _exchange_json(value: Any, exchange: Callable[[Any], Any]) -> list[Any]:
    text = json.dumps(value).encode()
    longest = int(exchange(np.int32(len(text))).max())
    padded = np.frombuffer(text.ljust(1 << longest.bit_length()), np.uint8)  # few sizes, so few compilations
    return [json.loads(np.asarray(row, np.uint8).tobytes()) for row in exchange(padded)]
