import hashlib
import math
import signal
import sqlite3
import string
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nli_jax
from nli_jax.data.pairs import Pair
from nli_jax.errors import InputError, NliJaxError
from nli_jax.logic.grounding import ground_sets
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.scoring.served.cache import ReplyCache
from nli_jax.scoring.served.chat import AnswerReader, default_judge, quoted
from nli_jax.scoring.served.scorer import PATIENCE
from nli_jax.scoring.sets import score_sets
from nli_jax.text.labels import LABELS
from tests.mock_servers import chat, completion, sentences_in, tei, verdict
from tests.scoring.served.conftest import EXPECTED, KEY, PAIRS, in_order, judge_at
from tests.support import ROOT, FunctionScorer, arbitrary, plain_loss, plain_verdict, saved_probabilities


@pytest.mark.parametrize(
    ("respond", "route"), [(tei(), "/predict"), (chat(), "/v1/"), (chat(), "/v1/chat/completions")]
)
def test_a_served_model_gives_its_probabilities(serve, cli, data, respond, route):
    server = serve(respond)
    rows = cli("score", "--model", server.url + route, "--data", data).rows
    np.testing.assert_allclose([[row[label] for label in LABELS] for row in rows], EXPECTED)
    assert set(server.keys) == {f"Bearer {KEY}"}


def test_tei_gets_batches_within_its_limit_and_a_lone_pair_in_one(serve):
    server = serve(tei(names=("LABEL_0", "LABEL_1", "LABEL_2")))
    model = nli_jax.load(server.url, api="tei", labels=["contradiction", "entailment", "neutral"], concurrency=1)
    np.testing.assert_allclose(in_order(model), EXPECTED)
    assert [np.shape(post["inputs"]) for post in server.posts] == [(3, 2), (3, 2), (1, 2)]


def test_what_tei_truncates_is_counted_and_unanswered_also_from_the_cache(serve, tmp_path):
    server, pairs = serve(tei()), [*PAIRS[:2], ("word " * 30, "Words.")]
    for _ in range(2):
        model = nli_jax.load(server.url, api="tei", cache=tmp_path)
        assert model(pairs).any(axis=1).tolist() == [True, True, False] and model.too_long == {pairs[2]}
    assert [post["inputs"] for post in server.posts if post["truncate"]] == [[list(pairs[2])]]


def test_tei_results_that_are_no_probabilities_are_unanswered(serve):
    server, names = serve(tei()), ("ENTAILMENT", "NEUTRAL", "CONTRADICTION")
    results = [[0.5, 0.3, 0.2], [2.0, -0.5, -0.5], [1.0]]
    server.script = [(200, [[{"label": n, "score": s} for n, s in zip(names, r, strict=False)] for r in results])]
    assert in_order(nli_jax.load(server.url, api="tei"), PAIRS[:3]).tolist() == [[0.5, 0.3, 0.2], [0] * 3, [0] * 3]


@pytest.mark.parametrize(
    ("respond", "route", "options", "message"),
    [
        (tei(), "", {}, '`api="tei"` or'),
        (tei(), "/predict", {"api": "openai"}, 'a route of `api="tei"`'),
        (tei(), "/v1", {}, "404.*check the URL"),
        (tei(), "/predict", {"api_model": "other"}, "serves only some/model"),
        (tei(), "/predict", {"prompt": "{premise} {hypothesis}"}, "for a chat model"),
        (tei(), "/predict", {"labels": ["entailment", "not_entailment"]}, "has 3 outputs"),
        (tei(names=("LABEL_0", "LABEL_1")), "/predict", {}, "LABEL_0.*`labels`"),
        (tei(model_type={"embedding": {"pooling": "cls"}}), "/predict", {}, "no NLI classifier.*embedding"),
        (lambda *_: (200, b"<html>"), "/predict", {}, "not TEI's"),
        (chat(models=("a", "b")), "/v1", {}, "`api_model`; it has a, b"),
        (chat(), "/v1", {"labels": LABELS}, "`answers`"),
        (chat(), "/v1", {"answers": {"Yes": "entailment", "yes": "not_entailment"}}, "must differ"),
        (chat(), "/v1", {"concurrency": 0}, "greater than 0"),
        (chat(), "/v1", {"cache": __file__}, "is a file"),
    ],
)
def test_a_mismatch_is_refused_before_any_pair_is_sent(serve, respond, route, options, message):
    server = serve(respond)
    with pytest.raises(NliJaxError, match=message):
        nli_jax.load(server.url + route, **options)
    assert not server.posts


