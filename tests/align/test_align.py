"""The aligner's parts against brute force and published figures, and its command."""

import json
from dataclasses import replace
from functools import cache
from itertools import product
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from nli_jax import InputError, evaluate_aligner, read_pairs
from nli_jax.align import metrics, similarity
from nli_jax.align.aligner import FEATURE_SETS, PRESETS, AlignmentExample, perceptron, unaligned
from nli_jax.align.annealing import anneal, in_bounds, overlaps
from nli_jax.align.baselines import symmetrise
from nli_jax.align.phrases import nearest_matches, to_edits, to_links
from nli_jax.align.words import Words
from nli_jax.checkpoints.aligners import load_aligner
from nli_jax.cli.main import main
from nli_jax.data import wordnet as wordnets
from nli_jax.data.alignments import WRITERS, is_bitext, read_alignments, read_corpora
from nli_jax.settings.align import AlignerPreset
from nli_jax.text.alignment import Alignment
from nli_jax.text.sentence import Sentence
from tests.small_config import STORED

MSR = "# sentence pair 1\nAda Lovelace wrote it .\nNULL ({ / / }) Lovelace ({ 1 2 / / }) writes ({ 3 p4 / / })\n"
MULTIMWA = "0:0\tAda Lovelace wrote it .\tN/A\tLovelace writes\tN/A\t1\t1\t0-0 1-0 2-1\t3-1\t\t \n"
ADA = Alignment(
    ("Ada", "Lovelace", "wrote", "it", "."),
    ("Lovelace", "writes"),
    frozenset({(0, 0), (1, 0), (2, 1)}),
    frozenset({(3, 1)}),
)


@pytest.fixture(scope="module")
def wordnet():
    if not (folder := wordnets.find_wordnet()):
        pytest.skip("needs WordNet; see docs/aligner.md")
    return wordnets.open_wordnet(folder)


@pytest.fixture
def msr(real_data):
    return real_data / "alignment" / "msr-rte2"


@pytest.fixture
def gold(tmp_path):
    """Synthetic captions, each word linked to its first equal, and vectors for a few words."""
    pairs = [unaligned(*map(Sentence, pair.texts)) for pair in read_pairs("synthetic:dev", limit=12)]
    linked = [
        Alignment(p, h, frozenset((p.index(w), j) for j, w in enumerate(h) if w in p and h.index(w) == j))
        for p, h in ((pair.premise, pair.hypothesis) for pair in pairs)
    ]
    (tmp_path / "gold.json").write_text(WRITERS["json"](linked))
    (tmp_path / "vectors.txt").write_text("man 1 0.2\nperson 1 0.3\ndog -1 1\n")
    return tmp_path / "gold.json"


def exhaustive(gains):
    """The best total over every set of matches that do not overlap."""
    sizes, _, rows, columns = gains.shape

    @cache
    def best(j, used):
        options = [best(j + 1, used)] if j < columns else [0]
        for m, n, i in product(range(sizes), range(sizes), range(rows)):
            if i + m < rows and j + n < columns and used.isdisjoint(span := range(i, i + m + 1)):
                options.append(gains[m, n, i, j] + best(j + n + 1, used.union(span)))
        return max(options)

    return best(0, frozenset())


def test_the_annealer_against_exhaustive_search():
    rng, shares = np.random.default_rng(0), []
    for _ in range(150):
        gains = rng.normal(-1, 1, (2, 2, rng.integers(2, 7), rng.integers(2, 6)))
        matches = anneal(gains, rng)
        assert overlaps(matches).sum() == len(matches)
        assert in_bounds(gains.shape)[tuple(matches.T)].all()
        shares.append((gains[tuple(matches.T)].sum() + 1e-12) / (exhaustive(gains) + 1e-12))
    assert max(shares) < 1 + 1e-6
    assert np.mean(np.array(shares) > 1 - 1e-6) > 0.9
    assert np.mean(shares) > 0.99


