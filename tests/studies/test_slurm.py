"""Slurm is replaced by mock commands. The real job script runs when `sacct` is asked about it."""

import os

import pytest

from nli_jax import InputError
from nli_jax.settings.studies import StudySettings
from nli_jax.studies import cluster
from nli_jax.studies.cluster import Cluster, Task

COMMANDS = {
    "sbatch": """
        if grep -q partition=nosuch "$1"; then echo "sbatch: error: invalid partition specified" >&2; exit 1; fi
        cp "$1" script; echo "Submitted batch job 7"
    """,
    "srun": 'shift 5; exec "$@"',
    "scontrol": 'echo "$@" >> requests',
    "scancel": "echo cancel >> requests",
    "sacct": """
        state=$(head -n 1 states); tail -n +2 states > later; mv later states
        if [ "$state" = RUNNING ]; then SLURM_JOB_ID=7 bash script >&2; fi
        printf 'JobID|State|NodeList\\n7|%s|node\\n' "${state:-FAILED}"
    """,
}


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Runs `work` as a job that goes through the given states."""
    for name, script in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cluster._Job, "watcher", type(cluster._Job.watcher)(delay_s=0))
    monkeypatch.setattr(cluster._Job, "_results_timeout_s", 0)

    def run(options, work, states=()):
        (tmp_path / "states").write_text("".join(f"{state}\n" for state in states))
        Cluster(tmp_path / "jobs", StudySettings(slurm=options).slurm, ()).finish({"job": Task(work, [])})

    return run


def test_a_job_survives_suspension_and_preemption_with_a_time_in_hours_and_a_setup_command(submit, tmp_path):
    def work():
        import signal

        if not (tmp_path / "requests").exists():
            os.kill(os.getpid(), signal.SIGUSR2)
        (tmp_path / "result").write_text(os.environ["GREETING"])

    states = ["CONFIGURING", "SUSPENDED", "RUNNING", "REQUEUED", "RUNNING"]
    submit("time=12:00:00,setup=export GREETING=hello,exclusive=true", work, states)
    assert (tmp_path / "result").read_text() == "hello"
    assert (tmp_path / "requests").read_text() == "requeue 7\n"
    assert {"#SBATCH --time=720", "#SBATCH --exclusive"} <= set((tmp_path / "script").read_text().splitlines())


@pytest.mark.parametrize(
    ("options", "states", "message"),
    [
        ("partition=nosuch", [], "sbatch refused the job: sbatch: error: invalid partition"),
        ("time=noon", [], "time must be in minutes"),
        ("nodes=2", [], "each run of a study is one process"),
        ("colour=red", [], "Unavailable parameter.*colour"),
        ("partition=gpu", ["CANCELLED by 1000"], "its job failed"),
    ],
)
def test_a_wrong_option_or_a_lost_job_is_an_input_error(submit, options, states, message):
    with pytest.raises(InputError, match=message):
        submit(options, print, states)
