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
from nli_jax.logic.teaching import Answers, Teacher, Use
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import buckets, devices
from nli_jax.search.candidates import Candidate, grounded
from nli_jax.text.labels import agree
from nli_jax.training.layout import SetLayout
from nli_jax.training.step import Metrics, Rows, Term

LABEL_SHARE = 0.5
_ORIGINAL = "original params"


class DataTerm(Term):
    """Mean cross-entropy, plus `weight` × the mean loss of `plan`'s rules on the same pairs, taken both ways.

    A rule with a transformation takes them forwards only, as its premise may be a passage.
    A label stands for all of the model's that agree with it. If the term is `anchored`, an unlabelled pair's loss is
    the Kullback-Leibler divergence from the untrained model's answer. That is computed beside the trained model's, so
    the compiler runs the frozen layers once for both.

    To `teach`, every pair that the rules name has such a loss, from the nearest answers to the untrained model's that
    obey them. A label then only moves its pair's target, by `LABEL_SHARE` of the way.
    """

    def __init__(
        self,
        model: Model,
        size: int,
        plan: Plan | None = None,
        weight: float = 0.0,
        tnorm: str = "godel",
        anchored: bool = False,
        teach: bool = False,
    ) -> None:
        self._labels, self._size, self._plan, self._weight, self._tnorm = model.labels, size, plan, weight, tnorm
        plain = plan.rules.plain if plan else None
        backward = compile_rules(plain, model.labels) if plain else None
        named = [(plan, plan.pairs)] if plan else []
        named += [(backward, tuple((1 - i, 1 - j) for i, j in backward.pairs))] if backward else []
        self._layout = SetLayout(model, [(0, 1), *(pair for _, pairs in named for pair in pairs)])
        self._uses = [Use(each, self._layout.index(pairs)) for each, pairs in named]
        self._rule_weights = np.array([rule.weight / (1 + rule.is_plain) for each, _ in named for rule in each.rules])
        self._teach, self._teacher = teach, Teacher(self._uses, len(model.labels)) if teach and plan else None
        super().__init__(self._loss, {_ORIGINAL: model.params["params"]} if anchored or teach else {})

    def rows(self, pairs: Sequence[Pair], rng: np.random.Generator) -> Rows:
        filled, rows = _fill(pairs, self._size, rng)
        allowed = np.array([[not pair.label or agree(pair.label, own) for own in self._labels] for pair in filled])
        sets: Sequence[Sequence[str | None]] = [pair.texts for pair in filled]
        applies = np.ones((len(filled), len(self._rule_weights)), bool)
        if self._plan:
            grounding = ground_sets(self._plan, [pair.texts for pair in filled])
            sets, applies[:, : len(self._plan.rules)] = _texts(grounding), grounding.applies
        weight = np.full(len(filled), self._weight, np.float32)
        rows |= {"ids": self._layout.encode(sets), "allowed": allowed}
        return rows | ({"applies": applies, "weight": weight} if self._plan else {})

    def _loss(self, params: Params, rows: Rows) -> tuple[Float[Array, ""], Metrics]:
        values = jax.vmap(self._row, (None, 0))(params, rows)
        shares = {name: rows["share"] @ value for name, value in values.items()}
        return shares.pop("loss"), shares

    def _row(self, params: Params, row: Rows) -> Metrics:
        outputs, original = _answers(self._layout, params, row)
        loss = 0.0 if self._teach else -jax.nn.logsumexp(outputs[0], where=row["allowed"])
        if original is not None:
            loss += _divergence(self._targets(original, row), outputs)
        predicted = outputs[0].argmax()
        values = {"loss": loss, "cross_entropy": loss, "accuracy": row["allowed"][predicted]}
        values |= {f"predicted_{label}": predicted == index for index, label in enumerate(self._labels)}
        if self._uses:
            losses = jnp.concatenate([rule_losses(plan, outputs[places], self._tnorm) for plan, places in self._uses])
            inconsistency = (row["applies"] * losses) @ self._rule_weights
            values |= {"loss": loss + row["weight"] * inconsistency, "in_batch_inconsistency": inconsistency}
        return values

    def _targets(self, original: Answers, row: Rows) -> Answers:
        """From the untrained model's log-probabilities. They are zeros for a pair that has no target."""
        given = np.arange(len(original)) == 0
        if not self._teach:
            return jnp.exp(original) * (given[:, None] & row["allowed"].all())
        labelled = jax.nn.log_softmax(original[0], where=row["allowed"])
        own = original.at[0].set(jnp.logaddexp(original[0] + np.log1p(-LABEL_SHARE), labelled + np.log(LABEL_SHARE)))
        if not self._teacher:
            return jnp.exp(own) * given[:, None]
        return self._teacher.targets(own, row["applies"])


