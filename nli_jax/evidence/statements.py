"""Splits a generated answer into claims, and rewrites each so that it can be checked by itself.

A claim loses its formatting, citations and courtesies. It gains what it needs to be understood: its heading, the
question that it answers, or the sentence that its pronoun refers to.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from nli_jax.evidence.conversation import CITATION, factual_part, is_question
from nli_jax.text.markdown import BOLD_LEVEL, TextBlock, blocks
from nli_jax.text.segmenting import sentence_spans, unwrapped
from nli_jax.text.sentence import Span
from nli_jax.text.tables import blanked
from nli_jax.text.transforms.clauses import main_clause
from nli_jax.text.transforms.words import (
    AUXILIARIES,
    DETERMINERS,
    ENDED,
    FUNCTION_WORDS,
    QUESTION_WORDS,
    SUBJECTS,
    WORD,
    tags,
    topics,
    word_set,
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
_ANNOUNCES = re.compile(
    r"\bhere(?:'s| is| are)\b|\Abelow (?:is|are)\b|\Athe following\b|\b(?:follow|use|take) these\b|\bas follows\b"
    r"|\b(?:is|are|were|be|includes?|as|by)(?: the following)?:\Z",
    re.I,
)
_NOT_A_FACT = re.compile(
    r'"[^"]*"|\b\d+[ -](?:\w+ )?(?:word|step|point|sentence|tip|way)s?\b|\b(?:step|part) \d+', re.I
)
"""A quoted question, and figures that are about the answer itself."""
_FACT = re.compile(r"\b[a-z]+ \d{2}[\d,.]*(?![\d,.]| [A-Z])|\b(?:1[5-9]|20)\d\d\b|[$€£]\d|\d%|, (?:which|who) ")
_BEFORE_NOUN = FUNCTION_WORDS - SUBJECTS | word_set("main key following")
_GENERIC = topics(
    "here summary overview introduction conclusion answer response key main fact point detail note step result finding "
    "found information following below brief short concise word source reference example instruction list follow s"
)
"""A heading with no other stems than these says nothing about its claims."""
_LABEL = re.compile(r"([^:.]{1,40}:) ")
_ROLE = re.compile(r"(?im)^ *(?:user|customer|human|assistant|agent|q|question): *")
_YES_OR_NO = re.compile(
    r"(yes|yep|no|nope|absolutely|certainly|definitely|of course|i['’]m afraid(?= not))( not)?(?: ?[,.!:;—–]| -|\Z) *",
    re.I,
)
_REQUEST = re.compile(
    r"(?:can|could|would|will) you (?:please |help|tell|explain|give|show|list|summari|write|desc)", re.I
)
_PRONOUN = re.compile(r"(?:it(?!(?: is|['’]s| was)(?: \w+){1,3} (?:to|that)\b)|its|he|his|she|her|they|their)\b", re.I)
"""A pronoun at the start of a sentence. The "it" of "it is important to" refers to nothing."""
_MOST_FRAGMENT_WORDS = 8
_MOST_QUESTION_WORDS = 50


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


class _Heading(NamedTuple):
    text: str
    level: int
    """A lower level is a more important heading."""
    position: int
    """The heading's index among the statements."""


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
    reader = _AnswerReader(question)
    for block in blocks(_WRAPPING_TAG.sub(lambda tag: " " * len(tag[0]), visible)):
        reader.read(block)
    visible_statements = _with_literals(reader.finish(), visible)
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
            if _is_heading(sentence, block):
                if _is_informative(sentence):
                    heading += f"{sentence.removesuffix(':')}: "
            elif sentence:
                sentences.append(heading + sentence)
                heading = ""
    return [*sentences, heading.removesuffix(": ")] if heading else sentences


def is_bare_yes_or_no(claim: str) -> bool:
    """Tells whether a claim is only "Yes" or "No", with no question to give it a meaning."""
    return bool(_YES_OR_NO.fullmatch(claim))


