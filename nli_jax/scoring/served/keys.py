"""The API key: where it comes from, and keeping it and its like out of all that is shown or stored."""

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
    """For whatever a server says: some repeat the key."""
    if not key:
        return text
    forms = {key, json.dumps(key)[1:-1], key.replace("/", r"\/"), quote(key, safe=""), quote(key)}
    pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    return re.sub(rf"(?<![^\W_])(?:{pattern})(?![^\W_])" if _is_placeholder(key) else pattern, "[key]", text)


def refuse_secrets(**settings: Any) -> None:
    """Results store these settings. So none may hold the key, or a field that is named like one."""
    key = read_key()
    for name, value in settings.items():
        text = json.dumps(value, default=str)
        holds_key = not _is_placeholder(key) and without_key(text, key) != text
        if holds_key or (isinstance(value, dict) and _SECRET.search(text)):
            raise InputError(f"results store `{name}`, so it may hold no key or other secret; set {KEY_VARIABLE}")


def _is_placeholder(key: str) -> bool:
    """Such as "x", which servers without keys are often given."""
    return len(key) < 8
