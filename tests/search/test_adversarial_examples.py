"""What becomes of a violation: it is bounded, minimised, ranked, grouped, written, and used again."""

import math

import numpy as np
import pytest
import torch
import transformers

import nli_jax
from nli_jax.scoring.fluency import Fluency
from nli_jax.search.bound import surprises
from nli_jax.text import edits
from tests.pretrained import save_gpt2
from tests.search.test_search import PAIRS, RULES, mostly_sound
from tests.support import ROOT, FunctionScorer, arbitrary, certain, plain_verdict, write_json_lines
from tests.test_docs import after_the_demo, blocks  # noqa: F401

DATA = ("--data", "synthetic:test", "--limit", 12, "--budget", 200)
SO_FAR = "violations.partial.jsonl"


def applied(find, changes):
    texts = list(find.seed_sentences)
    for edit in reversed(changes):
        texts[edit.sentence] = texts[edit.sentence][: edit.start] + edit.new + texts[edit.sentence][edit.end :]
    return tuple(texts)


def test_surprise_is_the_loss_of_the_span_and_the_next_two_words_in_transformers(tmp_path):
    folder = save_gpt2(tmp_path)
    tokenizer, network = (
        transformers.AutoTokenizer.from_pretrained(folder),
        transformers.GPT2LMHeadModel.from_pretrained(folder),
    )

    def loss(text, start, end):
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        with torch.no_grad():
            logs = network.eval()(torch.tensor([[2, *encoded.input_ids]])).logits[0].log_softmax(-1)
        tokens = enumerate(zip(encoded.input_ids, encoded.offset_mapping, strict=True))
        return -sum(float(logs[at, token]) for at, (token, (_, stop)) in tokens if start < stop <= end)

    old, new = "A boy is running in the park today.", "A boy is not eating in the park today."
    expected = loss(new, 8, new.index(" park")) - loss(old, 8, old.index(" park")) - 3
    measured = surprises(Fluency(nli_jax.load_lm(folder)), [(old, edits.between(old, new, "any"))])
    assert measured == pytest.approx([expected], abs=1e-3)


def test_one_absurd_word_in_a_long_sentence_passes_the_mean_but_not_the_surprise(tiny_run):
    seed = ("A dog is running in the park and a boy is eating on the beach and a girl is running in the park.", "No.")
    scorer = FunctionScorer(lambda premise, _: certain("neutral" if premise in seed else "contradiction"))

    def broken(word, **options):
        proposers = {"swap": lambda pairs: [[text.replace("dog", word)] for text, _ in pairs]}
        lm = nli_jax.load_lm(tiny_run)
        return nli_jax.attack(scorer, [seed], rules="R2", edits=[], proposers=proposers, lm=lm, **options).seeds_broken

    assert (broken("man"), broken("beach"), broken("beach", max_surprise=math.inf)) == (1, 0, 1)


def test_a_minimised_example_needs_each_of_its_edits():
    def rare(premise, hypothesis):
        """It depends on one word of each, so most edits are idle."""
        lean = arbitrary(premise.split()[1], hypothesis.split()[-1])[0] < 0.02
        return 0.9 * certain("contradiction" if lean else "neutral") + 0.1 * arbitrary(premise, hypothesis)

    def idle_edits(finds):
        without = ((f, applied(f, f.edits[:n] + f.edits[n + 1 :])) for f in finds for n in range(len(f.edits)))
        return sum(plain_verdict(RULES[find.rule], texts, rare)[1] for find, texts in without)

    options = {"rules": "R2,R4", "preset": "paper", "max_ratio": math.inf, "max_seeds": 30, "corpus": PAIRS}
    scorer = FunctionScorer(rare)
    result, control = (
        nli_jax.attack(scorer, PAIRS, **options),
        nli_jax.attack(FunctionScorer(rare), PAIRS, minimise=False, **options),
    )
    assert idle_edits(result.finds) == 0 < idle_edits(control.finds)
    assert all(find.minimal and applied(find, find.edits) == find.sentences for find in result.finds)
    assert all(find.minimal == (len(find.edits) == 1) for find in control.finds)
    assert len(scorer.asked) == result.queries


def test_adversarial_examples_are_confident_enough_and_ranked():
    def confidence(find):
        rule, rows = RULES[find.rule], {(row["premise"], row["hypothesis"]): row for row in find.probabilities}
        of = [
            rows[find.sentences[i], find.sentences[j]][a.label]
            for a, (i, j) in zip(rule.atoms, rule.pairs, strict=True)
        ]
        *body, head = (1 - p if atom.negated else p for p, atom in zip(of, rule.atoms, strict=True))
        return min([*body, 1 - head])

    def soft(premise, hypothesis):
        return 0.6 * arbitrary(premise, hypothesis) + 0.4 * mostly_sound(premise, hypothesis)

    any_, sure = (
        nli_jax.attack(FunctionScorer(soft), PAIRS, preset="paper", max_ratio=math.inf, min_confidence=p).finds
        for p in (None, 0.7)
    )
    assert [find.confidence for find in any_] == pytest.approx([confidence(find) for find in any_])
    assert min(map(confidence, any_)) < 0.6 < 0.7 <= min(map(confidence, sure))
    keys = [(confidence(find) < 0.65, len(find.edits), -round(confidence(find), 9)) for find in any_]
    assert keys == sorted(keys) and len({key[:2] for key in keys}) > 2


