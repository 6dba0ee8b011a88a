import dataclasses
import functools
import itertools
import math
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nli_jax
from nli_jax import Pair
from nli_jax.data.pairs import sentences_of
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.scoring.fluency import Fluency
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.bound import Bound
from nli_jax.search.candidates import CandidateList, make_seed, propose
from nli_jax.search.chains import Chains
from nli_jax.search.editor import make_editor
from nli_jax.search.edits import Edits
from nli_jax.search.reranking import rerank
from nli_jax.search.state import SearchState, Target
from nli_jax.text.labels import LABELS
from nli_jax.training.adversaries import reuse
from nli_jax.training.weighted_sets import WeightedSet
from tests.support import (
    FunctionScorer,
    arbitrary,
    certain,
    plain_loss,
    plain_verdict,
    python,
    random_model,
    rule_sets,
)
from tests.training.test_recipes import recipe_for

PAIRS = nli_jax.read_pairs("synthetic:test", limit=150)
RULES = {rule.name: rule for rule in load_rules()}


@pytest.fixture(scope="module")
def lm(tiny_run):
    return nli_jax.load_lm(tiny_run)


def mostly_sound(premise, hypothesis):
    """Consistent but for one pair in eight or so."""
    answer = arbitrary(premise, hypothesis)
    return answer if answer[0] < 0.05 else certain("entailment")


def test_ranking_first_finds_the_winners_of_filtering_first(lm):
    sentences, fluency, rng = sentences_of(PAIRS), Fluency(lm), Random(0)
    editor, seen = make_editor(lm, sentences, ["word", "remove", "insert"]), set()
    seeds = [make_seed((pair.premise, pair.hypothesis), sentences, 3) for pair in PAIRS[:12]]
    candidates = [new for seed in seeds for new in propose(editor, seed, 20, rng, seen)]

    before, after = (
        fluency.perplexities([getattr(c, side)[c.moves[0][0][0]] for c in candidates]) for side in ("seed", "sentences")
    )
    fluent = [candidate for candidate, passes in zip(candidates, after <= 0.95 * before, strict=True) if passes]
    best = {}
    for candidate in sorted(
        fluent, key=lambda c: -sum(plain_loss(rule, c.sentences, arbitrary) for rule in RULES.values())
    ):
        best.setdefault(candidate.seed, candidate)

    ranked = functools.partial(
        rerank, FunctionScorer(arbitrary), load_rules(), CandidateList.grouped_by_seed(candidates), 5
    )
    winners, judged, rejected = ranked(Bound(fluency, max_ratio=0.95))
    assert [example.sentences for example in winners] == [candidate.sentences for candidate in best.values()][:5]
    assert winners != ranked().examples
    assert 0 < rejected < judged < len(candidates)


@pytest.mark.parametrize("strategy", ["random", "beam"])
def test_every_adversarial_example_is_a_true_fluent_violation_made_by_its_edits(lm, strategy):
    kinds = ["word", "remove", "insert"] + ["aligned"] * (strategy == "beam")
    options = {
        "lm": lm,
        "preset": "paper",
        "max_ratio": 1.1,
        "max_perplexity": 3.2,
        "strategy": strategy,
        "edits": kinds,
    }
    finds = [
        find
        for rules in ("default", "R1", "R5")  # among all five, the beam breaks each seed by an easier rule first
        for find in nli_jax.attack(FunctionScorer(mostly_sound), PAIRS, rules=rules, **options).finds
    ]
    assert {find.rule for find in finds} == set(RULES)
    assert {find.edits[0].kind for find in finds} == set(kinds)
    assert (max(len(find.edits) for find in finds) > 1) == (strategy == "beam")
    texts = list({text for find in finds for text in (*find.seed_sentences, *find.sentences)})
    perplexity = dict(zip(texts, Fluency(lm).perplexities(texts), strict=True))
    for find in finds:
        rule = RULES[find.rule]
        assert plain_verdict(rule, find.sentences, mostly_sound)[1]
        assert not plain_verdict(rule, find.seed_sentences, mostly_sound)[1]
        assert find.loss == pytest.approx(plain_loss(rule, find.sentences, mostly_sound), abs=1e-5)
        assert find.seed_loss == pytest.approx(plain_loss(rule, find.seed_sentences, mostly_sound), abs=1e-5)
        rebuilt = list(find.seed_sentences)
        for edit in reversed(find.edits):
            text = rebuilt[edit.sentence]
            assert text[edit.start : edit.end] == edit.old
            rebuilt[edit.sentence] = text[: edit.start] + edit.new + text[edit.end :]
        assert tuple(rebuilt) == find.sentences
        both = zip(find.seed_sentences, rebuilt, strict=True)
        edited = [(perplexity[old], perplexity[new]) for old, new in both if old != new]
        assert all(after <= min(1.1 * before, 3.2) + 1e-5 for before, after in edited)
        assert np.isclose(edited, (find.seed_perplexity, find.perplexity), rtol=1e-5).all(axis=1).any()
        assert find.perplexity / find.seed_perplexity == pytest.approx(max(b / a for a, b in edited), rel=1e-5)


