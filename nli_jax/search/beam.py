"""Beam search over several edits, led by how near each candidate comes to a violation.

The inconsistency loss is flat wherever a rule is comfortably kept, so the guide is `Plan.margins`. Each seed has a line
of search for each group of rules that share pairs, and the lines that are nearest get the queries.

The paper's edits are endless and mostly poor, so a line climbs through them. Proposals are few and good, so a line
tries them alone, and joins two only when none is left. How such seeds have fared then says more than the margin.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, groupby, islice
from operator import attrgetter
from statistics import fmean

import numpy as np

from nli_jax.logic.plan import Plan, by_pairs
from nli_jax.scoring.sets import SetScores, score_sets
from nli_jax.search.candidates import Candidate, Candidates, Texts, grounded, propose, variants
from nli_jax.search.editor import Seed
from nli_jax.search.edits import Edits
from nli_jax.search.state import Offer, SearchState, Target

MAX_MOVES, MAX_PROPOSED_MOVES = 4, 2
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
_FIRST_TRY = 8
"""The queries, for each seed of a wave, that are made before the next wave."""
_TRUST, _BENEFIT_OF_DOUBT = 2.0, 20
"""The weight of a group's record beside a line's margin, and the queries for which it is credited with one find."""
_HEED_OF_MARGIN = 0.2
"""The weight of a seed's own margin, among proposals."""


@dataclass(eq=False)
class _Group:
    """Rules that share pairs. Margins do not compare across groups: edits barely move some, so their record counts."""

    plan: Plan
    whole: "_Group | None" = None
    """Where this has only some of the rules' seeds: the group of them all, whose record it starts from."""
    queries: int = 0
    finds: int = 0

    @property
    def record(self) -> float:
        doubt = math.exp(-self.whole.record) if self.whole else _BENEFIT_OF_DOUBT
        return math.log((self.finds + 1) / (self.queries + doubt))

    def credit(self, queries: int = 0, finds: int = 0) -> None:
        self.queries, self.finds = self.queries + queries, self.finds + finds
        if self.whole:
            self.whole.credit(queries, finds)


@dataclass(eq=False)
class _Node:
    candidate: Candidate
    margin: float
    rounds: int = 0


@dataclass(eq=False)
class _Line:
    target: Target
    group: _Group
    root: _Node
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

    @property
    def promise_of_proposals(self) -> float:
        """Short texts go first: they cost less to score, and make the clearer finds."""
        characters = fmean(map(len, self.root.candidate.texts))
        record_for_cost = self.group.record - math.log(characters)
        return _HEED_OF_MARGIN * self.root.margin - 2 * _TIRING * self.rounds + _TRUST * record_for_cost


def beam_search(state: SearchState, targets: Sequence[Target]) -> Candidates:
    """A `Strategy`."""
    beam = _Beam(state)
    beam.add(targets)
    beam.run()
    return state.violations(targets)


def search_in_waves(state: SearchState, waves: Iterator[list[Target]], share: float) -> None:
    """Tries each wave of seeds briefly before the next is checked, so that finds come at once from a long file.

    `share` is the most queries that this may take for each seed, if enough are to be left for checking the rest.
    """
    beam, allowed = _Beam(state), 0.0
    for wave in waves:
        beam.add(wave)
        allowed += min(_FIRST_TRY, share) * len(wave)
        before = state.scorer.queries
        beam.run(until=before + allowed)
        allowed = min(allowed - (state.scorer.queries - before), 0)
    beam.run()


