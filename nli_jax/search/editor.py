"""Random edits of a seed: the perturbations of Minervini & Riedel 2018, section 4.3, and edits of aligned phrases."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, permutations
from random import Random
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int

from nli_jax.data.pairs import sentences_of
from nli_jax.data.sources import MODEL_LABELLED, read_pairs
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.text import edits, grammar
from nli_jax.text.edits import ALIGNED, KINDS, Edit
from nli_jax.text.encoding import numbered
from nli_jax.text.lexicon import Lexicon
from nli_jax.text.sentence import Sentence, Span
from nli_jax.text.vocabulary import count_tokens

REPLACEMENT_WORDS = 1024
"""How many of the most frequent words may replace another word."""
CORPUS_SENTENCES = 20_000
"""How many sentences of the corpus supply the phrases that are inserted."""
MAX_INSERTED_TOKENS = 6
"""The length of the longest phrase that is inserted."""
MAX_EDITED_TOKENS = 200
"""A sentence with more tokens than this is not edited."""

_PLAIN_PHRASE = re.compile(r"[a-z]+(?:[ -][a-z]+)*")
_ENCLOSING = re.compile(r'["“”()\[\]]')
_NOTHING = (("",),)
_TRIES = 4
"""How many times `draw_one` tries each word, on average, before it gives up."""
T = TypeVar("T")

Seed = tuple[Sentence, ...]
"""The sentences that a search starts from, one for each variable of the rules."""
Move = tuple[tuple[int, Edit], ...]
"""Edits that are made together, each with the position of its sentence in the seed."""


class Site(NamedTuple):
    """A place in a sentence where an edit can be made.

    `make` builds the edit. It takes a phrase from one of the `pools`, or no argument if there are none, as for a
    removal.
    """

    make: Callable[..., Edit]
    pools: Sequence[Sequence[str]] = ()

    def edit(self, phrase: str) -> Edit:
        return self.make(phrase) if self.pools else self.make()


class _Choices(NamedTuple):
    """The sampling distribution over a sentence's edits, with one row for each pool of each site.

    Every kind of edit is equally likely, and within a kind so is every site.
    """

    sites: list[Site]
    chances: Float[np.ndarray, " rows"]
    rows: Int[np.ndarray, "rows 3"]
    """For each row: the index of the site, the start of the pool in the editor's list of phrases, and the pool's
    size."""
    present: Int[np.ndarray, " words"]
    """The sentence's words. A phrase may not start or end with one, as a small language model rates repetitions such as
    "in a park in a pool" too highly."""


class Editor:
    """Draws the paper's edits: it replaces a word, removes a subtree, or inserts a subtree.

    Args:
        words: the words that may replace others, most frequent first.
        corpus: the sentences whose subtrees may be inserted.
        kinds: the kinds of edit to draw.
    """

    def __init__(self, words: Sequence[str], corpus: Iterable[Sentence], kinds: Sequence[str] = KINDS) -> None:
        self._kinds = [kind for kind in KINDS if kind in kinds]
        self._kind_orders = list(permutations(self._kinds))
        self.aligned_share = (ALIGNED in kinds) / len(set(kinds))
        sample = sorted(corpus, key=lambda sentence: not sentence.brackets)[:CORPUS_SENTENCES]
        self._lexicon = Lexicon(words[:REPLACEMENT_WORDS], sample)
        self._phrases: defaultdict[tuple[str, str | None], list[str]] = defaultdict(list)
        for sentence in sample:
            tags = sentence.tree.tags if sentence.tree else []
            for role, head, start, end in grammar.optional_subtrees(sentence):
                phrase = sentence.text[sentence.spans[start][0] : sentence.spans[end - 1][1]]
                simple = not any(tag.startswith("VB") for tag in tags[start + 1 : end])  # else often a misparse
                if simple and end - start <= MAX_INSERTED_TOKENS and _PLAIN_PHRASE.fullmatch(phrase):
                    self._phrases[role, head].append(phrase)
                    self._phrases[role, None].append(phrase)
        self.phrases = list(dict.fromkeys(["", *self._lexicon.words, *chain(*self._phrases.values())]))
        self.takes_an = np.array([*map(edits.takes_an, self.phrases)])
        self._numbers = {phrase: number for number, phrase in enumerate(self.phrases)}
        ends, self._ends = numbered([(text.partition(" ")[0], text.rpartition(" ")[2]) for text in self.phrases])
        self._end_words = {word: number for number, word in enumerate(ends)}
        self._listed, self._starts = np.zeros(0, int), dict[int, int]()
        self._choices = lru_cache(maxsize=8192)(self._find_choices)
        self._aligned_sites = lru_cache(maxsize=8192)(self._find_aligned_sites)

    def sites(self, sentence: Sentence) -> list[Site]:
        """Lists the places where the sentence can be edited."""
        return self._choices(sentence).sites

    def moves(self, seed: Seed, draws: int, rng: Random) -> Iterator[Move]:
        """Yields random moves. There are fewer than `draws` if some draws fail or repeat."""
        is_aligned = [rng.random() < self.aligned_share for _ in range(draws)] if self.aligned_share else []
        single_edits = (
            ((position, self.sites(seed[position])[site].edit(self.phrases[phrase])),)
            for position, site, phrase in self.draw(seed, draws - sum(is_aligned), rng).tolist()
        )
        for aligned in is_aligned:
            if move := (self._draw_aligned(seed, rng) if aligned else next(single_edits, ())):
                yield move
        yield from single_edits

    def draw(self, seed: Seed, draws: int, rng: Random) -> Int[np.ndarray, "distinct 3"]:
        """Draws single edits of a seed, as integers.

        Returns:
            A row for each distinct edit: the position of the sentence, an index into its `sites`, and an index into
            `phrases`.
        """
        choices = [self._choices(sentence) for sentence in seed]
        positions = np.repeat(np.arange(len(seed)), [len(choice.rows) for choice in choices])
        cumulative_chances = np.concatenate([choice.chances for choice in choices]).cumsum()
        rows = np.concatenate([choice.rows for choice in choices])

        for_row, for_phrase = (
            np.frombuffer(rng.randbytes(8 * draws), "<u4").reshape(2, draws) / 2**32
        )  # uniform in [0, 1)
        row = np.searchsorted(cumulative_chances, for_row * len(seed), "right")
        succeeded = row < len(rows)  # a sentence with no site wastes its share of the draws
        row, for_phrase = row[succeeded], for_phrase[succeeded]
        site, pool_start, pool_size = rows[row].T
        phrase = self._listed[pool_start + (for_phrase * pool_size).astype(int)]
        drawn = np.stack([positions[row], site, phrase], axis=1)

        keys = (site * len(seed) + positions[row]) * len(self.phrases) + phrase
        first_occurrences = np.sort(np.unique(keys, return_index=True)[1])
        drawn = drawn[first_occurrences]

        has_word = np.zeros((len(seed), len(self._end_words)), bool)
        for position, choice in enumerate(choices):
            has_word[position, choice.present] = True
        repeats_a_word = has_word[drawn[:, :1], self._ends[drawn[:, 2]]].any(axis=1)
        return drawn[~repeats_a_word]

    def draw_one(self, seed: Seed, position: int, rng: Random) -> Move:
        """Draws one edit of the sentence at `position`, or returns () if none was found.

        It is as likely as under `draw`. This is far faster for a sentence that is edited once, as in training, because
        it does not list all the sentence's sites.
        """
        if self.aligned_share and rng.random() < self.aligned_share and (move := self._draw_aligned(seed, rng)):
            return move
        sentence = seed[position]
        if not 0 < len(sentence.spans) <= MAX_EDITED_TOKENS:
            return ()
        words = _words(sentence)
        for kind in _pick(self._kind_orders, rng):
            for site in self._random_sites(kind, sentence, rng):
                phrase = _pick(_pick(site.pools or _NOTHING, rng), rng)
                if not (phrase.partition(" ")[0] in words or phrase.rpartition(" ")[2] in words):
                    return ((position, site.edit(phrase)),)
        return ()

    def _random_sites(self, kind: str, sentence: Sentence, rng: Random) -> Iterator[Site]:
        if kind == "word":
            count = len(sentence.spans)
            return self._word_sites(sentence, (int(rng.random() * count) for _ in range(_TRIES * count)))
        sites = list(self._finders[kind](sentence)) if sentence.tree else []
        return (_pick(sites, rng) for _ in range(_TRIES if sites else 0))

    def _find_choices(self, sentence: Sentence) -> _Choices:
        kinds = self._find_sites(sentence)
        sites = [(site, 1 / len(kinds) / len(kind)) for kind in kinds for site in kind]
        pools = [
            (number, pool, chance / len(site.pools or _NOTHING))
            for number, (site, chance) in enumerate(sites)
            for pool in site.pools or _NOTHING
        ]
        rows = np.array([(number, self._start(pool), len(pool)) for number, pool, _ in pools], int).reshape(-1, 3)
        present = np.array([self._end_words[word] for word in _words(sentence) if word in self._end_words], int)
        return _Choices([site for site, _ in sites], np.array([chance for *_, chance in pools]), rows, present)

    def _start(self, pool: Sequence[str]) -> int:
        """Returns where a pool's phrases start in `_listed`, and appends them there on first use.

        A pool is known by its `id`, which is safe because all pools live as long as the editor.
        """
        if id(pool) not in self._starts:
            self._starts[id(pool)] = len(self._listed)
            self._listed = np.append(self._listed, [self._numbers[phrase] for phrase in pool])
        return self._starts[id(pool)]

    def _draw_aligned(self, seed: Seed, rng: Random) -> Move:
        """Replaces two aligned words by the same new word. Any copies of the hypothesis in the seed change with it."""
        if len(seed) < 2 or not (sites := self._aligned_sites(*seed[:2])):
            return ()
        spans, choices = rng.choice(sites)
        if (word := rng.choice(choices)) in _words(seed[0]) | _words(seed[1]):
            return ()
        replacements = [
            edits.replace(s.text, *span, word)._replace(kind=ALIGNED) for s, span in zip(seed, spans, strict=False)
        ]
        return tuple((position, replacements[min(position, 1)]) for position in range(len(seed)))

    def _find_aligned_sites(self, *pair: Sentence) -> list[tuple[list[Span], Sequence[str]]]:
        """Finds the last words of aligned phrases, each with the words that would fit in both sentences."""
        from nli_jax.align.aligner import unaligned
        from nli_jax.align.phrases import to_edits
        from nli_jax.checkpoints.aligners import plain_aligner

        if max(len(sentence.spans) for sentence in pair) > MAX_EDITED_TOKENS:
            return []
        premise, hypothesis = (dict(self._alternatives(sentence)) for sentence in pair)
        sites: list[tuple[list[Span], Sequence[str]]] = []
        for edit in to_edits(plain_aligner().align(unaligned(*pair))) if premise and hypothesis else ():
            if edit.premise and edit.hypothesis:
                i, j = edit.premise[-1], edit.hypothesis[-1]
                if choices := sorted(set(premise.get(i, ())).intersection(hypothesis.get(j, ()))):
                    sites.append(([pair[0].spans[i], pair[1].spans[j]], choices))
        return sites

    def _find_sites(self, sentence: Sentence) -> list[list[Site]]:
        if len(sentence.spans) > MAX_EDITED_TOKENS:
            return []
        return [sites for kind in self._kinds if (sites := list(self._finders[kind](sentence)))]

    @property
    def _finders(self) -> dict[str, Callable[[Sentence], Iterable[Site]]]:
        return {"word": self._word_sites, "remove": self._removal_sites, "insert": self._insertion_sites}

    def _word_sites(self, sentence: Sentence, positions: Iterable[int] | None = None) -> Iterator[Site]:
        for position, choices in self._alternatives(sentence, positions):
            yield Site(partial(edits.replace, sentence.text, *sentence.spans[position]), [choices])

    def _alternatives(
        self, sentence: Sentence, positions: Iterable[int] | None = None
    ) -> Iterator[tuple[int, Sequence[str]]]:
        """Yields the words that could replace each token, or each at `positions`, if there are any."""
        text, spans, tree = sentence.text, sentence.spans, sentence.tree
        padded = ((0, 0), *spans, (0, 0))
        for position in range(len(spans)) if positions is None else positions:
            (a, b), (start, end), (c, d) = padded[position : position + 3]
            if (word := text[start:end].lower()).isalpha():
                tag = tree.tags[position] if tree else None
                choices = self._lexicon.alternatives(text[a:b].lower(), word, text[c:d].lower(), tag)
                if choices and _is_boundary(text, start - 1) and _is_boundary(text, end):
                    yield position, choices

    def _removal_sites(self, sentence: Sentence) -> Iterable[Site]:
        text, tokens = sentence.text, [*(token.lower() for token in sentence.tokens), ""]
        for role, head, first, last in grammar.optional_subtrees(sentence):
            if 2 * (last - first) > sum(map(str.isalnum, tokens)):  # what is left would be a stump, such as "Two men."
                continue
            if role == "verb modifier" and tokens[first - 1] == head and not self._lexicon.fits("", head, tokens[last]):
                continue
            comma_before, comma_after = first > 0 and tokens[first - 1] == ",", tokens[last] == ","
            if comma_after and (comma_before or first == 0):
                last += 1
            if comma_before and (comma_after or not tokens[last].isalnum()):
                first -= 1
            start, end = sentence.spans[first][0], sentence.spans[last - 1][1]
            if not _ENCLOSING.search(text, start, end) and not text.startswith(("'", "’", "-"), end):
                yield Site(partial(edits.remove, text, start, end))

    def _insertion_sites(self, sentence: Sentence) -> Iterable[Site]:
        text = sentence.text
        for role, head, position, _ in grammar.gaps(sentence):
            # Half the draws take a phrase that modified this very word in the corpus: those read best.
            pools = [self._phrases[key] for key in ((role, head), (role, None)) if key in self._phrases]
            if role == "adjective":
                at = sentence.spans[position][0]
                insert, free = partial(edits.insert_before, text, at), _is_boundary(text, at - 1)
            else:
                at = sentence.spans[position - 1][1]
                insert, free = partial(edits.insert_after, at), _is_boundary(text, at)
            if pools and free:
                yield Site(insert, pools)


def make_editor(lm: LanguageModel | None, corpus: Mapping[str, Sentence], kinds: Sequence[str]) -> Editor:
    """Makes an `Editor` whose replacement words are the most frequent ones of the language model.

    Without a word-level language model, the words are counted in the corpus and in the built-in pairs, so that a file
    of a few rows still gives words to choose from.
    """
    if lm and lm.words:
        return Editor(lm.words, corpus.values(), kinds)
    corpus = {**corpus, **sentences_of(read_pairs(MODEL_LABELLED)), **corpus}
    words = [word for word, _ in count_tokens(corpus).most_common()]
    return Editor(words, corpus.values(), kinds)


def _words(sentence: Sentence) -> frozenset[str]:
    return frozenset(map(str.lower, sentence.tokens))


def _pick(options: Sequence[T], rng: Random) -> T:
    """Picks an option at random, as `rng.choice` does, in a third of the time."""
    return options[int(rng.random() * len(options))]


def _is_boundary(text: str, index: int) -> bool:
    return not 0 <= index < len(text) or not (text[index].isalnum() or text[index] in "-'’/")
