import csv
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import nli_jax
from nli_jax.data.logs import as_logs
from nli_jax.evidence.checker import claims_of, first_checker_query
from nli_jax.scoring.callables import as_scorer
from nli_jax.text.transforms.words import words
from tests.pretrained import save_classifier
from tests.support import ROOT, STORED_MODEL, read_json_lines, write_json_lines

CONTEXTS = [
    "The Harlow bridge opened in 1932. It carries trams.",
    "  The tunnel is shut on Sundays. Tolls ended in 2005.",
]
TRUE, FALSE = "Tolls ended in 2005.", "Tolls ended in 1999."


class Model:
    """It finds a claim entailed if the evidence has its words in order, and keeps what it is asked."""

    def __init__(self):
        self.asked = []

    def __call__(self, pairs):
        self.asked += pairs
        holds = [" ".join(words(h)) in " ".join(words(p)) for p, h in pairs]
        return [{"entailment": 0.98 * is_true, "neutral": 1 - 0.98 * is_true, "contradiction": 0} for is_true in holds]


def rows(*answers, **fields):
    return [{"contexts": CONTEXTS, "answer": answer, **fields} for answer in answers]


def quoted(contexts, sentence):
    return [contexts[at["context"]][at["start"] : at["end"]] for at in sentence["evidence"]]


def test_a_row_has_each_sentences_verdict_and_evidence_in_the_users_own_text():
    answer = f"  Sure!\n- {TRUE} [2]\n- The Harlow bridge opened in 1999."
    (row,) = nli_jax.check(model := Model(), rows(answer, id=7))
    assert list(row) == ["id", "verdict", "supported", "probability", "sentences"]
    assert row["verdict"] == "unsupported" and (row["id"], row["supported"]) == (7, False)
    lead_in, true, false = row["sentences"]
    assert lead_in == {"start": 2, "end": 7, "verdict": "no_claim", "probability": None, "evidence": []}
    assert (answer[true["start"] : true["end"]], true["verdict"], quoted(CONTEXTS, true)) == (TRUE, "supported", [TRUE])
    assert false["verdict"] == "unsupported" and row["probability"] == false["probability"] < 0.5 < true["probability"]
    assert (
        model.asked == [first_checker_query(pair.texts) for pair in claims_of(as_logs(rows(answer)))]
        and len(model.asked) == 2
    )


def test_logs_are_read_under_each_tools_names(tmp_path):
    documents = [SimpleNamespace(page_content=CONTEXTS[0]), {"page_content": CONTEXTS[1], "metadata": {}}]
    log_rows = [
        {"user_input": "When?", "retrieved_contexts": np.array(CONTEXTS), "response": TRUE},
        {"input": "When?", "context": None, "retrieval_context": CONTEXTS, "actual_output": TRUE},
        {"input": "When?", "context": documents, "answer": TRUE},
    ]
    with (tmp_path / "log.csv").open("w", newline="") as file:
        cells = [[written, TRUE] for written in (repr(CONTEXTS), json.dumps(CONTEXTS), str(np.array(CONTEXTS)))]
        csv.writer(file).writerows([["Retrieved Contexts", "Response"], *cells])
    expected = nli_jax.check(Model(), rows(TRUE)) * 3
    assert nli_jax.check(Model(), log_rows) == nli_jax.check(Model(), tmp_path / "log.csv") == expected


def test_two_columns_of_contexts_that_differ_are_refused_and_the_suggested_setting_chooses_one():
    same = {"contexts": CONTEXTS, "retrieved_contexts": CONTEXTS, "text": "A note.", "answer": TRUE}
    differing = same | {"contexts": ["Something else."]}
    agreeing, refused = as_logs([same, differing])
    assert agreeing.contexts == CONTEXTS and 'premise_column="retrieved_contexts"' in refused.error
    with pytest.raises(nli_jax.InputError, match="both contexts and retrieved_contexts could be the premise"):
        nli_jax.needed_pairs([differing])
    chosen = {"premise_column": "retrieved_contexts"}
    assert nli_jax.check(Model(), [differing], **chosen) == nli_jax.check(Model(), [same])
    assert nli_jax.needed_pairs([differing], **chosen) == nli_jax.needed_pairs([same])


