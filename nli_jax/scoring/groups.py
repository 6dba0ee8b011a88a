"""Decodes all ordered pairs of a group of sentences together, so that rules such as transitivity hold among them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import permutations
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array, eye_array, kron, vstack
from scipy.sparse.csgraph import connected_components

from nli_jax.errors import InputError
from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.library import Rules, load_rules
from nli_jax.logic.plan import Plan, applicable, compile_rules
from nli_jax.logic.reversal import equivalence_label
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.callables import AnyModel, as_scorer
from nli_jax.scoring.scorer import Scorer, answered
from nli_jax.text.contexts import all_in_context, context_of
from nli_jax.text.labels import FIRST, SECOND

MAX_SENTENCES = 20
MAX_GROUNDINGS = 200_000
"""The most groundings that one rule may have in one group."""
_SOLVER_SECONDS = 20
"""The time limit of one call of the solver. The problem is NP-hard, but real predictions need few changes."""
_INFEASIBLE = 2


@dataclass(frozen=True)
class DecodedGroup:
    """The labels of all ordered pairs of some sentences, as `decode_group` chose them."""

    sentences: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]
    """`labels[i][j]` is the label with sentence i as the premise and sentence j as the hypothesis."""
    classes: tuple[tuple[int, ...], ...]
    """The classes of equivalent sentences, as positions in `sentences`. For NLI they entail each other. For another
    task, they have in both orders the label that a rule gives a sentence with itself."""
    changed: int
    """How many distinct pairs got a label other than the model's own prediction."""
    ranking: tuple[int, ...] | None = None
    """For a preference judge, the positions in `sentences` from best to worst, by their wins less their losses."""
    context: str | None = None
    """The context of the sentences, if they have one."""

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def decode_group(
    model: AnyModel, sentences: Iterable[str], *, rules: Rules = None, context: str | None = None
) -> DecodedGroup:
    """Finds the likeliest labels for all ordered pairs of some sentences that violate no rule.

    It takes n² queries for n distinct sentences. The result does not depend on their order.

    Args:
        model: a model from `load` or `wrap`, or a function of pairs.
        sentences: at most 20 distinct sentences.
        rules: the rules to obey. By default they are R1 to R5.
        context: a text that the sentences belong to, such as the question that they answer.

    Returns:
        The labels, and the classes of sentences that mean the same.

    >>> def model(pairs):  # it follows one step, and is unsure of two
    ...     sure = [[0.9, 0.9, 0.4, 0.01][abs(len(p) - len(h))] if "?" not in p + h else 0.01 for p, h in pairs]
    ...     return [{"entailment": p, "not_entailment": 1 - p} for p in sure]
    >>> decode_group(model, ["No", "Why?", "Nah", "Nope"], rules="R1,R5").classes
    ((0, 2, 3), (1,))
    """
    texts = () if isinstance(sentences, str) else tuple(sentences)
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise InputError("a group is a list of one or more texts, and none of them is empty")
    check_group(texts := all_in_context(texts, context))
    scorer = as_scorer(model, (texts[0], texts[0]))
    return decode(scorer, group_rules(load_rules(rules), scorer.labels), texts)


def check_group(sentences: Sequence[str]) -> None:
    if (count := len(set(sentences))) > MAX_SENTENCES:
        raise InputError(
            f"the group of {sentences[0][:60]!r} has {count:,} sentences; at most {MAX_SENTENCES} are decoded together"
        )


def group_rules(rules: RuleSet, labels: tuple[str, ...]) -> RuleSet:
    if outside := [rule.name for rule in rules if not rule.is_plain]:
        raise InputError(f"rule {outside[0]} speaks of texts outside the group, so decoding cannot make it hold")
    return applicable(rules, labels)


def decode(scorer: Scorer, rules: RuleSet, sentences: tuple[str, ...]) -> DecodedGroup:
    texts = sorted(set(sentences))  # so that the solver breaks ties alike in any order
    plans = [compile_rules(RuleSet((rule,)), scorer.labels) for rule in rules if rule.arity <= len(texts)]
    groundings = [(plan, _pair_numbers(plan, len(texts))) for plan in plans]
    probabilities = scorer([(premise, hypothesis) for premise in texts for hypothesis in texts])
    if unanswered := (~answered(probabilities)).sum():
        raise InputError(f"{unanswered} pairs in the group of {sentences[0][:60]!r} got no answer from the model")
    chosen = _likeliest(probabilities, groundings)

    places = [texts.index(sentence) for sentence in sentences]
    labels = np.array(scorer.labels)[chosen.reshape(len(texts), -1)[np.ix_(places, places)]]
    is_related = (labels == equivalence_label(rules)) | np.equal.outer(places, places)
    _, class_of = connected_components(is_related & is_related.T, directed=False)
    classes = (tuple(np.flatnonzero(class_of == number).tolist()) for number in dict.fromkeys(class_of))
    changed = int((chosen != probabilities.argmax(axis=1)).sum())
    ranking = _ranking(labels, places) if rules.label_set.is_preference else None
    table = tuple(map(tuple, labels.tolist()))
    return DecodedGroup(tuple(map(str, sentences)), table, tuple(classes), changed, ranking, context_of(sentences))


