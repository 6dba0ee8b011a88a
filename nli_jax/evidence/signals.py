"""What bears on whether a claim is supported: the words, numbers and names that have no partner, and a model's view."""

import math
import re
from collections import Counter
from functools import lru_cache
from itertools import compress, pairwise
from typing import NamedTuple

from nli_jax.align.words import stem
from nli_jax.evidence.questions import Question
from nli_jax.evidence.selection import Claim, Passage
from nli_jax.text.encoding import TextPair
from nli_jax.text.transforms.words import tags, word_set

Signals = dict[str, float]

_DISCOURSE = frozenset(
    map(
        stem,
        word_set(
            "according additionally addition also article author available based context describe despite detail "
            "discuss emphasize example explain express finally following furthermore generally highlight however "
            "important include indicate information instance known mention moreover note offer overall passage "
            "provide report said say several source specifically state such suggest summary therefore various well"
        ),
    )
)
"""Words with which a writer joins or reports, and which need no partner."""
_FIGURE = re.compile(r"(?<!passage )(?<![\d.,])(\d{1,3}(?:,\d{3})+|\d{1,30})(\.\d{1,9})?(?::(\d\d?))?( ?[ap]\.?m\b)?")
_SPACED = re.compile(r"(?<=\d[.,]) (?=\d)")
"""As in "1, 056", which tokenised text has."""
_NEGATION = re.compile(r"\b(?:not?|never|without|nor|neither|none|lack\w*|unavailable|cannot)\b|n['’]t\b", re.I)
_CLAUSE = re.compile(
    r"[;.] |\b(?:but|while|although|though|however|whereas|and (?=(?:it|they|is|has|does|there|\w+s) ))", re.I
)
_START = 5
"""Letters. Words that share as many at their start, as "economy" and "economist" do, are partners."""
_SHORT = 20
"""Words."""
_LEAST = 1e-3


class _Inventory:
    """The words and numbers of a text."""

    def __init__(self, text: str) -> None:
        own = Claim(text).stems
        self.runs = set(pairwise(own))
        self.stems = {*own, *(first + second for first, second in self.runs)}  # "take out" is "takeout"
        self.starts = {each[:_START] for each in own if len(each) >= _START}
        figures = _figures(f"{text} {_SPACED.sub('', text)}")
        self.figures = {form for forms in figures for form in forms} | set(filter(str.isdecimal, own))

    def has(self, own: str) -> bool:
        return own in self.stems or own[:_START] in self.starts

    def lacks(self, claim: Claim) -> list[bool]:
        """For each token, whether it needs a partner and has none. Figures are counted apart."""
        joined = {at + n for at, (a, b) in enumerate(pairwise(claim.stems)) if a + b in self.stems for n in (0, 1)}
        return [_counts(claim, at) and at not in joined and not self.has(own) for at, own in enumerate(claim.stems)]


class _Flag(NamedTuple):
    """A field that is true, false or null."""

    words: tuple[str, ...]
    """The stems that tell its name from the others'."""
    compound: str
    value: str


def _counts(claim: Claim, at: int) -> bool:
    return claim.is_content[at] and claim.stems[at] not in _DISCOURSE and not claim.tokens[at][0].isdigit()


def _figures(text: str) -> list[set[str]]:
    """The ways to write each.

    >>> [sorted(each) for each in _figures("1,200 or 4.0 by 5:00 PM")]
    [['1200'], ['4'], ['17', '5']]
    """
    found = []
    for whole, decimals, minutes, half in _FIGURE.findall(text.lower()):
        value, rest = int(whole.replace(",", "")), decimals.rstrip(".0") + f":{minutes}" * bool(minutes.strip("0"))
        hours = [value % 12 + 12 * ("p" in half)] if half else []
        found.append({f"{each}{rest}" for each in (value, *hours)})
    return found