def test_a_row_that_cannot_be_checked_has_its_own_error(tmp_path):
    many = " ".join(f"Toll {n} ended." for n in range(1000))
    bad = [*rows(" ", "Yes.", many), {"contexts": [], "answer": TRUE}, {"contexts": [3], "answer": TRUE}, {}]
    bad += rows(TRUE, unsupported_spans=[[5, 99]])
    lines = [
        *(json.dumps(row | {"id": "x"} if row else row) for row in bad),
        '{"answer": "cut',
        json.dumps(rows(TRUE)[0]),
    ]
    (file := tmp_path / "log.jsonl").write_text("\n".join(lines))
    *failed, last = result = nli_jax.check(Model(), file, fail_above="unsupported=0.5")
    reasons = ":1: the answer is empty", "states nothing", "over 120,000", ":4: the contexts are empty", ":5: a context"
    for row, reason in zip(failed, (*reasons, ":6: no answer", ":7: a span", ":8: the answer is on"), strict=True):
        assert list(row) == ["id", "error"] and reason in row["error"]
    assert failed[0]["id"] == "x" and last["supported"] and not result.passed
    file.write_text('{"docs": ["a"], "reply": "a"}')
    with pytest.raises(nli_jax.InputError, match=r"log.jsonl:1: no answer .* `hypothesis_column`"):
        nli_jax.check(Model(), file)
    assert nli_jax.check(Model(), file, premise_column="docs", hypothesis_column="reply")[0]["sentences"]


@pytest.mark.parametrize(
    ("contexts", "answer"),
    [
        (["Fares vary. Gold cards include", "lounge access is never offered."], "Gold cards include lounge access."),
        (["Norvik makes rails.", "It went bankrupt. The yard was sold."], "Norvik went bankrupt."),
    ],
)
def test_no_sentence_or_pronoun_reaches_into_another_chunk(contexts, answer):
    model = Model()
    for chunks in (contexts, contexts[::-1]):
        (row,) = nli_jax.check(model, [{"contexts": chunks, "answer": answer}])
        assert not row["supported"] and len({at["context"] for at in row["sentences"][0]["evidence"]}) == 1
    ((evidence, _),) = set(model.asked)
    assert "Norvik" not in evidence and "include lounge" not in evidence


def test_a_record_is_read_as_fields():
    review = 'We waited a "long" while.\nThe café serves fine soup, and we will surely come back for more.'
    record = json.dumps({"hours": {"Monday": "9:0-17:0"}, "OutdoorSeating": False, "WiFi": None, "reviews": [review]})
    answer = "The café serves fine soup. It has outdoor seating. It has no outdoor seating. It has Wi-Fi."
    (row,) = nli_jax.check(model := Model(), [{"contexts": record, "answer": answer}])
    soup, seating, no_seating, wifi = row["sentences"]
    assert [sentence["verdict"] for sentence in (soup, seating, wifi)] == ["supported", "unsupported", "unsupported"]
    assert no_seating["probability"] > seating["probability"]
    assert quoted([record], seating)[0] == '"OutdoorSeating": false'
    assert model.asked[0][0].startswith(
        'Hours Monday: 9:0-17:0. Outdoor Seating: no. WiFi: unknown. We waited a "long"'
    )


def labelled_rows():
    """The labels are more lenient than the default weights, and one in seven is wrong."""
    answers = [TRUE, FALSE, "It carries trams.", "Sadly, the tunnel is shut on Sundays.", "Lorries paid double."] * 8
    faulty = [(n % 5 in (1, 4)) != (n % 7 == 0) for n in range(len(answers))]
    return [rows(f"Sure! {a}", unsupported_spans=[[6, 9]] * bad)[0] for a, bad in zip(answers, faulty, strict=True)]


