"""The rule language. docs/rules.md describes it for users.

line   = "version" number | "labels" name {"," name} | [name ["[" weight "]"] ":"] body ("->" | "<->") atoms
body   = "true" | atoms
atoms  = atom {"and" atom}
atom   = ["not"] predicate "(" term "," term ")"
term   = variable | name "(" term {"," term} {"," name "=" value} ")"
"""

import math
import re
from collections.abc import Collection
from contextlib import suppress

from nli_jax.errors import InputError
from nli_jax.logic.rules import Atom, Call, Rule, RuleSet, RuleTerm
from nli_jax.logic.transforms import Resolver, resolver
from nli_jax.text.labels import LABELS, NLI, NOT_ENTAILMENT, LabelSet, label_set_of

FORMAT_VERSION = 3
"""Version 1 has no transformations, no `<->`, and one atom in a head. Version 2 cannot declare labels. The rules of
both read the same in version 3."""
MAX_VARIABLES = 8
MAX_NESTING = 8
MAX_WEIGHT = 1e30
"""Losses are float32, which ends at 3e38, and an atom adds at most 88: a million weighted atoms have a finite sum."""
_IMPLIES, _EQUALS = ("->", "=>", "→", "⇒"), ("<->", "<=>", "↔", "⇔")
ARROWS = _IMPLIES + _EQUALS

_TOKEN = re.compile(r"<?->|<?=>|&&|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])|\w+(?:[-.]\w+)*|\S")
_SYNONYMS = {
    **dict.fromkeys(_IMPLIES, "->"),
    **dict.fromkeys(_EQUALS, "<->"),
    **dict.fromkeys(("&", "&&", "∧"), "and"),
    **dict.fromkeys(("!", "~", "¬"), "not"),
    "⊤": "true",
}
_ABBREVIATIONS = {label[:3]: label for label in LABELS}


def parse_rules(text: str, source: str = "<rules>", resolve: Resolver | None = None) -> RuleSet:
    """Parses a text with one rule on each line.

    Args:
        text: the rules.
        source: the file's name, for error messages.
        resolve: finds the transformations that the rules call. By default it knows the built-in ones.

    >>> print(parse_rules("symmetry [0.5]: CON(a, b) => con(b, a)  # a comment"))
    symmetry [0.5]: con(A, B) -> con(B, A)
    """
    rules: dict[str, Rule] = {}
    resolve, declared = resolve or resolver(), None
    for number, written in enumerate(text.split("\n"), 1):
        line = _LineParser(written.partition("#")[0].rstrip(), source, number, resolve, declared or NLI)
        if line.peek() == "version" and line.peek(1) not in (":", "["):
            line.version()
        elif line.peek() == "labels" and not any(arrow in written.partition("#")[0] for arrow in ARROWS):
            if rules or declared:
                raise InputError.at(source, number, "the labels are declared once, before the first rule", 1)
            declared = line.labels()
        elif line.peek():
            rule = line.rule(taken=rules)
            rules[rule.name] = rule
    if not rules:
        raise InputError.at(source, 1, "there are no rules; write one such as `R2: con(X, Y) -> con(Y, X)`", 1)
    return RuleSet(tuple(rules.values()))


