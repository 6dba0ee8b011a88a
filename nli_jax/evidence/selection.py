"""Which sentences of a passage bear on a claim. No model is asked here.

Words correspond by the aligner's stems, alone and in runs of two. Its learned links pick no better sentences, at many
times the cost: docs/evidence.md has the figures.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, takewhile

import numpy as np
from jaxtyping import Bool, Float, Int

from nli_jax.align.words import CONTENT, NUMBER, stem, word_class
from nli_jax.evidence.fields import Field, fields, unescaped
from nli_jax.text.segmenting import chunk_spans, sentence_spans, unwrapped
from nli_jax.text.sentence import Span
from nli_jax.text.tables import tables
from nli_jax.text.transforms.passages import opens_with
from nli_jax.text.transforms.words import ENDED, FUNCTION_WORDS, word_set, words

MOST_SENTENCES = 3
"""In a selection, besides the context of its pronouns."""
FIELDS_A_SENTENCE = 3
"""So many short fields of a record count as one of those."""
MOST_CONTEXT = 2
SENTENCE_WORDS = 60
"""A longer sentence is taken in equal pieces. Most are menus or tables that have lost their line breaks."""
WINDOW_WORDS = 100

_RUN_WEIGHT = 0.5
"""Of two words in the claim's order, against one word."""
_RARITY = 0.25
"""A term's weight is the number of sentences that have it, to minus this power. Unrelated ones cannot change it."""
_REPEAT_WEIGHT = 0.25
"""Of a term that the selection has already."""
_NEIGHBOUR_BONUS = 0.5
_NEIGHBOUR_SHARE = 0.25
"""In a wide selection, a sentence gains this share of the relevance of the one before or after it."""
_START = 2
"""The letters that a word has in common with its stem."""

_WORD = re.compile(r"\d{1,40}(?:[.,]\d{1,9}){0,9}|[^\W\d_]{1,40}")
_UNSPACED = re.compile(r"\S{1,40}")
_DENIAL = re.compile(r"\b(?:[Nn](?:ot?|ever|obody|othing|either)|false|untrue|den(?:y|ie[ds])|[Ii]f)\b|n['’]t\b")
_PERSONAL_PRONOUNS = word_set("he his she her it its they their")
_PRONOUNS = _PERSONAL_PRONOUNS | word_set("this these those")

Term = str | tuple[str, str]
"""A stem, or two in a row."""
Position = tuple[int, int]
"""A sentence, and a word in it."""
Matches = Bool[np.ndarray, "sentences terms"]


@dataclass(frozen=True)
class Selection:
    spans: tuple[Span, ...]
    """In the order in which they are read."""
    coverage: float
    """The share of the claim's terms that it has, by weight."""
    places: Sequence[int]
    """Of its sentences."""


class Claim:
    """One sentence to find evidence for."""

    def __init__(self, text: str) -> None:
        self.tokens: list[str] = _WORD.findall(text)
        self.stems = [stem(token.lower()) for token in self.tokens]
        self.is_content = [_is_content(token) for token in self.tokens]
        self.words = list(dict.fromkeys(own for own, kept in zip(self.stems, self.is_content, strict=True) if kept))
        runs = zip(pairwise(self.stems), pairwise(self.is_content), strict=True)
        self.terms: list[Term] = [*self.words, *dict.fromkeys(run for run, kept in runs if any(kept))]
        self.pronouns = _PRONOUNS.intersection(words(text))

    def unaligned(self, evidence: str) -> list[str]:
        """
        >>> Claim("Two red ferries sailed to Oslo.").unaligned("2 ferries sail at noon.")
        ['red', 'Oslo']
        """
        found = {stem(token.lower()) for token in _WORD.findall(evidence)}
        own = zip(self.tokens, self.stems, self.is_content, strict=True)
        return [token for token, its_stem, is_content in own if is_content and its_stem not in found]


