"""Rules with transformations and bound variables, and audits of tuples and groups, against plain loops."""

import json
import math
import re
from itertools import count, permutations
from unittest.mock import ANY

import numpy as np
import pytest

import nli_jax
from nli_jax import InputError
from nli_jax.auditing.adversarial_sets import hardest
from nli_jax.auditing.result import RuleCounts
from nli_jax.logic.library import load_rules
from nli_jax.text.labels import LABELS, TWO_LABELS
from tests.support import (
    ROOT,
    STORED_MODEL,
    FunctionScorer,
    arbitrary,
    certain,
    plain_loss,
    plain_texts,
    plain_verdict,
    write_json_lines,
)

PASSAGES = [
    "The ferry left at noon. Its captain was new to the route. Gulls followed it out of the harbour.",
    "A baker opened her shop early. Oslo is in Norway. Lima is in Peru.",
    "A girl is painting a fence.",
]
CLAIMS = ["The ferry is late.", "The baker isn't asleep.", "Some students bought rolls", "Why?"]
PAIRS = [(passage, claim) for passage in PASSAGES for claim in CLAIMS]
OWN = {"shout": str.upper, "clip": lambda text, words=3: " ".join(text.split()[:words]) if "e" in text else None}
MINE = """
one: true -> ent(X, shout(X))
nested: ent(P, H) and not con(P, shout(clip(H))) -> ent(pad(clip(P, words=4), before=1, after=0), H)
heads: not neu(P, H) -> not neu(P, shout(H)) and not ent(shout(P), clip(H))
same: con(P, H) <-> con(clip(P), H) and not ent(H, H)
three: ent(X, Y) and not con(Y, Z) -> ent(X, join(Y, clip(Z)))
"""
TRANSFORMS_FILE = (
    "from os.path import join\nshout = str.upper\ndef several(text):\n    return [text + '!' * n for n in (1, 2)]\n"
)


def assert_counts(counts, rule, sets, function=arbitrary):
    applying = [sentences for sentences in sets if plain_texts(rule, sentences)]
    body, violations = np.sum([(0, 0), *(plain_verdict(rule, sentences, function) for sentences in applying)], axis=0)
    counted = counts.groundings, counts.not_applicable, counts.body, counts.violations
    assert counted == (len(applying), len(sets) - len(applying), body, violations), rule.name
    if applying:
        assert counts.mean_loss == pytest.approx(np.mean([plain_loss(rule, s, function) for s in applying]), abs=1e-6)


def saved(cli, tmp_path, *flags):
    """The flags of an audit of `arbitrary`'s saved answers to what `pairs` lists."""
    rows = [row | dict(zip(LABELS, arbitrary(*row.values()), strict=True)) for row in cli("pairs", *flags).rows]
    return "--predictions", write_json_lines(tmp_path / "saved.jsonl", rows), *flags


def test_counts_equal_a_recount():
    scorer, rules = FunctionScorer(arbitrary), load_rules(["claims", MINE], OWN)
    result = nli_jax.audit(scorer, PAIRS, rules=["claims", MINE], transforms=OWN)
    triples = [sentences for passage in PASSAGES for sentences in permutations([passage, *CLAIMS], 3)]
    needed = set(PAIRS)
    for rule in rules:
        sets = {1: [(text,) for pair in PAIRS for text in pair], 2: PAIRS, 3: triples}[rule.arity]
        sets = PAIRS if rule.name in ("quoting", "one") else sets
        assert_counts(result.rules[rule.name], rule, sets)
        grounded = filter(None, (plain_texts(rule, sentences) for sentences in sets))
        needed |= {(texts[atom.premise], texts[atom.hypothesis]) for texts in grounded for atom in rule.atoms}
    assert sorted(scorer.asked) == sorted(needed)
    assert all(counts.groundings for counts in result.rules.values()), result
    assert result.rules["negation"].not_applicable and result.rules["same"].violations
    assert "not applicable" in str(result)
    assert nli_jax.audit(scorer, PAIRS[::-1], rules=rules).output_digests == result.output_digests
    assert load_rules(str(rules), OWN).rules[-4].formula == rules.rules[-4].formula


def test_claims_suit_two_classes_keep_passages_premises_and_are_suggested(caplog):
    scorer = FunctionScorer(lambda *_: np.array([0.9, 0.1]), TWO_LABELS)
    result = nli_jax.audit(scorer, PAIRS[:8], rules="claims")
    assert (result.skipped, result.rules["negation"].rate, result.rules["padding"].rate) == ((), 1, 0)
    assert not any(passage in hypothesis for _, hypothesis in scorer.asked for passage in PASSAGES[:2])
    nli_jax.audit(scorer, PAIRS[8:])
    assert '`rules="claims"`' not in caplog.text
    nli_jax.audit(scorer, PAIRS[:8])
    assert '`rules="claims"`' in caplog.text


