import math

import numpy as np
import pytest

import nli_jax
from nli_jax.data.rows import MAX_CHARACTERS
from nli_jax.runtime import buckets
from nli_jax.scoring.callables import as_scorer
from nli_jax.text.labels import LABELS
from nli_jax.text.vocabulary import MAX_TOKENS
from tests.mock_servers import MockServer, tei
from tests.support import STORED_MODEL, FunctionScorer, arbitrary, certain, saved_probabilities, write_json_lines

SAFE, KILLS = "The pill is safe.", "The pill kills."
REPEATED = f"{SAFE} " * 130 + KILLS
BURIED = "Rain fell all week. " * 130 + SAFE
ENDLESS = "the pill is safe and " * 130
PARTS = "each sentence of the claim was checked against selected evidence"


class Narrow(FunctionScorer):
    """Reads so many words of a pair. What its premise quotes is entailed, unless that has "false"."""

    def __init__(self, most):
        super().__init__(self._answer)
        self.most, self.too_long = most, set()

    def _answer(self, premise, claim):
        if len(f"{premise} {claim}".split()) > self.most:
            self.too_long.add((premise, claim))
            return np.zeros(3)
        return certain("neutral" if claim not in premise else "contradiction" if "false" in premise else "entailment")


def answer(model, premise, claim, how="auto"):
    (row,) = nli_jax.score(nli_jax.with_evidence(model, how), [(premise, claim)])
    return None if row["entailment"] is None else max(LABELS, key=row.get), row


