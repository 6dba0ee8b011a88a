"""Atomic writing of results. After a failure or a kill, a folder holds the old files or the new ones, never a
mixture."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from nli_jax.errors import InputError, NliJaxError, StorageError

SWAP = ".nli-jax-swap"
_NEW, _OLD, _JOURNAL = "new", "old", "journal.json"


@contextmanager
def locked(folder: Path, only: str = "") -> Iterator[None]:
    """Creates a folder, checks that it is writable, and locks it against other commands for the length of the block.

    If this call created the folder and the block leaves it empty, the folder is removed again.

    Args:
        folder: the folder.
        only: the name of one file in it, to lock only that file.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    lock = folder / (f".{only}.lock" if only else ".lock")
    with ExitStack() as stack:
        if not folder.exists():
            stack.callback(_quietly_remove, folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            stack.enter_context(filelock.FileLock(lock).acquire(blocking=False))
        except filelock.Timeout:
            raise InputError(f"another run is using {folder / only}") from None
        except OSError as error:
            raise StorageError(f"{folder} cannot be written to: {error.strerror or error}") from error
        stack.callback(_quietly_remove, lock)
        yield


@contextmanager
def staged(
    folder: Path, names: Sequence[str], overwrite: bool, scratch: Sequence[str] = (), only: str = ""
) -> Iterator[Path]:
    """Yields an empty folder to write results in. If the block succeeds, they all replace those in `folder` at once.

    The caller must hold `locked(folder, only)`. No other file in `folder` is touched.

    Args:
        folder: where the results go.
        names: the files that may be written. One that the block does not write is removed from `folder`. The first is
            removed first and arrives last, so its presence marks a complete result.
        overwrite: whether existing results may be replaced.
        scratch: further names to remove from `folder` on success.
        only: as for `locked`.
    """
    swap = folder / f"{SWAP}{only}"
    undo_swap(folder, only)
    for name in names:
        _check_replaceable(folder / name, overwrite)
    try:
        (swap / _NEW).mkdir(parents=True)
        yield swap / _NEW
        _swap(folder, swap, [*dict.fromkeys(names), *scratch])
    except StorageError as error:
        raise StorageError(str(error).replace(str(swap / _NEW), str(folder))) from error
    finally:
        undo_swap(folder, only)


def undo_swap(folder: Path, only: str = "") -> None:
    """Restores the files that an interrupted replacement moved away, so that the command can be run again."""
    swap = folder / f"{SWAP}{only}"
    if (swap / _JOURNAL).exists():
        journal = json.loads((swap / _JOURNAL).read_text(encoding="utf-8"))
        for name in journal["arriving"]:
            if not (swap / _NEW / name).exists():
                _move(name, folder, swap / _NEW)
        for name in reversed(journal["leaving"]):
            _move(name, swap / _OLD, folder)
        (swap / _JOURNAL).unlink()
    shutil.rmtree(swap, ignore_errors=True)


@contextmanager
def appending(path: Path, earlier: Sequence[Any] = ()) -> Iterator[Callable[[Any], None]]:
    """Starts a JSON Lines file with the `earlier` rows, and yields a function that appends one whole row at once."""
    write_json_lines(path, earlier)
    with path.open("ab", buffering=0) as file:

        def append(row: Any) -> None:
            line, written = (to_json(row) + "\n").encode(), file.tell()
            try:
                if file.write(line) != len(line):
                    file.truncate(written)
                    raise OSError("the disk is full")
            except OSError as error:
                raise StorageError(f"{path} could not be written: {error.strerror or error}") from error

        yield append


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file must go; choose another `out`")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists; choose another `out`, or pass `overwrite=True`")
    holder = next(parent for parent in path.parents if parent.exists())
    if not (holder.is_dir() and os.access(holder, os.W_OK)):
        raise StorageError(f"{holder} is not a folder that can be written to")


def _swap(folder: Path, swap: Path, names: Sequence[str]) -> None:
    written = {file.relative_to(swap / _NEW).as_posix() for file in (swap / _NEW).rglob("*") if file.is_file()}
    if unchecked := written - set(names):
        raise ValueError(f"{min(unchecked)} was written, but is not among the results that were announced")
    arriving = [name for name in names if name in written]
    leaving = [] if len(names) == len(arriving) == 1 else names  # one file replaces another in a single step
    if leaving:
        write_json(swap / _JOURNAL, {"leaving": leaving, "arriving": arriving})
    for name in leaving:
        _move(name, folder, swap / _OLD)
    for name in reversed(arriving):
        _move(name, swap / _NEW, folder)
    (swap / _JOURNAL).unlink(missing_ok=True)


def _move(name: str, source: Path, target: Path) -> None:
    if os.path.lexists(source / name):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)


def _quietly_remove(path: Path) -> None:
    with suppress(OSError):
        path.rmdir() if path.is_dir() else path.unlink()


def to_json(value: Any, indent: int | None = None) -> str:
    """Serialises a value as strict JSON, which has no NaN or infinity.

    >>> to_json({"rate": 0.5, "auc": None})
    '{"rate": 0.5, "auc": null}'
    """
    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except ValueError as error:
        raise NliJaxError(f"a result holds a number that is not finite: {json.dumps(value)[:200]}") from error


def write_bytes(path: Path, data: bytes) -> None:
    with replacing_file(path) as partial:
        partial.write_bytes(data)


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, and then renames that file to `path`."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        raise StorageError(f"{path} could not be written: {error.strerror or error}") from error
    finally:
        _quietly_remove(partial)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value, indent=2) + "\n")


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_text(path, "".join(to_json(row) + "\n" for row in rows))
