"""What users' programs call, and what they stored, must work in every later release.

Add to `stored/` when a format gets a new version, and to `public.json` at a release. Take from that only what the
changelog names.
"""

import dataclasses
import inspect
import json
import shutil
from random import Random

import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import nli_jax
from docs.reference import commands_of
from nli_jax.checkpoints import aligners, export, run_folder
from nli_jax.cli.commands import app
from nli_jax.logic.library import load_rules
from nli_jax.settings.base import dotted
from nli_jax.training.data import RunData
from tests import small_config
from tests.small_config import SMALL_CONFIG, STORED
from tests.support import read_json_lines
from tests.training.test_recorded_losses import COMMON


def surface():
    """Flags and keywords are made from the same settings, but a flag may have a name of its own."""
    names = {*nli_jax.__all__, *(f"--config.{key}" for key in dotted(nli_jax.RunSettings().stored()))}
    for name, command in commands_of(app):
        for argument in (public for public in command.assemble_argument_collection() if public.show):
            names |= {f"{name} {flag}" for flag in argument.names}
            names |= {f"{name} {argument.name} {choice}" for choice in argument.get_choices() or ()}
    for name in nli_jax.__all__:
        candidate = getattr(nli_jax, name)
        if dataclasses.is_dataclass(candidate):
            names |= {f"{name}.{member}" for member in (*candidate.__dataclass_fields__, *dir(candidate))}
        if inspect.isfunction(candidate) or candidate is nli_jax.Pair:
            for n, p in enumerate(inspect.signature(candidate).parameters.values()):
                names.add(f"{name}({'*, ' if p.kind == p.KEYWORD_ONLY else f'{n}: '}{p.name})")
    return names


def test_no_public_name_argument_or_flag_of_a_release_is_lost():
    assert set(json.loads((STORED / "public.json").read_text())) - surface() == set()


def test_each_format_has_a_fixture_of_its_current_version():
    for name, module in (("run", run_folder), ("export", export), ("aligner", aligners)):
        assert list(STORED.glob(f"{name}-v{module.FORMAT_VERSION}*"))


@pytest.mark.parametrize("name", ["run-v1", "export-v1", "run-v2", "export-v2"])
def test_a_stored_model_gives_the_predictions_that_it_gave(name, tmp_path, cli):
    folder, answers = shutil.copytree(STORED / name, tmp_path / name), STORED / "answers-v1.jsonl"
    for actual, expected in zip(
        cli("score", "--model", folder, "--data", answers).rows, read_json_lines(answers), strict=True
    ):
        assert actual == pytest.approx(expected, abs=1e-5)
    assert np.isfinite(nli_jax.load_lm(folder).params["params"]["bias"]).all()


