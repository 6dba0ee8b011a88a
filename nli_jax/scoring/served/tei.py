"""The `/predict` route of Text Embeddings Inference, which serves a classifier."""

from collections.abc import Iterator, Sequence
from typing import Any

from nli_jax.data.predictions import SUM_TOLERANCE
from nli_jax.errors import InputError
from nli_jax.scoring.served.client import Server, ServerError
from nli_jax.scoring.served.scorer import Reply
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import model_labels

_IDENTITY = ("model_id", "model_sha", "model_dtype", "model_type", "max_input_length", "version")
_TOO_LONG = (413, 422)


class Tei:
    """`/info` names the labels, and the most pairs that a request may hold."""

    advice = "each pair needs a score for every label that /info lists, and they must sum to 1"

    def __init__(self, server: Server, model: str | None, labels: Sequence[str] | None) -> None:
        self._server, info = server, server.ask("info")
        try:
            ((kind, details),) = info["model_type"].items()
            if kind != "classifier":
                raise InputError(f"{server.base} serves no NLI classifier: its type of model is {server.excerpt(kind)}")
            self._names = [details["id2label"][str(number)] for number in range(len(details["id2label"]))]
            self.batch = max(int(info["max_client_batch_size"]), 1)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError):
            raise ServerError(f"{server.base}/info is not TEI's, so check --api: {server.excerpt(info)}") from None
        if model not in (None, info.get("model_id")):
            raise InputError(f"{server.base} serves only {server.excerpt(info.get('model_id'))}, not {model}")
        self._identity = {field: info.get(field) for field in _IDENTITY}
        self.labels = self._labels(labels)

    def question(self, pair: TextPair) -> object:
        return {"api": "tei", "model": self._identity, "inputs": pair}

    def replies(self, pairs: Sequence[TextPair]) -> Iterator[dict[TextPair, Reply]]:
        """The server does not say when it truncates. So it is allowed to only for a pair that it refuses whole."""
        try:
            yield self._predict(pairs, truncate=False)
        except ServerError as error:
            if error.status not in _TOO_LONG:
                raise
            if len(pairs) == 1:
                yield self._predict(pairs, truncate=True)
            else:
                for pair in pairs:
                    yield from self.replies([pair])

    def parse(self, reply: Reply) -> Sequence[float] | None:
        return reply.get("scores")

    def _predict(self, pairs: Sequence[TextPair], truncate: bool) -> dict[TextPair, Reply]:
        """Even one pair goes in a batch, as only then are its two strings, and the reply's shape, beyond doubt."""
        results = self._server.ask("predict", {"inputs": list(pairs), "truncate": truncate, "raw_scores": False})
        if not isinstance(results, list) or len(results) != len(pairs):
            said = self._server.excerpt(results)
            raise ServerError(f"{self._server.base}/predict gave no list of {len(pairs)} results, but {said}")
        return {
            pair: self._reply(result) | {"truncated": truncate} for pair, result in zip(pairs, results, strict=True)
        }

    def _reply(self, result: Any) -> Reply:
        """Results come sorted by score, and are kept in the order of the model's outputs."""
        try:
            by_name = {entry["label"]: float(entry["score"]) for entry in result}
            scores = [by_name[name] for name in self._names]
        except (LookupError, TypeError, ValueError):
            scores = []
        if scores and min(scores) >= 0 and abs(sum(scores) - 1) <= SUM_TOLERANCE:
            return {"scores": scores}
        return {"text": self._server.excerpt(result)}

    def _labels(self, given: Sequence[str] | None) -> tuple[str, ...]:
        base, names = self._server.base, self._server.excerpt(self._names)
        if given and len(given) != len(self._names):
            raise InputError(f"{base} has {len(self._names)} outputs, and --model-labels names {len(given)}")
        if given:
            return model_labels(given, "--model-labels")
        try:
            return model_labels(self._names, base)
        except InputError:
            raise InputError(
                f"{base} calls its outputs {names}; say what they mean, in that order, with --model-labels "
                "(`labels=` in Python), from entailment, neutral, contradiction, not_entailment"
            ) from None
