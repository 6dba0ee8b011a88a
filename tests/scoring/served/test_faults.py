"""Limits, outages and refusals, in the forms that the services document."""

import json
import threading
import time
from email.utils import formatdate

import numpy as np
import pytest

import nli_jax
from nli_jax.errors import NliJaxError
from tests.mock_servers import chat, completion, sentences_in, tei, verdict
from tests.scoring.served.conftest import EXPECTED, KEY, PAIRS, in_order, judge_at


def error(status, message, **more):
    return status, {"error": {"message": message, **more}}


def ending(reason, **more):
    return 200, {"choices": [{"index": 0, "finish_reason": reason, **more}]}


@pytest.mark.parametrize(("per_minute", "burst", "concurrency"), [(20, 1, 1), (120, 20, 1), (20, 1, None)])
def test_requests_slow_down_to_a_token_bucket(serve, clock, per_minute, burst, concurrency):
    lock, bucket = threading.Lock(), {"tokens": burst, "at": 0.0}

    def limited(body):
        with lock:
            now = clock.now
            tokens = min(bucket["tokens"] + (now - bucket["at"]) * per_minute / 60, burst)
            bucket.update(tokens=tokens - (tokens >= 1), at=now)
        return verdict(body) if tokens >= 1 else error(429, "Rate limit reached", code="rate_limit_exceeded")

    server, pairs = serve(chat(limited)), [(str(n), "B") for n in range(60)]
    assert judge_at(server, concurrency=concurrency)(pairs).any(axis=1).all()
    if concurrency:  # the waits of several threads overlap, which this clock does not show
        assert len(server.posts) < 1.35 * len(pairs) and clock.now < 1.5 * len(pairs) * 60 / per_minute


def test_an_outage_of_minutes_is_outlasted_and_a_longer_one_is_not(serve, clock):
    back_at = [280]
    server = serve(chat(lambda body: verdict(body) if clock.now > back_at[0] else (520, b"<html>")))
    np.testing.assert_allclose(judge_at(server, concurrency=1)(PAIRS), EXPECTED)
    began, back_at[0] = clock.now, np.inf
    with pytest.raises(NliJaxError, match="answered 520"):
        judge_at(server, concurrency=1)(PAIRS)
    assert 300 < clock.now - began < 340


def test_a_wait_that_the_server_asks_for_is_kept(serve, clock):
    server = serve(chat())
    server.script = [(429, {}, {"Retry-After": "40"})]
    judge_at(server)(PAIRS[:1])
    assert clock.now == pytest.approx(40)
    server.script = [(503, {}, {"Retry-After": formatdate(time.time() + 500, usegmt=True)})]
    judge_at(server)(PAIRS[:1])
    assert 400 < clock.now <= 540


@pytest.mark.parametrize(
    "fault",
    [
        None,
        (524, b""),
        (200, b"\n\n"),
        (200, {"error": {"code": 502, "message": "Provider returned error"}}),
        (200, {"error": {"code": 429, "message": "Rate limited upstream"}}),
        (200, {"error": {"type": "server_error", "message": "Try again"}}),
        ending("error", message={"content": "neutral"}, error={"code": 502, "message": "Provider disconnected"}),
        ending("error", message={"content": "neutral"}),
    ],
)
def test_a_passing_fault_is_tried_again_whatever_its_status(serve, fault):
    server = serve(chat(lambda body: fault if 1 < len(server.posts) < 7 else verdict(body)))
    if fault is None:  # the connection drops
        server.respond = lambda path, body: chat()(path, body) if not body or len(server.posts) > 5 else None
    np.testing.assert_allclose(judge_at(server, concurrency=1)(PAIRS), EXPECTED)
    assert len(server.posts) == len(PAIRS) + 5