def test_the_annealer_finds_the_best_alignment_of_short_sentences():
    aligner = load_aligner("plain")
    for pair in read_pairs("builtin:model-labelled", limit=15):
        tokens = unaligned(*map(Sentence, pair.texts))
        short = Alignment(tokens.premise[:7], tokens.hypothesis[:6])
        gains = aligner._features(short).gains(aligner.weights)
        assert aligner.align(short).score * len(short.hypothesis) == pytest.approx(exhaustive(gains), abs=1e-4)


@given(st.integers(0, 10_000))
def test_phrase_edits_go_to_links_and_back(seed):
    rng = np.random.default_rng(seed)
    matches = anneal(rng.normal(-1, 1, (3, 3, 9, 7)), rng)
    alignment = Alignment(tuple("abcdefghi"), tuple("abcdefg"), to_links(matches.tolist()))
    assert sorted(nearest_matches(alignment, 3).tolist()) == sorted(matches.tolist())
    edits = to_edits(alignment)
    assert sorted(i for edit in edits for i in edit.premise) == list(range(9))
    assert [j for edit in edits for j in edit.hypothesis] == list(range(7))


def test_links_that_are_no_phrase_keep_the_equal_word():
    alignment = Alignment(("gave", "it", "Up"), ("up", "now"), frozenset({(0, 0), (2, 0)}))
    assert [(edit.kind, *edit.premise) for edit in to_edits(alignment)] == [("EQ", 2), ("INS",), ("DEL", 0), ("DEL", 1)]


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_gains_are_differences_of_the_linear_score(name, wordnet):
    resources = similarity.LexicalResources(wordnet, {"man": np.ones(1, np.float32)})
    words = [Words(text.split()) for text in ("The old man gave up the U.S. throne .", "A king abdicated in America")]
    features, rng = FEATURE_SETS[name](*words, resources, 3), np.random.default_rng(0)
    weights = rng.normal(size=len(features.names)).astype(np.float32)
    matches = np.array([[2, 1, 0, 0], [1, 0, 3, 2], [0, 1, 6, 3]])
    expected = weights @ (features.total(matches) - features.total(matches[:0]))
    assert features.gains(weights)[tuple(matches.T)].sum() == pytest.approx(expected, rel=1e-4)


def test_the_perceptron_is_that_of_the_slides(monkeypatch):
    class Fixed:
        names = "ab"

        def gains(self, weights):
            return weights.copy()

        def total(self, alignment):
            return alignment

    monkeypatch.setattr("nli_jax.align.aligner.anneal", lambda weights, rng: weights[::-1] * 2)
    weights, stored, rate = np.zeros(2), [], 1.0
    for _ in range(50):
        weights = weights + rate * (np.array([3, 1]) - weights[::-1] * 2)
        weights = weights / np.sqrt(weights @ weights)
        stored.append(weights)
        rate *= 0.8
    ours = perceptron([AlignmentExample(Fixed(), np.array([3, 1]))], np.random.default_rng(0))
    np.testing.assert_allclose(ours, np.mean(stored[10:], axis=0), atol=1e-5)


def test_wordnet_relations(wordnet):
    premise, hypothesis = ["jails", "dog", "hot", "spanish", "mice"], ["prison", "canine", "cold", "spain", "mouse"]
    grids = similarity.relations(wordnet, premise, hypothesis)
    assert [grids[name][n, n] for n, name in ((1, "hyponym"), (2, "antonym"), (3, "derived"), (4, "lemma"))] == [1] * 4
    assert not grids["hypernym"][1, 1]
    assert similarity.relations(wordnet, ["death_penalty"], ["capital_punishment"])["synonym"].all()
    same, near, far = similarity.jiang_conrath(wordnet, ["car"], ["automobile", "truck", "idea"])[0]
    assert 1 == same > near > far > 0


