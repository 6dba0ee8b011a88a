"""The terms that training minimises: each makes its rows on the host, and its loss on the devices."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from nli_jax.data.sets import SentenceSet
from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.losses import TNorm, product, rule_losses
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import Rule, RuleSet
from nli_jax.logic.teaching import Answers, Teacher, Use
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import buckets, devices
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import agree
from nli_jax.training.layout import Runs, Wanted
from nli_jax.training.step import Metrics, Rows, Term

LABEL_SHARE = 0.5
_ORIGINAL = "original params"


class Lesson(NamedTuple):
    """A substitution set, and what it adds to a step's loss."""

    given: SentenceSet
    share: float
    """Of a mean or a sum over its kind."""
    rules: Mapping[Rule, float] = {}
    """λ of each rule that it is held to."""
    targets: float = 1.0
    """The weight of the loss from its label, or from the untrained model's answers."""
    both_ways: bool = True
    """Whether a rule of one or two plain variables takes the mean over both orders of the sentences."""
    searched: bool = False


class SetTerm(Term):
    """The sum over lessons of a loss from their targets, and of the losses of their rules (Eq. 6).

    The first is the cross-entropy of a set's first pair. A label stands for all of the model's that agree with it. If
    the term is `anchored`, a pair without a label has the Kullback-Leibler divergence from the untrained model's
    answer. That is computed beside the trained model's, so the compiler runs the frozen layers once for both.

    The rules' losses alone are cheapest to lower by making no body hold. To `teach`, every pair that a rule names has a
    divergence, from the nearest answers to the untrained model's that obey the rules. A label then only moves its
    pair's target, by `LABEL_SHARE` of the way. With no anchor, the teacher starts from the label itself, and from the
    answers that the model gives now (Hu et al. 2016).
    """

    def __init__(
        self,
        model: Model,
        rules: RuleSet | None = None,
        tnorm: TNorm = product,
        anchored: bool = False,
        teach: bool = False,
        shown: Callable[[TextPair], TextPair] = lambda pair: pair,
    ) -> None:
        self._shown = shown
        self.runs, self._labels, self._tnorm, self._teach = Runs(model), model.labels, tnorm, teach
        self._plan = compile_rules(rules, model.labels) if rules else None
        named = [(self._plan, self._plan.pairs)] if self._plan else []
        if rules and (turned := rules.plain.with_arity([1, 2])):
            backward = compile_rules(turned, model.labels)
            named.append((backward, tuple((1 - i, 1 - j) for i, j in backward.pairs)))
        self._places = list(dict.fromkeys([(0, 1), *(pair for _, pairs in named for pair in pairs)]))
        self._uses = [Use(plan, np.array([*map(self._places.index, pairs)])) for plan, pairs in named]
        self._columns = [
            (rule, bool(way), set(use.places[pairs].tolist()))
            for way, use in enumerate(self._uses)
            for rule, pairs in zip(use.plan.rules, use.plan.uses, strict=True)
        ]
        """Each rule, then each again that can be taken backwards, with the places that it needs."""
        self._teacher = Teacher(self._uses, len(model.labels)) if teach and rules else None
        super().__init__(self._loss, {_ORIGINAL: model.params["params"]} if anchored else {})

    def rows(self, lessons: Sequence[Lesson], rng: np.random.Generator) -> Rows:
        keys, size = _keys(len(lessons), rng), devices.round_up(len(lessons))
        filled = [*lessons, *[Lesson(SentenceSet(()), 0.0, targets=0.0)] * (size - len(lessons))]
        wanted, described = zip(*map(self._row, filled, self._texts(filled)), strict=True)
        rows = {name: np.array([each[name] for each in described]) for name in described[0]}
        rows = {name: each if each.dtype == bool else each.astype(np.float32) for name, each in rows.items()}
        rows["pairs"] *= 1 / max(rows["pairs"].sum(), 1)
        is_mixed = any(lesson.searched for lesson in lessons)
        return rows | {"runs": self.runs.rows(wanted, keys, same_width=is_mixed)}

    def _texts(self, lessons: Sequence[Lesson]) -> list[list[str | None]]:
        """By the plan's sources. A find keeps the texts that its transformations made when it was found."""
        sets = [lesson.given for lesson in lessons]
        if not self._plan:
            return [[*each.sentences, None, None] for each in sets]
        grounding = ground_sets(self._plan, [each.sentences for each in sets], [each.variant for each in sets])
        texts = [list(grounding.texts_of(row)) for row in range(len(sets))]
        for each, own in zip(sets, texts, strict=True):
            for rule, positions in zip(self._plan.rules, self._plan.positions, strict=True):
                for term, position in zip(rule.terms, positions, strict=True) if rule.name == each.rule else ():
                    own[position] = (each.transformed or {}).get(str(term), own[position])
        return texts

    def _row(self, lesson: Lesson, texts: Sequence[str | None]) -> tuple[Wanted, dict[str, object]]:
        pairs = [self._shown((a, b)) if (a := texts[i]) and (b := texts[j]) else None for i, j in self._places]
        applies = [
            rule in lesson.rules and (lesson.both_ways or not turned) and all(pairs[place] for place in places)
            for rule, turned, places in self._columns
        ]
        taken = [column for column, applying in zip(self._columns, applies, strict=True) if applying]
        twice = {rule for rule, turned, _ in taken if turned}
        shares = np.array([rule.weight / (1 + (rule in twice)) for rule, _, _ in self._columns]) * applies
        needed = set[int]().union(*(places for _, _, places in taken), [0] if lesson.targets and pairs[0] else [])
        label, odds = lesson.given.label, lesson.given.probabilities or {}
        return [pair if place in needed else None for place, pair in enumerate(pairs)], {
            "needed": [place in needed for place in range(len(pairs))],
            "labelled": bool(label),
            "allowed": [not label or agree(label, own) for own in self._labels],
            "soft": [sum(odds[name] for name in odds if agree(name, own)) for own in self._labels],
            "targets": lesson.share * lesson.targets,
            "pairs": float(bool(label or lesson.targets) and 0 in needed and not lesson.searched),
            "searched": lesson.searched,
            "shares": lesson.share * shares,
            "weights": [lesson.rules.get(rule, 0.0) for rule, _, _ in self._columns],
        }

    def _loss(self, params: Params, rows: Rows) -> tuple[Float[Array, ""], Metrics]:
        variables = {name: each for name, each in params.items() if name != _ORIGINAL}
        outputs, original = self.runs.log_probabilities(variables, rows["runs"], dropout=True), None
        if _ORIGINAL in params:
            original = self.runs.log_probabilities(variables | {"params": params[_ORIGINAL]}, rows["runs"], False)
        values = jax.vmap(self._values)(outputs, original, {name: rows[name] for name in rows if name != "runs"})
        sums = {name: value.sum() for name, value in values.items()}
        return sums.pop("loss"), sums

    def _values(self, outputs: Answers, original: Answers | None, row: Rows) -> Metrics:
        predicted, fit = outputs[0].argmax(), self._from_targets(outputs, original, row)
        of_pairs = {"cross_entropy": fit, "accuracy": row["allowed"][predicted]}
        of_pairs |= {f"predicted_{label}": predicted == index for index, label in enumerate(self._labels)}
        values = {"loss": row["targets"] * fit} | {name: row["pairs"] * value for name, value in of_pairs.items()}
        if self._uses:
            losses = jnp.concatenate([rule_losses(plan, outputs[at], self._tnorm) for plan, at in self._uses])
            inconsistency = losses @ row["shares"]
            values["loss"] += losses @ (row["shares"] * row["weights"])
            values["in_batch_inconsistency"] = inconsistency * ~row["searched"]
            values["searched_inconsistency"] = inconsistency * row["searched"]
        return values

    def _from_targets(self, outputs: Answers, original: Answers | None, row: Rows) -> Float[Array, ""]:
        is_soft, is_first = row["soft"].any(), np.arange(len(outputs)) == 0
        if not self._teach:
            hard = -jax.nn.logsumexp(outputs[0], where=row["allowed"])
            loss = jnp.where(is_soft, -row["soft"] @ outputs[0], hard)
            unlabelled = is_first & row["needed"] & ~row["labelled"]
            return loss if original is None else loss + _divergence(jnp.exp(original), outputs, unlabelled)
        own = jax.lax.stop_gradient(outputs) if original is None else original
        first = jnp.where(is_soft, jnp.log(row["soft"]), jax.nn.log_softmax(own[0], where=row["allowed"]))
        if original is not None:
            first = jnp.logaddexp(own[0] + np.log1p(-LABEL_SHARE), first + np.log(LABEL_SHARE))
        own = own.at[0].set(first)
        return _divergence(
            self._teacher(own, row["shares"] > 0) if self._teacher else jnp.exp(own), outputs, row["needed"]
        )


