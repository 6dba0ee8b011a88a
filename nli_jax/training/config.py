"""Loads a run's settings from a config file."""

import runpy
from collections.abc import Callable, Mapping
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from nli_jax.errors import InputError
from nli_jax.settings.base import dotted
from nli_jax.settings.run import RunSettings

ConfigSource: TypeAlias = str | PathLike[str] | Mapping[str, Any] | ConfigDict | RunSettings
"""A shipped config's name, a file that defines `get_config()`, or what that function would return."""


def load_config(config: ConfigSource, overrides: Mapping[str, Any] | None = None) -> RunSettings:
    """Returns the validated settings of a config, with `overrides` applied by dotted key."""
    return RunSettings(**settings_of(config) | dotted(overrides or {}))


def settings_of(config: ConfigSource) -> dict[str, Any]:
    """Returns the values that a config sets, by dotted key."""
    if isinstance(config, str | PathLike):
        return call_in_file(_find(config), "get_config", lambda get_config: settings_of(get_config()))
    if isinstance(config, RunSettings):
        return config.given()
    return dotted(config.to_dict() if isinstance(config, ConfigDict) else config)


def _find(name: str | PathLike[str]) -> Path:
    files = Path(str(resources.files("nli_jax.experiments"))).glob("[!_]*.py")
    named = {file.stem: file for file in sorted(files)}
    if not Path(name).is_file() and str(name) not in named:
        raise InputError(f"{str(name)!r} is neither a config file nor one of {', '.join(named)}")
    return Path(name) if Path(name).is_file() else named[str(name)]


def call_in_file(path: Path, function: str, call: Callable[[Any], Any]) -> Any:
    """Runs a user's Python file, and passes its `function` to `call`. Any error is reported with its line there."""
    try:
        return call(runpy.run_path(str(path))[function])
    except Exception as error:  # the file is the user's program
        line, trace = getattr(error, "lineno", 1), error.__traceback__
        while trace:
            line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == str(path) else line
            trace = trace.tb_next
        reason = " ".join(str(error).split())
        if isinstance(error, KeyError) and reason == repr(function):
            reason = f"the file must define {function}()"
        raise InputError.at(path, line, reason) from error
