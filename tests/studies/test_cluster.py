import pytest

from nli_jax import InputError
from nli_jax.studies import runner
from nli_jax.studies.cluster import Cluster, Task
from nli_jax.studies.workspace import Workspace


def test_jobs_wait_for_what_they_need_get_a_device_each_and_go_on_after_preemption(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-8f6b,7")

    def note(name):
        def work():
            import os
            import signal

            with (tmp_path / "order").open("a") as file:
                print(name, os.environ["CUDA_VISIBLE_DEVICES"], file=file)
            if name == "start" and not (tmp_path / "preempted").exists():
                (tmp_path / "preempted").touch()
                os.kill(os.getpid(), signal.SIGUSR2)

        return work

    tasks = {name: Task(note(name), ["start"]) for name in "ab"} | {"start": Task(note("start"), [])}
    Cluster(tmp_path / "jobs", None, ["0", "1"]).finish(tasks)
    lines = (tmp_path / "order").read_text().splitlines()
    assert (lines[:2], sorted(lines[2:])) == (["start 4"] * 2, ["a GPU-8f6b", "b 4"])


def test_a_jobs_fault_is_reported_and_what_needs_it_is_not_started(tmp_path):
    def fail():
        raise InputError("no such file")

    with pytest.raises(InputError, match="first: no such file"):
        Cluster(tmp_path, None, ["cpu"]).finish(
            {"first": Task(fail, []), "then": Task((tmp_path / "ran").touch, ["first"])}
        )
    assert not (tmp_path / "ran").exists()


def test_a_studys_tasks_need_the_runs_that_they_start_from_or_measure_on(tmp_path):
    tasks = runner._tasks(runner.load_study("transfer", "synthetic"), Workspace(tmp_path, {}), [7])
    assert tasks["synthetic-esim-paper, seed 7"].needs == ["synthetic-esim, seed 7", "synthetic-lm, seed 7"]
    assert tasks["synthetic-esim, seed 7"].needs == []
    assert "synthetic-cbilstm, seed 7" in tasks["the measures of row 1, seed 7"].needs


@pytest.mark.parametrize("visible", ["4,5", ""])
def test_a_gpu_that_is_not_visible_is_refused(visible, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(InputError, match="there is no GPU 4"):
        Cluster(tmp_path, None, ["4"])