def test_adversarial_examples_with_one_cause_are_grouped():
    def frail(premise, _):
        return certain("contradiction" if {"not", "owl", "hen"} & set(premise.split()) else "neutral")

    seeds = [(f"The {noun} is tired.", "Yes.") for noun in ("boy", "girl")] + [(f"The {n} ran!", "No!") for n in "bcde"]
    birds = {
        "word_list": lambda pairs: [[f"The {'hen' if ' d ' in t else 'owl'} ran!"] * ("ran" in t) for t, _ in pairs]
    }
    result = nli_jax.attack(
        FunctionScorer(frail), seeds, rules="R2", edits=["negation"], proposers=birds, max_ratio=math.inf
    )
    assert result.to_dict()["causes"] == {'put in "owl"': 3, 'add "not"': 2, "come from word_list": 1}
    assert '  2 examples add "not"' in str(result)


@pytest.mark.parametrize("kinds", [["word"], ["number"]])
def test_in_a_passage_the_sentence_that_matters_is_edited(kinds, caplog):
    filler = " ".join(f"A boy is eating {n} apples on the beach." for n in range(2, 30))
    passage = f"{filler} The ferry carries 40 cars. {filler}"
    scorer = FunctionScorer(lambda p, _: certain("contradiction" if len(p) > 99 and p != passage else "neutral"))
    options = {"rules": "R2", "edits": kinds, "max_ratio": math.inf, "corpus": PAIRS}
    (find,) = nli_jax.attack(scorer, [(passage, "The ferry takes cars.")], **options).finds
    assert find.seed_sentences[0] == passage and applied(find, find.edits) == find.sentences
    assert find.sentences[0].startswith(f"{filler} The ") and find.sentences[0].endswith(f". {filler}")
    assert "will not be edited" not in caplog.text


def test_the_first_example_comes_before_a_long_file_is_checked():
    scorer = FunctionScorer(lambda premise, _: certain("contradiction" if " not " in premise else "neutral"))
    seeds, seen = [(f"The ferry is late by {n}.", "Yes.") for n in range(400)], []
    options = {"rules": "R2", "edits": ["negation"], "max_ratio": math.inf}
    result = nli_jax.attack(scorer, seeds, on_find=lambda find: seen.append(len(scorer.asked)), **options)
    assert seen[0] < 100 and len(seen) == result.seeds_broken == 400
    short = nli_jax.attack(scorer, seeds, budget=301, **options)
    assert short.queries <= 301 and short.seeds_attacked == 75 == 400 - short.seeds_untried


def test_adversarial_examples_audit_as_a_regression_suite_and_read_as_pairs(tmp_path):
    model = FunctionScorer(mostly_sound)
    finds = [
        f
        for rules in ("default", "R5")
        for f in nli_jax.attack(model, PAIRS[:40], rules=rules, preset="paper", max_ratio=math.inf).finds
    ]
    rows = [find.to_dict() for find in finds]
    file = write_json_lines(tmp_path / "finds.jsonl", rows)
    for name in RULES:
        distinct = len({find.sentences for find in finds if find.rule == name})
        assert nli_jax.audit(model, file).rules[name].violations >= distinct
    assert nli_jax.audit(model, finds) == nli_jax.audit(model, file)

    pairs = nli_jax.read_pairs(
        write_json_lines(file, [*rows, {"premise": "A.", "hypothesis": "B.", "label": "neutral"}])
    )
    queried = {frozenset((row["premise"], row["hypothesis"])) for find in finds for row in find.probabilities}
    assert {frozenset(pair.texts) for pair in pairs[:-1]} == queried
    assert [pair.label for pair in pairs] == [None] * (len(pairs) - 1) + ["neutral"]
    assert np.array_equal([row["premise"] for row in nli_jax.score(model, finds)], [p.premise for p in pairs[:-1]])
    with pytest.raises(nli_jax.InputError, match=r"finds\.jsonl.*2.*must be a list"):
        nli_jax.read_pairs(write_json_lines(file, [rows[0], {"rule": "R2", "sentences": "A."}]))


def test_the_manuals_proposer_runs(after_the_demo, capsys):  # noqa: F811
    exec(blocks(ROOT / "docs" / "attack.md", "python")[0], {})
    assert "Adversarial examples by edit: weather" in capsys.readouterr().out