class _Beam:
    """A search that can take more seeds as it goes."""

    def __init__(self, state: SearchState) -> None:
        self._hunt, self._proposed = state, state.edits.are_ranked
        self._groups: dict[tuple[Plan, tuple[int, ...]], _Group] = {}
        self._plans = by_pairs(state.plan, state.scorer.labels)
        self._promise = attrgetter("promise_of_proposals" if self._proposed else "promise")
        self._lines: list[_Line] = []

    def add(self, targets: Sequence[Target]) -> None:
        """Among proposals, seeds to which the model gives the same labels share a record."""
        for plan in self._plans:
            seeds = [Candidate.unedited(target.seed[: plan.rules.arity]) for target in targets]
            scores = score_sets(self._hunt.scorer, grounded(plan, seeds))
            answers = scores.probabilities.argmax(axis=-1).tolist()
            for target, root, labels in zip(targets, _nodes(seeds, scores), answers, strict=True):
                if root.margin > -np.inf:
                    group = self._group(plan, tuple(labels) if self._proposed else ())
                    others = variants(plan, target.seed)
                    self._lines.append(_Line(target, group, root, [root], {root.candidate.key}, others))

    def run(self, until: float = math.inf) -> None:
        """Goes on until nothing is left to try, the budget is spent, or a round ends with `until` queries made."""
        while self._hunt.scorer.queries < until:
            self._lines = [line for line in self._lines if not line.target.finds and line.idle < _PATIENCE]
            nearest = {line.target: line for line in sorted(self._lines, key=self._promise)}
            count = max(_LINES_PER_ROUND, len(nearest) // 16)
            chosen = sorted(nearest.values(), key=lambda line: -self._promise(line))[:count]
            by_plan = sorted(chosen, key=lambda line: (line.plan.pairs, str(line.plan.rules)))
            if not chosen or not _advance(self._hunt, by_plan):
                return

    def _group(self, plan: Plan, labels: tuple[int, ...]) -> _Group:
        return self._groups.setdefault((plan, labels), _Group(plan, self._group(plan, ()) if labels else None))


def _nodes(candidates: Sequence[Candidate], scores: SetScores) -> list[_Node]:
    plan = scores.grounding.plan
    leads = plan.leads(scores.probabilities)
    margins = np.where(scores.judged, plan.margins(leads), -np.inf)
    return list(map(_Node, candidates, margins.max(axis=-1).tolist()))


def _advance(state: SearchState, lines: list[_Line]) -> bool:
    """One round for these lines, which come sorted by plan. False once the budget is spent."""
    wanted = max(_CHILDREN, _LINES_PER_ROUND // len(lines))
    if proposals := state.edits if state.edits.are_ranked else None:
        parents = _proposed_parents(state, proposals, lines, wanted)
        children = {line: _untried(proposals, line, parents[line]) for line in lines}
    else:
        parents = {line: _best_parent(line) for line in lines}
        children = {line: _children(state, line, parents[line]) for line in lines}
    queues = {line: _with_variants(line, parents[line], children[line], wanted) for line in lines}
    # Where most edits pass the bound, it is cheaper to check only the violations.
    chosen = _first(queues, wanted) if state.edits.are_mostly_fluent else _first_fluent(state, queues, wanted)
    for plan, grouped in groupby(lines, lambda line: line.plan):
        members, before = list(grouped), state.scorer.queries
        offers = [offer for line in members for offer in chosen[line]]
        scores = state.put(plan, offers)
        if len(scores.total) < len(offers):
            return False
        nodes = iter(_nodes([offer.candidate for offer in offers], scores))
        for group, count in Counter(line.group for line in members for _ in chosen[line]).items():
            group.credit(queries=(state.scorer.queries - before) * count // len(offers))
        for line in members:
            line.group.credit(finds=bool(line.target.finds))
            grown = [*line.beam, *islice(nodes, len(chosen[line]))]
            if proposals:
                grown = [node for node in grown if len(node.candidate.moves) < MAX_PROPOSED_MOVES]
            line.beam = sorted(grown, key=lambda node: -node.margin)[:_WIDTH]
            line.idle = 0 if chosen[line] else line.idle + 1
            line.rounds += 1
            parents[line].rounds += 1
    return True


def _best_parent(line: _Line) -> _Node:
    return max(line.beam, key=lambda node: node.margin - 2 * _TIRING * node.rounds, default=line.root)


def _proposed_parents(state: SearchState, proposals: Edits, lines: list[_Line], wanted: int) -> dict[_Line, _Node]:
    """The seed while it has a move left, and then the best candidate that has one and is within the bound."""
    while True:
        if proposals.widen(_seed(line) for line in lines if len(_untried(proposals, line, line.root)) < wanted):
            continue
        parents = {line: line.root if _untried(proposals, line, line.root) else _best_parent(line) for line in lines}
        passed, _ = state.bound.check([node.candidate for node in parents.values()])
        spent = [
            (line, node)
            for (line, node), fluent in zip(parents.items(), passed, strict=True)
            if node in line.beam and not (fluent and _untried(proposals, line, node))
        ]
        if not spent:
            return parents
        for line, node in spent:
            line.beam.remove(node)


def _untried(proposals: Edits, line: _Line, parent: _Node) -> list[Candidate]:
    children: dict[tuple[Texts, int], Candidate] = {}
    for child in map(parent.candidate.then, proposals.ranked(_seed(line), line.target.rng)):
        if child.key not in line.tried and (parent is line.root or len(child.moves) > 1):
            children.setdefault(child.key, child)
    return list(children.values())


def _seed(line: _Line) -> Seed:
    return line.target.seed[: line.plan.rules.arity]


def _children(state: SearchState, line: _Line, parent: _Node) -> list[Candidate]:
    """In the order to try them: the parent with another good candidate's last move, then with new ones."""
    drawn = propose(state.edits, _seed(line), _DRAWS, line.target.rng, set(), parent.candidate)
    crossed = [
        parent.candidate.then(move) for node in line.beam if node is not parent for move in node.candidate.moves[-1:]
    ]
    return [c for c in (*crossed[:1], *drawn) if c.key not in line.tried and len(c.moves) <= MAX_MOVES]


def _with_variants(line: _Line, parent: _Node, edited: list[Candidate], wanted: int) -> list[Candidate]:
    """The transformations' next outputs go first, and take half of a round's places, or all if there is no edit."""
    others = islice(line.variants, wanted // 2 if edited else wanted)
    return [*(parent.candidate._replace(variant=other.variant) for other in others), *edited]


def _first(queues: dict[_Line, list[Candidate]], wanted: int) -> dict[_Line, list[Offer]]:
    for line, queue in queues.items():
        line.tried.update(candidate.key for candidate in queue[:wanted])
    return {line: [Offer(line.target, each) for each in queue[:wanted]] for line, queue in queues.items()}


def _first_fluent(state: SearchState, queues: dict[_Line, list[Candidate]], wanted: int) -> dict[_Line, list[Offer]]:
    """The language model is asked only down each queue, until enough have passed."""
    chosen: dict[_Line, list[Offer]] = {line: [] for line in queues}
    end = 0
    while waiting := [
        line for line in queues if len(chosen[line]) < wanted and end < min(len(queues[line]), _LM_DEPTH)
    ]:
        start, end = end, end + max(_LM_TURN, LM_ROWS // len(waiting))
        asked = [(line, candidate) for line in waiting for candidate in queues[line][start:end]]
        passed, _ = state.bound.check([candidate for _, candidate in asked])
        for line, candidate in compress(asked, ~passed):
            line.tried.add(candidate.key)
        for line, candidate in compress(asked, passed):
            if len(chosen[line]) < wanted and candidate.key not in line.tried:
                chosen[line].append(Offer(line.target, candidate))
                line.tried.add(candidate.key)
    return chosen
