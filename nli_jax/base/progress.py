"""Progress bars on stderr."""

import logging
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress_bar(description: str, total: int | None, unit: str, initial: int = 0) -> tqdm:
    """Makes a bar that appears after a second, if the logger `nli_jax` is at INFO, as the command sets it.

    In a log file it is redrawn rarely, so that the file stays short.
    """
    terminal = sys.stderr.isatty()
    interval = 0.2 if terminal else 30.0
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        delay=1.0,
        mininterval=interval,
        maxinterval=2 * interval,
        leave=not terminal,
        disable=not logging.getLogger("nli_jax").isEnabledFor(logging.INFO),
    )


def counted(items: Iterable[T], description: str, unit: str) -> Iterator[T]:
    """Yields the items, and counts them on a progress bar."""
    with progress_bar(description, None, unit) as bar:
        for item in items:
            yield item
            bar.update()
