"""Finds the transformations that rules call, among the user's own functions and the built-in ones."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from functools import cache, lru_cache, partial
from itertools import tee
from typing import Any

from nli_jax.base.formatting import plural
from nli_jax.errors import InputError
from nli_jax.logic.plugins import Transforms, by_name, describe_error
from nli_jax.logic.rules import Options
from nli_jax.text.transforms.library import NAMES, Transform, built_in

log = logging.getLogger(__name__)

TransformFunction = Callable[..., str | Iterable[str] | None]
"""A user's transformation. It takes texts, and returns a text, several, or None where it does not apply."""
Resolver = Callable[[str, int, Options], Transform]
"""Finds a transformation by a call's name, number of arguments and options. Equal calls get the same object."""

_CACHED_INPUTS = 1 << 16


def resolver(transforms: Transforms = None) -> Resolver:
    """Makes a `Resolver` in which a user's function replaces a built-in one of the same name."""
    plugins = by_name(transforms)

    @cache
    def resolve(name: str, arity: int, options: Options) -> Transform:
        if name in plugins:
            return _users_transform(name, arity, plugins[name], dict(options))
        if name not in NAMES:
            yours = f"yours are {', '.join(plugins)}" if plugins else "give your own with `transforms`"
            raise InputError(f"there is no transformation {name}; the built-in ones are {', '.join(NAMES)}; {yours}")
        if (transform := _built_in(name, options)).arity != arity:
            raise InputError(f"{name} takes {plural(transform.arity, 'text')}, not {arity}")
        return transform

    return resolve


@cache
def _built_in(name: str, options: Options) -> Transform:
    return built_in(name, {key: value if isinstance(value, int) else str(value).lower() for key, value in options})


def _users_transform(name: str, arity: int, function: TransformFunction, options: Mapping[str, Any]) -> Transform:
    """Wraps a user's function as a `Transform`. Its outputs are cached, as it may be slow or random."""
    try:
        inspect.signature(function).bind(*[""] * arity, **options)
    except TypeError as error:
        raise InputError(f"your function {name} cannot be called so: {error}") from None
    except ValueError:  # some of Python's own functions have no signature
        pass
    if name in NAMES:
        log.warning("your %s takes the place of the built-in one", name)

    @lru_cache(maxsize=_CACHED_INPUTS)
    def unread(texts: tuple[str, ...]) -> Iterator[str]:
        return tee(_outputs(name, partial(function, **options), texts), 1)[0]

    meaning = f"what your function {name} makes of {' and '.join(f'{{{n}}}' for n in range(arity))}"
    return Transform(name, arity, meaning, lambda texts, _others: copy(unread(texts)))


def _outputs(name: str, function: TransformFunction, texts: tuple[str, ...]) -> Iterator[str]:
    try:
        result = function(*texts)
        for text in result if isinstance(result, Iterable) and not isinstance(result, str) else [result]:
            if isinstance(result, set | frozenset) or not isinstance(text, str | None):
                raise TypeError(f"it gave {repr(result)[:40]}; expected a text, a list of texts, or None")
            if text and text.strip():
                yield text
    except Exception as error:  # the function is the user's program
        raise InputError(f"the transformation {name} failed on {texts[0][:60]!r}: {describe_error(error)}") from error
