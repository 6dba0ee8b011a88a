"""The beam search's two policies, and the search state that they read.

A policy decides which lines of search get the next queries, and which candidates those lines try. `beam.py` has the
loop that the two share, and defines *margin*, *move* and *line*. A *proposer* is a source of edits that ranks its
suggestions, such as a masked language model.

                    `HillClimbing`                      `ProposalsInOrder`
    Edits           the paper's: endless, mostly poor   from proposers: few, good, and ranked
    Parent          a good, seldom visited candidate    the seed, until each of its edits has been tried alone
    Children        a crossover, and new random edits   the untried edits, in the order proposed
    Most moves      4                                   2
    Line priority   mainly its best margin              mainly the success rate of similar seeds
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Protocol

from nli_jax.logic.plan import Plan
from nli_jax.search.bound import Bound
from nli_jax.search.candidates import Candidate, Texts, propose
from nli_jax.search.editor import Seed
from nli_jax.search.edits import Edits
from nli_jax.search.state import Target

_VISIT_PENALTY = 0.15
"""How much priority a hill-climbing line loses each time it is expanded, in the units of a margin (log odds)."""
_STRONG_VISIT_PENALTY = 2 * _VISIT_PENALTY
"""The same for a parent within a beam, and for a line of ranked proposals. Both run out of good children sooner."""
_SUCCESS_WEIGHT = 2.0
"""The weight of the log success rate in a line's priority, where a margin has the weight 1."""
_PRIOR_QUERIES = 20
"""A success rate starts as if one adversarial example had been found in this many queries."""


@dataclass(eq=False)
class SuccessRate:
    """A smoothed count of the adversarial examples per query that some lines have found.

    Margins are not comparable between groups of rules, because edits barely move some. So the rate counts too.
    """

    overall: "SuccessRate | None" = None
    """If this covers only some seeds: the rate of all the seeds under the same rules, which serves as its prior."""
    queries: int = 0
    successes: int = 0

    @property
    def log_rate(self) -> float:
        prior_queries = math.exp(-self.overall.log_rate) if self.overall else _PRIOR_QUERIES
        return math.log((self.successes + 1) / (self.queries + prior_queries))

    def add(self, queries: int = 0, successes: int = 0) -> None:
        self.queries += queries
        self.successes += successes
        if self.overall:
            self.overall.add(queries, successes)


@dataclass(eq=False)
class BeamNode:
    """A candidate that the model has scored."""

    candidate: Candidate
    margin: float
    """The largest margin among the rules of its line."""
    visits: int = 0
    """How many times it has been a parent."""


@dataclass(eq=False)
class SearchLine:
    """The search for edits of one seed that break one group of rules."""

    target: Target
    plan: Plan
    """The group of rules. They all need the same pairs of sentences."""
    success_rate: SuccessRate
    """The rate that this line shares with similar lines."""
    root: BeamNode
    """The unedited seed."""
    beam: list[BeamNode]
    """The candidates with the largest margins so far, best first."""
    tried: set[tuple[Texts, int]]
    """The `key` of each candidate that was scored, or rejected as not fluent."""
    variants: Iterator[Candidate]
    """The seed with each output of the rules' transformations that has not been tried yet."""
    visits: int = 0
    """How many rounds it has taken part in."""
    idle_visits: int = 0
    """How many of the latest of those, in a row, had no candidate to score."""

    @property
    def seed(self) -> Seed:
        """The sentences of the seed that this line's rules use."""
        return self.target.seed[: self.plan.rules.arity]

    def best_parent(self) -> BeamNode:
        """Returns the node with the largest margin after a penalty for its visits, or the root if the beam is empty."""
        return max(self.beam, key=lambda node: node.margin - _STRONG_VISIT_PENALTY * node.visits, default=self.root)


class Expansion(NamedTuple):
    """What one line could try in a round."""

    parent: BeamNode
    children: list[Candidate]
    """Untried candidates that each add one move to the parent, in the order to try them."""


class BeamPolicy(Protocol):
    """The decisions that the beam search leaves to its policy."""

    def seed_category(self, predicted_labels: Sequence[int]) -> tuple[int, ...]:
        """Categorises a seed by the model's labels for its pairs. Seeds of one category share a success rate."""

    def priority(self, line: SearchLine) -> float:
        """Scores a line. The lines with the highest scores get the next round's queries."""

    def expand(self, lines: Sequence[SearchLine], count: int) -> dict[SearchLine, Expansion]:
        """Chooses each line's parent and lists its children. The search will score up to `count` for each line."""

    def may_join_beam(self, candidate: Candidate) -> bool:
        """Says whether a scored candidate may be kept as a parent for later rounds."""


