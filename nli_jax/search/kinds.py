"""The kinds of edit by name, and the default choice among them."""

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
from nli_jax.search.edits import Edits, Proposer, one_at_a_time
from nli_jax.search.filling import FIRST_GAPS, LATER_GAPS, TRAINED_GAPS, Filler
from nli_jax.search.related import antonyms, hypernyms
from nli_jax.search.trees import with_trees
from nli_jax.settings.search import DEFAULT_MLM
from nli_jax.text import rewrites
from nli_jax.text.edits import ALIGNED, KINDS
from nli_jax.text.encoding import TextPair
from nli_jax.text.sentence import Sentence

log = logging.getLogger(__name__)


_RANDOM_KINDS = (*KINDS, ALIGNED)
_RULE_BASED = {
    "negation": rewrites.negations,
    "quantifier": rewrites.quantifiers,
    "number": rewrites.numbers,
    "date": rewrites.dates,
    "name": rewrites.names,
}
_FROM_WORDNET = {"antonym": antonyms, "hypernym": hypernyms}
_FROM_MLM = ("fill", "phrase")
PROPOSED = (*_FROM_MLM, *_RULE_BASED, *_FROM_WORDNET)

Proposers = Sequence[Proposer] | Mapping[str, Proposer]
"""A user's proposers. A mapping names the kind of each one's edits, and in a list the function's name does."""


class ChosenKinds(NamedTuple):
    """The kinds of edit that one attack or training run makes."""

    drawn: list[str]
    """The names of the paper's kinds, which an `Editor` draws at random."""
    tiers: list[dict[str, Proposer]]
    """The proposers of all other kinds, cheapest tier first, as `Edits` takes them."""

    def edits(self, lm: LanguageModel | None, corpus: Mapping[str, Sentence]) -> Edits:
        """Makes the `Edits`. The paper's kinds take words from the language model and subtrees from `corpus`."""
        return Edits(self.tiers, make_editor(lm, corpus, self.drawn) if self.drawn else None, corpus)


def choose_kinds(
    names: Sequence[str] | None,
    proposers: Proposers,
    lm: LanguageModel | None,
    mlm: Name | None,
    transforms: Transforms = None,
    to_train: bool = False,
    precision: str = FLOAT32,
) -> ChosenKinds:
    """Resolves the names of kinds of edit, and loads the models and lexicons that they need.

    Args:
        names: the kinds of edit. By default a search with a pretrained language model makes the kinds that need a
            masked language model, and any other search makes the paper's, which need no download.
        proposers: the user's own kinds of edit.
        lm: the search's language model.
        mlm: the name of the masked language model.
        transforms: the user's functions, which `names` may refer to.
        to_train: whether each masked word gets a tier of its own. Training needs only one edit of a sentence, so this
            saves forward passes.
        precision: the precision of the masked language model.
    """
    plugins = by_name(transforms)
    named = _proposers_by_name(proposers) | {
        name: plugins[name] for name in names or () if name in plugins.keys() - {*_RANDOM_KINDS, *PROPOSED}
    }
    if names is None:
        names = default_kinds(bool(mlm or (lm and not lm.words)))
    check_names(names, named)
    if not (names or named):
        raise InputError("`edits` is empty, and there are no `proposers`")
    if taken := named.keys() & {*_RANDOM_KINDS, *PROPOSED}:
        raise InputError(f"{min(taken)} is a built-in kind of edit; give your proposer another name")
    filler = _load_filler(mlm, precision, 1 if to_train else 2) if mlm or not set(names).isdisjoint(_FROM_MLM) else None
    by_rule = {kind: one_at_a_time(rewrite) for kind, rewrite in _RULE_BASED.items()}
    first = {**named, "negation": by_rule.pop("negation")}
    related = {kind: _from_wordnet(kind) for kind in _FROM_WORDNET if kind in names}
    if filler and to_train:
        gaps = (_masked_lm_tier(filler, related, slice(gap, gap + 1)) for gap in range(TRAINED_GAPS))
        tiers: list[Mapping[str, Proposer]] = [first, by_rule, *gaps, {"phrase": filler.phrases}]
    elif filler:
        likeliest, others = (_masked_lm_tier(filler, related, among) for among in (FIRST_GAPS, LATER_GAPS))
        tiers = [first, by_rule, likeliest, others | {"phrase": filler.phrases}]
    else:
        tiers = [first, by_rule | related]
    chosen = ({kind: tier[kind] for kind in tier if kind in names or kind in named} for tier in tiers)
    return ChosenKinds([kind for kind in names if kind in _RANDOM_KINDS], [tier for tier in chosen if tier])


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
    """Returns the masked language model's kinds if pretrained models are in use, and otherwise the paper's."""
    return _available_kinds() if has_pretrained_models else KINDS


def check_names(names: Sequence[str], plugins: Transforms | Mapping[str, Proposer]) -> None:
    """Refuses a name that is neither a built-in kind of edit nor one of the user's functions."""
    by_their_names = plugins if isinstance(plugins, Mapping) else by_name(plugins)
    if not set(names) <= {*_RANDOM_KINDS, *PROPOSED, *by_their_names}:
        kinds = ", ".join((*PROPOSED, *_RANDOM_KINDS))
        raise InputError(f"the kinds of edit are {kinds} and functions among `transforms`, not {','.join(names)!r}")


def _masked_lm_tier(filler: Filler, related: Mapping[str, Proposer], among: slice) -> dict[str, Proposer]:
    """Makes the proposers for some masked words. The masked model filters WordNet's, which ignore word senses."""
    vetted = {kind: filler.filtered(proposer, among) for kind, proposer in related.items()}
    return {**vetted, "fill": partial(filler.words, among=among)}


def _proposers_by_name(proposers: Proposers) -> dict[str, Proposer]:
    listed = list(proposers.values()) if isinstance(proposers, Mapping) else proposers
    if not isinstance(listed, Sequence) or not all(map(callable, listed)):
        raise InputError("proposers is a list of functions, or a dict of them by name")
    if isinstance(proposers, Mapping):
        return {str(name): proposer for name, proposer in proposers.items()}
    named = {getattr(proposer, "__name__", type(proposer).__name__).strip("<>"): proposer for proposer in proposers}
    if len(named) < len(proposers):
        raise InputError("two proposers have the same name; pass a dict that names each")
    return named


def _available_kinds() -> Sequence[str]:
    if find_wordnet():
        return PROPOSED
    log.info("there is no WordNet here, so no antonyms or hypernyms are tried")
    return [kind for kind in PROPOSED if kind not in _FROM_WORDNET]


def _load_filler(name: Name | None, precision: str, rows: int) -> Filler:
    if name is None:
        log.info("proposing words with %s; `mlm` names another", DEFAULT_MLM)
    try:
        return Filler(read_masked_model(as_given(name or DEFAULT_MLM)), precision, rows)
    except InputError as error:
        raise InputError(
            f'{error}. The edits fill and phrase need that masked model. `edits="{",".join(_RULE_BASED)}"` need none, '
            f"""nor do the paper's `edits="{",".join(KINDS)}"`, which read less well"""
        ) from error


def _from_wordnet(kind: str) -> Proposer:
    if not (folder := find_wordnet()):
        raise InputError(f"the edit {kind} needs WordNet; install Debian's wordnet-base, or set WNSEARCHDIR to a copy")
    return one_at_a_time(partial(_FROM_WORDNET[kind], open_wordnet(folder)))
