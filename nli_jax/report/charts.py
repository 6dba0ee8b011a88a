"""Line charts of training metrics, laid out for the page's template."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Points = Sequence[tuple[float, float]]
"""(step, value)."""

_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 274, 8, 88
"""The plotting area within the template's view box. The margin has room for a label of nine characters."""
_REGULARISING = ("regularise", "control")
"""These phases start from the same model and take the same steps, so they share their axes."""


class Chart(NamedTuple):
    title: str
    lines: Mapping[str, str]
    """The coordinates of each series, by its name."""
    steps: tuple[float, float]
    values: tuple[str, str]
    """The labels of the lowest and the highest."""


def chart(title: str, series: Mapping[str, Points]) -> Chart:
    """Draws several series on the same axes.

    >>> chart("loss", {"control": [(0, 2.0), (10, 1.0)], "regularise": [(0, 3.0)]}).values
    ('1', '3')
    """
    steps, values = zip(*(point for points in series.values() for point in points), strict=True)
    first, last, low, high = min(steps), max(steps), min(values), max(values)

    def position(step: float, value: float) -> str:
        x = _LEFT + (_RIGHT - _LEFT) * (step - first) / ((last - first) or 1)
        return f"{x:.1f},{_BOTTOM - (_BOTTOM - _TOP) * (value - low) / ((high - low) or 1):.1f}"

    # The first point is repeated, so that a series of one point is drawn as a dot.
    lines = {name: " ".join(position(*point) for point in (points[0], *points)) for name, points in series.items()}
    return Chart(title, lines, (first, last), (f"{low:.3g}", f"{high:.3g}"))


def training_charts(rows: Iterable[Mapping[str, Any]]) -> list[Chart]:
    """From the rows of metrics.jsonl, charts the loss, each of its terms, and all that was measured on dev pairs."""
    curves: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        group = _REGULARISING[0] if row["phase"] in _REGULARISING else row["phase"]
        for name, value in row.items():
            if (name == "loss" or name.startswith(("loss/", "dev_"))) and value is not None:
                title = name.replace("loss/", "loss term ").replace("_", " ")
                curves[f"{group}: {title}"][row["phase"]].append((row["step"], value))
    return [chart(title, series) for title, series in curves.items() if sum(map(len, series.values())) > 1]
