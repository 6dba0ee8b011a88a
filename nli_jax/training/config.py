"""Configs: the settings of a run as nested keys, from a file and from the command line."""

import dataclasses
import difflib
import runpy
from collections.abc import Callable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from nli_jax.errors import InputError
from nli_jax.training.settings import Run, check, hints


def default_config() -> ConfigDict:
    return ConfigDict(dataclasses.asdict(Run())).lock()


def typed(config: ConfigDict) -> Run:
    """The same settings, as training takes them."""
    values = config.to_dict().items()
    return Run(**{key: hints(Run)[key](**value) if isinstance(value, dict) else value for key, value in values})


def load_config(name: str, overrides: Mapping[str, object] | None = None) -> ConfigDict:
    """The defaults, then `get_config()` of the named or given file, then `overrides` by dotted key."""
    return configure(overrides or {}, configure(settings_of(name), source=name))


def settings_of(name: str) -> dict[str, Any]:
    """What the named or given config file sets, by dotted key."""
    return dict(flatten(call_in_file(_find(name), "get_config", then=ConfigDict).to_dict()))


def configure(settings: Mapping[str, object], config: ConfigDict | None = None, source: str = "--config") -> ConfigDict:
    """Checks `settings` and applies them to `config`, or to the defaults. `source` names them in errors."""
    config = default_config() if config is None else config
    for key, value in settings.items():
        _set(config, key, value, source)
    return config


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _find(name: str) -> Path:
    files = Path(str(resources.files("nli_jax.experiments"))).glob("[!_]*.py")
    named = {file.stem: file for file in sorted(files)}
    if not Path(name).is_file() and name not in named:
        raise InputError(f"{name!r} is neither a config file nor one of {', '.join(named)}")
    return Path(name) if Path(name).is_file() else named[name]


def call_in_file(path: Path, function: str, *arguments: Any, then: Callable[[Any], Any] = lambda result: result) -> Any:
    """What a function in the user's Python file returns. Its faults become errors that name the line."""
    try:
        return then(runpy.run_path(str(path))[function](*arguments))
    except Exception as error:  # the file is the user's program
        line, trace = getattr(error, "lineno", 1), error.__traceback__
        while trace:
            line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == str(path) else line
            trace = trace.tb_next
        reason = " ".join(str(error).split())
        if isinstance(error, KeyError) and reason == repr(function):
            reason = f"the file must define {function}()"
        raise InputError.at(path, line, reason) from error


def _set(config: ConfigDict, key: str, value: Any, source: str) -> None:
    defaults = dict(flatten(default_config().to_dict()))
    if key not in defaults:
        similar = difflib.get_close_matches(key, defaults, 1)
        raise InputError(f"{source}: unknown key {key}" + (f"; did you mean {similar[0]}?" if similar else ""))
    kind = type(defaults[key])
    try:
        value = kind(str(value))
    except ValueError:
        raise InputError(f"{source}: {key} must be {'a whole' if kind is int else 'a'} number, not {value!r}") from None
    section, _, name = key.rpartition(".")
    check(f"{source}: {key}", hints(hints(Run)[section] if section else Run)[name], value)
    config.update_from_flattened_dict({key: value})