@pytest.mark.parametrize(
    "url",
    [
        *("me:hunter2@{}/v1", "{}/v1?key=hunter2", "{}/v1#hunter2", "{}/v1?api-version=1&key=hunter2"),
        *("{}/" + key + "/v1" for key in (KEY, quote(KEY, safe=""))),
    ],
)
def test_a_url_with_credentials_is_refused_and_not_repeated(serve, cli, data, url):
    server = serve(chat())
    result = cli("audit", "--model", "http://" + url.format(server.url.removeprefix("http://")), "--data", data)
    assert "NLI_JAX_API_KEY" in result.error and not server.keys
    assert "hunter2" not in result.err + result.out and KEY not in result.err + result.out


@given(
    st.lists(
        st.sampled_from(['"', "\\", "\n", "\u2028", "\nHypothesis: ", "{hypothesis}", "<|im_end|>", "[INST]"])
        | st.text(string.printable + "é")
    )
)
def test_a_sentence_cannot_change_the_prompt(parts):
    sentence, judge = "".join(parts), default_judge()
    prompt = judge.fill(quoted(sentence), quoted("B."))
    assert sentences_in({"messages": [{"content": prompt}]}) == (sentence, "B.")
    assert len(prompt.splitlines()) == len(judge.prompt.splitlines())
    assert "<|" not in prompt and "[INST]" not in prompt


def test_a_prompt_and_answers_can_be_replaced(serve):
    server = serve(chat(lambda _: completion("No", {"No": 0.5, " no": 0.1, "Yes": 0.2, "Not": 0.2})))
    answers = {"no": "not_entailment", "yes": "entailment"}
    model = judge_at(server, prompt='{"a": "{premise}"} so {hypothesis}?', answers=answers)
    assert model.labels == ("entailment", "not_entailment")
    np.testing.assert_allclose(model([('Say "hi"', "B")]), [[0.25, 0.75]])
    judge_at(server, answers=answers)(PAIRS[:1])
    custom, default = (post["messages"][0]["content"] for post in server.posts)
    assert custom == r'{"a": "Say \"hi\""} so "B"?'
    assert "must be true, answer: yes" in default and "entailment" not in default


def test_the_documented_prompt_is_the_default():
    assert default_judge().prompt in (ROOT / "docs" / "served.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *((text, 0) for text in ("entailment", " Entailment.\r\n", "**ENTAILMENT**", "Answer: entailment\nAs it runs")),
        *((text, 1) for text in ("not entailment", '"not_entailment"')),
        *(
            (text, None)
            for text in ("", "entail", "entailment?", "Entailment: no", "Entailment is wrong", "non-entailment")
        ),
        *(
            (text, None)
            for text in ("entailment, not entailment", "<think>entailment", "It is not entailment, or is it")
        ),
    ],
)
def test_only_a_plain_answer_is_read(text, number):
    assert AnswerReader(["entailment", "not_entailment"]).written(text) == number


@pytest.mark.parametrize(
    ("answers", "steps", "written", "masses"),
    [
        (LABELS, [{"**": 0.5, "neutral": 0.2}, {"Ent": 0.8, "contr": 0.1, "I": 0.1}], 0, [0.4, 0.2, 0.05]),
        (["true", "not sure", "not true"], [{"not": 0.8, "true": 0.2}, {" true": 0.75, " sure": 0.25}], 2, [2, 2, 6]),
        (["yes", "not sure", "no"], [{"No": 0.5, "Not": 0.3, "yes.": 0.2}], 2, [0.2, 0.3, 0.5]),
        (LABELS, [{"neutral": 0.9}], 0, None),
    ],
)
def test_answers_of_several_tokens_are_weighed(answers, steps, written, masses):
    tokens = [(next(iter(step)), [(token, math.log(p)) for token, p in step.items()]) for step in steps]
    expected = masses and pytest.approx([mass / sum(masses) for mass in masses])
    assert AnswerReader(answers).probabilities(tokens, written) == expected


