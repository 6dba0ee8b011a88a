"""Random edits of a seed: the perturbations of Minervini & Riedel 2018, section 4.3, and edits of aligned phrases."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from random import Random
from typing import NamedTuple, TypeVar

from nli_jax.data.pairs import sentences_of
from nli_jax.data.sources import MODEL_LABELLED, read_pairs
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.text import edits, grammar
from nli_jax.text.edits import ALIGNED, KINDS, Edit
from nli_jax.text.lexicon import Lexicon
from nli_jax.text.sentence import Sentence, Span
from nli_jax.text.vocabulary import count_tokens

REPLACEMENT_WORDS = 1024
CORPUS_SENTENCES = 20_000
MAX_INSERTED_TOKENS = 6
MAX_EDITED_TOKENS = 200

_PLAIN_PHRASE = re.compile(r"[a-z]+(?:[ -][a-z]+)*")
_ENCLOSING = re.compile(r'["“”()\[\]]')

T = TypeVar("T")
Seed = tuple[Sentence, ...]
Move = tuple[tuple[int, Edit], ...]
"""Edits that are made together, each with the position of its sentence in the seed."""


class Site(NamedTuple):
    """A place in a sentence. `make` takes a phrase from one of the `pools`, or nothing if there are none."""

    make: Callable[..., Edit]
    pools: Sequence[Sequence[str]] = ()
    present: frozenset[str] = frozenset()
    """A phrase may not start or end with these, the sentence's words: a small model likes "in a park in a pool"."""


class Editor:
    """Replaces a word with one of the commonest `words`, removes a subtree, or inserts one from the `corpus`."""

    def __init__(self, words: Sequence[str], corpus: Iterable[Sentence], kinds: Sequence[str] = KINDS) -> None:
        self._kinds = [kind for kind in KINDS if kind in kinds]
        self._aligned_share = (ALIGNED in kinds) / len(set(kinds))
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
        self._sites = lru_cache(maxsize=8192)(self._find_sites)
        self._aligned_sites = lru_cache(maxsize=8192)(self._find_aligned_sites)

    def moves(self, seed: Seed, draws: int, rng: Random) -> Iterator[Move]:
        """Those of that many draws that succeed. This is the host's inner loop, so `_pick` is written out."""
        sites, random, drawn = [self._sites(sentence) for sentence in seed], rng.random, set()
        for _ in range(draws):
            if self._aligned_share and random() < self._aligned_share:
                if move := self._draw_aligned(seed, rng):
                    yield move
            elif kinds := sites[position := int(random() * len(seed))]:
                of_kind = kinds[int(random() * len(kinds))]
                make, pools, present = of_kind[int(random() * len(of_kind))]
                if not pools:
                    if (position, make, "") not in drawn:
                        drawn.add((position, make, ""))
                        yield ((position, make()),)
                    continue
                pool = pools[int(random() * len(pools))]
                if (key := (position, make, phrase := pool[int(random() * len(pool))])) not in drawn:
                    drawn.add(key)
                    if phrase.partition(" ")[0] not in present and phrase.rpartition(" ")[2] not in present:
                        yield ((position, make(phrase)),)

    def _draw_aligned(self, seed: Seed, rng: Random) -> Move:
        """A seed's further sentences are copies of its second, and change with it."""
        if len(seed) < 2 or not (sites := self._aligned_sites(*seed[:2])):
            return ()
        spans, choices = _pick(rng, sites)
        if (word := _pick(rng, choices)) in _words(seed[0]) | _words(seed[1]):
            return ()
        made = [edits.replace(s.text, *span, word)._replace(kind=ALIGNED) for s, span in zip(seed, spans, strict=False)]
        return tuple((position, made[min(position, 1)]) for position in range(len(seed)))

    def _find_aligned_sites(self, *pair: Sentence) -> list[tuple[list[Span], Sequence[str]]]:
        """The last words of matched phrases, with the words that could stand in both places."""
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
        finders = {"word": self._word_sites, "remove": self._removal_sites, "insert": self._insertion_sites}
        return [sites for kind in self._kinds if (sites := list(finders[kind](sentence)))]

    def _word_sites(self, sentence: Sentence) -> Iterable[Site]:
        present = _words(sentence)
        for position, choices in self._alternatives(sentence):
            yield Site(partial(edits.replace, sentence.text, *sentence.spans[position]), [choices], present)

    def _alternatives(self, sentence: Sentence) -> Iterator[tuple[int, Sequence[str]]]:
        text = sentence.text
        tags = sentence.tree.tags if sentence.tree else [None] * len(sentence.spans)
        tokens = ["", *(token.lower() for token in sentence.tokens), ""]
        for position, ((start, end), tag) in enumerate(zip(sentence.spans, tags, strict=True)):
            previous, word, following = tokens[position : position + 3]
            alone = _is_boundary(text, start - 1) and _is_boundary(text, end)
            if alone and word.isalpha() and (choices := self._lexicon.alternatives(previous, word, following, tag)):
                yield position, choices

    def _removal_sites(self, sentence: Sentence) -> Iterable[Site]:
        text, tokens = sentence.text, [*(token.lower() for token in sentence.tokens), ""]
        for role, head, first, last in grammar.optional_subtrees(sentence):
            if 2 * (last - first) > sum(map(str.isalnum, tokens)):  # what is left would be a stump, such as "Two men."
                continue
            if role == "verb modifier" and tokens[first - 1] == head and not self._lexicon.fits("", head, tokens[last]):
                continue
            comma_before, comma_after = first > 0 and tokens[first - 1] == ",", tokens[last] == ","
            last += comma_after and (comma_before or first == 0)
            first -= comma_before and (comma_after or not tokens[last].isalnum())
            start, end = sentence.spans[first][0], sentence.spans[last - 1][1]
            if not _ENCLOSING.search(text, start, end) and not text.startswith(("'", "’", "-"), end):
                yield Site(partial(edits.remove, text, start, end))

    def _insertion_sites(self, sentence: Sentence) -> Iterable[Site]:
        text, present = sentence.text, _words(sentence)
        for role, head, position, _ in grammar.gaps(sentence):
            # Half the draws take a phrase that modified this very word in the corpus: those read best.
            pools = [self._phrases[key] for key in ((role, head), (role, None)) if key in self._phrases]
            if role == "adjective":
                start = sentence.spans[position][0]
                insert, free = partial(edits.insert_before, text, start), _is_boundary(text, start - 1)
            else:
                end = sentence.spans[position - 1][1]
                insert, free = partial(edits.insert_after, end), _is_boundary(text, end)
            if pools and free:
                yield Site(insert, pools, present)


def make_editor(lm: LanguageModel | None, corpus: Mapping[str, Sentence], kinds: Sequence[str]) -> Editor:
    """Takes the commonest words from the language model, which has seen more text, or failing that from the corpus.

    The built-in pairs then count too, so that a file of a few rows still has words to choose from.
    """
    if lm and lm.words:
        return Editor(lm.words, corpus.values(), kinds)
    corpus = {**corpus, **sentences_of(read_pairs(MODEL_LABELLED)), **corpus}
    words = [word for word, _ in count_tokens(corpus).most_common()]
    return Editor(words, corpus.values(), kinds)


def _pick(rng: Random, items: Sequence[T]) -> T:
    """Three times as fast as `choice`."""
    return items[int(rng.random() * len(items))]


def _words(sentence: Sentence) -> frozenset[str]:
    return frozenset(token.lower() for token in sentence.tokens)


def _is_boundary(text: str, index: int) -> bool:
    return not 0 <= index < len(text) or not (text[index].isalnum() or text[index] in "-'’/")