class LanguageTerm(Term):
    """A language model's negative log-likelihood per sentence."""

    def __init__(self, lm: LanguageModel, size: int) -> None:
        self._lm, self._size = lm, devices.round_up(size)
        super().__init__(self._loss)

    def rows(self, texts: Sequence[str], rng: np.random.Generator) -> Rows:
        padding = self._size - len(texts)
        return {
            "ids": buckets.take(self._lm.tokenise([*texts, *[texts[0]] * padding])),
            "share": np.pad(np.full(len(texts), 1 / len(texts), np.float32), (0, padding)),
            "key": _keys(len(texts), rng, self._size),
        }

    def _loss(self, params: Params, rows: Rows) -> tuple[Float[Array, ""], Metrics]:
        keys = jax.random.wrap_key_data(rows["key"])
        losses, tokens = jax.vmap(self._lm.apply_one, (None, 0, 0))(params, rows["ids"], keys)
        return rows["share"] @ losses, {"tokens": rows["share"] @ tokens}


def _divergence(targets: Answers, log_probabilities: Answers, counted: Bool[Array, " pairs"]) -> Float[Array, ""]:
    return (jax.scipy.special.xlogy(targets, targets) - targets * log_probabilities).sum(axis=1) @ counted


def _keys(count: int, rng: np.random.Generator, size: int = 0) -> UInt32[np.ndarray, "rows 2"]:
    """Of dropout. What is drawn does not depend on the padding, and so not on the number of devices."""
    keys = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
    return np.pad(keys, ((0, (size or devices.round_up(count)) - count), (0, 0)))