@pytest.mark.parametrize("name", ["run-v3", "run-v4"])
def test_a_stored_run_loads_as_the_checkpoint_that_it_kept(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    stored = json.loads((folder / "results.json").read_text())["audit"]["after"]
    again = nli_jax.audit(folder, "synthetic:dev", limit=64, rules="R2").rules["R2"]
    assert again.mean_loss == pytest.approx(stored["rules"]["R2"]["mean_loss"], abs=1e-6)
    assert "kept" in json.loads((folder / "run.json").read_text())["final"]


def gap(model, other, start):
    """The distance between two models' weights, as a share of how far training moved the other from its start."""
    model, other, start = (ravel_pytree(nli_jax.load(name).params["params"])[0] for name in (model, other, start))
    return np.linalg.norm(model - other) / np.linalg.norm(other - start)


def test_an_unfinished_run_of_version_1_resumes(tmp_path, cli):
    """It was stopped at step 2 of the last phase's 4, and began with rare words in its vocabulary."""
    folder = shutil.copytree(STORED / "unfinished-run-v1", tmp_path / "resumed")
    settings = ("lm.epochs=0", "train.epochs=1", "regularise.epochs=4", "search.weight=0", "checkpoint_every=2")
    assert cli("run", SMALL_CONFIG, "--workdir", folder, *small_config.flags(*settings)).status == 0
    assert read_json_lines(folder / "metrics.jsonl")[:-1] == read_json_lines(STORED / "unfinished-run-v1/metrics.jsonl")
    assert json.loads((folder / "run.json").read_text())["final"]["regularise"]["step"] == 4
    stopped = STORED / "unfinished-run-v1" / "checkpoints"
    assert 0 < gap(folder, stopped / "regularise", stopped / "train") < 0.6  # the last two steps have the lower rates


def test_an_unfinished_run_of_version_3_resumes_to_the_losses_of_that_release(tmp_path):
    """It has no dropout, and was stopped at step 10 of the 20 that are recorded. Its preset took a maximum then."""
    folder, recorded = shutil.copytree(STORED / "unfinished-run-v3", tmp_path / "run"), STORED / "losses-0.2.0.json"
    small_config.short_pairs(tmp_path)
    keys = {"preset": "paper", "data.root": tmp_path, "init_from": "export-v1", "checkpoint_every": 10}
    with pytest.raises(nli_jax.InputError, match="aggregate was 'max' and is now 'sum'"):
        nli_jax.run(COMMON, keys | {"search.aggregate": "sum"}, workdir=folder)
    nli_jax.run(COMMON, keys, workdir=folder)
    losses = [row["loss"] for row in read_json_lines(folder / "metrics.jsonl")]
    np.testing.assert_allclose(losses, json.loads(recorded.read_text())["paper"], rtol=1e-4)


def test_an_unfinished_repair_of_version_1_resumes_to_near_what_that_release_made(tmp_path, cli, monkeypatch):
    """It was stopped at step 2 of 4, and repair-v1 is the same command unbroken, with other dropout masks."""
    folder = shutil.copytree(STORED / "unfinished-repair-v1", tmp_path / "resumed")
    monkeypatch.chdir(STORED)
    command = "repair --model export-v1 --train synthetic:train --dev synthetic:dev --limit 64 --batch-size 64"
    result = cli(*f"{command} --rules R2 --steps 4 --keep last --learning-rate 0.01 --json".split(), "--out", folder)
    (now,), stored = result.rows, json.loads((STORED / "repair-v1" / "repair.json").read_text())
    assert "step 4:" in result.err and "step 2:" not in result.err
    olds = [
        checkpoint for checkpoint in stored["candidates"] if checkpoint["step"] != 3
    ]  # there are now fewer checkpoints
    assert now.keys() >= stored.keys() and [a["step"] for a in now["candidates"]] == [b["step"] for b in olds]
    assert all(a.items() >= b.items() for a, b in zip(now["candidates"], olds[:-1], strict=False))
    assert gap(folder, "repair-v1", "export-v1") < 0.2
    assert not [file.name for file in folder.glob(".*")]


def test_an_unfinished_repair_of_version_1_with_transitivity_keeps_its_sample_of_dev_pairs(tmp_path, cli, monkeypatch):
    """That release drew pairs, not pools, whatever the rules."""
    config = shutil.copytree(STORED / "unfinished-repair-v1", tmp_path / "resumed") / ".training" / "config.json"
    train, dev = (nli_jax.read_pairs(f"synthetic:{split}", limit=64) for split in ("train", "dev"))
    digest = RunData(train, Random(0).sample(dev, 30), []).digest(True)
    stored = {"rules": "R2,R5", "rule_text": str(load_rules("R2,R5")), "data": digest}
    config.write_text(json.dumps(json.loads(config.read_text()) | stored))
    monkeypatch.chdir(STORED)
    command = "repair --model export-v1 --train synthetic:train --dev synthetic:dev --limit 64 --batch-size 64"
    command += " --rules R2,R5 --dev-pairs 30 --steps 4 --keep last --learning-rate 0.01"
    result = cli(*command.split(), "--out", tmp_path / "resumed")
    assert "step 4:" in result.err and "step 2:" not in result.err


def test_stored_aligner_weights_give_the_links_that_they_gave(cli):
    evaluate = ("align", "evaluate", "--data", STORED / "links-v1.json", "--json")
    assert cli(*evaluate, "--aligner", STORED / "aligner-v1.json").rows[0]["exact"] == 1


def test_a_stored_rule_file_means_what_it_meant():
    symmetry, chain = load_rules(STORED / "rules-v1.rules")
    assert (symmetry.name, symmetry.weight, symmetry.pairs) == ("symmetry", 2, ((0, 1), (1, 0)))
    assert [(atom.label, atom.negated) for atom in chain.atoms] == [("entailment", False)] * 2 + [
        ("contradiction", True)
    ]


def test_version_3_of_a_rule_file_keeps_its_labels():
    rules = load_rules(STORED / "rules-v3.rules")
    assert str(rules) == "labels first, second, tie\nposition [2.0]: first(X, Y) <-> second(Y, X)"
