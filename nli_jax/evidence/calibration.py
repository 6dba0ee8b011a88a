"""From a claim's features to its probability of being supported: a few weights and a threshold, fitted and stored."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from pydantic import BaseModel, Field, FiniteFloat, SerializerFunctionWrapHandler, ValidationError, model_serializer
from scipy.special import expit, log_expit

from nli_jax.checkpoints.contents import CALIBRATION
from nli_jax.checkpoints.manifest import read_json, read_manifest
from nli_jax.errors import InputError
from nli_jax.evidence import features_version_1
from nli_jax.evidence.features import BIAS, MODEL, PENALTIES, Features

FORMAT_VERSION = 2
"""Version 1 weighs other features, and shows the model only the closest evidence."""
SHIPPED = Path(__file__).with_name(CALIBRATION)
SHIPPED_FOR_SENTENCES = SHIPPED.with_name("calibration_minilm.json")
_SENTENCE_MODEL = re.compile(r"cross-encoder\W+nli-|MiniLM")
"""These models were trained on sentence pairs alone, and are at chance on a passage."""
VETO_FACTOR = 0.01
"""The probability of a claim that cannot pass, such as a contradicted one, is multiplied by this."""
OWN = "own_calibration"
"""In the origin of a model that has no folder yet."""
STIFFNESS = 2.0
"""How much a fit to users' labels holds to the weights that it starts from."""
_LEAST_MODEL_WEIGHT = 0.1


class Example(NamedTuple):
    """Claims that have one label: a sentence, or all those of an answer."""

    claims: Sequence[Features]
    supported: bool
    weight: float = 1.0


class Calibration(BaseModel, frozen=True):
    format: Literal["nli-jax calibration"] = "nli-jax calibration"
    version: int = FORMAT_VERSION
    weights: dict[str, FiniteFloat]
    """Of each feature, in the log odds of support."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    """The least probability that counts as supported."""
    context_words: int = Field(default=0, ge=0, le=10_000)
    """The most words of the contexts that the model is shown. With 0 it sees only the closest evidence."""
    fitted: dict[str, Any] = {}
    """With which model, and on what."""

    @model_serializer(mode="wrap")
    def _in_its_own_version(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if self.version > 1 or name != "context_words"}

    def probability(self, features: Features) -> float:
        return float(expit(sum(weight * features[name] for name, weight in self.weights.items())))

    def refitted(self, examples: Sequence[Example], stiffness: float = STIFFNESS) -> "Calibration":
        """By maximum likelihood. Moving a weight other than the bias by d costs `stiffness` × d² ÷ 2.

        The model's weight stays positive, and what the contexts lack can only lower the probability.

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
        springs = stiffness * (np.array(names) != BIAS)

        def loss(weights: Float[np.ndarray, " features"]) -> tuple[float, Float[np.ndarray, " features"]]:
            scores, moved = rows @ weights, weights - start
            log_all = np.bincount(owner, log_expit(scores)).clip(max=-1e-12)
            likelihood = np.where(supported, log_all, np.log(-np.expm1(log_all)))
            slopes = weight * np.where(supported, 1, np.exp(log_all) / np.expm1(log_all))
            gradient = springs * moved - (slopes[owner] * expit(-scores)) @ rows
            return springs @ moved**2 / 2 - weight @ likelihood, gradient

        limits = {MODEL: (_LEAST_MODEL_WEIGHT, None)} | dict.fromkeys(PENALTIES, (None, 0.0))
        bounds = [limits.get(name, (None, None)) for name in names]
        best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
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
    is_possible = (values < 1) & (np.append(values[1:], 1) > VETO_FACTOR)  # A vetoed claim is always flagged.
    merit[~is_possible] = 0
    if not merit.any():
        name, asked, most = ("precision", precision, precisions) if recall is None else ("recall", recall, recalls)
        best = most[is_possible].max(initial=0)
        raise InputError(f"no threshold gives `for_{name}={asked}` on these labels; the most is {best:.3f}")
    return float(np.append(values, 1)[merit.argmax() :][:2].clip(min=VETO_FACTOR).mean())


@cache
def _shipped(path: Path) -> Calibration:
    return read_calibration(path)


def read_calibration(path: Path) -> Calibration:
    try:
        found = Calibration(**read_manifest(path, FORMAT_VERSION))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: this is not a calibration ({first['loc'][0]}: {first['msg']})") from None
    names = features_version_1.NAMES if found.version == 1 else (BIAS, MODEL, *PENALTIES)
    if unknown := found.weights.keys() - set(names):
        raise InputError(f"{path}: there is no feature {min(unknown)!r}; they are {', '.join(names)}")
    return found


def calibration_of(origin: Mapping[str, Any]) -> Calibration:
    """Gives the model's own calibration, or else the shipped one that suits it."""
    return own_calibration(origin) or _shipped_for(origin)


def to_refit(calibration: Calibration, origin: Mapping[str, Any]) -> Calibration:
    """Gives the weights that a new fit starts from. Those of version 1 give way to the shipped ones."""
    if calibration.version == FORMAT_VERSION:
        return calibration
    return _shipped_for(origin).model_copy(update={"context_words": calibration.context_words})


def _shipped_for(origin: Mapping[str, Any]) -> Calibration:
    """A repaired or exported model still has its original's name in its config."""
    name = str(origin.get("model"))
    if os.path.isfile(config := Path(name, "config.json")):  # noqa: PTH113, as the name may be too long for a path
        name += str(read_json(config).get("_name_or_path"))
    return _shipped(SHIPPED_FOR_SENTENCES if _SENTENCE_MODEL.search(name) else SHIPPED)


def own_calibration(origin: Mapping[str, Any]) -> Calibration | None:
    """That which a repair has just fitted, or that in the model's folder."""
    if OWN in origin:
        return Calibration(**origin[OWN])
    path = Path(str(model := origin.get("model")), CALIBRATION)
    return read_calibration(path) if isinstance(model, str) and path.is_file() else None
