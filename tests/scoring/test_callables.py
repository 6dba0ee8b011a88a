"""Any model as a Python function, and consistent decoding."""

from itertools import product

import numpy as np
import pytest
import transformers

import nli_jax
from nli_jax import InputError, Pair
from nli_jax.text.labels import LABELS
from tests.support import FunctionScorer, arbitrary

PAIRS = nli_jax.read_pairs("synthetic:test", limit=40)


def as_dicts(pairs):
    return [dict(zip(LABELS, arbitrary(*pair), strict=True)) for pair in pairs]


def test_a_transformers_pipeline_is_audited_like_the_native_model(tiny_bert):
    pipeline = transformers.pipeline("text-classification", model=str(tiny_bert), top_k=None, truncation=True)

    def model(pairs):
        return pipeline([{"text": premise, "text_pair": hypothesis} for premise, hypothesis in pairs])

    theirs, ours = (nli_jax.audit(scored, PAIRS) for scored in (model, nli_jax.load(tiny_bert)))
    assert sum(rule.violations for rule in ours.rules.values()) > 0
    assert theirs.predicted == ours.predicted
    assert [(r.body, r.violations) for r in theirs.rules.values()] == [
        (r.body, r.violations) for r in ours.rules.values()
    ]


def test_a_function_is_attacked_within_its_budget(tiny_run):
    queries = []

    def model(pairs):
        queries.extend(pairs)
        return as_dicts(pairs)

    result = nli_jax.attack(model, PAIRS, rules="R2", lm=nli_jax.load_lm(tiny_run), budget=300)
    assert result.finds
    assert len(set(queries)) <= 300
    for find in result.finds:
        x, y = find.sentences
        assert arbitrary(x, y).argmax() == 2 != arbitrary(y, x).argmax()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda pairs: as_dicts(pairs) * 2, "must give one each"),
        (lambda pairs: [dict.fromkeys(LABELS, 2.5) for _ in pairs], "not probabilities that sum to 1"),
        (lambda pairs: [dict.fromkeys(LABELS, np.nan) for _ in pairs], "not probabilities that sum to 1"),
        (lambda pairs: [{"label": "neutral", "score": 0.9} for _ in pairs], "top_k=None"),
        (lambda pairs: [{"LABEL_0": 0.5, "LABEL_1": 0.5} for _ in pairs], "LABEL_0"),
    ],
)
def test_predictions_that_are_not_probabilities_by_name_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        nli_jax.audit(model, PAIRS)


def test_consistent_decoding_picks_the_likeliest_labelling_that_the_rules_allow():
    """R2 to R4 come to this: both directions are contradictions, or neither is."""
    allowed = [(a, b) for a, b in product(range(3), repeat=2) if (a == 2) == (b == 2)]
    decoded = nli_jax.consistent(as_dicts, method="joint")
    forward = nli_jax.score(decoded, PAIRS)
    backward = nli_jax.score(decoded, [Pair(*pair.texts[::-1]) for pair in PAIRS])
    changed = 0
    for pair, *rows in zip(PAIRS, forward, backward, strict=True):
        p, q = arbitrary(*pair.texts), arbitrary(*pair.texts[::-1])
        best = max(allowed, key=lambda labels, p=p, q=q: p[labels[0]] * q[labels[1]])
        assert [max(LABELS, key=row.get) for row in rows] == [LABELS[label] for label in best]
        changed += best != (p.argmax(), q.argmax())
    assert changed > 5


@pytest.mark.parametrize("function", [arbitrary, lambda premise, hypothesis: np.full(3, 1 / 3)])
@pytest.mark.parametrize("method", ["joint", "longer"])
def test_a_decoded_model_breaks_no_two_variable_rule_even_on_ties(function, method):
    result = nli_jax.audit(nli_jax.consistent(FunctionScorer(function), method=method), PAIRS, rules="R2,R3,R4")
    assert sum(rule.body for rule in result.rules.values()) == len(PAIRS)
    assert [rule.violations for rule in result.rules.values()] == [0, 0, 0]


def test_a_clearly_longer_premise_keeps_its_prediction_and_takes_one_query():
    inner, pair = FunctionScorer(arbitrary), ("A dog runs in the park.", "A dog runs.")
    decoded = nli_jax.consistent(inner, method="longer")
    np.testing.assert_allclose(decoded([pair])[0], arbitrary(*pair))
    assert inner.asked == [pair]


def test_decoding_needs_a_rule_between_a_pair_and_its_reverse(tiny_run, cli):
    audit = ("audit", "--model", tiny_run, "--data", "synthetic:test", "--consistent")
    assert "between a pair and its reverse" in cli(*audit, "--rules", "R1,R5").error
    assert cli(*audit, "--fail-above", "R2=0").status == 0