def test_symmetrising():
    both = {(0, 0)}
    forward, reverse = frozenset(both | {(0, 1), (1, 2), (5, 5)}), frozenset(both | {(7, 0), (1, 1)})
    assert symmetrise(forward, reverse, "intersection") == both
    assert symmetrise(forward, reverse, "grow") == both | {(0, 1), (1, 1), (1, 2)}
    assert symmetrise(forward, reverse - {(1, 1)}, "grow") == both | {(0, 1)}
    assert symmetrise(forward, reverse - {(1, 1)}, "grow-diag") == both | {(0, 1), (1, 2)}
    assert symmetrise(forward, reverse, "grow-diag-final") == forward | reverse
    assert symmetrise(forward, reverse, "grow-diag-final-and") == (forward | reverse) - {(7, 0)}


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=30))
def test_entailment_measures(rows):
    scores, entailed = map(np.array, zip((3, True), *rows, strict=True))
    result = metrics.entailment_scores(scores, entailed, metrics.best_threshold(scores, entailed))
    assert result["accuracy"] == max(np.mean((scores > cut) == entailed) for cut in range(-1, 6))
    assert result["average_precision"] == pytest.approx(average_precision_score(entailed, scores))


@pytest.mark.parametrize(
    "text",
    [
        MSR,
        "\ufeff" + MSR.replace("\n", "\r\n\r\n").replace("writes", "\ufeffwrites").replace(" ", "  "),
        MSR.rstrip(")\n"),
        MULTIMWA,
        MULTIMWA.removeprefix("0:0").replace("N/A", "").rstrip() + "\r\n\t\t\r\n",
        WRITERS["msr"]([ADA]),
        WRITERS["json"]([ADA]),
        "\nAda Lovelace wrote it . ||| Lovelace writes ||| " + WRITERS["pharaoh"]([ADA]),
    ],
)
def test_formats(text, tmp_path):
    (tmp_path / "file").write_text(text)
    assert read_alignments(tmp_path / "file") == [ADA]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MSR.replace("p4", "6"), "file:3: the link 5-1 .* is outside"),
        (MSR.replace("p4", "0"), "file:3: the link -1-1"),
        (MSR + "# sentence pair 2\nA premise\n", "file:5: the last record is cut short"),
        ("# sentence pair 0\nA premise\n" + MSR, "file:2: this has no"),
        ("a ||| b ||| 0-0\nc ||| d", "file:2: expected PREMISE"),
        ("a ||| b ||| 0:0", "file:1: expected links"),
        ("a " * 257 + "||| b ||| 0-0", "must have 1 to 256"),
        ('[{"source": "a", "target": "b"}]', "record 1: expected an object"),
        ("0-0", "expected MSR records"),
        (MULTIMWA + "1:1\ta\tN/A\tb", "file:2: expected MultiMWA's"),
        (MULTIMWA.replace("3-1", "3-1\t4-1"), "file:1: expected MultiMWA's"),
        (MULTIMWA.replace("3-1", "3-2"), "file:1: the link 3-2"),
    ],
    ids=range(12),
)
def test_faults_in_files(text, message, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=message):
        read_alignments(tmp_path / "file")


@pytest.mark.parametrize("field", ['" Go . "', '""" Go . """'])
def test_quotation_marks_stay_tokens_when_a_spreadsheet_quotes_them(field, tmp_path):
    (tmp_path / "file").write_text(f'"0"\t{field}\t""\t"Go"\tN/A\t1\t1\t"1-0"\t""\t" "\n')
    assert read_alignments(tmp_path / "file") == [Alignment(('"', "Go", ".", '"'), ("Go",), frozenset({(1, 0)}))]


def test_two_annotations_of_one_corpus_are_sure_where_they_agree(tmp_path):
    other = Alignment(("a",), ("b",))
    for name, pair in enumerate([replace(ADA, possible=frozenset()), other, ADA.loosened()]):
        (tmp_path / str(name)).write_text(WRITERS["json"]([pair]))
    assert read_corpora([tmp_path / name for name in "012"]) == [[ADA], [other]]


