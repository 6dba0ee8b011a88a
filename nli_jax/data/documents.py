"""The text inside the documents and messages that LangChain, LlamaIndex and deepeval write to their logs.

Each comes in three forms: an object, the dict that it is saved as, and its `repr` in a table's cell. Only the text is
taken, because metadata is not evidence.
"""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_TEXT_FIELDS = ("page_content", "pageContent", "text", "content")
_WRAPPERS = ("node", "text_resource")
"""The fields in which LlamaIndex nests the object that has the text."""
_STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_LIST_OF_STRINGS = re.compile(rf"\s*\[\s*(?:(?:{_STRING.pattern})[\s,]*+)*+\]\s*")
"""Matches a list of strings as Python, NumPy or JSON writes it. NumPy's has no commas."""
_CLASSES = r"Document|NodeWithScore|TextNode|RetrievedContextData|AIMessage(?:Chunk)?"
_REPR = re.compile(rf"\s*\[?\s*(?:{_CLASSES})\(\w+=")
_ENUM_OR_STRING = re.compile(rf"({_STRING.pattern})|<[\w.]+: [^<>]*>")
_DEEPEVAL_SOURCE = re.compile(r"\Adeepeval_source=.*?,deepeval_context=", re.S)
_TABLE_OR_PIPE = re.compile(r"(?m)((?:^|(?<=\|))\|.*\|[ \t]*\n\|[ :|-]+\|[ \t]*(?:\n\|.*?\|[ \t]*(?=$|\|))*)|\|")


def document_text(document: object) -> str | None:
    """Gives the text of a retrieved document, or None if it is something else, such as a JSON record.

    >>> document_text({"node": {"text": "It rains.", "metadata": {"page": 3}}, "score": 0.8})
    'It rains.'
    """
    if isinstance(document, str):
        return _DEEPEVAL_SOURCE.sub("", document)
    document = _unwrapped(document)
    names = (*_TEXT_FIELDS, "context") if _field(document, "source") is not None else _TEXT_FIELDS
    return next((text for name in names if isinstance(text := _field(document, name), str)), None)


def message_text(message: object) -> str | None:
    """Gives the text of a chat model's message, without its reasoning or tool calls, or None if it is no message.

    >>> message_text({"type": "ai", "content": [{"type": "reasoning"}, {"type": "text", "text": "It rains."}]})
    'It rains.'
    """
    if isinstance(message, str):
        parsed = _from_repr(message)
        return message if parsed is None else message_text(parsed)
    message = _unwrapped(message)
    content = _field(message, "content") if _field(message, "response") is None else _field(message, "response")
    if isinstance(content, list):
        texts = (block if isinstance(block, str) else _field(block, "text") for block in content)
        return "".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else None


def listed_documents(cell: str) -> list[Any] | None:
    """Gives the documents of a list that a table holds as text, or None if the cell is not such a list.

    >>> listed_documents("[Document(metadata={}, page_content='It rains.')]")
    [{'metadata': {}, 'page_content': 'It rains.'}]
    """
    if _LIST_OF_STRINGS.fullmatch(cell):
        with suppress(ValueError, SyntaxError):
            strings = _STRING.findall(cell)
            return [json.loads(s) if s[0] == '"' and "\\x" not in s else ast.literal_eval(s) for s in strings]
    if (parsed := _from_repr(cell)) is not None:
        return parsed if isinstance(parsed, list) else [parsed]
    for parse in (json.loads, ast.literal_eval) if re.match(r"\s*\[\s*\{", cell) else ():
        with suppress(ValueError, SyntaxError, RecursionError, TypeError):
            return list(parse(cell.strip()))
    return None


def split_at_pipes(cell: str) -> list[str]:
    """Separates the chunks that deepeval's `save_as` has joined with "|". The pipes of a Markdown table stay.

    >>> split_at_pipes("It rains.|It pours.")
    ['It rains.', 'It pours.']
    """
    cuts = [match.start() for match in _TABLE_OR_PIPE.finditer(cell) if not match[1]]
    return [cell[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(cell)], strict=True)]


def _field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _unwrapped(value: object) -> object:
    """Unwraps an object from LangChain's "kwargs" or "data", and from LlamaIndex's node."""
    if isinstance(value, Mapping) and "lc" in value:
        value = value.get("kwargs", value)
    elif isinstance(value, Mapping) and value.keys() == {"type", "data"}:
        value = value["data"]
    for name in _WRAPPERS:
        value = _field(value, name) or value
    return value


def _from_repr(cell: str) -> Any:
    """Reads each call, such as `Document(page_content="...")`, as a dict of its arguments. Nothing is evaluated."""

    def value_of(node: ast.expr) -> Any:
        if isinstance(node, ast.Call):
            return {keyword.arg: value_of(keyword.value) for keyword in node.keywords}
        if isinstance(node, ast.List):
            return [value_of(item) for item in node.elts]
        with suppress(ValueError, TypeError):
            return ast.literal_eval(node)
        return None

    if not _REPR.match(cell):
        return None
    source = _ENUM_OR_STRING.sub(lambda match: match[1] or "None", cell.strip())
    try:
        return value_of(ast.parse(re.sub(r"\)\n\s*(?=\w+\()", "), ", source), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError):
        raise ValueError("it looks like a list of documents or a message, but is cut short or damaged") from None
