"""Where edits come from: the masked language model, the rules, WordNet, and the user's own proposers."""

import itertools
import math

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import nli_jax
from nli_jax.checkpoints.hub.pretrained import read_masked_model
from nli_jax.data.wordnet import find_wordnet, open_wordnet
from nli_jax.search import related
from nli_jax.search.edits import one_at_a_time
from nli_jax.search.filling import Completion, Filler
from nli_jax.search.kinds import PROPOSED
from nli_jax.text import edits, rewrites
from tests.pretrained import MINILM, save_gpt2, save_masked
from tests.search.test_search import PAIRS, RULES, mostly_sound
from tests.support import FunctionScorer, arbitrary, certain, plain_verdict, read_json_lines

UNBOUNDED = {"max_ratio": math.inf, "rules": "R2"}


@pytest.mark.parametrize(("kind", "tied"), [("roberta", True), ("bert", False)])
def test_a_gap_is_filled_as_in_transformers(kind, tied, tmp_path):
    folder = save_masked(tmp_path, kind, tie_word_embeddings=tied)
    gapped = [("A ", " is running."), ("", " dog is eating in the park."), ("A boy is ", " the ", ".")]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForMaskedLM.from_pretrained(folder).eval()
    compared = 0
    for pieces, guesses in zip(gapped, Filler(read_masked_model(folder)).completions(gapped), strict=True):
        ids = tokenizer("[MASK]".join(piece.rstrip() for piece in pieces), return_tensors="pt").input_ids
        with torch.no_grad():
            theirs = network(ids).logits[ids == tokenizer.convert_tokens_to_ids("[MASK]")][0].softmax(-1)
        best = theirs.topk(24).indices.tolist()
        for word, probability in guesses:
            (token,) = tokenizer(" " * bool(pieces[0]) + word, add_special_tokens=False).input_ids
            assert token in best and probability == pytest.approx(float(theirs[token]), rel=1e-3)
            compared += 1
    assert compared > 10


def test_a_model_without_the_head_or_the_mask_is_refused(tiny_bert):
    with pytest.raises(nli_jax.InputError, match="no mask token"):
        nli_jax.attack(FunctionScorer(arbitrary), PAIRS, mlm=tiny_bert, **UNBOUNDED)


class Scripted(Filler):
    """Guesses the same words for every gap."""

    def __init__(self, **probabilities):
        self.answer, self.asked = [Completion(*entry) for entry in probabilities.items()], []

    def completions(self, texts):
        self.asked += texts
        return [self.answer for _ in texts]


def test_only_likely_new_words_in_the_same_inflection_are_put_in():
    filler = Scripted(owl=0.2, dog=0.2, dogs=0.1, horses=0.1, singing=0.1, the=0.1, rape=0.1, Paris=0.05, hen=0.02)
    assert filler.words([("A dog is running.", "It is running.")]) == [["A dog is singing.", "An owl is running."]]
    vetted = filler.filtered(one_at_a_time(lambda text: [text.replace("dog", word) for word in ("hen", "organism")]))
    assert vetted([("A dog is running.", ""), ("It is.", "")]) == [["A hen is running."], []]


def test_phrases_go_before_a_bare_noun_and_at_the_end_of_a_short_statement():
    (made,) = Scripted(during=0.3, old=0.2, storm=0.1).phrases([("A woman is sleeping.", "")])
    assert {"An old woman is sleeping.", "A woman is sleeping during the storm."} <= set(made)


@pytest.mark.parametrize(
    ("rewrite", "text", "expected"),
    [
        (rewrites.negations, "The shop sells tea.", {"The shop does not sell tea."}),
        (rewrites.negations, "A man has a dog that can swim.", {"A man has a dog that cannot swim."}),
        (rewrites.negations, "They won't come.", {"They will come."}),
        (rewrites.negations, "It isn't any good.", set()),
        (rewrites.negations, "Is it what she is after?", set()),
        (rewrites.numbers, "It rose by 60% in 2019.", {"It rose by 30% in 2019.", "It rose by 70% in 2019."}),
        (rewrites.numbers, "Only 2 days are left.", {"Only 4 days are left.", "Only 3 days are left."}),
        (rewrites.numbers, "1 cat left at 11:40 on 3 May by the A4.", set()),
        (rewrites.numbers, "Two ran.", {"Three ran.", "Four ran.", "Five ran."}),
        (rewrites.dates, "Built in 1999.", {"Built in 2000.", "Built in 1998.", "Built in 1989."}),
        (rewrites.dates, "It left at 12:05.", {"It left at 1:05.", "It left at 10:05."}),
        (rewrites.dates, "May we march?", set()),
        (rewrites.names, "He is in Europe.", {"He is in Asia.", "He is in Africa."}),
        (rewrites.names, "She read Henry James in New England.", set()),
        (rewrites.quantifiers, "Everyone left.", {"Someone left.", "Nobody left."}),
        (rewrites.quantifiers, "A few dogs ate so many bones.", set()),
    ],
)
def test_rules_change_what_they_name_and_leave_the_rest(rewrite, text, expected):
    assert set(rewrite(text)) == expected


def test_wordnet_gives_opposites_and_broader_words_in_the_right_inflection():
    if not find_wordnet():
        pytest.skip("needs WordNet")
    wordnet = open_wordnet(find_wordnet())
    assert set(related.antonyms(wordnet, "She bought a wet coat.")) == {
        "She sold a wet coat.",
        "She bought a dry coat.",
    }
    assert set(related.antonyms(wordnet, "Two men are winning.")) == {"Two women are winning.", "Two men are losing."}
    assert set(related.hypernyms(wordnet, "A dog is with two lawyers.")) == {
        "An animal is with two lawyers.",
        "A dog is with two people.",
    }


