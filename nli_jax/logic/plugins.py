"""Finds a user's function, which is given either as a callable or by its name among `transforms`."""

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

Plugin = Callable[..., Any]
Transforms = Mapping[str, Plugin] | FileName | None
"""A user's functions: a dict of them by name, or a Python file that defines them."""

_FILE_MODULE = "nli_jax_transforms"


def resolve_plugin(choice: Any, kind: str, built_in: Mapping[str, Plugin], transforms: Transforms) -> Any:
    """Returns the function that a setting stands for.

    Args:
        choice: a callable, which is returned as it is, or a name in any letter case.
        kind: what the function is for, to name in an error.
        built_in: the built-in choices by name.
        transforms: the user's functions.

    >>> resolve_plugin("loud", "metric", {}, {"loud": print})
    <built-in function print>
    """
    known = {**by_name(transforms), **built_in}
    function = choice if callable(choice) else known.get(str(choice).lower())
    if not callable(function):
        choices = f"use {', '.join(built_in)}, or " if built_in else "use "
        raise InputError(f"there is no {kind} {choice!r:.60}; {choices}the name of a function among `transforms`")
    return function


def resolve_plugins(choices: Any, kind: str, transforms: Transforms) -> dict[str, Plugin]:
    """Returns several functions by name. They may be a list of names and callables, or names between commas."""
    listed: Iterable[Any] = choices.replace(",", " ").split() if isinstance(choices, str) else choices
    return {getattr(choice, "__name__", str(choice)): resolve_plugin(choice, kind, {}, transforms) for choice in listed}


def digest_of(transforms: Transforms) -> str | None:
    """Returns a hash of the functions' source code, so that work is not resumed after they have changed."""
    if not transforms:
        return None
    text = "".join(read_lines(transforms)) if isinstance(transforms, str | PathLike) else str(plain(transforms))
    return hashlib.sha256(text.encode()).hexdigest()


def by_name(transforms: Transforms) -> dict[str, Plugin]:
    """Returns the user's functions by their names in lower case, and runs the file that defines them if need be."""
    if isinstance(transforms, str | PathLike):
        transforms = _defined_in(str(local_path(transforms)), digest_of(transforms)) if transforms else None
    if not isinstance(transforms, Mapping | None):
        raise InputError(f"transforms is a dict of functions by name, or a file, not a {type(transforms).__name__}")
    functions: dict[str, Plugin] = {}
    for name, function in (transforms or {}).items():
        if not (isinstance(name, str) and name.isidentifier() and callable(function)):
            raise InputError(f"transforms must map names such as 'shout' to functions, not {name!r} to {function!r}")
        if functions.setdefault(name.lower(), function) is not function:
            raise InputError(f"two transformations are named {name}; letter case does not tell them apart")
    return functions


@cache
def _defined_in(path: str, digest: str) -> dict[str, Plugin]:
    """Returns a Python file's public functions and classes. The file runs again only if `digest` has changed."""
    try:
        names = runpy.run_path(path, run_name=_FILE_MODULE)
    except Exception as error:  # the file is the user's program
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        raise InputError.at(path, [getattr(error, "lineno", 1), *lines][-1] or 1, describe_error(error)) from error
    return {
        name: value
        for name, value in names.items()
        if callable(value) and not name.startswith("_")
        if not (name.lower() in NAMES or inspect.isclass(value))
        or getattr(value, "__module__", None) == _FILE_MODULE  # not os.path's join
    }


def describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