@pytest.mark.parametrize(
    "refusal",
    [
        ending("content_filter: PROHIBITED_CONTENT"),
        ending("content_filter", message={"content": "neutral"}),
        error(400, "Invalid prompt: it was flagged as potentially violating our usage policy", code="invalid_prompt"),
        error(400, "The response was filtered by Azure OpenAI's content management policy", code="content_filter"),
        error(403, 'This model requires moderation. Your input was flagged for "violence"', code=403),
        (400, [error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8).")[1]]),
        (400, {"message": "The decoder prompt (length 9) is longer than the maximum model length of 8."}),
        error(400, "request (1640 tokens) exceeds the available context size (1024 tokens), try increasing it"),
        (200, {"error": {"code": 400, "message": "This endpoint's maximum context length is 8 tokens."}}),
        (200, {"error": "prompt is too long"}),
        (413, b""),
        completion(""),
        (200, {"choices": []}),
    ],
)
def test_a_refused_or_empty_reply_is_one_unanswered_pair_and_is_not_kept(serve, tmp_path, refusal):
    server = serve(chat(lambda body: refusal if sentences_in(body) == PAIRS[0] else verdict(body)))
    np.testing.assert_allclose(judge_at(server, cache=tmp_path)(PAIRS[:2]), [[0] * 3, EXPECTED[1]])
    server.respond = chat()
    np.testing.assert_allclose(judge_at(server, cache=tmp_path)(PAIRS[:2]), EXPECTED[:2])
    assert len(server.posts) == 3


@pytest.mark.parametrize("crash", [error(500, "An internal error has occurred"), ending("error")])
def test_a_pair_that_always_crashes_a_working_server_is_unanswered(serve, crash):
    server = serve(chat(lambda body: crash if sentences_in(body) == PAIRS[1] else verdict(body)))
    np.testing.assert_allclose(judge_at(server, concurrency=1)(PAIRS[:3]), EXPECTED[:3] * [[1], [0], [1]])
    server.respond = chat(lambda _: crash)
    server.script = [verdict(server.posts[0])]
    with pytest.raises(NliJaxError, match="attempts"):
        judge_at(server, concurrency=1)(PAIRS[:2])


def test_a_first_pair_that_is_refused_stops_nothing(serve):
    server = serve(chat())
    server.script, model = [ending("content_filter")], judge_at(server)
    assert [model([pair]).any() for pair in PAIRS[:2]] == [False, True]


@pytest.mark.parametrize(
    ("reply", "attempts", "message"),
    [
        (error(429, f"You exceeded your current quota, {KEY}", code="insufficient_quota"), 1, "exceeded your"),
        ((429, {}, {"Retry-After": "7200"}), 1, "a wait of 120 minutes"),
        ((401, {"error": f"Incorrect key: {KEY[:8]}***{KEY[-4:]}"}), 1, "refuses the key in NLI_JAX_API_KEY$"),
        ((400, b"." * 290 + KEY.encode()), 1, r"400: \.+\[key\]$"),
        ((403, json.dumps({"error": KEY}).replace("/", r"\/").encode()), 1, r"403.*\[key\]"),
        ((200, {"error": {"code": 402, "message": "Insufficient credits"}}), 1, "402.*Insufficient credits"),
        ((200, {"error": f"Unexpected endpoint {KEY}"}), 3, r"Unexpected endpoint \[key\]"),
        ((200, {"said": KEY}), 1, r"no chat completion.*\[key\]"),
        ((307, b"", {"Location": "http://me:sk-made@localhost/v1?sk-made"}), 1, "to http://localhost/v1;"),
    ],
)
def test_a_lasting_fault_is_named_without_the_key(serve, reply, attempts, message):
    server = serve(chat(lambda _: reply))
    with pytest.raises(NliJaxError, match=message) as caught:
        judge_at(server, concurrency=1)(PAIRS)
    assert len(server.posts) == attempts and KEY[:7] not in str(caught.value)


@pytest.mark.parametrize(("taken", "sizes"), [(0, [4, 3]), (3, [4, 2, 1, 1, 2, 1, 1, 3, 1, 2, 1, 1])])
def test_a_batch_shrinks_to_the_permits_that_tei_has_free(serve, taken, sizes):
    server = serve(tei(taken=taken, max_client_batch_size=32, max_concurrent_requests=4))
    np.testing.assert_allclose(in_order(nli_jax.load(server.url, api="tei", concurrency=1)), EXPECTED)
    assert [len(post["inputs"]) for post in server.posts] == sizes


@pytest.mark.parametrize(("key", "sent"), [(KEY, KEY), ("eyJ0eXAi.token", "Bearer eyJ0eXAi.token")])
@pytest.mark.parametrize("route", ["", "/chat/completions"])
def test_azure_gets_its_version_and_its_kind_of_key(serve, monkeypatch, key, sent, route):
    monkeypatch.setenv("NLI_JAX_API_KEY", key)
    whole = "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    server = serve(lambda path, body: verdict(body) if path == whole else (404, b""))
    model = nli_jax.load(f"{server.url}/openai/deployments/mine{route}?api-version=2024-10-21")
    np.testing.assert_allclose(model(PAIRS[:1]), EXPECTED[:1])
    assert server.keys == [sent]
