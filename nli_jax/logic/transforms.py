"""The transformations that rules can name: users' own functions, and then the built-in ones."""

import hashlib
import inspect
import logging
import runpy
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from functools import cache, lru_cache, partial
from itertools import tee
from os import PathLike
from pathlib import Path
from typing import Any

from nli_jax.data.files import FileName, read_lines
from nli_jax.errors import InputError
from nli_jax.logic.rules import Options
from nli_jax.text.transforms.library import NAMES, Transform, built_in

log = logging.getLogger(__name__)

Function = Callable[..., str | Iterable[str] | None]
"""From one or more texts to a text, to several, or to None where it does not apply."""
Transforms = Mapping[str, Function] | FileName | None
Resolver = Callable[[str, int, Options], Transform]
"""From a call's name, number of arguments and options. Equal calls get the same object."""

_REMEMBERED = 1 << 16
_FILE_MODULE = "nli_jax_transforms"


def resolver(transforms: Transforms = None) -> Resolver:
    """A user's function takes the place of a built-in one of the same name."""
    own = _by_name(transforms)

    @cache
    def resolve(name: str, arity: int, options: Options) -> Transform:
        if name in own:
            return _own(name, arity, own[name], dict(options))
        if name not in NAMES:
            yours = f"yours are {', '.join(own)}" if own else "give your own with `transforms`"
            raise InputError(f"there is no transformation {name}; the built-in ones are {', '.join(NAMES)}; {yours}")
        if (transform := _built_in(name, options)).arity != arity:
            raise InputError(f"{name} takes {transform.arity} text{'s' * (transform.arity > 1)}, not {arity}")
        return transform

    return resolve


def digest_of(path: FileName | None) -> str | None:
    """Of a file of transformations, so that training is not resumed with other ones."""
    return hashlib.sha256("".join(read_lines(path)).encode()).hexdigest() if path else None


@cache
def _built_in(name: str, options: Options) -> Transform:
    return built_in(name, {key: value if isinstance(value, int) else str(value).lower() for key, value in options})


def _by_name(transforms: Transforms) -> dict[str, Function]:
    if isinstance(transforms, str | PathLike):
        transforms = _defined_in(str(Path(transforms)), digest_of(transforms)) if transforms else None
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
    """A Python file's public functions. It is run again only if its `digest` has changed."""
    try:
        names = runpy.run_path(path, run_name=_FILE_MODULE)
    except Exception as error:  # the file is the user's program
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        raise InputError.at(path, [getattr(error, "lineno", 1), *lines][-1] or 1, _reason(error)) from error
    return {
        name: value
        for name, value in names.items()
        if callable(value) and not name.startswith("_") and not inspect.isclass(value)
        if name.lower() not in NAMES or getattr(value, "__module__", None) == _FILE_MODULE  # not os.path's join
    }


def _own(name: str, arity: int, function: Function, options: Mapping[str, Any]) -> Transform:
    """Its outputs are remembered, as it may be slow or random."""
    try:
        inspect.signature(function).bind(*[""] * arity, **options)
    except TypeError as error:
        raise InputError(f"your function {name} cannot be called so: {error}") from None
    except ValueError:  # some of Python's own functions have no signature
        pass
    if name in NAMES:
        log.warning("your %s takes the place of the built-in one", name)

    @lru_cache(maxsize=_REMEMBERED)
    def unread(texts: tuple[str, ...]) -> Iterator[str]:
        return tee(_outputs(name, partial(function, **options), texts), 1)[0]

    meaning = f"what your function {name} makes of {' and '.join(f'{{{n}}}' for n in range(arity))}"
    return Transform(name, arity, meaning, lambda texts, _others: copy(unread(texts)))


def _outputs(name: str, function: Function, texts: tuple[str, ...]) -> Iterator[str]:
    try:
        result = function(*texts)
        for text in result if isinstance(result, Iterable) and not isinstance(result, str) else [result]:
            if isinstance(result, set | frozenset) or not isinstance(text, str | None):
                raise TypeError(f"it gave {repr(result)[:40]}; expected a text, a list of texts, or None")
            if text and text.strip():
                yield text
    except Exception as error:  # the function is the user's program
        raise InputError(f"the transformation {name} failed on {texts[0][:60]!r}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
