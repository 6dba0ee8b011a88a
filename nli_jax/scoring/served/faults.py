"""Classifies the errors of OpenAI, Azure, Gemini, OpenRouter, vLLM, llama.cpp and TEI."""

import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from nli_jax.errors import NliJaxError

TOO_LONG = re.compile(
    r"context.(length|size|window|limit)|too.long|maximum (model|prompt|input) length|max_model_len|"
    r"(input|prompt) token count|too many (input )?tokens|reduce the length",
    re.IGNORECASE,
)
FILTERED = re.compile(r"content.(filter|management|policy)|invalid.prompt|flagged|prohibited.content", re.IGNORECASE)


class ServerError(NliJaxError):
    """The server could not be reached, or it refused a request with this `status` and the text `body`."""

    def __init__(self, message: str, status: int | None = None, body: str = "") -> None:
        super().__init__(message)
        self.status, self.body = status, body


class TransientError(ServerError):
    """An error that a retry may not meet. `attempts` limits the retries if the server may charge for them."""

    def __init__(self, message: str, attempts: int | None = None, status: int | None = None) -> None:
        super().__init__(message, status)
        self.attempts = attempts


class PairError(ServerError):
    """The server keeps failing at this request, while it answers another."""


def is_transient(status: int, body: str) -> bool:
    """Tells whether an error with this status and text is worth a retry.

    >>> is_transient(520, ""), is_transient(429, "slow down"), is_transient(429, '{"code": "insufficient_quota"}')
    (True, True, False)
    """
    return (status in (408, 429) or (status >= 500 and status not in (501, 505))) and "insufficient_quota" not in body


def error_within(body: Any) -> tuple[int | None, Any] | None:
    """Returns the status and the error inside a 200 reply, if any. A gateway sends 200 before its model fails."""
    if not isinstance(body, dict):
        return None if isinstance(body, list) else (None, body)
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    error = body.get("error") or choice.get("error") or (choice.get("finish_reason") == "error" and choice)
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return (int(code) if re.fullmatch(r"[45]\d\d", code) else None, error) if error else None


def retry_after(header: str) -> float:
    """Returns the seconds that a Retry-After header asks for, whether it gives a number or a date.

    >>> retry_after("7"), retry_after("Wed, 21 Oct 2015 07:28:00 GMT"), retry_after("soon")
    (7.0, 0.0, 0.0)
    """
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    date = parsedate_tz(header)
    return max(mktime_tz(date) - time.time(), 0.0) if date else 0.0
