"""What each sentence of a generated answer claims, once its formatting, citations and courtesies are set aside.

Where it is unclear, a sentence is a claim: it is then checked, and not passed unread.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from nli_jax.text.markdown import blocks
from nli_jax.text.segmenting import sentence_spans, unwrapped
from nli_jax.text.sentence import Span
from nli_jax.text.transforms.words import AUXILIARIES, ENDED, FUNCTION_WORDS, SUBJECTS, WORD, tags, word_set

_KIND = r"(?:passage|context|document|doc|source|excerpt|snippet|chunk|reference|ref|citation|search result|article)s?"
_NUMBERS = r"[ _#:.]{0,2}\d{1,3}(?:(?:,? and |, ?| ?[&–-] ?)\d{1,3}){0,9}"
_GIVEN = r"(?:(?:provided|given|above|available|retrieved|supplied|structured|following|JSON|news|three|two) ){0,3}"
_SOURCE = (
    rf"(?:{_KIND}{_NUMBERS}(?:(?:,? and |, ){_KIND}{_NUMBERS}){{0,5}}"
    rf"|(?:the |these |this |your |both |(?=provided|given)){_GIVEN}(?:{_KIND}|text|information|data)"
    r"(?: (?:you )?(?:provided|given|above|available))?(?: in JSON format| in the (?:provided |given )?passages?)?)"
)
_AS_IN = r"(?:based (?:solely |only )?on|according to|as per|as (?:\w+ed|seen|shown|given) (?:in|by))"
_CITATION = re.compile(
    r"\s?(?:\[\^?\d{1,3}(?:\s?[,;–-]\s?\d{1,3}){0,9}\](?:,\s?(?=\[\d))?|【[^】]{1,60}】"
    rf"|[(\[]\s?(?:(?:see|from|per|in) )?{_KIND}(?:{_NUMBERS}[^()\[\]\n]{{0,40}}|:[^()\[\]\n]{{1,120}})[)\]]"
    rf"|\({_AS_IN} {_SOURCE}\))|(?m:^(?:[•‣◦▪]|[a-z]\) |\(\w\) ))",
    re.I,
)
"""Or a list's mark that Markdown does not know."""
_ATTRIBUTION = re.compile(rf",? ?\b{_AS_IN} {_SOURCE}(?:,|(?= ?[.:;!]|\Z))", re.I)
_COURTESY = (
    r"sure(?: thing)?|certainly|of course|absolutely|okay|ok|hello|hi(?: there)?|(?:that's a )?(?:great|good) question"
    r"|thanks?(?: you)?(?: for (?:asking|(?:your|the) \w+))?|(?:i(?:'m| am) )?sorry|i apologi[sz]e(?: for \w+ \w+)?"
    r"|(?:i )?hope (?:this|that|it)(?: \w+)? (?:helps|helped|is helpful|answers your question)(?: you)?|good luck|enjoy"
    r"|(?:i(?:'d| would|'m| am) (?:be )?)?(?:happy|glad) to (?:help|assist)(?: you)?(?: with that)?|you're welcome"
    r"|that's it|have a \w+ day|no problem"
)
_OPENING = re.compile(
    rf"(?:(?:{_COURTESY}|unfortunately|however|therefore|overall|additionally|in (?:summary|short|conclusion|addition)"
    rf"|to (?:summari[sz]e|sum up|answer your question)|(?:short |final )?answer|summary|note|tl;dr|yes|no"
    rf"|(?:in )?{_SOURCE})"
    r"(?: ?[,:!—–]| -|\.?\Z)|(?:please )?note that|(?:and|but) "
    rf"|{_SOURCE} (?:also )?(?:state|say|mention|note|explain|indicate|suggest|report|show)s? that"
    r"|(?:here(?:'s| is| are)|below (?:is|are)) [^:\d]{0,200}:(?= \S))\s*",
    re.I,
)
_ASIDE = re.compile(
    r"(?:(?:i|we)(?:'m| am| are| was)? (?:can ?not|can't|could ?n[o']t|do ?n[o']t|did ?n[o']t|unable to|not able to)"
    r" (?:\w+ly )?(?:answer|find|know|say|tell|determine|provide|help|assist|confirm|see|have (?:\w+ ){0,2}information)"
    r"|unable to (?:answer|provide|determine)|i(?:'m| am) not (?:sure|certain)"
    r"|it is (?:not |im)possible to (?:answer|determine|say)"
    rf"|(?:{_SOURCE} do(?:es)? ?n[o']t|none of {_SOURCE}) (?:\w+ly )?(?:provide|mention|contain|specify|say"
    r"|include|give|state|offer|address|answer|cover|discuss)"
    r"|there is (?:no|not enough|insufficient) (?:\w+ )?(?:information|mention)"
    r"|(?:please )?(?:let me know|(?:feel free|do(?: not|n't) hesitate) to (?:ask|reach out|let me))"
    r"|if you (?:have|need|want|would like) [^,]{0,60}, (?:please |just )?"
    r"(?:let me know|feel free|ask|do(?: not|n't) hesitate)"
    r"|(?:let me|i will|i'll|i can) (?:help|explain|summari[sz]e|answer|break))",
    re.I,
)
"""How a refusal or an offer of help opens."""
_GOES_ON = re.compile(r"(?:,? (?:but|although|though|because)|; however,|;|:|, (?:which|who)) ", re.I)
_ANNOUNCES = re.compile(
    r"\bhere(?:'s| is| are)\b|\Abelow (?:is|are)\b|\Athe following\b|\b(?:follow|use|take) these\b|\bas follows\b"
    r"|\b(?:is|are|were|be|includes?|as|by)(?: the following)?:\Z",
    re.I,
)
_SLIGHT = re.compile(r'"[^"]*"|\b\d+[ -](?:\w+ )?(?:word|step|point|sentence|tip|way)s?\b|\b(?:step|part) \d+', re.I)
"""A quoted question, and figures that are about the answer itself."""
_FACT = re.compile(r"\b[a-z]+ \d{2}[\d,.]*(?![\d,.]| [A-Z])|\b(?:1[5-9]|20)\d\d\b|[$€£]\d|\d%|, (?:which|who) ")
_BEFORE_NOUN = FUNCTION_WORDS - SUBJECTS | word_set("main key following")
_URL = re.compile(r"<?https?://\S+")


