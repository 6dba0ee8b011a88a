"""Fetching by name, from a hub on this machine that cannot list files."""

import hashlib
import http.server
import threading
from types import SimpleNamespace

import huggingface_hub.constants
import numpy as np
import pytest

import nli_jax
from nli_jax import InputError
from tests.pretrained import our_probabilities

COMMIT = "c" * 40
PAIRS = nli_jax.read_pairs("synthetic:test", limit=3)
REFUSALS = {
    "gated": (403, "GatedRepo"),
    "private": (401, "RepoNotFound"),
    "blocked": (403, None),
    "empty": (404, "EntryNotFound"),
}


@pytest.fixture
def hub(tiny_bert, tmp_path, monkeypatch):
    state = SimpleNamespace(asked=[], failing=None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, _, name, _, revision, file = [*self.path.split("/"), *[""] * 4][:6]
            state.asked.append(file)
            status, code = REFUSALS.get(name) or (200 if (tiny_bert / file).is_file() else 404, None)
            status, code = (404, "RevisionNotFound") if revision not in ("main", "v1", COMMIT) else (status, code)
            status = 400 if file == state.failing else status
            body = (tiny_bert / file).read_bytes() if status == 200 else b""
            self.send_response(status)
            headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()} if body else {}
            for key, value in (
                headers | {"Content-Length": len(body)} | ({"X-Error-Code": code} if code else {})
            ).items():
                self.send_header(key, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        template = huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(
            huggingface_hub.constants.ENDPOINT, url
        )
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path),
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield state
        server.shutdown()


def test_a_model_is_fetched_by_file_and_then_works_offline(hub, tiny_bert, monkeypatch):
    expected = our_probabilities(nli_jax.load(tiny_bert), PAIRS)
    np.testing.assert_equal(our_probabilities(nli_jax.load("owner/model@v1"), PAIRS), expected)
    assert "model.safetensors" in hub.asked
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.asked.clear()
    np.testing.assert_equal(our_probabilities(nli_jax.load("owner/model@v1"), PAIRS), expected)
    assert not hub.asked
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        nli_jax.load("owner/another")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("owner/gated", "accept its terms"),
        ("owner/private", "if it is private, log in"),
        ("owner/model@v2", "has no revision v2"),
        ("owner/blocked", r"its mirror did not give it \(HTTP 403\)"),
        ("owner/empty", "has no config.json"),
        ("roberta-large-mnli", "needs its owner too"),
    ],
)
def test_each_refusal_has_its_own_advice(hub, name, advice):
    with pytest.raises(InputError, match=advice):
        nli_jax.load(name)


def test_a_file_that_fails_to_come_is_not_taken_for_absent(hub):
    hub.failing = "tokenizer_config.json"
    with pytest.raises(InputError, match=r"tokenizer_config\.json is needed"):
        nli_jax.load("owner/model")
    assert "model.safetensors" not in hub.asked
