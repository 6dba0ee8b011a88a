"""Rules of the form `body -> head`, over the labels that a model gives to ordered pairs of texts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from nli_jax.text.transforms.library import Transform

Options = tuple[tuple[str, str | int | float], ...]


@dataclass(frozen=True)
class Call:
    """A transformation of other terms. `transform` already has the `options`, which are here to be written."""

    transform: Transform
    arguments: tuple["Term", ...]
    options: Options = ()

    def __str__(self) -> str:
        written = [*map(str, self.arguments), *(f"{name}={value}" for name, value in self.options)]
        return f"{self.transform.name}({', '.join(written)})"


Term = str | Call
"""A variable's name, or a call."""


def parts(term: Term) -> Iterator[Term]:
    """The terms inside it, each after its own, and then itself."""
    for argument in term.arguments if isinstance(term, Call) else ():
        yield from parts(argument)
    yield term


@dataclass(frozen=True)
class Atom:
    """The model gives `label` (or does not, if `negated`) to the pair of terms (`premise`, `hypothesis`)."""

    label: str
    premise: Term
    hypothesis: Term
    negated: bool = False

    def __str__(self) -> str:
        return f"{'not ' if self.negated else ''}{self.label[:3]}({self.premise}, {self.hypothesis})"


@dataclass(frozen=True)
class Rule:
    """Wherever every atom of `body` holds, every atom of `head` must. `weight` scales the rule's loss."""

    name: str
    body: tuple[Atom, ...]
    head: tuple[Atom, ...]
    weight: float = 1.0
    both_ways: bool = False
    """Whether it is an equivalence: the head implies the body too."""
    bound: tuple[str, ...] = ()
    """The variables that take the text of a column."""

    @property
    def atoms(self) -> tuple[Atom, ...]:
        return (*self.body, *self.head)

    @property
    def labels(self) -> set[str]:
        return {atom.label for atom in self.atoms}

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The variables in order of first appearance, and then the calls, each after its arguments."""
        found = (part for atom in self.atoms for term in (atom.premise, atom.hypothesis) for part in parts(term))
        return tuple(sorted(dict.fromkeys(found), key=lambda term: isinstance(term, Call)))

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(term for term in self.terms if isinstance(term, str))

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(term for term in self.terms if isinstance(term, Call))

    @property
    def is_plain(self) -> bool:
        """Whether it speaks of any sentences at all: it has no transformation and no bound variable."""
        return not self.calls and not self.bound

    @cached_property
    def places(self) -> dict[str, int]:
        """The sentence of a substitution set that each unbound variable takes: the next, in order of appearance.

        Where a bound variable may stand for the premise, one that first appears in a hypothesis does not take it.
        """
        sides = [(side, term) for atom in self.atoms for side, term in enumerate((atom.premise, atom.hypothesis))]
        places: dict[str, int] = {}
        for side, name in ((side, part) for side, term in sides for part in parts(term) if isinstance(part, str)):
            if name not in (*self.bound, *places):
                places[name] = next(n for n in count(side if self.bound else 0) if n not in places.values())
        return places

    @property
    def arity(self) -> int:
        """How many sentences a substitution set needs."""
        return max(self.places.values(), default=-1) + 1

    @cached_property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """For each atom, the positions of its premise and hypothesis in `terms`."""
        return tuple((self.terms.index(atom.premise), self.terms.index(atom.hypothesis)) for atom in self.atoms)

    @property
    def implications(self) -> list[tuple[tuple[Atom, ...], Atom]]:
        """Bodies with one atom for a head, which together say what the rule says."""
        backward = [(self.head, atom) for atom in self.body if self.both_ways]
        return [(self.body, atom) for atom in self.head] + backward

    @property
    def formula(self) -> str:
        body, head = (" and ".join(map(str, side)) or "true" for side in (self.body, self.head))
        return f"{body} {'<->' if self.both_ways else '->'} {head}"

    def __str__(self) -> str:
        weight = "" if self.weight == 1 else f" [{self.weight!r}]"
        return f"{self.name}{weight}: {self.formula}"


@dataclass(frozen=True)
class RuleSet:
    """Rules with distinct names. `str` gives a rule file that reads back as the same set."""

    rules: tuple[Rule, ...]

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    @cached_property
    def arity(self) -> int:
        """How many sentences a substitution set needs to ground every rule."""
        return max((rule.arity for rule in self), default=0)

    @cached_property
    def plain(self) -> "RuleSet":
        return RuleSet(tuple(rule for rule in self if rule.is_plain))

    def with_arity(self, arities: Iterable[int]) -> "RuleSet":
        allowed = set(arities)
        return RuleSet(tuple(rule for rule in self if rule.arity in allowed))

    def within(self, labels: Iterable[str]) -> "RuleSet":
        """The rules that speak of no other labels."""
        allowed = set(labels)
        return RuleSet(tuple(rule for rule in self if rule.labels <= allowed))

    def __str__(self) -> str:
        return "\n".join(map(str, self))
