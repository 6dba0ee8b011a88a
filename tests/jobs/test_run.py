import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nli_jax
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.training.config import load_config
from tests.small_config import SMALL_CONFIG, STORED, flags, short_pairs
from tests.support import ROOT, TINY_CONFIG, python, read_json_lines
from tests.test_docs import blocks, commands

KILLED_IN_THE_FIRST_PHASE = """
import os, signal, sys
from nli_jax.checkpoints.metrics import MetricsLog
from nli_jax.cli.main import main

def write_and_die(log, phase, step, values, write=MetricsLog.write):
    write(log, phase, step, values)
    if step == 4:
        os.kill(os.getpid(), signal.SIGKILL)

MetricsLog.write = write_and_die
main(sys.argv[1:])
"""

AS_FOR_USERS = {"XLA_FLAGS": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}


def metrics(folder):
    return [
        {name: row[name] for name in row if "second" not in name} for row in read_json_lines(folder / "metrics.jsonl")
    ]


def violations(audit):
    return sum(audit["rules"][name]["violations"] for name in ("R2", "R3", "R4"))


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    return short_pairs(tmp_path_factory.mktemp("short"))


@pytest.fixture
def fine_tune(cli, tiny_run, short, tmp_path):
    """Runs a further `regularise` phase from the tiny run's model before it was regularised."""
    start = shutil.copytree(tiny_run, tmp_path / "start", ignore=shutil.ignore_patterns("regularise", "results.json"))
    RunFolder(start).write_manifest("")
    common = (*short, f"init_from={start}", "train.epochs=0", "lm.epochs=0", "attack.seeds=0", "rules=R2,R3,R4")
    common += ("tnorm=product",)  # the tiny model is saturated, and there only this one has a gradient to learn from
    return lambda name, *overrides: cli(
        "run", TINY_CONFIG, "--workdir", tmp_path / name, "--json", *flags(*common, *overrides)
    )


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    """In a process of its own, compiled as users get it, which is also the quicker for so many steps."""
    folder = tmp_path_factory.mktemp("outside") / "runs" / "quickstart"
    assert "R5 rate" in python("-m", "nli_jax", "run", "quickstart", "--workdir", folder, **AS_FOR_USERS)
    return folder


def test_the_manuals_own_training_loop_runs_outside_the_package_and_lowers_violations(quickstart):
    (program,), outside = blocks(ROOT / "docs" / "own-loop.md", "python"), quickstart.parents[1]
    (outside / "loop.py").write_text(f"import os\nos.chdir({str(outside)!r})\n{program}")
    assert "step 300: loss" in python(outside / "loop.py", **AS_FOR_USERS)
    before, after = (
        nli_jax.audit(folder, "synthetic:test", rules="R2,R3,R4").to_dict()
        for folder in (quickstart / "checkpoints" / "train", outside / "runs" / "own-loop")
    )
    assert violations(after) < violations(before) / 2 and after["accuracy"] > 0.9


def test_the_readmes_ablation_scoring_and_export_follow_on_from_its_quickstart(quickstart, cli, capsys, monkeypatch):
    monkeypatch.chdir(quickstart.parents[1])
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    ablation, scoring, _ = blocks(ROOT / "README.md", "python")

    Path("ablation.py").write_text(ablation)
    assert "| R2,R3,R4 |" in cli("study", "ablation.py", "--rows", "R2,R3,R4", "--rows", "λ = 0").out
    study = json.loads(Path("runs/ablation/ablation/results.json").read_text())
    with_rules, control = (row["figures"] for row in study["rows"])
    assert with_rules["R2"] < control["R2"] / 2 and with_rules["accuracy"] > 0.9

    exec(scoring, namespace := {})
    assert capsys.readouterr().out.startswith("(4000,) The least consistent set is")
    worst = namespace["losses"].argmax()
    (row,) = nli_jax.score(quickstart, [namespace["sets"][worst]], rules="R2,R3,R4")
    assert namespace["losses"][worst] == pytest.approx(row["loss"], abs=1e-4)

    (export,) = (line for line in commands(ROOT / "README.md") if line.startswith("nli-jax export"))
    assert cli(*export.split()[1:]).status == 0
    pairs = namespace["sets"][:5]
    assert nli_jax.score("runs/exported", pairs) == nli_jax.score(quickstart, pairs)


def test_the_quickstart_lowers_violations_and_its_folder_holds_its_record_and_final_model(quickstart):
    folder = quickstart
    config, versions, results = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("config", "versions", "results")
    )
    assert (config["model"]["size"], config["tnorm"], versions["jax"]) == (64, "product", jax.__version__)
    before, after = results["audit"]["before"], results["audit"]["after"]
    assert min(before["accuracy"], after["accuracy"]) > 0.95
    assert violations(after) < min(violations(before), violations(results["audit"]["control"])) / 2
    broken = {when: attack["seeds_broken"] for when, attack in results["attack"].items()}
    assert broken["after"] < 0.6 * min(broken["before"], broken["control"])
    again = nli_jax.audit(nli_jax.load(folder), "synthetic:test", rules="R2,R3,R4")
    assert (again.accuracy, violations(again.to_dict())) == (after["accuracy"], violations(after))
    assert again.rules["R2"].mean_loss == pytest.approx(after["rules"]["R2"]["mean_loss"], abs=1e-5)

    board = EventAccumulator(str(folder / "tensorboard")).Reload()
    logged = [(row["step"], pytest.approx(row["loss"])) for row in metrics(folder) if row["phase"] == "regularise"]
    assert [(event.step, event.value) for event in board.Scalars("regularise/loss")] == logged


