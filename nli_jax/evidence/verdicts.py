"""The verdicts that `check` gives to a sentence or to a whole answer."""

from collections.abc import Iterable

SUPPORTED, UNSUPPORTED, CONTRADICTED, NO_CLAIM = "supported", "unsupported", "contradicted", "no_claim"


def answer_verdict(verdicts: Iterable[str]) -> str:
    """Gives an answer the worst verdict of its sentences.

    >>> answer_verdict([NO_CLAIM, SUPPORTED]), answer_verdict([UNSUPPORTED, CONTRADICTED]), answer_verdict([NO_CLAIM])
    ('supported', 'contradicted', 'no_claim')
    """
    return min(verdicts, key=(CONTRADICTED, UNSUPPORTED, SUPPORTED, NO_CLAIM).index, default=NO_CLAIM)
