"""Rules that declare their own labels, and rows with contexts, through every job and every kind of model."""

import gzip
import json
import math
import pickle
import re
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest

import nli_jax
from nli_jax import InputError, Pair, Predictions
from nli_jax.logic.analysis import counterexample
from nli_jax.logic.library import load_rules
from nli_jax.logic.syntax import parse_rules
from nli_jax.text.contexts import TextInContext
from tests.mock_servers import MockServer, chat, completion
from tests.pretrained import save_classifier
from tests.support import read_json_lines, write_json_lines

RULE_FILE = """labels first, second, tie
position: first(X, Y) <-> second(Y, X)
transitivity: first(X, Y) and first(Y, Z) -> first(X, Z)"""
SHIPPED = ["preference", "forced_choice", "paraphrase", "directional"]
ROWS = [
    {"question": "Say a lot.", "first": "One two three.", "second": "One.", "label": "first"},
    {"question": "Be brief.", "first": "One two three.", "second": "One.", "label": "second"},
    {"question": "Say anything.", "first": "Cats purr.", "second": "Dogs bark.", "label": "tie"},
]


def judge(pairs):
    """It prefers the length that the question asks for, and otherwise the first position."""
    verdicts = []
    for pair in pairs:
        lead = (len(pair[0]) - len(pair[1])) * (-1 if pair.context == "Be brief." else 1)
        verdicts.append(
            {"first": 0.1, "second": 0.8, "tie": 0.1} if lead < 0 else {"first": 0.8, "second": 0.1, "tie": 0.1}
        )
    return verdicts


def violations(audit):
    return {name: counts.violations for name, counts in audit.rules.items() if counts.violations}


@pytest.mark.parametrize("rules", [*SHIPPED, RULE_FILE, "LABELS: True False\ntrue -> true(X, X) and not false(X, X)"])
def test_printed_rules_read_back_the_same(rules):
    loaded = load_rules(rules)
    assert parse_rules(str(loaded)) == loaded and not loaded.label_set.is_nli


def test_declaring_the_labels_of_nli_changes_nothing():
    assert parse_rules("labels contradiction, entailment, neutral\nR2: con(X, Y) -> con(Y, X)") == load_rules("R2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labels a, b\nbest(X, Y) -> a(Y, X)", r":2:1: expected one of the declared labels \(a, b\), found 'best'"),
        ("first(X, Y) -> second(Y, X)", ":1:1: .*declare other labels"),
        ("labels one\none(X, Y) -> one(Y, X)", ":1:1: .*2 to 16 different labels"),
        ("labels a, A\na(X, Y) -> a(Y, X)", "different labels"),
        ("labels a, context\na(X, Y) -> a(Y, X)", "cannot name a label context"),
        ("labels a, 2\na(X, Y) -> a(Y, X)", ":1:11: expected a label's name"),
        ("con(X, Y) -> con(Y, X)\nlabels a, b", ":2:1: the labels are declared once, before the first rule"),
        ("preference,R2", "rules for different labels cannot be combined"),
    ],
)
def test_a_faulty_declaration_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        load_rules(text)


@pytest.mark.parametrize("name", SHIPPED)
def test_implications_between_rules_agree_with_enumeration(name):
    rules = load_rules(name).with_arity([1, 2])
    labels, cells = rules.label_set.names, list(product(range(2), repeat=2))

    def is_violated(rule, labelling, sentences):
        holds = [
            labelling[sentences[i], sentences[j]] == atom.label
            for atom, (i, j) in zip(rule.atoms, rule.pairs, strict=True)
        ]
        return all(holds[:-1]) and not holds[-1]

    for rule in rules:
        others = [other for other in rules if other != rule]
        labellings = (dict(zip(cells, choice, strict=True)) for choice in product(labels, repeat=4))
        exists = any(
            is_violated(rule, labelling, (0, 1))
            and not any(is_violated(other, labelling, cell) for other in others for cell in cells)
            for labelling in labellings
        )
        assert bool(counterexample(rule, others)) == exists, rule