class _AnswerReader:
    """Goes through an answer's blocks, and keeps track of the headings and the antecedent that are in force."""

    def __init__(self, question: str) -> None:
        self._user_question = question
        self._question = _last_question(question)
        self._statements: list[Statement] = []
        self._headings: list[_Heading] = []
        self._unused: dict[int, Statement] = {}
        """What each heading would claim, until a claim has been read under it."""
        self._antecedent = ""
        self._previous: TextBlock | None = None

    def read(self, block: TextBlock) -> None:
        self._leave_headings(block)
        for number, (span, sentence) in enumerate(_sentences_of(block)):
            if block.kind in ("code", "cell"):
                is_code = block.kind == "code"
                continues_code = is_code and self._previous and self._previous.kind == "code"
                text = sentence if continues_code else self._with_headings(sentence, is_fragment=is_code)
                literals = (sentence,) if is_code else ()
                self._add(Statement(span, text or None, "", literals, is_code))
                continue
            self._read_sentence(span, sentence, block)
            if not number and (label := _LABEL.match(sentence)) and factual_part(label[1]):
                self._headings.append(_Heading(label[1], _lead_in_level(block), -1))
        self._previous = block

    def finish(self) -> list[Statement]:
        """Returns the statements. A heading with no claim under it becomes a claim, as when the answer is a name in
        bold.
        """
        return [self._unused.get(position, statement) for position, statement in enumerate(self._statements)]

    def _read_sentence(self, span: Span, sentence: str, block: TextBlock) -> None:
        if polar := _YES_OR_NO.match(sentence):
            rest = factual_part(sentence[polar.end() :], self._user_question)
            if _is_yes_or_no_question(self._question) and not self._antecedent:
                word = "No" if polar[2] or polar[1].lower() in ("no", "nope") else "Yes"
                return self._add(
                    Statement(span, f"{word}, {_as_continuation(rest)}" if rest else f"{word}.", self._question)
                )
            is_alone = not rest and not self._antecedent and polar[1].lower() in ("yes", "no")
            sentence = sentence if is_alone else rest
        if not (text := factual_part(sentence, self._user_question)):
            if is_question(sentence):
                self._question, self._antecedent = sentence, ""
            return self._add(Statement(span, None))
        if not (_is_heading(text, block) or text.lower().startswith(("here is ", "here's ", "here are "))):
            return self._add(self._claim(span, text))
        name, position = text.rstrip(":."), len(self._statements)
        if _states_a_fact(text):
            self._add(self._claim(span, f"{name}."))
        else:
            self._statements.append(Statement(span, None))
            if _is_informative(name):
                self._unused[position] = self._claim(span, name)
        if _is_informative(name):
            self._headings.append(_Heading(f"{name}:", _heading_level(block), position))
        return None

    def _claim(self, span: Span, text: str) -> Statement:
        if (resolved := _with_antecedent(text, self._antecedent)) != text:
            return Statement(span, self._with_headings(resolved, is_fragment=False))
        is_fragment = _is_fragment(text)
        headed = self._with_headings(text, is_fragment)
        if _PRONOUN.match(text) and (self._antecedent or headed == text):
            return Statement(span, headed, self._antecedent or self._question)
        needs_question = is_fragment and (headed == text or (is_question(self._question) and not self._antecedent))
        return Statement(span, headed, self._question if needs_question else "")

    def _with_headings(self, text: str, is_fragment: bool) -> str:
        """Prefixes the headings that add information. A complete sentence takes only those that name a subject."""
        stems = topics(text)
        kept = [
            heading.text
            for heading in self._headings[-2:]
            if not topics(heading.text) - _GENERIC <= stems and (is_fragment or _names_a_subject(heading.text))
        ]
        return " ".join([*kept, text])

    def _add(self, statement: Statement) -> None:
        self._statements.append(statement)
        if statement.sentence:
            for heading in self._headings:
                self._unused.pop(heading.position, None)
            if not (statement.is_code or _PRONOUN.match(statement.sentence) or _is_fragment(statement.sentence)):
                self._antecedent = statement.sentence

    def _leave_headings(self, block: TextBlock) -> None:
        """Drops the headings that no longer apply.

        A heading lasts until the next of its level. A line that ends in a colon covers the list, code or paragraph
        after it.
        """
        last = self._headings[-1] if self._headings else None
        follows_lead_in = last and last.position == len(self._statements) - 1 and last.level > BOLD_LEVEL
        continues = self._previous and block.kind == self._previous.kind and block.kind in ("code", "cell")
        if block.kind == "heading":
            self._antecedent = ""
        if not (follows_lead_in or continues):
            self._headings = [heading for heading in self._headings if heading.level < _heading_level(block)]


def _lead_in_level(block: TextBlock) -> int:
    """A line that ends in a colon ranks below every heading, and lower still if it is nested in a list."""
    return BOLD_LEVEL + 1 + block.level


def _heading_level(block: TextBlock) -> int:
    return block.level if block.kind == "heading" else _lead_in_level(block)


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


