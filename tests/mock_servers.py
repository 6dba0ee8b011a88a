"""Servers on loopback that speak as Text Embeddings Inference and OpenAI's chat API do."""

import json
import math
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nli_jax.text.labels import LABELS
from tests.support import arbitrary


class MockServer(ThreadingHTTPServer):
    """`respond(path, body)` gives a status, a body and perhaps headers. Those in `script` go before it, to POSTs."""

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.script, self.posts, self.keys = respond, [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up in the tests of time-outs."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(*self.server.respond(self.path, None))

    def do_POST(self):
        if self.headers["Content-Type"] != "application/json":
            return self.send(415, b"Expected request with `Content-Type: application/json`")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append(body)
        reply = self.server.script.pop(0) if self.server.script else self.server.respond(self.path, body)
        if reply:  # otherwise the connection drops
            self.send(*reply)

    def send(self, status, body, headers=None):
        self.server.keys.append(self.headers["Authorization"] or self.headers["api-key"])
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in body() if callable(body) else [body if isinstance(body, bytes) else json.dumps(body).encode()]:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass


def tei(names=("CONTRADICTION", "ENTAILMENT", "NEUTRAL"), taken=0, **changes):
    """A word is a token. As with --auto-truncate, it truncates without a word unless told not to.

    Each pair needs a permit, and other clients hold `taken` of them.
    """
    info = {
        "model_id": "some/model",
        "model_sha": None,
        "model_dtype": "float32",
        "model_type": {"classifier": {"id2label": {str(n): names[n] for n in reversed(range(len(names)))}}},
        "max_input_length": 20,
        "max_client_batch_size": 3,
        "version": "1.8.0",
    } | changes

    def predict(texts):
        entailment, neutral, contradiction = arbitrary(*(" ".join(text.split()[:15]) for text in texts))
        scores = zip(names, (contradiction, entailment, neutral), strict=True)
        return sorted(({"label": name, "score": score} for name, score in scores), key=lambda entry: -entry["score"])

    def invalid(message):
        return 413, {"error": message, "error_type": "Validation"}

    def respond(path, body):
        if path != "/predict":
            return (200, info) if path == "/info" else (404, b"")
        is_batch = isinstance(body["inputs"][0], list)
        batch = body["inputs"] if is_batch else [body["inputs"]]
        if len(batch) > info["max_client_batch_size"]:
            return invalid(f"batch size {len(batch)} > maximum allowed batch size {info['max_client_batch_size']}")
        if len(batch) > info.get("max_concurrent_requests", 512) - taken:
            return 429, {"error": "Model is overloaded", "error_type": "Overloaded"}
        longest = max(len(" ".join(texts).split()) for texts in batch)
        if longest > info["max_input_length"] and not body.get("truncate", True):
            return invalid(f"`inputs` must have less than {info['max_input_length']} tokens. Given: {longest}")
        return 200, list(map(predict, batch)) if is_batch else predict(batch[0])

    return respond


def completion(text, *steps):
    """Each step maps the likeliest tokens to their probabilities, the written one first."""
    entries = [[{"token": t, "logprob": math.log(p), "bytes": list(t.encode())} for t, p in s.items()] for s in steps]
    logprobs = {"content": [step[0] | {"top_logprobs": step} for step in entries]} if steps else None
    message = {"role": "assistant", "content": text, "refusal": None}
    return 200, {"choices": [{"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "stop"}]}


def sentences_in(body):
    prompt = body["messages"][-1]["content"]
    return tuple(json.loads(text) for text in re.findall(r"^(?:Premise|Hypothesis): (.*)$", prompt, re.MULTILINE))


def verdict(body):
    """The answer of `arbitrary`, with a fifth of the first token's probability on no answer."""
    ranked = sorted(zip(arbitrary(*sentences_in(body)), LABELS, strict=True), reverse=True)
    label, first = ranked[0][1], {name[:3]: 0.8 * probability for probability, name in ranked} | {"The": 0.2}
    return completion(label, first, {label[3:]: 1}) if body.get("logprobs") else completion(label)


def chat(answer=verdict, models=("small",)):
    def respond(path, body):
        if path == "/v1/models":
            return 200, {"object": "list", "data": [{"id": name, "object": "model"} for name in models]}
        if path == "/v1/chat/completions" and body["model"] in models:
            return answer(body)
        return 404, {"error": {"message": "The model does not exist", "code": "model_not_found"}}

    return respond
