"""A rule ablation from one short file: its control, its columns, and the checks before its first run."""

import jax
import pytest

import nli_jax
from nli_jax import InputError
from nli_jax.studies import table
from nli_jax.studies.spec import Violations, grid
from nli_jax.studies.study import with_rule_columns
from nli_jax.studies.workspace import Workspace
from tests.small_config import STORED, short_pairs

CONFIG = {
    **{"init_from": str(STORED / "run-v1"), "lm.epochs": 0, "train.epochs": 0, "search.weight": 0},
    **{"data.root": "data", "data.train": "train.jsonl", "data.dev": "dev.jsonl", "data.limit": 64},
    **{"regularise.steps": 3, "regularise.learning_rate": 0.02},
}


@pytest.fixture
def run_grid(tmp_path, monkeypatch):
    """Writes a study's file and runs it, in a folder that has data and a rule file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    (tmp_path / "data").mkdir()
    short_pairs(tmp_path / "data")
    (tmp_path / "mine.rules").write_text("mine: neu(X, Y) -> neu(Y, X)")

    def run(axes, measure="Violations('dev.jsonl', limit=64)", overrides=None):
        program = f"def get_study():\n    return grid({CONFIG}, {axes}, [{measure}])"
        (tmp_path / "ablation.py").write_text(f"from nli_jax.studies.spec import *\n{program}")
        return nli_jax.study("ablation.py", overrides)

    return run


def test_an_ablation_compares_each_rule_set_with_a_true_control_on_every_rule(run_grid):
    result = run_grid({"rules": ["R3", "R2,mine.rules"]}, overrides={"in_batch.weight": 5})
    figures = {row["labels"]["rules"]: row["figures"] for row in result.rows}
    assert list(figures) == ["R3", "R2,mine.rules", "λ = 0"]
    assert all({"R1", "R2", "R3", "R4", "R5", "mine", "mine body"} <= set(row) for row in figures.values())

    control = nli_jax.run(CONFIG, {"in_batch.weight": 0}, workdir="control").audits["after"]
    assert figures["λ = 0"]["log loss"] == pytest.approx(control.log_loss, abs=1e-6)
    difference = figures["R2,mine.rules"]["log loss"] - control.log_loss
    differences = result.table.split("Each row minus its control (λ = 0)")[1].splitlines()
    assert abs(difference) > 1e-3 and f"| {difference:+.3f} |" in differences[-1]
    assert [line.split(" | ")[0] for line in differences[-2:]] == ["| R3", "| R2,mine.rules"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{"rules": ["R2", "R2,typo.rules"]}], "the row with rules=R2,typo.rules: 'typo.rules' is neither"),
        ([{"tnorm": ["godel", "goedel"]}], "the row with tnorm=goedel: there is no t-norm"),
        ([{"regularise.batch_size": [8, -1]}], "`regularise.batch_size` should be greater than 0"),
        ([{"data.train": ["train.jsonl", "typo.jsonl"]}], "data/typo.jsonl: No such file"),
        ([{"init_from": [CONFIG["init_from"], "./typo"]}], "`init_from` is ./typo"),
        ([{"rules": ["R2"]}, "Violations('typo.jsonl')"], "data/typo.jsonl: No such file"),
        ([{"rules": ["R2"]}, "Violations('dev.jsonl', 'R99')"], "'R99' is neither"),
        ([{"rules": ["R2"]}, "Measured('dev.jsonl', 'typo')"], "there is no measure 'typo'"),
        ([{"rules": ["R2"]}, "FreshAttack('dev.jsonl', 5, 50, strategy='bean')"], "`strategy` should be"),
        ([{"rules": ["R2"]}, "FreshAttack('dev.jsonl', 5, 50, edits='typo')"], "the kinds of edit are"),
        (["{'tnorm': [lambda *_: 0, lambda *_: 1]}"], "two runs with different settings are named"),
        ([{"rules": ["R2", "R3"]}, "Violations('dev.jsonl')", {"rules": "R4"}], "the study varies `rules`"),
    ],
)
def test_a_mistake_in_any_row_or_measure_is_reported_before_the_first_run(run_grid, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        run_grid(*arguments)
    assert not (tmp_path / "runs").exists()


def baselines(study):
    return {row.title: study.rows[n].title for row in study.rows if (n := study.control_of(row)) is not None}


def test_each_row_has_the_control_with_its_own_other_settings():
    study = grid({"keep": "best"}, {"rules": ["R2", "R3"], "model.size": [8, 16]}, [])
    assert baselines(study) == {f"{rules}, {size}": f"λ = 0, {size}" for rules in ("R2", "R3") for size in (8, 16)}
    control = Workspace(STORED, {"search.weight": 2}).config(study.rows[-1].run)
    assert (control.search.weight, control.in_batch.weight, control.model.size, control.keep) == (0, 0, 16, "last")
    asked_for = grid({"control": "no_rules"}, {"model.size": [8, 16]}, [])
    assert baselines(asked_for) == {"8, on": "8, λ = 0", "16, on": "16, λ = 0"}
    methods = grid({}, {"in_batch.method": ["teach", "penalty"]}, [])
    assert baselines(methods) == {"teach, on": "teach, λ = 0", "penalty, on": "penalty, λ = 0"}


@pytest.mark.parametrize(("axis", "control"), [("rules", False), ("data.train", None)])
def test_a_baseline_that_trains_on_rules_is_not_called_a_control(axis, control):
    study = grid({}, {axis: ["a", "b"]}, [], control=control)
    text = table.markdown(study, [[{"figures": {"accuracy": value}, "finds": []}] for value in (0.5, 0.75)], "")
    assert f"Each row minus the row with {axis}=a" in text and "| b | +25.00 |" in text and "control" not in text


def test_different_rules_with_one_name_get_a_column_each(tmp_path):
    texts = ["mine: neu(X, Y) -> neu(Y, X)", "mine: ent(X, Y) -> ent(Y, X)", "R2 [3]: con(X, Y) -> con(Y, X)"]
    study = with_rule_columns(grid({}, {"rules": texts}, [Violations("synthetic:test")]), Workspace(tmp_path, {}))
    assert [rule.name for rule in study.rows[-1].measures[0].rules][5:] == ["mine", f"mine ({texts[1]})"]


def test_grids_over_different_configs_do_not_share_a_control():
    first, second = (grid({"model.size": size}, {"rules": ["R2"]}, []).rows[-1].run for size in (8, 16))
    assert first.name != second.name
