import json
import math
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import jax
import numpy as np
import pytest

import nli_jax
from nli_jax.runtime import hosts
from nli_jax.scoring.local import ModelScorer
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


def jobs(model, **hosts):
    """How many pairs this process scored, and the results."""
    common = {"limit": 12, **hosts}
    with patch.object(ModelScorer, "_run_here", autospec=True, side_effect=ModelScorer._run_here) as scoring:
        audit, rows = (job(model, "synthetic:test", **common) for job in (nli_jax.audit, nli_jax.score))
        common |= {"budget": 200, "parser": "none", "max_ratio": math.inf, "min_confidence": 0}
        found = nli_jax.attack(model, "synthetic:test", **common)
    results = audit and [str(audit), [row["entailment"] for row in rows], [[*find.sentences] for find in found.finds]]
    return sum(len(call.args[1]) for call in scoring.call_args_list), results


@pytest.mark.long
def test_two_processes_audit_score_and_attack_as_one_does():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        options = f"coordinator='127.0.0.1:{free.getsockname()[1]}', processes=2"
    program = f"from {__name__} import *; print(json.dumps(jobs(STORED / 'tiny-run', {options}, process_id=%d)))"
    with ThreadPoolExecutor() as pool:
        printed = pool.map(lambda number: python("-c", program % number), (0, 1))
    (first, two), (second, nothing) = (json.loads(each.splitlines()[-1]) for each in printed)
    whole, one = jobs(STORED / "tiny-run")
    assert (one[0], one[2], nothing) == (two[0], two[2], None) and one[2]
    assert one[1] == pytest.approx(two[1], abs=1e-5)
    assert first + second == whole and second > 0.4 * whole


@pytest.mark.parametrize(
    ("host", "address", "is_kept"),
    [("localhost", "127.0.0.1", True), ("node0", "127.0.1.1", False), ("gateway", None, False)],
)
def test_the_coordinator_listens_where_others_can_reach_it(host, address, is_kept, monkeypatch):
    def resolved(name, port):
        if not address:
            raise OSError("cannot assign requested address")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port))]

    monkeypatch.setattr(socket, "getaddrinfo", resolved)
    assert hosts.bind_address(f"{host}:1234") == (f"{host}:1234" if is_kept else None)


def test_several_hosts_do_without_our_cache_of_compilations_but_keep_the_users(monkeypatch, tmp_path):
    monkeypatch.setattr(jax.distributed, "initialize", lambda: None)
    ours = jax.config.values["jax_compilation_cache_dir"]
    try:
        for folder, kept in ((ours, None), (str(tmp_path), str(tmp_path))):
            jax.config.update("jax_compilation_cache_dir", folder)
            hosts.connect("auto", None, None)
            assert jax.config.values["jax_compilation_cache_dir"] == kept
    finally:
        jax.config.update("jax_compilation_cache_dir", ours)
