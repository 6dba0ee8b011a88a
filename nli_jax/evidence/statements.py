"""Splits a generated answer into claims, and rewrites each so that it can be checked by itself.

A claim loses its formatting, citations and courtesies. It gains what it needs to be understood: its heading, the
question that it answers, or the sentence that its pronoun refers to.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from nli_jax.evidence.conversation import CITATION, factual_part, is_question
from nli_jax.evidence.headings import (
    Heading,
    heading_level,
    is_heading,
    is_informative,
    lead_in_level,
    states_a_fact,
    with_headings,
)
from nli_jax.evidence.references import PRONOUN, is_fragment, is_yes_or_no_question, last_question, with_antecedent
from nli_jax.text.markdown import BOLD_LEVEL, TextBlock, blocks
from nli_jax.text.segmenting import sentence_spans, unwrapped
from nli_jax.text.sentence import Span
from nli_jax.text.tables import blanked
from nli_jax.text.transforms.words import (
    FUNCTION_WORDS,
    words,
)

_REASONING = re.compile(r"\A(?:\s*<(think|thinking|reasoning)>.*?</\1>|(?:(?!<think>).)*?</think>)", re.I | re.S)
"""A model's reasoning opens its answer. Some chat templates supply the opening tag themselves."""
_WRAPPING_TAG = re.compile(
    r"</?(?:answer|response|output|final_answer|result|think|p|b|strong|em|ul|ol|li|br ?/?)>", re.I
)
_LITERAL = re.compile(
    r"(?<!`)`([^`\n]{1,300})`(?!`)"
    r"|((?:https?://|www\.)(?:[^\s<>()\[\]\"'`*|]|\([^\s()]{0,80}\))+(?<![.,;:!?])|(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+)"
)
"""Inline code, or a web or email address."""
_LABEL = re.compile(r"([^:.]{1,40}:) ")
_YES_OR_NO = re.compile(
    r"(yes|yep|no|nope|absolutely|certainly|definitely|of course|i['’]m afraid(?= not))( not)?(?: ?[,.!:;—–]| -|\Z) *",
    re.I,
)


class Statement(NamedTuple):
    """One sentence of an answer, one cell of its table, or one line of its code."""

    span: Span
    """Its character span in the answer as it was written."""
    sentence: str | None
    """Its factual part as plain text, after any heading. None if it has no factual content."""
    background: str = ""
    """The question or the earlier sentence without which it cannot be understood."""
    literals: tuple[str, ...] = ()
    """Its code and its addresses, which the contexts must have exactly."""
    is_code: bool = False

    @property
    def claim(self) -> str | None:
        """The hypothesis that a model is asked about."""
        return self.sentence and f"{self.background} {self.sentence}".strip()


@lru_cache(maxsize=1 << 8)
def statements(answer: str, question: str = "") -> tuple[Statement, ...]:
    """Splits an answer into statements, and says what each claims.

    Args:
        answer: plain text or Markdown.
        question: what the user asked, or the conversation so far.

    >>> [statement.claim for statement in statements("Thanks for asking!\\n\\n**Tolls:**\\n- Ended in 2005 [2]")]
    [None, None, 'Tolls: Ended in 2005']
    >>> statements("**Marta Quill**", "Who designed it?")[0].claim
    'Who designed it? Marta Quill'
    """
    reasoning = _REASONING.match(answer)
    visible = blanked(answer, [reasoning.span()] if reasoning else [])
    readings = list(_read_blocks(blocks(_WRAPPING_TAG.sub(lambda tag: " " * len(tag[0]), visible)), question))
    visible_statements = _with_literals(_with_unused_headings_as_claims(readings), visible)
    return (Statement(reasoning.span(), None), *visible_statements) if reasoning else tuple(visible_statements)


def every_sentence(text: str) -> list[str]:
    """Gives all the sentences of a long hypothesis, without their formatting. A heading joins the sentence after it.

    A heading that is only formatting, such as "Summary", is not kept.

    >>> every_sentence("## Tolls\\n- They ended [1]. I do not know when.")
    ['Tolls: They ended.', 'I do not know when.']
    """
    sentences, heading = [], ""
    for block in blocks(text):
        for _, sentence in _sentences_of(block):
            if is_heading(sentence, block):
                if is_informative(sentence):
                    heading += f"{sentence.removesuffix(':')}: "
            elif sentence:
                sentences.append(heading + sentence)
                heading = ""
    return [*sentences, heading.removesuffix(": ")] if heading else sentences


