"""`nli-jax study`."""

import importlib.util
from argparse import Namespace
from pathlib import Path

from nli_jax.base.folders import locked, staged, write_text
from nli_jax.errors import InputError
from nli_jax.studies.runner import load_study, run_study, with_rows
from nli_jax.studies.table import draw, markdown, table_csv
from nli_jax.studies.workspace import Workspace

_MARKDOWN, _CSV = "results.md", "results.csv"


def main(arguments: Namespace) -> None:
    study = with_rows(load_study(arguments.study, arguments.preset), arguments.rows)
    seeds = list(dict.fromkeys(arguments.seeds))
    if study.plots and importlib.util.find_spec("matplotlib") is None:
        raise InputError("this study draws a plot: run `pip install '.[plots]'` in the nli-jax folder")
    workspace = Workspace(arguments.workdir or Path("runs", arguments.preset), arguments.overrides)
    changes = "".join(f", {key}={value}" for key, value in arguments.overrides.items() if key != "data.root")
    spread = ": mean ± standard deviation" if len(seeds) > 1 else ""
    note = f"Preset `{arguments.preset}`{changes}; seeds {', '.join(map(str, seeds))}{spread}. Rates are in percent."
    folder, plots = (
        workspace.path / Path(arguments.study).stem,
        {f"{name}.png": plot for name, plot in study.plots.items()},
    )
    with locked(folder), staged(folder, [_MARKDOWN, _CSV, *plots], overwrite=True) as staging:
        results = run_study(study, workspace, seeds)
        text = markdown(study, results, note)
        write_text(staging / _MARKDOWN, text)
        write_text(staging / _CSV, table_csv(study, results, seeds))
        for name, plot in plots.items():
            draw(study, plot, results, staging / name)
    print(f"{text}\nThe table is in {folder}, as Markdown and CSV.")
