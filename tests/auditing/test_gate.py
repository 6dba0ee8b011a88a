"""What `audit` lets through in CI, and the exit statuses of every command."""

import io
import json
import os
import shutil
import signal
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import nli_jax
from nli_jax.cli.main import main
from nli_jax.logic.syntax import MAX_WEIGHT
from tests.saved import answer, write_data, write_predictions
from tests.support import ROOT, FunctionScorer, certain

REPAIR = "repair --model a --train b --dev c --out d"
STORED = ROOT / "tests" / "stored"
BASELINES = [STORED / f"audit-v{version}.json" for version in (1, 2, 3, 4)]
"""Of `write_predictions(wrong=20, broken=18)`: accuracy is 90%, and R2's rate 10%."""


@pytest.fixture
def gate(cli, tmp_path):
    def gate(*flags, data=None, wrong=20, broken=18):
        saved = write_predictions(tmp_path / "saved.jsonl", wrong=wrong, broken=broken)
        return cli("audit", "--predictions", saved, "--data", data or write_data(tmp_path / "data.jsonl"), *flags)

    return gate


def test_thresholds_hold_at_their_exact_value(gate):
    assert [gate("--min-accuracy", floor).status for floor in (0, 0.9, 0.901, 90, "nan")] == [0, 0, 1, 2, 2]
    assert [gate("--fail-above", f"R2={rate}").status for rate in (0.1, 0.099, "nan", "")] == [0, 1, 2, 2]


def test_every_threshold_counts(gate):
    assert gate("--fail-above", "R2=0", "--fail-above", "R1=1").status == 1
    for twice in (("R2=0", "--fail-above", "r2=1"), ("R2=0,R2=1",)):
        assert " one value" in gate("--fail-above", *twice).error


def test_a_failed_gate_still_gives_its_results(gate, tmp_path):
    result = gate("--fail-above", "R2=1", "--out", tmp_path / "out", "--json", wrong=200)
    assert result.status == 1 and "FAILED: R2 was not tested" in result.err
    assert json.loads(result.out) == json.loads((tmp_path / "out" / "audit.json").read_text())
    assert "The gate failed" in (tmp_path / "out" / "report.html").read_text()


def test_a_floor_on_accuracy_needs_labels(gate, tmp_path):
    assert "needs labels" in gate("--min-accuracy", 0, data=write_data(tmp_path / "a.jsonl", None)).error


@pytest.mark.parametrize("baseline", BASELINES, ids=lambda path: path.name)
def test_a_baseline_fails_only_what_is_worse_beyond_chance(gate, baseline):
    def failed(**faults):
        result = gate("--baseline", baseline, **faults)
        lines = [line.split()[2] for line in result.err.splitlines() if "FAILED" in line]
        assert result.status == bool(lines)
        return lines

    assert failed() == failed(wrong=24, broken=21) == failed(wrong=1, broken=0) == []
    assert failed(wrong=45) == ["accuracy"]
    assert failed(broken=45) == ["R2's"]
    assert failed(wrong=200) == ["accuracy", "R2"]  # which no longer has cases


@pytest.mark.parametrize("baseline", BASELINES, ids=lambda path: path.name)
def test_a_baseline_of_something_else_is_refused(gate, baseline, tmp_path):
    (tmp_path / "a.rules").write_text("R2: true -> ent(X, X)")
    assert "it has 200 pairs" in gate("--baseline", baseline, "--limit", 100).error
    assert "label" in gate("--baseline", baseline, data=write_data(tmp_path / "a.jsonl", None)).error
    assert "its R2 " in gate("--baseline", baseline, "--rules", tmp_path / "a.rules").error
    assert "R2, R3, R4, R5 not held to the baseline" in gate("--baseline", baseline, "--rules", "R1").err
    relabelled = gate("--baseline", baseline, data=write_data(tmp_path / "a.jsonl", "neutral"))
    assert ("only their counts" if "v1" in baseline.name else "not those of this audit") in relabelled.err