def test_the_same_texts_are_judged_apart_in_each_context():
    audit = nli_jax.audit(judge, ROWS, rules="preference")
    assert (audit.accuracy, violations(audit)) == (2 / 3, {"swap_first": 1})
    assert vars(audit.positions) == {
        **{"pairs": 3, "wins": {"first": 4, "second": 2, "tie": 0}},
        **{"consistent": 2, "always_first": 1, "always_second": 0},
    }
    (worst,) = audit.worst
    assert (worst.sentences, worst.context) == (("Cats purr.", "Dogs bark."), "Say anything.")
    assert audit.auc is None and "entailment" not in str(audit)


def test_no_grounding_mixes_contexts():
    rows = [{"question": q, "first": a, "second": b} for q, a, b in ("qab", "qcb", "rbd", "rde")]
    needed = nli_jax.needed_pairs(rows, rules=RULE_FILE)
    expected = {(q, *pair) for q, texts in (("q", "abc"), ("r", "bde")) for pair in permutations(texts, 2)}
    assert {(pair.context, *pair) for pair in needed} == expected


def test_nli_data_has_a_context_only_if_its_column_is_named():
    rows = [{"premise": "a", "hypothesis": "b", "question": "q", "context": "c"}]
    assert nli_jax.needed_pairs(rows, rules="R2")[0].context is None
    assert nli_jax.needed_pairs(rows, rules="R2", context_column="question")[0].context == "q"


def test_a_text_keeps_its_context_through_pickling_and_transformations():
    text = TextInContext("a", "q")
    assert pickle.loads(pickle.dumps(text)) == text != "a"
    rules = "labels first, second, tie\nfirst(X, Y) -> first(shout(X), shout(Y))"
    needed = nli_jax.needed_pairs(ROWS[:2], rules=rules, transforms={"shout": str.upper})
    assert {pair.context for pair in needed if pair[1] == "ONE."} == {"Say a lot.", "Be brief."}


@pytest.mark.parametrize(("name", "same_winner", "right"), [("ChatGPT", 71, 80), ("GPT-4", 95, 95)])
def test_llmbar_gives_its_published_counts(name, same_winner, right, real_data, tmp_path, cli):
    data, saved = real_data / "llmbar" / "natural.jsonl.gz", []
    for row in map(json.loads, gzip.decompress(data.read_bytes()).splitlines()):
        for (one, other), verdict in zip(
            permutations((row["first"], row["second"])), row["verdicts"][name], strict=True
        ):
            probabilities = {label: float(label == verdict) for label in ("first", "second")}
            saved.append({"premise": one, "hypothesis": other, "context": row["question"], **probabilities})
    predictions = write_json_lines(tmp_path / "verdicts.jsonl", saved)
    audit = json.loads(
        cli("audit", "--predictions", predictions, "--data", data, "--rules", "forced_choice", "--json").out
    )
    assert (audit["positions"]["pairs"], audit["positions"]["consistent"]) == (100, same_winner)
    assert audit["accuracy"] == right / 100
    assert sum(rule["violations"] for rule in audit["rules"].values()) == 100 - same_winner
    assert audit["positions"]["wins"]["first"] == sum(row["first"] for row in saved)


def test_saved_predictions_give_the_audit_of_the_model_and_serve_the_gates(tmp_path, cli):
    data = write_json_lines(tmp_path / "rows.jsonl", ROWS)
    needed = cli("pairs", "--data", data, "--rules", "preference").rows
    scored = nli_jax.score(judge, needed, context_column="context")
    saved = write_json_lines(tmp_path / "saved.jsonl", [row | {"latency": 0.5} for row in scored])
    assert nli_jax.audit(Predictions(saved), data, rules="preference") == nli_jax.audit(judge, data, rules="preference")

    command = "audit", "--predictions", saved, "--data", data, "--rules", "preference"
    assert cli(*command, "--fail-above", "swap_second=0", "--out", tmp_path / "out").status == 0
    assert cli(*command, "--fail-above", "swap_first=0.4").status == 1
    assert cli(*command, "--baseline", tmp_path / "out" / "audit.json").status == 0
    assert read_json_lines(tmp_path / "out" / "all_violations.jsonl")[0]["context"] == "Say anything."
    assert "Context: Say anything." in (tmp_path / "out" / "report.html").read_text()

    write_json_lines(data, [row | {"question": row["question"] + " Please."} for row in ROWS])
    assert "lacks 6 of the 6 pairs" in cli(*command).error
    assert "not those of this audit" in cli(*command, "--baseline", tmp_path / "out" / "audit.json").error


