"""The entry point: it parses the command line, and turns errors into one line and an exit status.

Status 1 is for a failed gate, or a repair that found nothing better. Python gives it to any uncaught exception, so
none may leave `main`.
"""

import gc
import importlib
import io
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from cyclopts import CycloptsError
from pydantic import ValidationError

from nli_jax.cli.commands import app
from nli_jax.cli.messages import OVERRIDE, TAKE_OVERRIDES, as_flags
from nli_jax.errors import InputError, NliJaxError, StorageError, is_out_of_memory

BAD_INPUT = 2
CRASHED = 70
INTERRUPTED = 130
BROKEN_PIPE = 141
TERMINATED = 143
GC_THRESHOLD = 100_000
"""The garbage collector's threshold. A search makes many small tuples, and the default would collect too often."""
_ECHO_SECONDS = 2
"""A second SIGTERM within this time is ignored, since `timeout` signals both a process and its group."""

log = logging.getLogger("nli_jax")


class _Formatter(logging.Formatter):
    def __init__(self, argv: Sequence[str]) -> None:
        super().__init__()
        self._argv = argv

    def formatMessage(self, record: logging.LogRecord) -> str:
        kind = "error: " if record.levelno >= logging.ERROR else "warning: " if record.levelno > logging.INFO else ""
        return f"nli-jax: {kind}{as_flags(record.message, self._argv)}"


class _Termination:
    """Makes SIGTERM act like Ctrl-C, and remembers that it came."""

    def __init__(self) -> None:
        self.time = -math.inf

    @contextmanager
    def as_interrupt(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        earlier = signal.signal(signal.SIGTERM, self._interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, earlier or signal.SIG_DFL)

    def _interrupt(self, *_: object) -> None:
        if time.monotonic() > self.time + _ECHO_SECONDS:
            self.time = time.monotonic()
            raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    argv, termination = sys.argv[1:] if argv is None else argv, _Termination()
    _set_up_output(argv)
    try:
        with termination.as_interrupt():
            return _run(parsed(argv))
    except BrokenPipeError:  # as after `| head`
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (NliJaxError, OSError) as error:
        log.error("%s", error)  # unlike print, it cannot raise
        return BAD_INPUT
    except KeyboardInterrupt:
        log.info("interrupted")
        return TERMINATED if termination.time > -math.inf else INTERRUPTED
    except BaseException as error:  # a panic in a Rust library, or another's `sys.exit`, is no `Exception`
        if is_out_of_memory(error):
            log.error("the device ran out of memory; try a smaller batch or model, bfloat16, or low-rank adapters")
            return BAD_INPUT
        log.exception("the command crashed, which is a bug")
        return CRASHED


def parsed(argv: Sequence[str]) -> partial[int | None]:
    """Parses a command line, and returns the command with its arguments bound."""
    overrides: dict[str, str] = {}
    words = [word for word in argv if not (word.startswith(OVERRIDE) and argv[0] in TAKE_OVERRIDES)]
    for key, equals, value in (word.removeprefix(OVERRIDE).partition("=") for word in argv if word not in words):
        if not equals or overrides.setdefault(key, value) != value:
            raise InputError(f"give {OVERRIDE}{key} once, as {OVERRIDE}{key}=VALUE")
    try:
        command, bound, ignored = app.parse_args(words, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        cause = error.__cause__.errors()[0]["ctx"]["error"] if isinstance(error.__cause__, ValidationError) else error
        raise InputError(" ".join(str(cause).split())) from None
    return partial(command, *bound.args, **bound.kwargs, **({"overrides": overrides} if "overrides" in ignored else {}))


def _set_up_output(argv: Sequence[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal's encoding may lack a sentence's letters
    sys.stderr = sys.stderr or io.StringIO()  # None after `2>&-`
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(argv))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # orbax also raises the errors that it logs


def _run(command: partial[int | None]) -> int:
    if sys.stdout is None or sys.stdout.closed:
        raise StorageError("stdout is closed, so the result has nowhere to go")
    if command.func not in (app.help_print, app.version_print):
        gc.set_threshold(GC_THRESHOLD)
        importlib.import_module("nli_jax.runtime.compilation_cache").keep_compilations()
    status = command()
    sys.stdout.flush()
    return status or 0
