"""Where commands put their results. Every `--out` goes through here, and is claimed before the work is done."""

import os
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nli_jax.base.folders import locked, staged, to_json
from nli_jax.checkpoints import contents
from nli_jax.errors import InputError


def print_json(value: Any) -> None:
    print(to_json(value))


def print_json_lines(rows: Iterable[Any]) -> None:
    for row in rows:
        print_json(row)


@contextmanager
def out_folder(arguments: Namespace, names: Sequence[str], scratch: Sequence[str] = ()) -> Iterator[Path]:
    """Do the work in this block, and write `names` in the folder that it gives. They reach `--out` as the block ends.

    List first the file that marks the result as whole. `scratch` names files for work in progress, in `--out` itself,
    which go when the results arrive.
    """
    contents.check_place(arguments.out, [*names, *scratch], _inputs(arguments))
    with locked(arguments.out), staged(arguments.out, names, arguments.overwrite, scratch) as staging:
        yield staging


@contextmanager
def out_file(arguments: Namespace) -> Iterator[Path]:
    """As `out_folder`, where `--out` is one file. Other commands may write beside it meanwhile."""
    folder, name = arguments.out.parent, arguments.out.name
    contents.check_place(folder, [name], _inputs(arguments))
    with locked(folder, name), staged(folder, [name], arguments.overwrite, only=name) as staging:
        yield staging / name


@contextmanager
def out_model(arguments: Namespace, names: Sequence[str], scratch: Sequence[str] = ()) -> Iterator[Path]:
    """As `out_folder`, for a model. No file stays of the one that it replaces, nor does `scratch`."""
    folder, inputs = arguments.out, _inputs(arguments)
    for source in (Path(name) for name in (arguments.model, vars(arguments).get("lm")) if name and Path(name).is_dir()):
        if folder.is_dir() and folder.samefile(source):
            raise InputError(f"--out {folder} is the model's own folder; nli-jax never replaces the original")
        inputs += filter(Path.is_file, source.iterdir())
    with contents.replacing_model(folder, names, arguments.overwrite, inputs, scratch) as staging:
        yield staging


def _inputs(arguments: Namespace) -> list[Path]:
    """The files that any flag but `--out` names, so that a new flag cannot be forgotten."""
    values = [value for flag, value in vars(arguments).items() if flag not in ("out", "command", "action", "preset")]
    values += [item for value in values if isinstance(value, list | tuple) for item in value]
    names = [value for value in values if isinstance(value, str | Path)]
    return [*map(Path, filter(os.path.isfile, names))]  # unlike pathlib's, it takes a text too long to be a name
