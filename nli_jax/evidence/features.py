"""The features of a claim: the model's log odds, and the words, numbers and names that the contexts lack."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress, pairwise
from typing import NamedTuple

from nli_jax.evidence.selection import Claim, Passage
from nli_jax.text.quantities import Quantity, compare_quantities, quantities
from nli_jax.text.transforms.words import tags, topics

ClaimFeatures = dict[str, float]

BIAS, MODEL = "bias", "model_log_odds"
PENALTIES = ("missing_words", "missing_numbers", "missing_names", "unstated_fields")
"""These features can only lower a claim's support, and the model's log odds can only raise it."""

_DISCOURSE = topics(
    "according additionally addition also article author available based context describe despite detail "
    "discuss emphasize example explain express finally following furthermore generally highlight however "
    "important include indicate information instance known mention moreover note offer overall passage "
    "provide report said say several source specifically state such suggest summary therefore various well"
)
"""Words with which a writer joins or reports, and which the contexts need not have."""
_NEGATION = re.compile(r"\b(?:not?|never|without|nor|neither|none|lack\w*|unavailable|cannot)\b|n['’]t\b", re.I)
_CLAUSE = re.compile(
    r"[;.] |\b(?:but|while|although|though|however|whereas|and (?=(?:it|they|is|has|does|there|\w+s) ))", re.I
)
_CITED_NUMBER = re.compile(r"\b(?:passage|step|context|source)s? \d+(?:(?:, | and | to |[-–])\d+)*", re.I)
_SHARED_START = 5
"""Words that share this many letters at their start count as the same, as "economy" and "economist" do."""
_LEAST_PROBABILITY = 1e-3
_CODE_TOKEN = re.compile(r"\w+|\S")


class StemIndex:
    """The stems of a text's words."""

    def __init__(self, text: str) -> None:
        stems = Claim(text).stems
        self.bigrams = set(pairwise(stems))
        self.stems = {*stems, *(first + second for first, second in self.bigrams)}  # "take out" is "takeout"
        self._starts = {stem[:_SHARED_START] for stem in stems if len(stem) >= _SHARED_START}

    def has(self, stem: str) -> bool:
        return stem in self.stems or stem[:_SHARED_START] in self._starts

    def lacks(self, claim: Claim) -> list[bool]:
        """Tells for each token of the claim whether it is a content word that this text does not have."""
        joined = {
            position + offset
            for position, (a, b) in enumerate(pairwise(claim.stems))
            if a + b in self.stems
            for offset in (0, 1)
        }
        tokens = enumerate(zip(claim.stems, content_words(claim), strict=True))
        return [is_content and position not in joined and not self.has(stem) for position, (stem, is_content) in tokens]


class FieldCounts(NamedTuple):
    """How many yes-or-no fields of a record a claim names without their support."""

    null: int
    opposite: int


class _BooleanField(NamedTuple):
    words: tuple[str, ...]
    """The stems that tell its name from those of the others."""
    compound: str
    value: str


def features_of(
    sentence: str, passage: Passage, question: str, missing_numbers: int, entailment: float
) -> ClaimFeatures:
    """Computes the features that a calibration weighs.

    Args:
        sentence: the claim, without the question or the antecedent that the model was also shown.
        passage: all the contexts.
        question: what the user asked. An answer may repeat its words.
        missing_numbers: how many of the claim's numbers, dates and times the evidence lacks.
        entailment: the model's probability.

    >>> features = features_of("The old bridge is in Oslo.", Passage("The bridge is old."), "", 0, 0.5)
    >>> [name for name, value in features.items() if value]
    ['bias', 'missing_words', 'missing_names']
    """
    claim = Claim(sentence)
    lacking = zip(stem_index_of(passage).lacks(claim), StemIndex(question).lacks(claim), strict=True)
    missing = [*map(all, lacking)]
    is_record = any(field.name for field in passage.fields.values())  # Prose about a record needs words of its own.
    return {
        BIAS: 1.0,
        MODEL: log_odds(entailment),
        "missing_words": 0.0 if is_record else math.log1p(sum(missing)),
        "missing_numbers": math.log1p(missing_numbers),
        "missing_names": math.log1p(sum(compress(missing, names_in(claim)))),
        "unstated_fields": math.log1p(sum(unstated_fields(sentence, passage))),
    }


