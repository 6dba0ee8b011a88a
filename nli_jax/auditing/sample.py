"""Chooses the substitution sets that an audit grounds each rule in."""

import hashlib
import json
import logging
import math
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, groupby

import numpy as np
from jaxtyping import Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nli_jax.data.sets import SentenceSet
from nli_jax.errors import InputError
from nli_jax.logic.grounding import NONE, Column, Grounding, TextTable, ground
from nli_jax.logic.library import DEFAULT_RULES
from nli_jax.logic.plan import Plan, compile_rules
from nli_jax.logic.rules import Rule, RuleSet
from nli_jax.text.contexts import TextInContext, context_of
from nli_jax.text.encoding import TextPair
from nli_jax.text.segmenting import are_passages

log = logging.getLogger(__name__)

MAX_POOL = 16
"""The most sentences of a pool of pairs that a rule takes together. A larger one is split, so that the number of
queries grows with the data and not with its square."""
MAX_GROUNDINGS = 30_000_000
"""The most groundings of one rule, in all pools and groups together."""
MAX_TEXTS = 1_000_000
"""The limit where each grounding needs texts of its own: with a transformation, or as one of a group's pairs."""
_PER_ROW = 250
"""Those limits rise to this many groundings for each row of the data, which is more than R5 takes from a row."""
_CHUNK = 1 << 16

Pools = list[tuple[int, list[int]]]
"""The index of each pool, with the sentences in it that a rule combines."""
Keys = Int[np.ndarray, "*pairs"]
"""An integer for each ordered pair of texts, made of the two texts' indices."""