@lru_cache(maxsize=16)
def _whole(passage: Passage) -> tuple[_Inventory, set[_Flag]]:
    values = {(field.name, str(field.value).lower()) for field in passage.fields.values() if field.name}
    names = [(Claim(name), value) for name, value in values if value in ("yes", "no", "none", "unknown")]
    uses = Counter(word for name, _ in names for word in name.words)
    flags = {
        _Flag(tuple([word for word in name.words if uses[word] < 3] or name.words), "".join(name.stems[-2:]), value)
        for name, value in names
        if name.words
    }
    return _Inventory(passage.read(passage.spans)), flags


def of_words(question: Question, evidence: str) -> Signals:
    """What is "new" is nowhere in the contexts. What is "stray" is there, but not in the evidence.

    >>> question = Question(Passage("The bridge opened in 1932."), "The bridge opened in 1999.", "check")
    >>> [name for name, value in of_words(question, "The bridge opened in 1932.").items() if value]
    ['bias', 'coverage', 'new_pairs', 'new_numbers', 'pieced_together']
    """
    claim, (whole, flags), shown = question.claim, _whole(question.passage), _Inventory(evidence)
    new, figures, runs = whole.lacks(claim), _figures(question.sentence), list(pairwise(claim.stems))
    counted = sum(_counts(claim, at) for at in range(len(new)))
    is_name = [token[0].isupper() and (at > 0 or not tags(token.lower())) for at, token in enumerate(claim.tokens)]
    new_names, unshown_names = (sum(compress(each, is_name)) for each in (new, shown.lacks(claim)))
    new_numbers, unshown_numbers = (sum(map(each.figures.isdisjoint, figures)) for each in (whole, shown))
    new_words, new_pairs = sum(new) / (counted + 1), sum(run not in whole.runs for run in runs) / (len(runs) + 1)
    counts = {
        "new_numbers": new_numbers,
        "new_names": new_names,
        "stray_numbers": unshown_numbers - new_numbers,
        "stray_names": unshown_names - new_names,
        **_against(flags, question.sentence),
    }
    is_record = any(span in question.passage.fields for span in question.best.spans)
    retold = is_record * min(1, len(claim.tokens) / _SHORT)  # Prose about a record needs words that the record lacks.
    return {
        "bias": 1.0,
        "coverage": question.best.coverage,
        "new_words": new_words,
        "new_pairs": new_pairs,
        **{name: math.log1p(max(count, 0)) for name, count in counts.items()},
        "pieced_together": (1 - new_pairs) ** 4 * (1 - question.best.coverage) * (1 - retold),
        "plainly_opposite": (1 - retold) * (counts["opposite_fields"] > 0),
        "record": retold,
        "record_new_words": retold * new_words,
        "record_new_pairs": retold * new_pairs,
    }


def of_model(words: Signals, query: TextPair, entailment: float, contradiction: float) -> Signals:
    """The model's doubt counts most where the words are the contexts' own, and the query is as short as NLI pairs."""
    copied, brevity = 1 - words["new_pairs"], min(1, _SHORT / len(" ".join(query).split())) ** 2
    return {
        "entailment": _log_odds(entailment),
        "contradiction": _log_odds(contradiction),
        "record_entailment": words["record"] * _log_odds(entailment),
        "short_copy_doubted": (1 - entailment) * copied * brevity,
        "copy_doubted": (1 - entailment) * copied**4,
        "copy_contradicted": contradiction * copied**4,
    }


def _log_odds(probability: float) -> float:
    """Within what a network gives, so that a judge who is certain counts for no more."""
    probability = min(max(probability, _LEAST), 1 - _LEAST)
    return math.log(probability / (1 - probability))


def _against(flags: set[_Flag], sentence: str) -> dict[str, int]:
    """How many fields the claim names that are null, and how many it says the opposite of."""
    null, opposite = set(), set()
    for clause in _CLAUSE.split(sentence) if flags else ():
        said, is_denied = _Inventory(clause), bool(_NEGATION.search(clause))
        for flag in (flag for flag in flags if all(map(said.has, flag.words)) or flag.compound in said.stems):
            if flag.value == "unknown":
                null.add(flag)
            elif (flag.value == "yes") == is_denied:
                opposite.add(flag)
    return {"null_fields": len(null), "opposite_fields": len(opposite)}
