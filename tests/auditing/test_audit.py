import json
import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score, log_loss, recall_score, roc_auc_score

from nli_jax import InputError, Pair, audit, score
from nli_jax.auditing.result import TripleCounts
from nli_jax.base.statistics import clustered_wilson
from nli_jax.logic.library import load_rules
from nli_jax.logic.rules import RuleSet
from nli_jax.search.result import Attack
from nli_jax.text.labels import LABELS, TWO_LABELS
from tests.support import FunctionScorer, arbitrary, certain, plain_loss, plain_verdict, rule_sets

PAIRS = [
    *(Pair("a", "b", "entailment"), Pair("a", "c", "neutral"), Pair("a", "b"), Pair("c", "d")),  # c links two pools
    *(Pair("e", "f", "contradiction"), Pair("e", "b"), Pair("g", "h")),  # a shared hypothesis links none
]
POOLS = ["abcd", "efb", "gh"]


@settings(max_examples=25)
@given(rule_sets)
def test_counts_equal_a_plain_loop(rules):
    scorer = FunctionScorer(arbitrary)
    result = audit(scorer, PAIRS, rules=rules)
    assert len(scorer.asked) == len(set(scorer.asked))
    for rule in rules:
        given_sets = [(pair.premise, pair.hypothesis) for pair in PAIRS]
        pooled = [sentences for pool in POOLS for sentences in permutations(pool, rule.arity)]
        sets = {1: [(text,) for pair in given_sets for text in pair], 2: given_sets}.get(rule.arity, pooled)
        body, violations = np.sum([plain_verdict(rule, sentences, arbitrary) for sentences in sets], axis=0)
        counts = result.rules[rule.name]
        assert (counts.groundings, counts.body, counts.violations) == (len(sets), body, violations)
        assert counts.rate == (violations / body if body else None)
        assert counts.mean_loss == pytest.approx(np.mean([plain_loss(rule, s, arbitrary) for s in sets]), abs=1e-6)


def test_a_violation_is_confident_only_if_every_prediction_behind_it_is():
    # For each pair: the probability of contradiction in the given order, and in the reverse order.
    contradiction = {"sure": (0.9, 0.1), "tie forwards": (0.6, 0.1), "tie backwards": (0.9, 0.4), "fine": (0.9, 0.9)}

    def predict(premise, hypothesis):
        probability = contradiction[premise][0] if premise in contradiction else contradiction[hypothesis][1]
        return [0.0, 1 - probability, probability]

    result = audit(FunctionScorer(predict), [(name, f"not {name}") for name in contradiction], rules="R2")
    assert (result.violations, result.confident_violations, result.rules["R2"].confident_violations) == (3, 1, 1)


def test_pooled_rates_count_each_triple_once():
    rules = load_rules("R2,R5,R6,R7,R8")
    overlapping = replace(rules.rules[1], name="R5 again")
    result = audit(FunctionScorer(arbitrary), PAIRS, rules=RuleSet((*rules, overlapping)))

    triples = [triple for pool in POOLS for triple in permutations(pool, 3)]
    verdicts = np.array([[plain_verdict(rule, triple, arbitrary) for rule in rules.rules[1:]] for triple in triples])
    body, violations = verdicts.any(axis=1).sum(axis=0)
    assert 0 < violations < body < len(triples)
    assert result.triples == TripleCounts(len(triples), body, violations, violations / len(triples), violations / body)
    assert f"{violations} violate a rule" in str(result)
    assert audit(FunctionScorer(arbitrary), PAIRS).triples is None  # R5 alone has its own rate


def test_a_constant_model_breaks_nothing_and_the_audit_shows_why():
    result = audit(FunctionScorer(lambda *_: certain("entailment")), PAIRS)
    assert [rule.violations for rule in result.rules.values()] == [0] * 5
    assert (result.accuracy, result.labelled) == (1 / 3, 3)
    assert result.predicted == {"entailment": 7, "neutral": 0, "contradiction": 0}
    assert (result.rules["R2"].rate, result.rules["R2"].ci95) == (None, None)
    assert "entailment 7 (100.0%)" in str(result)


def test_labels_are_optional():
    assert audit(FunctionScorer(arbitrary), [Pair("a", "b")]).accuracy is None


