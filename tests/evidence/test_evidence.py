import json
import math
import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nli_jax
from nli_jax.align.words import stem
from nli_jax.data.rows import MAX_CHARACTERS
from nli_jax.errors import InputError
from nli_jax.evidence.selection import WINDOW_WORDS, Claim, Passage
from nli_jax.text.labels import LABELS, TWO_LABELS
from tests.mock_servers import MockServer, tei
from tests.support import STORED_MODEL, FunctionScorer, arbitrary, certain, read_json_lines, write_json_lines

FILLER = " ".join(f"Crate {number} holds spare rope." for number in range(100, 160))
PASSAGE = (
    f"Ada Lee is a chemist. She won the prize. {FILLER} The bridge opened in 1985. Gulls nest on the cliff. "
    f"{FILLER} A flood came in 1990. The ferry leaves at noon."
)
FACTS = {
    "The ferry leaves at noon.": ("entailment", ["The ferry leaves at noon."]),
    "Gulls nest on the cliff.": ("entailment", ["Gulls nest on the cliff."]),
    "Ada Lee won the prize.": ("entailment", ["Ada Lee is a chemist. She won the prize."]),
    "The bridge opened in 1990.": ("contradiction", ["The bridge opened in 1985."]),
    "Ada Lee lost the prize.": ("contradiction", ["Ada Lee is a chemist. She won the prize."]),
}
HOW = pytest.mark.parametrize("how", ["select", "windows"])


def reader(premise, hypothesis):
    """Right about FACTS, in a premise that is not too long for it."""
    label, needs = FACTS.get(hypothesis, ("neutral", []))
    return certain(label if len(premise.split()) <= WINDOW_WORDS and all(n in premise for n in needs) else "neutral")


def as_function(answer):
    return lambda pairs: [dict(zip(LABELS, answer(*pair), strict=True)) for pair in pairs]


def ask(claim, how="select", premise=PASSAGE, model=reader):
    (row,) = nli_jax.score(nli_jax.with_evidence(FunctionScorer(model), how), [(premise, claim)])
    assert sum(row[label] for label in LABELS) == pytest.approx(1)
    return max(LABELS, key=row.get), [premise[start:end] for start, end in row.get("evidence", ())], row


@HOW
@pytest.mark.parametrize("claim", FACTS)
def test_support_and_contradiction_are_found_anywhere(claim, how):
    label, quotes, _ = ask(claim, how)
    assert label == FACTS[claim][0] and FACTS[claim][1][0] in " ".join(quotes)
    assert ask(claim, "all")[0] == "neutral"


def test_a_row_has_the_sentences_that_decided_and_the_words_that_they_lack():
    _, quotes, row = ask("The bridge opened in 1990.")
    assert (quotes, row["unaligned"]) == (["The bridge opened in 1985."], ["1990"])
    label, quotes, row = ask("Puffins were nesting on two cliffs.")
    assert (label, quotes, row["unaligned"]) == ("neutral", ["Gulls nest on the cliff."], ["Puffins", "two"])


def test_a_pronoun_is_not_handed_to_someone_else():
    passage = Passage("Lee is a chemist. Rain fell. Kim is a poet. She sings. She won the gold prize.")
    assert passage.read(passage.select(Claim("Lee won the gold prize."))[-1].spans) == (
        "Lee is a chemist. Kim is a poet. She sings. She won the gold prize."
    )
    (only,) = passage.select(Claim("She won the gold prize."))
    assert passage.read(only.spans) == "She won the gold prize."


@HOW
@pytest.mark.parametrize(
    "second, expected",
    [
        ("Gulls nest on the cliff.", "entailment"),
        ("Gulls eat chips.", "neutral"),
        ("Gulls eat chips. The bridge opened in 1990.", "contradiction"),
    ],
)
def test_each_sentence_of_a_claim_needs_support(second, expected, how):
    first = "The ferry leaves at noon."
    for claim in (f"{first} {second}", f"{second} {first}"):
        label, quotes, _ = ask(claim, how)
        assert label == expected and first in quotes[-1] and "Gulls" in " ".join(quotes)


@HOW
@given(st.sampled_from(["Gulls nest.", "Gulls nest. Ferries leave.", "word " * 59]), st.sampled_from(list(FACTS)))
def test_a_short_premise_gets_the_same_prediction(how, premise, claim):
    pairs = [(premise, f"{claim} It rained."), (PASSAGE, claim), (premise, claim)]
    plain, wrapped = FunctionScorer(arbitrary), nli_jax.with_evidence(FunctionScorer(arbitrary), how)
    assert (wrapped(pairs)[::2] == plain(pairs)[::2]).all()


