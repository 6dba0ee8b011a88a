"""Every path may begin with `~` or hold wildcard characters, and none may be a URL."""

import shutil

import numpy as np
import pytest

import nli_jax
from nli_jax import InputError
from nli_jax.checkpoints.store import CheckpointStore
from nli_jax.data.sources import locate
from nli_jax.settings.repair import RepairSettings
from nli_jax.settings.studies import StudySettings
from tests.small_config import SMALL_CONFIG, flags
from tests.support import STORED_MODEL, write_json_lines

RUN = "run", SMALL_CONFIG, *flags("lm.epochs=0", "train.epochs=1")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home folder. The current folder is another, in which nothing may appear."""
    for name in ("home", "current"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "current")
    yield tmp_path / "home"
    assert not list((tmp_path / "current").iterdir())


@pytest.mark.parametrize("name", ["sizes=[8,8]", "a**b", "a?"])
def test_a_checkpoint_is_saved_and_restored_under_a_name_with_wildcards(name, tmp_path):
    store = CheckpointStore(tmp_path / name / "checkpoints")
    for step in (1, 2):
        store.save(step, {"weights": np.full(3, step)})
    assert store.restore()["weights"].tolist() == [2, 2, 2]
    assert [folder.name for folder in store.path.iterdir()] == ["2"]


def test_a_run_in_the_home_folder_under_a_name_with_brackets_trains_and_is_found_again(home, cli):
    first = cli(*RUN, "--workdir=~/runs/sizes=[8,8]")
    assert first.status == 0, first.err
    assert (home / "runs" / "sizes=[8,8]" / "results.json").exists()
    assert "already finished" in cli(*RUN, "--workdir=~/runs/sizes=[8,8]").err


def test_the_inputs_and_outputs_of_a_job_may_be_in_the_home_folder(home, cli):
    shutil.copytree(STORED_MODEL, home / "model")
    write_json_lines(home / "pairs.jsonl", [{"premise": "A dog runs.", "hypothesis": "It moves."}])
    (home / "mine.py").write_text("def shout(text):\n    return text.upper()")
    (home / "mine.rules").write_text("loud: ent(P, H) -> ent(P, shout(H))")
    options = {"rules": "R2,~/mine.rules", "transforms": "~/mine.py"}
    assert list(nli_jax.audit("~/model", pairs="~/pairs.jsonl", out="~/audit", **options).rules) == ["R2", "loud"]
    assert (home / "audit" / "audit.json").exists()
    (home / "scores.jsonl").write_text(cli("score", "--model=~/model", "--data=~/pairs.jsonl").out)
    assert nli_jax.Predictions("~/scores.jsonl").labels == nli_jax.load("~/model").labels


def test_every_kind_of_path_setting_is_expanded_and_a_column_is_not(home):
    config = nli_jax.RunSettings(init_from="~/a", **{"search.parser": "~/a"})
    repair = RepairSettings(lm="~/a", test="~/a", premise_column="~")
    paths = [config.init_from, config.search.parser, repair.lm, repair.test, StudySettings(workdir="~/a").workdir]
    paths += [nli_jax.AuditSettings(baseline="~/a").baseline, locate("~/a", "data"), locate("a", "~")]
    assert set(map(str, paths)) == {str(home / "a")} and repair.premise_column == "~"


@pytest.mark.parametrize(
    "command",
    [
        [*RUN, "--workdir", "gs://bucket/run"],
        ["study", "weights", "--preset", "synthetic", "--workdir", "s3://bucket/runs"],
        ["export", "--model", STORED_MODEL, "--out", "file:///tmp/export"],
        ["pairs", "--data", "s3://bucket/pairs.parquet"],
    ],
)
def test_a_url_is_refused_in_place_of_a_path(command, home, cli):
    assert "is a URL" in cli(*command).error


def test_a_url_is_refused_as_the_root_of_the_data():
    with pytest.raises(InputError, match="is a URL"):
        locate("train.jsonl", "gs://bucket")
