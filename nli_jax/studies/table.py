"""Formats a study's results as Markdown, CSV and plots."""

import csv
import io
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from scipy.special import stdtrit

from nli_jax.report.finds import describe, examples
from nli_jax.scoring.violation import violation_from
from nli_jax.studies.spec import FreshAttack, Plot, Row, Study, describe_labels

Results = Sequence[Sequence[Mapping[str, Any]]]
"""For each row, a result for each seed."""


def markdown(study: Study, results: Results, note: str) -> str:
    labels, columns = headers(study, results)
    columns = list(study.columns or columns)
    cells = [
        (row, [_cell(c, _values(seeds, c)) for c in columns]) for row, seeds in zip(study.rows, results, strict=True)
    ]
    parts = [f"# {study.title}", note, _table(labels, columns, cells)]
    if differences := [
        (row, [_difference(column, seeds, results[control]) for column in columns])
        for row, seeds in zip(study.rows, results, strict=True)
        if (control := study.control_of(row)) is not None
    ]:
        interval = (
            ", paired by seed, with its 95% interval" if len(results[0]) > 1 else "; an interval needs more seeds"
        )
        parts += [f"Each row minus {_describe_baseline(study)}{interval}:", _table(labels, columns, differences)]
    parts += [f"![{name}]({name}.png)" for name in study.plots]
    for row, seeds in zip(study.rows, results, strict=True):
        count = sum(measure.examples for measure in row.measures if isinstance(measure, FreshAttack))
        if shown := "\n\n".join(map(describe, examples(map(violation_from, seeds[0]["finds"]), count))):
            indented = "\n".join(f"    {line}".rstrip() for line in shown.split("\n"))  # as code, markup stays text
            parts += [f"## {row.title}", indented]
    return "\n\n".join(parts) + "\n"


def _describe_baseline(study: Study) -> str:
    """Names the row that the others are compared with. Only a run with λ = 0 is called a control."""
    baselines = [study.rows[index] for row in study.rows if (index := study.control_of(row)) is not None]
    if all(row.run and row.run.is_control for row in baselines):
        return "its control (λ = 0)"
    return f"the row with {describe_labels(study.baseline_labels)}"


def table_csv(study: Study, results: Results, seeds: Sequence[int]) -> str:
    """Formats a line for each row and seed, with rates as fractions."""
    labels, columns = headers(study, results)
    text = io.StringIO()
    writer = csv.DictWriter(text, [*labels, "seed", *columns], lineterminator="\n")
    writer.writeheader()
    for row, by_seed in zip(study.rows, results, strict=True):
        writer.writerows(
            {**row.labels, "seed": seed, **result["figures"]} for seed, result in zip(seeds, by_seed, strict=True)
        )
    return text.getvalue()


def draw(study: Study, plot: Plot, results: Results, path: Path) -> None:
    """Plots the means over seeds, with bars of one standard deviation. The x values are evenly spaced."""
    from matplotlib.figure import Figure

    panels: dict[str, list[tuple[Any, Sequence[Mapping[str, Any]]]]] = {}
    for row, seeds in zip(study.rows, results, strict=True):
        panels.setdefault(row.labels[plot.panels], []).append((row.labels[plot.x], seeds))
    figure = Figure(figsize=(1.5 + 4.5 * len(panels), 3.8), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    are_counts = any(isinstance(value, int) for seeds in results for value in _values(seeds, plot.columns[0]))
    scale = 1 if are_counts else 100
    for axes, (title, points) in zip(all_axes, panels.items(), strict=True):
        for column in plot.columns:
            series = [[scale * value for value in _values(seeds, column)] for _, seeds in points]
            means = [mean(values) if values else float("nan") for values in series]
            spreads = [stdev(values) if len(values) > 1 else 0 for values in series]
            axes.errorbar([str(x) for x, _ in points], means, spreads, marker="o", label=column)
        axes.set(title=title, xlabel=plot.x)
        axes.grid(alpha=0.3)
    all_axes[0].set_ylabel("count" if are_counts else "percent")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=150)


def headers(study: Study, results: Results) -> tuple[list[str], list[str]]:
    """Returns the names of the columns of labels, and those of all measured columns."""
    labels = dict.fromkeys(name for row in study.rows for name in row.labels)
    return list(labels), list(dict.fromkeys(name for seeds in results for name in seeds[0]["figures"]))


def _values(seeds: Sequence[Mapping[str, Any]], column: str) -> list[Any]:
    return [value for result in seeds if (value := result["figures"].get(column)) is not None]


def _table(labels: list[str], columns: list[str], rows: Sequence[tuple[Row, list[str]]]) -> str:
    lines = [[*labels, *columns], [*["---"] * len(labels), *["---:"] * len(columns)]]
    lines += [[*(str(row.labels.get(name, "")) for name in labels), *cells] for row, cells in rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |" for cells in lines)


def _shown(column: str, like: float, value: float, sign: str = "") -> str:
    if isinstance(like, int):
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.3f}" if column.startswith("log loss") else f"{100 * value:{sign}.2f}"


def _cell(column: str, values: list[Any]) -> str:
    if not values:
        return "-"
    has_spread = len(values) > 1 and not isinstance(values[0], int)
    return _shown(column, values[0], mean(values)) + (f" ± {_shown(column, 0.0, stdev(values))}" if has_spread else "")


def _difference(column: str, seeds: Sequence[Mapping[str, Any]], controls: Sequence[Mapping[str, Any]]) -> str:
    """Formats the mean difference from the control. Its Student's interval covers only the variation between seeds."""
    both = (_values(of_seed, column) for of_seed in zip(seeds, controls, strict=True))
    if not (gaps := [values[0] - values[1] for values in both if len(values) == 2]):
        return "-"
    shown = partial(_shown, column, gaps[0], sign="+")
    if len(gaps) == 1:
        return shown(gaps[0])
    reach = stdtrit(len(gaps) - 1, 0.975) * stdev(gaps) / len(gaps) ** 0.5
    return f"{shown(mean(gaps))} ({shown(mean(gaps) - reach)} to {shown(mean(gaps) + reach)})"
