import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import nli_jax
from tests.small_config import SMALL_CONFIG, STORED, flags, short_pairs
from tests.support import python, read_json_lines


def test_two_processes_on_loopback_train_as_one_does(cli, tmp_path):
    origin = STORED / "run-v1"
    settings = (*short_pairs(tmp_path), f"init_from={origin}", "lm.epochs=0", "train.epochs=0", "log_every=1")
    settings += ("data.limit=24", "regularise.epochs=6", "regularise.optimizer=sgd", "regularise.learning_rate=0.05")
    settings += ("search.weight=1", "search.sets=4", "search.parser=none", "in_batch.weight=0.5")
    settings += ("search.aggregate=mean",)
    command = ("run", SMALL_CONFIG, "--json", *flags(*settings))
    assert cli(*command, "--workdir", tmp_path / "one").status == 0

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        hosts = ("--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--processes", 2, "--process-id")
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(
            lambda n: python("-m", "nli_jax", *command, "--workdir", tmp_path / "two", *hosts, n), (0, 1)
        )
    assert "audit" in first and "audit" not in second

    start, one, two = (nli_jax.load(folder).params["params"] for folder in (origin, tmp_path / "one", tmp_path / "two"))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), one, two)
    assert np.abs(one["classify"]["kernel"] - start["classify"]["kernel"]).max() > 1e-3
    worst = [
        [row["searched_inconsistency"] for row in read_json_lines(tmp_path / n / "metrics.jsonl")]
        for n in ("one", "two")
    ]
    assert worst[0] == pytest.approx(worst[1], abs=1e-4)
    assert len(worst[0]) == 6 and min(worst[0]) > 0
