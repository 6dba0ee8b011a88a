"""Selects the sentences of a passage that are relevant to a claim, by word overlap and without a model.

Words match by the aligner's stems, as unigrams and bigrams. The aligner's learned links select no better sentences, at
many times the cost: docs/evidence.md has the figures.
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
"""The most sentences in a selection, besides those that its pronouns refer to."""
FIELDS_PER_SENTENCE = 3
"""This many short fields of a record count as one sentence of a selection."""
MOST_CONTEXT = 2
"""How many earlier sentences may be added to resolve a pronoun."""
SENTENCE_WORDS = 60
"""A longer sentence is taken in equal pieces. Most are menus or tables that have lost their line breaks."""
WINDOW_WORDS = 100
"""The length of a window, for the method that scores the whole passage."""

_BIGRAM_WEIGHT = 0.5
"""The weight of a matching bigram, relative to a matching word."""
_RARITY_EXPONENT = 0.25
"""A term's weight is the number of sentences that have it, to minus this power. Unrelated ones cannot change it."""
_REPEAT_WEIGHT = 0.25
"""The factor on the weight of a term that the selection already has."""
_NEIGHBOUR_BONUS = 0.5
"""How much more a sentence gains when it is next to one that is already selected. It falls with the distance."""
_NEIGHBOUR_SHARE = 0.25
"""In a wide selection, a sentence gains this share of the relevance of the one before or after it."""
_STEM_PREFIX_LETTERS = 2
"""How many first letters a word always has in common with its stem."""

_WORD = re.compile(r"\d{1,40}(?:[.,]\d{1,9}){0,9}|[^\W\d_]{1,40}")
_UNSPACED = re.compile(r"\S{1,40}")
_DENIAL = re.compile(r"\b(?:[Nn](?:ot?|ever|obody|othing|either)|false|untrue|den(?:y|ie[ds])|[Ii]f)\b|n['’]t\b")
_PERSONAL_PRONOUNS = word_set("he his she her it its they their")
_PRONOUNS = _PERSONAL_PRONOUNS | word_set("this these those")

NGram = str | tuple[str, str]
"""A stem, or two in a row."""
WordPosition = tuple[int, int]
"""The index of a sentence, and the index of a word in it."""
NGramMatches = Bool[np.ndarray, "sentences terms"]


@dataclass(frozen=True)
class EvidenceSelection:
    """Some sentences of a passage, which are shown to the model together as a premise."""

    spans: tuple[Span, ...]
    """The character spans, in the order in which the model reads them."""
    coverage: float
    """The share of the claim's terms that it has, by weight."""
    indices: Sequence[int]
    """The indices of its sentences in the passage."""


