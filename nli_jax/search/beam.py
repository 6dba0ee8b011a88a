"""Beam search over several edits, led by how near each candidate comes to a violation.

The inconsistency loss is flat wherever a rule is comfortably kept, so the guide is `Plan.margins`. Each seed has a line
of search for each group of rules that share pairs, and the lines that are nearest get the queries.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, groupby, islice

import numpy as np

from nli_jax.logic.plan import Plan, compile_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.scoring.sets import SetScores, score_sets
from nli_jax.search.candidates import Candidate, Texts, grounded, propose, variants
from nli_jax.search.hunt import Hunt, Offer, Target

MAX_MOVES = 4
LM_ROWS = 32
"""The fewest candidates that the language model gets at a time. Its chunks should be no smaller."""
_WIDTH = 3
_CHILDREN = 2
"""Of one parent, in one round; more when few lines are left."""
_DRAWS = 32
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
    margin: float
    rounds: int = 0


@dataclass(eq=False)
class _Line:
    target: Target
    group: _Group
    beam: list[_Node]
    tried: set[tuple[Texts, int]]
    variants: Iterator[Candidate]
    rounds: int = 0
    idle: int = 0

    @property
    def plan(self) -> Plan:
        return self.group.plan

    @property
    def promise(self) -> float:
        return self.beam[0].margin - _TIRING * self.rounds + _TRUST * self.group.record


def beam_search(hunt: Hunt, targets: Sequence[Target]) -> None:
    lines = []
    for plan in _groups(hunt.plan, hunt.scorer.labels):
        seeds, group = [Candidate.unedited(target.seed[: plan.rules.arity]) for target in targets], _Group(plan)
        for target, node in zip(targets, _nodes(seeds, score_sets(hunt.scorer, grounded(plan, seeds))), strict=True):
            if node.margin > -np.inf:
                lines.append(_Line(target, group, [node], {node.candidate.key}, variants(plan, target.seed)))

    while lines := [line for line in lines if not line.target.finds and line.idle < _PATIENCE]:
        nearest = {line.target: line for line in sorted(lines, key=lambda line: line.promise)}
        count = max(_LINES_PER_ROUND, len(nearest) // 16)
        chosen = sorted(nearest.values(), key=lambda line: -line.promise)[:count]
        if not _advance(hunt, sorted(chosen, key=lambda line: (line.plan.pairs, str(line.plan.rules)))):
            return


def _groups(plan: Plan, labels: tuple[str, ...]) -> list[Plan]:
    """R2 to R4 need the same two pairs, so a try at them need not pay for those of R1 and R5."""
    needs = {rule: tuple(uses) for rule, uses in zip(plan.rules, plan.uses.tolist(), strict=True)}
    groups = (tuple(rule for rule in needs if needs[rule] == pairs) for pairs in dict.fromkeys(needs.values()))
    return [compile_rules(RuleSet(rules), labels) for rules in groups]


def _nodes(candidates: Sequence[Candidate], scores: SetScores) -> list[_Node]:
    plan = scores.grounding.plan
    leads = plan.leads(scores.probabilities)
    margins = np.where(scores.judged, plan.margins(leads), -np.inf)
    return list(map(_Node, candidates, margins.max(axis=-1).tolist()))


def _advance(hunt: Hunt, lines: list[_Line]) -> bool:
    """One round for these lines, which come sorted by plan. False once the budget is spent."""
    parents = {line: max(line.beam, key=lambda node: node.margin - 2 * _TIRING * node.rounds) for line in lines}
    wanted = max(_CHILDREN, _LINES_PER_ROUND // len(lines))
    queues = {line: _with_variants(line, parents[line], _children(hunt, line, parents[line]), wanted) for line in lines}
    chosen = _first_fluent(hunt, queues, wanted)
    for group, grouped in groupby(lines, lambda line: line.group):
        plan, members, before = group.plan, list(grouped), hunt.scorer.queries
        offers = [offer for line in members for offer in chosen[line]]
        scores = hunt.put(plan, offers)
        if len(scores.total) < len(offers):
            return False
        nodes = iter(_nodes([offer.candidate for offer in offers], scores))
        group.queries += hunt.scorer.queries - before
        for line in members:
            group.finds += bool(line.target.finds)
            line.beam = sorted([*line.beam, *islice(nodes, len(chosen[line]))], key=lambda node: -node.margin)[:_WIDTH]
            line.idle = 0 if chosen[line] else line.idle + 1
            line.rounds += 1
            parents[line].rounds += 1
    return True


def _children(hunt: Hunt, line: _Line, parent: _Node) -> list[Candidate]:
    """In the order to try them: the parent with another good candidate's last move, then with new ones."""
    seed = line.target.seed[: line.plan.rules.arity]
    drawn = propose(hunt.editor, seed, _DRAWS, line.target.rng, set(), parent.candidate)
    crossed = [
        parent.candidate.then(move) for node in line.beam if node is not parent for move in node.candidate.moves[-1:]
    ]
    return [c for c in (*crossed[:1], *drawn) if c.key not in line.tried and len(c.moves) <= MAX_MOVES]


def _with_variants(line: _Line, parent: _Node, edited: list[Candidate], wanted: int) -> list[Candidate]:
    """The transformations' next outputs go first, and take half of a round's places, or all if there is no edit."""
    others = islice(line.variants, wanted // 2 if edited else wanted)
    return [*(parent.candidate._replace(variant=other.variant) for other in others), *edited]


def _first_fluent(hunt: Hunt, queues: dict[_Line, list[Candidate]], wanted: int) -> dict[_Line, list[Offer]]:
    """The language model is asked only down each queue, until enough have passed."""
    chosen: dict[_Line, list[Offer]] = {line: [] for line in queues}
    end = 0
    while waiting := [
        line for line in queues if len(chosen[line]) < wanted and end < min(len(queues[line]), _LM_DEPTH)
    ]:
        start, end = end, end + max(_LM_TURN, LM_ROWS // len(waiting))
        asked = [(line, candidate) for line in waiting for candidate in queues[line][start:end]]
        passed, _ = hunt.bound.check([candidate for _, candidate in asked])
        for line, candidate in compress(asked, ~passed):
            line.tried.add(candidate.key)
        for line, candidate in compress(asked, passed):
            if len(chosen[line]) < wanted and candidate.key not in line.tried:
                chosen[line].append(Offer(line.target, candidate))
                line.tried.add(candidate.key)
    return chosen
