"""Detects a text in a language that a model cannot read."""

import re
from collections.abc import Collection
from functools import lru_cache

from nli_jax.text.transforms.words import FUNCTION_WORDS, WORD, tags

_LAST_LATIN_LETTER = "\u024f"
_LEAST_UNKNOWN_WORDS = 2
_NO_LANGUAGE = "zxx"
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`]{1,300}`|<[^<>]{1,200}>|[!-~]{0,200}[_=/@][!-~]*", re.S | re.A)
"""Code, tags and addresses are in no language."""


def unreadable_language(text: str, readable: Collection[str]) -> str | None:
    """Identifies a text's language, if it is not one of those given.

    Identification is unreliable on a few words, so text in English words, names and numbers always counts as readable.

    Args:
        text: a sentence or a few.
        readable: ISO 639-1 codes, or "any".

    Returns:
        The code of its language, or None if it can be read.

    >>> [unreadable_language(text, ["en"]) for text in ("Le musée ne ferme pas le lundi.", "Ask Zoë Müller.")]
    ['fr', None]
    """
    language = None if "any" in readable else _language(_CODE.sub(" ", text))
    return language if language not in ("en", _NO_LANGUAGE, *readable) else None


@lru_cache(maxsize=1 << 10)
def _language(text: str) -> str:
    words = [word for word in WORD.findall(text) if word.isalpha()]
    other_script = [word for word in words if max(word) > _LAST_LATIN_LETTER]
    if 2 * len("".join(other_script)) > len("".join(words)) > 1:
        return _identified(" ".join(other_script))
    common = [word.lower() for index, word in enumerate(words) if len(word) > 1 and (word.islower() or not index)]
    unknown = [word for word in common if word not in FUNCTION_WORDS and not tags(word)]
    if len(unknown) < _LEAST_UNKNOWN_WORDS or 2 * len(unknown) < len(common):
        return "en"
    return _identified(text)


def _identified(text: str) -> str:
    import py3langid

    return str(py3langid.classify(text)[0])
