"""Getting one short completion from a chat endpoint, with whichever of our fields its model accepts."""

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
_CAPS = "max_tokens", "max_completion_tokens"
_THOUGHTS = re.compile(r"\A(.*</(think|thinking|thought)>|\s*<(think|thinking|thought)>.*)", re.DOTALL)
_SMALLEST_WINDOW = 256
"""No server cuts a prompt to fewer tokens."""

Fields = dict[str, Any]


class Completions:
    """The user's `request` comes before our `FIELDS`, and is never changed. A value of None leaves a field out."""

    def __init__(self, client: Client, model: str, request: Mapping[str, Any]) -> None:
        if taken := request.keys() & {"model", "messages", "stream"}:
            raise InputError(f"`request` cannot set {min(taken)}")
        replaced = {*request, *(_CAPS if request.keys() & _CAPS else ())}
        replaced |= set() if request.get("logprobs", True) else {"top_logprobs"}
        self._client, self._model = client, model
        self._theirs = {name: value for name, value in request.items() if value is not None}
        self._first: Fields = {name: value for name, value in FIELDS.items() if name not in replaced}
        self._ours, self._lock = self._first, threading.Lock()

    def wanted(self, prompt: str) -> Fields:
        """The request, before the server has refused any of it."""
        return self._body(prompt, self._first)

    def reply(self, prompt: str, ours: Fields | None = None) -> Reply:
        ours = self._ours if ours is None else ours
        try:
            completion = self._client.ask("chat/completions", self._body(prompt, ours))
            reply, ran_out = self._read(completion, ours)
            if not reply.get("rejected") and (count := self._cut_to(prompt, ours, completion)):
                return {"text": f"the server cut the prompt to {count} tokens", "rejected": True, "truncated": True}
        except ServerError as error:
            if error.status not in (400, 403, 413, 422):
                raise
            reply, ran_out = {"text": error.said, "rejected": True}, "output limit was reached" in error.said
            if TOO_LONG.search(error.said) and _cap(ours) == THINKING_TOKENS:  # vLLM wants room for all of them
                return self.reply(prompt, _without(ours, *_CAPS))
            reply["truncated"] = error.status == 413 or bool(TOO_LONG.search(error.said))
            if not (ran_out or reply["truncated"] or isinstance(error, PairError) or FILTERED.search(error.said)):
                if (accepted := _after_refusal(ours, error.said.lower())) is None:
                    raise
                return self._again(prompt, ours, accepted)
        if ran_out and _cap(ours) == ANSWER_TOKENS:
            return self._again(prompt, ours, ours | {name: THINKING_TOKENS for name in _CAPS if name in ours})
        return reply

    def _again(self, prompt: str, tried: Fields, better: Fields) -> Reply:
        """Later requests begin with the better fields, unless another thread has moved on already."""
        with self._lock:
            self._ours = better if self._ours == tried else self._ours
        return self.reply(prompt, better)

    def _body(self, prompt: str, ours: Fields) -> Fields:
        return {"model": self._model, "messages": [{"role": "user", "content": prompt}], **ours, **self._theirs}

    def _read(self, completion: Any, ours: Fields) -> tuple[Reply, bool]:
        """The reply, and whether the model's tokens ran out before it wrote any of its answer."""
        try:
            (choice, *_) = completion["choices"] or [{}]
            message, ending = choice.get("message") or {}, str(choice.get("finish_reason"))
            content = message.get("content") or message.get("refusal") or ""
            whole = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            tokens = [_token(step) for step in (choice.get("logprobs") or {}).get("content") or ()]
            details = (completion.get("usage") or {}).get("completion_tokens_details") or {}
            apart = any(map(message.get, ("reasoning_content", "reasoning"))) or details.get("reasoning_tokens")
        except (LookupError, TypeError, ValueError, AttributeError):
            said = self._client.excerpt(completion)
            raise ServerError(f"{self._client.base} gave no chat completion, but {said}") from None
        text = _THOUGHTS.sub("", whole)
        if FILTERED.search(ending) or ending in ("SAFETY", "RECITATION", "BLOCKLIST", "SPII"):
            return {"text": self._client.excerpt(f"stopped by a filter ({ending})"), "rejected": True}, False
        thought, safe = bool(apart) or text != content, self._client.without_key(text)
        tokens = (_spelling(text.strip(), tokens) if thought else tokens)[:ANSWER_TOKENS]
        reply: Reply = {"text": safe.strip(), "tokens": tokens if safe == text else []}
        sampled = thought or (ours | self._theirs).get("temperature") != 0  # models that think often ignore it
        reply |= {name: value for name, value in (("changes", self._changes(ours)), ("sampled", sampled)) if value}
        return reply, ending == "length" and not text.strip()

    def _changes(self, ours: Fields) -> list[str]:
        first, rivals = self._first, ours.get("top_logprobs")
        changes = {
            "temperature was refused, so answers are sampled": "temperature" in first.keys() - ours,
            "max_tokens was refused, so replies have no cap": _cap(first) and not _cap(ours),
            "max_tokens was refused, and sent as max_completion_tokens": "max_completion_tokens" in ours,
            f"the model thinks, so it has {THINKING_TOKENS:,} tokens": _cap(ours) == THINKING_TOKENS,
            "logprobs were refused": "logprobs" in first.keys() - ours,
            f"top_logprobs was lowered to {rivals}": rivals and rivals != first.get("top_logprobs"),
        }
        return [change for change, happened in changes.items() if happened]

    def _cut_to(self, prompt: str, ours: Fields, completion: Any) -> int | None:
        """Ollama cuts a long prompt without a word, and counts what is left. So a longer one then counts no more."""
        count = _prompt_tokens(completion)
        if count < _SMALLEST_WINDOW:
            return None
        if count < len(prompt.split()):
            return count
        if completion.get("system_fingerprint") != "fp_ollama":
            return None
        longer = self._client.ask("chat/completions", self._body(f"{prompt} . .", ours) | {"max_tokens": 1})
        return count if _prompt_tokens(longer) == count else None