def is_bare_yes_or_no(claim: str) -> bool:
    """Tells whether a claim is only "Yes" or "No", with no question to give it a meaning."""
    return bool(_YES_OR_NO.fullmatch(claim))


class _Discourse(NamedTuple):
    """What a reader of the answer has in mind at some point of it."""

    question: str
    """The question that is being answered."""
    headings: tuple[Heading, ...] = ()
    antecedent: str = ""
    """The last complete sentence, which a pronoun may refer to."""
    position: int = 0
    """How many statements have been read."""


class _Reading(NamedTuple):
    """A statement, with what decides whether a heading must be checked as a claim."""

    statement: Statement
    headings: tuple[Heading, ...]
    """The headings that it stands under."""
    if_unused: Statement | None = None
    """For a heading, what it claims if no claim follows under it, as when the answer is a name in bold."""


def _read_blocks(answer: Iterable[TextBlock], user_question: str) -> Iterator[_Reading]:
    discourse, previous = _Discourse(last_question(user_question)), None
    for block in answer:
        discourse = _entering(discourse, block, previous)
        for number, (span, sentence) in enumerate(_sentences_of(block)):
            if block.kind in ("code", "cell"):
                statement = _code_or_cell(span, sentence, block, previous, discourse)
                reading, discourse = _Reading(statement, discourse.headings), _after(discourse, statement)
            else:
                reading, discourse = _read_sentence(span, sentence, block, discourse, user_question)
                if not number and (label := _LABEL.match(sentence)) and factual_part(label[1]):
                    discourse = _under(discourse, Heading(label[1], lead_in_level(block), -1))
            yield reading
        previous = block


def _with_unused_headings_as_claims(readings: Sequence[_Reading]) -> list[Statement]:
    used = {heading.position for reading in readings if reading.statement.sentence for heading in reading.headings}
    return [
        reading.if_unused if reading.if_unused and position not in used else reading.statement
        for position, reading in enumerate(readings)
    ]


def _entering(discourse: _Discourse, block: TextBlock, previous: TextBlock | None) -> _Discourse:
    """Drops the headings that no longer apply in a new block.

    A heading lasts until the next of its level. A line that ends in a colon covers the next list, code or paragraph.
    """
    last = discourse.headings[-1] if discourse.headings else None
    follows_lead_in = last and last.position == discourse.position - 1 and last.level > BOLD_LEVEL
    continues = previous and block.kind == previous.kind and block.kind in ("code", "cell")
    if block.kind == "heading":
        discourse = discourse._replace(antecedent="")
    if follows_lead_in or continues:
        return discourse
    kept = (heading for heading in discourse.headings if heading.level < heading_level(block))
    return discourse._replace(headings=tuple(kept))


def _after(discourse: _Discourse, statement: Statement) -> _Discourse:
    """Moves past a statement. A complete sentence becomes the antecedent of later pronouns."""
    sentence = statement.sentence
    if sentence and not (statement.is_code or PRONOUN.match(sentence) or is_fragment(sentence)):
        discourse = discourse._replace(antecedent=sentence)
    return discourse._replace(position=discourse.position + 1)


def _under(discourse: _Discourse, heading: Heading) -> _Discourse:
    return discourse._replace(headings=(*discourse.headings, heading))


def _code_or_cell(
    span: Span, line: str, block: TextBlock, previous: TextBlock | None, discourse: _Discourse
) -> Statement:
    is_code = block.kind == "code"
    continues_code = is_code and previous and previous.kind == "code"
    text = line if continues_code else with_headings(line, discourse.headings, is_incomplete=is_code)
    return Statement(span, text or None, "", (line,) if is_code else (), is_code)


