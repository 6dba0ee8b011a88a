"""What a model is asked about a long pair: each sentence of the claim, against parts of the premise."""

from collections.abc import Sequence, Set
from functools import lru_cache

from nli_jax.evidence.selection import Claim, Passage
from nli_jax.evidence.statements import statements
from nli_jax.scoring.scorer import Probabilities, Scorer
from nli_jax.text.encoding import TextPair
from nli_jax.text.segmenting import is_passage, unwrapped
from nli_jax.text.sentence import Span

MOST_CHARACTERS = {"select": 60_000, "check": 120_000, "windows": 200_000}
"""In all the queries about one pair, by method."""
BLOCK = 2048
"""Pairs whose evidence is held at once."""
_LEAST_QUERY = 200
"""Characters that a query counts for, however short."""

_passage = lru_cache(maxsize=16)(Passage)


class Question:
    """One sentence of a claim, and the parts of a passage to try it against. A short passage is tried whole."""

    def __init__(self, passage: Passage, sentence: str, how: str) -> None:
        self.passage, self.sentence, self.claim = passage, sentence, Claim(sentence)
        selects = how != "windows" and (is_passage(passage.text) or passage.fields)
        self.selections = passage.select(self.claim, how == "check") if selects else passage.windows(self.claim)
        self.best = self.selections[0]
        if how == "check":  # It asks only once.
            self.selections = self.selections[-1:]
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
            narrowed += self.passage.halves(selection, self.claim) if is_halved else [selection]
        self.selections = narrowed
        return len(narrowed) > len(before)

    def unaligned(self, spans: Sequence[Span]) -> list[str]:
        return self.claim.unaligned(self.passage.read(spans))


def questions_about(pair: TextPair, how: str) -> list[Question]:
    """One for each distinct sentence of the claim; or none, if they come to more than `MOST_CHARACTERS`.

    Sentences that claim nothing are left out. If all are such, "check" has no question, and the others take it whole.

    >>> [question.queries for question in questions_about(("It rains.", "It is wet. It is wet. It is cold."), "select")]
    [[('It rains.', 'It is wet.')], [('It rains.', 'It is cold.')]]
    """
    passage, questions, left = _passage(pair[0]), [], MOST_CHARACTERS[how]
    claims = [claim for _, claim in statements(pair[1]) if claim]
    for sentence in dict.fromkeys(claims or [unwrapped(pair[1])] * (how != "check")):
        questions.append(Question(passage, sentence, how))
        left -= sum(max(len(evidence) + len(sentence), _LEAST_QUERY) for evidence, _ in questions[-1].queries)
        if left < 0:
            return []
    return questions


def first_query(pair: TextPair, *hows: str) -> TextPair:
    """Under the first of those methods that has a question about the pair; or else the pair itself."""
    return next((question.queries[0] for how in hows for question in questions_about(pair, how)), pair)


def put(questions: Sequence[Question], asker: Scorer) -> list[Probabilities]:
    """For each, the answers to its queries. Evidence that does not fit is halved until it does, or is one sentence.

    `asker` should remember its answers.
    """
    unsettled = questions
    while unsettled:
        asker([query for question in unsettled for query in question.queries])
        unsettled = [question for question in unsettled if question.narrow(asker.too_long)]
    return [asker(question.queries).astype(float) for question in questions]


def merged(spans: Sequence[Span]) -> list[list[int]]:
    """In order, and without overlaps."""
    found: list[list[int]] = []
    for start, end in sorted(spans):
        if found and start < found[-1][1]:
            found[-1][1] = max(found[-1][1], end)
        else:
            found.append([start, end])
    return found
