"""The features that a stored calibration of version 1 weighs. No new calibration is fitted to them."""

import math
import re
from functools import lru_cache
from itertools import compress, pairwise

from nli_jax.evidence.features import (
    ClaimFeatures,
    StemIndex,
    content_words,
    log_odds,
    names_in,
    stem_index_of,
    unstated_fields,
)
from nli_jax.evidence.questions import Question
from nli_jax.evidence.selection import Claim, Passage

NAMES = (
    *("bias", "coverage", "new_words", "new_pairs", "new_numbers", "new_names", "stray_numbers", "stray_names"),
    *("null_fields", "opposite_fields", "pieced_together", "plainly_opposite", "record", "record_new_words"),
    *("record_new_pairs", "entailment", "contradiction", "record_entailment", "short_copy_doubted", "copy_doubted"),
    "copy_contradicted",
)
_FIGURE = re.compile(r"(?<!passage )(?<![\d.,])(\d{1,3}(?:,\d{3})+|\d{1,30})(\.\d{1,9})?(?::(\d\d?))?( ?[ap]\.?m\b)?")
_SPACED = re.compile(r"(?<=\d[.,]) (?=\d)")
"""As in "1, 056", which tokenised text has."""
_SHORT = 20
"""The words of a pair that is as short as those that NLI models are trained on."""
_CONTRADICTED_SHARE = 0.1
"""Of the probability that a model of two labels does not give to entailment."""


def features_of_version_1(question: Question, evidence: str, probabilities: dict[str, float]) -> ClaimFeatures:
    """Computes the features of version 1 from the closest evidence and the model's prediction for it.

    A feature named "new" counts what is nowhere in the contexts. One named "stray" counts what is in the contexts, but
    not in the evidence.
    """
    claim, whole, shown = question.claim, stem_index_of(question.passage), StemIndex(evidence)
    new, figures, bigrams = whole.lacks(claim), _figures(question.sentence), list(pairwise(claim.stems))
    new_names, unshown_names = (sum(compress(lacking, names_in(claim))) for lacking in (new, shown.lacks(claim)))
    known = _all_figures(question.passage), _forms_of_figures(evidence)
    new_numbers, unshown_numbers = (sum(map(forms.isdisjoint, figures)) for forms in known)
    new_words = sum(new) / (sum(content_words(claim)) + 1)
    new_pairs = sum(bigram not in whole.bigrams for bigram in bigrams) / (len(bigrams) + 1)
    fields = unstated_fields(question.sentence, question.passage)
    counts = {
        "new_numbers": new_numbers,
        "new_names": new_names,
        "stray_numbers": unshown_numbers - new_numbers,
        "stray_names": unshown_names - new_names,
        "null_fields": fields.null,
        "opposite_fields": fields.opposite,
    }
    best_fields = (question.passage.fields.get(span) for span in question.best.spans)
    is_record = any(field and field.name != "" for field in best_fields)
    record = min(1, len(claim.tokens) / _SHORT) if is_record else 0.0
    entailment = probabilities["entailment"]
    contradiction = probabilities.get("contradiction", _CONTRADICTED_SHARE * (1 - entailment))
    copied, brevity = 1 - new_pairs, min(1, _SHORT / len(f"{evidence} {question.sentence}".split())) ** 2
    return {
        "bias": 1.0,
        "coverage": question.best.coverage,
        "new_words": new_words,
        "new_pairs": new_pairs,
        **{name: math.log1p(max(count, 0)) for name, count in counts.items()},
        "pieced_together": copied**4 * (1 - question.best.coverage) * (1 - record),
        "plainly_opposite": 1 - record if fields.opposite else 0.0,
        "record": record,
        "record_new_words": record * new_words,
        "record_new_pairs": record * new_pairs,
        "entailment": log_odds(entailment),
        "contradiction": log_odds(contradiction),
        "record_entailment": record * log_odds(entailment),
        "short_copy_doubted": (1 - entailment) * copied * brevity,
        "copy_doubted": (1 - entailment) * copied**4,
        "copy_contradicted": contradiction * copied**4,
    }


@lru_cache(maxsize=16)
def _all_figures(passage: Passage) -> set[str]:
    return _forms_of_figures(passage.read(passage.spans))


def _forms_of_figures(text: str) -> set[str]:
    figures = _figures(f"{text} {_SPACED.sub('', text)}")
    return {form for forms in figures for form in forms} | set(filter(str.isdecimal, Claim(text).stems))


def _figures(text: str) -> list[set[str]]:
    """Returns the equivalent spellings of each number or time in a text.

    >>> [sorted(spellings) for spellings in _figures("1,200 or 4.0 by 5:00 PM")]
    [['1200'], ['4'], ['17', '5']]
    """
    spellings = []
    for whole, decimals, minutes, am_or_pm in _FIGURE.findall(text.lower()):
        values = [int(whole.replace(",", ""))]
        if am_or_pm:
            values.append(values[0] % 12 + (12 if "p" in am_or_pm else 0))
        suffix = decimals.rstrip(".0")
        if minutes.strip("0"):
            suffix += f":{minutes}"
        spellings.append({f"{value}{suffix}" for value in values})
    return spellings