def test_a_baseline_is_paired_so_that_it_sees_what_a_comparison_sees(gate):
    """12 more wrong answers of 200, and none mended. An old baseline cannot tell, and so does not pass."""
    fallen = [gate("--baseline", baseline, wrong=32) for baseline in BASELINES]
    assert [result.status for result in fallen] == [1, 1, 1, 1]
    assert ["too old for the paired test" in result.err for result in fallen] == [True, True, False, False]


def model_that(says):
    return FunctionScorer(lambda p, h: certain(says(p, h)))


def test_as_many_fixed_as_broken_is_no_regression():
    pairs = [(f"p{n}", f"h{n}", "neutral") for n in range(200)]
    first, second = (model_that(lambda p, h, n=n: "entailment" if int(p[1:]) % 8 == n else "neutral") for n in (0, 1))
    assert nli_jax.audit(second, pairs[::-1], baseline=nli_jax.audit(first, pairs)).passed


@pytest.mark.parametrize("premises", [199, 1])
def test_a_baseline_without_cases_or_with_one_pool_lets_no_new_fault_through(premises):
    pairs = [(f"p{n % premises}", f"h{n}") for n in range(199)]
    never, one_way = model_that(lambda *_: "neutral"), model_that(lambda p, h: "contradiction" if p > h else "neutral")
    baseline = nli_jax.audit(never, pairs, rules="R2")
    assert nli_jax.audit(never, pairs, rules="R2", baseline=baseline).passed
    (check,) = nli_jax.audit(one_way, pairs, rules="R2", baseline=baseline).checks
    assert not check.passed and "(199 of 199), against the baseline's 0 of 0" in check.finding


@pytest.mark.parametrize(("cases", "passed"), [(1, False), (99, False), (100, True)])
def test_a_threshold_of_one_percent_needs_a_hundred_cases(cases, passed):
    model, pairs = model_that(lambda *_: "contradiction"), [(f"p{n}", "h", "contradiction") for n in range(cases)]
    checks = nli_jax.audit(model, pairs, rules="R2", min_accuracy=0.99, fail_above={"R2": 0.01}).checks
    assert [check.passed for check in checks] == [passed, passed]


def test_the_order_of_the_rows_does_not_matter_to_a_baseline(gate, tmp_path):
    data = write_data(tmp_path / "a.jsonl")
    data.write_text("".join(data.read_text().splitlines(keepends=True)[::-1]))
    assert [gate("--baseline", BASELINES[2], data=data, wrong=wrong).status for wrong in (20, 30)] == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:50], "not JSON"),
        (lambda _: "[]", "not an audit.json"),
        (lambda _: "{}", "pairs: Field required"),
        (lambda text: text.replace('"rate": 0.1', '"rate": NaN'), "R2.rate: Input should be"),
        (lambda text: text.replace('"version": 2', '"version": 9'), "version 9"),
    ],
)
def test_a_damaged_baseline_is_refused(gate, tmp_path, change, message):
    (tmp_path / "audit.json").write_text(change(BASELINES[1].read_text()))
    assert message in gate("--baseline", tmp_path / "audit.json").error


def test_a_baseline_is_neither_skipped_nor_replaced(gate, tmp_path):
    assert gate("--baseline", "").status == 2
    baseline = shutil.copy(BASELINES[0], tmp_path / "audit.json")
    assert "is an input" in gate("--baseline", baseline, "--out", tmp_path, "--overwrite").error
    assert baseline.read_bytes() == BASELINES[0].read_bytes()


def test_unanswered_pairs_count_against_the_model_where_they_could_matter(cli, tmp_path, monkeypatch):
    def status(silent, *flags):
        scorer = FunctionScorer(lambda p, h: certain(answer(p, h, wrong=20)) * (not silent(p[0], int(p[1:]))))
        monkeypatch.setattr("nli_jax.jobs.inputs.load", lambda *_: scorer)
        return cli("audit", "--model", "served", "--data", write_data(tmp_path / "a.jsonl"), *flags).status

    def reverses(side, number):  # of 18 of the 180 contradictions, and of the 20 other pairs
        return side == "h" and number >= 162

    def given(side, number):
        return side == "p" and number < 60

    assert [status(reverses, "--fail-above", f"R2={rate}") for rate in (0.1, 0.099)] == [0, 1]
    assert [status(given, "--min-accuracy", floor) for floor in (0.6, 0.601)] == [0, 1]
    assert status(given, "--baseline", BASELINES[1]) == 1
    assert status(lambda *_: True, "--min-accuracy", 0) == status(lambda *_: True, "--fail-above", "R1=1") == 1


