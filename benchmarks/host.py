"""The host's side of a search: the most that any accelerator could give, and how long this device waits."""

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
from benchmarks.timing import race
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
        (timing,) = race({f"{draws:,} draws": lambda: counts.append(search()[0])}, repeats).values()
    return sum(counts[1:]) / sum(timing.seconds)


@contextmanager
def _free_device() -> Iterator[None]:
    """Chunks are cut as for an accelerator, and answered at once with random numbers. Half the edits are fluent."""
    rng = np.random.default_rng(0)

    def map_rows(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
        def answers(params: Any, batch: dict[str, np.ndarray]) -> np.ndarray:
            rows = next(iter(batch.values())).shape[:2]
            return 1 + rng.random((*rows, 2)) if "ids" in batch else rng.random((*rows, 2, 3), np.float32)

        return answers

    with (
        patch.object(devices, "map_rows", cache(map_rows)),
        patch.object(word_table, "_tables"),
        patch.object(jax, "default_backend", lambda: "gpu"),
    ):
        yield


def waiting(work: Callable[[], Any]) -> float:
    """The share of the work's time in which no chunk is with the device."""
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
