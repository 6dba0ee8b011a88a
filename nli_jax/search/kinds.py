"""The kinds of edit by name, and which an attack makes unless it is told."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from nli_jax.checkpoints.hub.pretrained import read_masked_model
from nli_jax.checkpoints.names import Name, as_given
from nli_jax.data.pairs import Pair, sentences_of
from nli_jax.data.wordnet import find_wordnet, open_wordnet
from nli_jax.errors import InputError
from nli_jax.logic.plugins import Transforms, by_name
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.runtime.precision import FLOAT32
from nli_jax.search.editor import make_editor
from nli_jax.search.edits import Edits, Proposer, each
from nli_jax.search.filling import FIRST_GAPS, LATER_GAPS, TRAINED_GAPS, Filler
from nli_jax.search.related import antonyms, hypernyms
from nli_jax.search.trees import with_trees
from nli_jax.settings.search import DEFAULT_MLM
from nli_jax.text import rewrites
from nli_jax.text.edits import ALIGNED, KINDS
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence

log = logging.getLogger(__name__)


_DRAWN = (*KINDS, ALIGNED)
_BY_RULE = {
    "negation": rewrites.negations,
    "quantifier": rewrites.quantifiers,
    "number": rewrites.numbers,
    "date": rewrites.dates,
    "name": rewrites.names,
}
_FROM_WORDNET = {"antonym": antonyms, "hypernym": hypernyms}
_FROM_MLM = ("fill", "phrase")
PROPOSED = (*_FROM_MLM, *_BY_RULE, *_FROM_WORDNET)

Proposers = Sequence[Proposer] | Mapping[str, Proposer]
"""A mapping names the kind of each one's edits. Otherwise the function's name does."""


class Kinds(NamedTuple):
    drawn: list[str]
    """The paper's, which an `Editor` draws at random."""
    tiers: list[dict[str, Proposer]]
    """The others, as `Edits` takes them. Empty if there are none."""

    def edits(self, lm: LanguageModel | None, corpus: Mapping[str, Sentence]) -> Edits:
        """The paper's take their words and subtrees from the language model and the `corpus`."""
        return Edits(self.tiers, make_editor(lm, corpus, self.drawn) if self.drawn else None, corpus)


def choose_kinds(
    names: Sequence[str] | None,
    own: Proposers,
    lm: LanguageModel | None,
    mlm: Name | None,
    transforms: Transforms = None,
    to_train: bool = False,
    precision: str = FLOAT32,
) -> Kinds:
    """By default, a search with a pretrained language model takes a masked one too. Any other downloads none.

    `to_train` puts each gap of the masked model in a tier of its own, as training needs only one edit of a sentence.
    Most of its calls then have only a few gaps, so they take one row each.
    """
    yours = by_name(transforms)
    named = _named(own) | {name: yours[name] for name in names or () if name in yours.keys() - {*_DRAWN, *PROPOSED}}
    if names is None:
        names = default_kinds(bool(mlm or (lm and not lm.words)))
    check_names(names, named)
    if not (names or named):
        raise InputError("`edits` is empty, and there are no `proposers`")
    if taken := named.keys() & {*_DRAWN, *PROPOSED}:
        raise InputError(f"{min(taken)} is a built-in kind of edit; give your proposer another name")
    filler = _filler(mlm, precision, 1 if to_train else 2) if mlm or not set(names).isdisjoint(_FROM_MLM) else None
    by_rule = {kind: each(rewrite) for kind, rewrite in _BY_RULE.items()}
    first = {**named, "negation": by_rule.pop("negation")}
    related = {kind: _from_wordnet(kind) for kind in _FROM_WORDNET if kind in names}
    if filler and to_train:
        gaps = (_filling(filler, related, slice(gap, gap + 1)) for gap in range(TRAINED_GAPS))
        tiers: list[Mapping[str, Proposer]] = [first, by_rule, *gaps, {"phrase": filler.phrases}]
    elif filler:
        likeliest, others = (_filling(filler, related, among) for among in (FIRST_GAPS, LATER_GAPS))
        tiers = [first, by_rule, likeliest, others | {"phrase": filler.phrases}]
    else:
        tiers = [first, by_rule | related]
    chosen = ({kind: tier[kind] for kind in tier if kind in names or kind in named} for tier in tiers)
    return Kinds([kind for kind in names if kind in _DRAWN], [tier for tier in chosen if tier])