class Statement(NamedTuple):
    span: Span
    """Of the sentence, in the answer as it was written."""
    claim: str | None
    """As a model should read it. None for a heading, a lead-in, a question, a sign-off or a refusal."""


@lru_cache(maxsize=1 << 8)
def statements(answer: str) -> tuple[Statement, ...]:
    """
    >>> for span, claim in statements("Sure! Here is what I found:\\n\\n1. Tolls **ended** in 2005 [2]."):
    ...     print(span, claim)
    (0, 5) None
    (6, 27) None
    (32, 60) Tolls ended in 2005.
    """
    found = []
    for whole in blocks(answer):
        block = whole.without(_CITATION)
        spans = [(0, len(block.text))] if block.kind == "row" else _sentences(block.text)
        for start, end in spans:
            claim = _claim(unwrapped(block.text[start:end]), block.kind == "heading")
            found.append(Statement(block.span(start, end), claim))
        if not spans:
            found.append(Statement(whole.span(0, len(whole.text.rstrip())), None))
    return tuple(found)


def _sentences(text: str) -> list[Span]:
    """What has no letter stays with a neighbour, but for a list's number that Markdown did not take for one.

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


def _claim(sentence: str, is_heading: bool) -> str | None:
    claim = " ".join(_ATTRIBUTION.sub("", sentence).split())
    while True:
        plain = claim.replace("’", "'")
        if opening := _OPENING.match(plain):
            claim = claim[opening.end() :]
        elif aside := _ASIDE.match(plain):
            rest = _GOES_ON.search(plain, aside.end())
            claim = claim[rest.end() :] if rest else ""
        else:
            break
    if not WORD.search(_URL.sub("", claim)) or claim.endswith("?"):
        return None
    is_open = claim.endswith(":") or (is_heading and not ENDED.search(claim))
    if (is_open or plain.lower().startswith(("here is ", "here's ", "here are "))) and not _states(plain):
        return None
    claim = claim.removesuffix(":") + "." * claim.endswith(":")
    return claim if sentence.startswith(claim[:8]) else claim[0].upper() + claim[1:]


def _states(lead_in: str) -> bool:
    """Whether a heading or a lead-in has a fact of its own."""
    text = _SLIGHT.sub("", lead_in)
    if _ANNOUNCES.search(text):
        return bool(_FACT.search(text))
    said = WORD.findall(text)
    if not said or said[0].lower() in ("how", "what", "why", "when", "where", "who", "to", "if", "for"):
        return False
    for before, word, after in zip(said, said[1:], said[2:], strict=False):
        kinds = tags(word) if word.islower() and before.lower() not in _BEFORE_NOUN else frozenset()
        is_noun = "PLURAL" in kinds and after in ("of", "and", "for", "to", "in", "from")
        if word in AUXILIARIES or (kinds & {"VBZ", "VBD"} and not is_noun):
            return True
    return False
