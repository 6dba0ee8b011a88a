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
import re
import shlex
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
from nli_jax.errors import InputError, NliJaxError, StorageError, is_out_of_memory
from nli_jax.settings.base import Settings, dotted
from nli_jax.settings.run import RunSettings
from nli_jax.settings.search import AttackSettings
from nli_jax.settings.shared import LabelReaderConfig, ModelSourceConfig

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


OVERRIDE = "--config."
TAKE_OVERRIDES = "run", "study"
_SETTING = re.compile(r'`([a-z_.]+)(?:=(?:"([^"`]*)"|([^`\s]+)))?`')
_SECTIONS: dict[str, type[Settings]] = {"data": LabelReaderConfig, "model": ModelSourceConfig, "search": AttackSettings}
"""A run shares code with other commands. These sections of its config hold the settings that those messages name."""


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


def as_flags(message: str, argv: Sequence[str]) -> str:
    """Replaces each backquoted setting by its flag. One that this command does not have stays as it is.

    >>> as_flags('pass `premise_column="the text"`, `overwrite=True` or `labels`, not `this`', ["audit"])
    "pass --premise-column 'the text', --overwrite or --model-labels, not `this`"
    >>> as_flags('pass `label_order="e,n,c"` or `search.weight`', ["run"])
    'pass --config.data.label_order=e,n,c or --config.search.weight'
    """
    if "`" not in message:
        return message
    chain, (*_, command), _ = app.parse_commands(list(argv))
    arguments = command.assemble_argument_collection() if command.default_command else ()
    flags = {
        (argument.keys or [argument.field_info.name])[-1]: argument.name
        for argument in arguments
        if argument.name[0] == "-"
    }
    keys = dotted(RunSettings().stored()) if chain and chain[0] in TAKE_OVERRIDES else {}

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or match[3]
        if name in flags:
            return flags[name] if value in (None, "True") else f"{flags[name]} {shlex.quote(value)}"
        in_sections = (f"{section}.{name}" for section, kind in _SECTIONS.items() if name in kind.model_fields)
        key = next((key for key in (name, *in_sections) if key in keys), None)
        return match[0] if key is None else OVERRIDE + key + (f"={shlex.quote(value)}" if value else "")

    return _SETTING.sub(flag, message)
