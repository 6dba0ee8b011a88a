"""Reads the lines of a user's text file."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from os import PathLike
from pathlib import Path

from nli_jax.base.paths import local_path
from nli_jax.errors import InputError

FileName = str | PathLike[str]

MAX_LINE = 128 << 20
"""The most characters in a line. A whole JSON array may be on one line."""


def read_lines(path: FileName) -> Iterator[str]:
    """Yields the lines of a UTF-8 file, which may be gzipped. Each ends in a plain newline, or at the file's end.

    A bare CR counts as text, unless the first line ends in one.
    """
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    number, line, ends = 1, "", ("\n", "\r")
    try:
        with opener(local_path(path), "rt", encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            for piece in iter(partial(file.readline, MAX_LINE), ""):
                line += piece
                if len(line) >= MAX_LINE:
                    message = f"a line may have {MAX_LINE >> 20} MB; put each record on its own"
                    raise InputError.at(path, number, message)
                if "\0" in piece or not _is_unicode(piece):
                    raise InputError.at(path, number, "this is not UTF-8 text; save the file as UTF-8")
                if line.endswith(ends):
                    ends = ("\n", line[-1]) if number == 1 else ends
                    yield line.rstrip("\r\n") + "\n"
                    number, line = number + 1, ""
            if line:
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError.at(path, number, f"the gzip file is damaged or cut short ({error})") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def _is_unicode(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True
