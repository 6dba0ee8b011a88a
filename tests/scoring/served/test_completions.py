"""Models that think, refuse fields, sample or cut a prompt."""

import random

import numpy as np
import pytest

from nli_jax.errors import InputError, NliJaxError
from nli_jax.scoring.scorer import Caveats
from nli_jax.text.labels import LABELS
from tests.mock_servers import chat, completion, sentences_in, verdict
from tests.scoring.served.conftest import EXPECTED, KEY, PAIRS, judge_at
from tests.scoring.served.test_faults import ending, error

CERTAIN = np.eye(3)[EXPECTED.argmax(axis=1)]


def like_openais_reasoners(body):
    if "max_tokens" in body:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "temperature" in body:
        return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    if "logprobs" in body:
        return error(403, "You are not allowed to request logprobs from this model")
    if body["max_completion_tokens"] < 100:
        return error(400, "Could not finish the message because max_tokens or model output limit was reached.")
    return verdict(body)


def test_what_a_server_refuses_is_reported_also_from_the_cache(serve, tmp_path, caplog):
    server = serve(chat(like_openais_reasoners))
    for paid in (5 + 7 + 7, 0):
        server.posts.clear()
        model = judge_at(server, cache=tmp_path, concurrency=1)
        assert (model(PAIRS) == CERTAIN).all()
        changes = (
            "answers without logprobs have probabilities of 0 or 1",
            "logprobs were refused",
            "max_tokens was refused, and sent as max_completion_tokens",
            "temperature was refused, so answers are sampled",
            "the model thinks, so it has 4,096 tokens",
        )
        assert model.caveats() == Caveats(changes, asked_twice=7, disagreed=0) and len(server.posts) == paid
    assert caplog.text.count("temperature was refused") == 2


def test_a_model_without_any_cap_is_reported(serve):
    def uncapped(body):
        named = [name for name in body if name.startswith("max_")]
        return error(400, f"Unknown parameter: {named[0]}") if named else verdict(body)

    model = judge_at(serve(chat(uncapped)))
    np.testing.assert_allclose(model(PAIRS), EXPECTED)
    assert model.caveats() == Caveats(("max_tokens was refused, so replies have no cap",))


@pytest.mark.parametrize(
    ("most", "message"),
    [
        (10, "Requested sample logprobs of 20, which is greater than max allowed: 10"),
        (8, "top_logprobs must be between 0 and 8"),
        (5, "Invalid top_logprobs"),
    ],
)
def test_a_cap_on_logprobs_is_met(serve, most, message):
    model = judge_at(serve(chat(lambda body: error(400, message) if body["top_logprobs"] > most else verdict(body))))
    np.testing.assert_allclose(model(PAIRS), EXPECTED)
    assert model.caveats() == Caveats((f"top_logprobs was lowered to {most}",))


def thinker(style, context=10_000):
    """Its thoughts name another answer, and their tokens come before the answer's."""

    def answer(body):
        status, reply = verdict(body)
        (choice,), room = reply["choices"], body.get("max_tokens", context - 100)
        if room + 100 > context:
            return error(400, f"'max_tokens' is too large: {room}. This model's maximum context length is {context}")
        if room < 100:
            return ending("length", message={"content": "<think>neutral" if style == "tags" else None})
        thoughts = completion("", {"neutral": 0.9, "ent": 0.1}, {"?</think>\n": 1})[1]["choices"][0]["logprobs"]
        choice["logprobs"]["content"][:0], text = thoughts["content"], choice["message"]["content"]
        choice["message"] = {
            "apart": {"content": text, "reasoning_content": "neutral?"},
            "tags": {"content": f"<think>neutral?</think>\n{text}"},
            "parts": {"content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": text}]},
        }[style]
        return status, reply

    return answer


@pytest.mark.parametrize(("style", "context"), [("apart", 10_000), ("tags", 2048), ("parts", 10_000)])
def test_a_model_that_thinks_gets_room_and_only_its_answer_is_read(serve, style, context):
    server = serve(chat(thinker(style, context)))
    model = judge_at(server, concurrency=1)
    np.testing.assert_allclose(model(PAIRS), EXPECTED)
    assert [post.get("max_tokens") for post in server.posts].count(16) == 1
    assert model.caveats().asked_twice == len(PAIRS)


def test_the_users_fields_are_sent_as_they_are_and_never_dropped(serve):
    server = serve(chat())
    fields = {"max_completion_tokens": 900, "chat_template_kwargs": {"enable_thinking": False}, "logprobs": None}
    assert (judge_at(server, request=fields)(PAIRS[:1]) == CERTAIN[:1]).all()
    del server.posts[0]["messages"], fields["logprobs"]
    assert server.posts == [{"model": "small", "temperature": 0, **fields}]
    server.respond = chat(lambda _: error(400, "temperature is not supported"))
    with pytest.raises(NliJaxError, match="temperature is not supported"):
        judge_at(server, request={"temperature": 0.5})(PAIRS)


@pytest.mark.parametrize(
    "fields",
    [{"api_key": "hunter2"}, {"extra": {"X-Auth-Token": "hunter2"}}, {"user": KEY}, {"user": "Bearer hunter2"}],
)
def test_a_field_that_holds_a_secret_is_refused_and_not_repeated(serve, fields):
    server = serve(chat())
    with pytest.raises(InputError, match="results store `request`") as caught:
        judge_at(server, request=fields)
    assert "hunter2" not in str(caught.value) and KEY not in str(caught.value) and not server.keys


def test_a_judge_that_samples_is_asked_twice_and_one_that_does_not_is_not(serve):
    written, draws = {}, random.Random(0)

    def fickle(body):
        label = draws.choice(LABELS) if body["temperature"] else "neutral"
        written.setdefault(sentences_in(body), []).append(label)
        return completion(label)

    server, pairs = serve(chat(fickle)), [(str(n), "B") for n in range(110)]
    model = judge_at(server, request={"temperature": 1})
    model(pairs)
    caveats, twice = model.caveats(), [labels for labels in written.values() if len(labels) == 2]
    assert (caveats.asked_twice, caveats.disagreed) == (100, sum(a != b for a, b in twice)) and caveats.disagreed > 40
    assert model.caveats() == caveats and len(server.posts) == 210
    model = judge_at(server)
    model(PAIRS)
    assert model.caveats().asked_twice == 0 and len(server.posts) == 217


@pytest.mark.parametrize(("fingerprint", "unanswered"), [("fp_ollama", [0, 0, 1, 1]), (None, [0, 0, 0, 1])])
def test_a_prompt_that_the_server_cut_is_unanswered(serve, fingerprint, unanswered):
    """Behind a proxy that hides its name, Ollama gives itself away only by counting fewer tokens than words."""

    def cutting(body):
        tokens = int(1.5 * len(body["messages"][0]["content"].split()))
        status, reply = verdict(body)
        return status, reply | {"usage": {"prompt_tokens": min(tokens, 512)}, "system_fingerprint": fingerprint}

    pairs = [("word " * words, "B") for words in (5, 250, 300, 600)]
    assert (~judge_at(serve(chat(cutting)))(pairs).any(axis=1)).tolist() == unanswered
