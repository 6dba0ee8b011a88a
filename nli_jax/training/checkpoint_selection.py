"""Chooses which of a repair's checkpoints to keep, by their violations and accuracy on dev pairs."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from nli_jax.auditing.sample import AuditData
from nli_jax.auditing.tally import Tally, correct_labels, tally
from nli_jax.base.folders import write_json
from nli_jax.base.formatting import percent
from nli_jax.checkpoints import migrations
from nli_jax.checkpoints.manifest import read_json
from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.data.pairs import Pair
from nli_jax.data.sets import as_sets
from nli_jax.errors import InputError
from nli_jax.evidence.checker import UncalibratedChecker
from nli_jax.evidence.scorer import with_evidence
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.models.trees import as_dicts, with_checkpoint
from nli_jax.scoring.callables import as_scorer
from nli_jax.scoring.scorer import CachedScorer, Scorer, answered
from nli_jax.settings.run import CheckpointConfig
from nli_jax.training.claims import Claims
from nli_jax.training.step import Metrics

log = logging.getLogger(__name__)

DEFAULT_ACCURACY_DROP = 0.005
"""How far dev accuracy may fall by default, in addition to one standard error of the fall."""
MIN_GAIN = 0.1
"""The share by which a checkpoint must lower the original's violations to count as better."""
AUC = "AUC"
_ENOUGH_LABELS = 200
"""With this many labelled dev pairs, accuracy is measured on those alone."""
_BISECTIONS = 3
"""How many interpolations between the original and the last checkpoint are tried at most."""
_CHOSEN, _CANDIDATES = "chosen", "candidates.json"