def test_seeds_that_already_break_a_rule_are_counted_apart(lm):
    seeds = {(pair.premise, pair.hypothesis, pair.hypothesis) for pair in PAIRS}
    broken = [seed for seed in seeds if any(plain_verdict(rule, seed, mostly_sound)[1] for rule in RULES.values())]
    result = nli_jax.attack(FunctionScorer(mostly_sound), PAIRS, lm=lm, budget=10 * len(seeds))
    assert result.seeds_already_broken == len(broken) > 0
    assert result.seeds_attacked == len(seeds) - len(broken)
    assert all(not find.edits and find.sentences == find.seed_sentences for find in result.already_broken)
    assert nli_jax.attack(FunctionScorer(mostly_sound), PAIRS, lm=lm, max_seeds=9, budget=200).seeds_attacked == 9


@pytest.mark.parametrize("budget", [10, 333, 1500])
@pytest.mark.parametrize("strategy", ["random", "beam"])
def test_the_budget_counts_what_the_model_is_really_asked(lm, budget, strategy):
    scorer = FunctionScorer(lambda *_: certain("entailment"))
    result = nli_jax.attack(scorer, PAIRS, lm=lm, budget=budget, strategy=strategy)
    assert budget - 5 < len(scorer.asked) == len(set(scorer.asked)) == result.queries <= budget
    assert result.seeds_broken == 0
    assert result.seeds_attacked + result.seeds_untried == len({(pair.premise, pair.hypothesis) for pair in PAIRS})


@given(rule_sets, st.integers(0, 1000))
def test_margins_are_all_positive_just_where_a_rule_is_broken(rules, seed):
    plan = compile_rules(rules, LABELS)
    probabilities = np.random.default_rng(seed).dirichlet([1] * 3, (20, len(plan.pairs)))
    np.testing.assert_equal(
        plan.margins(plan.atom_log_odds(probabilities)) > 0, plan.verdicts(probabilities.argmax(-1))[1]
    )


def test_the_beam_reaches_what_no_single_edit_does(lm):
    seed = Pair("A dog is running in the park.", "A boy is eating on the beach.")

    def sturdy(premise, hypothesis):
        """Calls the pair a contradiction, and its reverse one too until three words have changed."""
        changed = len(set(f"{premise} {hypothesis}".split()) - set(" ".join(seed.texts).split()))
        doubt = min(0.2 * changed + 0.01, 0.9) if premise.endswith(("beach.", "beach")) else 0.01
        return np.array([0.005, doubt, 0.995 - doubt])

    options = {"lm": lm, "rules": "R2", "corpus": PAIRS, "max_ratio": math.inf, "edits": ["word"], "budget": 400}
    assert nli_jax.attack(FunctionScorer(sturdy), [seed], strategy="beam", **options).seeds_broken == 1
    assert nli_jax.attack(FunctionScorer(sturdy), [seed], strategy="random", **options).seeds_broken == 0


