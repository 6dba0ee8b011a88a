import json

import numpy as np
import pytest
from scipy.special import expit

from nli_jax import InputError, audit
from nli_jax.base.statistics import Ratio, paired_difference
from nli_jax.jobs.compare import compare
from nli_jax.text.labels import LABELS, TWO_LABELS
from tests.saved import write_data, write_predictions
from tests.support import FunctionScorer, arbitrary, certain

PAIRS = [(f"p{n // 3}", f"h{n}", LABELS[n % 3]) for n in range(30)]


def test_the_metrics_are_each_models_audit_and_the_cases_are_all_that_differ():
    functions = {"a": arbitrary, "b": lambda p, h: arbitrary(h, p), "c": lambda p, h: arbitrary(p, h + "!")}
    result = compare({name: FunctionScorer(function) for name, function in functions.items()}, PAIRS)
    assert result.models == {name: audit(FunctionScorer(function), PAIRS) for name, function in functions.items()}
    predicted = {pair[:2]: {name: LABELS[f(*pair[:2]).argmax()] for name, f in functions.items()} for pair in PAIRS}
    assert {
        (case["premise"], case["hypothesis"]): {name: answer["label"] for name, answer in case["answers"].items()}
        for case in result.disagreements
    } == {pair: labels for pair, labels in predicted.items() if len(set(labels.values())) > 1}
    assert [difference.first + difference.second for difference in result.differences] == ["ab", "ac", "bc"]
    for difference in result.differences:
        first, second = result.models[difference.first], result.models[difference.second]
        assert difference.accuracy.difference == pytest.approx(second.accuracy - first.accuracy)
        assert difference.rules["R5"].difference == pytest.approx(second.rules["R5"].rate - first.rules["R5"].rate)
        assert difference.disagreements == sum(
            labels[difference.first] != labels[difference.second] for labels in predicted.values()
        )


def test_repeating_the_rows_of_a_pool_adds_no_evidence():
    models = [FunctionScorer(arbitrary), FunctionScorer(lambda p, h: arbitrary(h, p))]
    once, often = (compare(models, PAIRS * n, rules="R2").differences[0].accuracy.ci95 for n in (1, 20))
    assert often == pytest.approx(once, abs=0.02)


def test_two_and_three_classes_take_the_same_test():
    three, two = FunctionScorer(lambda *_: certain("neutral")), FunctionScorer(lambda *_: [0.1, 0.9], TWO_LABELS)
    result = compare([three, two], PAIRS)
    assert [audit.accuracy for audit in result.models.values()] == [2 / 3, 2 / 3]
    assert (list(result.differences[0].rules), result.disagreements) == (["R1", "R5"], ())
    assert "accuracy in two classes" in str(result)


def test_no_prediction_is_no_disagreement():
    result = compare([FunctionScorer(arbitrary), FunctionScorer(lambda *_: np.zeros(3))], PAIRS)
    assert (result.disagreements, result.differences[0].accuracy.difference) == ((), None)
    assert "unanswered pairs" in str(result)


def test_names_and_sentences_stay_text():
    models = {f"<b>{label}": FunctionScorer(lambda *_, label=label: certain(label)) for label in LABELS}
    result = compare(models, [("<b>\x1b[2J", "h")])
    assert "<b>" not in result._repr_html_() and "<td>&lt;b&gt;" in result._repr_html_()
    assert "\x1b" not in str(result)


def test_one_model_is_no_comparison(cli):
    with pytest.raises(InputError, match="two or more"):
        compare([FunctionScorer(arbitrary)], PAIRS)
    assert "two or more" in cli("compare", "--model", "a").error


def test_the_command_takes_models_and_predictions_in_the_order_given(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("nli_jax.jobs.inputs.load", lambda name, _: FunctionScorer(lambda *_: certain(name)))
    write_predictions(tmp_path / "old.jsonl", wrong=60, broken=14)
    write_predictions(tmp_path / "new.jsonl", wrong=48, broken=38)
    command = ("compare", "--data", write_data(tmp_path / "a.jsonl"), "--predictions", "old.jsonl")
    (result,) = cli(*command, "--model", "neutral", "--predictions", "old.jsonl", "--json", "--out", "out").rows
    assert list(result["models"]) == ["old.jsonl", "neutral", "old.jsonl (3)"]
    assert result == json.loads((tmp_path / "out" / "comparison.json").read_text())
    lines = [line.split() for line in cli(*command, "--predictions", "new.jsonl").out.splitlines()]
    verdicts = {line[3]: (line[-5], line[-1]) for line in lines if line[:3] == ["B", "-", "A,"]}
    # Six points of accuracy on 200 pairs show only because the pairs are the same.
    assert [verdicts[name] for name in ("accuracy", "R2", "R1")] == [
        ("+6.00", "B"),
        ("+15.00", "A"),
        ("+0.00", "unclear"),
    ]


def simulated_pools(rng, shape, sizes, log_odds, body, alike):
    """Two models' (hits, trials). A pool is hard for both, and in a share `alike` of pools they answer the same."""
    size, shared = sizes(rng, shape), rng.normal(size=shape)
    trials = rng.binomial(size, body, (2, *shape))
    hits = rng.binomial(trials, expit(np.reshape(log_odds, (2, 1, 1)) + shared + rng.normal(size=trials.shape)))
    same = rng.random(shape) < alike
    return [(hits[0], trials[0]), (np.where(same, hits[0], hits[1]), np.where(same, trials[0], trials[1]))]


SIMULATIONS = {
    "accuracy on single pairs": (300, lambda _, shape: np.ones(shape, int), (1.5, 2), 1, 0.5),
    "accuracy in pools of three": (100, lambda _, shape: np.full(shape, 3), (1.5, 2), 1, 0),
    "a few large pools": (12, lambda _, shape: np.full(shape, 40), (1, 1.5), 1, 0),
    "a rule with few cases": (60, lambda _, shape: np.full(shape, 2), (-2, -1), 0.2, 0.3),
    "triples in uneven pools": (100, lambda rng, shape: (rng.geometric(0.4, shape) + 1) ** 3, (-2, -1), 0.1, 0.3),
    "nearly equal models": (500, lambda _, shape: np.full(shape, 3), (-3, -2), 0.4, 0.95),
}


@pytest.mark.parametrize("name", SIMULATIONS)
def test_the_paired_interval_covers_the_true_difference(name):
    rng, (pools, *population) = np.random.default_rng(0), SIMULATIONS[name]
    first, second = simulated_pools(rng, (2000, pools), *population)
    truth = second[0].sum() / second[1].sum() - first[0].sum() / first[1].sum()  # of all the samples together
    samples = [[Ratio(hits[n], trials[n]) for hits, trials in (first, second)] for n in range(2000)]
    low, high = np.array([paired_difference(*sample) for sample in samples]).T
    coverage = np.mean((low <= truth) & (truth <= high))
    width = np.median(high - low) / (2 * 1.96 * np.std([b.value - a.value for a, b in samples]))
    print(f"{name}: coverage {coverage:.1%}, at {width:.2f} times the ideal width")
    assert 0.94 <= coverage < 0.995
    assert width < 1.35