@HOW
@pytest.mark.parametrize("labels", [LABELS, TWO_LABELS])
@given(st.integers(0, 10**6), st.sampled_from(list(FACTS)))
def test_the_label_is_always_one_that_the_model_gave(how, labels, seed, claim):
    def answer(premise, _):
        probabilities = arbitrary(premise, seed)[: len(labels)]
        return probabilities / probabilities.sum()

    inner = FunctionScorer(answer, labels)
    (combined,) = nli_jax.with_evidence(inner, how)([(PASSAGE[:900], claim)])
    predicted = {labels[answer(*query).argmax()] for query in inner.asked}
    assert labels[combined.argmax()] == next(x for x in ("entailment", "contradiction", *labels) if x in predicted)
    assert how == "windows" or len(inner.asked) <= 2


def test_windows_give_the_highest_probability_and_select_also_weighs_coverage():
    def sure(premise, _):
        return np.array([0.9, 0.06, 0.04] if "ferry" in premise else [0.6, 0.2, 0.2])

    assert ask("A boat goes.", "windows", model=sure)[2]["entailment"] == pytest.approx(0.9)
    whole, half = (ask(claim, model=sure)[2] for claim in ("The ferry leaves at noon.", "The ferry is painted blue."))
    assert whole["entailment"] > half["entailment"] > 0.5


_WORDS = "Gulls nests nesting two 2 was is the a É 1,200 . ? \n 😀 it's"
_TEXTS = st.lists(st.sampled_from(_WORDS.split(" "))).map(" ".join)


@given(_TEXTS, _TEXTS)
def test_the_index_finds_what_a_plain_search_does(text, sentence):
    passage, claim = Passage(text), Claim(sentence)
    for span, row in zip(passage.spans, passage.matches(claim), strict=True):
        stems = [stem(word.lower()) for word in re.findall(r"1,200|\w+", text[slice(*span)])]
        assert row.tolist() == [term in stems or term in pairwise(stems) for term in claim.terms]


@given(st.lists(st.integers(1, 130), min_size=1, max_size=12))
def test_windows_leave_nothing_out(sizes):
    passage = Passage(" ".join("Some" + " word" * size + "." for size in sizes))
    windows = [window.spans[0] for window in passage.windows(Claim("A word."))]
    assert all(any(first <= start and end <= last for first, last in windows) for start, end in passage.spans)
    assert all(len(passage.text[start:end].split()) <= WINDOW_WORDS for start, end in windows)


@pytest.mark.parametrize(
    "unit", ["Crate holds rope. ", "rope ", "x" * 999 + " ", '"Rope," he said. ', "绳子。", "é\ud83d "]
)
def test_the_longest_premise_is_read_to_its_end(unit):
    claim = "The ferry leaves at noon."
    premise = f"{(unit * MAX_CHARACTERS)[: MAX_CHARACTERS - len(claim) - 2]}\n\n{claim}"
    assert ask(claim, premise=premise)[:2] == ("entailment", [claim])


@HOW
@pytest.mark.parametrize("claim", ["It is.", "?!", "Zebras sing.", "1. 2. 3."])
def test_a_claim_with_nothing_to_go_by_is_still_answered(claim, how):
    assert ask(claim, how)[0] == "neutral"


def test_a_missing_prediction_is_not_taken_for_a_verdict():
    def deaf(premise, hypothesis):
        return np.zeros(3) if "Gulls" in premise else reader(premise, hypothesis)

    claims = "Gulls nest on the cliff.", "The ferry leaves at noon.", "The ferry leaves at noon. Gulls eat chips."
    rows = nli_jax.score(nli_jax.with_evidence(FunctionScorer(deaf), "windows"), [(PASSAGE, c) for c in claims])
    assert [row["entailment"] for row in rows] == [None, pytest.approx(0.98), None]


def test_padding_changes_no_prediction_of_a_model_that_it_upsets():
    pairs = [(PASSAGE, claim) for claim in FACTS] + [
        (p.premise, p.premise) for p in nli_jax.read_pairs("synthetic:test", limit=40)
    ]
    model = as_function(arbitrary)
    result = nli_jax.compare([model, nli_jax.with_evidence(model)], pairs, rules="padding,no_gain")
    plain, selected = result.models.values()
    assert all(plain.rules[name].violations > 0 == selected.rules[name].violations for name in plain.rules)
    assert (plain.evidence, selected.evidence) == (None, "select") and re.search("evidence +auto +select", str(result))
    assert [name for name, answer in result.disagreements[0]["answers"].items() if "evidence" in answer] == ["B"]


@pytest.mark.parametrize("kind", [as_function, FunctionScorer])
@pytest.mark.parametrize("outermost", [0, 1])
def test_it_composes_with_consistent_decoding_in_either_order(kind, outermost):
    wrappers = nli_jax.with_evidence, nli_jax.consistent
    model = wrappers[outermost](wrappers[1 - outermost](kind(reader)))
    (row,) = nli_jax.score(model, [(PASSAGE, "The ferry leaves at noon.")])
    assert row["entailment"] > 0.9 and row["evidence"] == [[len(PASSAGE) - 25, len(PASSAGE)]]
    assert nli_jax.audit(model, [(PASSAGE, "Gulls nest on the cliff.", "entailment")], rules="R3").evidence == "select"