@pytest.mark.parametrize(
    "content",
    [
        "Instruction;Response A;Response B;Winner\n"
        "Say a lot.;One two three.;One.;First\n\nBe brief.;One two three.;One.;SECOND\n",
        "My judge's verdicts\nprompt\toutput_1\toutput_2\tlabel\n"
        "Say a lot.\tOne two three.\tOne.\tfirst\nBe brief.\tOne two three.\tOne.\tsecond\n",
    ],
)
def test_tables_are_read_under_their_usual_column_names(content, tmp_path):
    (tmp_path / "rows.csv").write_text(content)
    expected = [Pair(row["first"], row["second"], row["label"], context=row["question"]) for row in ROWS[:2]]
    assert nli_jax.read_pairs(tmp_path / "rows.csv", ["first", "second", "tie"]) == expected


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "csv"])
def test_responses_and_predictions_are_read_from_any_kind_of_table(suffix, tmp_path):
    predictions = nli_jax.score(judge, nli_jax.needed_pairs(ROWS, rules="preference"))
    for name, rows in {"rows": ROWS, "predictions": predictions}.items():
        write = getattr(pd.DataFrame(rows), {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))
        write(tmp_path / f"{name}.{suffix}", index=False)
    audit = nli_jax.audit(
        Predictions(tmp_path / f"predictions.{suffix}"), tmp_path / f"rows.{suffix}", rules="preference"
    )
    assert audit == nli_jax.audit(judge, ROWS, rules="preference")


def test_a_misspelt_context_column_is_refused():
    with pytest.raises(InputError, match="no questoin among the fields"):
        nli_jax.audit(judge, [row | {"context": "c"} for row in ROWS], rules="preference", context_column="questoin")


def test_numbered_labels_are_never_guessed():
    rows = [row | {"label": number} for number, row in enumerate(ROWS)]
    with pytest.raises(InputError, match='label_order="first,second,tie"'):
        nli_jax.audit(judge, rows, rules="preference")
    assert nli_jax.audit(judge, rows, rules="preference", label_order="first,second,tie").accuracy == 2 / 3


@pytest.mark.parametrize(
    "job", [nli_jax.audit, lambda model, rows, rules: nli_jax.compare([model, model], rows, rules=rules)]
)
@pytest.mark.parametrize(
    ("rules", "label", "named"),
    [
        ("preference", "draw", "the rules have first, second, tie; the data has first, draw"),
        ("forced_choice", "second", "the rules have first, second; the data has first, second"),
        ("R2", "second", "the rules have entailment, neutral, contradiction; the data has first, second"),
    ],
)
def test_labels_that_disagree_are_named_for_the_rules_the_data_and_the_model(job, rules, label, named):
    for rows in ([("a", "b", "first"), ("c", "d", label)], [Pair("a", "b", "first"), Pair("c", "d", label)]):
        with pytest.raises(InputError, match=f"{named}; and the model has first, second, tie"):
            job(judge, rows, rules=rules)


def test_an_nli_model_is_refused_by_every_job_with_other_rules(tiny_bert):
    for job in (nli_jax.audit, nli_jax.attack, nli_jax.score, nli_jax.repair):
        with pytest.raises(InputError, match=r"first, second, tie; .*the model has entailment, neutral, contradiction"):
            job(tiny_bert, ROWS * 2, rules="preference")


def test_what_needs_entailment_refuses_another_task():
    with pytest.raises(InputError, match="needs a model that predicts entailment"):
        nli_jax.audit(judge, ROWS, rules="preference", evidence="select")
    with pytest.raises(InputError, match="needs a model that predicts entailment"):
        nli_jax.check(judge, [{"contexts": ["It rains."], "answer": "It is wet."}])


