"""Finding a server's rate by trial. Few servers state theirs, and the libraries of limiters need to be told it."""

import threading
import time
from collections.abc import Callable

FIRST_GAP, LONGEST_GAP = 0.1, 10.0
"""In seconds, between the starts of two requests."""
_WIDER, _NARROWER = 1.5, 0.96
"""At a steady rate, about one request in ten is then refused."""
_IN_A_ROW = 3
"""More refusals than this mean a closed window or an outage, and say nothing of the rate."""


class Pace:
    """All of a client's threads share one. Until a request is refused for its rate, none waits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._gap = self._next = self._last_passed = 0.0
        self._refusals = 0

    def wait(self) -> float:
        """Takes the next turn, and gives the seconds until it."""
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next)
            self._next = turn + self._gap
            return turn - now

    def passed(self) -> None:
        with self._lock:
            self._gap, self._refusals, self._last_passed = self._gap * _NARROWER, 0, time.monotonic()

    def refused(self, for_rate: bool, wait: float) -> None:
        """`wait` is what the server asked for."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + wait)
            self._refusals += for_rate
            if for_rate and self._refusals <= _IN_A_ROW:
                self._gap = min(max(self._gap * _WIDER, FIRST_GAP), LONGEST_GAP)

    def stopwatch(self) -> Callable[[], float]:
        """It tells for how many seconds nothing has got through, from now on."""
        began = time.monotonic()
        return lambda: time.monotonic() - max(began, self._last_passed)