def _read_sentence(
    span: Span, sentence: str, block: TextBlock, discourse: _Discourse, user_question: str
) -> tuple[_Reading, _Discourse]:
    """Returns what a sentence of prose states, and the discourse after it."""

    def stating(statement: Statement) -> tuple[_Reading, _Discourse]:
        return _Reading(statement, discourse.headings), _after(discourse, statement)

    if polar := _YES_OR_NO.match(sentence):
        rest = factual_part(sentence[polar.end() :], user_question)
        if is_yes_or_no_question(discourse.question) and not discourse.antecedent:
            word = "No" if polar[2] or polar[1].lower() in ("no", "nope") else "Yes"
            reply = f"{word}, {_as_continuation(rest)}" if rest else f"{word}."
            return stating(Statement(span, reply, discourse.question))
        is_alone = not rest and not discourse.antecedent and polar[1].lower() in ("yes", "no")
        sentence = sentence if is_alone else rest
    if not (text := factual_part(sentence, user_question)):
        if is_question(sentence):
            discourse = discourse._replace(question=sentence, antecedent="")
        return stating(Statement(span, None))
    if not (is_heading(text, block) or text.lower().startswith(("here is ", "here's ", "here are "))):
        return stating(_claim(span, text, discourse))

    name, is_claim = text.rstrip(":."), states_a_fact(text)
    reading, following = stating(_claim(span, f"{name}.", discourse) if is_claim else Statement(span, None))
    if not is_informative(name):
        return reading, following
    if not is_claim:
        reading = reading._replace(if_unused=_claim(span, name, discourse))
    return reading, _under(following, Heading(f"{name}:", heading_level(block), discourse.position))


def _claim(span: Span, text: str, discourse: _Discourse) -> Statement:
    """Completes a sentence with the headings, the question or the antecedent that it needs."""
    question, headings, antecedent, _ = discourse
    if (resolved := with_antecedent(text, antecedent)) != text:
        return Statement(span, with_headings(resolved, headings, is_incomplete=False))
    is_incomplete = is_fragment(text)
    headed = with_headings(text, headings, is_incomplete)
    if PRONOUN.match(text) and (antecedent or headed == text):
        return Statement(span, headed, antecedent or question)
    needs_question = is_incomplete and (headed == text or (is_question(question) and not antecedent))
    return Statement(span, headed, question if needs_question else "")


def _sentences_of(whole: TextBlock) -> Iterator[tuple[Span, str]]:
    block = whole if whole.kind == "code" else whole.without(CITATION)
    start, end = len(block.text) - len(block.text.lstrip()), len(block.text.rstrip())
    as_one_sentence = [(start, end)] if start < end else []
    spans = as_one_sentence if block.kind in ("cell", "code") else _sentences(block.text)
    yield from ((block.span(*span), unwrapped(block.text[slice(*span)])) for span in spans)
    if not spans:
        yield whole.span(0, len(whole.text.rstrip())), ""


def _sentences(text: str) -> list[Span]:
    """Splits a text into sentences. A piece with no letter joins its neighbour, unless it is a list item's number.

    >>> _sentences("It opened in May. It shut. 1985.")
    [(0, 17), (18, 32)]
    """
    spans: list[Span] = []
    every = sentence_spans(text)
    for start, end in every:
        if end < every[-1][1] and re.fullmatch(r"\d\d?[.)]", text[start:end]):
            continue
        if spans and not all(any(map(str.isalpha, text[slice(*span)])) for span in (spans[-1], (start, end))):
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def _with_literals(plain_statements: Sequence[Statement], answer: str) -> list[Statement]:
    """Adds inline code and addresses to their statements. An address makes any sentence a claim.

    A link's address is not in the plain text, so the Markdown source is searched.
    """
    result, starts = list(plain_statements), [statement.span[0] for statement in plain_statements]
    for match in _LITERAL.finditer(answer) if plain_statements else ():
        index = max(bisect_right(starts, match.start() + 1) - 1, 0)
        statement, literal = result[index], match[1] or match[2]
        if not statement.is_code and (statement.sentence or match[2]):
            result[index] = statement._replace(
                sentence=statement.sentence or literal, literals=(*statement.literals, literal)
            )
    return result


def _as_continuation(clause: str) -> str:
    return clause[0].lower() + clause[1:] if words(clause)[0] in FUNCTION_WORDS - {"i"} else clause