def test_a_function_never_sees_the_whole_passage_and_stays_a_function():
    queries = []
    model = nli_jax.with_evidence(lambda pairs: queries.extend(pairs) or as_function(reader)(pairs))
    (row,) = model([(PASSAGE, "The ferry leaves at noon.")])
    assert queries == [("The ferry leaves at noon.",) * 2] and row["unaligned"] == []
    (again,) = nli_jax.score(lambda pairs: model(pairs), [(PASSAGE, "The ferry leaves at noon.")])
    assert again["entailment"] == row["entailment"]
    with pytest.raises(InputError, match="auto, select, check, windows or all, not 'best'"):
        nli_jax.with_evidence(model, "best")


def test_an_attack_counts_pairs_and_its_examples_carry_their_evidence():
    inner, seeds = FunctionScorer(arbitrary), [(PASSAGE[-200:], claim) for claim in FACTS]
    options = {"rules": "casing", "budget": 60, "preset": "paper", "max_ratio": math.inf, "parser": "none"}
    result = nli_jax.attack(nli_jax.with_evidence(inner), seeds, **options)
    assert result.to_dict()["evidence"] == "select" and result.finds
    assert len(set(inner.asked)) == len(inner.asked) <= 2 * result.queries <= 120
    for row in (row for find in result.finds for row in find.probabilities):
        assert [row] == nli_jax.score(nli_jax.with_evidence(inner), [(row["premise"], row["hypothesis"])])


@pytest.fixture
def data(tmp_path):
    return write_json_lines(tmp_path / "claims.jsonl", ({"premise": PASSAGE, "hypothesis": claim} for claim in FACTS))


def test_every_command_takes_it_and_records_it(cli, data, tmp_path):
    flags = "--model", STORED_MODEL, "--data", data, "--evidence", "select"
    scored = cli("score", *flags)
    assert scored.rows[0]["evidence"] == [[len(PASSAGE) - 25, len(PASSAGE)]] and "--evidence" not in scored.err
    flags += "--rules", "quoting,casing"
    assert "evidence" in cli("score", *flags).rows[0]["probabilities"][0]
    assert json.loads(cli("audit", *flags, "--json").out)["evidence"] == "select"
    compared = json.loads(cli("compare", *flags, "--model", STORED_MODEL, "--json").out)
    assert [audit["evidence"] for audit in compared["models"].values()] == ["select"] * 2
    attacked = cli("attack", *flags, "--out", tmp_path / "out", "--budget", 40, "--parser", "none", "--limit", 2)
    assert attacked.status == 0 and "<dt>Evidence</dt> <dd>select" in (tmp_path / "out" / "report.html").read_text()
    assert "evidence" in read_json_lines(tmp_path / "out" / "already_broken.jsonl")[0]["probabilities"][0]


def test_scored_rows_serve_as_predictions_but_cannot_be_selected_from(cli, data, tmp_path):
    saved = tmp_path / "saved.jsonl"
    saved.write_text(cli("score", "--model", STORED_MODEL, "--data", data, "--evidence", "select").out)
    flags = "--predictions", saved, "--data", data, "--rules", "ent(P, H) -> ent(P, H)"
    audited = cli("audit", *flags)
    assert audited.status == 0 and "--evidence" not in audited.err
    assert "--evidence needs a model" in cli("audit", *flags, "--evidence", "select").error


def test_it_is_suggested_for_passages_only(caplog):
    model = FunctionScorer(arbitrary)
    for run in (nli_jax.score, nli_jax.audit, lambda judge, pairs: nli_jax.compare([judge, judge], pairs)):
        caplog.clear()
        run(model, [("Gulls nest.", "Birds nest.")])
        run(nli_jax.with_evidence(model), [(PASSAGE[:99], "Birds nest.")])
        assert "evidence=" not in caplog.text
        run(model, [(PASSAGE[:99], "Birds nest.")])
        assert caplog.text.count('evidence="select"') == 1


def test_an_endpoint_is_sent_the_evidence_alone(cli, data, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    server = MockServer(tei(max_input_length=40))
    try:
        rows = cli("score", "--model", server.url, "--api", "tei", "--data", data, "--evidence", "select").rows
    finally:
        server.stop()
    expected = nli_jax.score(nli_jax.with_evidence(FunctionScorer(arbitrary)), data)
    assert [row["entailment"] for row in rows] == pytest.approx([row["entailment"] for row in expected])
    assert "Crate" not in json.dumps(server.posts)