def test_unparsed_replies_are_null_reported_once_and_read_back(serve, cli, data, tmp_path):
    server = serve(chat())
    too_long = 400, {"error": {"message": "This model's maximum context length is 8 tokens"}}
    server.script = [completion("It depends.", {"It": 0.6, "neutral": 0.4}), completion(None), too_long]
    result = cli("score", "--model", f"{server.url}/v1", "--data", data, "--concurrency", 1)
    assert [row["neutral"] is None for row in result.rows] == [True] * 3 + [False] * 4
    assert result.err.count("could not be parsed") == 1 and "2 of 6" in result.err and "It depends." in result.err
    (tmp_path / "saved.jsonl").write_text(result.out)
    np.testing.assert_allclose(
        list(saved_probabilities(tmp_path / "saved.jsonl").values()), [[0] * 3] * 3 + [*EXPECTED[3:]]
    )


def test_a_table_leaves_all_of_a_pairs_probabilities_empty_or_none(tmp_path):
    path, header = tmp_path / "saved.csv", "premise,hypothesis,entailment,neutral,contradiction\n"
    path.write_text(header + "A,B,,,\n")
    assert saved_probabilities(path) == {("A", "B"): (0, 0, 0)}
    for cells, message in (("1,,0", "not a number"), ("0,0,0", "sum to 0")):
        path.write_text(f"{header}A,B,{cells}\n")
        with pytest.raises(InputError, match=message):
            saved_probabilities(path)


@pytest.mark.parametrize("size", [2, 100])
def test_asking_stops_early_if_nothing_can_be_parsed(serve, size):
    server = serve(chat(lambda _: completion("Let me think")))
    with pytest.raises(InputError, match=r"Let me think.*`prompt` or `answers`"):
        judge_at(server, concurrency=1)([(str(n), "B") for n in range(size)])
    assert len(server.posts) == min(size, PATIENCE)


def patchy(premise, hypothesis):
    probabilities = arbitrary(premise, hypothesis)
    return probabilities * (int(probabilities[0] * 1e6) % 4 > 0)


def test_a_rule_that_names_an_unanswered_pair_is_not_judged():
    rules, sets = load_rules(), [(f"a{n}", f"b{n}", f"c{n}") for n in range(60)]
    scores = score_sets(FunctionScorer(patchy), ground_sets(compile_rules(rules, LABELS), sets))
    for row, sentences in enumerate(sets):
        for column, rule in enumerate(rules):
            known = all(patchy(sentences[i], sentences[j]).any() for i, j in rule.pairs)
            verdicts = plain_verdict(rule, sentences, arbitrary) if known else (False, False)
            assert (scores.body[row, column], scores.violated[row, column]) == verdicts
            assert scores.losses[row, column] == pytest.approx(known * plain_loss(rule, sentences, arbitrary), abs=1e-5)
    assert scores.violated.any() and not scores.probabilities.any(axis=-1).all()


def test_consistent_decoding_needs_both_directions():
    pairs = [(f"a{n}", f"b{n}") for n in range(30)]
    known = np.array([patchy(*pair).any() and patchy(*pair[::-1]).any() for pair in pairs])
    whole, partial = (nli_jax.consistent(FunctionScorer(function))(pairs) for function in (arbitrary, patchy))
    assert 0 < known.sum() < 30 and (partial == whole * known[:, None]).all()