def _last_question(conversation: str) -> str:
    """Returns the last question of a conversation, with the sentence before it if a pronoun refers to that."""
    text = _ROLE.sub("", conversation[-2000:])
    sentences = [unwrapped(text[start:end]) for start, end in sentence_spans(text)]
    candidates = [index for index, sentence in enumerate(sentences) if sentence.endswith("?")] or range(len(sentences))
    if not candidates:
        return ""
    last = candidates[-1]
    refers_back = not {"it", "its", "they", "them", "one"}.isdisjoint(words(sentences[last]))
    first = max(last - 1, 0) if refers_back else last
    question_words = " ".join(sentences[first : last + 1]).split()
    question = " ".join(question_words[-_MOST_QUESTION_WORDS:])
    return question if ENDED.search(question) else f"{question}?"


def _is_yes_or_no_question(question: str) -> bool:
    last = question[sentence_spans(question)[-1][0] :] if question else ""
    return bool(last) and not _REQUEST.match(last) and {*words(last)[:1]}.isdisjoint(QUESTION_WORDS) and last[-1] == "?"


def _with_antecedent(sentence: str, previous: str) -> str:
    """Replaces an opening pronoun with the previous sentence's subject, if it has no other name or definite noun.

    >>> _with_antecedent("Its case is red.", "The router weighs 2 kg.")
    "The router's case is red."
    """
    pronoun, clause = _PRONOUN.match(sentence), main_clause(previous)
    if not (pronoun and clause) or sentence[pronoun.end() : pronoun.end() + 1] != " ":
        return sentence
    subject, predicate = previous[: clause.spans[clause.verb][0]].strip(), previous[clause.spans[clause.verb][0] :]
    word, names = pronoun[0].lower(), clause.words[: clause.verb]
    is_plural = "PLURAL" in tags(names[-1])
    agrees = subject.istitle() if word in ("he", "his", "she", "her") else is_plural == word.startswith("the")
    is_plain = "," not in subject and {*SUBJECTS, "there", "this", "that"}.isdisjoint(names)
    if not (agrees and is_plain) or re.search(r"\b(?:the|[A-Z][a-z]+)\b", predicate):
        return sentence
    replacement = f"{subject}'s" if word in ("its", "his", "her", "their") else subject
    return replacement + sentence[pronoun.end() :]


def _as_continuation(clause: str) -> str:
    return clause[0].lower() + clause[1:] if words(clause)[0] in FUNCTION_WORDS - {"i"} else clause


def _is_heading(sentence: str, block: TextBlock) -> bool:
    return block.kind != "code" and (sentence.endswith(":") or (block.kind == "heading" and not ENDED.search(sentence)))


def _is_informative(heading: str) -> bool:
    return bool(topics(_NOT_A_FACT.sub("", heading)) - _GENERIC or {"no", "not"}.intersection(words(heading)))


def _names_a_subject(heading: str) -> bool:
    """Tells whether a heading names the subject of what follows, and does not just announce it."""
    return (
        len(words(heading)) <= _MOST_FRAGMENT_WORDS and not _ANNOUNCES.search(heading) and not _states_a_fact(heading)
    )


def _is_fragment(text: str) -> bool:
    """Tells whether a text lacks a subject or a verb. A short text counts as a fragment unless both are evident."""
    first, *rest = words(text) or [""]
    if first in AUXILIARIES or tags(first) == {"VBZ"}:
        return True
    is_imperative = "VB" in tags(first) and not DETERMINERS.isdisjoint(rest[:2])
    has_auxiliary = not (AUXILIARIES - {"am"}).isdisjoint(WORD.findall(text)[1:])  # Neither "9 am" nor "7 May" has one.
    has_verb = is_imperative or has_auxiliary or main_clause(re.sub(r"(?<=\d) am\b", "", text)) is not None
    only_points_back = not topics(text) - {"t", "s"}  # As in "You can't."
    return only_points_back or (len(rest) < _MOST_FRAGMENT_WORDS and not has_verb)


def _states_a_fact(lead_in: str) -> bool:
    """Tells whether a heading, or a line that introduces a list, states a fact itself."""
    text = _NOT_A_FACT.sub("", lead_in)
    if _ANNOUNCES.search(text):
        return bool(_FACT.search(text))
    tokens = WORD.findall(text)
    if not tokens or tokens[0].lower() in ("how", "what", "why", "when", "where", "who", "to", "if", "for"):
        return False
    for before, word, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        kinds = tags(word) if word.islower() and before.lower() not in _BEFORE_NOUN else frozenset()
        is_noun = "PLURAL" in kinds and after in ("of", "and", "for", "to", "in", "from")
        if word in AUXILIARIES or (kinds & {"VBZ", "VBD"} and not is_noun):
            return True
    return False
