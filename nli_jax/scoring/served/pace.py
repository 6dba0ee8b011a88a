"""An adaptive rate limiter. Few servers state their rate limit, and the libraries of limiters need to be told it."""

import threading
import time
from collections.abc import Callable

FIRST_GAP, LONGEST_GAP = 0.1, 10.0
"""The first and the longest interval between the starts of two requests, in seconds."""
_WIDER, _NARROWER = 1.5, 0.96
"""The interval's factors after a refusal and after a success. At a steady rate, about one request in ten is refused."""
_IN_A_ROW = 3
"""More refusals in a row than this mean an outage or an exhausted quota, so they do not widen the interval."""


class Pace:
    """Spaces the requests of all a client's threads. No request waits until one has been refused for its rate."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._gap = self._next = self._last_passed = 0.0
        self._refusals = 0

    def wait(self) -> float:
        """Reserves the next time slot, and returns the seconds until it."""
        with self._lock:
            now = time.monotonic()
            turn = max(now, self._next)
            self._next = turn + self._gap
            return turn - now

    def passed(self) -> None:
        with self._lock:
            self._gap, self._refusals, self._last_passed = self._gap * _NARROWER, 0, time.monotonic()

    def refused(self, for_rate: bool, wait: float) -> None:
        """Records a refusal. `wait` is the number of seconds that the server asked for."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + wait)
            self._refusals += for_rate
            if for_rate and self._refusals <= _IN_A_ROW:
                self._gap = min(max(self._gap * _WIDER, FIRST_GAP), LONGEST_GAP)

    def stopwatch(self) -> Callable[[], float]:
        """Returns a function that gives the seconds since the last success, counting from now at the earliest."""
        began = time.monotonic()
        return lambda: time.monotonic() - max(began, self._last_passed)
