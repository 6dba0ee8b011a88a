from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nli_jax.search.candidates import propose
from nli_jax.search.editor import Editor
from nli_jax.text import edits
from nli_jax.text.sentence import Sentence
from nli_jax.text.tree import parse_tree

OLD_MAN = Sentence(
    "An old man, in a hat, doesn't sing loudly.",
    "(ROOT (S (NP (NP (DT An) (JJ old) (NN man)) (, ,) (PP (IN in) (NP (DT a) (NN hat))) (, ,))"
    " (VP (VBZ does) (RB n't) (VP (VB sing) (ADVP (RB loudly)))) (. .)))",
)
DOGS = Sentence("Dogs bark.", "(ROOT (S (NP (NNS Dogs)) (VP (VBP bark)) (. .)))")
CATS = Sentence("Cats sleep.", "(ROOT (S (NP (NNS Cats)) (VP (VBP sleep)) (. .)))")


def reachable(sentence, kind, corpus=(), words=()):
    editor, rng = Editor(words, corpus, [kind]), Random(0)
    drawn = [edit for ((_, edit),) in editor.moves((sentence,), 400, rng)]
    assert all(edit.kind == kind for edit in drawn)
    return {edit.apply(sentence.text) for edit in drawn}


def test_removals_fix_articles_and_commas_and_keep_spelling():
    assert reachable(OLD_MAN, "remove") == {
        "A man, in a hat, doesn't sing loudly.",
        "An old man doesn't sing loudly.",
        "An old man, in a hat, doesn't sing.",
    }


def test_insertions_take_subtrees_from_the_corpus_into_fitting_places():
    assert reachable(DOGS, "insert", [OLD_MAN]) == {"Old dogs bark.", "Dogs in a hat bark.", "Dogs bark loudly."}


def test_a_word_is_replaced_by_a_frequent_one_of_its_part_of_speech():
    assert reachable(DOGS, "word", [DOGS, CATS, OLD_MAN], ["the", "cats", "sleep", "hat", "."]) == {
        "Cats bark.",
        "Dogs sleep.",
    }


def test_without_a_tree_only_words_change():
    bare = Sentence("It isn't barking (yet).")
    assert reachable(bare, "remove") == reachable(bare, "insert", [OLD_MAN]) == set()
    assert reachable(bare, "word", words=["eating", "cats"]) == {"It isn't eating (yet)."}


def test_a_phrase_that_the_sentence_needs_stays():
    brackets = "(S (NP (NP (DT A) (NN cup)) (PP (IN of) (NP (NN tea)))) (VP (VBZ is) (PP (IN on) (NP (PRP it)))) (. .))"
    assert reachable(Sentence("A cup of tea is on it.", brackets), "remove") == set()


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ("I see an owl.", "owl", "uniform", "I see a uniform."),
        ("I see a dog.", "dog", "hour", "I see an hour."),
        ("A DOG RUNS.", "DOG", "cat", "A CAT RUNS."),
        ("Plan A works.", "works", "ends", "Plan A ends."),
        ("The pizza  cools .", "cools", "ends", "The pizza  ends ."),
    ],
)
def test_replacement_keeps_case_spacing_and_agreement(text, old, new, expected):
    assert edits.replace(text, text.index(old), text.index(old) + len(old), new).apply(text) == expected


def test_treebank_respellings_are_found_in_the_users_text():
    leaves = ["``", "Go", "''", "-LRB-", "we", "can", "not", "-RRB-", "to", "D.C.", "."]
    sentence = Sentence('"Go" (we cannot) to D.C.', "(S " + " ".join(f"(X {leaf})" for leaf in leaves) + ")")
    assert sentence.tokens == ['"', "Go", '"', "(", "we", "can", "not", ")", "to", "D.C.", ""]


def test_a_parse_of_other_text_is_not_used():
    assert Sentence("Dogs bark. Loudly.", DOGS.brackets).tree is None
    assert Sentence("Cats bark.", DOGS.brackets).tokens == ["Cats", "bark", "."]


def test_a_very_deep_tree_needs_no_recursion():
    assert parse_tree("(S " * 5000 + "(NN x)" + ")" * 5000).leaves == ("x",)


@given(st.lists(st.sampled_from(["(", ")", " ", "NP", "x", "(NN x)"])).map("".join))
def test_any_brackets_give_a_whole_tree_or_none(text):
    tree = parse_tree(text)
    assert tree is None or (tree.nodes[-1].start, tree.nodes[-1].end) == (0, len(tree.leaves))


def test_a_verb_gives_way_only_to_one_seen_before_the_same_kind_of_word():
    corpus = [Sentence("They are resting."), Sentence("She is saying that it is.")]
    edited = reachable(Sentence("He is hoping that it is."), "word", corpus, ["resting", "saying"])
    assert edited == {"He is saying that it is."}


def test_a_removal_leaves_no_stump():
    brackets = "(NP (NP (CD Two) (NNS men)) (VP (VBG reading) (NP (JJ old) (NNS books))) (. .))"
    assert reachable(Sentence("Two men reading old books.", brackets), "remove") == {"Two men reading books."}


def test_a_noun_after_an_article_gives_way_only_to_one_that_can_be_counted():
    corpus = [Sentence("They like ice."), Sentence("They like a kite.")]
    assert reachable(Sentence("It is a crank."), "word", corpus, ["ice", "kite"]) == {"It is a kite."}


def test_an_aligned_edit_changes_a_word_in_every_sentence_that_has_it():
    premise, hypothesis = Sentence("A dog sleeps near a tree."), Sentence("The dog rests.")
    seed, editor = (premise, hypothesis, hypothesis), Editor(["owl", "tree", "sleeps"], [], ["aligned"])
    reached = {candidate.sentences for candidate in propose(editor, seed, 100, Random(0), set())}
    assert reached == {("An owl sleeps near a tree.", "The owl rests.", "The owl rests.")}
