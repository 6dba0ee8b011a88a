"""From a claim's signals to its probability of being supported: a few weights and a threshold, fitted and stored."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from scipy.special import expit, log_expit

from nli_jax.checkpoints.contents import CALIBRATION
from nli_jax.checkpoints.manifest import read_manifest
from nli_jax.errors import InputError
from nli_jax.evidence.signals import Signals

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name(CALIBRATION)
OWN = "own_calibration"
"""In the origin of a model that has no folder yet."""
STIFFNESS = 2.0
"""How much a fit to users' labels holds to the weights that it starts from."""


class Example(NamedTuple):
    """Claims that have one label: a sentence, or all those of an answer."""

    claims: Sequence[Signals]
    supported: bool
    weight: float = 1.0


class Calibration(BaseModel, frozen=True):
    format: Literal["nli-jax calibration"] = "nli-jax calibration"
    version: int = FORMAT_VERSION
    weights: dict[str, FiniteFloat]
    """Of each signal, in the log odds of support."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    """The least probability that counts as supported."""
    fitted: dict[str, Any] = {}
    """With which model, and on what."""

    def probability(self, signals: Signals) -> float:
        return float(expit(sum(weight * signals[name] for name, weight in self.weights.items())))

    def refitted(self, examples: Sequence[Example], stiffness: float = STIFFNESS) -> "Calibration":
        """By maximum likelihood. Moving a weight other than the bias by d costs `stiffness` × d² ÷ 2.

        >>> sure = Calibration(weights={"bias": 5.0})
        >>> examples = [Example([{"bias": 1}], label) for label in (True, True, True, False)]
        >>> round(sure.refitted(examples, 1).probability({"bias": 1}), 2)
        0.75
        """
        from scipy.optimize import minimize

        names, start = list(self.weights), np.array(list(self.weights.values()))
        rows = np.array([[claim[name] for name in names] for each in examples for claim in each.claims])
        owner = np.repeat(np.arange(len(examples)), [len(each.claims) for each in examples])
        supported, weight = np.array([e.supported for e in examples]), np.array([e.weight for e in examples])
        springs = stiffness * (np.array(names) != "bias")

        def loss(weights: Float[np.ndarray, " signals"]) -> tuple[float, Float[np.ndarray, " signals"]]:
            scores, moved = rows @ weights, weights - start
            log_all = np.bincount(owner, log_expit(scores)).clip(max=-1e-12)
            likelihood = np.where(supported, log_all, np.log(-np.expm1(log_all)))
            slopes = weight * np.where(supported, 1, np.exp(log_all) / np.expm1(log_all))
            gradient = springs * moved - (slopes[owner] * expit(-scores)) @ rows
            return springs @ moved**2 / 2 - weight @ likelihood, gradient

        best = minimize(loss, start, jac=True, method="L-BFGS-B").x
        return self.model_copy(update={"weights": dict(zip(names, best.round(4).tolist(), strict=True))})


def threshold_for(
    supported: Bool[np.ndarray, " cases"],
    probabilities: Float[np.ndarray, " cases"],
    precision: float | None = None,
    recall: float | None = None,
) -> float:
    """For flagging: the best recall at that precision, or else the best precision at that recall.

    >>> threshold_for(np.array([False, True, False, True]), np.array([0.2, 0.4, 0.6, 0.8]), recall=1)
    0.7
    """
    values, place = np.unique(probabilities, return_inverse=True)
    found, flagged = np.bincount(place, ~supported).cumsum(), np.bincount(place).cumsum()
    precisions, recalls = found / flagged, found / found[-1]
    merit = recalls * (precisions >= precision) if precision else precisions * (recalls >= (recall or 0))
    merit[values >= 1] = 0  # What claims nothing is never flagged.
    if not merit.any():
        name, asked, most = ("precision", precision, precisions) if recall is None else ("recall", recall, recalls)
        best = most[values < 1].max(initial=0)
        raise InputError(f"no threshold gives `for_{name}={asked}` on these labels; the most is {best:.3f}")
    return float(np.append(values, 1)[merit.argmax() :][:2].mean())


@cache
def shipped() -> Calibration:
    return Calibration(**read_manifest(SHIPPED, FORMAT_VERSION))


def read_calibration(path: Path) -> Calibration:
    try:
        found = Calibration(**read_manifest(path, FORMAT_VERSION))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: this is not a calibration ({first['loc'][0]}: {first['msg']})") from None
    if unknown := found.weights.keys() - shipped().weights.keys():
        raise InputError(f"{path}: there is no signal {min(unknown)!r}; they are {', '.join(shipped().weights)}")
    return found


def calibration_of(origin: Mapping[str, Any]) -> Calibration:
    """The model's own, or else the shipped one."""
    return own_calibration(origin) or shipped()


def own_calibration(origin: Mapping[str, Any]) -> Calibration | None:
    """That which a repair has just fitted, or that in the model's folder."""
    if OWN in origin:
        return Calibration(**origin[OWN])
    path = Path(str(model := origin.get("model")), CALIBRATION)
    return read_calibration(path) if isinstance(model, str) and path.is_file() else None