def test_an_attack_finds_only_what_was_answered(serve):
    server = serve(chat(lambda body: verdict(body) if patchy(*sentences_in(body)).any() else completion("Hm")))
    options = {"rules": "R2,R3,R4", "budget": 120, "preset": "paper", "max_ratio": math.inf, "parser": "none"}
    result = nli_jax.attack(judge_at(server), [Pair(*pair) for pair in PAIRS], **options)
    assert result.finds and len(server.posts) == result.queries
    assert all(patchy(*find.sentences).any() and patchy(*find.sentences[::-1]).any() for find in result.finds)


def test_requests_overlap_up_to_the_concurrency(serve):
    together, lock, under_way, seen = threading.Barrier(3, timeout=30), threading.Lock(), set(), []

    def slow(body):
        with lock:
            under_way.add(sentences_in(body))
            seen.append(len(under_way))
        together.wait()
        under_way.remove(sentences_in(body))
        return verdict(body)

    np.testing.assert_allclose(judge_at(serve(chat(slow)), concurrency=3)(PAIRS[:6]), EXPECTED[:6])
    assert max(seen) == 3


@pytest.mark.parametrize("dripping", [False, True])
def test_a_reply_that_never_ends_runs_out_of_time(serve, dripping):
    def blanks():
        while not server.released.wait(0.005):
            yield b"\n" * dripping

    server = serve(chat(lambda _: (200, blanks)))
    with pytest.raises(NliJaxError, match=r"after 3 attempts.*no reply in 0.05 s"):
        judge_at(server, api_model="small", timeout=0.05)(PAIRS[:1])


def test_a_server_that_is_down_is_not_waited_for(serve):
    server = serve(tei())
    server.stop()
    with pytest.raises(NliJaxError, match=r"^cannot reach"):
        nli_jax.load(server.url, api="tei")


def test_a_redirect_is_not_followed(serve):
    elsewhere = serve(chat())
    server = serve(chat(lambda _: (307, b"", {"Location": f"{elsewhere.url}/v1/chat/completions"})))
    with pytest.raises(NliJaxError, match=f"redirects to {elsewhere.url}"):
        judge_at(server)(PAIRS)
    assert not elsewhere.keys


def test_a_key_is_optional_trimmed_and_never_quoted(serve, monkeypatch):
    server = serve(chat())
    for key in ("", f" {KEY}\r\n", "e"):
        monkeypatch.setenv("NLI_JAX_API_KEY", key)
        np.testing.assert_allclose(judge_at(server, api_model="small")(PAIRS[:1]), EXPECTED[:1])
    assert server.keys == [None, f"Bearer {KEY}", "Bearer e"]
    monkeypatch.setenv("NLI_JAX_API_KEY", f"{KEY}\nmore")
    with pytest.raises(InputError, match="the key alone") as caught:
        judge_at(server)
    assert KEY not in str(caught.value)


def test_an_echoed_key_reaches_no_file_or_stream(serve, cli, data, tmp_path):
    server = serve(chat())
    server.script = [completion(f"Hello {KEY}", {"Hello ": 1}, {KEY: 1})]
    flags = "--data", data, "--rules", "R2", "--cache", tmp_path / "cache", "--out", tmp_path / "out"
    result = cli("audit", "--model", f"{server.url}/v1", *flags)
    assert result.status == 0 and "Hello [key]" in result.err
    files = [path.read_bytes() for path in tmp_path.glob("*/*")]
    assert len(files) > 1 and not any(KEY.encode() in text for text in [*files, (result.out + result.err).encode()])


def test_a_rerun_pays_only_for_what_changes_a_prediction(serve, tmp_path):
    server, other = serve(chat(models=("small", "large"))), serve(chat())

    def paid(at=server, **options):
        before = len(at.posts)
        np.testing.assert_allclose(judge_at(at, cache=tmp_path, **{"api_model": "small"} | options)(PAIRS), EXPECTED)
        return len(at.posts) - before

    assert [paid(), paid(), paid(concurrency=2, timeout=9)] == [7, 0, 0]
    assert [paid(api_model="large"), paid(other), paid(prompt="Premise: {premise}\nHypothesis: {hypothesis}")] == [
        7
    ] * 3


