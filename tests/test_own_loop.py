"""The program of docs/own-loop.md, run from outside the package."""

import shutil

import nli_jax
from tests.support import ROOT, python
from tests.test_docs import blocks


def test_the_documented_loop_lowers_the_inconsistency_and_exports_what_it_trained(tiny_run, tmp_path):
    (program,) = blocks(ROOT / "docs" / "own-loop.md", "python")
    start = shutil.copytree(tiny_run, tmp_path / "runs" / "quickstart")
    (tmp_path / "loop.py").write_text(f"import os\nos.chdir({str(tmp_path)!r})\n{program}")
    python(tmp_path / "loop.py")
    before, after = (
        nli_jax.audit(folder, "synthetic:train", limit=2000, rules="R2,R3,R4")
        for folder in (start, tmp_path / "runs" / "own-loop")
    )
    losses = [sum(rule.mean_loss for rule in audit.rules.values()) for audit in (before, after)]
    assert losses[1] < 0.9 * losses[0] and after.accuracy > before.accuracy - 0.02