def _after_refusal(ours: Fields, said: str) -> Fields | None:
    """Our fields, with one that the server names made milder or left out."""
    if "logprobs" in said and ours.keys() & {"logprobs", "top_logprobs"}:
        asked = ours.get("top_logprobs", 0)
        fewer = [n for n in map(int, re.findall(r"\b\d{1,2}\b", said)) if 1 < n < asked] or [5] * (asked > 5)
        return ours | {"top_logprobs": max(fewer)} if fewer else _without(ours, "logprobs", "top_logprobs")
    if "max_tokens" in said and "max_tokens" in ours:
        return _without(ours, "max_tokens") | {"max_completion_tokens": ours["max_tokens"]}
    if "max_completion_tokens" in ours and any(name in said for name in _CAPS):
        return _without(ours, *_CAPS)
    return _without(ours, "temperature") if "temperature" in said and "temperature" in ours else None


def _without(fields: Fields, *names: str) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}


def _cap(fields: Fields) -> int | None:
    return fields.get("max_tokens", fields.get("max_completion_tokens"))


def _prompt_tokens(completion: Any) -> int:
    count = (completion.get("usage") or {}).get("prompt_tokens")
    return count if isinstance(count, int) else 0


def _token(step: Any) -> list[Any]:
    """The token that was written, and the log probability of it and of each of its rivals."""
    entries = [step, *(step.get("top_logprobs") or ())]
    logprobs = [[str(entry["token"]), float(entry["logprob"])] for entry in entries if entry["logprob"] is not None]
    rivals = [entry for entry in logprobs[1:] if entry[0] != step["token"]]
    return [str(step["token"]), logprobs[:1] + rivals]


def _spelling(text: str, tokens: list[list[Any]]) -> list[list[Any]]:
    """The last tokens that spell the text. Some servers give those of the model's thoughts before them."""
    start = "".join(token for token, _ in tokens).rfind(text)
    ends = accumulate(len(token) for token, _ in tokens)
    return [token for token, end in zip(tokens, ends, strict=True) if 0 <= start < end]
