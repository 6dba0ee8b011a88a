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

from nli_jax.errors import InputError

AXIS = "devices"
_COLLECTIVES = Lock()
"""Programs whose devices exchange data run one at a time. Two that started in different orders would deadlock."""


def mesh() -> Mesh:
    """Returns this process's devices as a mesh of one axis."""
    return Mesh(np.array(jax.local_devices()), (AXIS,))


def replicate(tree: PyTree, keep_sharded: bool = True) -> PyTree:
    """Copies a tree to every local device once, so that later calls need not. By default sharded arrays stay so."""
    everywhere = NamedSharding(mesh(), PartitionSpec())
    return jax.device_put(
        tree, jax.tree.map(lambda x: x.sharding if keep_sharded and is_sharded(x) else everywhere, tree)
    )


def is_sharded(tree: PyTree) -> bool:
    """Tells whether any array of a tree is split among devices."""
    return any(isinstance(x, jax.Array) and not x.is_fully_replicated for x in jax.tree.leaves(tree))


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
    return _first_call_alone(_over_devices(rows, (None, 0), 0, jax.local_devices()))


@cache
def compile_replicated(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Compiles a function of replicated or sharded arrays, such that every device gets the whole of its result."""
    mapped = _over_devices(precise(lambda shared, _: function(shared)), (None, 0), None, jax.local_devices())
    return lambda shared: mapped(shared, np.zeros(jax.local_device_count()))


def _over_devices(
    function: Callable[..., Any],
    in_axes: tuple[int | None, ...],
    out_axes: int | None,
    devices: list[Any] | None = None,
    donated: tuple[int, ...] = (),
) -> Callable[..., Any]:
    """Maps a function over some devices, or by default over those of all processes.

    The function's last argument has a part for each device, and the others are shared. Several devices run it through
    `pmap`. That would give each a whole copy of a sharded weight, so with such weights `partition` compiles it instead.
    One device needs neither, and plain `jit` accepts the `compiler_options` that `pmap` does not.
    """
    if len(devices or jax.devices()) == 1:
        return jax.jit(_for_one_device(function, out_axes), donate_argnums=donated, compiler_options=compiler_options())

    replicated = jax.pmap(function, AXIS, in_axes=in_axes, out_axes=out_axes, devices=devices, donate_argnums=donated)
    partitioned = partition(function, in_axes, out_axes, donated)

    def call(*arguments: Any) -> Any:
        *shared, parts = arguments
        if jax.local_device_count() == 1 or not is_sharded(shared):
            return replicated(*arguments)

        with _COLLECTIVES:
            return jax.block_until_ready(partitioned(*shared, jax.device_put(parts, _by_device())))

    return call


def _for_one_device(function: Callable[..., Any], out_axes: int | None) -> Callable[..., Any]:
    """Does what `pmap` does for one device: it removes the axis of devices, and puts it back if the result has one."""

    def call(*arguments: Any) -> Any:
        *shared, parts = arguments
        result = function(*shared, jax.tree.map(lambda array: array[0], parts))
        return result if out_axes is None else jax.tree.map(lambda array: array[None], result)

    return call


def partition(
    function: Callable[..., Any], in_axes: tuple[int | None, ...], out_axes: int | None, donated: tuple[int, ...] = ()
) -> jax.stages.Wrapped:
    """Maps a function with `vmap` over an axis that is sharded, so that XLA exchanges the parts of sharded weights."""
    return jax.jit(
        jax.vmap(function, in_axes, out_axes, axis_name=AXIS),
        out_shardings=NamedSharding(mesh(), PartitionSpec()) if out_axes is None else _by_device(),
        donate_argnums=donated,
        compiler_options=compiler_options(),
    )


def compiler_options() -> dict[str, Any]:
    """Returns the options that XLA compiles our networks with. Any that `XLA_FLAGS` sets are left to the user.

    On a CPU, XLA by default gathers or widens all the weights at once, which can take twice their memory again. The
    scheduler that is chosen here handles each weight only as it is used.

    On a GPU, XLA by default compiles and times many Triton kernels for each matrix product of each shape. That can
    take longer than a whole run of a small model, so the products go to cuBLAS instead.
    """
    by_backend: dict[str, dict[str, Any]] = {
        "cpu": {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"},
        "gpu": {"xla_gpu_enable_triton_gemm": False},
    }
    options, flags = by_backend.get(jax.default_backend(), {}), os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if f"--{name}" not in flags}


def _by_device() -> NamedSharding:
    return NamedSharding(mesh(), PartitionSpec(AXIS))


def _first_call_alone(mapped: Callable[..., Any]) -> Callable[..., Any]:
    """Serialises the first call of a compiled function, since concurrent first calls would each compile."""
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
    mapped = _over_devices(precise(function), (None, None, 0), None, donated=(0,))

    def update(state: PyTree, constants: PyTree, shards: PyTree) -> PyTree:
        if jax.process_count() > 1 and is_sharded(constants):
            raise InputError("a model with sharded weights can be trained on one host only")
        return mapped(state, constants, shards)

    return update


def sum_over_devices(tree: PyTree) -> PyTree:
    """Sums a tree over the devices of all processes, inside a function that `map_update` compiles."""
    return jax.lax.psum(tree, AXIS) if jax.device_count() > 1 else tree