def test_a_comparison_shows_position_bias_and_the_context_of_a_disagreement(tmp_path):
    def always_first(pairs):
        return [{"tie": 0, "second": 0, "first": 1} for _ in pairs]

    result = nli_jax.compare({"good": judge, "biased": always_first}, ROWS, rules="preference", out=tmp_path)
    assert [case["context"] for case in result.disagreements] == ["Be brief."]
    assert re.search(r"first position wins, both orders +66.67% +100.00%", str(result))


def test_decoding_runs_both_orders_and_calls_an_undecided_pair_a_tie():
    rows = nli_jax.score(judge, ROWS, rules="preference", consistent=True)
    assert [max(("first", "second", "tie"), key=row.get) for row in rows] == ["first", "second", "tie"]
    assert nli_jax.audit(judge, ROWS, rules="preference", consistent=True).violations == 0


def test_a_group_gets_the_likeliest_transitive_order():
    rng, texts = np.random.default_rng(3), ["a", "b", "c", "d"]
    chance_of_first = {pair: rng.uniform(0.05, 0.95) for pair in product(texts, repeat=2)}

    def noisy(pairs):
        assert {pair.context for pair in pairs} == {"Why?"}
        return [{"first": chance_of_first[pair], "second": 1 - chance_of_first[pair]} for pair in pairs]

    def likelihood(order):
        wins = ((one, other) for n, one in enumerate(order) for other in order[n + 1 :])
        return math.prod(chance_of_first[one, other] * (1 - chance_of_first[other, one]) for one, other in wins)

    group = [{"question": "Why?", "responses": texts}]
    assert nli_jax.audit(noisy, group, rules="forced_choice").rules["transitivity"].violations
    assert not nli_jax.audit(noisy, group, rules="forced_choice", consistent=True).rules["swap_first"].violations
    (decoded,) = nli_jax.score(noisy, group, rules="forced_choice", consistent=True)
    assert tuple(texts[n] for n in decoded["ranking"]) == max(permutations(texts), key=likelihood)


def test_paraphrases_fall_into_classes():
    def same_initial(pairs):
        return [{"paraphrase": 0.1 + 0.8 * (a[0] == b[0]), "different": 0.9 - 0.8 * (a[0] == b[0])} for a, b in pairs]

    assert nli_jax.decode_group(same_initial, ["ant", "bee", "ape"], rules="paraphrase").classes == ((0, 2), (1,))


@pytest.mark.parametrize(
    "options", [{"edits": "negation"}, {"preset": "paper", "parser": "none", "strategy": "random"}]
)
def test_an_attack_keeps_each_seed_in_its_context_and_its_examples_can_be_audited(options, tmp_path):
    seeds = [
        Pair(*pair.texts, context=f"Question {n}?")
        for n, pair in enumerate(nli_jax.read_pairs("synthetic:dev", limit=8))
    ]
    seeds.append(Pair("The shop is old. " * 30 + "A dog is here.", "A dog is here.", context="A long one?"))
    originals, contexts = {text for seed in seeds for text in (seed.premise, seed.hypothesis)}, set()

    def breaks_when_edited(pairs):
        contexts.update(pair.context for pair in pairs)
        wins = [a > b or not {a, b} <= originals for a, b in pairs]
        return [{"first": win, "second": 1 - win} for win in wins]

    result = nli_jax.attack(
        breaks_when_edited, seeds, rules="forced_choice", max_ratio=math.inf, out=tmp_path, **options
    )
    assert contexts == {seed.context for seed in seeds} and result.finds
    by_context = {seed.context: (seed.premise, seed.hypothesis) for seed in seeds}
    assert all(find.seed_sentences[:2] == by_context[find.context] for find in result.finds)
    again = nli_jax.audit(breaks_when_edited, tmp_path / "violations.jsonl", rules="forced_choice")
    assert again.violations >= len(result.finds) and None not in contexts


def test_a_served_judge_gets_the_default_prompt_with_the_quoted_context(monkeypatch):
    def answer(body):
        lines = re.findall(r"^(?:Instruction|Response [AB]): (.*)$", body["messages"][0]["content"], re.MULTILINE)
        question, first, second = map(json.loads, lines)
        is_first = (len(first) - len(second)) * (-1 if question == "Be brief." else 1) >= 0
        return completion("A" if is_first else "B")

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    server = MockServer(chat(answer))
    try:
        audit = nli_jax.audit(server.url, ROWS, api="openai", rules="preference")
        with pytest.raises(InputError, match=r"the prompt has \{context\}, but no row has one"):
            nli_jax.audit(server.url, [("a", "b")], api="openai", rules="preference")
    finally:
        server.stop()
    assert audit.positions == nli_jax.audit(judge, ROWS, rules="preference").positions


