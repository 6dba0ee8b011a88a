"""Reads and writes a transformer's safetensors files."""

import importlib.util
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from nli_jax.base.folders import replacing_file
from nli_jax.checkpoints.hub.checkers import CHECKERS
from nli_jax.checkpoints.hub.source import CONFIG, ModelFiles
from nli_jax.checkpoints.manifest import tree_digest
from nli_jax.errors import InputError
from nli_jax.models.configs import OTHER_BACKEND
from nli_jax.models.weights import WeightSpec
from nli_jax.runtime.placement import sharding_for

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLE = "pytorch_model.bin"
_DIGEST = "nli_jax_sha256"
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def read_weights(source: ModelFiles, keep_16_bits: bool = False, shard: bool = False) -> dict[str, Any]:
    """Reads the weights onto the device one array at a time, so that they are never in memory twice.

    Args:
        source: the model's files.
        keep_16_bits: whether arrays that are stored in 16 bits stay so. Otherwise all become float32.
        shard: whether each matrix is split among the devices.
    """
    weights_file = source.first_of([WEIGHTS, INDEX])
    if weights_file is None and source.repository.lower() in CHECKERS:
        return _unpickled(source)
    if weights_file is None:
        raise InputError(
            f"{source.name} has no {WEIGHTS}, and pickled weights are never opened here. {OTHER_BACKEND}; to repair "
            "it, load it with transformers, and write it and its tokenizer to a folder with save_pretrained"
        )
    files = [WEIGHTS] if weights_file == WEIGHTS else sorted(set(source.settings(INDEX).get("weight_map", {}).values()))
    weights = {}
    for file in files:
        source.require(file)
        try:
            with safetensors.safe_open(source.folder / file, "numpy") as opened:
                digest = (opened.metadata() or {}).get(_DIGEST)
                kinds = {name: opened.get_slice(name).get_dtype() for name in opened.keys()}  # noqa: SIM118
            for name in (name for name, kind in kinds.items() if "F" in kind):  # others are indices, not weights
                with safetensors.safe_open(source.folder / file, "numpy") as opened:  # closing unmaps what was read
                    array = opened.get_tensor(name)
                    array = array if keep_16_bits and array.itemsize == 2 else array.astype(np.float32, copy=False)
                    array = jax.device_put(array, sharding_for(array.shape) if shard else None)
                weights[re.sub(r"LayerNorm\.(gamma|beta)$", lambda old: _OLD_NAMES[old[0]], name)] = array
        except (OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{source.folder / file}: the file is missing or damaged ({error})") from error
        if digest and digest != tree_digest(weights):
            raise InputError(f"{source.folder / file}: the file is damaged: its SHA-256 is not the one saved in it")
    return weights


def _unpickled(source: ModelFiles) -> dict[str, Any]:
    """Reads MiniCheck's weights, which are published only as pickles, with torch's loader that accepts only tensors."""
    if not importlib.util.find_spec("torch"):
        raise InputError(
            f"{source.name} has only pickled weights, which need torch: "
            "run `pip install '.[transformers]'` in the nli-jax folder"
        )
    import torch

    source.require(_PICKLE)
    try:
        tensors = torch.load(source.folder / _PICKLE, map_location="cpu", weights_only=True)
        return {name: jax.device_put(t.float().numpy()) for name, t in tensors.items() if t.is_floating_point()}
    except Exception as error:  # it raises many kinds
        raise InputError(f"{source.folder / _PICKLE}: the file is damaged, or holds more than tensors") from error


def write_weights(folder: Path, weights: Mapping[str, Any]) -> None:
    """Writes the weights, with their hash in the file's metadata. `transformers` drops that when it saves there."""
    arrays = {name: np.ascontiguousarray(array) for name, array in weights.items()}
    with replacing_file(folder / WEIGHTS) as partial:
        partial.touch()
        default_mode = partial.stat().st_mode  # safetensors would let only its owner read the file
        try:
            safetensors.numpy.save_file(arrays, partial, {"format": "pt", _DIGEST: tree_digest(arrays)})
        except safetensors.SafetensorError as error:
            raise OSError(error) from error
        partial.chmod(default_mode)


def ties_among(names: Sequence[str], weights: Mapping[str, Any]) -> dict[str, str]:
    """Maps each of `names` that the checkpoint omits or duplicates to the first of them that it has."""
    first = next((name for name in names if name in weights), None)
    return {
        name: first
        for name in names
        if first and (name not in weights or np.array_equal(weights[name], weights[first]))
    }


def checked_weights(weights: Mapping[str, Any], specs: Mapping[str, WeightSpec], source: ModelFiles) -> dict[str, Any]:
    """Returns the weights that a network uses, after checking that each exists and has the right shape."""
    for name, spec in specs.items():
        if name not in weights:
            raise InputError(f"{source.name} has no weights named {name}; was it trained for this task?")
        if (shape := weights[name].shape) != spec.shape:
            raise InputError(f"{source.name}: {name} has the shape {shape}, where {CONFIG} implies {spec.shape}")
    return {name: weights[name] for name in specs}