class CheckpointSelection:
    """Keeps the checkpoint with the fewest violations, among those whose accuracy is near the original's.

    Violations are counted on the dev pairs and their `edited` copies. A model can avoid violations by predicting a
    label less often, so the count, stored as "weighted", is adjusted for that in two ways. Each rule's rate is applied
    to at least as many cases as the original model had. The total is then divided by the largest relative fall in how
    often any label is predicted.

    A later checkpoint wins if its count is within one standard error of the lowest. Its learning rate has decayed
    further, and so small a gap on a sample of dev pairs is mostly chance.

    If few dev pairs have labels, an unlabelled pair counts as right with the probability that the original model gives
    to the prediction. If the last checkpoint is not accurate enough, its weights are interpolated with the original's,
    by bisection, to find a model that is (Wortsman et al. 2022).

    Dev `claims` are read as `check` shows them. If training follows their labels, the checkpoint with the highest AUC
    is kept instead. With `keep="last"` nothing is chosen, since a control must take as many steps as the run that it is
    compared with. With a `folder`, the choice so far survives the process.
    """

    def __init__(
        self,
        folder: RunFolder | None,
        model: Model,
        original: Scorer,
        dev: Sequence[Pair],
        rules: RuleSet,
        settings: CheckpointConfig,
        edited: Sequence[Pair] = (),
        claims: Claims | None = None,
    ) -> None:
        self._claims, self._scorers = claims, dict[tuple[int, float], Scorer]()
        self._model, self._rules, self._settings = model, rules, settings
        self._folder, self._best, self._sample = folder, dict[str, Any](), AuditData(as_sets([*dev, *edited]))
        self._original = self._tally(original)
        predictions, labelled = self._original.predictions[: len(dev)], np.array([bool(pair.label) for pair in dev])
        self._measure = "accuracy" if labelled.sum() >= min(len(dev) / 2, _ENOUGH_LABELS) else "agreement"
        self._measure = AUC if claims and claims.stands_for else self._measure
        right = correct_labels(model.labels, [pair.label for pair in dev])
        self._credit = np.where(labelled[:, None], right, predictions.astype(float))
        self._counted = np.flatnonzero(answered(predictions) & (labelled | (self._measure == "agreement")))
        if not len(self._counted):
            raise InputError("the model answers none of the dev pairs, so no checkpoint can be chosen on them")
        file = folder and folder.path / _CANDIDATES
        self._candidates = {(0, 1.0): self._describe(0, 1, self._original)}
        for earlier in migrations.candidates(read_json(file)) if file and file.exists() else ():
            self._candidates.setdefault((earlier["step"], earlier["share"]), earlier)

    def consider(self, step: int, params: Params) -> Metrics:
        """Evaluates the checkpoint of a step, saves it if it is the best so far, and returns its dev metrics."""
        candidate = self._add(step, 1, params)
        if self._settings.keep == "best" and self._chosen() is candidate:
            self._best = as_dicts(params["params"])
            if self._folder:  # two are kept, as a step taken again on a GPU may lose to the one before
                self._folder.store(_CHOSEN).save(step, as_dicts(params["params"]), keep=2)
        if self._folder:
            write_json(self._folder.path / _CANDIDATES, self.to_dict())
        rates = {f"dev_{name}": rate for name, rate in candidate["rates"].items() if rate is not None}
        return {f"dev_{self._measure}": candidate["accuracy"], "dev_violations": candidate["violations"], **rates}

    def final_params(self, step: int, last: Params) -> Params:
        """Returns the parameters to keep, given those that training ended with."""
        if (step, 1) not in self._candidates:
            self.consider(step, last)
        if self._settings.keep == "last":
            return last
        near, too_far = 0.0, self._candidates[step, 1]
        for _ in range(_BISECTIONS):
            if not self._is_better(too_far) or too_far["weighted"] >= self._chosen()["weighted"]:
                break
            share = (near + too_far["share"]) / 2
            candidate = self._add(step, share, self._interpolate(last, share))
            near, too_far = (share, too_far) if _is_accurate(candidate) else (near, candidate)
        if (share := self._chosen()["share"]) < 1:
            return self._interpolate(last, share)
        if step := self._chosen()["step"]:
            trained = self._folder.store(_CHOSEN).restore(step) if self._folder else self._best
            return with_checkpoint(self._model.params, trained or {})
        log.warning(
            "no checkpoint had %s, so the model is UNCHANGED; "
            "try more pairs, a lower `weight` or `learning_rate`, or a wider `max_accuracy_drop`",
            "a clearly higher dev AUC" if self._measure == AUC else f"lower rates and kept its dev {self._measure}",
        )
        return self._model.params

    @property
    def scorer(self) -> Scorer | None:
        """The chosen checkpoint's scorer with its dev predictions cached, if they were made in this process."""
        return self._scorers.get((self._chosen()["step"], self._chosen()["share"]))

    def to_dict(self) -> dict[str, Any]:
        chosen = {key: self._chosen()[key] for key in ("floor", "step", "share")}
        return {"measure": self._measure, **chosen, "candidates": [*self._candidates.values()]}

    def _interpolate(self, last: Params, share: float) -> Params:
        start = self._model.params["params"]
        return last | {"params": jax.tree.map(lambda a, b: a + share * (b - a), start, last["params"])}

    def _add(self, step: int, share: float, params: Params) -> dict[str, Any]:
        scorer = CachedScorer(as_scorer(self._model.with_params(params)))
        candidate = self._candidates[step, share] = self._describe(step, share, self._tally(scorer))
        if candidate is self._chosen():
            self._scorers = {(step, share): scorer}
        return candidate

    def _tally(self, scorer: Scorer) -> Tally:
        dev_scorer = UncalibratedChecker(scorer) if self._claims else as_scorer(with_evidence(scorer, "auto"))
        return tally(dev_scorer, self._sample, self._rules)

    def _credits(self, result: Tally) -> Float[np.ndarray, " pairs"]:
        return self._credit[self._counted, result.predictions[self._counted].argmax(axis=1)]

    def _describe(self, step: int, share: float, result: Tally) -> dict[str, Any]:
        """Returns the record of a candidate: its accuracy, the lowest accuracy allowed, and its adjusted violations."""
        audit, original = result.audit, self._original.audit
        credits, before, drop = self._credits(result), self._credits(self._original), self._settings.max_accuracy_drop
        if drop is None:
            drop = DEFAULT_ACCURACY_DROP + float(np.std(credits - before)) / math.sqrt(len(credits))
        rates = {name: rule.rate for name, rule in audit.rules.items()}
        weighted = sum(
            old.violations if (rate := rates[name]) is None else max(rate * old.body, audit.rules[name].violations)
            for name, old in original.rules.items()
        )
        smoothing = 1 + original.pairs / 100  # so that a rare label's count, which is mostly chance, says little
        label_retention = min(
            1,
            *(
                (audit.predicted[label] + smoothing) / (count + smoothing)
                for label, count in original.predicted.items()
            ),
        )
        candidate: dict[str, Any] = {
            **{"step": step, "share": share, "accuracy": float(credits.mean()), "floor": float(before.mean()) - drop},
            **{
                "violations": sum(rule.violations for rule in audit.rules.values()),
                "weighted": weighted / label_retention,
            },
            "rates": rates,
        }
        if self._measure == AUC:  # what counts is the share of claims that are ranked wrongly
            candidate |= {"accuracy": audit.auc or 0.0, "floor": 0.0, "weighted": 100 * (1 - (audit.auc or 0))}
        summary = candidate_name(candidate), self._measure, percent(candidate["accuracy"]), candidate["violations"]
        log.info("%s: dev %s %s, %d violations of %s", *summary, ",".join(rule.name for rule in self._rules))
        return candidate

    def _is_better(self, candidate: Mapping[str, Any]) -> bool:
        return bool(candidate["weighted"] < (1 - MIN_GAIN) * self._candidates[0, 1]["weighted"])

    def _chosen(self) -> dict[str, Any]:
        if self._settings.keep == "last":
            return self._candidates[max(self._candidates)]
        better = [
            candidate
            for candidate in self._candidates.values()
            if _is_accurate(candidate) and self._is_better(candidate)
        ]
        if not better:
            return self._candidates[0, 1]
        lowest = min(candidate["weighted"] for candidate in better)
        standard_error = 0 if self._measure == AUC else math.sqrt(lowest)
        as_good = (candidate for candidate in better if candidate["weighted"] <= lowest + standard_error)
        return max(as_good, key=lambda candidate: (candidate["step"], candidate["share"]))


