"""Manages a job's `out`. The place is checked and locked before the work starts, and filled atomically when it ends."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nli_jax.base.folders import locked, staged
from nli_jax.checkpoints import contents
from nli_jax.errors import InputError
from nli_jax.settings.shared import OutputConfig


@contextmanager
def out_folder(
    settings: OutputConfig, names: Sequence[str], arguments: Sequence[Any], scratch: Sequence[str] = ()
) -> Iterator[Path | None]:
    """Yields a staging folder whose files move to `out` when the block ends, or None if there is no `out`.

    Args:
        settings: the job's settings.
        names: the files that the job writes. The first marks the result as complete.
        arguments: the job's arguments. No file that they name is ever replaced.
        scratch: files of unfinished work in `out`, which are removed when the results arrive.
    """
    if settings.out is None:
        yield None
        return
    contents.check_place(settings.out, [*names, *scratch], _inputs(settings, arguments))
    with locked(settings.out), staged(settings.out, names, settings.overwrite, scratch) as staging:
        yield staging


@contextmanager
def out_file(settings: OutputConfig, arguments: Sequence[Any]) -> Iterator[Path | None]:
    """Works like `out_folder` for an `out` that is one file. Other jobs may write beside it meanwhile."""
    if settings.out is None:
        yield None
        return
    folder, name = settings.out.parent, settings.out.name
    contents.check_place(folder, [name], _inputs(settings, arguments))
    with locked(folder, name), staged(folder, [name], settings.overwrite, only=name) as staging:
        yield staging / name


@contextmanager
def out_model(
    settings: OutputConfig, names: Sequence[str], arguments: Sequence[Any], scratch: Sequence[str] = ()
) -> Iterator[Path | None]:
    """Works like `out_folder` for a model, which is the first argument. It removes every file of the old model."""
    if settings.out is None:
        yield None
        return
    folder, inputs = settings.out, _inputs(settings, arguments)
    for source in filter(os.path.isdir, _names([arguments[0], getattr(settings, "lm", None)])):
        if folder.is_dir() and folder.samefile(source):
            raise InputError(f"`out` is the model's own folder, {folder}; nli-jax never replaces the original")
        inputs += filter(Path.is_file, source.iterdir())
    with contents.replacing_model(folder, names, settings.overwrite, inputs, scratch) as staging:
        yield staging


def _inputs(settings: OutputConfig, arguments: Sequence[Any]) -> list[Path]:
    """Returns the files that any argument or setting other than `out` names."""
    values = [*arguments, *(value for name, value in settings.given().items() if name not in ("out", "preset"))]
    return [*filter(os.path.isfile, _names(values))]  # unlike pathlib's, it takes a text too long to be a name


def _names(values: Sequence[Any]) -> list[Path]:
    items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    items += [name for item in items for name in getattr(item, "origin", {}).values()]
    return [Path(item) for item in items if isinstance(item, str | os.PathLike) and item]