def test_select_labels_each_reverse_as_the_rules_imply():
    rows = nli_jax.select(judge, ROWS[:2], k=2, rules=load_rules("preference").with_arity([2])).rows
    assert {(row["context"], row["label"]) for row in rows if row["label_source"] == "implied"} == {
        ("Say a lot.", "second"),
        ("Be brief.", "first"),
    }


def test_the_rule_loss_takes_logits_in_the_declared_order():
    loss = nli_jax.rule_loss("labels same, other, unsure, none\nsame(X, Y) -> same(Y, X)")
    assert float(loss(np.log([[0.7, 0.1, 0.1, 0.1], [0.2, 0.6, 0.1, 0.1]]))) == pytest.approx(0.5, abs=1e-6)


@pytest.fixture
def longer_wins(tmp_path):
    """Pairs that are labelled in one order only, so that the rules must teach the other."""
    pairs = nli_jax.read_pairs("synthetic:dev", limit=96)
    rows = [
        {
            "question": f"Question {n % 2}?",
            "first": f"{pair.premise} Truly.",
            "second": pair.hypothesis,
            "label": "first",
        }
        for n, pair in enumerate(pairs)
    ]
    return write_json_lines(tmp_path / "rows.jsonl", rows)


def test_a_study_trains_a_word_level_model_on_declared_labels(longer_wins, tmp_path):
    config = {"rules": "forced_choice", "anchor": False, "data.train": str(longer_wins), "data.dev_from_train": 16}
    config |= {"model.size": 16, "model.random_dimensions": 16, "lm.epochs": 0, "train.epochs": 0}
    config |= {"regularise.steps": 40, "regularise.batch_size": 16, "regularise.learning_rate": 0.02}
    (tmp_path / "mine.py").write_text(
        "from nli_jax.studies.spec import Violations, grid\n"
        f"def get_study(): return grid({config!r}, {{'in_batch.weight': [1.0]}}, [Violations({str(longer_wins)!r})])\n"
    )
    with_rules, control = (row["figures"] for row in nli_jax.study(tmp_path / "mine.py", workdir=tmp_path / "w").rows)
    assert control["first wins"] == 1 and with_rules["same in both orders"] > 0.9 and "R2" not in control

    folder = tmp_path / "w" / "runs" / "in_batch.weight=1.0" / "seed-0"
    nli_jax.export(folder, out=tmp_path / "export", format="safetensors")
    assert nli_jax.load(tmp_path / "export").labels == ("first", "second")


def test_a_run_gives_an_nli_transformer_a_new_output_layer(longer_wins, tiny_bert, tmp_path):
    config = {"init_from": tiny_bert, "rules": "preference", "data.train": longer_wins, "data.dev_from_train": 8}
    config |= {"train.steps": 2, "regularise.steps": 2, "swap": 0.5, "search.weight": 0, "in_batch.pool_weight": 0}
    result = nli_jax.run(config, workdir=tmp_path / "run")
    start, original = nli_jax.load(result.folder / "base"), nli_jax.load(tiny_bert)
    assert nli_jax.load(result.folder).labels == start.labels == ("first", "second", "tie")
    changed = [
        name for name, array in start.params["params"].items() if (array != original.params["params"][name]).any()
    ]
    assert sorted(changed) == ["classifier.bias", "classifier.weight"]


def test_a_classifier_names_its_own_labels_and_a_long_pair_gets_no_prediction(tmp_path):
    save_classifier(tmp_path, labels=("Paraphrase", "Different"))
    audit = nli_jax.audit(
        tmp_path, [("A dog runs.", "A cat sleeps."), ("A dog runs. " * 40, "No.")], rules="paraphrase"
    )
    assert audit.predicted.keys() == {"paraphrase", "different"} and audit.truncated == audit.unanswered == 3
