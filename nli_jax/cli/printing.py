"""How commands print their results."""

import logging
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from cyclopts import Parameter

from nli_jax.base.folders import to_json
from nli_jax.settings.shared import OutputConfig

log = logging.getLogger(__name__)

FLAT = Parameter(name="*")
"""Makes each field of a job's settings a flag."""
Json = Annotated[bool, Parameter(help="Print the result as JSON.")]


def show(result: Any, json: bool, settings: OutputConfig | None = None, as_text: Callable[[Any], str] = str) -> None:
    summary = result if isinstance(result, dict) or not json else result.to_dict()
    print(to_json(summary) if json else as_text(result), flush=True)
    point_to(settings)


def point_to(settings: OutputConfig | None) -> None:
    if settings and settings.out:
        report = settings.out / "report.html"
        log.info("the result is in %s%s", settings.out, f"; see {report}" if report.exists() else "")


def print_rows(rows: Iterable[Any]) -> None:
    for row in rows:
        print(to_json(row))