def make_edits(
    pairs: Iterable[Pair | TextPair],
    kinds: str | Sequence[str] = KINDS,
    *,
    proposers: Proposers = (),
    lm: LanguageModel | None = None,
    mlm: Name | None = None,
    parser: Name = "none",
    transforms: Transforms = None,
    precision: str = FLOAT32,
) -> Edits:
    """Prepares the edits that `perturb` draws from.

    Args:
        pairs: the training pairs. The paper's edits take their parse trees and inserted phrases from these.
        kinds: the names of the kinds of edit, as in `attack`. By default they are the paper's word, remove and insert.
        proposers: your own kinds of edit.
        lm: a word-level language model, whose commonest words replace others. By default those of `pairs` do.
        mlm: the masked language model for the kinds fill and phrase. By default it is FacebookAI/roberta-base.
        parser: for pairs without parse trees: auto, stanza, none, or a folder of stanza's models.
        transforms: your own functions, which `kinds` may name.
        precision: of the masked language model: float32, bfloat16, int8, or auto for the fastest here.

    Returns:
        An object to pass to `perturb`.

    >>> edits = make_edits([("A dog is running.", "A pet is moving.")], "negation,number")
    """
    names = kinds.replace(",", " ").split() if isinstance(kinds, str) else kinds
    chosen = choose_kinds(names, proposers, lm, mlm, transforms, to_train=True, precision=precision)
    if not chosen.drawn:
        return chosen.edits(lm, {})
    corpus = sentences_of(pair if isinstance(pair, Pair) else Pair(*pair) for pair in pairs)
    return chosen.edits(lm, with_trees(list(corpus.values()), parser))


def default_kinds(has_pretrained_models: bool) -> Sequence[str]:
    """The paper's edits cost next to nothing and need no download. The others need a masked language model."""
    return _available() if has_pretrained_models else KINDS


def check_names(names: Sequence[str], own: Transforms | Mapping[str, Proposer]) -> None:
    yours = own if isinstance(own, Mapping) else by_name(own)
    if not set(names) <= {*_DRAWN, *PROPOSED, *yours}:
        kinds = ", ".join((*PROPOSED, *_DRAWN))
        raise InputError(f"the kinds of edit are {kinds} and functions among `transforms`, not {','.join(names)!r}")


def _filling(filler: Filler, related: Mapping[str, Proposer], among: slice) -> dict[str, Proposer]:
    """WordNet does not know which sense a word has here, so the masked model vets its words."""
    vetted = {kind: filler.vetting(proposer, among) for kind, proposer in related.items()}
    return {**vetted, "fill": partial(filler.words, among=among)}


def _named(own: Proposers) -> dict[str, Proposer]:
    listed = list(own.values()) if isinstance(own, Mapping) else own
    if not isinstance(listed, Sequence) or not all(map(callable, listed)):
        raise InputError("proposers is a list of functions, or a dict of them by name")
    if isinstance(own, Mapping):
        return {str(name): proposer for name, proposer in own.items()}
    named = {getattr(proposer, "__name__", type(proposer).__name__).strip("<>"): proposer for proposer in own}
    if len(named) < len(own):
        raise InputError("two proposers have the same name; pass a dict that names each")
    return named


def _available() -> Sequence[str]:
    if find_wordnet():
        return PROPOSED
    log.info("there is no WordNet here, so no antonyms or hypernyms are tried")
    return [kind for kind in PROPOSED if kind not in _FROM_WORDNET]


def _filler(name: Name | None, precision: str, rows: int) -> Filler:
    if name is None:
        log.info("proposing words with %s; `mlm` names another", DEFAULT_MLM)
    try:
        return Filler(read_masked_model(as_given(name or DEFAULT_MLM)), precision, rows)
    except InputError as error:
        raise InputError(
            f'{error}. The edits fill and phrase need that masked model. `edits="{",".join(_BY_RULE)}"` need none, '
            f"""nor do the paper's `edits="{",".join(KINDS)}"`, which read less well"""
        ) from error


def _from_wordnet(kind: str) -> Proposer:
    if not (folder := find_wordnet()):
        raise InputError(f"the edit {kind} needs WordNet; install Debian's wordnet-base, or set WNSEARCHDIR to a copy")
    return each(partial(_FROM_WORDNET[kind], open_wordnet(folder)))
