"""Jobs on a served model: resuming them, and what their results say."""

import json
import math
from itertools import count

import pytest

import nli_jax
from nli_jax.errors import NliJaxError
from nli_jax.text.labels import LABELS
from tests.mock_servers import chat, completion, sentences_in, verdict
from tests.scoring.served.conftest import KEY, PAIRS
from tests.scoring.served.test_faults import error

ATTACK = {"rules": "R2", "budget": 60, "max_ratio": math.inf, "parser": "none", "preset": "paper"}
JOBS = {
    "audit": lambda url, **more: nli_jax.audit(url, PAIRS, rules="R2", consistent=True, **more),
    "score": lambda url, **more: nli_jax.score(url, PAIRS, evidence="select", **more),
    "select": lambda url, **more: nli_jax.select(url, PAIRS, k=2, **more).rows,
    "compare": lambda url, **more: nli_jax.compare([url, url], PAIRS, rules="R2", **more).models,
    "attack": lambda url, **more: [find.sentences for find in nli_jax.attack(url, PAIRS, **ATTACK, **more).finds],
}


@pytest.fixture(autouse=True)
def unfinished(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    return lambda: list(tmp_path.glob("user/nli-jax/unfinished/*"))


def out_of_credit(after):
    numbers = count()
    return chat(lambda body: verdict(body) if next(numbers) < after else error(402, "out of credit"))


@pytest.mark.parametrize("name", JOBS)
def test_an_unfinished_job_resumes_and_a_finished_one_asks_anew(serve, unfinished, tmp_path, name):
    server = serve(chat())
    job, url, out = JOBS[name], f"{server.url}/v1", {"out": tmp_path / "out"} if name == "attack" else {}
    whole, price = job(url), len(server.posts)
    assert not unfinished()
    server.respond = out_of_credit(after=price - 3)
    with pytest.raises(NliJaxError, match="out of credit"):
        job(url, concurrency=1, **out)
    server.respond, server.posts = chat(), []
    assert job(url, timeout=9, **out) == whole and len(server.posts) == 3 and not unfinished()


def test_another_job_neither_takes_nor_drops_an_unfinished_ones_replies(serve):
    server = serve(out_of_credit(after=5))
    model = nli_jax.load(f"{server.url}/v1", concurrency=1)
    with pytest.raises(NliJaxError):
        nli_jax.score(model, PAIRS)
    server.respond, paid = chat(), []
    for pairs in (PAIRS[:4], PAIRS, PAIRS):
        server.posts = []
        nli_jax.score(model, pairs)
        paid.append(len(server.posts))
    assert paid == [4, 2, 7]


def test_replies_that_stopped_a_job_do_not_stop_it_again(serve):
    server = serve(chat(lambda _: completion("Let me see")))
    with pytest.raises(NliJaxError, match="Let me see"):
        nli_jax.score(f"{server.url}/v1", PAIRS)
    server.respond = chat()
    assert all(row["neutral"] for row in nli_jax.score(f"{server.url}/v1", PAIRS))


def test_a_job_runs_where_nothing_can_be_kept(serve, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    assert len(nli_jax.score(f"{serve(chat()).url}/v1", PAIRS)) == 7 and "can be resumed only if" in caplog.text


def test_an_audit_shows_and_stores_what_the_server_changed_and_its_noise(serve, cli, data, tmp_path):
    seen = set()

    def fickle(body):
        if "temperature" in body:
            return error(400, f"temperature is not supported for {KEY}")
        changes_its_mind = sentences_in(body) in seen and sentences_in(body) in PAIRS[:2]
        seen.add(sentences_in(body))
        return completion(LABELS[changes_its_mind])

    flags = "--model", f"{serve(chat(fickle)).url}/v1", "--data", data, "--rules", "R2", "--out", tmp_path / "out"
    printed = cli("audit", *flags, "--request", '{"reasoning_effort": "low"}').out
    stored, page = ((tmp_path / "out" / name).read_text() for name in ("audit.json", "report.html"))
    for text in (printed, page):
        assert "temperature was refused" in text and "2 of 14 " in text and KEY not in text + stored
    assert json.loads(stored)["served"]["disagreed"] == 2
    assert json.loads(stored)["settings"]["request"] == {"reasoning_effort": "low"}


@pytest.mark.parametrize("text", ['{"api_key": "hunter2"', '["hunter2"]', '{"api_key": "hunter2"}'])
def test_a_bad_request_is_refused_and_not_repeated(serve, cli, data, text):
    result = cli("score", "--model", f"{serve(chat()).url}/v1", "--data", data, "--request", text)
    assert "--request" in result.error and "hunter2" not in result.err