class AuditData:
    """The pairs, tuples and groups of an audit, with their texts as indices.

    A *pool* is a set of related sentences, whose groundings are not statistically independent. Each group is a pool. So
    is each premise together with its hypotheses, merged with the pool of any hypothesis that is a premise elsewhere.
    Rows with a context are in one pool if they share any text, as the pairs of responses to one question do.
    docs/auditing.md says which groundings a rule gets from each.
    """

    def __init__(self, sets: Sequence[SentenceSet]) -> None:
        if not sets:
            raise InputError("there are no pairs to audit")
        self.sets, self._texts = sets, TextTable()
        rows = [example for example in sets if not example.is_group]
        self._sizes = np.array([len(row.sentences) for row in rows], np.int64)
        self._rows = self._texts.table([row.sentences for row in rows])
        self._variants = np.array([row.variant for row in rows], np.int64)
        self._bound = {
            name: self._texts.numbers((row.bound or {})[name] for row in rows) for name in sets[0].bound or ()
        }
        groups = sorted((example.sentences for example in sets if example.is_group), key=sorted)
        self._pool_of_row = _link(self._rows, self._texts.texts)
        first_group = int(self._pool_of_row.max(initial=-1)) + 1
        self._groups = [(pool, self._texts.numbers(group).tolist()) for pool, group in enumerate(groups, first_group)]
        self.pools, self.tuples, self.groups = first_group + len(groups), int((self._sizes != 2).sum()), len(groups)
        self._check_sizes(self._groups, 2, MAX_TEXTS, "the audit")
        paired = self._sizes >= 2
        stated = [(self._rows[paired, :2].reshape(-1, 2), self._pool_of_row[paired]), *_choices(self._groups, 2)]
        pairs, self.pool_of_pair = map(np.concatenate, zip(*stated, strict=True))
        self.stated_pairs = keys_of(pairs)
        """The pairs that the data itself states: a row's first two sentences, and every two of a group."""
        self.labels = [row.label for row in rows if len(row.sentences) >= 2]
        self.gold = [None if row.guessed else row.label for row in rows if len(row.sentences) >= 2]
        """The labels that are not heuristic."""
        for labels in (self.labels, self.gold):
            labels += [None] * (len(pairs) - len(labels))

    @cached_property
    def digest(self) -> str:
        """A hash of the sentences and labels, which does not depend on their order or on the kind of file."""
        return hashlib.sha256(json.dumps(sorted(map(_identity, self.sets))).encode()).hexdigest()

    @property
    def bound(self) -> list[str]:
        """The variables that take the text of a column."""
        return list(self._bound)

    @property
    def first_pair(self) -> TextPair:
        return self.text_pairs(self.stated_pairs[:1])[0] if len(self.stated_pairs) else (self._texts.texts[0],) * 2

    @property
    def some_premises(self) -> list[str]:
        """Up to a hundred premises, spread evenly through the data."""
        return [premise for premise, _ in self.text_pairs(self.stated_pairs[:: len(self.stated_pairs) // 100 + 1])]

    def groundings(self, plan: Plan) -> Iterator[tuple[Grounding, Column]]:
        """Yields the groundings of a plan of one rule in chunks, each with the pools that they come from."""
        (rule,) = plan.rules
        rows = np.flatnonzero(self._sizes >= rule.arity)
        sets, pools = self._rows[rows], self._groups
        # Claims would dilute the rate of a rule about passages.
        of_premises = rule.calls and not any(atom.hypothesis in rule.variables for atom in rule.atoms)
        if rule.arity == 1 and not rule.bound and not of_premises:
            rows, places = np.nonzero(self._rows != NONE)
            sets = self._rows[rows, places][:, None]
        elif rule.arity > 2 and not rule.bound:
            pools = self._pools_of_pairs + pools
        self._check_sizes(pools, rule.arity, MAX_TEXTS if rule.calls else MAX_GROUNDINGS, f"rule {rule.name}")
        for start in range(0, len(rows), _CHUNK):
            chunk = rows[start : start + _CHUNK]
            bound = {name: column[chunk] for name, column in self._bound.items()}
            grounding = ground(plan, self._texts, sets[start : start + _CHUNK], self._variants[chunk], bound)
            yield grounding, self._pool_of_row[chunk]
        for chosen, pool in _choices(pools, rule.arity):
            yield ground(plan, self._texts, chosen), pool

    def is_sampled(self, rule: Rule) -> bool:
        return rule.arity > 2 and not rule.bound and len(dict(self._pools_of_pairs)) < len(self._pools_of_pairs)

    def reversed_pairs(self) -> Keys:
        """Returns the key of the reverse of each of the `stated_pairs`."""
        return keys_of(np.stack([self.stated_pairs & 0xFFFFFFFF, self.stated_pairs >> 32], axis=1))

    def needed(self, rules: RuleSet) -> Keys:
        """Returns the sorted keys of the distinct pairs to score. A pool of n sentences needs at most n²."""
        keys = [self.stated_pairs]
        for rule in rules:
            for grounding, _ in self.groundings(plan_of(rule, rule.label_set.names)):
                keys.append(_distinct(keys_of(grounding.pairs)[grounding.needed]))
        return _distinct(np.concatenate(keys))

    def text_pairs(self, keys: Keys) -> list[TextPair]:
        texts = self._texts.texts
        return [(texts[key >> 32], texts[key & 0xFFFFFFFF]) for key in keys.tolist()]

    def advise(self, rules: RuleSet) -> None:
        """Warns where the rules do not suit the data."""
        if self._sizes.max(initial=0) > max(rules.arity, 3) and not self._bound:
            log.warning(
                "a row is a tuple, so its sentences after the first %d go into no rule together; if each is a group, "
                'pass `group_column="sentences"`',
                max(rules.arity, 1),
            )
        if rules == DEFAULT_RULES and are_passages(self.some_premises):
            log.warning('the premises are passages, which R1 to R5 turn into hypotheses; try `rules="claims"`')

    @cached_property
    def _pools_of_pairs(self) -> Pools:
        """The sentences of each pool. A large pool is split, in an order that depends only on its texts."""
        texts, is_pair = self._texts.texts, self._sizes == 2
        by_pool: dict[int, list[list[int]]] = {}
        for pool, pair in zip(self._pool_of_row[is_pair].tolist(), self._rows[is_pair, :2].tolist(), strict=True):
            by_pool.setdefault(pool, []).append(pair)
        parts: list[tuple[int, dict[int, None]]] = []
        for pool, pairs in sorted(by_pool.items()):
            if len(set(chain(*pairs))) > MAX_POOL:
                pairs.sort(key=lambda pair: (texts[pair[0]], zlib.crc32(ascii(texts[pair[1]]).encode())))
            parts.append((pool, {}))
            for pair in pairs:
                if len(parts[-1][1].keys() | pair) > MAX_POOL:
                    parts.append((pool, {}))
                parts[-1][1].update(dict.fromkeys(pair))
        return [(pool, list(members)) for pool, members in parts]

    def _check_sizes(self, pools: Pools, arity: int, limit: int, user: str) -> None:
        limit = max(limit, _PER_ROW * len(self.sets))
        if sum(math.perm(len(members), arity) for _, members in pools) > limit:
            largest = max((members for _, members in pools), key=len)
            raise InputError(
                f"{user} would have more than {limit:,} groundings; the largest pool or group, that of "
                f"{self._texts.texts[largest[0]][:60]!r}, has {len(largest):,} sentences. Use `limit`, smaller groups, "
                "or `rules` of fewer variables"
            )


def plan_of(rule: Rule, labels: tuple[str, ...]) -> Plan:
    return compile_rules(RuleSet((rule,)), labels)


def keys_of(pairs: Int[np.ndarray, "*pairs 2"]) -> Keys:
    return pairs[..., 0] << 32 | pairs[..., 1]


def _distinct(keys: Keys) -> Keys:
    """Sorts and deduplicates keys. `np.unique` hashes them first, which takes ten times as long."""
    ordered = np.sort(keys)
    return ordered[np.diff(ordered, prepend=NONE) != 0]


def _identity(example: SentenceSet) -> tuple[str, ...]:
    context = context_of(example.sentences)
    return (*_identity_of_texts(example), context) if context else _identity_of_texts(example)


def _identity_of_texts(example: SentenceSet) -> tuple[str, ...]:
    if len(example.sentences) == 2 and not (example.is_group or example.bound or example.variant):
        return (*example.sentences, example.label or "")
    sentences = sorted(example.sentences) if example.is_group else example.sentences
    return (json.dumps([sentences, example.label, example.is_group, example.bound, example.variant], sort_keys=True),)


def _choices(pools: Pools, arity: int) -> Iterator[tuple[Int[np.ndarray, "sets arity"], Column]]:
    """Yields, in chunks, every ordered choice of distinct sentences from each pool, with the pool's index."""
    for size, alike in groupby(sorted(pools, key=lambda pool: len(pool[1])), lambda pool: len(pool[1])):
        numbers, members = map(np.array, zip(*alike, strict=True))
        total = math.perm(size, arity)
        step = max(_CHUNK // len(numbers), 1)
        for start in range(0, total, step):
            chosen = _permutations(size, arity, np.arange(start, min(start + step, total)))
            yield members[:, chosen].reshape(-1, arity), np.repeat(numbers, len(chosen))


def _permutations(size: int, length: int, ranks: Column) -> Int[np.ndarray, "sets length"]:
    """Returns the results of `itertools.permutations` at these ranks, by decoding their Lehmer codes.

    >>> from itertools import permutations
    >>> _permutations(4, 3, np.arange(24)).tolist() == list(map(list, permutations(range(4), 3)))
    True
    """
    digits = list(np.unravel_index(ranks, range(size, size - length, -1)))
    for place in reversed(range(length)):
        for later in digits[place + 1 :]:
            later += later >= digits[place]
    return np.stack(digits, axis=1)


def _link(rows: Int[np.ndarray, "rows sentences"], texts: Sequence[str]) -> Column:
    """Assigns each row to a pool. Pools are numbered by their texts, so the order of the rows does not matter."""
    if not len(rows):
        return np.zeros(0, np.int64)
    has_context = np.array([*(type(text) is TextInContext for text in texts), False])  # the last is for `NONE`
    row, place = np.nonzero(np.isin(rows, rows[:, 0]) | has_context[rows])
    links = coo_array((np.ones(len(row), bool), (rows[row, 0], rows[row, place])), (len(texts), len(texts)))
    component = connected_components(links, directed=False)[1]
    in_order = dict.fromkeys(component[sorted(set(rows[:, 0].tolist()), key=texts.__getitem__)].tolist())
    numbers = {pool: number for number, pool in enumerate(in_order)}
    return np.array([numbers[pool] for pool in component[rows[:, 0]].tolist()], np.int64)