def test_each_way_to_teach_the_rules_beats_the_control_at_equal_steps(fine_tune):
    def after(name, *overrides):
        result = fine_tune(name, "regularise.epochs=10", *overrides)
        assert "collapsed" not in result.err
        return violations(result.rows[0]["audit"]["after"])

    control = after("control", "search.weight=0", "in_batch.weight=0")
    assert after("in_batch", "search.weight=0") < control / 2
    assert after("teach", "search.weight=0", "in_batch.method=teach", "in_batch.weight=1e-9") < control / 2
    assert after("swap", "search.weight=0", "in_batch.weight=0", "swap=0.5") < control / 2
    assert after("search", "in_batch.weight=0", "search.weight=0.5", "search.aggregate=mean") < control / 2


def test_the_control_is_the_run_with_no_rules_and_not_the_folders_model(fine_tune, tmp_path):
    both = fine_tune("both", "search.weight=0", "control=no_rules").rows[0]["audit"]
    alone = fine_tune("alone", "search.weight=0", "in_batch.weight=0").rows[0]["audit"]
    assert list(both) == ["before", "control", "after"]
    assert both["control"] == alone["after"] != both["after"]
    assert violations(both["control"]) > 0
    stored = json.loads((tmp_path / "both" / "run.json").read_text())["final"]
    assert "regularise" in stored
    assert "control" not in stored


def test_a_symmetric_head_breaks_no_rule_of_two_variables_and_is_stored(cli, fine_tune, tmp_path):
    settings = "search.weight=0", "in_batch.weight=0", "model.head=symmetric"
    after = fine_tune("run", *settings).rows[0]["audit"]["after"]
    assert violations(after) == 0 < min(after["rules"][name]["body"] for name in ("R2", "R3", "R4"))
    assert cli("export", "--model", tmp_path / "run", "--out", tmp_path / "export").status == 0
    assert violations(nli_jax.audit(nli_jax.load(tmp_path / "export"), "synthetic:dev").to_dict()) == 0
    refused = "--config.model.architecture=cbilstm", "--config.model.head=symmetric", "--workdir", tmp_path / "no"
    assert "cbilstm has no symmetric head" in cli("run", TINY_CONFIG, *refused).error


def test_regularising_from_scratch_on_seeds_from_the_language_model(cli, short, tmp_path):
    settings = (*short, f"lm_from={STORED / 'run-v1'}", "lm.epochs=0", "train.epochs=0", "regularise.epochs=1")
    settings += ("search.seeds_from=lm", "search.parser=none", "search.max_ratio=inf")
    (results,) = cli("run", SMALL_CONFIG, "--workdir", tmp_path, "--json", *flags(*settings)).rows
    assert list(results["audit"]) == ["after"]
    untaught = flags(*settings, "anchor=True")
    assert "needs a trained model" in cli("run", SMALL_CONFIG, "--workdir", tmp_path / "no", *untaught).error
    assert metrics(tmp_path)[-1]["searched_inconsistency"] > 0


def test_a_killed_and_resumed_run_equals_an_unbroken_one(cli, short, tmp_path, monkeypatch):
    """Each stop comes a step after a checkpoint, in the middle of an epoch."""
    settings = (
        *short,
        "log_every=1",
        "checkpoint_every=3",
        "attack.seeds=4",
        "in_batch.weight=1",
        "search.parser=none",
    )
    settings += ("data.limit=128", "lm.epochs=2", "regularise.epochs=3")
    command = ("run", SMALL_CONFIG, *flags(*settings), "--workdir")
    unbroken, resumed = tmp_path / "unbroken", tmp_path / "resumed"
    assert cli(*command, unbroken).status == 0

    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_FIRST_PHASE, *command, resumed], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert (metrics(resumed)[-1]["step"], RunFolder(resumed).store("lm").latest_step()) == (4, 3)
    write = MetricsLog.write

    def write_and_stop(log, phase, step, values):
        write(log, phase, step, values)
        if (phase, step) == ("regularise", 4):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(MetricsLog, "write", write_and_stop)
        assert cli(*command, resumed).status == 130
    assert cli(*command, resumed).status == 0

    models = [nli_jax.load(folder) for folder in (resumed, unbroken)]
    jax.tree.map(np.testing.assert_array_equal, *((model.params, model.lm.params) for model in models))
    assert metrics(resumed) == metrics(unbroken)
    assert metrics(resumed)[-1]["searched_inconsistency"] > 0
    for name in ("run.json", "results.json", "violations.jsonl", "adversarial_examples.jsonl"):
        assert (resumed / name).read_text() == (unbroken / name).read_text() != ""


