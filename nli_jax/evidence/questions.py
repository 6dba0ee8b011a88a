"""What a model is asked about a long pair: each sentence of the claim, against parts of the premise."""

from collections.abc import Sequence, Set
from functools import lru_cache

from nli_jax.evidence.selection import Claim, Passage
from nli_jax.text.encoding import TextPair
from nli_jax.text.segmenting import is_passage, sentence_spans, unwrapped
from nli_jax.text.sentence import Span

MOST_CHARACTERS = {"select": 60_000, "windows": 200_000}
"""In all the queries about one pair, by method."""
_LEAST_QUERY = 200
"""Characters that a query counts for, however short."""

_passage = lru_cache(maxsize=16)(Passage)


class Question:
    """One sentence of a claim, and the parts of a passage to try it against. A short passage is tried whole."""

    def __init__(self, passage: Passage, sentence: str, how: str) -> None:
        self.passage, self.sentence, self._claim = passage, sentence, Claim(sentence)
        selects = how == "select" and is_passage(passage.text)
        self.selections = passage.select(self._claim) if selects else passage.windows(self._claim)
        self.overflows = False
        """Whether a query has been too long for the model."""

    @property
    def queries(self) -> list[TextPair]:
        return [(self.passage.read(selection.spans), self.sentence) for selection in self.selections]

    def narrow(self, too_long: Set[TextPair]) -> bool:
        """Halves the selections that do not fit, and says whether any could be. No sentence is cut to fit."""
        before, narrowed = self.selections, []
        for selection, query in zip(before, self.queries, strict=True):
            self.overflows |= query in too_long
            is_halved = query in too_long and len(selection.places) > 1
            narrowed += self.passage.halves(selection, self._claim) if is_halved else [selection]
        self.selections = narrowed
        return len(narrowed) > len(before)

    def unaligned(self, spans: Sequence[Span]) -> list[str]:
        return self._claim.unaligned(self.passage.read(spans))


def questions_about(pair: TextPair, how: str) -> list[Question]:
    """One for each distinct sentence of the claim; or none, if they come to more than `MOST_CHARACTERS`.

    >>> [question.queries for question in questions_about(("It rains.", "It is wet. It is wet. It is cold."), "select")]
    [[('It rains.', 'It is wet.')], [('It rains.', 'It is cold.')]]
    """
    passage, questions, left = _passage(pair[0]), [], MOST_CHARACTERS[how]
    for sentence in dict.fromkeys(_sentences(pair[1])):
        questions.append(Question(passage, sentence, how))
        left -= sum(max(len(evidence) + len(sentence), _LEAST_QUERY) for evidence, _ in questions[-1].queries)
        if left < 0:
            return []
    return questions


def _sentences(claim: str) -> list[str]:
    """What has no letter, as a list's "1.", stays with a neighbour.

    >>> _sentences("It opened in May. It shut. 1985.")
    ['It opened in May.', 'It shut. 1985.']
    """
    starts = [start for start, end in sentence_spans(claim) if any(map(str.isalpha, claim[start:end]))][1:]
    return [unwrapped(claim[start:end]) for start, end in zip([0, *starts], [*starts, len(claim)], strict=True)]
