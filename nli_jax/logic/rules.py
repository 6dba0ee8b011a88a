"""Rules of the form `body -> head`, over the labels that a model gives to ordered pairs of sentences."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Atom:
    """The model gives `label` (or does not, if `negated`) to the pair of variables (`premise`, `hypothesis`)."""

    label: str
    premise: str
    hypothesis: str
    negated: bool = False

    def __str__(self) -> str:
        return f"{'not ' if self.negated else ''}{self.label[:3]}({self.premise}, {self.hypothesis})"


@dataclass(frozen=True)
class Rule:
    """Wherever every atom of `body` holds, `head` must. `weight` scales the rule's loss."""

    name: str
    body: tuple[Atom, ...]
    head: Atom
    weight: float = 1.0

    @property
    def atoms(self) -> tuple[Atom, ...]:
        return (*self.body, self.head)

    @property
    def labels(self) -> set[str]:
        return {atom.label for atom in self.atoms}

    @property
    def variables(self) -> tuple[str, ...]:
        """In order of first appearance, which is the order in which they take the sentences of a substitution set."""
        return tuple(dict.fromkeys(name for atom in self.atoms for name in (atom.premise, atom.hypothesis)))

    @property
    def arity(self) -> int:
        return len(self.variables)

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        """For each atom, the positions of its premise and hypothesis in a substitution set."""
        position = self.variables.index
        return tuple((position(atom.premise), position(atom.hypothesis)) for atom in self.atoms)

    @property
    def formula(self) -> str:
        return f"{' and '.join(map(str, self.body)) or 'true'} -> {self.head}"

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

    @property
    def arity(self) -> int:
        """How many sentences a substitution set needs to ground every rule."""
        return max((rule.arity for rule in self), default=0)

    def with_arity(self, arities: Iterable[int]) -> "RuleSet":
        allowed = set(arities)
        return RuleSet(tuple(rule for rule in self if rule.arity in allowed))

    def within(self, labels: Iterable[str]) -> "RuleSet":
        """The rules that speak of no other labels."""
        allowed = set(labels)
        return RuleSet(tuple(rule for rule in self if rule.labels <= allowed))

    def __str__(self) -> str:
        return "\n".join(map(str, self))
