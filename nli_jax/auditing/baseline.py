"""Reads an earlier audit as the baseline of a gate, and checks that it measured the same thing."""

import json
import logging
import re
from collections.abc import Sequence

from pydantic import ValidationError

from nli_jax.auditing.result import FORMAT_VERSION, Audit, audit_from
from nli_jax.auditing.sample import AuditData
from nli_jax.data.files import FileName, read_lines
from nli_jax.errors import InputError
from nli_jax.logic.rules import RuleSet

log = logging.getLogger(__name__)


def read_audit(path: FileName) -> Audit:
    text = "".join(read_lines(path))
    try:
        stored = json.loads(text)
        if (version := stored.get("version", 1)) in range(1, FORMAT_VERSION + 1):
            return audit_from(stored)
    except json.JSONDecodeError as error:
        raise InputError.at(path, error.lineno, f"this is not JSON: {error.msg}", error.colno) from None
    except (AttributeError, ValidationError) as error:
        fault = error.errors()[0] if isinstance(error, ValidationError) else {"loc": ["it"], "msg": "is no object"}
        cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        raise InputError(f"{path} is not an audit.json, as an audit writes it ({cause})") from None
    raise InputError(f"{path} has format version {version!r}, and this release reads 1 to {FORMAT_VERSION}")


def check_comparable(baseline: Audit, sample: AuditData, rules: RuleSet, labels: Sequence[str]) -> None:
    """Refuses other data, other labels or a changed rule, and says which rules cannot be compared."""
    if baseline.pairs != len(sample.labels):
        raise _refusal(f"it has {baseline.pairs:,} pairs, and this audit {len(sample.labels):,}")
    if baseline.data_digest is None:
        if baseline.labelled != (labelled := sum(label is not None for label in sample.labels)):
            raise _refusal(f"it has {baseline.labelled:,} labelled pairs, and this audit {labelled:,}")
        log.warning("the baseline does not record its data or rules, so only their counts are checked")
    elif baseline.data_digest != sample.digest:
        raise _refusal("its pairs or their labels are not those of this audit")
    if set(baseline.predicted) != set(labels):
        raise _refusal(f"its model has {len(baseline.predicted)} classes, and this one {len(labels)}")
    formulas = {rule.name: rule.formula for rule in rules.within(labels)}
    for name, formula in formulas.items():
        if _with_numbered_variables(baseline.formulas.get(name, formula)) != _with_numbered_variables(formula):
            raise _refusal(f"its {name} is `{baseline.formulas[name]}`, and this audit's is `{formula}`")
    if baseline.accuracy is None and not formulas.keys() & baseline.rules.keys():
        raise _refusal("it has no accuracy, and none of these rules")
    if new := [name for name in formulas if name not in baseline.rules]:
        log.warning("%s not held to the baseline, which lacks them", ", ".join(new))
    if dropped := [name for name in baseline.rules if name not in formulas]:
        log.warning("%s not held to the baseline, as `rules` leaves them out", ", ".join(dropped))


def check_groundings(baseline: Audit, audit: Audit) -> None:
    """Refuses a baseline in which a rule had other groundings, as when a transformation has changed."""
    for name, counts in audit.rules.items():
        if (earlier := baseline.rules.get(name, counts).groundings) != counts.groundings and not counts.sampled:
            raise _refusal(f"its {name} has {earlier:,} groundings, and this audit's {counts.groundings:,}")
    for name, digest in audit.output_digests.items():
        if baseline.output_digests.get(name, digest) != digest:
            raise _refusal(f"the transformations of its {name} made other texts than they do now")


def _with_numbered_variables(formula: str) -> str:
    """Replaces a formula's variables by numbers, so that renaming them does not count as a change.

    >>> _with_numbered_variables("ent(P, H) -> not ent(pad(P, after=2), H)")
    'ent(0, 1) -> not ent(pad(0, after=2), 1)'
    """
    names: dict[str, int] = {}
    return re.sub(r"(?<=[( ])\w+(?=[,)])", lambda name: str(names.setdefault(name[0], len(names))), formula)


def _refusal(reason: str) -> InputError:
    return InputError(f"that audit cannot be the `baseline`: {reason}; audit the earlier model as you do this one")