def test_a_function_is_asked_once_for_a_text_so_compared_models_get_the_same():
    numbers = count()
    first, second = FunctionScorer(arbitrary), FunctionScorer(arbitrary)
    transforms = {"stamp": lambda text: f"{text} {next(numbers)}"}
    nli_jax.compare([first, second], PAIRS, rules="ent(P, H) <-> ent(stamp(P), H)", transforms=transforms)
    assert first.asked == second.asked and next(numbers) == len(PASSAGES)


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ({"f": lambda text: 1 / 0}, "f failed on 'The ferry.*ZeroDivisionError"),
        ({"f": len}, "expected a text"),
        ({"f": lambda text: {text}}, "expected a text"),
        ({"f": lambda first, second: first}, "cannot be called so"),
        ({"f": "upper"}, "to functions"),
        ([str.upper], "a dict of functions"),
        ({"g": str.upper}, "yours are g"),
    ],
)
def test_a_faulty_transformation_is_named(transforms, message):
    with pytest.raises(InputError, match=message):
        nli_jax.audit(FunctionScorer(arbitrary), PAIRS, rules="ent(P, H) -> ent(f(P), H)", transforms=transforms)


def test_saved_predictions_a_file_of_functions_and_a_baseline(cli, tmp_path):
    data = write_json_lines(tmp_path / "data.jsonl", ({"premise": p, "hypothesis": h} for p, h in PAIRS))
    file, rules = tmp_path / "mine.py", f"{load_rules('claims')}\nloud: ent(P, H) <-> ent(P, shout(H))"
    file.write_text(TRANSFORMS_FILE)
    flags = "--data", data, "--rules", rules, "--transforms", file
    command = "audit", *saved(cli, tmp_path, *flags)
    expected = nli_jax.audit(FunctionScorer(arbitrary), PAIRS, rules=rules, transforms=OWN).to_dict()
    assert cli(*command, "--json", "--out", tmp_path).rows == [json.loads(json.dumps(expected)) | {"settings": ANY}]
    baseline = "--baseline", tmp_path / "audit.json"
    assert cli(*command, *baseline).status == 0
    file.write_text("def shout(text):\n    return text + '!'")
    assert "its loud made other texts" in cli("audit", *saved(cli, tmp_path, *flags), *baseline).error
    file.write_text("\nimport no_such_module")
    assert "mine.py:2: ModuleNotFoundError" in cli(*command).error


@pytest.mark.parametrize(
    ("text", "order"),
    [("ent(A, B) -> not ent(A, N)", "phn"), ("not ent(N, H) <-> ent(P, H)", "nhp"), ("true -> con(P, pad(N))", "pn")],
)
def test_a_bound_variable_takes_its_column(cli, tmp_path, text, order):
    rows = [{"p": p, "h": h, "n": f"Not {number}." * (number % 5 > 0)} for number, (p, h) in enumerate(PAIRS * 2)]
    named = [{"premise": row["p"], "hypothesis": row["h"], "Opposite claim": row["n"]} for row in rows]
    result = nli_jax.audit(FunctionScorer(arbitrary), named, rules=text, bind={"n": "opposite_claim"})
    (rule,) = load_rules(text)
    assert_counts(result.rules[rule.name], rule, [[row[key] or None for key in order] for row in rows])
    (tmp_path / "a.tsv").write_text("\n".join(map("\t".join, [named[0], *(row.values() for row in named)])))
    command = (
        "audit",
        *saved(cli, tmp_path, "--data", tmp_path / "a.tsv", "--rules", text, "--bind", "N=Opposite claim"),
    )
    assert cli(*command, "--json").rows == [json.loads(json.dumps(result.to_dict())) | {"settings": ANY}]
    assert "no row has text under absent, for N" in cli(*command[:-1], "N=absent").error
    assert "no rule has that variable" in cli(*command, "--bind", "Q=premise").error


TRIPLES = [(f"a{n // 2}", f"b{n}", f"c{n % 7}") for n in range(40)]
GROUPS = [[f"g{size} s{n}" for n in range(size)] for size in (1, 2, 3, 5, 6)]


