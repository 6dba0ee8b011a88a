"""Reads the API key, and keeps it and other secrets out of everything that is shown or stored."""

import json
import os
import re
from typing import Any
from urllib.parse import quote

from nli_jax.errors import InputError

KEY_VARIABLE = "NLI_JAX_API_KEY"
_SECRET = re.compile(
    r'"([\w-]*((api|access|private).?key|secret|password|credential|authorization|headers)[\w-]*'
    r'|key|([\w-]*(access|api|auth|bearer|hf|session).?)?token)":|"(Bearer |sk-)',
    re.IGNORECASE,
)


def read_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(f"{KEY_VARIABLE} must hold the key alone: no spaces, line breaks or letters beyond ASCII")
    return key


def without_key(text: str, key: str) -> str:
    """Removes the key from a server's text, since some servers repeat it."""
    if not key:
        return text
    forms = {key, json.dumps(key)[1:-1], key.replace("/", r"\/"), quote(key, safe=""), quote(key)}
    pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    return re.sub(rf"(?<![^\W_])(?:{pattern})(?![^\W_])" if _is_placeholder(key) else pattern, "[key]", text)


def refuse_secrets(**settings: Any) -> None:
    """Refuses a setting that holds the key or a field named like a secret, because results store settings."""
    key = read_key()
    for name, value in settings.items():
        text = json.dumps(value, default=str)
        holds_key = not _is_placeholder(key) and without_key(text, key) != text
        if holds_key or (isinstance(value, dict) and _SECRET.search(text)):
            raise InputError(f"results store `{name}`, so it may hold no key or other secret; set {KEY_VARIABLE}")


def _is_placeholder(key: str) -> bool:
    """Tells whether a key is a dummy such as "x", which servers that need no key are often given."""
    return len(key) < 8