def test_figures_against_labels_are_those_of_scikit_learn():
    result = nli_jax.check(Model(), log_rows := labelled_rows())
    truths, flags = [bool(row["unsupported_spans"]) for row in log_rows], [not row["supported"] for row in result]
    figures, doubts = result.summary["labels"]["answers"], [-row["probability"] for row in result]
    expected = precision_score(truths, flags), recall_score(truths, flags), roc_auc_score(truths, doubts)
    for name, value in zip(("precision", "recall", "auc"), expected, strict=True):
        assert figures[f"{name}_ci95"][0] < figures[name] == pytest.approx(value) and figures[f"{name}_ci95"][1] > value
    assert result.summary["labels"]["sentences"]["count"] == 2 * len(log_rows)
    assert {(mistake["kind"], truths[mistake["row"]]) for mistake in result.summary["worst"]} == {
        ("miss", True),
        ("false alarm", False),
    }


@pytest.mark.parametrize("whole", [False, True])
def test_a_fitted_calibration_meets_its_aim_and_is_stored(whole, tmp_path):
    log_rows = labelled_rows()
    log_rows = (
        [rows(row["answer"], supported=not row["unsupported_spans"])[0] for row in log_rows] if whole else log_rows
    )
    before, fitted = nli_jax.check(Model(), log_rows), nli_jax.check(Model(), log_rows, for_precision=0.8, out=tmp_path)
    unfitted, refitted = (checked.summary["labels"]["answers"] for checked in (before, fitted))
    assert unfitted["precision"] < 0.8 <= refitted["precision"] and refitted["recall"] > 0.7
    assert nli_jax.check(Model(), log_rows, for_recall=0.9).summary["labels"]["answers"]["recall"] >= 0.9
    assert nli_jax.check(Model(), log_rows, calibration=tmp_path / "calibration.json") == fitted != before
    with pytest.raises(nli_jax.InputError, match=r"no threshold gives `for_precision=1.0`"):
        nli_jax.check(Model(), log_rows, for_precision=1)
    with pytest.raises(nli_jax.InputError, match="fitting needs 10"):
        nli_jax.check(Model(), log_rows[:9], for_recall=0.5)


def test_a_stored_calibration_in_a_models_folder_is_used(tmp_path):
    stored = (ROOT / "tests" / "stored" / "calibration-v1.json").read_text()
    scorer = as_scorer(Model(), (TRUE, TRUE))
    scorer.origin = {"model": str(tmp_path)}
    (tmp_path / "calibration.json").write_text(stored)
    (row,) = nli_jax.check(scorer, rows(FALSE))  # 2 - 1 × log(1 + one new number)
    assert row["probability"] == pytest.approx(1 / (1 + 2 * np.exp(-2))) and not row["supported"]
    for old, new, fault in (
        ('"version": 1', '"version": 9', "newer"),
        ("new_numbers", "x", "no feature"),
        ("0.9", "7", "less"),
    ):
        (tmp_path / "calibration.json").write_text(stored.replace(old, new))
        with pytest.raises(nli_jax.InputError, match=fault):
            nli_jax.check(scorer, rows(FALSE))


def test_the_weights_of_release_0_2_give_the_probabilities_that_they_gave_then():
    answers = "The Harlow bridge opened in 1932.", "Tolls on the old bridge ended in 1932."
    log_rows = rows(*answers, "Lee shut the tunnel on Sundays at 5 pm.")
    result = nli_jax.check(Model(), log_rows, calibration=ROOT / "tests/stored/calibration-v1-shipped.json")
    assert [row["probability"] for row in result] == pytest.approx([0.98569244, 0.79679445, 0.07122654])


@pytest.mark.parametrize("calibration", [None, "calibration-v1.json", "calibration-v2.json"])
def test_no_calibration_passes_what_the_model_finds_contradicted(calibration):
    def three_labels(pairs):
        return [{"entailment": 0.45, "neutral": 0.05, "contradiction": 0.5} for _ in pairs]

    def two_labels(pairs):
        return [{"entailment": " not " in h, "not_entailment": " not " not in h} for _, h in pairs]

    for model in (three_labels, two_labels):
        path = calibration and ROOT / "tests/stored" / calibration
        (row,) = nli_jax.check(model, rows("The tunnel is shut on Sundays."), calibration=path)
        assert row["verdict"] == "contradicted" and row["probability"] <= 0.01