@dataclass(frozen=True)
class HillClimbing:
    """The policy for the paper's random edits: keep adding edits to whichever candidate is nearest to a violation."""

    edits: Edits

    MAX_MOVES = 4
    """The most moves that one candidate combines."""
    DRAWS = 32
    """How many random moves are drawn for a parent in one round."""

    def seed_category(self, predicted_labels: Sequence[int]) -> tuple[int, ...]:
        return ()  # all seeds share one success rate for each group of rules

    def priority(self, line: SearchLine) -> float:
        return line.beam[0].margin - _VISIT_PENALTY * line.visits + _SUCCESS_WEIGHT * line.success_rate.log_rate

    def expand(self, lines: Sequence[SearchLine], count: int) -> dict[SearchLine, Expansion]:
        return {line: self._expand_line(line) for line in lines}

    def may_join_beam(self, candidate: Candidate) -> bool:
        return True  # even with `MAX_MOVES` it has children, since a new move replaces any that it clashes with

    def _expand_line(self, line: SearchLine) -> Expansion:
        """Gives the best parent the last move of another good candidate (a crossover), and then new random moves."""
        parent = line.best_parent()
        last_moves = [node.candidate.moves[-1] for node in line.beam if node is not parent and node.candidate.moves]
        crossover = [parent.candidate.with_move(move) for move in last_moves[:1]]
        mutations = propose(self.edits, line.seed, self.DRAWS, line.target.rng, set(), parent.candidate)
        untried = (child for child in crossover + mutations if child.key not in line.tried)
        return Expansion(parent, [child for child in untried if len(child.moves) <= self.MAX_MOVES])


@dataclass(frozen=True)
class ProposalsInOrder:
    """The policy for proposers' edits: try each alone, best first, and combine two only when none is left.

    With so few steps to climb, a margin says less about a line than the success rate of similar seeds does.
    """

    edits: Edits
    bound: Bound

    MAX_MOVES = 2
    """The most moves that one candidate combines."""
    MARGIN_WEIGHT = 0.2
    """The weight of the unedited seed's margin in a line's priority."""

    def seed_category(self, predicted_labels: Sequence[int]) -> tuple[int, ...]:
        return tuple(predicted_labels)

    def priority(self, line: SearchLine) -> float:
        """Prefers short texts too, because they cost less to score and make clearer adversarial examples."""
        mean_length = fmean(map(len, line.root.candidate.texts))
        log_rate_per_character = line.success_rate.log_rate - math.log(mean_length)
        penalty = _STRONG_VISIT_PENALTY * line.visits
        return self.MARGIN_WEIGHT * line.root.margin - penalty + _SUCCESS_WEIGHT * log_rate_per_character

    def expand(self, lines: Sequence[SearchLine], count: int) -> dict[SearchLine, Expansion]:
        # Run further proposers until every seed has `count` untried edits, or has no proposer left.
        while self.edits.widen(line.seed for line in lines if len(self._untried_children(line, line.root)) < count):
            pass
        parents = self._choose_parents(lines)
        return {line: Expansion(parent, self._untried_children(line, parent)) for line, parent in parents.items()}

    def may_join_beam(self, candidate: Candidate) -> bool:
        return len(candidate.moves) < self.MAX_MOVES

    def _choose_parents(self, lines: Sequence[SearchLine]) -> dict[SearchLine, BeamNode]:
        """Takes the seed while it has an untried edit, and then the best fluent candidate that has one.

        A node that turns out to be exhausted or not fluent leaves the beam, and the choice is made again.
        """
        while True:
            parents = {
                line: line.root if self._untried_children(line, line.root) else line.best_parent() for line in lines
            }
            are_fluent, _ = self.bound.check([parent.candidate for parent in parents.values()])
            dead_ends = [
                (line, parent)
                for (line, parent), is_fluent in zip(parents.items(), are_fluent, strict=True)
                if parent in line.beam and not (is_fluent and self._untried_children(line, parent))
            ]
            if not dead_ends:
                return parents
            for line, parent in dead_ends:
                line.beam.remove(parent)

    def _untried_children(self, line: SearchLine, parent: BeamNode) -> list[Candidate]:
        """Adds each of the seed's ranked moves to the parent, and returns the distinct results not yet tried."""
        children: dict[tuple[Texts, int], Candidate] = {}
        for move in self.edits.ranked(line.seed, line.target.rng):
            child = parent.candidate.with_move(move)
            replaces_parents_move = parent is not line.root and len(child.moves) == 1
            if child.key not in line.tried and not replaces_parents_move:
                children.setdefault(child.key, child)
        return list(children.values())