def test_a_nan_weight_is_an_error_in_every_result(cli, tmp_path):
    model = shutil.copytree(STORED / "export-v1", tmp_path / "model")
    for file in model.glob("*.safetensors"):
        arrays = {name: array.copy() for name, array in load_file(file).items()}
        for name in (name for name in arrays if name.endswith("bias")):
            arrays[name].flat[0] = np.nan
        save_file(arrays, file)
    for command in (("score",), ("audit", "--fail-above", "R1=0"), ("compare", "--model", model)):
        result = cli(*command, "--model", model, "--data", STORED / "answers-v1.jsonl")
        assert "not finite" in result.error and not result.out


def test_the_largest_weights_have_a_finite_sum(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("nli_jax.jobs.inputs.load", lambda *_: FunctionScorer(lambda *_: np.array([0.0, 0, 1])))
    command = ("score", "--model", "m", "--data", write_data(tmp_path / "a.jsonl", pairs=1), "--tnorm", "product")
    rules = "\n".join(f"r{n} [{MAX_WEIGHT}]: true -> ent(X, Y)" for n in range(100))
    assert cli(*command, "--rules", rules).rows[0]["loss"] == pytest.approx(100 * MAX_WEIGHT * 87.34, rel=1e-3)
    assert ":1:4: expected a weight" in cli(*command, "--rules", "r [1e39]: true -> ent(X, X)").error


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("audit --model a --model b", "--model specified multiple times"),
        ("audit --model a --data builtin:model-labelled --data=b", "--data specified multiple times"),
        ("audit --model a --min-accuracy 1 --min-accuracy 0", "--min-accuracy specified multiple times"),
        ("align evaluate --data a --data b", "--data specified multiple times"),
        ("audit --model a --label-map yes=entailment,yes=neutral", "--label-map should give yes one value"),
        ("run quickstart --limit 1 --limit 2", "--limit specified multiple times"),
        ("run quickstart --config.seed=3 --config.seed=4", "give --config.seed once"),
        (f"{REPAIR} --learning-rate 0", "--learning-rate should be greater than 0, not '0'"),
        (f"{REPAIR} --max-accuracy-drop 5", "--max-accuracy-drop should be less than or equal to 1"),
        (f"{REPAIR} --weight 1e39", "--weight should be less than"),
        ("attack --model a --out b --max-ratio nan", "--max-ratio should be greater than 0"),
        ("attack --model a --out b --strategy gradient", "--strategy should be 'beam' or 'random'"),
    ],
)
def test_flags_that_cannot_be_meant_are_refused(cli, command, message):
    assert message in cli(*command.split()).error


@pytest.mark.parametrize("error", [KeyError("a"), MemoryError(), SystemExit(1), BaseException("panic")])
def test_a_crash_is_not_a_failed_gate(cli, monkeypatch, error):
    def crash(*_, **__):
        raise error

    monkeypatch.setattr("nli_jax.explain", crash)
    result = cli("rules")
    assert result.status == 70 and "Traceback" in result.err


def test_closed_streams_are_not_a_failed_gate(monkeypatch):
    class Full(io.StringIO):
        def write(self, _):
            raise OSError("No space left on device")

    for stdout, stderr, status in ((None, io.StringIO(), 2), (Full(), Full(), 2), (io.StringIO(), None, 0)):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "stderr", stderr)
            assert main(["rules"]) == status


def test_sigterm_acts_like_ctrl_c_and_its_echo_does_not_stop_the_saving(cli, monkeypatch):
    def search(*_, **__):
        try:
            os.kill(os.getpid(), signal.SIGTERM)
        except KeyboardInterrupt:
            os.kill(os.getpid(), signal.SIGTERM)
            print("saved")
            raise

    monkeypatch.setattr("nli_jax.explain", search)
    earlier, result = signal.getsignal(signal.SIGTERM), cli("rules")
    assert (result.status, result.out, signal.getsignal(signal.SIGTERM)) == (143, "saved\n", earlier)
