"""The entry point: picks the command, and turns faults into one line and an exit status.

Status 1 is a failed gate's alone. Python gives it to any uncaught exception, so none may leave `main`.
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
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from nli_jax.cli.arguments import parse_arguments
from nli_jax.cli.messages import as_flags
from nli_jax.errors import NliJaxError, StorageError

BAD_INPUT = 2
CRASHED = 70
INTERRUPTED = 130
BROKEN_PIPE = 141
TERMINATED = 143
GC_THRESHOLD = 100_000
"""A search makes many small tuples. At Python's own threshold, collecting takes longer than building them."""
_ECHO_SECONDS = 2
"""`timeout` and some supervisors signal a process and then its group. The second signal must not stop the saving."""

log = logging.getLogger("nli_jax")


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        kind = "error: " if record.levelno >= logging.ERROR else "warning: " if record.levelno > logging.INFO else ""
        return f"nli-jax: {kind}{as_flags(record.message)}"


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
    _set_up_output()
    arguments, termination = None, _Termination()
    try:
        arguments = parse_arguments(argv)
        with termination.as_interrupt():
            return _run(arguments)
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
        if arguments is None and isinstance(error, SystemExit):  # after --help, or a wrong flag
            raise
        log.exception("the command crashed, which is a bug")
        return CRASHED


def _set_up_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal's encoding may lack a sentence's letters
    sys.stderr = sys.stderr or io.StringIO()  # None after `2>&-`
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # orbax also raises the errors that it logs


def _run(arguments: Namespace) -> int:
    if sys.stdout is None or sys.stdout.closed:
        raise StorageError("stdout is closed, so the result has nowhere to go")
    gc.set_threshold(GC_THRESHOLD)
    importlib.import_module("nli_jax.runtime.devices").keep_compilations()
    status = importlib.import_module(f"nli_jax.cli.{arguments.command.replace('-', '_')}").main(arguments)
    sys.stdout.flush()
    return status or 0