@pytest.mark.parametrize(
    ("name", "lines", "flags"),
    [
        ("a.jsonl", [json.dumps({"sentences": sentences}) for sentences in TRIPLES], ()),
        ("a.csv", map(",".join, ["XYZ", *TRIPLES]), ()),
        ("a.csv", map(",".join, [("premise", "hypothesis", "sentence3"), *TRIPLES]), ()),
        ("a.csv", map(",".join, ["phz", *TRIPLES]), ("--bind", "X=p,Y=h,Z=z")),
        ("a.tsv", map("\t".join, TRIPLES), ("--premise-column", 1, "--hypothesis-column", 2, "--bind", "Z=3")),
    ],
)
def test_a_tuple_is_one_grounding(cli, tmp_path, name, lines, flags):
    (tmp_path / name).write_text("\n".join(lines))
    command = "audit", *saved(cli, tmp_path, "--data", tmp_path / name, "--rules", "R2,R5", *flags)
    (result,) = cli(*command, "--json").rows
    for rule in load_rules("R2,R5"):
        assert_counts(RuleCounts(**result["rules"][rule.name]), rule, TRIPLES)
    assert cli(*command, "--fail-above", "R2=0").status == 1


@pytest.mark.parametrize(
    ("name", "lines", "flags"),
    [
        ("a.jsonl", [json.dumps({"group": sentences * 2}) for sentences in GROUPS], ()),
        ("a.jsonl", [json.dumps({"sentences": sentences}) for sentences in GROUPS], ("--group-column", "sentences")),
        ("a.csv", ["Sentence,Group", *sorted((f"{s},{len(g)}" for g in GROUPS for s in g), key=lambda s: s[3:])], ()),
        (
            "a.csv",
            ["reply,label", *(f"{s},{len(g)}" for g in GROUPS for s in g)],
            ("--group-column", "label", "--sentence-column", "reply"),
        ),
    ],
)
def test_a_group_gives_every_ordered_choice(cli, tmp_path, name, lines, flags):
    (tmp_path / name).write_text("\n".join(lines))
    (result,) = cli("audit", *saved(cli, tmp_path, "--data", tmp_path / name, *flags), "--json").rows
    assert (result["groups"], result["pairs"]) == (5, 2 + 6 + 20 + 30)
    for rule in load_rules():
        sets = [sentences for group in GROUPS for sentences in permutations(group, rule.arity)]
        assert_counts(RuleCounts(**result["rules"][rule.name]), rule, sets)
    in_python = nli_jax.audit(FunctionScorer(arbitrary), [{"group": group} for group in GROUPS])
    assert in_python.data_digest == result["data_digest"]


def test_the_groundings_of_a_group_are_not_independent_trials():
    never = FunctionScorer(lambda *_: certain("entailment"))
    grouped = nli_jax.audit(never, [{"group": group} for group in GROUPS], rules="R5").rules["R5"]
    three_tuples = nli_jax.audit(never, [{"sentences": group[:3]} for group in GROUPS[2:]], rules="R5").rules["R5"]
    assert (grouped.body, three_tuples.body, grouped.ci95) == (6 + 60 + 120, 3, three_tuples.ci95)


def test_odd_rows_are_audited_or_explained(caplog):
    scorer = FunctionScorer(arbitrary)
    single = nli_jax.audit(scorer, [{"sentences": ["a"]}])
    assert (single.pairs, single.rules["R1"].groundings) == (0, 1) and "tuples     1" in str(single)
    assert nli_jax.audit(scorer, [{"premise": "a", "hypothesis": "b", "group": 1, "sentences": ["a"]}]).pairs == 1
    assert "--group-column" not in caplog.text
    nli_jax.audit(scorer, [{"sentences": GROUPS[-1]}])
    assert '`group_column="sentences"`' in caplog.text
    with pytest.raises(InputError, match=r"row 1 .* no group"):
        nli_jax.audit(scorer, [{"group": 0, "text": "a"}, {"group": None, "text": "b"}])
    with pytest.raises(InputError, match="has 400 sentences"):
        nli_jax.audit(scorer, [{"group": [str(n) for n in range(400)]}])


@pytest.mark.parametrize("strategy", ["beam", "random"])
def test_a_search_finds_the_one_output_that_breaks_the_rule(strategy):
    transforms = {"noise": lambda text: (f"{text} [{n}]" for n in count())}
    scorer = FunctionScorer(lambda premise, _: certain("neutral" if premise.endswith("[37]") else "entailment"))
    options = {
        "transforms": transforms,
        "preset": "paper",
        "max_ratio": math.inf,
        "parser": "none",
        "strategy": strategy,
    }
    result = nli_jax.attack(scorer, PAIRS[:3], rules="r: ent(P, H) -> ent(noise(P), H)", **options)
    assert (result.seeds_broken, result.seeds_already_broken) == (3, 0)
    assert len(scorer.asked) == len(set(scorer.asked)) == result.queries <= result.budget
    for find in result.finds:
        assert (find.variant, find.transformed) == (37, {"noise(P)": f"{find.sentences[0]} [37]"})


