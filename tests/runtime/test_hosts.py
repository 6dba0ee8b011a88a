import json
import math
import socket
import time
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

    hosts = ("--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2, "--process-id")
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
        attacked = nli_jax.attack(model, "synthetic:test", **common)
    results = audit and [
        str(audit),
        [row["entailment"] for row in rows],
        [[*find.sentences] for find in attacked.finds],
    ]
    return sum(len(call.args[1]) for call in scoring.call_args_list), results


def test_two_processes_audit_score_and_attack_as_one_does():
    options = f"coordinator='127.0.0.1:{free_port()}', processes=2"
    program = f"from {__name__} import *; print(json.dumps(jobs(STORED / 'tiny-run', {options}, process_id=%d)))"
    with ThreadPoolExecutor() as pool:
        printed = pool.map(lambda number: python("-c", program % number), (0, 1))
    (first, two), (second, nothing) = (json.loads(output.splitlines()[-1]) for output in printed)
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
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: None)
    ours = jax.config.values["jax_compilation_cache_dir"]
    try:
        for folder, kept in ((ours, None), (str(tmp_path), str(tmp_path))):
            jax.config.update("jax_compilation_cache_dir", folder)
            hosts.connect("auto", None, None)
            assert jax.config.values["jax_compilation_cache_dir"] == kept
    finally:
        jax.config.update("jax_compilation_cache_dir", ours)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def gather_after_a_slow_start(port, process_id):
    hosts.connect(f"127.0.0.1:{port}", 2, process_id)
    if process_id == 0:
        time.sleep(40)  # longer than the 30 seconds that the others would wait to open their connections
    return hosts.gather([process_id])


@pytest.mark.long
def test_the_others_wait_for_a_first_host_that_is_slow_to_load_its_model():
    program = f"from {__name__} import *; print(gather_after_a_slow_start({free_port()}, %d))"
    with ThreadPoolExecutor() as pool:
        printed = pool.map(lambda number: python("-c", program % number), (0, 1))
    assert [output.splitlines()[-1] for output in printed] == ["[0, 1]", "[0, 1]"]


SLURM_STEP = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_PROCID": "1", "SLURM_NTASKS": "2"}
OPEN_MPI_JOB = {
    "OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1",
    "OMPI_COMM_WORLD_SIZE": "2",
    "OMPI_COMM_WORLD_RANK": "1",
}


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        (SLURM_STEP | {"SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": "0"}, "all"),
        (SLURM_STEP | {"SLURM_STEP_NUM_NODES": "1", "SLURM_LOCALID": "1"}, "1"),
        (SLURM_STEP | {"SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": "0", "JAX_LOCAL_DEVICE_IDS": "2,3"}, "2,3"),
        (OPEN_MPI_JOB | {"OMPI_COMM_WORLD_LOCAL_SIZE": "1", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}, "all"),
        (OPEN_MPI_JOB | {"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}, "1"),
    ],
)
def test_a_process_that_is_alone_on_its_host_takes_all_of_its_gpus(environment, gpus):
    """JAX reads the layout itself. Only its client is replaced, so that nothing is connected to."""
    program = (
        "from unittest.mock import patch; import jax; from nli_jax.runtime import hosts\n"
        "with patch('jax._src.distributed._jax'), patch.object(hosts, 'wait_for_all') as barrier:\n"
        "    hosts.connect('auto', None, None)\n"
        "print(jax.config.values['jax_cuda_visible_devices'], barrier.call_count)"
    )
    assert python("-c", program, **environment).split() == [gpus, "1"]


def test_auto_outside_a_cluster_says_what_to_pass(monkeypatch):
    def no_cluster(**_):
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", no_cluster)
    monkeypatch.setattr(hosts, "drop_compilations", lambda: None)
    with pytest.raises(nli_jax.InputError, match="HOST:PORT"):
        hosts.connect("auto", None, None)
