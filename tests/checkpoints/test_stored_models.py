"""A folder loads as the model that was stored in it or not at all, and no command spoils one."""

import json
import shutil
import signal

import numpy as np
import pytest
import safetensors.numpy

import nli_jax
from nli_jax import InputError
from nli_jax.checkpoints.hub import onnx_file, pretrained
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.checkpoints.store import CheckpointStore
from nli_jax.search.state import SearchState
from tests.base.test_folders import contents, fill, killed_copies
from tests.small_config import SMALL_CONFIG, STORED
from tests.support import read_json_lines

DATA = ("--data", "synthetic:dev", "--limit", 8)
PAIRS = ("--train", "synthetic:train", "--dev", "synthetic:dev", "--limit", 8)
EXPORT = ("export", "--format", "safetensors", "--model")


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


@pytest.mark.parametrize("series", ["initial", "lm", "train"])
@pytest.mark.parametrize("name", ["run-v1", "run-v2"])
def test_a_finished_run_without_a_last_checkpoint_is_refused(name, series, copy, cli):
    folder = copy(name)
    shutil.rmtree(folder / "checkpoints" / series)
    with pytest.raises(InputError, match=f"{series} is missing"):
        nli_jax.load(folder)
    assert f"{series} is missing" in cli("run", SMALL_CONFIG, "--workdir", folder).error


def test_neither_an_earlier_step_nor_an_earlier_phase_passes_for_the_end(copy):
    folder = copy("unfinished-run-v1")
    (folder / "results.json").write_text("{}")
    with pytest.raises(InputError, match="regularise is not the checkpoint that the run ended with"):
        nli_jax.load(folder)
    shutil.rmtree(folder / "checkpoints" / "regularise")
    with pytest.raises(InputError, match="regularise is missing"):
        nli_jax.load(folder)


@pytest.mark.parametrize(("step", "change"), [(3, 1), (4, 0)])
def test_a_sound_checkpoint_of_another_run_is_refused(step, change, copy):
    run = RunFolder(copy("run-v2"))
    state = run.store("train").restore()
    state["params"]["classify"]["bias"] += change
    run.store("train").save(step, state)
    with pytest.raises(InputError, match="train is not the checkpoint that the run ended with"):
        nli_jax.load(run.path)


def test_zeroed_bytes_in_a_checkpoint_are_noticed(tmp_path):
    store, noise = CheckpointStore(tmp_path), np.random.default_rng(0).integers(256, size=20_000, dtype=np.uint8)
    store.save(1, {"weights": noise})  # which does not compress, so orbax itself finds no fault
    file = max(tmp_path.rglob("d/*"), key=lambda path: path.stat().st_size)
    data = file.read_bytes()
    file.write_bytes(data[:9000] + bytes(2000) + data[11000:])
    with pytest.raises(InputError, match="its SHA-256 is not the one saved"):
        store.restore()


@pytest.mark.parametrize("name", ["run-v2", "export-v2"])
def test_a_changed_vocabulary_is_refused_and_changed_line_ends_are_not(name, copy):
    file = copy(name) / "networks.json"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    nli_jax.load(file.parent)
    file.write_text(file.read_text().replace('"young"', '"youth"'))
    with pytest.raises(InputError, match=r"networks\.json: the file is damaged or was changed"):
        nli_jax.load(file.parent)


@pytest.mark.parametrize(
    ("name", "array", "change", "message"),
    [
        ("export-v1", "classifier/params/classify/bias", None, "classify/bias is missing"),
        ("export-v1", "classifier/params/classify/bias", lambda a: a[:1], r"has the shape \(1,\), .* implies \(3,\)"),
        ("export-v1", "classifier/frozen/embeddings", None, "embeddings is missing"),
        ("export-v1", "classifier/frozen/embeddings", lambda a: a[1:], "embeddings has the shape"),
        ("export-v1", "lm/params/bias", None, "lm/params/bias is missing"),
        ("export-v2", "classifier/params/classify/kernel", np.zeros_like, "SHA-256 is not that in export.json"),
    ],
)
def test_an_exports_bad_array_is_named(name, array, change, message, copy):
    file = copy(name) / "model.safetensors"
    arrays = safetensors.numpy.load(file.read_bytes())
    old = arrays.pop(array)
    safetensors.numpy.save_file(arrays | ({array: change(old)} if change else {}), file)
    with pytest.raises(InputError, match=message):
        nli_jax.load(file.parent)


@pytest.mark.parametrize("manifest", ["run-v2/run.json", "export-v2/export.json"])
def test_a_newer_version_or_a_lost_record_is_named(manifest, copy, tmp_path):
    folder = copy(manifest.split("/")[0])
    for version, message in ((99, "version 99 needs a newer"), (2, "damaged")):
        (tmp_path / manifest).write_text(json.dumps({"version": version}))
        with pytest.raises(InputError, match=message):
            nli_jax.load(folder)


