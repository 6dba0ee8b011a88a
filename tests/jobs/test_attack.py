"""An attack's folder: it resumes, and a part never replaces a whole. And the default attack, on published models."""

import json

import pytest

import nli_jax
from nli_jax.jobs.attack import PARTIAL_EXAMPLES_FILE
from nli_jax.search.state import SearchState
from nli_jax.settings.search import DEFAULT_MLM
from tests.pretrained import MINILM, their_probabilities
from tests.search.test_search import PAIRS, mostly_sound
from tests.support import FunctionScorer, read_json_lines

OPTIONS = {"preset": "paper", "max_ratio": "inf", "parser": "none", "budget": 900, "limit": 60}


def attack(out, stop=None, after=3, **options):
    """Gives the result, if there is one, and the pairs that the model was asked."""
    model, finds = FunctionScorer(mostly_sound), []

    def on_find(find):
        finds.append(find)
        if stop and len(finds) == after:
            raise stop

    if stop:
        with pytest.raises(stop):
            nli_jax.attack(model, PAIRS, out=out, on_find=on_find, **OPTIONS | options)
        return None, model.asked
    return nli_jax.attack(model, PAIRS, out=out, **OPTIONS | options), model.asked


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    result, queries = attack(folder := tmp_path_factory.mktemp("whole"))
    assert len(result.finds) > 10
    return contents(folder), queries


@pytest.mark.parametrize("stop", [KeyboardInterrupt, MemoryError])
def test_the_same_call_resumes_to_the_same_files_and_asks_nothing_twice(stop, whole, tmp_path):
    _, before = attack(tmp_path, stop, after=8)
    assert len(read_json_lines(tmp_path / PARTIAL_EXAMPLES_FILE)) == 8
    assert (tmp_path / "attack.json").exists() == (stop is KeyboardInterrupt)
    attack(tmp_path, stop, after=2)
    assert len(read_json_lines(tmp_path / PARTIAL_EXAMPLES_FILE)) == 8
    with (tmp_path / PARTIAL_EXAMPLES_FILE).open("a") as file:
        file.write('{"rule": "cut sh')
    _, after = attack(tmp_path)
    assert contents(tmp_path) == whole[0]
    assert sorted(before + after) == sorted(whole[1])


def test_another_attack_does_not_delete_saved_examples_unasked(tmp_path):
    attack(tmp_path, MemoryError)
    saved = contents(tmp_path)
    with pytest.raises(nli_jax.InputError, match=r"unfinished attack with 3 examples.*seed was 0 and is now 1"):
        attack(tmp_path, seed=1)
    assert contents(tmp_path) == saved
    (tmp_path / ".answers.jsonl").unlink()  # as the last release left it
    with pytest.raises(nli_jax.InputError, match="unfinished attack with 3 examples"):
        attack(tmp_path)
    assert attack(tmp_path, seed=1, overwrite=True)[0].settings["seed"] == 1


def test_an_interrupted_overwrite_leaves_the_whole_result(whole, tmp_path):
    attack(tmp_path)
    attack(tmp_path, KeyboardInterrupt, seed=1, overwrite=True)
    assert {name: contents(tmp_path)[name] for name in whole[0]} == whole[0]
    assert len(read_json_lines(tmp_path / PARTIAL_EXAMPLES_FILE)) == 3
    with pytest.raises(nli_jax.InputError, match="exists"):
        attack(tmp_path, seed=1)


def test_the_command_shows_examples_as_they_come_and_writes_them_at_ctrl_c(tiny_run, tmp_path, cli, monkeypatch):
    command = ("attack", "--model", tiny_run, "--data", "synthetic:test", "--limit", 40, "--out", tmp_path)
    query = SearchState.query

    def stopping(self, plan, trials):
        scores = query(self, plan, trials)
        if any(trial.target.finds for trial in trials):
            raise KeyboardInterrupt
        return scores

    with monkeypatch.context() as patch:
        patch.setattr(SearchState, "query", stopping)
        stopped = cli(*command)
    part = json.loads((tmp_path / "attack.json").read_text())
    assert stopped.status == 130 and "adversarial example 1" in stopped.err and part["interrupted"]
    assert len(read_json_lines(tmp_path / "violations.jsonl")) >= part["seeds_broken"] > 0
    assert (
        "is an input"
        in cli("attack", "--model", tiny_run, "--data", tmp_path / PARTIAL_EXAMPLES_FILE, "--out", tmp_path).error
    )

    done, summary = cli(*command), json.loads((tmp_path / "attack.json").read_text())
    cause, count = next(iter(summary["causes"].items()))
    assert summary["seeds_broken"] > part["seeds_broken"] and not (tmp_path / PARTIAL_EXAMPLES_FILE).exists()
    assert f"{count} examples {cause}" in done.out and f"{count} examples" in (tmp_path / "report.html").read_text()
    assert (summary["settings"]["limit"], summary["settings"]["model"]) == (40, str(tiny_run))


def test_the_default_attack_finds_what_transformers_confirms(full_size, monkeypatch):
    monkeypatch.setattr("nli_jax.search.kinds.DEFAULT_MLM", DEFAULT_MLM)
    result = nli_jax.attack(MINILM, max_seeds=6, budget=300, precision="float32")
    assert {"fill", "phrase"} & {edit.kind for find in result.finds for edit in find.edits}
    rows = [row for find in result.finds for row in find.probabilities]
    theirs = their_probabilities(MINILM, [nli_jax.Pair(row["premise"], row["hypothesis"]) for row in rows])
    assert theirs[:, 0] == pytest.approx([row["entailment"] for row in rows], abs=1e-4)
    assert min(find.confidence for find in result.finds) >= 0.65
