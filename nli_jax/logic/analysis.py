"""Decides whether rules can be satisfied, and whether one follows from others, by searching over labellings.

Rules quantify over all sentences and name none. So a labelling that satisfies them still does on any subset of the
sentences, and small cases are enough. One sentence decides whether the rules can be satisfied, and as many sentences as
a rule has variables decide whether it follows from the others.

That argument fails for a rule with a transformation, because a subset may lack the transformation's outputs. Such a
rule is never used as an assumption here. When it is the conclusion, each of its terms counts as one more sentence. A
proof is then sound, but a counterexample may be impossible to realise.

A *cell* is an ordered pair of sentences. One integer holds a set of labels for every cell, with three bits for each.
Read as a clause, such an integer is true if any cell has one of the labels in its set.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product

import numpy as np
from jaxtyping import Int

from nli_jax.errors import InputError
from nli_jax.logic.rules import Atom, Rule, RuleSet
from nli_jax.text.labels import LABELS

MAX_VARIABLES = 4
"""The most variables of a rule that is analysed. Sixteen cells of three bits fit in one 64-bit integer."""
MAX_BRANCHES = 20_000
"""The search gives up after this many branches."""

Labelling = dict[tuple[int, int], str]
"""A label for each ordered pair of sentence numbers."""
Clauses = Int[np.ndarray, " clauses"]

_ANY_LABEL = 0b111
_SHIFTS = {cell: 3 * number for number, cell in enumerate(product(range(MAX_VARIABLES), repeat=2))}
_LOWEST_BITS = sum(1 << shift for shift in _SHIFTS.values())


def satisfying_constants(rules: RuleSet) -> list[str]:
    """Returns each label that a model could predict for every pair without violating a rule."""
    return [label for label in LABELS if not any(_broken_by_constant(rule, label) for rule in rules)]


def satisfiable(rules: RuleSet) -> bool | None:
    """Tells whether some model obeys all the rules. Returns None if that depends on the transformations."""
    if satisfying_constants(rules):
        return True
    return None if satisfying_constants(rules.plain) else False


def counterexample(rule: Rule, others: Iterable[Rule]) -> Labelling | None:
    """Finds a labelling that obeys `others` and violates `rule`. Returns None if the rule follows from them."""
    return _Search(rule, list(others)).run()


def follows_from(rule: Rule, others: Sequence[Rule]) -> list[Rule] | None:
    """Returns a minimal subset of `others` that implies `rule`, or None if even all of them do not."""
    search = _Search(rule, others)
    if search.run():
        return None
    needed, proof = set(range(len(others))), search.used
    for number in reversed(range(len(others))):
        if number in proof:  # any other can go without a search, as the proof stands without it
            if search.run(needed - {number}):
                continue
            proof = search.used
        needed.remove(number)
    return [others[number] for number in sorted(needed)]


class _Search:
    """A backtracking search for a labelling that violates `rule` and none of `others`."""

    def __init__(self, rule: Rule, others: Sequence[Rule]) -> None:
        if max(len(any_rule.terms) for any_rule in (rule, *others)) > MAX_VARIABLES:
            raise InputError(f"implications are checked for rules of at most {MAX_VARIABLES} variables")
        clauses = [_clauses(other, len(rule.terms)) for other in others]
        self._clauses = np.concatenate([np.zeros(0, np.int64), *clauses])
        self._owners = np.repeat(np.arange(len(others)), [len(rule_clauses) for rule_clauses in clauses])
        # Distinct sentences are enough: copying a sentence, with its labels, breaks no rule that held before.
        sentences = range(len(rule.terms))
        self._breaking = [_ANY_LABEL * _LOWEST_BITS & ~clause for clause in _instance(rule, sentences)]
        self._cells = list(product(sentences, sentences))

    def run(self, only: set[int] | None = None) -> Labelling | None:
        """Returns such a labelling, or None. In that case `used` holds the indices of the rules in the proof.

        Args:
            only: the indices of those of the other rules that must be obeyed. By default all must.
        """
        self.used: set[int] = set()
        self._branches = iter(range(MAX_BRANCHES))
        rows = np.arange(len(self._owners)) if only is None else np.flatnonzero(np.isin(self._owners, list(only)))
        if not (allowed := next(filter(None, (self._solve(start, rows) for start in self._breaking)), None)):
            return None
        return {
            cell: next(label for bit, label in enumerate(LABELS) if allowed >> _SHIFTS[cell] + bit & 1)
            for cell in self._cells
        }

    def _solve(self, allowed: int, rows: Int[np.ndarray, " clauses"]) -> int | None:
        """Narrows the `allowed` labels until every clause holds, branching on the clause with the fewest options."""
        if next(self._branches, None) is None:
            raise InputError("these rules are too intricate to check by enumeration")
        if _occupied(np.int64(allowed)) != _LOWEST_BITS:
            return None
        unmet = rows[_occupied(allowed & ~self._clauses[rows]) == _LOWEST_BITS]  # every cell could still miss it
        if not len(unmet):
            return allowed
        row = unmet[np.bitwise_count(_occupied(allowed & self._clauses[unmet])).argmin()]
        self.used.add(int(self._owners[row]))
        options = allowed & int(self._clauses[row])
        for cell in (_ANY_LABEL << shift for shift in _SHIFTS.values() if options >> shift & _ANY_LABEL):
            if solution := self._solve(allowed & ~cell | options & cell, unmet):
                return solution
            allowed &= ~(options & cell)
        return None


def _occupied(sets: Clauses | np.int64) -> Clauses | np.int64:
    """Sets the lowest bit of each cell that has any label, and clears all other bits."""
    return (sets | sets >> 1 | sets >> 2) & _LOWEST_BITS


def _true_labels(atom: Atom) -> int:
    bit = 1 << LABELS.index(atom.label)
    return _ANY_LABEL - bit if atom.negated else bit


def _broken_by_constant(rule: Rule, label: str) -> bool:
    return not all(clause >> LABELS.index(label) & 1 for clause in _instance(rule, [0] * len(rule.terms)))


def _instance(rule: Rule, sentences: Sequence[int]) -> Iterator[int]:
    """Yields the clauses of one grounding. Each says that a body atom is false or a head atom is true."""
    shifts = {atom: _SHIFTS[sentences[i], sentences[j]] for atom, (i, j) in zip(rule.atoms, rule.pairs, strict=True)}
    for body, head in rule.implications:
        clause = _true_labels(head) << shifts[head]
        for atom in body:
            clause |= _ANY_LABEL - _true_labels(atom) << shifts[atom]
        yield clause


@lru_cache(maxsize=1 << 14)
def _clauses(rule: Rule, sentences: int) -> Clauses:
    """Returns the distinct clauses of all groundings of a rule among this many sentences."""
    choices = product(range(sentences), repeat=rule.arity)
    return np.unique([clause for chosen in choices for clause in _instance(rule, chosen)])