class Claim:
    """One sentence to find evidence for."""

    def __init__(self, text: str) -> None:
        self.tokens: list[str] = _WORD.findall(text)
        self.stems = [stem(token.lower()) for token in self.tokens]
        self.is_content = [_is_content(token) for token in self.tokens]
        self.words = list(
            dict.fromkeys(word for word, is_content in zip(self.stems, self.is_content, strict=True) if is_content)
        )
        bigrams = zip(pairwise(self.stems), pairwise(self.is_content), strict=True)
        self.terms: list[NGram] = [
            *self.words,
            *dict.fromkeys(bigram for bigram, is_content in bigrams if any(is_content)),
        ]
        self.pronouns = _PRONOUNS.intersection(words(text))

    def unaligned(self, evidence: str) -> list[str]:
        """Returns the claim's content words that the evidence does not have.

        >>> Claim("Two red ferries sailed to Oslo.").unaligned("2 ferries sail at noon.")
        ['red', 'Oslo']
        """
        evidence_stems = {stem(token.lower()) for token in _WORD.findall(evidence)}
        tokens = zip(self.tokens, self.stems, self.is_content, strict=True)
        return [token for token, its_stem, is_content in tokens if is_content and its_stem not in evidence_stems]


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
        """For each sentence, the indices of the sentences in its chunk."""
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
        self._costs = np.where(is_field, 1, FIELDS_PER_SENTENCE)
        self._cut_short = {
            self.spans[chunk[-1]]
            for chunk in set(self._chunks)
            if len(chunk) < len(self.spans) and not ENDED.search(self._text_of(self.spans[chunk[-1]])[-8:])
        }
        self._by_term: dict[NGram, Int[np.ndarray, " sentences"]] = {}
        self._stemmed: dict[str, dict[str, set[WordPosition]]] = {}

    def read(self, spans: Sequence[Span]) -> str:
        """Joins these spans into a premise. It is interned, so that the claims about one window share one copy."""
        texts = [f"{self._text_of(span)}." if span in self._cut_short else self._text_of(span) for span in spans]
        return sys.intern(" ".join(texts))

    def _text_of(self, span: Span) -> str:
        return self.fields[span].text if span in self.fields else unwrapped(self.text[slice(*span)])

    @cached_property
    def word_count(self) -> int:
        """The number of words that a model would read, if it were shown the whole passage."""
        return sum(len(self._text_of(span).split()) for span in self.spans)

    @cached_property
    def verbatim(self) -> str:
        """The text as it was written, and the values of its records without JSON's escapes."""
        return " ".join([self.text, *(field.text for field in self.fields.values())])

    def select(self, claim: Claim, lean: bool = False) -> list[EvidenceSelection]:
        """Returns up to two selections: the sentence that covers most of the claim, and up to three with context.

        If the passage shares no word with the claim, the selection is its first window. With `lean`, a sentence is kept
        only if it covers something that those before it do not.

        >>> passage = Passage("Lee is a chemist. She won the prize. Rain fell all week.")
        >>> [passage.read(selection.spans) for selection in passage.select(Claim("Lee won the prize."))]
        ['She won the prize.', 'Lee is a chemist. She won the prize.']
        """
        matches = self.matches(claim)
        weights = term_weights(claim, matches)
        picked = greedy_cover(claim, matches, weights, self._costs)
        if not picked:
            return self.windows(claim)[:1]
        for sentence in picked[1:]:
            before = picked[: picked.index(sentence)]
            is_idle = lean and not (matches[sentence] & ~matches[before].any(axis=0)).any()
            if is_idle or any(self._clash(sentence, other, claim) for other in before):
                picked.remove(sentence)
        with_context = sorted({index for sentence in picked for index in self._with_context(sentence, claim)})
        choices = dict.fromkeys([tuple(self._with_denial(picked[0])), tuple(with_context)])
        return [self._selection(indices, matches, weights) for indices in choices]

    def widest(self, claim: Claim, most_words: int) -> EvidenceSelection:
        """Selects the whole passage if it has at most `most_words` words, and otherwise the sentences most like the
        claim.

        >>> passage = Passage("Lee is a chemist. Rain fell all week. It was cold. Lee won the prize.")
        >>> passage.read(passage.widest(Claim("A chemist won the prize."), 9).spans)
        'Lee is a chemist. Lee won the prize.'
        """
        matches = self.matches(claim)
        weights = term_weights(claim, matches)
        shared = matches @ weights
        relevance = shared + _NEIGHBOUR_SHARE * np.maximum(np.r_[shared[1:], 0], np.r_[0, shared[:-1]])
        ranked = [
            *greedy_cover(claim, matches, weights, self._costs),
            *np.argsort(-relevance, kind="stable")[:most_words],
        ]
        indices: dict[int, None] = {}
        for index in map(int, ranked):
            added = [other for other in self._with_context(index, claim) if other not in indices]
            if (
                size := sum(len(self._text_of(self.spans[other]).split()) for other in added)
            ) <= most_words or not indices:
                indices |= dict.fromkeys(added)
                most_words -= size
        return self._selection(self._kept_apart(list(indices)), matches, weights)

    def _kept_apart(self, ranked: list[int]) -> list[int]:
        """Puts sentences in order, so that no chunk seems to refer to another or to continue it.

        Sentences that open a chunk with a pronoun are left out, unless the most relevant sentence is one of them: then
        that chunk is shown alone. A chunk that starts in mid-sentence goes before one that ends so.
        """

        def has_pronoun(index: int) -> bool:
            return opens_with(self._text_of(self.spans[index]), _PERSONAL_PRONOUNS)

        def starts_a_sentence(index: int) -> bool:
            return not self._text_of(self.spans[self._chunks[index].start])[:1].islower()

        unresolved = {
            index for chunk in {self._chunks[other] for other in ranked} for index in takewhile(has_pronoun, chunk)
        }
        if ranked[0] in unresolved:
            return sorted(index for index in ranked if index in self._chunks[ranked[0]])
        is_one_chunk = len(self._chunks[0]) == len(self.spans)
        kept = [index for index in ranked if is_one_chunk or index not in unresolved]
        return sorted(kept, key=lambda index: (starts_a_sentence(index), index))

    def windows(self, claim: Claim) -> list[EvidenceSelection]:
        """Covers the passage with windows of whole sentences. Each repeats the last sentence of the one before, if that
        fits.
        """
        matches = self.matches(claim)
        weights = term_weights(claim, matches)
        if self.fields:
            return [self._selection(range(first, end), matches, weights) for first, end in self._windows]
        return [
            EvidenceSelection(
                ((self.spans[first][0], self.spans[end - 1][1]),),
                _coverage(matches[first:end], weights),
                range(first, end),
            )
            for first, end in self._windows
        ]

    def halves(self, selection: EvidenceSelection, claim: Claim) -> list[EvidenceSelection]:
        """Splits a selection of several sentences in two."""
        matches, middle = self.matches(claim), len(selection.indices) // 2
        halves = selection.indices[:middle], selection.indices[middle:]
        return [self._selection(indices, matches, term_weights(claim, matches)) for indices in halves]

    def _selection(
        self, indices: Sequence[int], matches: NGramMatches, weights: Float[np.ndarray, " terms"]
    ) -> EvidenceSelection:
        return EvidenceSelection(
            tuple(self.spans[other] for other in indices), _coverage(matches[list(indices)], weights), indices
        )

    def matches(self, claim: Claim) -> NGramMatches:
        """Tells which of the claim's terms each sentence has, in the shape [sentences, terms]."""
        matches = np.zeros((len(self.spans), len(claim.terms)), bool)
        for column, term in enumerate(claim.terms):
            if term not in self._by_term:
                self._by_term[term] = np.unique(np.array(self._sentences_with(term), int))
            matches[self._by_term[term], column] = True
        matches[self._of_other_records(claim)] = False
        return matches

    def around(self, index: int) -> str:
        """Returns the text of a sentence with its neighbours in the same chunk."""
        return self.read([self.spans[other] for other in (index - 1, index, index + 1) if other in self._chunks[index]])

    def without_other_records(self, spans: Sequence[Span], claim: Claim) -> list[Span]:
        """Leaves out the values of the rows and records that the claim is not about."""
        others = {self.spans[index] for index in self._of_other_records(claim)}
        return [span for span in spans if span not in others]

    def _of_other_records(self, claim: Claim) -> list[int]:
        """Returns the fields in the rows that a claim does not name, if it names other rows of their table."""
        claim_stems = set(claim.stems)
        named = {record for record in self._records if record[1] <= claim_stems}
        of_tables = {table for table, _ in named}
        others = (
            indices for record, indices in self._records.items() if record[0] in of_tables and record not in named
        )
        return [index for indices in others for index in indices]

    @cached_property
    def _records(self) -> dict[tuple[int, frozenset[str]], list[int]]:
        """The indices of each record's fields, by its table and the stems of its name."""
        records = defaultdict(list)
        for index, field in enumerate(map(self.fields.get, self.spans)):
            if field and field.record[:1].isalpha():
                records[field.table, _stems_of_name(field.record)].append(index)
        return records

    def _sentences_with(self, term: NGram) -> list[int]:
        """Returns the indices of the sentences that have a term."""
        if isinstance(term, str):
            return [index for index, _ in self._occurrences(term)]
        seconds = self._occurrences(term[1])
        return [index for index, offset in self._occurrences(term[0]) if (index, offset + 1) in seconds]

    def _occurrences(self, wanted: str) -> set[WordPosition]:
        """Finds the positions of a stem. Stemming is slow, so only words that start like the stem are stemmed."""
        if (start := wanted[:_STEM_PREFIX_LETTERS]) not in self._stemmed:
            by_stem = defaultdict(set)
            for word, positions in self._by_start.get(start, {}).items():
                by_stem[stem(word)].update(positions)
            self._stemmed[start] = by_stem
        return self._stemmed[start].get(wanted, set())

    @cached_property
    def _by_start(self) -> dict[str, dict[str, list[WordPosition]]]:
        positions: dict[str, list[WordPosition]] = defaultdict(list)
        for index, span in enumerate(self.spans):
            for offset, token in enumerate(_WORD.findall(self._text_of(span))):
                positions[token.lower()].append((index, offset))
        by_start: dict[str, dict[str, list[WordPosition]]] = defaultdict(dict)
        for word, of_word in positions.items():
            is_regular = word_class(word) == CONTENT  # unlike "was" and "two"
            by_start[(word if is_regular else stem(word))[:_STEM_PREFIX_LETTERS]][word] = of_word
        return by_start

    @cached_property
    def _windows(self) -> list[tuple[int, int]]:
        sizes = [len(_UNSPACED.findall(self.text, *span)) for span in self.spans]
        windows, first, filled = [], 0, 0
        for index, size in enumerate(sizes):
            is_new = index > 0 and index == self._chunks[index].start
            if is_new or filled + size > WINDOW_WORDS:
                windows.append((first, index))
                first = index - 1 if sizes[index - 1] + size <= WINDOW_WORDS and not is_new else index
                filled = sum(sizes[first:index])
            filled += size
        return [*windows, (first, len(sizes))]

    def _with_context(self, index: int, claim: Claim) -> range:
        """Extends a sentence back to the one that its opening pronoun refers to, unless the claim has that
        pronoun too.
        """
        first, earliest = index, max(index - MOST_CONTEXT, self._chunks[index].start)
        while first > earliest and opens_with(self._text_of(self.spans[first]), _PRONOUNS - claim.pronouns):
            first -= 1
        return range(min(first, self._with_denial(index).start), index + 1)

    def _clash(self, one: int, other: int, claim: Claim) -> bool:
        """Tells whether two sentences are from different chunks, and one would seem to continue or refer to the
        other.
        """
        if self._chunks[one] == self._chunks[other]:
            return False
        for earlier, later in (one, other), (other, one):
            first = self._with_context(later, claim).start
            opening = self._text_of(self.spans[first]) if first == self._chunks[later].start else ""
            is_rest = opening[:1].islower() and self.spans[earlier] in self._cut_short
            if is_rest or opens_with(opening, _PRONOUNS - claim.pronouns):
                return True
        return False

    def _with_denial(self, index: int) -> range:
        """Extends a piece of a long sentence back to an earlier piece that may negate it."""
        first = other = index
        while other > index - MOST_CONTEXT and self.spans[other][0] not in self._starts:
            other -= 1
            first = other if _DENIAL.search(self.text, *self.spans[other]) else first
        return range(first, index + 1)