def always(entailment):
    return lambda pairs: [{"entailment": entailment, "not_entailment": 1 - entailment} for _ in pairs]


def test_a_quotation_does_not_pass_if_the_model_rejects_it():
    assert [nli_jax.check(always(p), rows(TRUE))[0]["supported"] for p in (0.49, 0.6)] == [False, True]


@pytest.mark.parametrize(
    ("true", "false"),
    [
        ("The dose is 0.05 g.", "The dose is 50 mcg."),
        ("The margin is -3.5 percent.", "The margin is 3.5%."),
        ("See [this](https://a.example/form).", "See [this](https://a.example/for)."),
        ("Write to help@a.example.", "Write to elp@a.example."),
        ("```python\nrun(n = 30)\n```", "```python\nrun(n=3)\n```"),
    ],
)
def test_a_wrong_sign_unit_address_or_code_fails_even_if_the_model_is_sure(true, false):
    context = "The dose is 50 mg. The margin is -3.5%. See https://a.example/form or help@a.example. Call `run(n=30)`."
    passed, failed = nli_jax.check(always(1.0), [{"contexts": context, "answer": answer} for answer in (true, false)])
    assert (passed["verdict"], failed["verdict"]) == ("supported", "unsupported")
    assert failed["sentences"][0]["reason"].startswith("The contexts")


@pytest.mark.parametrize(
    "contexts",
    [
        [{"plan": "Team", "price": "$42"}, {"plan": "Starter", "price": "$12"}],
        ["| Plan | price |\n|--|--|\n| Team | $42 |\n| Starter | $12 |"],
    ],
)
def test_a_value_from_another_row_is_missing(contexts):
    log_rows = [{"contexts": contexts, "answer": f"The Team plan costs {price}."} for price in ("$42", "$12")]
    assert [row["supported"] for row in nli_jax.check(always(0.9), log_rows)] == [True, False]
    nli_jax.check(model := Model(), log_rows)
    assert all("Team price: $42." in evidence and "Starter price: $12." in evidence for evidence, _ in model.asked)


def test_long_contexts_are_shown_more_widely_only_while_the_model_is_unsure():
    contexts = [*CONTEXTS, " ".join(f"Ferry {n} sails at dawn." for n in range(100))]
    nli_jax.check(model := Model(), [{"contexts": contexts, "answer": f"{TRUE} {FALSE}"}])
    (closest, _), (_, unsure), (wide, again) = model.asked
    assert closest == TRUE and unsure == again == FALSE and TRUE in wide and 190 < len(wide.split()) <= 200
    nli_jax.check(model := Model(), rows(TRUE, FALSE), context_words=0)
    assert model.asked[-2:] == [(TRUE, TRUE), (TRUE, FALSE)]


def test_a_short_answer_is_checked_with_its_question():
    nli_jax.check(model := Model(), [*rows("Yes.", question="Did tolls end?"), *rows("2005", question="When?")])
    assert {"Did tolls end? Yes.", "When? 2005"} <= {hypothesis for _, hypothesis in model.asked}


@pytest.mark.parametrize(
    ("context", "answer", "language"),
    [
        ("Музей работает по понедельникам.", "Музей не работает по понедельникам.", "ru"),
        ("図書館は月曜日に開いています。", "図書館は月曜日に開いていません。", "ja"),
        ("阅览室周一关闭。", "阅览室周一不关闭。", "zh"),
        ("The museum is open.", "Le musée n'est pas ouvert le lundi.", "fr"),
        ("Das Museum ist montags nicht geöffnet.", "The Museum is open.", "de"),
    ],
)
def test_a_language_that_the_model_does_not_read_is_an_error(context, answer, language):
    log_rows = [{"contexts": context, "answer": answer}]
    assert f'`languages="en,{language}"`' in nli_jax.check(always(1.0), log_rows)[0]["error"]
    assert "verdict" in nli_jax.check(always(1.0), log_rows, languages=f"en,{language}")[0]


