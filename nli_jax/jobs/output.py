"""Where jobs put their results. Every `out` goes through here, and is claimed before the work is done."""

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
    settings: OutputConfig, names: Sequence[str], given: Sequence[Any], scratch: Sequence[str] = ()
) -> Iterator[Path | None]:
    """Do the work in this block, and write `names` in the folder that it gives, if any. They reach `out` as it ends.

    List first the file that marks the result as whole. `given` are the job's arguments, which are never replaced.
    `scratch` names files for work in progress, in `out` itself, which go when the results arrive.
    """
    if settings.out is None:
        yield None
        return
    contents.check_place(settings.out, [*names, *scratch], _inputs(settings, given))
    with locked(settings.out), staged(settings.out, names, settings.overwrite, scratch) as staging:
        yield staging


@contextmanager
def out_file(settings: OutputConfig, given: Sequence[Any]) -> Iterator[Path | None]:
    """As `out_folder`, where `out` is one file. Other jobs may write beside it meanwhile."""
    if settings.out is None:
        yield None
        return
    folder, name = settings.out.parent, settings.out.name
    contents.check_place(folder, [name], _inputs(settings, given))
    with locked(folder, name), staged(folder, [name], settings.overwrite, only=name) as staging:
        yield staging / name


@contextmanager
def out_model(
    settings: OutputConfig, names: Sequence[str], given: Sequence[Any], scratch: Sequence[str] = ()
) -> Iterator[Path | None]:
    """As `out_folder`, for a model, which is the first of `given`. No file stays of the one that it replaces."""
    if settings.out is None:
        yield None
        return
    folder, inputs = settings.out, _inputs(settings, given)
    for source in filter(os.path.isdir, _names([given[0], getattr(settings, "lm", None)])):
        if folder.is_dir() and folder.samefile(source):
            raise InputError(f"`out` is the model's own folder, {folder}; nli-jax never replaces the original")
        inputs += filter(Path.is_file, source.iterdir())
    with contents.replacing_model(folder, names, settings.overwrite, inputs, scratch) as staging:
        yield staging


def _inputs(settings: OutputConfig, given: Sequence[Any]) -> list[Path]:
    """The files that any argument or setting but `out` names, so that a new one cannot be forgotten."""
    values = [*given, *(value for name, value in settings.given().items() if name not in ("out", "preset"))]
    return [*filter(os.path.isfile, _names(values))]  # unlike pathlib's, it takes a text too long to be a name


def _names(values: Sequence[Any]) -> list[Path]:
    items = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    items += [name for item in items for name in getattr(item, "origin", {}).values()]
    return [Path(item) for item in items if isinstance(item, str | os.PathLike) and item]