def term_weights(claim: Claim, matches: NGramMatches) -> Float[np.ndarray, " terms"]:
    """Weighs the claim's terms. Rare terms count for more, and bigrams for less than words."""
    is_word = np.arange(len(claim.terms)) < len(claim.words)
    return np.where(is_word, 1.0, _BIGRAM_WEIGHT) * matches.sum(axis=0).clip(min=1) ** -_RARITY_EXPONENT


def greedy_cover(
    claim: Claim,
    matches: NGramMatches,
    weights: Float[np.ndarray, " terms"],
    costs: Int[np.ndarray, " sentences"] | None = None,
) -> list[int]:
    """Picks sentences greedily by the weight that each adds, until they have every word of the claim."""
    indices = np.flatnonzero(matches.any(axis=1))
    related, covered = matches[indices], np.zeros(len(weights), bool)
    distance = np.full(len(indices), np.inf)
    picked: list[int] = []
    capacity_left = MOST_SENTENCES * FIELDS_PER_SENTENCE
    while capacity_left > 0 and len(picked) < len(indices) and not covered[: len(claim.words)].all():
        gains = np.einsum("st,t->s", related, np.where(covered, _REPEAT_WEIGHT * weights, weights))
        nearness = 1 + _NEIGHBOUR_BONUS / distance.clip(min=1)
        best = np.where(distance > 0, gains * nearness, 0).argmax()
        picked.append(int(indices[best]))
        capacity_left -= FIELDS_PER_SENTENCE if costs is None else costs[picked[-1]]
        covered |= related[best]
        distance = np.minimum(distance, abs(indices - indices[best]))
    return picked


def _cells_and_sentences(text: str, start: int, end: int) -> tuple[dict[Span, Field], list[Span]]:
    """Returns the cells of a chunk's tables, and the spans of those cells and of the sentences between tables."""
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


def _coverage(matches: NGramMatches, weights: Float[np.ndarray, " terms"]) -> float:
    return float(weights[matches.any(axis=0)].sum() / weights.sum()) if len(weights) else 0.0


def _is_content(token: str) -> bool:
    """Tells whether a token is a content word. A lone lower-case letter is not: an apostrophe left it behind."""
    kind = word_class(token)
    is_slight = token.lower() in FUNCTION_WORDS or (len(token) == 1 and token.islower())
    return kind == NUMBER or (kind < NUMBER and (token.isupper() or not is_slight))


def _pieces(text: str, span: Span) -> Iterator[Span]:
    word_spans = [word.span() for word in _UNSPACED.finditer(text, *span)]
    count = -(-len(word_spans) // SENTENCE_WORDS)
    for first, end in pairwise(piece * len(word_spans) // count for piece in range(count + 1)):
        yield word_spans[first][0], word_spans[end - 1][1]