def test_an_answer_with_no_claims_is_counted_and_fails_the_gate_unless_it_has_its_own_limit():
    log_rows = rows(*["I don't know."] * 4, *[TRUE] * 6)
    result = nli_jax.check(Model(), log_rows, fail_above="unsupported=0.1")
    assert [result[0][key] for key in ("verdict", "supported", "probability")] == ["no_claim", False, None]
    assert (result.summary["no_claim"], result.summary["unsupported"], result.passed) == (4, 0, False)
    limits = (f"unsupported=0.1,no_claim={share}" for share in (0.5, 0.3))
    assert [nli_jax.check(Model(), log_rows, fail_above=limit).passed for limit in limits] == [True, False]


def numbered(false, **fields):
    return [rows(FALSE if n in false else TRUE, id=n, **fields)[0] for n in range(100)]


def test_the_baseline_is_paired_row_by_row(tmp_path):
    nli_jax.check(Model(), numbered(range(10)), out=tmp_path)

    def passes(log_rows):
        return nli_jax.check(Model(), log_rows, baseline=tmp_path / "check.json").passed

    assert not passes(numbered(range(19))) and not passes(numbered(range(19))[::-1])
    assert passes(numbered(range(10))[::-1]) and passes(numbered(range(11)))
    assert passes(numbered(range(10, 29))), "19 changes for the worse and 10 for the better may be chance"
    assert not passes([row | {"id": -row["id"]} for row in numbered(range(10, 29))]), "these rows cannot be paired"


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_checker_whose_recall_fell_fails_the_baseline(is_stored, tmp_path):
    log_rows = [row | {"supported": row["answer"] == TRUE} for row in numbered(range(10))]
    nli_jax.check(Model(), log_rows, out=tmp_path)
    baseline = ROOT / "tests/stored/check-v1.json" if is_stored else tmp_path / "check.json"
    assert nli_jax.check(Model(), log_rows, baseline=baseline).passed
    assert not nli_jax.check(Model(), numbered(range(19)), baseline=baseline).passed
    (failed,) = (check for check in nli_jax.check(always(1.0), log_rows, baseline=baseline).checks if not check.passed)
    assert failed.finding.startswith("recall")


def test_gates(tmp_path):
    good, bad = rows(*[TRUE] * 19, FALSE, supported=True), rows(*[TRUE, FALSE] * 10, supported=True)
    nli_jax.check(Model(), good, out=tmp_path)
    for gate in {"fail_above": "unsupported=0.1"}, {"min_accuracy": 0.9}, {"baseline": tmp_path / "check.json"}:
        assert [nli_jax.check(Model(), data, **gate).passed for data in (good, bad)] == [True, False]
    assert not nli_jax.check(Model(), rows(TRUE), fail_above="unsupported=0.1").passed


def test_the_command_prints_the_rows_and_writes_a_page_in_which_text_stays_text(tmp_path, cli):
    hostile = "<script>alert(1)</script> Tolls ended in 1999."
    log_rows = [{"id": hostile, "question": hostile, "contexts": [hostile], "answer": hostile}, *rows(FALSE, "")]
    write_json_lines(file := tmp_path / "log.jsonl", log_rows)
    result = cli(
        "check", "--model", STORED_MODEL, "--data", file, "--out", tmp_path / "out", "--fail-above", "unsupported=0"
    )
    printed = [json.loads(line) for line in result.out.splitlines()]
    assert result.status == 1 and printed == nli_jax.check(STORED_MODEL, file) == read_json_lines(
        tmp_path / "out/checked.jsonl"
    )
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<script" not in page and page.count("&lt;script") == 5 and f"<mark>{TRUE}</mark>" in page


