"""The one way in for users' code: a callable in Python, or its name among `transforms`, which may be a file."""

import hashlib
import inspect
import runpy
import traceback
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from os import PathLike
from typing import Any

from nli_jax.base.paths import local_path
from nli_jax.data.files import FileName, read_lines
from nli_jax.errors import InputError
from nli_jax.settings.base import plain
from nli_jax.text.transforms.library import NAMES

Function = Callable[..., Any]
Transforms = Mapping[str, Function] | FileName | None

_FILE_MODULE = "nli_jax_transforms"


def resolve_plugin(given: Any, kind: str, built_in: Mapping[str, Function], transforms: Transforms) -> Any:
    """The callable itself, or the one of that name.

    >>> resolve_plugin("loud", "metric", {}, {"loud": print})
    <built-in function print>
    """
    known = {**by_name(transforms), **built_in}
    if not callable(found := given if callable(given) else known.get(str(given).lower())):
        choices = f"use {', '.join(built_in)}, or " if built_in else "use "
        raise InputError(f"there is no {kind} {given!r:.60}; {choices}the name of a function among `transforms`")
    return found


def resolve_plugins(given: Any, kind: str, transforms: Transforms) -> dict[str, Function]:
    """Of names, with commas between them or in a list, and of callables."""
    listed: Iterable[Any] = given.replace(",", " ").split() if isinstance(given, str) else given
    return {getattr(each, "__name__", str(each)): resolve_plugin(each, kind, {}, transforms) for each in listed}


def digest_of(transforms: Transforms) -> str | None:
    """Of a file of functions, or of their source, so that work is not resumed with other ones."""
    if not transforms:
        return None
    text = "".join(read_lines(transforms)) if isinstance(transforms, str | PathLike) else str(plain(transforms))
    return hashlib.sha256(text.encode()).hexdigest()


def by_name(transforms: Transforms) -> dict[str, Function]:
    if isinstance(transforms, str | PathLike):
        transforms = _defined_in(str(local_path(transforms)), digest_of(transforms)) if transforms else None
    if not isinstance(transforms, Mapping | None):
        raise InputError(f"transforms is a dict of functions by name, or a file, not a {type(transforms).__name__}")
    own: dict[str, Function] = {}
    for name, function in (transforms or {}).items():
        if not (isinstance(name, str) and name.isidentifier() and callable(function)):
            raise InputError(f"transforms must map names such as 'shout' to functions, not {name!r} to {function!r}")
        if own.setdefault(name.lower(), function) is not function:
            raise InputError(f"two transformations are named {name}; letter case does not tell them apart")
    return own


@cache
def _defined_in(path: str, digest: str) -> dict[str, Function]:
    """A Python file's public functions and classes. It is run again only if its `digest` has changed."""
    try:
        names = runpy.run_path(path, run_name=_FILE_MODULE)
    except Exception as error:  # the file is the user's program
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        raise InputError.at(path, [getattr(error, "lineno", 1), *lines][-1] or 1, reason(error)) from error
    return {
        name: value
        for name, value in names.items()
        if callable(value) and not name.startswith("_")
        if not (name.lower() in NAMES or inspect.isclass(value))
        or getattr(value, "__module__", None) == _FILE_MODULE  # not os.path's join
    }


def reason(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
