"""Finds where a subtree can be removed from or added to an English sentence, so that it stays grammatical."""

from collections.abc import Iterator
from typing import NamedTuple

from nli_jax.text.sentence import Sentence
from nli_jax.text.tree import Node

AUXILIARIES = frozenset(
    "am is are was were be been being 's 're 'm has have had having 've do does did can will".split()  # noqa: SIM905
)
NOUNS = ("NN", "NNS")
_ADJECTIVES = ("JJ", "ADJP")
_DETERMINERS = ("DT", "CD", "PRP$")
_NOUN_MODIFIERS = ("PP", "VP", "SBAR")
_VERB_MODIFIERS = ("PP", "ADVP", "SBAR")
_NOT_FREE = frozenset("of that than to as other same next few many several most own front".split())  # noqa: SIM905
"""Words that begin a phrase which its neighbours need."""


class Attachment(NamedTuple):
    """The tokens `start:end`, which are none for a gap, in the `role` of modifying the word `head`."""

    role: str
    head: str
    start: int
    end: int


def optional_subtrees(sentence: Sentence) -> Iterator[Attachment]:
    """Yields the subtrees that can be removed: adjectives, modifiers, and last conjuncts."""
    words = [token.lower() for token in sentence.tokens]
    for node, children in _phrases(sentence):
        labels = [child.label for child in children]
        if "CC" in labels:
            # Without its second half, a subject would no longer agree with its verb.
            if labels == [labels[0], "CC", labels[0]] and (node.label != "NP" or node.start > 0):
                yield Attachment("conjunct", "", children[1].start, node.end)
            continue
        for position, child in enumerate(children):
            role, head = _role(node.label, children, position, words)
            if role and words[child.start] not in _NOT_FREE:
                yield Attachment(role, head, child.start, child.end)


def gaps(sentence: Sentence) -> Iterator[Attachment]:
    """Yields the places where a subtree of each role could be inserted."""
    words = [token.lower() for token in sentence.tokens]
    for node, children in _phrases(sentence):
        labels = [child.label for child in children]
        following = words[node.end] if node.end < len(words) else "."
        if node.label == "NP" and labels[-1] in NOUNS and all(len(child.children) == 0 for child in children):
            head = words[node.end - 1]
            first = next(child for child in children if child.label not in _DETERMINERS)
            if head not in _NOT_FREE and words[first.start] not in _NOT_FREE and following != "of":
                if first.label in (*NOUNS, "JJ") and first.start - node.start <= 1:
                    yield Attachment("adjective", head, first.start, first.start)
                yield Attachment("noun modifier", head, node.end, node.end)
        elif node.label == "VP" and labels[0].startswith("VB") and "VP" not in labels:
            yield Attachment("verb modifier", words[node.start], node.end, node.end)


def _phrases(sentence: Sentence) -> Iterator[tuple[Node, list[Node]]]:
    nodes = sentence.tree.nodes if sentence.tree else ()
    return ((node, [nodes[child] for child in node.children]) for node in nodes if node.children)


def _role(parent: str, children: list[Node], position: int, words: list[str]) -> tuple[str, str]:
    """Returns the role and the head of a child that its parent can do without, or else two empty strings."""
    first, child, last = children[0], children[position], children[-1]
    labels = [node.label for node in children]
    if parent == "NP" and child.label in _ADJECTIVES and last.label in NOUNS and "," not in labels:
        return "adjective", words[last.start]
    if parent == "NP" and child.label in _NOUN_MODIFIERS and first.label == "NP":
        return "noun modifier", words[first.end - 1]
    if parent == "VP" and child.label in _VERB_MODIFIERS and first.label.startswith("VB"):
        verb = words[first.start]
        return ("", "") if verb in AUXILIARIES and position == 1 else ("verb modifier", verb)
    if parent == "S" and child.label in _VERB_MODIFIERS and "NP" in labels and "VP" in labels:
        return "clause modifier", ""
    return "", ""
