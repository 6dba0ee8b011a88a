"""A logistic regression from a claim's features to its probability of being supported, with a threshold."""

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
from nli_jax.evidence.features import BIAS, MODEL, PENALTIES, ClaimFeatures

FORMAT_VERSION = 2
"""Version 1 weighs other features, and shows the model only the closest evidence."""
SHIPPED = Path(__file__).with_name(CALIBRATION)
SHIPPED_FOR_SENTENCES = SHIPPED.with_name("calibration_minilm.json")
_SENTENCE_MODEL = re.compile(r"cross-encoder\W+nli-|MiniLM")
"""These models were trained on sentence pairs alone, and are at chance on a passage."""
VETO_FACTOR = 0.01
"""The probability of a claim that cannot pass, such as a contradicted one, is multiplied by this."""
UNSAVED_CALIBRATION = "own_calibration"
"""The key of a model's `origin` that holds its calibration while the model has no folder yet."""
L2_PENALTY = 2.0
"""How strongly a fit to users' labels is pulled towards the weights that it starts from."""
_LEAST_MODEL_WEIGHT = 0.1


class LabelledClaims(NamedTuple):
    """The claims that share one label: a single sentence, or all the sentences of an answer."""

    claims: Sequence[ClaimFeatures]
    supported: bool
    weight: float = 1.0


class Calibration(BaseModel, frozen=True):
    """The weights and the threshold that turn a claim's features into a verdict. `calibration.json` stores them."""

    format: Literal["nli-jax calibration"] = "nli-jax calibration"
    version: int = FORMAT_VERSION
    weights: dict[str, FiniteFloat]
    """The coefficient of each feature in the log odds of support."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    """The least probability that counts as supported."""
    context_words: int = Field(default=0, ge=0, le=10_000)
    """The most words of the contexts that the model is shown. With 0 it sees only the closest evidence."""
    fitted: dict[str, Any] = {}
    """A record of the model and the data that the weights were fitted with."""

    @model_serializer(mode="wrap")
    def _in_its_own_version(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if self.version > 1 or name != "context_words"}

    def probability(self, features: ClaimFeatures) -> float:
        """Returns the probability that a claim with these features is supported."""
        return float(expit(sum(weight * features[name] for name, weight in self.weights.items())))

    def refitted(self, examples: Sequence[LabelledClaims], penalty: float = L2_PENALTY) -> "Calibration":
        """Fits the weights to labelled claims by maximum likelihood, with an L2 penalty towards the current weights.

        Moving a weight other than the bias by d costs `penalty` × d² ÷ 2. The weight of the model's log odds stays
        positive, and whatever the contexts lack can only lower the probability.

        >>> sure = Calibration(weights={"bias": 5.0})
        >>> examples = [LabelledClaims([{"bias": 1}], label) for label in (True, True, True, False)]
        >>> round(sure.refitted(examples, 1).probability({"bias": 1}), 2)
        0.75
        """
        from scipy.optimize import minimize

        names, start = list(self.weights), np.array(list(self.weights.values()))
        rows = np.array([[claim[name] for name in names] for example in examples for claim in example.claims])
        example_of_claim = np.repeat(np.arange(len(examples)), [len(example.claims) for example in examples])
        supported, weight = (
            np.array([example.supported for example in examples]),
            np.array([example.weight for example in examples]),
        )
        penalties = penalty * (np.array(names) != BIAS)

        def loss(weights: Float[np.ndarray, " features"]) -> tuple[float, Float[np.ndarray, " features"]]:
            scores, moved = rows @ weights, weights - start
            log_all_supported = np.bincount(example_of_claim, log_expit(scores)).clip(max=-1e-12)
            likelihood = np.where(supported, log_all_supported, np.log(-np.expm1(log_all_supported)))
            slopes = weight * np.where(supported, 1, np.exp(log_all_supported) / np.expm1(log_all_supported))
            gradient = penalties * moved - (slopes[example_of_claim] * expit(-scores)) @ rows
            return penalties @ moved**2 / 2 - weight @ likelihood, gradient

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
    """Chooses the threshold for flagging that has the best recall at `precision`, or the best precision at `recall`.

    >>> threshold_for(np.array([False, True, False, True]), np.array([0.2, 0.4, 0.6, 0.8]), recall=1)
    0.7
    """
    values, rank = np.unique(probabilities, return_inverse=True)
    caught, flagged = np.bincount(rank, ~supported).cumsum(), np.bincount(rank).cumsum()
    precisions, recalls = caught / flagged, caught / caught[-1]
    if precision:
        objective = np.where(precisions >= precision, recalls, 0)
    else:
        objective = np.where(recalls >= (recall or 0), precisions, 0)
    is_possible = (values < 1) & (np.append(values[1:], 1) > VETO_FACTOR)  # A vetoed claim is always flagged.
    objective[~is_possible] = 0
    if not objective.any():
        name, target, attainable = (
            ("precision", precision, precisions) if recall is None else ("recall", recall, recalls)
        )
        best = attainable[is_possible].max(initial=0)
        raise InputError(f"no threshold gives `for_{name}={target}` on these labels; the most is {best:.3f}")
    chosen = objective.argmax()
    last_flagged_and_first_passed = np.append(values, 1)[chosen : chosen + 2]
    return float(last_flagged_and_first_passed.clip(min=VETO_FACTOR).mean())


@cache
def _shipped(path: Path) -> Calibration:
    return read_calibration(path)


def read_calibration(path: Path) -> Calibration:
    """Reads and validates a `calibration.json` of any version."""
    try:
        calibration = Calibration(**read_manifest(path, FORMAT_VERSION))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: this is not a calibration ({first['loc'][0]}: {first['msg']})") from None
    names = features_version_1.NAMES if calibration.version == 1 else (BIAS, MODEL, *PENALTIES)
    if unknown := calibration.weights.keys() - set(names):
        raise InputError(f"{path}: there is no feature {min(unknown)!r}; they are {', '.join(names)}")
    return calibration


def calibration_of(origin: Mapping[str, Any]) -> Calibration:
    """Returns the calibration that was fitted for a model, or else the shipped one that suits it."""
    return fitted_calibration(origin) or _shipped_for(origin)


def to_refit(calibration: Calibration, origin: Mapping[str, Any]) -> Calibration:
    """Returns the weights that a new fit starts from. Those of version 1 are replaced by the shipped ones."""
    if calibration.version == FORMAT_VERSION:
        return calibration
    return _shipped_for(origin).model_copy(update={"context_words": calibration.context_words})


def _shipped_for(origin: Mapping[str, Any]) -> Calibration:
    """Chooses a shipped calibration by the model's name, which a repaired or exported model keeps in its config."""
    name = str(origin.get("model"))
    if os.path.isfile(config := Path(name, "config.json")):  # noqa: PTH113, as the name may be too long for a path
        name += str(read_json(config).get("_name_or_path"))
    return _shipped(SHIPPED_FOR_SENTENCES if _SENTENCE_MODEL.search(name) else SHIPPED)


def fitted_calibration(origin: Mapping[str, Any]) -> Calibration | None:
    """Returns the calibration that a repair has just fitted, or the one in the model's folder, or None."""
    if UNSAVED_CALIBRATION in origin:
        return Calibration(**origin[UNSAVED_CALIBRATION])
    model = origin.get("model")
    path = Path(str(model), CALIBRATION)
    return read_calibration(path) if isinstance(model, str) and path.is_file() else None
