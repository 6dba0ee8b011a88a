"""The terms that training minimises: each makes its rows on the host, and its loss on the devices."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nli_jax.data.pairs import Pair
from nli_jax.logic.grounding import Grounding, ground_sets
from nli_jax.logic.losses import rule_losses
from nli_jax.logic.plan import Plan, compile_rules
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import buckets, devices
from nli_jax.scoring.scorer import Scorer
from nli_jax.search.candidates import Candidate, grounded
from nli_jax.text.labels import agree
from nli_jax.training.layout import SetLayout
from nli_jax.training.step import Metrics, Rows, Term

AGGREGATES = ("max", "sum", "mean")


class DataTerm(Term):
    """Mean cross-entropy, plus `weight` × the mean loss of `plan`'s rules on the same pairs, taken both ways.

    A rule with a transformation takes them forwards only, as its premise may be a passage.
    A label stands for all of the model's that agree with it. An unlabelled pair's loss is the Kullback-Leibler
    divergence from an anchor's answer.
    """

    def __init__(
        self, model: Model, size: int, plan: Plan | None = None, weight: float = 0.0, tnorm: str = "godel"
    ) -> None:
        self._labels, self._size, self._plan, self._weight, self._tnorm = model.labels, size, plan, weight, tnorm
        plain = plan.rules.plain if plan else None
        self._backward = compile_rules(plain, model.labels) if plain else None
        self._reversed = [(1 - i, 1 - j) for i, j in self._backward.pairs] if self._backward else []
        self._layout = SetLayout(model, [(0, 1), *(plan.pairs if plan else ()), *self._reversed])
        super().__init__(self._loss)

    def rows(self, pairs: Sequence[Pair], rng: np.random.Generator, anchor: Scorer | None = None) -> Rows:
        filled, rows = _fill(pairs, self._size, rng)
        allowed = np.array([[not pair.label or agree(pair.label, own) for own in self._labels] for pair in filled])
        target = np.zeros(allowed.shape, np.float32)
        if anchor and (unlabelled := [row for row, pair in enumerate(filled) if not pair.label]):
            target[unlabelled] = anchor([filled[row].texts for row in unlabelled])
        sets = [pair.texts for pair in filled]
        texts = (
            _grounded_rows(self._layout, ground_sets(self._plan, sets))
            if self._plan
            else {"ids": self._layout.encode(sets)}
        )
        return (
            rows
            | texts
            | {
                "allowed": allowed,
                "target": target,
                "weight": np.full(len(filled), self._weight, np.float32),
            }
        )

    def _loss(self, params: Params, rows: Rows) -> tuple[Float[Array, ""], Metrics]:
        values = jax.vmap(self._row, (None, 0))(params, rows)
        shares = {name: rows["share"] @ value for name, value in values.items()}
        return shares.pop("loss"), shares

    def _row(self, params: Params, row: Rows) -> Metrics:
        outputs = self._layout.log_probabilities(params, row["ids"], jax.random.wrap_key_data(row["key"]))
        divergence = (jax.scipy.special.xlogy(row["target"], row["target"]) - row["target"] * outputs[0]).sum()
        loss, predicted = divergence - jax.nn.logsumexp(outputs[0], where=row["allowed"]), outputs[0].argmax()
        values = {"loss": loss, "cross_entropy": loss, "accuracy": row["allowed"][predicted]}
        values |= {f"predicted_{label}": predicted == index for index, label in enumerate(self._labels)}
        if plan := self._plan:
            losses = row["applies"] * rule_losses(plan, outputs[self._layout.index(plan.pairs)], self._tnorm)
            inconsistency = losses @ (plan.weights / [1 + rule.is_plain for rule in plan.rules])
            if backward := self._backward:
                losses = rule_losses(backward, outputs[self._layout.index(self._reversed)], self._tnorm)
                inconsistency += losses @ backward.weights / 2
            values |= {"loss": loss + row["weight"] * inconsistency, "in_batch_inconsistency": inconsistency}
        return values


class SearchedTerm(Term):
    """`weight` × the max, sum or mean of J(S) over up to `size` substitution sets (Eq. 6)."""

    def __init__(
        self, model: Model, size: int, plan: Plan, weight: float, aggregate: str, tnorm: str = "godel"
    ) -> None:
        self._size, self._plan, self._weight, self._aggregate, self._tnorm = size, plan, weight, aggregate, tnorm
        self._layout = SetLayout(model, plan.pairs)
        super().__init__(self._loss)

    def rows(self, sets: Sequence[Candidate], rng: np.random.Generator) -> Rows:
        filled, rows = _fill(sets, self._size, rng)
        weight = np.full(len(filled), self._weight, np.float32)
        return rows | _grounded_rows(self._layout, grounded(self._plan, filled), same_width=True) | {"weight": weight}

    def _loss(self, params: Params, rows: Rows) -> tuple[Float[Array, ""], Metrics]:
        losses = jax.vmap(self._set_loss, (None, 0))(params, rows)
        real = rows["share"] > 0
        if self._aggregate == "max":
            everywhere = jax.lax.all_gather(jax.lax.stop_gradient(jnp.where(real, losses, -1.0)), devices.AXIS)
            counted = jnp.arange(len(losses)) + len(losses) * jax.lax.axis_index(devices.AXIS) == everywhere.argmax()
        else:
            counted = real if self._aggregate == "sum" else rows["share"]
        inconsistency = (counted * losses).sum()
        return rows["weight"][0] * inconsistency, {"searched_inconsistency": inconsistency}

    def _set_loss(self, params: Params, row: Rows) -> Float[Array, ""]:
        outputs = self._layout.log_probabilities(params, row["ids"], jax.random.wrap_key_data(row["key"]))
        losses = rule_losses(self._plan, outputs[self._layout.index(self._plan.pairs)], self._tnorm)
        return (row["applies"] * losses) @ self._plan.weights


class LanguageTerm(Term):
    """A language model's negative log-likelihood per sentence."""

    def __init__(self, lm: LanguageModel, size: int) -> None:
        self._lm, self._size = lm, size
        super().__init__(self._loss)

    def rows(self, texts: Sequence[str], rng: np.random.Generator) -> Rows:
        filled, rows = _fill(texts, self._size, rng)
        return rows | {"ids": buckets.take(self._lm.encode(filled))}

    def _loss(self, params: Params, rows: Rows) -> tuple[Float[Array, ""], Metrics]:
        losses, tokens = jax.vmap(self._lm.apply, (None, 0, 0))(
            params, rows["ids"], jax.random.wrap_key_data(rows["key"])
        )
        return rows["share"] @ losses, {"tokens": rows["share"] @ tokens}


def _grounded_rows(layout: SetLayout, grounding: Grounding, same_width: bool = False) -> Rows:
    sets = [grounding.texts_of(row) for row in range(len(grounding.numbers))]
    return {"ids": layout.encode(sets, same_width), "applies": grounding.applies}


def _fill(items: Sequence[Any], size: int, rng: np.random.Generator) -> tuple[list[Any], Rows]:
    """Pads `items` to a fixed number of rows, and gives each row its share of a mean and its own dropout key."""
    padding = devices.round_up(size) - len(items)
    keys = rng.integers(2**32, size=(len(items), 2), dtype=np.uint32)
    share = np.full(len(items), 1 / len(items), np.float32)
    return [*items, *[items[0]] * padding], {
        "share": np.pad(share, (0, padding)),
        "key": np.pad(keys, ((0, padding), (0, 0))),
    }