def check_above_chance(original: Scorer, pairs: Sequence[Pair]) -> None:
    """Refuses labels on which the model is clearly below chance. They are being misread, and would ruin it."""
    labelled = [pair for pair in pairs if pair.label]
    if not (labelled := labelled[:: len(labelled) // _ENOUGH_LABELS + 1]):
        return
    predictions = as_scorer(with_evidence(original, "auto"))([pair.texts for pair in labelled])
    known = answered(predictions)
    rights = correct_labels(original.labels, [pair.label for pair in labelled])[known]
    right, chance = rights[np.arange(len(rights)), predictions[known].argmax(axis=1)], rights.mean(axis=1)
    if right.sum() < chance.sum() - 2.5 * math.sqrt((chance * (1 - chance)).sum()):
        raise InputError(
            f"the model gets {right.mean():.0%} of {len(right)} labels right, where guessing would get "
            f"{chance.mean():.0%}. Check `label_order`, `label_map`, the columns and the model's own `labels`"
        )


def _is_accurate(candidate: Mapping[str, Any]) -> bool:
    return bool(candidate["accuracy"] >= candidate["floor"] - 1e-9)


def candidate_name(candidate: Mapping[str, Any]) -> str:
    way = f"{candidate['share']:.0%} of the way to " if candidate["share"] < 1 else ""
    return f"{way}step {candidate['step']:,}" if candidate["step"] else "the original"
