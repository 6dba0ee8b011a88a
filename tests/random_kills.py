"""python -m tests.random_kills: kills a run at twenty random moments, and compares its end with an unbroken run's.

It takes minutes, so the test suite stops a small run at two chosen moments instead.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import nli_jax
from tests.support import TINY_CONFIG

KILLS = 20


def start(folder):
    command = [sys.executable, "-m", "nli_jax", "run", TINY_CONFIG, "--workdir", folder, "--config.checkpoint_every=20"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def logged(folder):
    file = folder / "metrics.jsonl"
    return file.read_text().count("\n") if file.exists() else 0


def main():
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as root:
        unbroken, killed = Path(root, "unbroken"), Path(root, "killed")
        assert start(unbroken).wait() == 0
        for rows in sorted(rng.sample(range(logged(unbroken) - 4), KILLS)):
            with start(killed) as process:
                began = time.time()
                while logged(killed) <= rows or (killed / "metrics.jsonl").stat().st_mtime < began:
                    assert process.poll() is None
                    time.sleep(0.005)
                time.sleep(rng.uniform(0, 0.15))
                process.kill()
            unfinished = [path.name for path in killed.glob("checkpoints/*/*tmp*")]
            print(f"killed after {logged(killed)} rows of metrics{', while saving' if unfinished else ''}", flush=True)
        assert start(killed).wait() == 0
        models = [nli_jax.load(folder) for folder in (unbroken, killed)]
        jax.tree.map(np.testing.assert_array_equal, *((model.params, model.lm.params) for model in models))
        for name in ("results.json", "violations.jsonl"):
            assert (killed / name).read_text() == (unbroken / name).read_text()
    print(f"After {KILLS} kills, the weights, results and finds are those of the unbroken run.")


if __name__ == "__main__":
    main()