def test_an_export_of_an_unfinished_run_says_so(cli, tmp_path):
    warning = "has not finished; using step 2 of the regularise phase"
    assert warning in cli(*EXPORT, STORED / "unfinished-run-v1", "--out", tmp_path / "first").err
    assert warning in cli(*EXPORT, tmp_path / "first", "--out", tmp_path / "second").err


def test_no_command_spoils_a_model_or_its_own_input(copy, cli, tmp_path):
    run, export, other = copy("run-v1"), copy("export-v1"), STORED / "export-v2"
    fill(tmp_path, {"mine/networks.json": "mine", "app/config.json": "{}"})
    data = shutil.copy(STORED / "answers-v1.jsonl", tmp_path / "violations.jsonl")
    links, before = shutil.copy(STORED / "links-v1.json", tmp_path), contents(tmp_path)
    for message, *command in [
        ("own folder", "export", "--model", export, "--format", "stablehlo", "--overwrite", "--out", export),
        ("is a run folder", *EXPORT, other, "--overwrite", "--out", run),
        ("is a run folder", "repair", "--model", other, *PAIRS, "--overwrite", "--out", run),
        ("is a run folder", "attack", "--model", other, *DATA, "--overwrite", "--out", run),
        ("networks.json exists", "repair", "--model", other, *PAIRS, "--out", tmp_path / "mine"),
        ("--overwrite", *EXPORT, other, "--out", export),
        ("load as a transformer", *EXPORT, other, "--overwrite", "--out", tmp_path / "app"),
        ("is an input", "select", "--model", other, "--data", data, "-k", 1, "--overwrite", "--out", data),
        ("is an input", "attack", "--model", other, "--data", data, "--overwrite", "--out", tmp_path),
        ("is an input", "align", "train", "--data", links, "--preset", "plain", "--overwrite", "--out", links),
        ("cannot be written", "attack", "--model", "not reached", *DATA, "--out", data / "below"),
        ("cannot be written", "train-parser", "--train", data, "--test", data, "--out", data / "below"),
    ]:
        assert message in cli(*command).error
    assert contents(tmp_path) == before


@pytest.fixture
def exported(tmp_path_factory):
    """What an export of export-v2 into an empty folder holds."""
    return contents(
        nli_jax.export(STORED / "export-v2", format="safetensors", out=tmp_path_factory.mktemp("new"))[0].parent
    )


def test_a_model_that_replaces_another_leaves_none_of_its_files(copy, cli, exported):
    written = (*pretrained._COPIED, *onnx_file.FILES, "model.safetensors.index.json")
    transformer = dict.fromkeys(written, "") | {"config.json": '{"model_type": "bert"}'}
    folder = fill(copy("repair-v1"), transformer | {"model.jaxexport": "", "report.html": "", "notes.txt": "mine"})
    assert cli(*EXPORT, STORED / "export-v2", "--out", folder, "--overwrite").status == 0
    assert contents(folder) == exported | {"notes.txt": "mine"}


def test_a_killed_export_never_loads_as_a_mixture_and_runs_again(copy, cli, monkeypatch, exported):
    folder, command = copy("repair-v1"), (*EXPORT, STORED / "export-v2", "--overwrite", "--out")
    before = contents(folder)
    killed = killed_copies(folder, monkeypatch, lambda: cli(*command, folder))
    mixed = [left for left in killed if contents(left, hidden=False) != before]
    assert mixed
    for left in mixed:
        with pytest.raises(InputError, match="its command was killed"):
            nli_jax.load(left)
    assert cli(*command, mixed[-1]).status == 0
    assert contents(mixed[-1]) == exported


def test_an_attack_holds_its_folder_and_saves_its_examples_at_sigterm(cli, tmp_path, monkeypatch):
    command = ("attack", "--model", STORED / "export-v1", "--data", "synthetic:dev", "--limit", 40, "--rules", "R2")
    command += ("--preset", "paper", "--max-ratio", "inf", "--parser", "none", "--out", tmp_path)
    query = SearchState.query

    def stopping(state, *arguments):
        scores = query(state, *arguments)
        if scores.violated.any():
            assert "another run is using" in cli(*command).error
            signal.raise_signal(signal.SIGTERM)
        return scores

    monkeypatch.setattr(SearchState, "query", stopping)
    assert cli(*command).status == 143
    summary = json.loads((tmp_path / "attack.json").read_text())
    assert summary["interrupted"]
    assert len(read_json_lines(tmp_path / "violations.jsonl")) >= summary["seeds_broken"] > 0
