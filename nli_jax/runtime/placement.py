"""Decides where a model's weights go: a copy on each device, or a share on each, if they fit at all."""

from collections.abc import Sequence

import jax
import psutil
from jax.sharding import NamedSharding, PartitionSpec

from nli_jax.errors import InputError
from nli_jax.runtime import devices

_GB = 1e9


def should_shard(name: object, weight_bytes: int, requested: bool | None) -> bool:
    """Decides whether to split a model's weights among the devices, and refuses a model that does not fit.

    Only the weights are counted. Activations and an optimiser's state need further memory.

    Args:
        name: the model's name, for the error message.
        weight_bytes: the size of all its weights.
        requested: the user's choice. With None, the weights are split only if a copy does not fit on each device.

    Returns:
        Whether to shard. It is false if there is only one device.
    """
    count, available = jax.local_device_count(), device_memory()
    is_sharded = count > 1 and (weight_bytes > available if requested is None else requested)
    if weight_bytes / (count if is_sharded else 1) <= available:
        return is_sharded
    held = f"each of the {count} devices has" if count > 1 else "the device has"
    could_shard = not is_sharded and weight_bytes / count <= available
    advice = (
        "pass `shard_weights=True`" if could_shard else "use a smaller model, more devices, or a URL that serves it"
    )
    raise InputError(
        f"{name} has {weight_bytes / _GB:,.1f} GB of weights, and {held} {available / _GB:,.1f} GB of memory; {advice}"
    )


def device_memory() -> float:
    """Returns the bytes of memory of one device. Several CPU devices share the host's."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return float(limit)
    return float(psutil.virtual_memory().total / jax.local_device_count())


def sharding_for(shape: Sequence[int]) -> NamedSharding:
    """Splits a matrix along its first axis that divides evenly among the devices. Any other array is replicated."""
    axes = [axis for axis, size in enumerate(shape) if len(shape) > 1 and size % jax.local_device_count() == 0]
    return NamedSharding(devices.mesh(), PartitionSpec(*[None] * axes[0], devices.AXIS) if axes else PartitionSpec())