class Passage:
    """A text as sentences, indexed once for all its claims.

    It may be several chunks, and a chunk may be a JSON record or hold tables. They are taken in alphabetical order, so
    that the order in which they were retrieved changes nothing.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.spans: list[Span] = []
        self.fields: dict[Span, Field] = {}
        self._starts: set[int] = set()
        self._chunks: list[range] = []
        """For each sentence, the places of those in its chunk."""
        chunks = sorted(chunk_spans(text), key=lambda span: text[slice(*span)].split())
        for start, end in chunks:
            record, first = fields(text, start, end, len(chunks) > 1), len(self.spans)
            record, spans = (record, list(record)) if record else _cells_and_sentences(text, start, end)
            for span in spans:
                pieces = [span] if span in record and record[span].name is not None else list(_pieces(text, span))
                self.spans += pieces
                self._starts.add(span[0])
                if len(pieces) > 1 and span in record:
                    self.fields |= {piece: Field(unescaped(text[slice(*piece)])) for piece in pieces}
            self.fields |= record
            self._chunks += [range(first, len(self.spans))] * (len(self.spans) - first)
        is_field = [span in self.fields and self.fields[span].name is not None for span in self.spans]
        self._costs = np.where(is_field, 1, FIELDS_A_SENTENCE)
        self._cut_short = {
            self.spans[chunk[-1]]
            for chunk in set(self._chunks)
            if len(chunk) < len(self.spans) and not ENDED.search(self._said(self.spans[chunk[-1]])[-8:])
        }
        self._by_term: dict[Term, Int[np.ndarray, " sentences"]] = {}
        self._stemmed: dict[str, dict[str, set[Position]]] = {}

    def read(self, spans: Sequence[Span]) -> str:
        """These parts of it, as a premise. All the claims that are tried against a window share one copy."""
        said = [self._said(span) + "." * (span in self._cut_short) for span in spans]
        return sys.intern(" ".join(said))

    def _said(self, span: Span) -> str:
        return self.fields[span].text if span in self.fields else unwrapped(self.text[slice(*span)])

    @cached_property
    def word_count(self) -> int:
        """The number of words that a model would read, if it were shown the whole passage."""
        return sum(len(self._said(span).split()) for span in self.spans)

    @cached_property
    def verbatim(self) -> str:
        """The text as it was written, and the values of its records without JSON's escapes."""
        return " ".join([self.text, *(field.text for field in self.fields.values())])

    def select(self, claim: Claim, lean: bool = False) -> list[Selection]:
        """The sentence that has most of the claim, and then, if that leaves anything out, up to three with context.

        With no word in common there is nothing to go by, and the selection is the first window. With `lean`,
        a sentence must add something to those before it.

        >>> passage = Passage("Lee is a chemist. She won the prize. Rain fell all week.")
        >>> [passage.read(each.spans) for each in passage.select(Claim("Lee won the prize."))]
        ['She won the prize.', 'Lee is a chemist. She won the prize.']
        """
        matches = self.matches(claim)
        weights = term_weights(claim, matches)
        picked = cover(claim, matches, weights, self._costs)
        if not picked:
            return self.windows(claim)[:1]
        for own in picked[1:]:
            before = picked[: picked.index(own)]
            is_idle = lean and not (matches[own] & ~matches[before].any(axis=0)).any()
            if is_idle or any(self._clash(own, other, claim) for other in before):
                picked.remove(own)
        with_context = sorted({place for own in picked for place in self._with_context(own, claim)})
        choices = dict.fromkeys([tuple(self._with_denial(picked[0])), tuple(with_context)])
        return [self._selection(places, matches, weights) for places in choices]

    def widest(self, claim: Claim, most_words: int) -> Selection:
        """All of it if it has at most `most_words` words, and otherwise the sentences most like the claim, in order.

        >>> passage = Passage("Lee is a chemist. Rain fell all week. It was cold. Lee won the prize.")
        >>> passage.read(passage.widest(Claim("A chemist won the prize."), 9).spans)
        'Lee is a chemist. Lee won the prize.'
        """
        matches = self.matches(claim)
        weights = term_weights(claim, matches)
        shared = matches @ weights
        relevance = shared + _NEIGHBOUR_SHARE * np.maximum(np.r_[shared[1:], 0], np.r_[0, shared[:-1]])
        ranked = [*cover(claim, matches, weights, self._costs), *np.argsort(-relevance, kind="stable")[:most_words]]
        places: dict[int, None] = {}
        for place in map(int, ranked):
            added = [at for at in self._with_context(place, claim) if at not in places]
            if (size := sum(len(self._said(self.spans[at]).split()) for at in added)) <= most_words or not places:
                places |= dict.fromkeys(added)
                most_words -= size
        return self._selection(self._kept_apart(list(places)), matches, weights)

    def _kept_apart(self, ranked: list[int]) -> list[int]:
        """Puts sentences in order, so that no chunk seems to refer to another or to continue it.

        Sentences that open a chunk with a pronoun are left out, unless the most relevant sentence is one of them: then
        that chunk is shown alone. A chunk that starts in mid-sentence goes before one that ends so.
        """

        def has_pronoun(place: int) -> bool:
            return opens_with(self._said(self.spans[place]), _PERSONAL_PRONOUNS)

        def starts_a_sentence(place: int) -> bool:
            return not self._said(self.spans[self._chunks[place].start])[:1].islower()

        unresolved = {place for chunk in {self._chunks[at] for at in ranked} for place in takewhile(has_pronoun, chunk)}
        if ranked[0] in unresolved:
            return sorted(place for place in ranked if place in self._chunks[ranked[0]])
        is_one_chunk = len(self._chunks[0]) == len(self.spans)
        kept = [place for place in ranked if is_one_chunk or place not in unresolved]
        return sorted(kept, key=lambda place: (starts_a_sentence(place), place))

    def windows(self, claim: Claim) -> list[Selection]:
        """All of it, in runs of whole sentences. A window starts with the last of the one before, if that fits."""
        matches = self.matches(claim)
        weights = term_weights(claim, matches)
        if self.fields:
            return [self._selection(range(first, end), matches, weights) for first, end in self._windows]
        return [
            Selection(
                ((self.spans[first][0], self.spans[end - 1][1]),),
                _share(matches[first:end], weights),
                range(first, end),
            )
            for first, end in self._windows
        ]

    def halves(self, selection: Selection, claim: Claim) -> list[Selection]:
        """Of a selection of several sentences."""
        matches, middle = self.matches(claim), len(selection.places) // 2
        halves = selection.places[:middle], selection.places[middle:]
        return [self._selection(places, matches, term_weights(claim, matches)) for places in halves]

    def _selection(self, places: Sequence[int], matches: Matches, weights: Float[np.ndarray, " terms"]) -> Selection:
        return Selection(tuple(self.spans[at] for at in places), _share(matches[list(places)], weights), places)

    def matches(self, claim: Claim) -> Matches:
        found = np.zeros((len(self.spans), len(claim.terms)), bool)
        for column, term in enumerate(claim.terms):
            if term not in self._by_term:
                self._by_term[term] = np.unique(np.array(self._places(term), int))
            found[self._by_term[term], column] = True
        found[self._of_other_records(claim)] = False
        return found

    def around(self, place: int) -> str:
        """A sentence with its neighbours in the same chunk."""
        return self.read([self.spans[at] for at in (place - 1, place, place + 1) if at in self._chunks[place]])

    def without_other_records(self, spans: Sequence[Span], claim: Claim) -> list[Span]:
        """Leaves out the values of the rows and records that the claim is not about."""
        others = {self.spans[place] for place in self._of_other_records(claim)}
        return [span for span in spans if span not in others]

    def _of_other_records(self, claim: Claim) -> list[int]:
        """If a claim names some rows of a table, the values in its other rows are no evidence for it."""
        said = set(claim.stems)
        named = {record for record in self._records if record[1] <= said}
        of_tables = {table for table, _ in named}
        others = (places for record, places in self._records.items() if record[0] in of_tables and record not in named)
        return [place for places in others for place in places]

    @cached_property
    def _records(self) -> dict[tuple[int, frozenset[str]], list[int]]:
        """The places of each record's fields, by its table and the stems of its name."""
        records = defaultdict(list)
        for place, field in enumerate(map(self.fields.get, self.spans)):
            if field and field.record[:1].isalpha():
                records[field.table, _stems_of_name(field.record)].append(place)
        return records

    def _places(self, term: Term) -> list[int]:
        """The sentences that have it."""
        if isinstance(term, str):
            return [place for place, _ in self._occurrences(term)]
        seconds = self._occurrences(term[1])
        return [place for place, offset in self._occurrences(term[0]) if (place, offset + 1) in seconds]

    def _occurrences(self, wanted: str) -> set[Position]:
        """Stemming is slow, so it is kept for the words that start like this stem."""
        if (start := wanted[:_START]) not in self._stemmed:
            by_stem = defaultdict(set)
            for word, own in self._by_start.get(start, {}).items():
                by_stem[stem(word)].update(own)
            self._stemmed[start] = by_stem
        return self._stemmed[start].get(wanted, set())

    @cached_property
    def _by_start(self) -> dict[str, dict[str, list[Position]]]:
        positions: dict[str, list[Position]] = defaultdict(list)
        for place, span in enumerate(self.spans):
            for offset, token in enumerate(_WORD.findall(self._said(span))):
                positions[token.lower()].append((place, offset))
        by_start: dict[str, dict[str, list[Position]]] = defaultdict(dict)
        for word, own in positions.items():
            is_regular = word_class(word) == CONTENT  # unlike "was" and "two"
            by_start[(word if is_regular else stem(word))[:_START]][word] = own
        return by_start

    @cached_property
    def _windows(self) -> list[tuple[int, int]]:
        sizes = [len(_UNSPACED.findall(self.text, *span)) for span in self.spans]
        windows, first, filled = [], 0, 0
        for place, size in enumerate(sizes):
            is_new = place > 0 and place == self._chunks[place].start
            if is_new or filled + size > WINDOW_WORDS:
                windows.append((first, place))
                first = place - 1 if sizes[place - 1] + size <= WINDOW_WORDS and not is_new else place
                filled = sum(sizes[first:place])
            filled += size
        return [*windows, (first, len(sizes))]

    def _with_context(self, place: int, claim: Claim) -> range:
        """Back to the sentence that an opening pronoun stands for, unless the claim leaves it a pronoun too."""
        first, earliest = place, max(place - MOST_CONTEXT, self._chunks[place].start)
        while first > earliest and opens_with(self._said(self.spans[first]), _PRONOUNS - claim.pronouns):
            first -= 1
        return range(min(first, self._with_denial(place).start), place + 1)

    def _clash(self, one: int, other: int, claim: Claim) -> bool:
        """Whether they are of different chunks, and one would seem to carry on the other or to refer to it."""
        if self._chunks[one] == self._chunks[other]:
            return False
        for earlier, later in (one, other), (other, one):
            first = self._with_context(later, claim).start
            opening = self._said(self.spans[first]) if first == self._chunks[later].start else ""
            is_rest = opening[:1].islower() and self.spans[earlier] in self._cut_short
            if is_rest or opens_with(opening, _PRONOUNS - claim.pronouns):
                return True
        return False

    def _with_denial(self, place: int) -> range:
        """A piece of a long sentence, back to an earlier one that may deny it."""
        first = at = place
        while at > place - MOST_CONTEXT and self.spans[at][0] not in self._starts:
            at -= 1
            first = at if _DENIAL.search(self.text, *self.spans[at]) else first
        return range(first, place + 1)


