"""Several processes, on one machine or many, through `jax.distributed`. With one process, all of this does nothing."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

T = TypeVar("T")


def connect(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """`coordinator` is process 0's HOST:PORT, or "auto" where JAX can read the cluster's layout (TPU, Slurm, MPI)."""
    if coordinator == "auto":
        jax.distributed.initialize()
    else:  # the coordinator listens on the given address alone, not on every interface
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )


def is_first() -> bool:
    """Whether this is the process that writes files."""
    return jax.process_index() == 0


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def share_of(items: Sequence[T]) -> Sequence[T]:
    return items[jax.process_index() :: jax.process_count()]


def gather(items: list[Any]) -> list[Any]:
    """Every process's `items`, which must be JSON values, in the order of the processes."""
    if jax.process_count() == 1:
        return items
    text = json.dumps(items).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = np.frombuffer(text.ljust(1 << longest.bit_length()), np.uint8)  # few sizes, so few compilations
    return [item for row in multihost_utils.process_allgather(padded) for item in json.loads(row.tobytes())]