@pytest.mark.parametrize("labels", [LABELS, TWO_LABELS, LABELS[::-1]])
def test_balanced_accuracy_and_auc_are_scikit_learns(labels):
    rng = np.random.default_rng(0)
    answers = rng.dirichlet([1] * len(labels), 12)[rng.integers(12, size=200)]  # with many ties
    gold = np.array([*LABELS, "not_entailment", None])[rng.integers(5, size=200)]
    scorer = FunctionScorer(lambda premise, _: answers[int(premise)], labels)
    result = audit(scorer, [(str(n), "0", label) for n, label in enumerate(gold)], rules="R1")
    labelled, column = gold.astype(bool), labels.index("entailment")
    entailed, answers = gold[labelled] == "entailment", answers[labelled]
    assert result.auc == pytest.approx(roc_auc_score(entailed, answers[:, column]))
    assert result.balanced_accuracy == pytest.approx(balanced_accuracy_score(entailed, answers.argmax(1) == column))
    assert result.entailment_recall == pytest.approx(recall_score(entailed, answers.argmax(1) == column))


def test_log_loss_is_scikit_learns_on_the_labelled_pairs():
    rng = np.random.default_rng(0)
    answers, gold = rng.dirichlet([1] * 3, 50), rng.integers(4, size=50)
    scorer = FunctionScorer(lambda premise, _: answers[int(premise)])
    result = audit(scorer, [(str(n), "0", [*LABELS, None][index]) for n, index in enumerate(gold)], rules="R1")
    expected = log_loss(gold[gold < 3], answers[gold < 3])
    assert result.log_loss == pytest.approx(expected, abs=1e-6) and f"log loss   {expected:.3f}" in str(result)


@pytest.mark.parametrize(("label", "expected"), [("not_entailment", np.log(2)), ("contradiction", None), (None, None)])
def test_log_loss_sums_the_labels_that_agree_and_is_never_infinite(label, expected):
    result = audit(FunctionScorer(lambda *_: np.array([0.5, 0.5, 0])), [("a", "b", label)], rules="R1")
    assert result.log_loss == pytest.approx(expected)


def test_one_class_has_neither_balanced_accuracy_nor_auc():
    result = audit(FunctionScorer(arbitrary), [("a", "b", "neutral"), ("a", "c", "contradiction")])
    assert (result.balanced_accuracy, result.auc) == (None, None)


def test_unanswered_pairs_are_counted_and_are_in_no_other_metric():
    silent = FunctionScorer(lambda p, h: np.zeros(3) if p == "z" else arbitrary(p, h))
    pairs = [*PAIRS, Pair("b", "a", "entailment")]
    result = audit(silent, [*pairs, Pair("z", "y", "entailment")], rules="R2,R3,R4")
    expected = audit(silent, pairs, rules="R2,R3,R4")
    assert (result.unanswered, expected.unanswered) == (1, 0)
    assert "unanswered 1 " in str(result)
    for figure in ("labelled", "accuracy", "predicted", "balanced_accuracy", "auc", "log_loss"):
        assert getattr(result, figure) == getattr(expected, figure)
    assert result.rules == {name: replace(counts, groundings=9) for name, counts in expected.rules.items()}


def test_a_scorer_that_gives_nan_is_an_error():
    with pytest.raises(InputError, match="not finite"):
        audit(FunctionScorer(lambda *_: np.full(3, np.nan)), PAIRS)


def test_rules_and_pairs_may_be_plain_lists(tmp_path):
    (tmp_path / "a.rules").write_text("mine: ent(A, B) -> ent(B, A)")
    scorer, tuples = FunctionScorer(arbitrary), [(*pair.texts, pair.label) for pair in PAIRS]
    assert audit(scorer, tuples, rules=["r2", "R3,R2"]) == audit(scorer, PAIRS, rules="R2,R3")
    rules = ["R1", tmp_path / "a.rules", "neu(A, B) -> neu(B, A)", "neu(A, B) => neu(A, A)"]
    assert list(audit(scorer, tuples, rules=rules).rules) == ["R1", "mine", "line3", "line4"]
    for wrong, message in (([], "empty"), ([2], "not as 2"), (["R1", "R1: true -> neu(X, X)"], "two different")):
        with pytest.raises(InputError, match=message):
            audit(scorer, tuples, rules=wrong)