def test_without_wordnet_its_edits_are_left_out_unless_named(monkeypatch, tmp_path):
    monkeypatch.setattr("nli_jax.search.kinds.find_wordnet", lambda: None)
    model, seeds = FunctionScorer(mostly_sound), PAIRS[:30]
    finds = nli_jax.attack(model, seeds, mlm=save_masked(tmp_path), max_ratio=math.inf, min_confidence=0).finds
    assert finds and {edit.kind for find in finds for edit in find.edits} <= set(PROPOSED) - {"antonym", "hypernym"}
    with pytest.raises(nli_jax.InputError, match="needs WordNet"):
        nli_jax.attack(model, seeds, edits=["antonym"], **UNBOUNDED)


def test_without_the_masked_model_the_attack_stops_and_says_how_to_choose_other_edits(tmp_path):
    lm, model = nli_jax.load_lm(save_gpt2(tmp_path)), FunctionScorer(mostly_sound)
    with pytest.raises(nli_jax.InputError, match=r'need that masked model.*`edits="negation,.*`edits="word,'):
        nli_jax.attack(model, PAIRS[:8], lm=lm, budget=100)
    assert nli_jax.attack(model, PAIRS[:8], lm=lm, budget=100, preset="paper").seeds_attacked


@given(*[st.text("ab1,.' \n", max_size=12)] * 2)
def test_the_edit_between_two_texts_makes_the_second(old, new):
    assert edits.between(old, new, "any").apply(old) == new


@pytest.mark.parametrize("strategy", ["beam", "random"])
@pytest.mark.parametrize("beside", [[], ["word", "insert"]])
def test_a_users_proposer_gets_batches_once_and_makes_true_violations(strategy, beside):
    batches = []

    def timed(pairs):
        batches.append(pairs)
        return ((f"{text[:-1]} at {hour}." for hour in itertools.count()) for text, _ in pairs)

    scorer = FunctionScorer(mostly_sound)
    options = {"edits": beside, "proposers": [timed], "strategy": strategy, "max_ratio": math.inf, "budget": 900}
    result = nli_jax.attack(scorer, PAIRS[:40], **options)
    queries = [pair for batch in batches for pair in batch]
    assert len(queries) == len(set(queries)) > 2 * len(batches)
    assert len(scorer.asked) == result.queries <= 900
    kinds = {edit.kind for find in result.finds for edit in find.edits}
    assert "timed" in kinds and bool(kinds - {"timed"}) == bool(beside)
    assert all(plain_verdict(RULES[find.rule], find.sentences, mostly_sound)[1] for find in result.finds)


@pytest.mark.parametrize(
    ("proposers", "message"),
    [
        ([lambda pairs: None], "a list of texts for each"),
        ([lambda pairs: [text for text, _ in pairs]], "a list of texts for each"),
        ([lambda pairs: [["A."]] * (len(pairs) + 1)], "a list of texts for each"),
        ([lambda pairs: [[3] for _ in pairs]], "gave 3"),
        ([lambda pairs: [[" "] for _ in pairs]], "where a sentence should be"),
        ([lambda pairs: [], lambda pairs: []], "the same name"),
        ({"fill": print}, "built-in kind"),
        (print, "a list of functions"),
        ([], "there are no `proposers`"),
    ],
)
def test_a_wrong_proposer_is_named(proposers, message):
    with pytest.raises(nli_jax.InputError, match=message):
        nli_jax.attack(
            FunctionScorer(lambda *_: certain("neutral")), PAIRS[:3], edits=[], proposers=proposers, **UNBOUNDED
        )


def test_proposals_are_joined_only_once_each_has_failed_alone_and_the_search_then_ends():
    def needs_both(premise, hypothesis):
        return certain("contradiction" if (premise, hypothesis) == ("Three ran.", "Four sat.") else "neutral")

    scorer = FunctionScorer(needs_both)
    (find,) = nli_jax.attack(scorer, [("Two ran.", "Two sat.")], edits=["number"], **UNBOUNDED).finds
    assert [(edit.old, edit.new) for edit in find.edits] == [("Two", "Three"), ("Two", "Four")]
    edited = [sum(not text.startswith("Two") for text in pair) for pair in scorer.asked]
    assert edited == sorted(edited)
    unbroken = nli_jax.attack(scorer, [("Two ran.", "Two hid.")], edits=["number"], budget=10**9, **UNBOUNDED)
    assert not unbroken.finds and unbroken.queries < 40


@pytest.mark.long
def test_minilm_under_default_flags_is_broken_by_words_that_roberta_finds_likely(cli, tmp_path, full_size):
    assert cli("attack", "--model", MINILM, "--limit", 40, "--budget", 700, "--out", tmp_path).status == 0
    finds = read_json_lines(tmp_path / "violations.jsonl")
    filled = [(find, edit) for find in finds for edit in find["edits"] if edit["kind"] == "fill" and edit["start"]]
    fill_mask = transformers.pipeline("fill-mask", model="FacebookAI/roberta-base")
    scores = []
    for find, edit in filled:
        text = find["seed_sentences"][edit["sentence"]]
        if " " not in edit["new"]:
            (guess,) = fill_mask(f"{text[: edit['start']]}<mask>{text[edit['end'] :]}", targets=[f" {edit['new']}"])
            scores.append(guess["score"])
    assert scores and np.min(scores) > 0.024
