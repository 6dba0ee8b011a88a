"""`nli-jax run`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.cli.output import print_json
from nli_jax.data.files import read_lines
from nli_jax.jobs.run import rules_of, run
from nli_jax.report import page
from nli_jax.report.comparison import compare
from nli_jax.report.finds import describe, examples
from nli_jax.runtime import hosts
from nli_jax.training.config import load_config, typed

EXAMPLES = 4


def main(arguments: Namespace) -> None:
    shortcuts = {"seed": arguments.seed, "data.limit": arguments.limit}
    overrides = arguments.overrides | {key: value for key, value in shortcuts.items() if value is not None}
    config = load_config(arguments.config, overrides)
    folder = RunFolder(arguments.workdir or Path("runs", Path(arguments.config).stem))
    if arguments.coordinator:
        hosts.connect(arguments.coordinator, arguments.processes, arguments.process_id)
    results = run(config, folder)
    if not hosts.is_first():
        return
    finds, worst = _rows(folder.violations), _rows(folder.worst)
    cases = {
        f"{heading}, {when}": [row for row in rows if row["model"] == when]
        for heading, rows in (("Violations that a search made", finds), ("Violations in the data", worst))
        for when in results["audit"]
    }
    facts = {
        "Config": arguments.config,
        "Model": config.init_from or config.model.architecture,
        "Measured on": results["data"],
    }
    curves = page.training_curves(_rows(folder.metrics))
    rules = rules_of(typed(config))
    report = page.Page("Run", facts, rules, results["audit"], results["attack"], cases, curves)
    written = report.write(folder.path)
    if arguments.json:
        print_json(results)
        return
    print(compare(results["data"], results["audit"], results["attack"]))
    if results["attack"]:
        when = next(iter(results["attack"]))
        print(f"\nFinds in {results['data']} against the model {when}, marked [-removed-]{{+added+}}:")
        for find in examples((find for find in finds if find["model"] == when), EXAMPLES):
            print(f"\n{describe(find, rules)}")
    print(f"\nThe run is in {folder.path}, which loads as --model; see also {written}.")


def _rows(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, read_lines(path))) if path.exists() else []
