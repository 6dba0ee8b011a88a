"""The entry point: picks the command, and turns faults into one line and an exit status."""

import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from nli_jax.cli.arguments import parse_arguments
from nli_jax.errors import NliJaxError

BAD_INPUT = 2
INTERRUPTED = 130
BROKEN_PIPE = 141
GC_THRESHOLD = 100_000
"""A search makes many small tuples. At Python's own threshold, collecting takes longer than building them."""


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"nli-jax: {'warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}"


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal's encoding may lack a sentence's letters
    arguments = parse_arguments(argv)
    log, handler = logging.getLogger("nli_jax"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # orbax also raises the errors that it logs
    gc.set_threshold(GC_THRESHOLD)
    try:
        importlib.import_module("nli_jax.runtime.devices").keep_compilations()
        status = importlib.import_module(f"nli_jax.cli.{arguments.command.replace('-', '_')}").main(arguments)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (NliJaxError, OSError) as error:
        print(f"nli-jax: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("nli-jax: interrupted", file=sys.stderr)
        return INTERRUPTED