def term_weights(claim: Claim, matches: Matches) -> Float[np.ndarray, " terms"]:
    is_word = np.arange(len(claim.terms)) < len(claim.words)
    return np.where(is_word, 1.0, _RUN_WEIGHT) * matches.sum(axis=0).clip(min=1) ** -_RARITY


def cover(
    claim: Claim,
    matches: Matches,
    weights: Float[np.ndarray, " terms"],
    costs: Int[np.ndarray, " sentences"] | None = None,
) -> list[int]:
    """Sentences, greedily by the weight that each adds, until they have every word of the claim."""
    places = np.flatnonzero(matches.any(axis=1))
    related, covered = matches[places], np.zeros(len(weights), bool)
    distance = np.full(len(places), np.inf)
    picked: list[int] = []
    left = MOST_SENTENCES * FIELDS_A_SENTENCE
    while left > 0 and len(picked) < len(places) and not covered[: len(claim.words)].all():
        gains = np.einsum("st,t->s", related, np.where(covered, _REPEAT_WEIGHT * weights, weights))
        nearness = 1 + _NEIGHBOUR_BONUS / distance.clip(min=1)
        best = np.where(distance > 0, gains * nearness, 0).argmax()
        picked.append(int(places[best]))
        left -= FIELDS_A_SENTENCE if costs is None else costs[picked[-1]]
        covered |= related[best]
        distance = np.minimum(distance, abs(places - places[best]))
    return picked


