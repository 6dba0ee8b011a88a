"""Grounding: from a plan and sentences to the text pairs to score, and the index arrays over them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, count, islice, zip_longest

import numpy as np
from jaxtyping import Bool, Int

from nli_jax.logic.plan import Plan, Step
from nli_jax.text.encoding import TextPair
from nli_jax.text.transforms.library import Transform

NONE = -1
"""The number of a text that there is not: of a short set, an empty cell, or a transformation that does not apply."""

Column = Int[np.ndarray, " sets"]


class TextTable:
    """Gives each distinct text a number, and remembers what transformations made of them."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers: dict[str | None, int] = {None: NONE}
        self._made: defaultdict[Transform, dict[tuple[int, ...], int]] = defaultdict(dict)

    def numbers(self, texts: Iterable[str | None]) -> Int[np.ndarray, " texts"]:
        texts = list(texts)
        new = [text for text in dict.fromkeys(texts) if text is not None and text not in self._numbers]
        self._numbers.update(zip(new, count(len(self.texts))))
        self.texts += new
        return np.fromiter(map(self._numbers.__getitem__, texts), np.int64, len(texts))

    def table(self, sets: Sequence[Sequence[str]]) -> Int[np.ndarray, "sets sentences"]:
        """Short sets end in NONE."""
        width = max(map(len, sets), default=0)
        even = sets if min(map(len, sets), default=0) == width else zip(*zip_longest(*sets), strict=True)
        return self.numbers(chain.from_iterable(even)).reshape(len(sets), width)

    def make(self, step: Step, columns: Sequence[Column], variants: Column) -> Column:
        """For each set, the step's output of that variant."""
        made, split = self._made[step.transform], len(step.arguments)
        keys = list(zip(variants.tolist(), *(columns[at].tolist() for at in step.arguments + step.others), strict=True))
        new = [key for key in dict.fromkeys(keys) if key not in made]

        def output(variant: int, *numbers: int) -> str | None:
            if NONE in numbers:
                return None
            given = tuple(map(self.texts.__getitem__, numbers))
            outputs = list(islice(step.transform.outputs(given[:split], given[split:]), variant + 1))
            return outputs[variant % len(outputs)] if outputs else None

        made.update(zip(new, self.numbers(output(*key) for key in new).tolist(), strict=True))
        return np.fromiter(map(made.__getitem__, keys), np.int64, len(keys))


@dataclass(frozen=True, eq=False)
class Grounding:
    """A plan's texts for each of some substitution sets."""

    plan: Plan
    texts: Sequence[str]
    numbers: Int[np.ndarray, "sets sources"]
    """Places in `texts`, or NONE."""

    @cached_property
    def applies(self) -> Bool[np.ndarray, "sets rules"]:
        """Whether the set gives the rule a grounding: every term of the rule has a text."""
        missing = self.numbers == NONE
        if not missing[:, sorted(set(chain(*self.plan.positions)))].any():
            return np.ones((len(missing), len(self.plan.rules)), bool)
        return np.stack([~missing[:, at].any(axis=1) for at in self.plan.positions], axis=1)

    @cached_property
    def needed(self) -> Bool[np.ndarray, "sets pairs"]:
        """Whether a rule that applies names the pair."""
        return (
            np.ones((len(self.numbers), len(self.plan.pairs)), bool)
            if self.applies.all()
            else self.applies @ self.plan.uses
        )

    @cached_property
    def pairs(self) -> Int[np.ndarray, "sets pairs 2"]:
        return self.numbers[:, np.array(self.plan.pairs)]

    def only(self, rows: Bool[np.ndarray, " sets"]) -> "Grounding":
        return self if rows.all() else Grounding(self.plan, self.texts, self.numbers[rows])

    def text_pairs(self) -> Iterator[list[TextPair]]:
        """For each set, those that it needs, in the plan's order."""
        for pairs, needed in zip(self.pairs.tolist(), self.needed.tolist(), strict=True):
            yield [(self.texts[i], self.texts[j]) for i, j in compress(pairs, needed)]

    def texts_of(self, row: int) -> tuple[str | None, ...]:
        """One set's, by the plan's sources."""
        return tuple(None if number == NONE else self.texts[number] for number in self.numbers[row].tolist())


def ground(
    plan: Plan,
    texts: TextTable,
    sets: Int[np.ndarray, "sets sentences"],
    variants: Column | None = None,
    bound: Mapping[str, Column] | None = None,
) -> Grounding:
    """Every use of a rule on sentences goes through here.

    Args:
        texts: what the numbers stand for. The outputs of transformations are added to it.
        variants: which output every transformation takes for each set, from 0, and round again when they run out.
        bound: the text of each bound variable for each set.
    """
    variants = np.zeros(len(sets), np.int64) if variants is None else variants
    columns: list[Column] = []
    for source in plan.sources:
        if isinstance(source, Step):
            columns.append(texts.make(source, columns, variants))
        elif isinstance(source, str):
            columns.append((bound or {})[source])
        else:
            columns.append(sets[:, source] if source < sets.shape[1] else np.full(len(sets), NONE))
    return Grounding(plan, texts.texts, np.stack(columns, axis=1))


def ground_sets(
    plan: Plan,
    sets: Sequence[Sequence[str]],
    variants: Sequence[int] | None = None,
    bound: Mapping[str, Sequence[str | None]] | None = None,
) -> Grounding:
    """`ground`, for texts that have no numbers yet.

    >>> from nli_jax.logic.library import load_rules
    >>> from nli_jax.logic.plan import compile_rules
    >>> rules = load_rules("ent(P, H) -> ent(shout(P), H)", {"shout": str.upper})
    >>> next(ground_sets(compile_rules(rules, ("entailment",)), [("It rains.", "It is wet.")]).text_pairs())
    [('It rains.', 'It is wet.'), ('IT RAINS.', 'It is wet.')]
    """
    texts = TextTable()
    table, columns = texts.table(sets), {name: texts.numbers(column) for name, column in (bound or {}).items()}
    return ground(plan, texts, table, None if variants is None else np.array(variants, np.int64), columns)
