"""What a model is asked about a long pair: each sentence of the claim, against parts of the premise."""

from collections.abc import Sequence, Set
from functools import lru_cache

from nli_jax.evidence.selection import Claim, Passage, Selection
from nli_jax.evidence.statements import every_sentence, statements
from nli_jax.scoring.scorer import Probabilities, Scorer
from nli_jax.text.encoding import TextPair
from nli_jax.text.quantities import compare_quantities
from nli_jax.text.segmenting import is_passage, unwrapped
from nli_jax.text.sentence import Span

MOST_CHARACTERS = {"select": 60_000, "check": 120_000, "windows": 200_000}
"""In all the queries about one pair, by method. For "check", it counts the queries with the closest evidence."""
CONTEXT_WORDS = 200
"""How much of the contexts a checker usually shows its model. With a long claim, that is most of a 512-token window."""
BLOCK = 2048
"""Pairs whose evidence is held at once."""
_LEAST_QUERY = 200
"""Characters that a query counts for, however short."""

_passage = lru_cache(maxsize=16)(Passage)


class Question:
    """One sentence of a claim, and the parts of a passage to try it against. A short passage is tried whole."""

    def __init__(self, passage: Passage, sentence: str, how: str, selection: Selection | None = None) -> None:
        self.passage, self.sentence, self.claim, self._how = passage, sentence, Claim(sentence), how
        if selection:
            self.selections = [selection]
        elif how != "windows" and (is_passage(passage.text) or passage.fields):
            self.selections = passage.select(self.claim, how == "check")
        else:
            self.selections = passage.windows(self.claim)
        self.best = self.selections[0]
        if how == "check":  # It asks only once.
            self.selections = self.selections[-1:]
        self.overflows = False
        """Whether a query has been too long for the model."""

    @property
    def queries(self) -> list[TextPair]:
        """For "check", the claim's numbers and dates are written as the evidence writes them."""
        premises = [self.passage.read(selection.spans) for selection in self.selections]
        if self._how != "check":
            return [(premise, self.sentence) for premise in premises]
        return [(premise, compare_quantities(self.sentence, premise).claim) for premise in premises]

    def widened(self, most_words: int) -> "Question":
        """The same claim, against as much of the passage as that many words hold."""
        return Question(self.passage, self.sentence, self._how, self.passage.widest(self.claim, most_words))

    def as_first_asked(self, context_words: int) -> "Question":
        """A checker shows contexts of up to that many words whole, and starts with the closest evidence of others."""
        return self.widened(context_words) if self.passage.word_count <= context_words else self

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


def questions_about(pair: TextPair, how: str, user_question: str = "") -> list[Question]:
    """One for each distinct sentence of the claim; or none, if they come to more than `MOST_CHARACTERS`.

    Only "check" leaves out the sentences that have no factual content, and reads the `user_question`.

    >>> [question.queries for question in questions_about(("It rains.", "It is wet. It is wet. It is cold."), "select")]
    [[('It rains.', 'It is wet.')], [('It rains.', 'It is cold.')]]
    """
    passage, questions, left = _passage(pair[0]), [], MOST_CHARACTERS[how]
    if how == "check":
        claims = [statement.claim for statement in statements(pair[1], user_question) if statement.claim]
    else:
        claims = every_sentence(pair[1]) or [unwrapped(pair[1])]
    for sentence in dict.fromkeys(claims):
        questions.append(Question(passage, sentence, how))
        left -= sum(max(len(evidence) + len(sentence), _LEAST_QUERY) for evidence, _ in questions[-1].queries)
        if left < 0:
            return []
    return questions


def first_query(pair: TextPair, *hows: str) -> TextPair:
    """Under the first of those methods that has a question about the pair; or else the pair itself."""
    for how in hows:
        for question in questions_about(pair, how):
            return (question.as_first_asked(CONTEXT_WORDS) if how == "check" else question).queries[0]
    return pair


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
