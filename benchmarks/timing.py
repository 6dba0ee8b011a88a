"""Times several implementations in turn, so that a change in the machine's speed affects all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timing:
    """The result and the times of one implementation."""

    result: Any
    first: float
    """The seconds of the first call, which includes compilation."""
    seconds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        spread = f"{min(self.seconds):.3g} to {max(self.seconds):.3g}"
        return f"{self.median:.3g} s ({spread}; compiling {max(self.first - self.median, 0):.1f} s)"


Implementations = dict[str, Callable[[], Any]]


def time_in_turn(implementations: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, Timing]:
    """Prints and returns each implementation's times. An implementation must return only when its work is done."""
    timings = {name: Timing(*_timed(run), []) for name, run in implementations.items()}
    for _ in range(repeats):
        for name, run in implementations.items():
            timings[name].seconds.append(_timed(run)[1])
    for name, timing in timings.items():
        print(f"  {name}: {timing}")
    return timings


def _timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start
