"""Constituency trees in Penn Treebank brackets."""

import re
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from nli_jax.errors import InputError

MAX_DEPTH = 1000


class Node(NamedTuple):
    """A constituent over the tokens `start:end`. One without children is a word, labelled with its part of speech."""

    label: str
    start: int
    end: int
    children: tuple[int, ...]


@dataclass(frozen=True)
class Tree:
    """Nodes in one flat tuple, children before parents, so that no depth of nesting needs recursion."""

    leaves: tuple[str, ...]
    nodes: tuple[Node, ...]

    @property
    def tags(self) -> list[str]:
        return [node.label for node in self.nodes if not node.children]


_PIECE = re.compile(r"\(\s*+([^\s()]++)\s++([^()]++)\)|\(\s*([^\s()]*)|(\))|(\S)")


def check_brackets(brackets: object) -> None:
    """Checks that brackets balance. It is quick, since a reader should not build trees that may never be used."""
    if not isinstance(brackets, str) or not 0 < (opened := brackets.count("(")) == brackets.count(")"):
        raise InputError("is not a tree in balanced brackets")
    if opened > MAX_DEPTH and max(accumulate((mark == "(") - (mark == ")") for mark in brackets)) > MAX_DEPTH:
        raise InputError(f"is nested too deeply; the limit is {MAX_DEPTH:,} levels")


def parse_tree(brackets: str) -> Tree | None:
    """Parses brackets, and returns None if they are not exactly one tree.

    >>> tree = parse_tree("(S (NP (NNS Dogs)) (VP (VBP bark)))")
    >>> tree.leaves, tree.tags, tree.nodes[-1]
    (('Dogs', 'bark'), ['NNS', 'VBP'], Node(label='S', start=0, end=2, children=(1, 3)))
    """
    leaves: list[str] = []
    nodes: list[Node] = []
    unclosed: list[tuple[str, list[int]]] = [("", [])]
    for tag, word, label, closing, stray in _PIECE.findall(brackets):
        if word:
            nodes.append(Node(tag, len(leaves), len(leaves) + 1, ()))
            leaves.append(word.rstrip())
        elif closing and len(unclosed) > 1 and unclosed[-1][1]:
            label, children = unclosed.pop()
            nodes.append(Node(label, nodes[children[0]].start, len(leaves), tuple(children)))
        elif closing or stray:
            return None
        else:
            unclosed.append((label, []))
            continue
        unclosed[-1][1].append(len(nodes) - 1)
    if len(unclosed) > 1 or len(unclosed[0][1]) != 1:
        return None
    return Tree(tuple(leaves), tuple(nodes))