class _LineParser:
    """A recursive-descent parser over the tokens of one line."""

    def __init__(self, text: str, source: str, number: int, resolve: Resolver, label_set: LabelSet) -> None:
        self._label_set = label_set
        self._tokens = [(match[0], match.start() + 1) for match in _TOKEN.finditer(text)] + [("", len(text) + 1)]
        self._source, self._number, self._resolve, self._position = source, number, resolve, 0
        self._variables: set[str] = set()

    def peek(self, ahead: int = 0) -> str:
        """Returns a coming token in its standard spelling, or "" at the end of the line."""
        token = self._tokens[min(self._position + ahead, len(self._tokens) - 1)][0].lower()
        return _SYNONYMS.get(token, token)

    def version(self) -> None:
        self._take()
        if not any(self._accept(str(version + 1)) for version in range(FORMAT_VERSION)):
            raise self._unexpected(f"1 to {FORMAT_VERSION}, the version of rule files that this release reads")
        self._expect("", "the end of the line")

    def labels(self) -> LabelSet:
        """Reads a declaration of labels, with commas or spaces between them."""
        self._take()
        self._accept(":")
        names = []
        while self.peek():
            if not self.peek().replace("-", "_").isidentifier():
                raise self._unexpected("a label's name, which is one word that starts with a letter")
            names.append(self._take())
            self._accept(",")
        try:
            return label_set_of(names, "the declaration")
        except InputError as error:
            raise InputError.at(self._source, self._number, str(error), 1) from None

    def rule(self, taken: Collection[str]) -> Rule:
        named = self.peek(1) in (":", "[")
        name = self._tokens[0][0] if named else f"line{self._number}"
        if not name[0].isalnum():
            raise self._unexpected("a rule's name")
        if name.lower() in map(str.lower, taken):
            raise self._error(f"there is already a rule named {name}")
        weight = 1.0
        if named:
            self._take()
            weight = self._weight() if self._accept("[") else weight
            self._expect(":")
        body = () if self.peek(1) != "(" and self._accept("true") else self._atoms()  # a label may be named true
        if not (both_ways := self._accept("<->")):
            self._expect("->", "'and', '->' or '<->'" if body else "'->'")
        head = self._atoms()
        self._expect("", "'and' or the end of the line")
        return Rule(name, body, head, weight, both_ways, label_set=self._label_set)

    def _weight(self) -> float:
        try:
            weight = float(self.peek())
        except ValueError:
            weight = math.nan
        if not 0 <= weight <= MAX_WEIGHT:
            raise self._unexpected(f"a weight of zero or more, up to {MAX_WEIGHT:g}")
        self._take()
        self._expect("]")
        return weight

    def _atoms(self) -> tuple[Atom, ...]:
        atoms = [self._atom()]
        while self._accept("and"):
            atoms.append(self._atom())
        return tuple(atoms)

    def _atom(self) -> Atom:
        negated = self._accept("not")
        label = self._label()
        if label == NOT_ENTAILMENT:
            label, negated = "entailment", not negated
        self._expect("(")
        premise = self._term()
        self._expect(",")
        hypothesis = self._term()
        self._expect(")")
        return Atom(label, premise, hypothesis, negated)

    def _label(self) -> str:
        """Reads a predicate, which is a declared label or the first three letters of an NLI label."""
        written, known = self.peek().replace("-", "_"), self._label_set.gold_labels
        label = written if written in known else _ABBREVIATIONS.get(written)
        if label is None or label not in known:
            if not self._label_set.is_nli:
                raise self._unexpected(f"one of the declared labels ({self._label_set})")
            is_predicate = written.isidentifier() and self.peek(1) == "("
            advice = "; declare other labels in a first line such as `labels first, second`" if is_predicate else ""
            raise self._unexpected("ent, neu or con", advice)
        self._take()
        return label

    def _term(self, depth: int = 0) -> RuleTerm:
        if self.peek(1) != "(" or not self.peek().isidentifier():
            return self._variable()
        if depth == MAX_NESTING:
            raise self._error(f"transformations may nest {MAX_NESTING} deep")
        start, name = self._position, self._take()
        self._take()
        arguments = [self._term(depth + 1)]
        options: dict[str, str | int | float] = {}
        while self._accept(","):
            if not options and self.peek(1) != "=":
                arguments.append(self._term(depth + 1))
            elif self.peek() in options or not self.peek().isidentifier():
                raise self._unexpected("another option, such as after=0")
            else:
                option = self._take()
                self._expect("=")
                options[option] = self._value()
        self._expect(")", "',' or ')'")
        written = tuple(sorted(options.items()))
        try:
            return Call(self._resolve(name, len(arguments), written), tuple(arguments), written)
        except InputError as error:
            self._position = start
            raise self._error(str(error)) from None

    def _value(self) -> str | int | float:
        """Reads an option's value, which is a number or a word."""
        written = self._tokens[self._position][0]
        if not any(map(str.isalnum, written)):
            raise self._unexpected("a number or a word")
        self._take()
        for kind in (int, float):
            with suppress(ValueError):
                return kind(written)
        return written

    def _variable(self) -> str:
        name = self.peek().upper()
        if not name.isidentifier():
            raise self._unexpected("a variable such as X")
        self._variables.add(name)
        if len(self._variables) > MAX_VARIABLES:
            raise self._error(f"a rule may have at most {MAX_VARIABLES} variables")
        self._take()
        return name

    def _take(self) -> str:
        token = self.peek()
        self._position += 1
        return token

    def _accept(self, token: str) -> bool:
        if self.peek() != token:
            return False
        self._position += 1
        return True

    def _expect(self, token: str, description: str | None = None) -> None:
        if not self._accept(token):
            raise self._unexpected(description or repr(token))

    def _unexpected(self, expected: str, advice: str = "") -> InputError:
        token = self._tokens[self._position][0]
        return self._error(f"expected {expected}, found {repr(token[:40]) if token else 'the end of the line'}{advice}")

    def _error(self, message: str) -> InputError:
        return InputError.at(self._source, self._number, message, self._tokens[self._position][1])