def _cells_and_sentences(text: str, start: int, end: int) -> tuple[dict[Span, Field], list[Span]]:
    """The cells of a chunk's tables, and the spans of those and of the sentences between the tables."""
    cells, spans, position = dict[Span, Field](), list[Span](), start
    for (table_start, table_end), statements in (*tables(text[start:end]), ((end - start, 0), [])):
        spans += [(position + a, position + b) for a, b in sentence_spans(text[position : start + table_start])]
        of_table = {
            (start + a, start + b): Field(statement, name="", record=row, table=start + table_start)
            for (a, b), statement, row in statements
        }
        cells, spans, position = cells | of_table, spans + list(of_table), start + table_end
    return cells, spans


@lru_cache(maxsize=1 << 10)
def _stems_of_name(name: str) -> frozenset[str]:
    return frozenset(Claim(name).stems)


def _share(matches: Matches, weights: Float[np.ndarray, " terms"]) -> float:
    return float(weights[matches.any(axis=0)].sum() / weights.sum()) if len(weights) else 0.0


def _is_content(token: str) -> bool:
    """A lone small letter is what an apostrophe leaves."""
    kind = word_class(token)
    is_slight = token.lower() in FUNCTION_WORDS or (len(token) == 1 and token.islower())
    return kind == NUMBER or (kind < NUMBER and (token.isupper() or not is_slight))


def _pieces(text: str, span: Span) -> Iterator[Span]:
    found = [word.span() for word in _UNSPACED.finditer(text, *span)]
    count = -(-len(found) // SENTENCE_WORDS)
    for first, end in pairwise(piece * len(found) // count for piece in range(count + 1)):
        yield found[first][0], found[end - 1][1]
