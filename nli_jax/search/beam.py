"""Beam search over several edits, led by how near each candidate comes to a violation.

The inconsistency loss is flat wherever a rule is comfortably kept, so the guide is `Plan.margins`. Each seed has a line
of search for each group of rules that share pairs, and the lines that are nearest get the queries.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby, islice

import numpy as np
from jaxtyping import Float

from nli_jax.logic.plan import Plan, compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.gradients import Gradients, Slope
from nli_jax.scoring.scorer import answered
from nli_jax.scoring.sets import score_sets
from nli_jax.search.candidates import Candidate, Texts, propose
from nli_jax.search.hunt import Hunt, Offer, Target

GRADIENT_QUERIES = 3
"""What the gradient of one pair costs: a forward pass, and a backward one at twice that."""
MAX_MOVES = 4
LM_ROWS = 32
"""The fewest candidates that the language model gets at a time. Its chunks should be no smaller."""
_WIDTH = 3
_CHILDREN = 2
"""Of one parent, in one round; more when few lines are left."""
_DRAWS, _GUIDED_DRAWS = 32, 384
_LM_TURN, _LM_DEPTH = 4, 36
"""The fewest candidates that the language model gets from a queue at a time, and how far down it looks."""
_LINES_PER_ROUND = 16
_TIRING = 0.15
"""The margin that a line or a parent must gain in a round to keep its place."""
_PATIENCE = 6
_TRUST, _BENEFIT_OF_DOUBT = 2.0, 20
"""The weight of a group's record beside a line's margin, and the queries for which it is credited with one find."""


@dataclass(eq=False)
class _Group:
    """Rules that share pairs. Margins do not compare across groups: edits barely move some, so their record counts."""

    plan: Plan
    queries: int = 0
    finds: int = 0

    @property
    def record(self) -> float:
        return math.log((self.finds + 1) / (self.queries + _BENEFIT_OF_DOUBT))


@dataclass(eq=False)
class _Node:
    candidate: Candidate
    probabilities: Float[np.ndarray, "pairs labels"]
    margin: float
    rounds: int = 0
    slopes: dict[int, Slope] = field(default_factory=dict)
    """By atom of its nearest rule."""


@dataclass(eq=False)
class _Line:
    target: Target
    group: _Group
    beam: list[_Node]
    tried: set[Texts]
    rounds: int = 0
    idle: int = 0

    @property
    def plan(self) -> Plan:
        return self.group.plan

    @property
    def promise(self) -> float:
        return self.beam[0].margin - _TIRING * self.rounds + _TRUST * self.group.record


def beam_search(hunt: Hunt, targets: Sequence[Target], gradients: Gradients | None) -> None:
    lines = []
    for plan in _groups(hunt.plan, hunt.scorer.labels):
        seeds = [Candidate.unedited(target.seed[: plan.rules.arity]) for target in targets]
        nodes = _nodes(plan, seeds, score_sets(hunt.scorer, plan, [seed.sentences for seed in seeds]).probabilities)
        group = _Group(plan)
        lines += [_Line(t, group, [node], {node.candidate.sentences}) for t, node in zip(targets, nodes, strict=True)]

    while lines := [line for line in lines if not line.target.finds and line.idle < _PATIENCE]:
        nearest = {line.target: line for line in sorted(lines, key=lambda line: line.promise)}
        count = max(_LINES_PER_ROUND, len(nearest) // 16)
        chosen = sorted(nearest.values(), key=lambda line: -line.promise)[:count]
        if not _advance(hunt, sorted(chosen, key=lambda line: line.plan.pairs), gradients):
            return


def _groups(plan: Plan, labels: tuple[str, ...]) -> list[Plan]:
    """R2 to R4 need the same two pairs, so a try at them need not pay for those of R1 and R5."""
    needs = {rule: frozenset(rule.pairs) for rule in plan.rules}
    groups = (tuple(rule for rule in needs if needs[rule] == pairs) for pairs in dict.fromkeys(needs.values()))
    return [compile_rules(RuleSet(rules), labels) for rules in groups]


def _nodes(plan: Plan, candidates: Sequence[Candidate], probabilities: np.ndarray) -> list[_Node]:
    margins = plan.margins(probabilities).min(axis=-1).max(axis=-1)
    margins[~answered(probabilities).all(axis=-1)] = -np.inf
    return list(map(_Node, candidates, probabilities, margins.tolist()))


def _advance(hunt: Hunt, lines: list[_Line], gradients: Gradients | None) -> bool:
    """One round for these lines, which come sorted by plan. False once the budget is spent."""
    parents = {line: max(line.beam, key=lambda node: node.margin - 2 * _TIRING * node.rounds) for line in lines}
    if gradients:
        _differentiate(hunt, parents, gradients)
    chosen = _first_fluent(hunt, {line: _children(hunt, line, parents[line], gradients) for line in lines})
    for group, grouped in groupby(lines, lambda line: line.group):
        plan, members, before = group.plan, list(grouped), hunt.scorer.queries
        offers = [offer for line in members for offer in chosen[line]]
        scores = hunt.put(plan, offers)
        if len(scores.total) < len(offers):
            return False
        nodes = iter(_nodes(plan, [offer.candidate for offer in offers], scores.probabilities))
        group.queries += hunt.scorer.queries - before
        for line in members:
            group.finds += bool(line.target.finds)
            line.beam = sorted([*line.beam, *islice(nodes, len(chosen[line]))], key=lambda node: -node.margin)[:_WIDTH]
            line.idle = 0 if chosen[line] else line.idle + 1
            line.rounds += 1
            parents[line].rounds += 1
    return True


def _differentiate(hunt: Hunt, parents: dict[_Line, _Node], gradients: Gradients) -> None:
    """Gives new parents the slope of each atom of their nearest rule, as far as the budget allows."""
    wanted = []
    for line, node in parents.items():
        plan = line.plan
        rule = plan.margins(node.probabilities).min(axis=-1).argmax()
        atoms = np.flatnonzero(~plan.absent[rule]).tolist()
        if not node.slopes and hunt.scorer.charge(GRADIENT_QUERIES * len(atoms), hunt.budget):
            pairs = plan.ground(node.candidate.sentences)
            wanted += [(node, atom, pairs[plan.pair[rule, atom]], plan.label[rule, atom]) for atom in atoms]
    slopes = gradients([pair for _, _, pair, _ in wanted], [label for *_, label in wanted])
    for (node, atom, _, _), slope in zip(wanted, slopes, strict=True):
        node.slopes[atom] = slope


def _children(hunt: Hunt, line: _Line, parent: _Node, gradients: Gradients | None) -> list[Candidate]:
    """In the order to try them. With slopes, the best by their estimate; but every other round, as they were drawn."""
    plan, seed = line.plan, line.target.seed[: line.plan.rules.arity]
    guided = gradients and parent.slopes and parent.rounds % 2 == 0
    draws = _GUIDED_DRAWS if guided else _DRAWS
    drawn = propose(hunt.editor, seed, draws, line.target.rng, set(), parent.candidate)
    crossed = [
        parent.candidate.then(move) for node in line.beam if node is not parent for move in node.candidate.moves[-1:]
    ]
    children = [c for c in (*crossed[:1], *drawn) if c.sentences not in line.tried and len(c.moves) <= MAX_MOVES]
    if not (gradients and guided and children):
        return children
    margins = plan.margins(parent.probabilities)
    rule = margins.min(axis=-1).argmax()
    estimates = [
        margins[rule, atom]
        + plan.signs[rule, atom]
        * gradients.change(slope, [plan.ground(c.sentences)[plan.pair[rule, atom]] for c in children])
        for atom, slope in parent.slopes.items()
    ]
    return [children[index] for index in np.argsort(-np.min(estimates, axis=0), kind="stable")]


def _first_fluent(hunt: Hunt, queues: dict[_Line, list[Candidate]]) -> dict[_Line, list[Offer]]:
    """The language model is asked only down each queue, until enough have passed."""
    chosen: dict[_Line, list[Offer]] = {line: [] for line in queues}
    wanted, end = max(_CHILDREN, _LINES_PER_ROUND // len(queues)), 0
    while waiting := [
        line for line in queues if len(chosen[line]) < wanted and end < min(len(queues[line]), _LM_DEPTH)
    ]:
        start, end = end, end + max(_LM_TURN, LM_ROWS // len(waiting))
        asked = [(line, candidate) for line in waiting for candidate in queues[line][start:end]]
        passed, _ = hunt.bound.check([candidate for _, candidate in asked])
        for line, candidate in compress(asked, ~passed):
            line.tried.add(candidate.sentences)
        for line, candidate in compress(asked, passed):
            if len(chosen[line]) < wanted and candidate.sentences not in line.tried:
                chosen[line].append(Offer(line.target, candidate))
                line.tried.add(candidate.sentences)
    return chosen