class SearchedTerm(Term):
    """`weight` × the max, sum or mean of J(S) over up to `size` substitution sets (Eq. 6).

    J alone is cheapest to lower by making no body hold. To `teach`, each set that counts also has its divergence from
    the teacher, who trusts the set's first two sentences in their order.
    """

    def __init__(
        self,
        model: Model,
        size: int,
        plan: Plan,
        weight: float,
        aggregate: str,
        tnorm: str = "godel",
        teach: bool = False,
    ) -> None:
        self._size, self._plan, self._weight, self._aggregate, self._tnorm = size, plan, weight, aggregate, tnorm
        self._layout = SetLayout(model, [(0, 1), *plan.pairs] if teach else plan.pairs)
        self._places = self._layout.index(plan.pairs)
        self._teacher = Teacher([Use(plan, self._places)], len(model.labels)) if teach else None
        super().__init__(self._loss, {_ORIGINAL: model.params["params"]} if teach else {})

    def rows(self, sets: Sequence[Candidate], rng: np.random.Generator) -> Rows:
        filled, rows = _fill(sets, self._size, rng)
        weight = np.full(len(filled), self._weight, np.float32)
        grounding = grounded(self._plan, filled)
        ids = self._layout.encode(_texts(grounding), same_width=True)
        return rows | {"ids": ids, "applies": grounding.applies, "weight": weight}

    def _loss(self, params: Params, rows: Rows) -> tuple[Float[Array, ""], Metrics]:
        losses, divergences = jax.vmap(self._set_losses, (None, 0))(params, rows)
        real = rows["share"] > 0
        if self._aggregate == "max":
            everywhere = jax.lax.all_gather(jax.lax.stop_gradient(jnp.where(real, losses, -1.0)), devices.AXIS)
            counted = jnp.arange(len(losses)) + len(losses) * jax.lax.axis_index(devices.AXIS) == everywhere.argmax()
        else:
            counted = real if self._aggregate == "sum" else rows["share"]
        inconsistency, divergence = (counted * losses).sum(), (counted * divergences).sum()
        return rows["weight"][0] * (inconsistency + divergence), {"searched_inconsistency": inconsistency}

    def _set_losses(self, params: Params, row: Rows) -> tuple[Float[Array, ""], Float[Array, ""]]:
        outputs, original = _answers(self._layout, params, row)
        losses = rule_losses(self._plan, outputs[self._places], self._tnorm)
        inconsistency = (row["applies"] * losses) @ self._plan.weights
        if self._teacher is None or original is None:
            return inconsistency, jnp.zeros(())
        return inconsistency, _divergence(self._teacher.targets(original, row["applies"]), outputs)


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


def _answers(layout: SetLayout, params: Params, row: Rows) -> tuple[Answers, Answers | None]:
    """The log-probabilities of the model in training, and of the untrained one if the term holds it."""
    variables = {name: each for name, each in params.items() if name != _ORIGINAL}
    outputs = layout.log_probabilities(variables, row["ids"], jax.random.wrap_key_data(row["key"]))
    if _ORIGINAL not in params:
        return outputs, None
    return outputs, layout.log_probabilities(variables | {"params": params[_ORIGINAL]}, row["ids"], None)


def _divergence(targets: Answers, log_probabilities: Answers) -> Float[Array, ""]:
    return (jax.scipy.special.xlogy(targets, targets) - targets * log_probabilities).sum()


def _texts(grounding: Grounding) -> list[tuple[str | None, ...]]:
    return [grounding.texts_of(row) for row in range(len(grounding.numbers))]


def _fill(items: Sequence[Any], size: int, rng: np.random.Generator) -> tuple[list[Any], Rows]:
    """Pads `items` to a fixed number of rows, and gives each row its share of a mean and its own dropout key."""
    padding = devices.round_up(size) - len(items)
    keys = rng.integers(2**32, size=(len(items), 2), dtype=np.uint32)
    share = np.full(len(items), 1 / len(items), np.float32)
    return [*items, *[items[0]] * padding], {
        "share": np.pad(share, (0, padding)),
        "key": np.pad(keys, ((0, padding), (0, 0))),
    }
