from functools import cache
from itertools import product

from hypothesis import given, settings

from nli_jax.logic.analysis import counterexample, follows_from, satisfying_constants
from nli_jax.logic.library import load_rules
from nli_jax.text.labels import LABELS
from tests.support import ROOT, certain, plain_verdict, rule_sets

CELLS = list(product(range(2), repeat=2))
WORLDS = [dict(zip(CELLS, labels, strict=True)) for labels in product(LABELS, repeat=4)]


def holds(rule, world):
    sentences, answer = {i for i, _ in world}, cache(lambda *cell: certain(world[cell]))
    return not any(plain_verdict(rule, chosen, answer)[1] for chosen in product(sentences, repeat=rule.arity))


@settings(max_examples=40)
@given(rule_sets)
def test_results_equal_those_from_all_81_labellings_of_two_sentences(rules):
    assert bool(satisfying_constants(rules)) == any(all(holds(rule, world) for rule in rules) for world in WORLDS)
    for rule in rules:
        others = [other for other in rules if other != rule]
        labelling = counterexample(rule, others)
        if labelling:
            assert not holds(rule, labelling) and all(holds(other, labelling) for other in others)
        else:
            assert all(holds(rule, world) for world in WORLDS if all(holds(other, world) for other in others))


@settings(max_examples=10)
@given(rule_sets)
def test_the_rules_that_one_follows_from_are_those_left_by_dropping_each_in_turn(rules):
    everything = [*load_rules("extended"), *rules]
    for rule in everything:
        needed = others = [other for other in everything if other != rule]
        for other in reversed(others):
            fewer = [kept for kept in needed if kept != other]
            needed = needed if counterexample(rule, fewer) else fewer
        assert follows_from(rule, others) == (None if counterexample(rule, others) else needed)


def test_r3_and_r4_together_are_r2_and_only_entailment_is_a_safe_constant(cli):
    (result,) = cli("rules", "--json").rows
    follows = {name: rule["follows_from"] for name, rule in result["rules"].items()}
    assert follows == {"R1": None, "R2": ["R3", "R4"], "R3": ["R2"], "R4": ["R2"], "R5": None}
    assert (result["satisfiable"], result["satisfying_constants"], result["pairs"]) == (True, ["entailment"], 5)
    assert satisfying_constants(load_rules("R2,R5")) == list(LABELS)


def test_the_authors_unsound_rule_cannot_hold_with_reflexivity(cli):
    assert "unsatisfiable" in cli("rules", ROOT / "experiments" / "studies" / "authors.rules").out


def test_the_extended_rules_hold_when_sentences_are_sets_of_worlds():
    meanings = [frozenset(i for i in range(3) if bits >> i & 1) for bits in range(1, 8)]
    labels = {
        (i, j): "entailment" if p <= h else "neutral" if p & h else "contradiction"
        for (i, p), (j, h) in product(enumerate(meanings), repeat=2)
    }
    assert [holds(rule, labels) for rule in load_rules("extended")] == [True] * 8


def test_large_rules_are_explained_without_the_search(cli, tmp_path):
    (tmp_path / "a.rules").write_text("ent(A, B) and ent(B, C) and ent(C, D) and ent(D, E) -> ent(A, E)")
    result = cli("rules", tmp_path / "a.rules")
    assert "then A entails E" in result.out and "at most 4 variables" in result.err
