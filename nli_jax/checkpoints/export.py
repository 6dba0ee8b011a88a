"""Exports: a folder that holds a model and nothing of its training. docs/exports.md describes the files."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int

from nli_jax.checkpoints.manifest import read_manifest
from nli_jax.checkpoints.networks import Networks
from nli_jax.data.writing import write_bytes, write_json
from nli_jax.errors import InputError
from nli_jax.models.model import Model
from nli_jax.text import vocabulary
from nli_jax.text.encoding import PAD

FORMAT_VERSION = 1
FILES = MANIFEST, NETWORKS, WEIGHTS, STABLEHLO = "export.json", "networks.json", "model.safetensors", "model.jaxexport"


def write_export(networks: Networks, folder: Path, formats: Sequence[str]) -> None:
    """The manifest is removed first and written last, so a folder that has one is whole."""
    for name in FILES:
        (folder / name).unlink(missing_ok=True)
    model = networks.model()
    if "safetensors" in formats:
        arrays = {name: np.ascontiguousarray(array) for name, array in flatten_dict(networks.arrays(), sep="/").items()}
        write_bytes(folder / WEIGHTS, safetensors.numpy.save(arrays))
    if "stablehlo" in formats:
        write_bytes(folder / STABLEHLO, _stablehlo(model))
    write_json(folder / NETWORKS, networks.describe())
    tokens = {"pattern": vocabulary.TOKEN.pattern, "boundary_id": vocabulary.BOUNDARY, "pad_id": PAD}
    manifest = {"format": "nli-jax export", "version": FORMAT_VERSION, "labels": model.labels}
    write_json(folder / MANIFEST, manifest | {"tokens": tokens | {"max_tokens": vocabulary.MAX_TOKENS}})


def read_export(folder: Path) -> Networks:
    read_manifest(folder / MANIFEST, FORMAT_VERSION)
    try:
        arrays = unflatten_dict(safetensors.numpy.load_file(folder / WEIGHTS), sep="/")
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS}: the file is missing or damaged ({error})") from error
    return Networks.rebuild(folder / NETWORKS, arrays)


def _stablehlo(model: Model) -> bytes:
    """Ids to probabilities, with the weights inside, for any batch size and any two widths."""

    def probabilities(
        premise: Int[Array, "batch m"], hypothesis: Int[Array, "batch n"]
    ) -> Float[Array, "batch labels"]:
        batch = {"premise": premise, "hypothesis": hypothesis}
        return jax.nn.softmax(jax.vmap(model.apply, (None, 0, None))(model.params, batch, None))

    batch, *widths = jax.export.symbolic_shape("batch, m, n")
    inputs = [jax.ShapeDtypeStruct((batch, width), np.int32) for width in widths]
    with jax.default_matmul_precision("highest"):
        return bytes(jax.export.export(jax.jit(probabilities), platforms=("cpu", "cuda", "tpu"))(*inputs).serialize())
