"""Reads the JSON files of stored folders, and checks their format versions and their hashes."""

import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nli_jax.errors import InputError


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: the file is missing or damaged ({error})") from error


def read_manifest(path: Path, version: int) -> dict[str, Any]:
    """Reads a JSON file, and refuses a format that is newer than `version`."""
    manifest = read_json(path)
    if manifest.get("version") not in range(1, version + 1):
        raise InputError(
            f"{path}: format version {manifest.get('version')} needs a newer nli-jax; this reads up to {version}"
        )
    return manifest


def file_digest(path: Path) -> str:
    """Returns a file's SHA-256. That of a JSON file ignores line endings, which git or an editor may change."""
    if path.suffix == ".json":
        return hashlib.sha256(path.read_text(encoding="utf-8").encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_digest(path: Path, manifest: Path, digests: Any) -> None:
    """Checks a file against `digests`, which are the hashes by file name that its manifest holds."""
    if not isinstance(digests, dict) or digests.get(path.name) != file_digest(path):
        raise InputError(f"{path}: the file is damaged or was changed: its SHA-256 is not that in {manifest.name}")


def tree_digest(tree: dict[str, Any]) -> str:
    """Returns the SHA-256 of every array's name, type, shape and values, in the order of their names."""
    digest = hashlib.sha256()
    for path, leaf in jax.tree_util.tree_leaves_with_path(tree):
        array = np.ascontiguousarray(leaf)
        name = "/".join(str(getattr(part, "key", getattr(part, "idx", ""))) for part in path)
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.view(np.uint8).data)
    return digest.hexdigest()


def model_digest(description: Any, arrays: dict[str, Any]) -> str:
    """Returns the SHA-256 of the result of `StoredModel.describe` and of a model's arrays."""
    return hashlib.sha256(f"{json.dumps(description, default=str)} {tree_digest(arrays)}".encode()).hexdigest()
