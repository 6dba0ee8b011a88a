"""Decides whether rules can be satisfied, and whether one follows from others, by searching over labellings.

Rules quantify over all sentences and name none. So a labelling that satisfies them still does on any subset of the
sentences, and small cases are enough. One sentence decides whether the rules can be satisfied, and as many sentences as
a rule has variables decide whether it follows from the others.

That argument fails for a rule with a transformation, because a subset may lack the transformation's outputs. Such a
rule is never used as an assumption here. When it is the conclusion, each of its terms counts as one more sentence. A
proof is then sound, but a counterexample may be impossible to realise.

A *cell* is an ordered pair of sentences. One integer holds a set of labels for every cell, with a bit for each
label. Read as a clause, such an integer is true if any cell has one of the labels in its set.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache, reduce
from itertools import product
from operator import or_
from typing import Any

import numpy as np
from jaxtyping import Int

from nli_jax.errors import InputError
from nli_jax.logic.rules import Atom, Rule, RuleSet
from nli_jax.text.labels import LabelSet

MAX_VARIABLES = 4
"""The most variables of a rule that is analysed. With three labels, its sixteen cells fit in a 64-bit integer."""
MAX_BRANCHES = 20_000
"""The search gives up after this many branches."""

Labelling = dict[tuple[int, int], str]
"""A label for each ordered pair of sentence numbers."""
Clauses = Int[np.ndarray, " clauses"]

_CELLS = list(product(range(MAX_VARIABLES), repeat=2))


class _Bits:
    """The layout of the integers that hold a set of these labels for every cell."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.labels = labels
        self.any_label = (1 << len(labels)) - 1
        self.shifts = {cell: len(labels) * number for number, cell in enumerate(_CELLS)}
        self.lowest = sum(1 << shift for shift in self.shifts.values())
        """The lowest bit of every cell."""
        self.dtype = np.dtype(np.int64 if len(labels) * len(_CELLS) < 64 else object)

    def occupied(self, sets: Any) -> Any:
        """Sets the lowest bit of each cell that has any label, and clears all other bits."""
        return reduce(or_, (sets >> bit for bit in range(len(self.labels)))) & self.lowest

    def true_labels(self, atom: Atom) -> int:
        """Returns the set of labels under which an atom holds."""
        bit = 1 << self.labels.index(atom.label)
        return self.any_label - bit if atom.negated else bit


@cache
def _bits_for(label_set: LabelSet) -> _Bits:
    return _Bits(label_set.names)


def satisfying_constants(rules: RuleSet) -> list[str]:
    """Returns each label that a model could predict for every pair without violating a rule."""
    return [label for label in rules.label_set.names if not any(_broken_by_constant(rule, label) for rule in rules)]


def satisfiable(rules: RuleSet) -> bool | None:
    """Tells whether some model obeys all the rules. Returns None if that depends on the transformations."""
    if satisfying_constants(rules):
        return True
    return None if not rules.plain or satisfying_constants(rules.plain) else False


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
        self._bits = bits = _bits_for(rule.label_set)
        self._clauses = np.concatenate([np.zeros(0, bits.dtype), *clauses])
        self._owners = np.repeat(np.arange(len(others)), [len(rule_clauses) for rule_clauses in clauses])
        # Distinct sentences are enough: copying a sentence, with its labels, breaks no rule that held before.
        sentences = range(len(rule.terms))
        self._breaking = [bits.any_label * bits.lowest & ~clause for clause in _instance(rule, sentences)]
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
            cell: next(
                label for bit, label in enumerate(self._bits.labels) if allowed >> self._bits.shifts[cell] + bit & 1
            )
            for cell in self._cells
        }

    def _solve(self, allowed: int, rows: Int[np.ndarray, " clauses"]) -> int | None:
        """Narrows the `allowed` labels until every clause holds, branching on the clause with the fewest options."""
        if next(self._branches, None) is None:
            raise InputError("these rules are too intricate to check by enumeration")
        bits = self._bits
        if bits.occupied(allowed) != bits.lowest:
            return None
        unmet = rows[bits.occupied(allowed & ~self._clauses[rows]) == bits.lowest]  # every cell could still miss it
        if not len(unmet):
            return allowed
        row = unmet[np.bitwise_count(bits.occupied(allowed & self._clauses[unmet])).argmin()]
        self.used.add(int(self._owners[row]))
        options = allowed & int(self._clauses[row])
        for cell in (bits.any_label << shift for shift in bits.shifts.values() if options >> shift & bits.any_label):
            if solution := self._solve(allowed & ~cell | options & cell, unmet):
                return solution
            allowed &= ~(options & cell)
        return None


def _broken_by_constant(rule: Rule, label: str) -> bool:
    bit = _bits_for(rule.label_set).labels.index(label)
    return not all(clause >> bit & 1 for clause in _instance(rule, [0] * len(rule.terms)))


def _instance(rule: Rule, sentences: Sequence[int]) -> Iterator[int]:
    """Yields the clauses of one grounding. Each says that a body atom is false or a head atom is true."""
    bits = _bits_for(rule.label_set)
    cells = ((sentences[i], sentences[j]) for i, j in rule.pairs)
    shifts = {atom: bits.shifts[cell] for atom, cell in zip(rule.atoms, cells, strict=True)}
    for body, head in rule.implications:
        clause = bits.true_labels(head) << shifts[head]
        for atom in body:
            clause |= bits.any_label - bits.true_labels(atom) << shifts[atom]
        yield clause


@lru_cache(maxsize=1 << 14)
def _clauses(rule: Rule, sentences: int) -> Clauses:
    """Returns the distinct clauses of all groundings of a rule among this many sentences."""
    choices = product(range(sentences), repeat=rule.arity)
    clauses = {clause for chosen in choices for clause in _instance(rule, chosen)}
    return np.array(sorted(clauses), _bits_for(rule.label_set).dtype)
