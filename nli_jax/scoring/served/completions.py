"""Gets a short completion from a chat endpoint, and adapts the request to the fields that its model accepts."""

import re
import threading
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from nli_jax.errors import InputError
from nli_jax.scoring.served.client import Client
from nli_jax.scoring.served.faults import FILTERED, TOO_LONG, PairError, ServerError
from nli_jax.scoring.served.scorer import Reply

ANSWER_TOKENS, THINKING_TOKENS = 16, 4096
FIELDS = {"temperature": 0, "max_tokens": ANSWER_TOKENS, "logprobs": True, "top_logprobs": 20}
_TOKEN_LIMIT_FIELDS = "max_tokens", "max_completion_tokens"
_THOUGHTS = re.compile(r"\A(.*</(think|thinking|thought)>|\s*<(think|thinking|thought)>.*)", re.DOTALL)
_SMALLEST_WINDOW = 256
"""No server cuts a prompt to fewer tokens."""

Fields = dict[str, Any]


class Completions:
    """Requests completions. The user's `request` overrides `FIELDS`, and is never adapted. None omits a field."""

    def __init__(self, client: Client, model: str, request: Mapping[str, Any]) -> None:
        if taken := request.keys() & {"model", "messages", "stream"}:
            raise InputError(f"`request` cannot set {min(taken)}")
        replaced = {*request, *(_TOKEN_LIMIT_FIELDS if request.keys() & _TOKEN_LIMIT_FIELDS else ())}
        replaced |= set() if request.get("logprobs", True) else {"top_logprobs"}
        self._client, self._model = client, model
        self._user_fields = {name: value for name, value in request.items() if value is not None}
        self._initial_fields: Fields = {name: value for name, value in FIELDS.items() if name not in replaced}
        self._current_fields, self._lock = self._initial_fields, threading.Lock()

    def wanted(self, prompt: str) -> Fields:
        """Returns the request for a prompt as it is before the server has refused any field."""
        return self._body(prompt, self._initial_fields)

    def reply(self, prompt: str, fields: Fields | None = None) -> Reply:
        """Requests a completion. If the server refuses one of the default fields, it tries again without it."""
        fields = self._current_fields if fields is None else fields
        try:
            completion = self._client.ask("chat/completions", self._body(prompt, fields))
            reply, ran_out = self._read(completion, fields)
            if not reply.get("rejected") and (count := self._truncated_length(prompt, fields, completion)):
                return {"text": f"the server cut the prompt to {count} tokens", "rejected": True, "truncated": True}
        except ServerError as error:
            if error.status not in (400, 403, 413, 422):
                raise
            reply, ran_out = {"text": error.body, "rejected": True}, "output limit was reached" in error.body
            if (
                TOO_LONG.search(error.body) and _token_limit(fields) == THINKING_TOKENS
            ):  # vLLM wants room for all of them
                return self.reply(prompt, _without(fields, *_TOKEN_LIMIT_FIELDS))
            reply["truncated"] = error.status == 413 or bool(TOO_LONG.search(error.body))
            if not (ran_out or reply["truncated"] or isinstance(error, PairError) or FILTERED.search(error.body)):
                if (accepted := _after_refusal(fields, error.body.lower())) is None:
                    raise
                return self._retry_with(prompt, fields, accepted)
        if ran_out and _token_limit(fields) == ANSWER_TOKENS:
            return self._retry_with(
                prompt, fields, fields | {name: THINKING_TOKENS for name in _TOKEN_LIMIT_FIELDS if name in fields}
            )
        return reply

    def _retry_with(self, prompt: str, tried: Fields, better: Fields) -> Reply:
        """Retries with better fields, and makes them the default unless another thread has already changed it."""
        with self._lock:
            self._current_fields = better if self._current_fields == tried else self._current_fields
        return self.reply(prompt, better)

    def _body(self, prompt: str, fields: Fields) -> Fields:
        return {"model": self._model, "messages": [{"role": "user", "content": prompt}], **fields, **self._user_fields}

    def _read(self, completion: Any, fields: Fields) -> tuple[Reply, bool]:
        """Returns the reply, and whether the model ran out of tokens before it wrote any of its answer."""
        try:
            (choice, *_) = completion["choices"] or [{}]
            message, ending = choice.get("message") or {}, str(choice.get("finish_reason"))
            content = message.get("content") or message.get("refusal") or ""
            whole = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            tokens = [_token(step) for step in (choice.get("logprobs") or {}).get("content") or ()]
            details = (completion.get("usage") or {}).get("completion_tokens_details") or {}
            reasoned_separately = any(map(message.get, ("reasoning_content", "reasoning"))) or details.get(
                "reasoning_tokens"
            )
        except (LookupError, TypeError, ValueError, AttributeError):
            excerpt = self._client.excerpt(completion)
            raise ServerError(f"{self._client.base} gave no chat completion, but {excerpt}") from None
        text = _THOUGHTS.sub("", whole)
        if FILTERED.search(ending) or ending in ("SAFETY", "RECITATION", "BLOCKLIST", "SPII"):
            return {"text": self._client.excerpt(f"stopped by a filter ({ending})"), "rejected": True}, False
        thought, safe = bool(reasoned_separately) or text != content, self._client.without_key(text)
        tokens = (_spelling(text.strip(), tokens) if thought else tokens)[:ANSWER_TOKENS]
        reply: Reply = {"text": safe.strip(), "tokens": tokens if safe == text else []}
        sampled = thought or (fields | self._user_fields).get("temperature") != 0  # models that think often ignore it
        reply |= {name: value for name, value in (("changes", self._changes(fields)), ("sampled", sampled)) if value}
        return reply, ending == "length" and not text.strip()

    def _changes(self, fields: Fields) -> list[str]:
        first, alternatives = self._initial_fields, fields.get("top_logprobs")
        changes = {
            "temperature was refused, so answers are sampled": "temperature" in first.keys() - fields,
            "max_tokens was refused, so replies have no cap": _token_limit(first) and not _token_limit(fields),
            "max_tokens was refused, and sent as max_completion_tokens": "max_completion_tokens" in fields,
            f"the model thinks, so it has {THINKING_TOKENS:,} tokens": _token_limit(fields) == THINKING_TOKENS,
            "logprobs were refused": "logprobs" in first.keys() - fields,
            f"top_logprobs was lowered to {alternatives}": alternatives and alternatives != first.get("top_logprobs"),
        }
        return [change for change, happened in changes.items() if happened]

    def _truncated_length(self, prompt: str, fields: Fields, completion: Any) -> int | None:
        """Returns the number of tokens that the server silently cut the prompt to, or None if it did not.

        Ollama reports only the tokens that it kept. So if a longer prompt has the same count, the prompt was cut.
        """
        count = _prompt_tokens(completion)
        if count < _SMALLEST_WINDOW:
            return None
        if count < len(prompt.split()):
            return count
        if completion.get("system_fingerprint") != "fp_ollama":
            return None
        longer = self._client.ask("chat/completions", self._body(f"{prompt} . .", fields) | {"max_tokens": 1})
        return count if _prompt_tokens(longer) == count else None