def test_recall_by_kind():
    gold = replace(ADA, hypothesis=("Lovelace", "writes", "It"), links=ADA.links | {(3, 2)})
    predicted = replace(gold, links=frozenset({(1, 0), (3, 2), (4, 1)}))
    assert metrics.recall_by_kind([predicted], [gold]) == {"identical": 1, "other": 0, "groups": 0.5}
    assert metrics.recall_by_kind([ADA], [ADA])["identical"] is None


def test_the_metric_gives_the_published_figures(msr, cli):
    evaluate = ("align", "evaluate", "--data", msr / "RTE2_test_M.align.txt", "--json")
    (jacana,) = cli(*evaluate, "--predictions", msr / "peer-outputs" / "RTE2_test_M.t2s.json").rows
    assert jacana == pytest.approx({"precision": 0.938, "recall": 0.835, "f1": 0.884, "exact": 0.345}, abs=6e-4)
    assert cli(*evaluate, "--aligner", "bag-of-words").rows[0]["f1"] == pytest.approx(0.709, abs=0.005)


def test_the_shipped_weights_beat_jacanaalign(msr, wordnet):
    gold = read_alignments(msr / "RTE2_test_M.align.txt")
    jacana = read_alignments(msr / "peer-outputs" / "RTE2_test_M.t2s.json", gold)[::5]
    ours, theirs = (metrics.link_scores(links, gold[::5]) for links in (load_aligner("default")(gold[::5]), jacana))
    assert ours["f1"] > theirs["f1"]
    assert ours["exact"] > theirs["exact"]


@pytest.mark.parametrize(
    ("premise", "stop"),
    [
        ("They sold the old barn. Prices had fallen all year.", 5),
        ("Prices fell. They sold the old barn. Nobody minded.", 8),
        ("They sold the old barn to Mrs. Grey.", 9),
    ],
)
def test_a_full_stop_goes_with_its_own_sentence(premise, stop):
    links = load_aligner("plain").align(unaligned(Sentence(premise), Sentence("They sold the barn."))).links
    assert [i for i, j in links if j == 4] == [stop]


@pytest.mark.parametrize("flag", ["--data", "--tokenised"])
def test_bitext_is_aligned_and_is_no_gold(flag, tmp_path, cli):
    (tmp_path / "bitext").write_text("a dog barks . ||| a small dog barks .\n\ncats nap ||| cats nap\n")
    predict = ("align", "predict", flag, tmp_path / "bitext", "--aligner", "plain", "--format", "pharaoh")
    assert cli(*predict).out == "0-0 1-2 2-3 3-4\n0-0 1-1\n"
    assert "no gold pair has" in cli("align", "evaluate", "--data", tmp_path / "bitext", "--aligner", "identical").error
    assert is_bitext(tmp_path / "bitext") and not is_bitext("synthetic:dev")


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_trains_and_loads(preset, gold, wordnet, cli):
    out = gold.with_name("weights.json")
    vectors = ["--vectors", gold.with_name("vectors.txt")] * ("vectors" in PRESETS[preset].resources)
    assert cli("align", "train", "--data", gold, "--preset", preset, "--out", out, *vectors).status == 0
    evaluate = ("align", "evaluate", "--data", gold, "--aligner", out, "--json")
    assert cli(*evaluate, *vectors).rows[0]["f1"] > 0.9
    if vectors:
        assert "needs word vectors" in cli(*evaluate).error
        vectors[1].write_text("man 1 -2\n")
        assert "was trained with the vectors" in cli(*evaluate, *vectors).error


def test_the_flags_offer_every_preset():
    assert (*PRESETS, "contextual") == get_args(AlignerPreset)