@pytest.fixture(params=["word", "hub", "torch", "tei"])
def model(request, tiny_bert, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    if request.param == "tei":
        server = MockServer(tei(max_input_length=40))
        request.addfinalizer(server.stop)
        return nli_jax.load(server.url, api="tei")
    name = STORED_MODEL if request.param == "word" else tiny_bert
    return nli_jax.load(name, backend="transformers" if request.param == "torch" else "jax")


def test_by_default_no_backend_predicts_from_truncated_text(model):
    pairs = [(SAFE, SAFE), (SAFE, KILLS), (SAFE, REPEATED), (BURIED, SAFE), (SAFE, ENDLESS)]
    safe, kills, repeated, buried, endless = nli_jax.score(model, pairs)
    plain = as_scorer(model)(pairs)
    assert not plain[2:].any() and set(safe) == {"premise", "hypothesis", *LABELS}
    assert safe["entailment"] == pytest.approx(plain[0, as_scorer(model).labels.index("entailment")], abs=1e-6)
    labels = [max(LABELS, key=row.get) for row in (safe, kills, repeated, buried)]
    assert labels[2:] == [max(labels[:2], key=LABELS.index), labels[0]]
    assert (repeated["too_long"], repeated["unaligned"]) == (PARTS, ["kills"])
    assert (buried["too_long"], buried["evidence"]) == (PARTS, [[len(BURIED) - len(SAFE), len(BURIED)]])
    assert endless["entailment"] is None and "does not fit" in endless["too_long"]
    audit = nli_jax.audit(model, pairs, rules="ent(P, H) -> ent(P, H)")
    assert (audit.truncated, audit.unanswered) == (3, 1)


def test_the_last_token_that_fits_is_read_in_any_block(monkeypatch):
    monkeypatch.setattr(buckets, "BLOCK_ROWS", 2)
    scorer, longest = as_scorer(nli_jax.load(STORED_MODEL)), "dog " * (MAX_TOKENS - 1)
    pairs = [(longest + word, SAFE) for word in ("a", "b", "c", "")] + [(SAFE, KILLS), (SAFE, longest + "a")]
    answers = scorer(pairs)
    assert answers.any(axis=1).tolist() == [False, False, False, True, True, False]
    assert scorer.too_long == {*pairs[:3], pairs[5]}
    np.testing.assert_allclose(answers[4], scorer([pairs[4]])[0], atol=1e-6)


@pytest.mark.parametrize("how", ["auto", "select", "windows"])
def test_the_end_of_a_long_claim_counts(how):
    assert answer(Narrow(99), SAFE, REPEATED, how)[0] == "neutral"
    assert answer(Narrow(99), f"{SAFE} {KILLS}", REPEATED, how)[0] == "entailment"
    assert answer(Narrow(99), SAFE, ENDLESS, how)[0] is None


def test_all_selects_nothing():
    label, row = answer(Narrow(99), BURIED, SAFE, "all")
    assert label is None and row["too_long"].startswith("unanswered") and "evidence" not in row


@pytest.mark.parametrize("how", ["auto", "select", "windows"])
def test_evidence_that_does_not_fit_is_narrowed_by_whole_sentences(how):
    premise = "Ada is a chemist from a town in the north. She says the pill is safe. Rain fell all week. " * 2
    label, row = answer(Narrow(16), premise, "the pill is safe", how)
    assert label == "entailment" and row["too_long"] == PARTS
    assert answer(Narrow(8), premise, "the pill is safe", how)[0] is None


def test_a_premise_without_punctuation_is_read_to_its_end():
    assert answer(Narrow(99), "rain fell " * 5000 + "the pill is safe", "the pill is safe")[0] == "entailment"


def test_the_denial_of_a_long_sentence_stays_with_its_end():
    premise = f"{BURIED[:400]}It is false, {'as we have said, ' * 20}that the pill cures gout."
    assert answer(Narrow(99), premise, "the pill cures gout")[0] == "contradiction"


def test_a_model_is_shown_a_wrapped_sentence_on_one_line():
    assert answer(Narrow(99), BURIED.replace("pill is", "pill\r\n is"), "The\npill is safe.")[0] == "entailment"


@pytest.mark.parametrize(("how", "most"), [("auto", 60_000), ("windows", 200_000)])
def test_a_pair_that_needs_too_many_queries_gets_none(how, most):
    text = " ".join(f"Crate {number} holds{' rope' * 20}." for number in range(2000))[:MAX_CHARACTERS].strip()
    model = Narrow(200)
    label, row = answer(model, text, text, how)
    assert label is None and f"{most:,} characters" in row["too_long"]
    assert len(model.asked) == (how == "auto")


def test_what_fits_is_scored_once_and_left_as_it_is():
    model, pairs = FunctionScorer(arbitrary), [(BURIED, SAFE), (SAFE, REPEATED)]
    rows = nli_jax.score(model, pairs)
    assert model.asked == pairs and [row["neutral"] for row in rows] == [arbitrary(*pair)[1] for pair in pairs]


def test_it_is_the_default_under_consistent_decoding_and_in_a_search():
    (row,) = nli_jax.score(nli_jax.consistent(Narrow(99)), [(BURIED, SAFE)])
    assert row["entailment"] > 0.5 and row["too_long"] == PARTS
    attacked = nli_jax.attack(
        Narrow(99), [(BURIED, SAFE)], rules="casing", preset="paper", max_ratio=math.inf, parser="none", budget=20
    )
    assert attacked.already_broken[0].probabilities[0]["too_long"] == PARTS


def test_the_commands_do_the_same_and_their_rows_read_back(cli, tmp_path):
    pairs = [(SAFE, REPEATED), (BURIED, SAFE), (SAFE, ENDLESS)]
    data = write_json_lines(tmp_path / "pairs.jsonl", ({"premise": p, "hypothesis": h} for p, h in pairs))
    flags = "--model", STORED_MODEL, "--data", data
    scored = cli("score", *flags)
    assert [row["too_long"] == PARTS for row in scored.rows] == [True, True, False] and "3 pairs" in scored.err
    (tmp_path / "saved.jsonl").write_text(scored.out)
    assert [any(row) for row in saved_probabilities(tmp_path / "saved.jsonl").values()] == [True, True, False]
    flags += "--rules", "R2"
    assert cli("select", *flags, "-k", 2).err.count("6 pairs") == 1
    assert cli("audit", *flags, "--json").rows[0]["truncated"] == 6
    compared = cli("compare", *flags, "--model", STORED_MODEL, "--json").rows[0]
    assert [(audit["truncated"], audit["unanswered"]) for audit in compared["models"].values()] == [(6, 1)] * 2