def _after_refusal(fields: Fields, error: str) -> Fields | None:
    """Weakens or removes the field that a server's error names. Returns None if it names none of them."""
    if "logprobs" in error and fields.keys() & {"logprobs", "top_logprobs"}:
        requested = fields.get("top_logprobs", 0)
        limits = [number for number in map(int, re.findall(r"\b\d{1,2}\b", error)) if 1 < number < requested]
        if limits or requested > 5:
            return fields | {"top_logprobs": max(limits, default=5)}
        return _without(fields, "logprobs", "top_logprobs")
    if "max_tokens" in error and "max_tokens" in fields:
        return _without(fields, "max_tokens") | {"max_completion_tokens": fields["max_tokens"]}
    if "max_completion_tokens" in fields and any(name in error for name in _TOKEN_LIMIT_FIELDS):
        return _without(fields, *_TOKEN_LIMIT_FIELDS)
    return _without(fields, "temperature") if "temperature" in error and "temperature" in fields else None


def _without(fields: Fields, *names: str) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}


def _token_limit(fields: Fields) -> int | None:
    return fields.get("max_tokens", fields.get("max_completion_tokens"))


def _prompt_tokens(completion: Any) -> int:
    count = (completion.get("usage") or {}).get("prompt_tokens")
    return count if isinstance(count, int) else 0


def _token(step: Any) -> list[Any]:
    """Returns a generated token, with the log-probabilities of that token and of its alternatives."""
    entries = [step, *(step.get("top_logprobs") or ())]
    logprobs = [[str(entry["token"]), float(entry["logprob"])] for entry in entries if entry["logprob"] is not None]
    alternatives = [entry for entry in logprobs[1:] if entry[0] != step["token"]]
    return [str(step["token"]), logprobs[:1] + alternatives]


def _spelling(text: str, tokens: list[list[Any]]) -> list[list[Any]]:
    """Returns the last tokens that spell the text. Some servers put the tokens of the model's reasoning first."""
    start = "".join(token for token, _ in tokens).rfind(text)
    ends = accumulate(len(token) for token, _ in tokens)
    return [token for token, end in zip(tokens, ends, strict=True) if 0 <= start < end]