def test_a_finished_run_prints_its_table_again_without_training(cli, tiny_run):
    before = (tiny_run / "metrics.jsonl").read_text()
    result = cli("run", TINY_CONFIG, "--workdir", tiny_run)
    assert result.status == 0
    assert all(text in result.out for text in ("synthetic:dev", "before", "after", "R5 rate", "inconsistency"))
    assert (tiny_run / "metrics.jsonl").read_text() == before


def test_a_folder_is_never_taken_from_its_owner(cli, tiny_run, tmp_path):
    assert (
        "tnorm was 'godel' and is now 'product'"
        in cli("run", TINY_CONFIG, "--workdir", tiny_run, "--config.tnorm=product").error
    )
    with filelock.FileLock(tiny_run / ".lock"):
        assert "another run is using" in cli("run", TINY_CONFIG, "--workdir", tiny_run).error
    (tmp_path / "thesis.tex").write_text("mine")
    assert "not a run folder" in cli("run", TINY_CONFIG, "--workdir", tmp_path).error
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_run_on_a_users_files_with_vectors_notices_changed_data_and_functions(cli, tmp_path):
    (tmp_path / "vectors.txt").write_text("dog 1 0\ncat 0 1\nruns 1 1\n")
    (tmp_path / "pairs.csv").write_text(
        "premise,hypothesis,label\ndog runs,cat runs,neutral\ndog,dog,entailment\ncat,dog,\n"
    )
    files = (f"root={tmp_path}", "train=pairs.csv", "dev=pairs.csv", "vectors=vectors.txt")
    command = ("run", SMALL_CONFIG, "--workdir", tmp_path / "run", *flags("lm.epochs=0", *(f"data.{f}" for f in files)))
    (tmp_path / "mine.py").write_text("shout = str.upper")
    command += (*flags(f"transforms={tmp_path / 'mine.py'}", "rules=ent(P, H) -> ent(P, shout(H))"),)
    assert "1 pairs have no label" in cli(*command).err
    (tmp_path / "vectors.txt").unlink()
    assert nli_jax.load(tmp_path / "run").params["frozen"]["embeddings"].shape == (104, 2)
    (tmp_path / "pairs.csv").write_text("premise,hypothesis,label\ndog,cat,neutral\n")
    assert "the training pairs have changed" in cli(*command).error
    (tmp_path / "mine.py").write_text("shout = str.title")
    assert "transforms_sha256 was" in cli(*command).error


def test_nan_stops_the_run_and_is_never_saved(cli, tmp_path):
    result = cli("run", SMALL_CONFIG, "--workdir", tmp_path, *flags("lm.epochs=0", "train.learning_rate=1e30"))
    assert "training stopped at step 2 of the train phase: the loss is nan" in result.error
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(nli_jax.load(tmp_path).params))


def test_collapse_to_one_label_is_warned_of(fine_tune, tmp_path):
    (tmp_path / "all.rules").write_text("true -> neu(X, Y)")
    result = fine_tune("run", "search.weight=0", "in_batch.weight=100", f"in_batch.rules={tmp_path / 'all.rules'}")
    assert "predictions have collapsed" in result.err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.wieght=1", "no setting `search.wieght`; did you mean --config.search.weight?"),
        ("search=1", "is a section"),
        ("train.batch_size=1.5", "--config.train.batch_size should be a valid integer"),
        ("train.batch_size=0", "should be greater than 0"),
        ("search.weight=nan", "should be a finite number"),
        ("tnorm=min", "there is no t-norm 'min'; use godel, product, lukasiewicz, or"),
        ("search.every=7", "must be a multiple of --config.search.every"),
        ("search.edits=swap", "the kinds of edit are"),
        ("in_batch.rules=R5", "two variables at most"),
        ("lm.epochs=0", "the search needs a language model"),
        ("init_from=nowhere", "nowhere does not exist"),
        ("data.train=absent.csv", "No such file"),
        ("seed", "--config.seed=VALUE"),
    ],
)
def test_a_bad_setting_is_refused_before_training(cli, tmp_path, override, message):
    settings = flags("regularise.epochs=1", "in_batch.weight=1", override)
    assert message in cli("run", SMALL_CONFIG, "--workdir", tmp_path, *settings).error
    assert not (tmp_path / "metrics.jsonl").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def get_config():\n    return {'modle': {'size': 3}}", "no setting `modle`; did you mean `model`?"),
        ("def get_config():\n    return 1 / 0", "mine.py:2: division by zero"),
        ("\n\ndef get_config(:", "mine.py:3: "),
        ("", "must define get_config()"),
    ],
)
def test_a_bad_config_file(cli, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    assert message in cli("run", tmp_path / "mine.py", "--workdir", tmp_path / "run").error


@pytest.mark.parametrize("name", [path.stem for path in sorted((ROOT / "experiments").glob("[!_]*.py"))])
def test_every_shipped_config_loads_by_name(name):
    assert load_config(name).data.train
