"""Grounding: putting sentences in place of a rule's variables, which gives the text pairs that a model must score."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, count, islice, zip_longest

import numpy as np
from jaxtyping import Bool, Int

from nli_jax.logic.plan import Plan, TransformStep
from nli_jax.text.contexts import in_same_context
from nli_jax.text.encoding import TextPair
from nli_jax.text.transforms.library import Transform

NONE = -1
"""The index of a missing text. A set may be too short, a cell empty, or a transformation not applicable."""

Column = Int[np.ndarray, " sets"]


class TextTable:
    """Assigns an index to each distinct text, and caches the outputs of transformations."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers: dict[str | None, int] = {None: NONE}
        self._outputs: defaultdict[Transform, dict[tuple[int, ...], int]] = defaultdict(dict)

    def numbers(self, texts: Iterable[str | None]) -> Int[np.ndarray, " texts"]:
        """Returns each text's index, and adds the new texts to the table. None gets `NONE`."""
        texts = list(texts)
        new = [text for text in dict.fromkeys(texts) if text is not None and text not in self._numbers]
        self._numbers.update(zip(new, count(len(self.texts))))
        self.texts += new
        return np.fromiter(map(self._numbers.__getitem__, texts), np.int64, len(texts))

    def table(self, sets: Sequence[Sequence[str]]) -> Int[np.ndarray, "sets sentences"]:
        """Returns the indices of each set's sentences. Shorter sets are padded with `NONE`."""
        width = max(map(len, sets), default=0)
        padded: Iterable[Iterable[str | None]] = sets
        if min(map(len, sets), default=0) < width:
            padded = zip(*zip_longest(*sets), strict=True)
        return self.numbers(chain.from_iterable(padded)).reshape(len(sets), width)

    def transformed(self, step: TransformStep, columns: Sequence[Column], variants: Column) -> Column:
        """Applies a transformation to each set, and returns the index of the output that its variant selects."""
        cached, argument_count = self._outputs[step.transform], len(step.arguments)
        keys = list(
            zip(
                variants.tolist(),
                *(columns[position].tolist() for position in step.arguments + step.others),
                strict=True,
            )
        )
        new = [key for key in dict.fromkeys(keys) if key not in cached]

        def output(variant: int, *numbers: int) -> str | None:
            if NONE in numbers:
                return None
            texts = tuple(map(self.texts.__getitem__, numbers))
            words = tuple(map(str, texts))
            outputs = list(islice(step.transform.outputs(words[:argument_count], words[argument_count:]), variant + 1))
            return in_same_context(outputs[variant % len(outputs)], texts[0]) if outputs else None

        cached.update(zip(new, self.numbers(output(*key) for key in new).tolist(), strict=True))
        return np.fromiter(map(cached.__getitem__, keys), np.int64, len(keys))


@dataclass(frozen=True, eq=False)
class Grounding:
    """The texts that a plan's rules need, for each of a number of substitution sets."""

    plan: Plan
    texts: Sequence[str]
    numbers: Int[np.ndarray, "sets sources"]
    """For each of the plan's `sources`, an index into `texts`, or `NONE`."""

    @cached_property
    def applies(self) -> Bool[np.ndarray, "sets rules"]:
        """Whether a rule can be grounded in a set, which needs a text for each of the rule's terms."""
        missing = self.numbers == NONE
        if not missing[:, sorted(set(chain(*self.plan.positions)))].any():
            return np.ones((len(missing), len(self.plan.rules)), bool)
        return np.stack([~missing[:, positions].any(axis=1) for positions in self.plan.positions], axis=1)

    @cached_property
    def needed(self) -> Bool[np.ndarray, "sets pairs"]:
        """Whether a pair must be scored, because a rule that applies to the set uses it."""
        if self.applies.all():
            return np.ones((len(self.numbers), len(self.plan.pairs)), bool)
        return self.applies @ self.plan.uses

    @cached_property
    def pairs(self) -> Int[np.ndarray, "sets pairs 2"]:
        """The indices into `texts` of the premise and the hypothesis of each of the plan's pairs."""
        return self.numbers[:, np.array(self.plan.pairs)]

    def only(self, rows: Bool[np.ndarray, " sets"]) -> "Grounding":
        """Keeps the sets at which `rows` is true."""
        return self if rows.all() else Grounding(self.plan, self.texts, self.numbers[rows])

    def text_pairs(self) -> Iterator[list[TextPair]]:
        """Yields the pairs that each set needs scored, in the plan's order."""
        for pairs, needed in zip(self.pairs.tolist(), self.needed.tolist(), strict=True):
            yield [(self.texts[i], self.texts[j]) for i, j in compress(pairs, needed)]

    def texts_of(self, row: int) -> tuple[str | None, ...]:
        """Returns one set's text for each of the plan's `sources`."""
        return tuple(None if number == NONE else self.texts[number] for number in self.numbers[row].tolist())


def ground(
    plan: Plan,
    texts: TextTable,
    sets: Int[np.ndarray, "sets sentences"],
    variants: Column | None = None,
    bound: Mapping[str, Column] | None = None,
) -> Grounding:
    """Grounds a plan in substitution sets. Audits, searches, training and decoding all do it through this function.

    Args:
        plan: the compiled rules.
        texts: the table that the indices refer to. The outputs of transformations are added to it.
        sets: the indices of each set's sentences.
        variants: for each set, which output its transformations take. It counts from 0, and wraps around.
        bound: for each bound variable, the index of its text in each set.
    """
    variants = np.zeros(len(sets), np.int64) if variants is None else variants
    columns: list[Column] = []
    for source in plan.sources:
        if isinstance(source, TransformStep):
            columns.append(texts.transformed(source, columns, variants))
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
    """Grounds a plan in substitution sets that are given as texts. The arguments are those of `ground`.

    >>> from nli_jax.logic.library import load_rules
    >>> from nli_jax.logic.plan import compile_rules
    >>> rules = load_rules("ent(P, H) -> ent(shout(P), H)", {"shout": str.upper})
    >>> next(ground_sets(compile_rules(rules, ("entailment",)), [("It rains.", "It is wet.")]).text_pairs())
    [('It rains.', 'It is wet.'), ('IT RAINS.', 'It is wet.')]
    """
    texts = TextTable()
    table, columns = texts.table(sets), {name: texts.numbers(column) for name, column in (bound or {}).items()}
    return ground(plan, texts, table, None if variants is None else np.array(variants, np.int64), columns)
