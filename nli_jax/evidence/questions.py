"""Splits a long pair into the queries that a model scores: each sentence of the claim, against parts of the premise."""

from collections.abc import Sequence, Set
from functools import lru_cache

from nli_jax.evidence.selection import Claim, EvidenceSelection, Passage
from nli_jax.evidence.statements import every_sentence, statements
from nli_jax.scoring.scorer import Probabilities, Scorer
from nli_jax.text.contexts import in_same_context
from nli_jax.text.encoding import TextPair
from nli_jax.text.quantities import compare_quantities
from nli_jax.text.segmenting import is_passage, unwrapped
from nli_jax.text.sentence import Span

MOST_CHARACTERS = {"select": 60_000, "check": 120_000, "windows": 200_000}
"""The most characters in all the queries about one pair, by method. "check" counts only the closest evidence."""
CONTEXT_WORDS = 200
"""How much of the contexts a checker usually shows its model. With a long claim, that is most of a 512-token window."""
BLOCK = 2048
"""The number of pairs whose evidence is held in memory at once."""
_LEAST_QUERY = 200
"""A shorter query counts as this many characters."""

_passage = lru_cache(maxsize=16)(Passage)


class Question:
    """One sentence of a claim, with the parts of a passage to score it against. A short passage is used whole."""

    def __init__(self, passage: Passage, sentence: str, how: str, selection: EvidenceSelection | None = None) -> None:
        self.passage, self.sentence, self.claim, self._how = passage, sentence, Claim(sentence), how
        if selection:
            self.selections = [selection]
        elif how != "windows" and (is_passage(passage.text) or passage.fields):
            self.selections = passage.select(self.claim, how == "check")
        else:
            self.selections = passage.windows(self.claim)
        self.best = self.selections[0]
        if how == "check":  # A checker scores only the widest selection.
            self.selections = self.selections[-1:]
        self.overflows = False
        """Whether a query has been too long for the model."""

    @property
    def queries(self) -> list[TextPair]:
        """The pairs to score. For "check", the claim's numbers and dates are written as the evidence writes them."""
        premises = [self.passage.read(selection.spans) for selection in self.selections]
        if self._how != "check":
            return [(premise, self.sentence) for premise in premises]
        claims = (
            in_same_context(compare_quantities(self.sentence, premise).claim, self.sentence) for premise in premises
        )
        return list(zip(premises, claims, strict=True))

    def widened(self, most_words: int) -> "Question":
        """Returns the same claim with as much of the passage as fits in `most_words` words."""
        return Question(self.passage, self.sentence, self._how, self.passage.widest(self.claim, most_words))

    def as_first_asked(self, context_words: int) -> "Question":
        """Returns what a checker scores first: short contexts whole, and the closest evidence of longer ones."""
        return self.widened(context_words) if self.passage.word_count <= context_words else self

    def narrow(self, too_long: Set[TextPair]) -> bool:
        """Halves the selections that do not fit, and says whether any could be. No sentence is cut to fit."""
        before, narrowed = self.selections, []
        for selection, query in zip(before, self.queries, strict=True):
            self.overflows |= query in too_long
            is_halved = query in too_long and len(selection.indices) > 1
            narrowed += self.passage.halves(selection, self.claim) if is_halved else [selection]
        self.selections = narrowed
        return len(narrowed) > len(before)

    def unaligned(self, spans: Sequence[Span]) -> list[str]:
        return self.claim.unaligned(self.passage.read(spans))


def questions_about(pair: TextPair, how: str, user_question: str = "") -> list[Question]:
    """Makes a question of each distinct sentence of the claim, or none if they exceed `MOST_CHARACTERS`.

    Only the method "check" leaves out the sentences that have no factual content, and reads the `user_question`.

    >>> [question.queries for question in questions_about(("It rains.", "It is wet. It is wet. It is cold."), "select")]
    [[('It rains.', 'It is wet.')], [('It rains.', 'It is cold.')]]
    """
    passage, questions, characters_left = _passage(pair[0]), [], MOST_CHARACTERS[how]
    if how == "check":
        claims = [statement.claim for statement in statements(pair[1], user_question) if statement.claim]
    else:
        claims = every_sentence(pair[1]) or [unwrapped(pair[1])]
    for sentence in dict.fromkeys(claims):
        questions.append(Question(passage, in_same_context(sentence, pair[1]), how))
        characters_left -= sum(
            max(len(evidence) + len(sentence), _LEAST_QUERY) for evidence, _ in questions[-1].queries
        )
        if characters_left < 0:
            return []
    return questions


def first_query(pair: TextPair, *methods: str) -> TextPair:
    """Returns the first query of the first method that makes any for the pair, or else the pair itself."""
    for method in methods:
        for question in questions_about(pair, method):
            return (question.as_first_asked(CONTEXT_WORDS) if method == "check" else question).queries[0]
    return pair


def score_questions(questions: Sequence[Question], scorer: Scorer) -> list[Probabilities]:
    """Returns, for each question, the probabilities of its queries, in the shape [queries, labels].

    Evidence that does not fit the model is halved until it does, or is one sentence. `scorer` should cache its
    predictions, since a query may be passed to it more than once.
    """
    unsettled = questions
    while unsettled:
        scorer([query for question in unsettled for query in question.queries])
        unsettled = [question for question in unsettled if question.narrow(scorer.too_long)]
    return [scorer(question.queries).astype(float) for question in questions]


def merged(spans: Sequence[Span]) -> list[list[int]]:
    """Sorts spans, and merges those that overlap."""
    disjoint: list[list[int]] = []
    for start, end in sorted(spans):
        if disjoint and start < disjoint[-1][1]:
            disjoint[-1][1] = max(disjoint[-1][1], end)
        else:
            disjoint.append([start, end])
    return disjoint
