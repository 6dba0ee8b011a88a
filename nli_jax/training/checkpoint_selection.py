"""Choosing among a repair's checkpoints on dev pairs."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from nli_jax.auditing.tally import audit_of, predicted_labels
from nli_jax.base.figures import percent
from nli_jax.base.folders import write_json
from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.pairs import Pair
from nli_jax.evidence.scorer import with_evidence
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.scorer import Scorer
from nli_jax.settings.run import Selecting
from nli_jax.training.step import Metrics

log = logging.getLogger(__name__)

_BISECTIONS = 4
_CHOSEN, _CANDIDATES = "chosen", "candidates.json"


class CheckpointSelection:
    """Keeps the checkpoint with the fewest violations, of those whose accuracy is near the original's.

    The original, as step 0, is a candidate too. Where no dev pair has a label, its answers stand in for labels.
    If the last checkpoint is below the floor, the way to it is bisected for a model above (Wortsman et al. 2022).
    With `keep` "last" there is no choice: a control must get as many steps as what it is compared with.
    With a `folder`, the choice so far outlives the process.
    """

    def __init__(
        self,
        folder: RunFolder | None,
        model: Model,
        original: Scorer,
        dev: Sequence[Pair],
        rules: RuleSet,
        settings: Selecting,
    ) -> None:
        self._model, self._dev, self._rules, self._keep = model, dev, rules, settings.keep
        self._folder, self._best = folder, None
        file = folder and folder.path / _CANDIDATES
        self._measure = "accuracy" if any(pair.label for pair in dev) else "agreement"
        if self._measure == "agreement":
            answers = as_scorer(with_evidence(original, "auto"))([pair.texts for pair in dev])
            said = predicted_labels(model.labels, answers)
            self._dev = [Pair(*pair.texts, label) for pair, label in zip(dev, said, strict=True)]
        stored = read_json(file)["candidates"] if file and file.exists() else [self._judge(0, 1, original)]
        self._candidates = {(candidate["step"], candidate["share"]): candidate for candidate in stored}
        self._floor = self._candidates[0, 1]["accuracy"] - settings.max_accuracy_drop

    def consider(self, step: int, params: Params) -> Metrics:
        candidate = self._add(step, 1, params)
        if self._keep == "best" and self._chosen() is candidate:
            self._best = params["params"]
            if self._folder:  # two are kept, as a step taken again on a GPU may lose to the one before
                self._folder.store(_CHOSEN).save(step, params["params"], keep=2)
        if self._folder:
            write_json(self._folder.path / _CANDIDATES, self.to_dict())
        rates = {f"dev_{name}": rate for name, rate in candidate["rates"].items() if rate is not None}
        return {f"dev_{self._measure}": candidate["accuracy"], "dev_violations": candidate["violations"], **rates}

    def settle(self, last: Params) -> Params:
        """The parameters to keep, given those that training ended with."""
        if self._keep == "last":
            return last
        near, too_far = 0.0, self._candidates[max(self._candidates)]
        for _ in range(_BISECTIONS):
            if too_far["violations"] >= self._chosen()["violations"]:
                break
            share = (near + too_far["share"]) / 2
            candidate = self._add(too_far["step"], share, self._blend(last, share))
            near, too_far = (share, too_far) if self._is_accurate(candidate) else (near, candidate)
        if (share := self._chosen()["share"]) < 1:
            return self._blend(last, share)
        if step := self._chosen()["step"]:
            return self._model.params | {
                "params": self._folder.store(_CHOSEN).restore(step) if self._folder else self._best
            }
        log.warning(
            "no checkpoint had fewer violations and kept dev %s at %.2f%%, so the model is written UNCHANGED; "
            "try more pairs, a lower `weight` or `learning_rate`, or a wider `max_accuracy_drop`",
            self._measure,
            100 * self._floor,
        )
        return self._model.params

    def to_dict(self) -> dict[str, Any]:
        chosen = {key: self._chosen()[key] for key in ("step", "share")}
        return {"measure": self._measure, "floor": self._floor, **chosen, "candidates": [*self._candidates.values()]}

    def _blend(self, last: Params, share: float) -> Params:
        start = self._model.params["params"]
        return last | {"params": jax.tree.map(lambda a, b: a + share * (b - a), start, last["params"])}

    def _is_accurate(self, candidate: Mapping[str, Any]) -> bool:
        return candidate["accuracy"] >= self._floor - 1e-9

    def _add(self, step: int, share: float, params: Params) -> dict[str, Any]:
        self._candidates[step, share] = self._judge(step, share, dataclasses.replace(self._model, params=params))
        return self._candidates[step, share]

    def _judge(self, step: int, share: float, model: Model | Scorer) -> dict[str, Any]:
        result = audit_of(model, self._dev, self._rules)
        violations = sum(rule.violations for rule in result.rules.values())
        candidate: dict[str, Any] = {
            "step": step,
            "share": share,
            "accuracy": result.accuracy,
            "violations": violations,
        }
        candidate["rates"] = {name: rule.rate for name, rule in result.rules.items()}
        name = candidate_name(candidate)
        log.info("%s: dev %s %s, %d violations", name, self._measure, percent(result.accuracy), violations)
        return candidate

    def _chosen(self) -> dict[str, Any]:
        if self._keep == "last":
            return self._candidates[max(self._candidates)]
        accurate = filter(self._is_accurate, self._candidates.values())
        return min(accurate, key=lambda candidate: (candidate["violations"], -candidate["accuracy"]))


def candidate_name(candidate: Mapping[str, Any]) -> str:
    way = f"{candidate['share']:.0%} of the way to " if candidate["share"] < 1 else ""
    return f"{way}step {candidate['step']:,}" if candidate["step"] else "the original"
