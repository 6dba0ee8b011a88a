"""Times the host's side of a search, which limits any accelerator, and measures how long this device is idle."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import jax
import numpy as np

from benchmarks import workload
from benchmarks.timing import time_in_turn
from nli_jax.data.pairs import Pair
from nli_jax.runtime import devices
from nli_jax.scoring import word_table

DRAWS = 512, 4096


def host(pairs: Sequence[Pair], repeats: int) -> None:
    """Algorithm 2 with DAM and R1 to R5, from new seeds to winners, where the networks cost nothing."""
    for draws in DRAWS:
        print(f"  {ceiling(pairs, draws, repeats):,.0f} distinct sets a second, at {draws:,} draws a seed")


def ceiling(pairs: Sequence[Pair], draws: int, repeats: int) -> float:
    with _free_device():
        search, counts = workload.our_search(pairs, workload.networks(pairs), draws, fresh=True), []
        (timing,) = time_in_turn({f"{draws:,} draws": lambda: counts.append(search()[0])}, repeats).values()
    return sum(counts[1:]) / sum(timing.seconds)


@contextmanager
def _free_device() -> Iterator[None]:
    """Replaces the device by one that returns random numbers at once. Chunks are sized as for an accelerator."""
    rng = np.random.default_rng(0)

    def map_rows(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
        def random_outputs(params: Any, batch: dict[str, np.ndarray]) -> np.ndarray:
            rows = next(iter(batch.values())).shape[:2]
            return 1 + rng.random((*rows, 2)) if "ids" in batch else rng.random((*rows, 2, 3), np.float32)

        return random_outputs

    with (
        patch.object(devices, "map_rows", cache(map_rows)),
        patch.object(word_table, "_compile_tables"),
        patch.object(jax, "default_backend", lambda: "gpu"),
    ):
        yield


def waiting(work: Callable[[], Any]) -> float:
    """Returns the share of the work's time in which the device has nothing to compute."""
    spans, map_rows, turn = list[tuple[float, float]](), devices.map_rows, threading.Lock()

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start, result = time.perf_counter(), jax.block_until_ready(map_rows(function)(*arguments))
            with turn:
                spans.append((start, time.perf_counter()))
            return result

        return call

    with patch.object(devices, "map_rows", cache(timed)):
        began = reached = time.perf_counter()
        work()
        busy, whole = 0.0, time.perf_counter() - began
    for start, end in sorted(spans):
        busy, reached = busy + max(end - max(start, reached), 0), max(reached, end)
    return 1 - busy / whole
