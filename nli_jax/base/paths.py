"""Paths as users write them: `~` is the home folder, and a URL is not a path."""

import os
import re
from os import PathLike
from pathlib import Path
from typing import Any

from nli_jax.errors import InputError

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+:/")
"""It matches one slash, because `pathlib` turns `gs://bucket` into `gs:/bucket`. A Windows drive does not match."""


def expand_home(value: Any) -> Any:
    """Replaces a leading `~` with the home folder, which a shell does not do in `--out=~/x` or in a config file.

    Args:
        value: A path, a list of paths, or any other value of an argument that may be a path.

    Returns:
        The path or paths with `~` expanded. Any other value is returned unchanged.

    >>> expand_home("~/runs") == str(Path.home() / "runs"), expand_home("owner/model")
    (True, 'owner/model')
    """
    if isinstance(value, str | PathLike) and str(value).startswith("~"):
        expanded = os.path.expanduser(value)  # noqa: PTH111 (pathlib raises on a text such as "~ent(X, Y) -> ...")
        return expanded if isinstance(value, str) else Path(expanded)
    if type(value) in (list, tuple) and all(isinstance(item, str | PathLike) for item in value):
        return type(value)(map(expand_home, value))
    return value


def local_path(path: str | PathLike[str]) -> Path:
    """Checks that a path names a local file or folder, which need not exist yet.

    Args:
        path: The path as the user wrote it.

    Returns:
        The path with `~` expanded.

    Raises:
        InputError: If it is a URL.

    >>> local_path("runs/first").name
    'first'
    """
    if url := _URL.match(str(path)):
        raise InputError(
            f"{url[0]}/... is a URL, and nli-jax reads and writes only local files; "
            "give a local path, such as the folder where that storage is mounted"
        )
    return Path(expand_home(path))