def test_after_the_warm_up_no_length_compiles_and_threads_agree(tmp_path, caplog):
    model = nli_jax.load(save_classifier(tmp_path, max_position_embeddings=192))
    logs = [[{"contexts": ["a dog runs " * n, "the cat sleeps"], "answer": "a dog runs " * n}] for n in range(1, 20, 2)]
    nli_jax.check(model, [], warm_up=True)
    with jax.log_compiles():
        alone = [nli_jax.check(model, log) for log in logs]
    assert "Compiling" not in caplog.text and all("sentences" in row for (row,) in alone[:2])
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda log: nli_jax.check(model, log), logs)) == alone


def test_the_checker_keeps_the_rules_for_answers_that_the_bare_model_breaks():
    log_rows = rows(TRUE, "The Harlow bridge opened in 1932.", unsupported_spans=[])
    log_rows = [
        row | {"contexts": [*CONTEXTS, "The ferry, which is old, sails to the island in the summer only."]}
        for row in log_rows
    ]
    checked, bare = (nli_jax.audit(Model(), log_rows, rules="answers", evidence=how) for how in ("check", "all"))
    assert checked.accuracy == 1 and all(rule.body and not rule.violations for rule in checked.rules.values())
    assert bare.rules["lead_in"].violations == bare.rules["citation"].violations == 2


def test_a_violation_says_whether_it_comes_from_the_selection():
    decoy = "Tolls ended in disputes, and ended in 2005."
    transforms = {"decoy": lambda text: f"Tolls ended in 2005 nowhere. {text}", "keep": lambda text: f"{text} {decoy}"}

    def model(pairs):
        return [{"entailment": p == h, "not_entailment": p != h} for p, h in pairs]

    rules = "selection: ent(P, H) -> ent(decoy(P), H)\nmodel: ent(P, H) -> not ent(keep(P), H)"
    filler = " Rain fell all week." * 60  # Shorter contexts are shown whole.
    pairs = [(" ".join(CONTEXTS) + filler, TRUE)]
    result = nli_jax.audit(model, pairs, rules=rules, transforms=transforms, evidence="select")
    assert {violation.rule: violation.to_dict().get("from_selection") for violation in result.worst} == {
        "selection": True,
        "model": None,
    }


def test_training_pairs_take_the_labels_that_a_log_settles():
    both = f"{TRUE} {FALSE}"
    log_rows = [
        *rows(both, unsupported_spans=[[25, 30]]),
        *rows(both, FALSE, supported=False),
        *rows(both, supported=True),
    ]
    labels = [pair.label for pair in claims_of(as_logs([*log_rows, *rows(TRUE, "")]))]
    assert labels == ["entailment", "not_entailment", None, None, "not_entailment", "entailment", "entailment", None]


def test_the_default_model_gets_the_awkward_answers_right(real_data):
    files = sorted((real_data.parent / "inputs/answers").iterdir())
    logs = [(file.stem, log) for file in files for log in as_logs(file)]
    log_rows = [{"question": log.question, "contexts": log.contexts, "answer": log.answer} for _, log in logs]
    outcomes = {True: [], False: []}
    for (name, log), row in zip(logs, nli_jax.check(log_rows), strict=True):
        truth, passed = name != "chunks" if log.supported is None else log.supported, bool(row.get("supported"))
        outcomes[truth].append(passed)
        assert passed == truth or name == "support_desk" or "another language" in row.get("error", ""), log
        assert log.label != "contradiction" or row["verdict"] == "contradicted"
    assert np.mean(outcomes[False]) <= 0.05 and np.mean(outcomes[True]) >= 0.85


@pytest.mark.long
def test_minilm_reads_formatted_text_as_it_reads_plain_text(real_data):
    model = nli_jax.load("cross-encoder/nli-MiniLM2-L6-H768")
    for name in ("cited_answer", "et_al", "markdown_answer", "numbered_answer", "stray_quote", "wrapped_lines"):
        file = real_data.parent / f"inputs/answers/{name}.jsonl"
        assert nli_jax.audit(model, file, rules="R1", evidence="select").accuracy == 1, name
        assert nli_jax.check(model, file, min_accuracy=1).passed, name
