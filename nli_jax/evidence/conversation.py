"""The parts of a generated answer that have no factual content: courtesies, refusals, offers and connectives.

When in doubt, a sentence is checked. A courtesy is recognised only if every word of it is conversational, and a
refusal or an offer only as far as the end of its own clause.
"""

import re

from nli_jax.text.transforms.words import AUXILIARIES, QUESTION_WORDS, WORD, topics, words

_KIND = r"(?:passage|context|document|doc|source|excerpt|snippet|chunk|reference|ref|citation|search result|article)s?"
_NUMBERS = r"[ _#:.]{0,2}\d{1,3}(?:(?:,? and |, ?| ?[&–-] ?)\d{1,3}){0,9}"
_GIVEN = r"(?:(?:provided|given|above|available|retrieved|supplied|structured|following|JSON|news|three|two) ){0,3}"
_SOURCE = (
    rf"(?:{_KIND}{_NUMBERS}(?:(?:,? and |, ){_KIND}{_NUMBERS}){{0,5}}"
    rf"|(?:the |these |this |your |both |(?=provided|given)){_GIVEN}(?:{_KIND}|text|information|data)"
    r"(?: (?:you )?(?:provided|given|above|available))?(?: in JSON format| in the (?:provided |given )?passages?)?)"
)
_AS_IN = r"(?:based (?:solely |only )?on|according to|as per|as (?:\w+ed|seen|shown|given) (?:in|by))"
CITATION = re.compile(
    r"\s?(?:\[\^?\d{1,3}(?:\s?[,;–-]\s?\d{1,3}){0,9}\](?:,\s?(?=\[\d))?|【[^】]{1,60}】"
    rf"|[(\[]\s?(?:(?:see|from|per|in) )?{_KIND}(?:{_NUMBERS}[^()\[\]\n]{{0,40}}|:[^()\[\]\n]{{1,120}})[)\]]"
    rf"|\({_AS_IN} {_SOURCE}\))|(?m:^(?:[•‣◦▪]|[a-z]\) |\(\w\) ))",
    re.I,
)
"""A citation, or a list marker that Markdown does not recognise."""
_ATTRIBUTION = re.compile(rf",? ?\b{_AS_IN} {_SOURCE}(?:,|(?= ?[.:;!]|\Z))", re.I)
_CONNECTIVE = re.compile(
    r"(?:(?:unfortunately|however|therefore|overall|additionally|in (?:summary|short|conclusion|addition)"
    r"|to (?:summari[sz]e|sum up|answer your question)|(?:short |final )?answer|summary|note|tl;dr|step \d+"
    rf"|(?:in )?{_SOURCE})(?: ?[,:!—–]| -|\.?\Z)|(?:please )?note that|(?:and|but|so) "
    rf"|(?:{_SOURCE} (?:also )?(?:state|say|mention|note|explain|indicate|suggest|report|show)s?"
    r"|did you know|(?:are|were) you aware) that|i (?:think|believe)(?: that)? "
    r"|(?:here(?:'s| is| are)|below (?:is|are)) (?:what i found|the answer|an? (?:\w+ )?summary):(?= \S))\s*",
    re.I,
)

_COURTESIES = topics(
    "hi hello hey greetings thanks please welcome sorry apologize apologise apologies apology appreciate understand "
    "understandable glad happy pleasure hope help helpful assist assistance question hesitate patience frustrating "
    "frustration disappointing inconvenience confusion worries problem great good luck enjoy sure okay ok goodbye bye"
)
"""A courtesy has at least one of these stems."""
_CONVERSATIONAL = _COURTESIES | topics(
    "ask inquiry query reach contact hear know let feel see tell say look check clarify clear explain answer share "
    "bring attention feedback concern issue trouble matter situation experience happen cause information need like "
    "want anything everything else further more other additional again today just very really truly completely totally "
    "sincerely much always anytime here moment thing news excellent wonderful nice lovely s m d ll re t don can"
)
"""A courtesy has no stems but these."""
_IDIOM = re.compile(
    r"\b(?:have a \w+ (?:day|evening|weekend|one|trip)|feel free|(?:get|getting|be) in touch|take care|of course"
    r"|certainly|absolutely|let me|anything else|that's it|best wishes|all the best|one moment|bear with)\b",
    re.I,
)
_NAME = r"(?-i:[A-Z][\w.'-]*)"
_GREETING_OR_SIGNATURE = re.compile(
    rf"(?:hi|hello|hey|dear|good (?:morning|afternoon|evening)|thanks|thank you),?(?: (?:{_NAME}|customer)){{1,3}}"
    r"(?:[,!.:]|\Z)\s*"
    rf"|(?:(?:best|kind|warm) (?:regards|wishes)|regards|sincerely|cheers|best)(?:,(?: (?:{_NAME}|team)){{0,5}})?\.?\Z",
    re.I,
)
"""A greeting or a signature, which may have a name in it."""
_ADDRESSEE = re.compile(r", [A-Z][a-z]+!\Z")
_FIRST_CLAUSE = re.compile(r"(.{1,120}?)(?: ?[,:;!—–]| -) *")

