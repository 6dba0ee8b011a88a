"""An earlier audit.json, as what a gate holds a model to."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nli_jax.auditing.result import FORMAT_VERSION, Audit
from nli_jax.auditing.sample import Sample
from nli_jax.base.statistics import Interval, wilson
from nli_jax.data.files import FileName, read_lines
from nli_jax.errors import InputError
from nli_jax.logic.rules import RuleSet

log = logging.getLogger(__name__)

Estimate = tuple[float, Interval]


@dataclass(frozen=True)
class Baseline:
    path: FileName
    accuracy: Estimate | None
    rates: dict[str, Estimate | None]
    """None for a rule that had no cases."""
    labels: frozenset[str]
    pairs: int
    labelled: int
    groundings: dict[str, int]
    output_digests: dict[str, str]
    formulas: dict[str, str]
    data_digest: str | None
    """Version 1 has neither this nor `formulas`. Only its counts can show that it measured something else."""

    def check_comparable(self, sample: Sample, rules: RuleSet, labels: Sequence[str]) -> None:
        """Refuses other data, other labels or a changed rule, and says which rules cannot be compared."""
        if self.pairs != len(sample.labels):
            raise self._refusal(f"it has {self.pairs:,} pairs, and this audit {len(sample.labels):,}")
        if self.data_digest is None:
            if self.labelled != (labelled := sum(label is not None for label in sample.labels)):
                raise self._refusal(f"it has {self.labelled:,} labelled pairs, and this audit {labelled:,}")
            log.warning("%s does not record its data or rules, so only their counts are checked", self.path)
        elif self.data_digest != sample.digest:
            raise self._refusal("its pairs or their labels are not those of this audit")
        if self.labels != set(labels):
            raise self._refusal(f"its model has {len(self.labels)} classes, and this one {len(labels)}")
        formulas = {rule.name: rule.formula for rule in rules.within(labels)}
        for name, formula in formulas.items():
            if self.formulas.get(name, formula) != formula:
                raise self._refusal(f"its {name} is `{self.formulas[name]}`, and this audit's is `{formula}`")
        if not self.accuracy and not any(map(self.rates.get, formulas)):
            raise self._refusal("it has no accuracy, and no rate for any of these rules")
        if new := [name for name in formulas if not self.rates.get(name)]:
            log.warning("%s not held to the baseline, which has no cases of them", ", ".join(new))
        if dropped := [name for name in self.rates if name not in formulas]:
            log.warning("%s not held to the baseline, as --rules leaves them out", ", ".join(dropped))

    def check_groundings(self, audit: Audit) -> None:
        for name, counts in audit.rules.items():
            if (then := self.groundings.get(name, counts.groundings)) != counts.groundings:
                raise self._refusal(f"its {name} has {then:,} groundings, and this audit's {counts.groundings:,}")
        for name, digest in audit.output_digests.items():
            if self.output_digests.get(name, digest) != digest:
                raise self._refusal(f"the transformations of its {name} made other texts than they do now")

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self.path} cannot be the baseline: {reason}; audit the earlier model as you do this one")


def read_baseline(path: FileName) -> Baseline:
    text = "".join(read_lines(path))
    try:
        stored = json.loads(text)
        version = stored.get("version", 1)
        if version in range(1, FORMAT_VERSION + 1):
            return _baseline(path, stored)
    except json.JSONDecodeError as error:
        raise InputError.at(path, error.lineno, f"this is not JSON: {error.msg}", error.colno) from None
    except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not an audit.json, as `audit --out` or `--json` writes it: {cause}") from None
    raise InputError(f"{path} has format version {version!r}, and this release reads 1 to {FORMAT_VERSION}")


def _baseline(path: FileName, stored: Mapping[str, Any]) -> Baseline:
    accuracy, rules = stored["accuracy"], stored["rules"]
    bounds = None if accuracy is None else stored.get("accuracy_ci95") or wilson(accuracy, stored["labelled"])
    return Baseline(
        path=path,
        accuracy=_estimate(accuracy, bounds),
        rates={name: _estimate(counts["rate"], counts["ci95"]) for name, counts in rules.items()},
        labels=frozenset(stored["predicted"]),
        pairs=int(stored["pairs"]),
        labelled=int(stored["labelled"]),
        groundings={name: int(counts["groundings"]) for name, counts in rules.items()},
        output_digests=dict(stored.get("output_digests", {})),
        formulas=dict(stored.get("formulas", {})),
        data_digest=stored.get("data_digest"),
    )


def _estimate(value: Any, bounds: Any) -> Estimate | None:
    if value is None:
        return None
    low, high = bounds
    if not 0 <= low <= value <= high <= 1:
        raise ValueError(f"{value} is not a fraction within its interval, {low} to {high}")
    return value, (low, high)
