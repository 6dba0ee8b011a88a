"""A study's results as Markdown, CSV and plots."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from nli_jax.report.finds import describe, examples
from nli_jax.scoring.violation import violation_from
from nli_jax.studies.spec import FreshAttack, Plot, Study

Results = Sequence[Sequence[Mapping[str, Any]]]
"""For each row, a result for each seed."""


def markdown(study: Study, results: Results, note: str) -> str:
    labels, columns = _headers(study, results)
    lines = [[*labels, *columns], [*["---"] * len(labels), *["---:"] * len(columns)]]
    for row, seeds in zip(study.rows, results, strict=True):
        lines.append(
            [*(str(row.labels.get(name, "")) for name in labels), *(_cell(_values(seeds, c)) for c in columns)]
        )
    parts = [f"# {study.title}", note, "\n".join(f"| {' | '.join(cells)} |" for cells in lines)]
    parts += [f"![{name}]({name}.png)" for name in study.plots]
    for row, seeds in zip(study.rows, results, strict=True):
        count = sum(measure.examples for measure in row.measures if isinstance(measure, FreshAttack))
        if shown := "\n\n".join(map(describe, examples(map(violation_from, seeds[0]["finds"]), count))):
            indented = "\n".join(f"    {line}".rstrip() for line in shown.split("\n"))  # as code, markup stays text
            parts += [f"## {', '.join(map(str, row.labels.values()))}", indented]
    return "\n\n".join(parts) + "\n"


def table_csv(study: Study, results: Results, seeds: Sequence[int]) -> str:
    """A line for each row and seed, with rates as fractions."""
    labels, columns = _headers(study, results)
    text = io.StringIO()
    writer = csv.DictWriter(text, [*labels, "seed", *columns], lineterminator="\n")
    writer.writeheader()
    for row, by_seed in zip(study.rows, results, strict=True):
        writer.writerows(
            {**row.labels, "seed": seed, **result["figures"]} for seed, result in zip(seeds, by_seed, strict=True)
        )
    return text.getvalue()


def draw(study: Study, plot: Plot, results: Results, path: Path) -> None:
    """Means over seeds, with bars of one standard deviation. The x values are evenly spaced, as λ includes zero."""
    from matplotlib.figure import Figure

    panels: dict[str, list[tuple[Any, Sequence[Mapping[str, Any]]]]] = {}
    for row, seeds in zip(study.rows, results, strict=True):
        panels.setdefault(row.labels[plot.panels], []).append((row.labels[plot.x], seeds))
    figure = Figure(figsize=(1.5 + 4.5 * len(panels), 3.8), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, points) in zip(all_axes, panels.items(), strict=True):
        for column in plot.columns:
            series = [[100 * value for value in _values(seeds, column)] for _, seeds in points]
            means = [mean(values) if values else float("nan") for values in series]
            spreads = [stdev(values) if len(values) > 1 else 0 for values in series]
            axes.errorbar([str(x) for x, _ in points], means, spreads, marker="o", label=column)
        axes.set(title=title, xlabel=plot.x)
        axes.grid(alpha=0.3)
    all_axes[0].set_ylabel("percent")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=150)


def _headers(study: Study, results: Results) -> tuple[list[str], list[str]]:
    labels = dict.fromkeys(name for row in study.rows for name in row.labels)
    return list(labels), list(dict.fromkeys(name for seeds in results for name in seeds[0]["figures"]))


def _values(seeds: Sequence[Mapping[str, Any]], column: str) -> list[Any]:
    return [value for result in seeds if (value := result["figures"].get(column)) is not None]


def _cell(values: list[Any]) -> str:
    if not values:
        return "-"
    if isinstance(values[0], int):
        return f"{mean(values):,.0f}"
    return f"{100 * mean(values):.2f}" + (f" ± {100 * stdev(values):.2f}" if len(values) > 1 else "")