def test_the_beam_does_not_spend_its_budget_on_a_rule_that_is_always_near_but_never_breaks():
    def teasing(premise, hypothesis):
        if premise == hypothesis:
            return np.array([0.5, 0.49, 0.01])
        return certain("contradiction") if arbitrary(premise, hypothesis)[0] < 0.1 else np.array([0.1, 0.8, 0.1])

    scorer = FunctionScorer(teasing)
    result = nli_jax.attack(scorer, PAIRS, rules="R1,R2", max_seeds=40, budget=600, preset="paper", max_ratio=math.inf)
    assert sum(premise == hypothesis for premise, hypothesis in scorer.asked) < 200
    assert result.seeds_broken > 20


def papers(model, rules=None, pairs=PAIRS, **keys):
    search = {"parser": "none", "aggregate": "sum", **keys}
    return recipe_for(model, pairs, preset="paper", rules=rules, checkpoint_every=3, search=search).adversary


def weighted(pairs):
    return [WeightedSet(pair.texts, pair.label) for pair in pairs]


@pytest.mark.parametrize("rules", ["R1", "R1,R2,R3,R4,R5"])
def test_a_search_among_random_edits_ranks_a_rule_of_one_variable_by_its_own_loss(rules, tiny_run):
    model = nli_jax.load(tiny_run)
    adversary = papers(model, rules, per_set="one_rule", sets=16, edits_per_seed=4)
    adversarial = adversary(model.params, weighted(PAIRS), 1)
    sentences = [example.sentences[0] for example in adversarial if example.rules.arity == 1]
    entailment = ModelScorer(model)([(sentence, sentence) for sentence in sentences])[:, 0]
    assert len(sentences) > 1 and (np.diff(entailment) >= -1e-6).all()


def test_training_by_beam_gets_true_violations_worst_first(tiny_run):
    model = nli_jax.load(tiny_run)
    adversarial = papers(model, strategy="beam", edits_per_seed=16)(model.params, weighted(PAIRS), 1)
    sets = [candidate.sentences for candidate in adversarial]
    scorer = ModelScorer(model)
    answer = functools.cache(lambda *pair: scorer([pair])[0])
    assert 1 < len(sets) <= 8
    assert all(any(plain_verdict(rule, sentences, answer)[1] for rule in RULES.values()) for sentences in sets)
    losses = [sum(plain_loss(rule, sentences, answer) for rule in RULES.values()) for sentences in sets]
    assert losses == pytest.approx(sorted(losses, reverse=True), abs=1e-5)


def test_chains_find_the_worst_order_of_a_pool(lm):
    pool, rule = [*PAIRS[0].texts, PAIRS[30].hypothesis, PAIRS[60].hypothesis], RULES["R5"]
    model = dataclasses.replace(random_model(" ".join(pool).lower().split()), lm=lm)
    pairs = [Pair(pool[0], hypothesis) for hypothesis in pool[1:]]
    adversary = papers(model, "R5", [*pairs, PAIRS[90]], strategy="chains", edits_per_seed=2)
    (adversarial,) = adversary(model.params, weighted(pairs[:1]), 1)
    scorer = ModelScorer(model)
    answer = functools.cache(lambda *pair: scorer([pair])[0])
    losses = {order: plain_loss(rule, order, answer) for order in itertools.permutations(pool, 3)}
    assert losses[adversarial.sentences] == pytest.approx(max(losses.values()), abs=1e-6)
    assert losses[adversarial.sentences] > min(losses.values()) + 1e-4


def test_a_pair_without_partners_is_joined_and_edited_into_chains(lm):
    pair, plan = PAIRS[0], compile_rules(load_rules("R5"), LABELS)
    editor = make_editor(lm, sentences_of(PAIRS), ["word"])
    target = Target(0, make_seed(pair.texts, {}, 3), Random(0))
    offers = Chains([pair.texts], 30)(SearchState(None, plan, Edits([], editor), None, 0), [target])
    texts = {text for candidate in offers for text in candidate.sentences}
    assert {*pair.texts, " ".join(pair.texts)} < texts
    assert (len(texts), len(offers)) == (11, 11 * 10 * 9)  # twelve would pass the most orders that a seed offers