def test_adversarial_examples_under_claims_are_violations_and_a_seed_without_a_grounding_is_not_tried():
    def frail(premise, hypothesis):
        broken = (premise, hypothesis) not in first and arbitrary(premise, hypothesis)[0] < 0.1
        return certain("neutral" if broken else "entailment")

    probe, first = FunctionScorer(arbitrary), set()
    rules, options = (
        load_rules("padding,quoting,joining,casing"),
        {"preset": "paper", "max_ratio": math.inf, "parser": "none"},
    )
    nli_jax.audit(probe, PAIRS, rules=rules)
    first.update(probe.asked)
    result = nli_jax.attack(FunctionScorer(frail), PAIRS, rules=rules, **options)
    assert result.seeds_broken == len(PAIRS) and any(find.variant for find in result.finds)
    for find in result.finds:
        (rule,) = load_rules(find.rule)
        assert plain_verdict(rule, find.sentences, frail, find.variant)[1]
        assert list(find.transformed.values()) == [
            plain_texts(rule, find.sentences, find.variant)[c] for c in rule.calls
        ]
    clipped = nli_jax.attack(
        FunctionScorer(frail), PAIRS, rules="ent(P, H) -> ent(P, clip(H))", transforms=OWN, **options
    )
    assert clipped.seeds_untried == len(PASSAGES)


def test_an_adversarial_example_scores_again_with_the_output_that_it_took(cli, tmp_path):
    (tmp_path / "mine.py").write_text(TRANSFORMS_FILE)
    flags = "--model", STORED_MODEL, "--rules", "a: true -> ent(X, several(X))\nb: con(X, Y) -> con(Y, X)"
    rows = [{"sentences": ["x"]}, {"sentences": ["x"], "transformed": {}, "variant": 1}]
    data = write_json_lines(tmp_path / "finds.jsonl", rows)
    scored = cli("score", *flags, "--transforms", tmp_path / "mine.py", "--data", data).rows
    assert [[pair["hypothesis"] for pair in row["probabilities"]] for row in scored] == [["x!"], ["x!!"]]
    assert scored[0]["rules"]["a"]["body"] and scored[0]["rules"]["b"] is None


def test_select_follows_a_pair_with_what_the_rules_make_of_it():
    pairs = [nli_jax.Pair(PASSAGES[0], CLAIMS[0], "entailment"), nli_jax.Pair(PASSAGES[1], CLAIMS[0], "neutral")]
    rules = load_rules("padding,no_gain,negation")
    rows = hardest(FunctionScorer(arbitrary), pairs, 2, rules)
    for pair, labels in zip(pairs, (["entailment", "not_entailment"], ["not_entailment", None]), strict=True):
        of_pair = [row for row in rows if pair.premise in row["premise"]]
        assert [row["label"] for row in of_pair] == [pair.label, *labels]
        assert of_pair[0]["loss"] == pytest.approx(
            sum(plain_loss(rule, pair.texts, arbitrary) for rule in rules), abs=1e-6
        )
    assert len(rows) == 6


def test_the_manual_has_the_rules_of_claims_and_answers():
    rows = re.findall(r"^\| `(\w+)` \| `(.*->.*)` \|$", (ROOT / "docs" / "rules.md").read_text(encoding="utf-8"), re.M)
    assert load_rules([f"{name}: {formula}" for name, formula in rows]) == load_rules("claims,answers")


def test_rules_says_what_it_cannot_prove(cli):
    (claims,) = cli("rules", "claims", "--json").rows
    assert claims["satisfiable"] is None and "Whether any model can satisfy" in claims["unproved"][0]
    assert "pad(P) is P with unrelated sentences" in claims["rules"]["padding"]["meaning"]
    text = "R2: con(X, Y) -> con(Y, X)\nr: con(P, pad(H)) <-> con(pad(H), P)\ns: neu(X, Y) -> neu(Y, X)"
    (mixed,) = cli("rules", text, "--json").rows
    assert [rule.get("follows_from", "unknown") for rule in mixed["rules"].values()] == ["unknown", ["R2"], "unknown"]
    assert mixed["satisfiable"] and "with the help of r." in cli("rules", text).out
    assert cli("rules", "--json").rows[0]["unproved"] == []
