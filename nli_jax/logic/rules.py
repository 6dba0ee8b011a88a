"""Rules of the form `body -> head`, over the labels that a model gives to ordered pairs of texts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from nli_jax.text.labels import LABELS, NLI, LabelSet
from nli_jax.text.transforms.library import Transform

Options = tuple[tuple[str, str | int | float], ...]


@dataclass(frozen=True)
class Call:
    """A transformation applied to other terms. `transform` has the `options` built in, and they are kept for
    printing."""

    transform: Transform
    arguments: tuple["RuleTerm", ...]
    options: Options = ()

    def __str__(self) -> str:
        written = [*map(str, self.arguments), *(f"{name}={value}" for name, value in self.options)]
        return f"{self.transform.name}({', '.join(written)})"


RuleTerm = str | Call
"""An argument of an atom: the name of a variable, or a transformation of other terms."""


def subterms(term: RuleTerm) -> Iterator[RuleTerm]:
    """Yields a term's arguments recursively, innermost first, and then the term itself."""
    for argument in term.arguments if isinstance(term, Call) else ():
        yield from subterms(argument)
    yield term


@dataclass(frozen=True)
class Atom:
    """The statement that the model gives `label` to a premise and a hypothesis, or if `negated` that it does not."""

    label: str
    premise: RuleTerm
    hypothesis: RuleTerm
    negated: bool = False

    def __str__(self) -> str:
        predicate = self.label[:3] if self.label in LABELS else self.label
        return f"{'not ' if self.negated else ''}{predicate}({self.premise}, {self.hypothesis})"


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
    """The variables that take their text from a column of the data, and not from the substitution set."""
    label_set: LabelSet = NLI
    """All the labels of the task that the rule is for, whether it uses them or not."""

    @property
    def atoms(self) -> tuple[Atom, ...]:
        return (*self.body, *self.head)

    @property
    def labels(self) -> set[str]:
        return {atom.label for atom in self.atoms}

    @cached_property
    def terms(self) -> tuple[RuleTerm, ...]:
        """The variables in order of first appearance, and then the calls, each after its arguments."""
        all_terms = (part for atom in self.atoms for term in (atom.premise, atom.hypothesis) for part in subterms(term))
        return tuple(sorted(dict.fromkeys(all_terms), key=lambda term: isinstance(term, Call)))

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(term for term in self.terms if isinstance(term, str))

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(term for term in self.terms if isinstance(term, Call))

    @property
    def is_plain(self) -> bool:
        """Whether the rule holds for any sentences at all, with no transformation and no bound variable."""
        return not self.calls and not self.bound

    @cached_property
    def places(self) -> dict[str, int]:
        """The position in a substitution set of each unbound variable. They are numbered in order of appearance.

        In a rule with a bound variable, a variable that first appears in a hypothesis never takes position 0, since
        the bound variable may stand for the premise.
        """
        places: dict[str, int] = {}
        for atom in self.atoms:
            for side, term in enumerate((atom.premise, atom.hypothesis)):
                for name in subterms(term):
                    if isinstance(name, str) and name not in self.bound and name not in places:
                        lowest = side if self.bound else 0
                        places[name] = next(place for place in count(lowest) if place not in places.values())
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
        """The rule as a list of (body, one head atom), which together are equivalent to it."""
        backward = [(self.head, atom) for atom in self.body if self.both_ways]
        return [(self.body, atom) for atom in self.head] + backward

    @property
    def formula(self) -> str:
        """The rule as it is written, without its name and weight."""
        body, head = (" and ".join(map(str, side)) or "true" for side in (self.body, self.head))
        return f"{body} {'<->' if self.both_ways else '->'} {head}"

    def __str__(self) -> str:
        weight = "" if self.weight == 1 else f" [{self.weight!r}]"
        return f"{self.name}{weight}: {self.formula}"


@dataclass(frozen=True)
class RuleSet:
    """Rules of one task, with distinct names. `str` gives a rule file that reads back as the same set."""

    rules: tuple[Rule, ...]

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def __len__(self) -> int:
        return len(self.rules)

    @property
    def label_set(self) -> LabelSet:
        """The labels that the rules declare. They are those of NLI if the rules declare none."""
        return self.rules[0].label_set if self.rules else NLI

    @cached_property
    def arity(self) -> int:
        """How many sentences a substitution set needs to ground every rule."""
        return max((rule.arity for rule in self), default=0)

    @cached_property
    def plain(self) -> "RuleSet":
        """The rules that have no transformation and no bound variable."""
        return RuleSet(tuple(rule for rule in self if rule.is_plain))

    def with_arity(self, arities: Iterable[int]) -> "RuleSet":
        """Keeps the rules whose number of sentences is one of `arities`."""
        allowed = set(arities)
        return RuleSet(tuple(rule for rule in self if rule.arity in allowed))

    def within(self, labels: Iterable[str]) -> "RuleSet":
        """Keeps the rules that use only these labels."""
        allowed = set(labels)
        return RuleSet(tuple(rule for rule in self if rule.labels <= allowed))

    def __str__(self) -> str:
        declaration = [] if self.label_set.is_nli else [f"labels {self.label_set}"]
        return "\n".join([*declaration, *map(str, self)])