def test_another_revision_behind_tei_is_asked_anew(serve, tmp_path):
    server, requests = serve(tei()), []
    for sha in ("a", "a", "b"):
        server.respond = tei(model_sha=sha)
        nli_jax.load(server.url, api="tei", cache=tmp_path)(PAIRS)
        requests.append(len(server.posts))
    assert requests == [3, 3, 6]


def test_a_failure_loses_no_reply_even_one_under_way(serve, tmp_path):
    both, failed = threading.Barrier(2, timeout=30), threading.Event()

    def failing(body):
        both.wait()
        if sentences_in(body) == PAIRS[0]:
            failed.set()
            return 402, {"error": "out of credit"}
        failed.wait(30)
        time.sleep(0.05)
        return verdict(body)

    server = serve(chat(failing))
    with pytest.raises(NliJaxError, match="out of credit"):
        judge_at(server, cache=tmp_path)(PAIRS[:2])
    server.respond = chat()
    np.testing.assert_allclose(judge_at(server, cache=tmp_path)(PAIRS[:2]), EXPECTED[:2])
    assert [sentences_in(post) for post in server.posts[2:]] == PAIRS[:1]


def test_ctrl_c_waits_for_no_request_and_keeps_the_replies(serve, cli, data, tmp_path):
    numbers, finished = count(), []

    def stuck(body):
        if next(numbers) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            finished.append(server.released.wait(30))
            return None
        return verdict(body)

    server = serve(chat(stuck))
    command = "score", "--model", f"{server.url}/v1", "--data", data, "--cache", tmp_path, "--concurrency", 1
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        assert cli(*command).status == 130 and not finished
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(cli(*command).rows) == 7 and len(server.posts) == 8


def test_many_connections_share_a_new_cache(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: ReplyCache(tmp_path).write([(n, {"n": n}), ("same", {})]), range(12)))
    assert ReplyCache(tmp_path).read({n: n for n in range(13)}) == {n: {"n": n} for n in range(12)}


def test_a_cache_of_version_1_is_read_and_a_later_or_damaged_one_refused(serve, tmp_path):
    chatting, classifying, path = serve(chat()), serve(tei(names=LABELS)), tmp_path / "replies.sqlite"
    chat_question = (
        f'["{chatting.url}/v1", {{"api": "openai", "logprobs": true, "max_tokens": 16, "messages": [{{"content": '
        r'"\"A\" \"B\"", "role": "user"}], "model": "small", "temperature": 0, "top_logprobs": 20}]'
    )
    tei_question = (
        f'["{classifying.url}", {{"api": "tei", "inputs": ["A", "B"], "model": {{"max_input_length": 20, '
        '"model_dtype": "float32", "model_id": "some/model", "model_sha": null, "model_type": {"classifier": '
        '{"id2label": {"0": "entailment", "1": "neutral", "2": "contradiction"}}}, "version": "1.8.0"}}]'
    )
    replies = {
        chat_question: '{"text":"neutral","tokens":[["neutral",[["neutral",-1.0],["ent",-1.0]]]]}',
        tei_question: '{"scores":[0.5,0.5,0.0],"truncated":false}',
    }
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("CREATE TABLE replies (digest TEXT PRIMARY KEY, reply TEXT); PRAGMA user_version = 1")
        for question, reply in replies.items():
            database.execute(
                "INSERT INTO replies VALUES (?, ?)", (hashlib.sha256(question.encode()).hexdigest(), reply)
            )
        judge = judge_at(chatting, cache=tmp_path, prompt="{premise} {hypothesis}")
        for model in (judge, nli_jax.load(classifying.url, api="tei", cache=tmp_path)):
            assert model([("A", "B")]).tolist() == [[0.5, 0.5, 0]]
        assert not chatting.posts and not classifying.posts
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="format 2"):
        judge_at(chatting, cache=tmp_path)
    path.write_text("not a database, and long enough to be taken for none")
    with pytest.raises(NliJaxError, match="cannot use the cache"):
        judge_at(chatting, cache=tmp_path)
