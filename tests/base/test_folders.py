"""The one way to write results: a command's files arrive together or not at all, and nothing else is touched."""

import math
import shutil
from pathlib import Path

import pytest

from nli_jax.base.folders import write_json_lines, write_text
from nli_jax.cli.printing import print_rows
from nli_jax.errors import InputError, NliJaxError, StorageError
from nli_jax.jobs.output import out_file, out_folder
from nli_jax.settings.shared import OutputConfig

NAMES = ["mark.json", "sub/weights", "stale"]
OLD = {"mark.json": "old", "sub/weights": "old", "stale": "old", "thesis.tex": "mine"}
NEW = {"mark.json": "new", "sub/weights": "new", "thesis.tex": "mine"}


def contents(folder, hidden=True):
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_text("latin-1") for name, file in files.items() if hidden or not name.startswith(".")}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write_new(out, overwrite=True, **flags):
    with out_folder(OutputConfig(out=out, overwrite=overwrite), NAMES, [*flags.values()]) as staging:
        fill(staging, {"mark.json": "new", "sub/weights": "new"})


def killed_copies(folder, monkeypatch, command):
    """Runs the command, and returns what a kill before each renaming in the folder would have left."""
    copies, rename = [], Path.replace

    def copy_and_rename(source, target):
        copies.append(shutil.copytree(folder, folder.with_name(f"killed-{len(copies)}")))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_and_rename)
        command()
    return copies


@pytest.mark.parametrize("before", [OLD, {"thesis.tex": "mine"}])
def test_after_a_kill_at_any_point_nothing_is_lost_and_the_same_command_works(before, tmp_path, monkeypatch):
    out, overwrite = fill(tmp_path / "out", before), before is OLD
    copies = killed_copies(out, monkeypatch, lambda: write_new(out, overwrite))
    assert contents(out) == NEW
    assert any(contents(copy, hidden=False) != before for copy in copies)
    for copy in copies:
        assert contents(copy, hidden=False) == before or not (copy / "mark.json").exists()
        with pytest.raises(ZeroDivisionError), out_folder(OutputConfig(out=copy, overwrite=overwrite), NAMES, []):
            raise ZeroDivisionError
        assert contents(copy) == before
        write_new(copy, overwrite)
        assert contents(copy) == NEW


def test_a_failure_leaves_no_trace(tmp_path):
    claim = out_folder(OutputConfig(out=tmp_path / "out", overwrite=False), NAMES, [])
    with pytest.raises(StorageError, match="out/sub/weights could not be written"), claim as staging:
        write_text(staging / "mark.json", "new")
        write_text(staging / "sub" / "weights", "has no folder")
    assert not list(tmp_path.iterdir())


def test_a_bad_place_is_refused(tmp_path):
    fill(tmp_path, OLD | {"a/stale/notes": "mine", "b/sub": "mine", "link/x": ""})
    (tmp_path / "link" / "data").symlink_to(tmp_path / "stale")
    before = contents(tmp_path)
    for out, flags, message in [
        (tmp_path, {"overwrite": False}, "pass `overwrite=True`"),
        (tmp_path, {"data": str(tmp_path / "link" / "data")}, "stale is an input"),
        (tmp_path, {"model": ["other", str(tmp_path / "mark.json")]}, r"mark\.json is an input"),
        (tmp_path / "stale", {}, "is a file, not a folder"),
        (tmp_path / "stale" / "below", {}, "cannot be written to"),
        (tmp_path / "a", {}, "stale is a folder"),
        (tmp_path / "b", {}, "sub is not a folder"),
    ]:
        with pytest.raises(NliJaxError, match=message):
            write_new(out, **flags)
    assert contents(tmp_path) == before


def test_two_commands_may_share_a_folder_but_not_a_result(tmp_path):
    a, b = (OutputConfig(out=tmp_path / name, overwrite=True) for name in "ab")
    with out_file(a, []) as first, out_file(b, []) as second:
        with pytest.raises(InputError, match="another run is using"), out_file(a, []):
            pass
        write_text(first, "1")
        write_text(second, "2")
    assert contents(tmp_path) == {"a": "1", "b": "2"}
    with (
        out_folder(OutputConfig(out=tmp_path, overwrite=True), NAMES, []),
        pytest.raises(InputError, match="another run"),
    ):
        write_new(tmp_path)


@pytest.mark.parametrize("number", [math.nan, math.inf])
def test_json_is_strict(number, tmp_path, capsys):
    with pytest.raises(NliJaxError, match="not finite"):
        print_rows([{"loss": number}])
    with pytest.raises(NliJaxError, match="not finite"):
        write_json_lines(tmp_path / "rows.jsonl", [{"loss": 0}, {"loss": number}])
    assert (capsys.readouterr().out, contents(tmp_path)) == ("", {})