def test_results_are_dicts_and_tables_in_which_text_stays_text():
    scorer, markup = FunctionScorer(arbitrary), "<script>&"
    rows = score(scorer, [(markup, "b")] * 60)
    assert isinstance(rows, list) and json.loads(json.dumps(rows)) == rows
    assert rows.to_dict()["neutral"] == [arbitrary(markup, "b")[1]] * 60
    assert rows._repr_html_().count("<td>&lt;script&gt;&amp;</td>") == 50
    assert (
        "<td>&lt;script&gt;&amp;</td>"
        in Attack(RuleSet((replace(*load_rules("R2"), name=markup),)), (), (), 0, 0, 1, 0, 5, 9)._repr_html_()
    )
    result = audit(scorer, PAIRS)
    assert f"<td>R2</td><td>7</td><td>{result.rules['R2'].body}</td>" in result._repr_html_()


def test_a_large_pool_is_sampled_so_that_queries_grow_with_the_file():
    def run(pairs):
        scorer = FunctionScorer(arbitrary)
        return audit(scorer, pairs), len(scorer.asked)

    pairs = [Pair("p", f"h{number}") for number in range(600)]
    (result, queries), (_, twice) = run(pairs[:300]), run(pairs)
    assert queries == 20 * 16 * 16 - 19 and twice < 2.01 * queries
    assert [name for name, counts in result.rules.items() if counts.sampled] == ["R5"] and "sampled" in str(result)
    assert result.rules["R5"].groundings == 20 * 16 * 15 * 14
    assert result.rules["R5"].violations == run(pairs[:300][::-1])[0].rules["R5"].violations
    assert not run(pairs[:15])[0].rules["R5"].sampled


_NAMED = [
    "true -> ent(A, shout(A))",
    "true -> ent(shout(A), A)",
    "ent(A, B) and ent(B, C) -> ent(A, C)",
    "ent(N, B) -> not con(A, B)",
    "ent(A, N) -> not ent(B, A)",
    "neu(N, A) -> neu(A, N)",
]


@settings(max_examples=25)
@given(st.sampled_from(_NAMED), st.permutations("PHXYZ"))
def test_a_variables_name_never_changes_a_result(text, names):
    rows = [{"premise": f"p{n // 3}", "hypothesis": f"h{n}", "other": f"o{n}"} for n in range(12)]

    def counts(rule, **gates):
        options = {"transforms": {"shout": str.upper}, "bind": {"N": "other"} if "N" in text else {}}
        return audit(FunctionScorer(arbitrary), rows, rules=f"r: {rule}", **options, **gates)

    result = counts(text)
    renamed = counts(re.sub("[ABC]", lambda name: names["ABC".index(name[0])], text), baseline=result)
    assert renamed.rules == result.rules and result.rules["r"].groundings


def test_groundings_past_the_limit_in_all_groups_together_are_refused_before_any_scoring():
    scorer, groups = FunctionScorer(arbitrary), [{"group": [f"{g} {n}" for n in range(12)]} for g in range(40)]
    with pytest.raises(InputError, match="more than 30,000,000 groundings"):
        audit(scorer, groups, rules="ent(A, B) and ent(C, D) and ent(E, F) -> ent(G, H)")
    assert scorer.asked == []


@pytest.mark.parametrize(("hits", "trials"), [(0, 20), (7, 50), (49, 335), (5, 5), (1, 1)])
def test_independent_trials_get_wilsons_interval(hits, trials):
    expected = binomtest(hits, trials).proportion_ci(method="wilson")
    assert clustered_wilson((np.arange(trials) < hits).astype(float), np.ones(trials)) == pytest.approx(expected)


def test_the_interval_covers_95_percent_when_trials_fail_together():
    rng, trials = np.random.default_rng(0), np.full(100, 12.0)
    draws = [rng.binomial(12, rng.beta(0.4, 1.6, 100)) for _ in range(1000)]
    ours = [clustered_wilson(hits, trials) for hits in draws]
    naive = [clustered_wilson(1.0 * (np.arange(1200) < hits.sum()), np.ones(1200)) for hits in draws]
    coverage, naive_coverage = (np.mean([low <= 0.2 <= high for low, high in bounds]) for bounds in (ours, naive))
    assert 0.93 < coverage < 0.97
    assert naive_coverage < 0.75