_NOT = r"(?:can ?not|can't|could ?n[o']t|do ?n[o']t|did ?n[o']t|unable to|not able to)(?: \w+ly)?"
_INFORMATION = r"(?:\w+ ){0,3}(?:information|details?|answers?|instructions|mention)"
_REFUSAL_OR_OFFER = re.compile(
    rf"(?:(?:i|we)(?:'m| am| are| was)? {_NOT} (?:know|(?:have|find|provide|give) {_INFORMATION})"
    rf"|(?:i(?:'m| am| was)? {_NOT}|unable to|it(?: is|'s) (?:not |im)possible to) "
    r"(?:answer|find|say|tell|determine|confirm|verify|see)|i(?:'m| am) not (?:sure|certain)"
    rf"|(?:{_SOURCE} do(?:es)? ?n[o']t|none of {_SOURCE})(?: \w+ly)? (?:(?:mention|specify|say|state|address|answer"
    rf"|discuss)s?|(?:provide|contain|include|give|offer|have)s? {_INFORMATION})"
    rf"|(?:the )?{_GIVEN}(?:passages?|contexts?) do(?:es)? ?n[o']t(?: \w+ly)? (?:provide|contain|include|give|cover)"
    rf"|there is (?:no|not enough|insufficient) {_INFORMATION}"
    r"|(?:please )?(?:let (?:me|us) know|(?:feel free|do(?: not|n't) hesitate) to (?:ask|reach out|contact us|let))"
    r"|if you (?:have|need|want|would like) [^,\d]{0,60}, (?:please |just )?"
    r"(?:let (?:me|us) know|feel free|ask|do(?: not|n't) hesitate)"
    r"|thank(?:s| you) for (?:asking|your question) about"
    r"|(?:i|we)(?:'m|'re| am| are)? (?:\w+ )?(?:sorry|apologi[sz]e) (?:to hear about|about|for) (?:the|your|any)"
    r"|(?:let me|i will|i'll|i can|i(?:'d| would) be happy to) (?:help|explain|summari[sz]e|answer|break))\b",
    re.I,
)
"""The opening of a refusal or an offer. What follows in the same clause is only its topic."""
_END_OF_CLAUSE = re.compile(
    r"(?:[;:]|,(?! (?:(?:\w+ ){0,2}\w+, ){0,3}or (?:\w+ ?){1,4}\W*\Z)) | ?[—–] ?| - | \("
    r"| (?=(?:so|but|although|though|because|since|which|yet|and (?:the|it|you|we|they|there|all|every)"
    r"|and (?:\w+ ){1,3}(?:is|are|was|were|has|have|will|can))\b)",
    re.I,
)
"""The end of a clause. The commas of a short list of topics, as in "fees, taxes, or hours", do not end one."""
_CONJUNCTION = re.compile(r"\A(?:although|though|because|since|which|yet) ", re.I)
_QUESTION_OPENERS = AUXILIARIES | QUESTION_WORDS | {"need", "want", "any"}
_PRESUPPOSITION = re.compile(r"\b(?:that|which) (?:you|we) ", re.I)


def factual_part(sentence: str, question: str = "") -> str:
    """Removes the opening of a sentence that has no factual content, which may be all of it.

    Args:
        sentence: one sentence of an answer, as plain text.
        question: what the user asked. A refusal may repeat its numbers.

    >>> factual_part("Thanks for reaching out!"), factual_part("We do not provide refunds.")
    ('', 'We do not provide refunds.')
    >>> factual_part("There is no mention of a warranty, so every item is covered.")
    'Every item is covered.'
    """
    text = rest = " ".join(_ATTRIBUTION.sub("", sentence).split())
    while rest and (length := _opening_length(rest.replace("’", "'"), question)):
        rest = _CONJUNCTION.sub("", rest[length:])
    if not WORD.search(rest):
        return ""
    return rest if rest == text and sentence.startswith(rest[:8]) else rest[0].upper() + rest[1:]


def is_question(text: str) -> bool:
    """Tells whether a text is a real question, unlike "It is free, right?" or "Why not try it free?"."""
    opening = words(text)[:2]
    return text.endswith("?") and opening != ["why", "not"] and not _QUESTION_OPENERS.isdisjoint(opening[:1])


def _opening_length(text: str, question: str) -> int:
    if opening := _GREETING_OR_SIGNATURE.match(text) or _CONNECTIVE.match(text):
        return opening.end()
    if _is_courtesy(text) or (is_question(text) and _is_only_a_topic(text, question)):
        return len(text)
    if frame := _REFUSAL_OR_OFFER.match(text):
        end = _END_OF_CLAUSE.search(text, frame.end())
        topic = text[frame.end() : end.start() if end else None]
        if not _is_only_a_topic(topic, question):
            return 0
        return end.end() if end else len(text)
    clause = _FIRST_CLAUSE.match(text)
    return clause.end() if clause and _is_courtesy(clause[1]) else 0


def _is_courtesy(text: str) -> bool:
    stems = topics(_IDIOM.sub("please", _ADDRESSEE.sub("", text)))
    return stems <= _CONVERSATIONAL and not stems.isdisjoint(_COURTESIES)


def _is_only_a_topic(text: str, question: str) -> bool:
    """Tells whether a text adds no number and takes nothing for granted, as "the credit that you are owed" does."""
    numbers = {word for word in words(re.sub(_SOURCE, "", text, flags=re.I)) if word[0].isdigit()}
    return numbers <= set(words(question)) and not _PRESUPPOSITION.search(text)