def _ranking(labels: Shaped[np.ndarray, "sentences sentences"], places: Sequence[int]) -> tuple[int, ...]:
    """Orders the sentences by their wins less their losses against the others, and equal ones by their `places`."""
    outcomes = ((labels == FIRST).astype(int) - (labels == SECOND)) * np.not_equal.outer(places, places)
    return tuple(np.lexsort((places, outcomes.sum(axis=0) - outcomes.sum(axis=1))).tolist())


def _pair_numbers(plan: Plan, size: int) -> Int[np.ndarray, "groundings pairs"]:
    """Returns the pairs of every grounding of a rule, as indices into the group's flattened table of pairs."""
    (rule,) = plan.rules
    if math.perm(size, rule.arity) > MAX_GROUNDINGS:
        raise InputError(f"rule {rule.name} has over {MAX_GROUNDINGS:,} groundings in a group of {size}; leave it out")
    grounding = ground_sets(plan, list(permutations(map(str, range(size)), rule.arity)))
    return np.array(grounding.texts, int)[grounding.pairs] @ [size, 1]


def _likeliest(
    probabilities: Float[np.ndarray, "pairs labels"], groundings: Sequence[tuple[Plan, np.ndarray]]
) -> Int[np.ndarray, " pairs"]:
    """Solves an integer program with a binary variable for each label of each pair.

    A grounding's constraints are added only once a solution violates it, which keeps the program small.
    """
    (count, labels), chosen = probabilities.shape, probabilities.argmax(axis=1)
    costs = -np.log(probabilities.astype(float).clip(min=1e-30)).ravel()
    one_label = LinearConstraint(kron(eye_array(count), np.ones((1, labels))), 1, 1)
    clauses: list[tuple[coo_array, np.ndarray]] = []
    while True:
        broken = [(plan, pairs[plan.verdicts(chosen[pairs])[1][:, 0]]) for plan, pairs in groundings]
        if not any(len(pairs) for _, pairs in broken):
            return chosen
        clauses += [clause for plan, pairs in broken for clause in _clauses(plan, pairs, count, labels)]
        obeyed = LinearConstraint(vstack([rows for rows, _ in clauses]), ub=np.hstack([most for _, most in clauses]))
        options = {"mip_rel_gap": 0, "time_limit": _SOLVER_SECONDS}
        result = milp(costs, integrality=1, bounds=Bounds(0, 1), constraints=[one_label, obeyed], options=options)
        if result.status == _INFEASIBLE:
            raise InputError("no model can satisfy these rules; `nli-jax rules` explains them")
        if not result.success:
            raise InputError(
                f"the best labels were not found in {_SOLVER_SECONDS} s; decode smaller groups, or fewer rules"
            )
        chosen = result.x.reshape(count, labels).argmax(axis=1)


def _clauses(
    plan: Plan, pairs: Int[np.ndarray, "groundings pairs"], count: int, labels: int
) -> Iterable[tuple[coo_array, Int[np.ndarray, " groundings"]]]:
    """Yields linear constraints with their upper bounds. Each forbids that the body holds and a head atom fails."""
    variables = pairs[:, plan.pair[0]] * labels + plan.label[0]
    body, head = np.flatnonzero(plan.body[0]).tolist(), np.flatnonzero(plan.head[0]).tolist()
    directions = [(body, head), (head, body)] if plan.both_ways[0] else [(body, head)]
    for assumed, implied in directions:
        for atom in implied:
            atoms = [*assumed, atom]
            breaks_if_on = plan.negated[0, atoms] == (np.arange(len(atoms)) == len(assumed))
            places = np.repeat(np.arange(len(pairs)), len(atoms)), variables[:, atoms].ravel()
            signs = np.tile(np.where(breaks_if_on, 1.0, -1.0), len(pairs))
            yield coo_array((signs, places), (len(pairs), count * labels)), np.full(len(pairs), breaks_if_on.sum() - 1)