def test_one_search_serves_several_steps(tiny_run):
    model, searches = nli_jax.load(tiny_run), []
    search = papers(model, sets=6)
    adversary = reuse(lambda *arguments: searches.append(search(*arguments)) or searches[-1], every=3, count=2)
    served = [adversary(model.params, weighted(PAIRS), step) for step in range(1, 7)]
    assert [len(adversarial) for adversarial in searches] == [6, 6]
    for adversarial, steps in zip(searches, (served[:3], served[3:]), strict=True):
        assert all(len(set(sets)) == 2 and set(sets) < set(adversarial) for sets in steps)
        assert len(set().union(*steps)) > 2


def test_a_search_ends_when_nothing_passes_the_bound_or_can_be_edited(lm, caplog):
    pairs = [*PAIRS[:2], Pair(" ".join(["*" * 39] * 9), "?")]
    result = nli_jax.attack(
        FunctionScorer(lambda *_: certain("entailment")), pairs, lm=lm, max_perplexity=1.0, budget=10**9
    )
    assert (result.seeds_attacked, result.finds) == (3, ())
    assert "1 sentences have more than 200 tokens" in caplog.text


def test_without_trees_it_says_once_that_only_word_edits_apply(lm, caplog):
    pairs = [Pair("A dog is running.", "A dog is eating."), Pair("A dog is running.", "A boy is eating.")]
    scorer = FunctionScorer(lambda p, h: certain("entailment" if p in {pair.premise for pair in pairs} else "neutral"))
    result = nli_jax.attack(scorer, pairs, lm=lm, rules="R1,R2", corpus=PAIRS)
    assert caplog.text.count("only word edits") == caplog.text.count("3 of 3 sentences") == 1
    assert {find.edits[0].kind for find in result.finds} == {"word"}


def test_without_a_bound_no_language_model_is_loaded(monkeypatch):
    monkeypatch.delattr("nli_jax.scoring.loading.load_lm")
    assert (
        nli_jax.attack(FunctionScorer(mostly_sound), PAIRS[:10], preset="paper", max_ratio=math.inf).finds[0].perplexity
        is None
    )


def test_consistent_decoding_keeps_the_models_own_language_model(tiny_run, monkeypatch):
    monkeypatch.delattr("nli_jax.scoring.loading.load_lm")
    model = nli_jax.load(tiny_run)
    find = nli_jax.attack(nli_jax.consistent(model), PAIRS, rules="R1,R5", max_seeds=10, budget=300).finds[0]
    assert np.isclose(Fluency(model.lm).perplexities(find.sentences), find.perplexity, rtol=1e-4).any()


@pytest.mark.parametrize("strategy", ["random", "beam"])
def test_an_attack_counts_the_pairs_without_a_prediction(strategy):
    def patchy(premise, hypothesis):
        return mostly_sound(premise, hypothesis) * (len(premise + hypothesis) % 7 > 0)

    scorer = FunctionScorer(patchy)
    result = nli_jax.attack(scorer, PAIRS[:30], budget=500, preset="paper", max_ratio=math.inf, strategy=strategy)
    assert result.to_dict()["unanswered"] == sum(not patchy(*pair).any() for pair in set(scorer.asked)) > 0
    assert f"{result.unanswered} of the pairs" in str(result)


def test_the_same_seed_gives_the_same_examples_under_any_hash_seed(tiny_run, tmp_path, cli):
    """This process has a hash seed of its own."""

    def finds(run, seed, folder):
        command = f"attack --data synthetic:test --limit 40 --budget 900 --seed {seed} --rules default,casing".split()
        run(*command, "--model", tiny_run, "--out", tmp_path / folder)
        return (tmp_path / folder / "violations.jsonl").read_text()

    first = finds(cli, 0, "a")
    assert first.count("\n") > 5
    assert first == finds(functools.partial(python, "-m", "nli_jax", PYTHONHASHSEED="4321"), 0, "b")
    assert first != finds(cli, 1, "c")
