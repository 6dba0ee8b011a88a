import json
from itertools import permutations, product
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nli_jax
from nli_jax.text.labels import LABELS

E, N, C = range(3)
RULES = {
    "default": lambda t, x, y, z: (
        t[x][x] == E and (t[x][y] == C) == (t[y][x] == C) and (t[x][z] == E or t[x][y] != E or t[y][z] != E)
    ),
    "ent(X, Y) <-> not neu(Y, X) and not con(Y, Z)": lambda t, x, y, z: (
        (t[x][y] == E) == (t[y][x] != N and t[y][z] != C)
    ),
    "not ent(X, Y) and con(Y, Z) -> neu(X, Z) and not ent(Z, X)": lambda t, x, y, z: (
        t[x][y] == E or t[y][z] != C or (t[x][z] == N and t[z][x] != E)
    ),
}
TABLES = np.array(list(product(range(3), repeat=9))).reshape(-1, 3, 3)
ALLOWED = {
    rules: TABLES[[all(holds(table, *xyz) for xyz in permutations(range(3))) for table in TABLES.tolist()]]
    for rules, holds in RULES.items()
}


def tabled(table):
    return lambda pairs: [dict(zip(LABELS, table[int(p), int(h)], strict=True)) for p, h in pairs]


@settings(max_examples=30)
@given(st.sampled_from(list(RULES)), st.integers(0, 1000))
def test_the_labels_are_the_best_of_all_that_the_rules_allow(rules, seed):
    table = np.random.default_rng(seed).dirichlet([0.6] * 3, (3, 3))
    scores = np.log(table[*np.indices((3, 3)), ALLOWED[rules]]).sum(axis=(1, 2))
    best = ALLOWED[rules][scores.argmax()]
    decoded = nli_jax.decode_group(tabled(table), list("012"), rules=rules)
    np.testing.assert_equal(decoded.labels, np.array(LABELS)[best])
    assert decoded.changed == (best != table.argmax(axis=-1)).sum()


def test_classes_entail_each_other_and_do_not_depend_on_the_order_even_with_ties():
    model = tabled(
        np.array([[0.6, 0.2, 0.2], [0.2, 0.6, 0.2]])[np.random.default_rng(0).choice(2, (7, 7), p=[0.7, 0.3])]
    )
    partitions = set()
    for seed in range(4):
        order = Random(seed).sample([*"0123456", "3"], 8)
        decoded = nli_jax.decode_group(model, order)
        for (i, first), (j, second) in product(
            [(i, members) for members in decoded.classes for i in members], repeat=2
        ):
            assert (decoded.labels[i][j] == decoded.labels[j][i] == "entailment") == (first == second)
        partitions.add(frozenset(frozenset(order[place] for place in members) for members in decoded.classes))
    assert decoded.changed > 0
    assert len(partitions) == 1


@pytest.mark.parametrize(
    ("sentences", "rules", "message"),
    [
        (list(map(str, range(21))), None, "has 21 sentences; at most 20"),
        ("01", None, "a list of one or more texts"),
        (["0", None], None, "none of them is empty"),
        (["0", "1"], "claims", "padding speaks of texts outside the group"),
        (["0", "1"], ["true -> ent(X, Y)", "R3", "ent(X, Y) -> con(X, Y)"], "no model can satisfy"),
    ],
)
def test_what_cannot_be_decoded_is_refused(sentences, rules, message):
    with pytest.raises(nli_jax.InputError, match=message):
        nli_jax.decode_group(tabled(np.full((2, 2, 3), 1 / 3)), sentences, rules=rules)


def test_the_command_decodes_a_file_of_groups(cli, tiny_run, tmp_path):
    groups = [["A dog is running.", "An animal is running.", "A man is eating."], ["A boy is sitting."]]
    (path := tmp_path / "groups.jsonl").write_text(
        "".join(json.dumps({"answers": members}) + "\n" for members in groups)
    )
    command = "score", "--model", tiny_run, "--data", path, "--group-column", "answers"
    expected = [nli_jax.decode_group(nli_jax.load(tiny_run), members).to_dict() for members in groups]
    assert cli(*command, "--consistent").rows == json.loads(json.dumps(expected))
    assert "--consistent" in cli(*command).error