def test_without_wordnet_nothing_is_a_silent_zero(gold, cli, monkeypatch):
    monkeypatch.setattr(wordnets, "_PLACES", ())
    monkeypatch.delenv("WNSEARCHDIR", raising=False)
    assert "needs WordNet" in cli("align", "evaluate", "--data", gold).error
    assert "needs WordNet" in cli("align", "predict", "a", "b", "--aligner", "default").error
    assert "not a WordNet database" in cli("align", "predict", "a", "b", "--wordnet", gold.parent).error
    result = cli("align", "predict", "A dog runs.", "The dog is running.")
    assert "using --aligner plain" in result.err
    assert "SUB  runs  ~  running" in result.out


@pytest.mark.parametrize("form", WRITERS)
def test_what_predict_writes_can_be_scored(form, gold, cli):
    written = gold.with_name("predicted")
    written.write_text(cli("align", "predict", "--tokenised", gold, "--aligner", "plain", "--format", form).out)
    assert evaluate_aligner(gold, predictions=written).figures == evaluate_aligner(gold, aligner="plain").figures


def test_cross_validation(gold, cli):
    evaluate = ("align", "evaluate", "--data", gold, "--json")
    assert 0.7 < cli(*evaluate, "--cross-validate", "plain", "--folds", 2).rows[0]["f1"] < 1


def test_the_translation_baseline_learns_a_cipher(tmp_path, cli):
    """Each hypothesis is a sample of its premise's words, respelt and shuffled, so the links are known."""
    rng, pairs = np.random.default_rng(0), []
    for _ in range(150):
        words, kept = rng.choice(30, 5, replace=False), rng.choice(5, 4, replace=False).tolist()
        links = frozenset((i, j) for j, i in enumerate(kept))
        pairs.append(Alignment(tuple(f"p{w}" for w in words), tuple(f"h{w}" for w in words[kept]), links))
    (tmp_path / "gold.json").write_text(WRITERS["json"](pairs))
    evaluate = ("align", "evaluate", "--data", tmp_path / "gold.json", "--json", "--aligner", "eflomal")
    assert cli(*evaluate).rows[0]["f1"] > 0.85  # it cannot be seeded; links by position get 0.22


def test_rte_tunes_on_dev_alone(cli):
    rte = ("align", "rte", "--aligner", "bag-of-words", "--dev", "synthetic:dev", "--limit", 200, "--json", "--test")
    (one,), (other,) = (cli(*rte, test).rows for test in ("synthetic:dev", "builtin:model-labelled"))
    assert one["threshold"] == other["threshold"]
    assert one["accuracy"] == other["dev"]["accuracy"] != other["accuracy"]


def test_damaged_and_newer_weights_are_refused(tmp_path):
    for stored, message in (({"version": 3}, "needs a newer nli-jax"), ({"version": 1, "needs": 3}, "damaged")):
        (tmp_path / "weights.json").write_text(json.dumps(stored))
        with pytest.raises(InputError, match=message):
            load_aligner(tmp_path / "weights.json")


@pytest.mark.parametrize("form", ["text", *WRITERS])
def test_no_format_passes_control_characters_to_the_terminal(form, tmp_path, capsys):
    (tmp_path / "gold").write_text("a \x1b[2J b\x9b\x07 ||| \x1b[2J b\x9b\x07 ||| 1-0 2-1")
    assert main(["align", "predict", "--aligner", "identical", "--data", str(tmp_path / "gold"), "--format", form]) == 0
    (tmp_path / "out").write_text(written := capsys.readouterr().out)
    assert written.replace("\n", "").isprintable()
    if form != "text":
        gold = read_alignments(tmp_path / "gold")
        assert read_alignments(tmp_path / "out", gold) == gold


def test_nor_does_a_message(tmp_path, cli):
    stored = json.loads((STORED / "aligner-v2" / "weights.json").read_text())
    stored["needs"] |= {"encoder": "\x1b[2J", "sha256": ""}
    (tmp_path / "weights.json").write_text(json.dumps(stored))
    aligner = "--aligner", tmp_path / "weights.json", "--encoder", STORED / "aligner-v2" / "encoder"
    assert r"revision of \x1b[2J as" in cli("align", "predict", "a", "b", *aligner).error
