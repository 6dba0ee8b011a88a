import json
from types import SimpleNamespace

import numpy as np
import pytest

import nli_jax
from nli_jax.scoring.served import pace
from nli_jax.scoring.served.client import Client
from nli_jax.text.labels import LABELS
from tests.mock_servers import MockServer
from tests.support import arbitrary

KEY = "sk-made/up+0123456789"
PAIRS = [(f"A dog runs {n} miles.", f"An animal moves {n} times.") for n in range(7)]
EXPECTED = np.array([arbitrary(*pair) for pair in PAIRS])


@pytest.fixture
def clock(monkeypatch):
    """A wait takes no time, and moves this clock on."""
    clock, sleep = SimpleNamespace(now=0.0, waits=[]), Client._sleep

    def skip(client, seconds):
        sleep(client, 0)
        clock.now += seconds
        clock.waits.append(seconds)

    monkeypatch.setattr(Client, "_sleep", skip)
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def serve(monkeypatch, clock):
    monkeypatch.setenv("NLI_JAX_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    servers = []
    yield lambda respond: servers.append(MockServer(respond)) or servers[-1]
    for server in servers:
        server.stop()


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "pairs.jsonl"
    path.write_text("".join(json.dumps({"premise": p, "hypothesis": h}) + "\n" for p, h in PAIRS))
    return path


def judge_at(server, **options):
    return nli_jax.load(server.url, api="openai", **options)


def in_order(model, pairs=PAIRS):
    return model(pairs)[:, [model.labels.index(label) for label in LABELS]]