def unmatched_quantities(sentence: str, evidence: str, question: str) -> tuple[list[str], list[str]]:
    """Returns the claim's quantities that neither the evidence nor the question has, and those that conflict with the
    evidence.

    >>> unmatched_quantities("No, 40 days is over 30 hours.", "The limit is 30 days.", "After 40 days?")
    (['30 hours'], ['30 hours'])
    """
    sentence = _CITED_NUMBER.sub("", sentence)
    _, missing, conflicting = compare_quantities(sentence, evidence)
    in_question = {quantity.readings for quantity in quantities(question)}

    def written(unmatched: Iterable[Quantity]) -> list[str]:
        return [sentence[slice(*quantity.span)] for quantity in unmatched]

    return written(quantity for quantity in missing if quantity.readings not in in_question), written(conflicting)


def missing_literals(literals: Iterable[str], text: str) -> list[str]:
    """Gives the addresses and pieces of code that a text does not have. Spacing does not matter.

    >>> missing_literals(["run(n = 3)", "run(n=30)", "https://a.org/b"], "Call run(n=30), or see https://a.org/bc.")
    ['run(n = 3)', 'https://a.org/b']
    """

    def is_present(literal: str) -> bool:
        is_address = bool(re.fullmatch(r"(?:https?://|www\.)\S+|\S+@\S+", literal))
        if not is_address:
            return _spaced(literal) in _spaced(text)
        address = re.escape(re.sub(r"\A(?:https?://)?(?:www\.)?", "", literal).rstrip("/"))
        return bool(
            re.search(rf"(?<![\w.@-])(?:www\.)?{address}/?(?![\w/@-]|\.\w)", text, re.I if "@" in literal else 0)
        )

    return [literal for literal in literals if not is_present(literal)]


def log_odds(probability: float) -> float:
    """Gives the log odds of a probability, clipped so that an LLM judge's hard 0 or 1 cannot outweigh all else."""
    probability = min(max(probability, _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY)
    return math.log(probability / (1 - probability))


def content_words(claim: Claim) -> list[bool]:
    """Tells for each token whether the contexts should have it. Numbers are compared separately."""
    tokens = zip(claim.tokens, claim.stems, claim.is_content, strict=True)
    return [is_content and stem not in _DISCOURSE and not token[0].isdigit() for token, stem, is_content in tokens]


def names_in(claim: Claim) -> list[bool]:
    """Tells for each token whether it is capitalised for a reason other than starting the sentence."""
    return [
        token[0].isupper() and (position > 0 or not tags(token.lower())) for position, token in enumerate(claim.tokens)
    ]


@lru_cache(maxsize=16)
def stem_index_of(passage: Passage) -> StemIndex:
    return StemIndex(passage.read(passage.spans))


def unstated_fields(sentence: str, passage: Passage) -> FieldCounts:
    """Counts the fields that a claim names which are null, and those of which it says the opposite."""
    null, opposite, fields = set(), set(), _boolean_fields(passage)
    for clause in _CLAUSE.split(sentence) if fields else ():
        clause_stems, is_denied = StemIndex(clause), bool(_NEGATION.search(clause))
        for field in (
            field for field in fields if all(map(clause_stems.has, field.words)) or field.compound in clause_stems.stems
        ):
            if field.value == "unknown":
                null.add(field)
            elif (field.value == "yes") == is_denied:
                opposite.add(field)
    return FieldCounts(len(null), len(opposite))


@lru_cache(maxsize=16)
def _boolean_fields(passage: Passage) -> set[_BooleanField]:
    """Finds a passage's yes-or-no fields. A field whose value differs between records is left to the model."""
    values = {(field.name, str(field.value).lower()) for field in passage.fields.values() if field.name}
    variants = Counter(name for name, _ in values)
    names = [
        (Claim(name), value)
        for name, value in values
        if value in ("yes", "no", "none", "unknown") and variants[name] == 1
    ]
    uses = Counter(word for name, _ in names for word in name.words)
    return {
        _BooleanField(
            tuple([word for word in name.words if uses[word] < 3] or name.words), "".join(name.stems[-2:]), value
        )
        for name, value in names
        if name.words
    }


@lru_cache(maxsize=16)
def _spaced(code: str) -> str:
    return f" {' '.join(_CODE_TOKEN.findall(code))} "
