import hashlib
import json
import re
import shutil

import numpy as np
import pytest

import nli_jax
from nli_jax.cli.main import main
from nli_jax.text.labels import LABELS
from tests.support import ROOT, python

RUN = ROOT / "tests" / "stored" / "run-v1"
PAIRS = [*nli_jax.read_pairs("synthetic:test", limit=6), nli_jax.Pair("A zebra isn’t here, Zoë!", "Dogs " * 40)]


def probabilities(rows):
    return np.array([[row[label] for label in LABELS] for row in rows])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", "--model", str(RUN), "--out", str(folder / "first")]) == 0
    return shutil.move(folder / "first", folder / "moved")


def test_an_export_gives_the_runs_probabilities_wherever_it_is_moved(exported):
    ours, theirs = (probabilities(nli_jax.score(nli_jax.load(folder), PAIRS)) for folder in (exported, RUN))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert np.ptp(ours, axis=0).max() > 0.1
    assert nli_jax.load_lm(exported).words == nli_jax.load_lm(RUN).words


def test_the_documented_program_runs_the_stablehlo_without_this_package(exported):
    program = (ROOT / "docs" / "exports.md").read_text().split("```python\n")[1].split("```")[0]
    texts = [(pair.premise, pair.hypothesis) for pair in PAIRS]
    script = "import sys; sys.modules['nli_jax'] = sys.modules['flax'] = None\n"
    script += program.replace("runs/exported", str(exported))
    script += f"print(json.dumps([predict({texts}).tolist(), predict({texts[:1]}).tolist()]))"
    many, one = json.loads(python("-c", script).splitlines()[-1])
    expected = probabilities(nli_jax.score(nli_jax.load(RUN), PAIRS))
    np.testing.assert_allclose(many + one, [*expected, expected[0]], atol=1e-5)


def test_stablehlo_alone_is_refused_as_a_model_with_the_reason(exported, tmp_path):
    without_arrays = shutil.copytree(exported, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(nli_jax.InputError, match="of StableHLO alone has none"):
        nli_jax.load(without_arrays)


def test_the_manifest_names_the_step_and_the_digests(exported):
    manifest = json.loads((exported / "export.json").read_text())
    assert manifest["reached"] == {"phase": "train", "step": 3, "finished": True}
    files = ("networks.json", "model.safetensors", "model.jaxexport")
    assert manifest["sha256"] == {name: hashlib.sha256((exported / name).read_bytes()).hexdigest() for name in files}


def test_an_export_names_no_source_file_of_this_machine(exported):
    for file in exported.iterdir():
        assert not re.search(rb"/[\w./-]{8,}\.py", file.read_bytes()), file.name
