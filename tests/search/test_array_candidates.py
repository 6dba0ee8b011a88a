from random import Random

import numpy as np
import pytest

import nli_jax
from nli_jax.data.pairs import sentences_of
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.scoring.local import ModelScorer
from nli_jax.search.array_candidates import ArrayCandidates
from nli_jax.search.candidates import CandidateList, make_seed
from nli_jax.search.editor import make_editor
from nli_jax.search.reranking import rerank
from nli_jax.text.edits import KINDS
from nli_jax.text.labels import LABELS
from nli_jax.text.vocabulary import Vocabulary, count_tokens
from tests.support import FunctionScorer, arbitrary

PAIRS = nli_jax.read_pairs("synthetic:test", limit=200)
SENTENCES, PLAN = sentences_of(PAIRS), compile_rules(load_rules(), LABELS)


@pytest.fixture(scope="module")
def drawn():
    seeds = [make_seed(pair.texts, SENTENCES, 3) for pair in PAIRS[:40:8]]
    return ArrayCandidates(make_editor(None, SENTENCES, KINDS), seeds, [Random(n) for n in range(5)], 60)


def test_the_arrays_stand_for_the_candidates_texts(drawn):
    grounding = drawn.grounded(PLAN)
    assert len(drawn) > 100 and {edit.kind for candidate in drawn for _, edit in candidate.edits} == set(KINDS)
    assert [grounding.texts_of(row) for row in range(len(drawn))] == [candidate.texts for candidate in drawn]
    assert len({candidate.texts for candidate in drawn}) > 0.97 * len(drawn)


def test_spliced_ids_are_those_of_the_text(drawn):
    vocabulary, texts = Vocabulary(count_tokens(SENTENCES), 1), drawn.grounded(PLAN).texts
    np.testing.assert_array_equal(*(vocabulary.table(form)[0] for form in (texts, list(texts))))
    assert any(edit.text.lower().startswith("an ") for candidate in drawn for _, edit in candidate.edits)


def test_winners_are_those_of_ranking_the_texts(drawn, tiny_run):
    scorer, written = FunctionScorer(arbitrary), CandidateList.grouped_by_seed(list(drawn))
    assert rerank(scorer, PLAN.rules, drawn, 3) == rerank(scorer, PLAN.rules, written, 3)
    scorer = ModelScorer(nli_jax.load(tiny_run))
    rankings = (rerank(scorer, PLAN.rules, candidates, 5) for candidates in (drawn, written))
    np.testing.assert_allclose(*([example.loss for example in ranking.examples] for ranking in rankings), atol=1e-5)
