"""The `/predict` route of Hugging Face's Text Embeddings Inference (TEI), which serves a classifier."""

from collections.abc import Iterator, Sequence
from typing import Any

from nli_jax.data.predictions import SUM_TOLERANCE
from nli_jax.errors import InputError
from nli_jax.scoring.served.client import Client
from nli_jax.scoring.served.faults import ServerError
from nli_jax.scoring.served.scorer import Reply
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import model_labels

_IDENTITY = ("model_id", "model_sha", "model_dtype", "model_type", "max_input_length", "version")
_TOO_LONG = (413, 422)


class TeiApi:
    """The `Api` of TEI. Its `/info` route names the labels, and the most pairs that one request may hold."""

    advice = "each pair needs a score for every label that /info lists, and they must sum to 1"

    def __init__(self, client: Client, model: str | None, labels: Sequence[str] | None) -> None:
        self._client, info = client, client.ask("info")
        try:
            ((kind, details),) = info["model_type"].items()
            if kind != "classifier":
                raise InputError(f"{client.base} serves no NLI classifier: its type of model is {client.excerpt(kind)}")
            self._names = [details["id2label"][str(number)] for number in range(len(details["id2label"]))]
            permits = int(info.get("max_concurrent_requests") or 512)  # since version 1.9, each pair takes one
            self.batch = max(min(int(info["max_client_batch_size"]), permits // client.concurrency), 1)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError):
            raise ServerError(f"{client.base}/info is not TEI's, so check `api`: {client.excerpt(info)}") from None
        if model not in (None, info.get("model_id")):
            raise InputError(f"{client.base} serves only {client.excerpt(info.get('model_id'))}, not {model}")
        self._identity = {field: info.get(field) for field in _IDENTITY}
        self.labels = self._labels(labels)

    def question(self, pair: TextPair) -> object:
        return {"api": "tei", "model": self._identity, "inputs": pair}

    def replies(self, pairs: Sequence[TextPair]) -> Iterator[dict[TextPair, Reply]]:
        """Sends pairs with truncation off, as TEI does not report it, and halves a batch that is refused."""
        try:
            yield self._predict(pairs, truncate=False)
        except ServerError as error:
            if len(pairs) > 1 and (error.status in _TOO_LONG or "overloaded" in error.body):
                yield from self.replies(pairs[: len(pairs) // 2])
                yield from self.replies(pairs[len(pairs) // 2 :])
            elif error.status in _TOO_LONG:
                yield self._truncated(pairs[0])
            else:
                raise

    def parse(self, reply: Reply) -> Sequence[float] | None:
        return reply.get("scores")

    def changes(self, reply: Reply) -> list[str]:
        return []

    def _truncated(self, pair: TextPair) -> dict[TextPair, Reply]:
        try:
            return self._predict([pair], truncate=True)
        except ServerError as error:
            if error.status not in _TOO_LONG:
                raise
            return {pair: {"text": error.body, "rejected": True}}

    def _predict(self, pairs: Sequence[TextPair], truncate: bool) -> dict[TextPair, Reply]:
        """Sends one request. Even a single pair goes as a batch, since TEI could otherwise take it for two texts."""
        body = {"inputs": list(pairs), "truncate": truncate, "raw_scores": False}
        results = self._client.ask("predict", body, divisible=len(pairs) > 1)
        if not isinstance(results, list) or len(results) != len(pairs):
            excerpt = self._client.excerpt(results)
            raise ServerError(f"{self._client.base}/predict gave no list of {len(pairs)} results, but {excerpt}")
        return {
            pair: self._reply(result) | {"truncated": truncate} for pair, result in zip(pairs, results, strict=True)
        }

    def _reply(self, result: Any) -> Reply:
        """Reorders a result, which TEI sorts by score, into the order of the model's outputs."""
        try:
            by_name = {entry["label"]: float(entry["score"]) for entry in result}
            scores = [by_name[name] for name in self._names]
        except (LookupError, TypeError, ValueError):
            scores = []
        if scores and min(scores) >= 0 and abs(sum(scores) - 1) <= SUM_TOLERANCE:
            return {"scores": scores}
        return {"text": self._client.excerpt(result)}

    def _labels(self, users_labels: Sequence[str] | None) -> tuple[str, ...]:
        base, names = self._client.base, self._client.excerpt(self._names)
        if users_labels and len(users_labels) != len(self._names):
            raise InputError(f"{base} has {len(self._names)} outputs, and `labels` names {len(users_labels)}")
        if users_labels:
            return model_labels(users_labels, "`labels`")
        try:
            return model_labels(self._names, base)
        except InputError:
            raise InputError(
                f"{base} calls its outputs {names}; say what they mean, in that order, with `labels`, "
                "from entailment, neutral, contradiction, not_entailment, or those that the rules declare"
            ) from None
