"""The export format of a word-level model, which docs/exports.md describes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int

from nli_jax.base.folders import write_bytes, write_json
from nli_jax.checkpoints.manifest import check_digest, file_digest
from nli_jax.errors import InputError
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.text import vocabulary
from nli_jax.text.encoding import PAD

FORMAT_VERSION = 2
MANIFEST, NETWORKS, WEIGHTS, STABLEHLO = "export.json", "networks.json", "model.safetensors", "model.jaxexport"
FORMATS = {"safetensors": WEIGHTS, "stablehlo": STABLEHLO}


def file_names(formats: Sequence[str]) -> tuple[str, ...]:
    if unknown := set(formats) - set(FORMATS):
        raise InputError(f"a word-level model is written as {' or '.join(FORMATS)}; {min(unknown)} is for transformers")
    return MANIFEST, NETWORKS, *map(FORMATS.__getitem__, formats)


def write_export(
    model: Model,
    trees: dict[str, Params],
    described: dict[str, Any],
    reached: dict[str, Any] | None,
    folder: Path,
    formats: Sequence[str],
) -> None:
    """Writes an export. The manifest comes last, so a folder that has one is complete."""
    if "safetensors" in formats:
        arrays = {name: np.ascontiguousarray(array) for name, array in flatten_dict(trees, sep="/").items()}
        write_bytes(folder / WEIGHTS, safetensors.numpy.save(arrays))
    if "stablehlo" in formats:
        write_bytes(folder / STABLEHLO, _stablehlo(model))
    write_json(folder / NETWORKS, described)
    tokens = {"pattern": vocabulary.TOKEN.pattern, "boundary_id": vocabulary.BOUNDARY, "pad_id": PAD}
    manifest = {"format": "nli-jax export", "version": FORMAT_VERSION, "labels": model.labels}
    manifest |= {"reached": reached, "sha256": {name: file_digest(folder / name) for name in file_names(formats)[1:]}}
    write_json(folder / MANIFEST, manifest | {"tokens": tokens | {"max_tokens": vocabulary.MAX_TOKENS}})


def check_digests(folder: Path, manifest: dict[str, Any]) -> None:
    """Checks the hashes of the files that a model is loaded from. Version 1 has no hashes."""
    for name in (NETWORKS, WEIGHTS) if manifest["version"] > 1 else ():
        check_digest(folder / name, folder / MANIFEST, manifest.get("sha256"))


def read_arrays(folder: Path) -> dict[str, Params]:
    try:
        return unflatten_dict(safetensors.numpy.load_file(folder / WEIGHTS), sep="/")
    except FileNotFoundError as error:
        cause = "an export of StableHLO alone has none, and cannot be loaded as a model"
        raise InputError(f"{folder / WEIGHTS}: the file is missing; {cause}") from error
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS}: the file is damaged ({error})") from error


def _stablehlo(model: Model) -> bytes:
    """Serialises a function from ids to probabilities, with the weights inside, for any batch size and widths."""

    def probabilities(
        premise: Int[Array, "batch m"], hypothesis: Int[Array, "batch n"]
    ) -> Float[Array, "batch labels"]:
        batch = {"premise": premise, "hypothesis": hypothesis}
        return jax.nn.softmax(jax.vmap(model.apply_one, (None, 0, None))(model.params, batch, None))

    batch, *widths = jax.export.symbolic_shape("batch, m, n")
    inputs = [jax.ShapeDtypeStruct((batch, width), np.int32) for width in widths]
    with jax.default_matmul_precision("highest"), _without_source_locations():
        return bytes(jax.export.export(jax.jit(probabilities), platforms=("cpu", "cuda", "tpu"))(*inputs).serialize())


@contextmanager
def _without_source_locations() -> Iterator[None]:
    """By default JAX records each operation's traceback, whose absolute paths often include the user's name."""
    option = "jax_traceback_in_locations_limit"
    previous_limit = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, previous_limit)
