"""Data parallelism over devices. Every use of `jax.pmap` is in this module."""

import os
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

AXIS = "devices"


def replicate(tree: PyTree) -> PyTree:
    """Copies a tree to every local device once, so that later calls need not."""
    return jax.device_put(tree, NamedSharding(Mesh(np.array(jax.local_devices()), (AXIS,)), PartitionSpec()))


def split(rows: PyTree) -> PyTree:
    """Gives each array a leading axis of this process's devices. The number of rows must divide evenly."""
    count = jax.local_device_count()
    return jax.tree.map(lambda array: array.reshape(count, len(array) // count, *array.shape[1:]), rows)


def shard(shards: PyTree) -> PyTree:
    """Takes this process's part of arrays that all processes hold, with the axes [devices, shards of a device, ...]."""
    per_device = len(jax.tree.leaves(shards)[0]) // jax.device_count()
    layout, process = (jax.process_count(), jax.local_device_count(), per_device), jax.process_index()
    return jax.tree.map(lambda array: array.reshape(*layout, *array.shape[1:])[process], shards)


def usable_cores() -> int:
    """How many cores this process may run on, which `taskset` or a cluster's scheduler can limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_flight() -> int:
    """Returns how many chunks run at once, so that the host prepares one while the device computes another."""
    return min(max(usable_cores(), 4), 8) if jax.default_backend() == "cpu" else 3


def precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function to multiply in full float32, unless the user has set JAX's matmul precision.

    Accelerators would otherwise round the operands.
    """

    def traced(*arguments: Any) -> Any:
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            return function(*arguments)

    return traced


@cache
def map_rows(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Compiles `function(shared, row)` to run on every row of a `split` batch, in this process alone."""
    rows = precise(jax.vmap(function, (None, 0)))
    return _first_call_alone(jax.pmap(rows, AXIS, in_axes=(None, 0), devices=jax.local_devices()))


def _first_call_alone(mapped: Callable[..., Any]) -> Callable[..., Any]:
    """Serialises the first call of a pmapped function, since concurrent first calls would each compile."""
    turn, called = Lock(), False

    def call(*arguments: Any) -> Any:
        nonlocal called
        with turn:
            if not called:
                result = mapped(*arguments)
                called = True
                return result
        return mapped(*arguments)

    return call


def map_update(function: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    """Compiles `function(state, constants, shards)`, which must return the same on every device.

    The buffers of `state` are donated, so that the new state can take their place.
    """
    return jax.pmap(precise(function), AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0)


def sum_over_devices(tree: PyTree) -> PyTree:
    """Sums a tree over the devices of all processes, inside a function that `map_update` compiles."""
    return jax.lax.psum(tree, AXIS) if jax.device_count() > 1 else tree
