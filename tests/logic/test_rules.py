import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nli_jax import InputError
from nli_jax.logic.library import load_rules
from nli_jax.logic.plan import compile_rules
from nli_jax.logic.rules import Atom, Rule
from nli_jax.logic.syntax import parse_rules
from nli_jax.text.labels import LABELS
from tests.support import rule_sets


def test_a_rule_with_every_feature():
    (rule,) = parse_rules("version 1\n\n# comment\nchain [2.5]: ent(P, H) and not con(H, Z) -> not neu(Z, P)")
    body = Atom("entailment", "P", "H"), Atom("contradiction", "H", "Z", negated=True)
    assert rule == Rule("chain", body, (Atom("neutral", "Z", "P", negated=True),), 2.5)
    assert rule.pairs == ((0, 1), (1, 2), (2, 0))


@pytest.mark.parametrize(
    "text",
    [
        "r: ENT(x,y) AND Entailment(Y , z)->NOT con(X,Z)",
        "r : ent(X, Y) ∧ ent(Y, Z) ⇒ ¬con(X, Z)\r",
        "\tr [1]: ent(X, Y) & ent(Y, Z) => !contradiction(X, Z)  # why",
    ],
)
def test_other_spellings_mean_the_same(text):
    assert parse_rules(text) == parse_rules("r: ent(X, Y) and ent(Y, Z) -> not con(X, Z)")


@given(rule_sets)
def test_a_rule_set_reads_back_from_its_text(rules):
    assert parse_rules(str(rules)) == rules


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("b: cont(X, Y) -> con(Y, X)", 4, "expected ent, neu or con, found 'cont'"),
        ("b: con(X Y) -> con(Y, X)", 10, "expected ','"),
        ("b: con(X, Y) con(Y, X)", 14, "expected 'and', '->' or '<->'"),
        ("b: con(X, Y) ->", 16, "found the end of the line"),
        ("b: con(X, 3) -> con(Y, X)", 11, "a variable"),
        ("b: true -> ent(X, X) or ent(Y, Y)", 22, "expected 'and' or the end of the line"),
        ("b: true -> ent(X, shout(X))", 19, "there is no transformation shout; the built-in ones are pad"),
        ("b: true -> ent(X, join(X))", 19, "join takes 2 texts, not 1"),
        ("b: true -> ent(pad(X, side=left), X)", 16, "pad has no option 'side'"),
        ("b: true -> ent(pad(X, after=1.5), X)", 16, "a number of sentences"),
        ("b: true -> ent(pad(X, after=1, after=2), X)", 32, "another option"),
        ("b: true -> ent(pad(X, after=), X)", 29, "a number or a word"),
        (f"b: true -> ent({'pad(' * 900}X", 48, "may nest 8 deep"),
        ("b [-1]: true -> ent(X, X)", 4, "a weight of zero or more"),
        ("b [nan]: true -> ent(X, X)", 4, "a weight of zero or more"),
        ("A: true -> ent(X, X)", 1, "already a rule named A"),
        ("version 4", 9, "the version of rule files"),
        ("b: ent(A,B) and ent(C,D) and ent(E,F) and ent(G,H) -> ent(I,A)", 59, "at most 8 variables"),
    ],
)
def test_a_mistake_gets_its_line_and_column(tmp_path, line, column, message):
    path = tmp_path / "my.rules"
    path.write_text(f"a: true -> ent(X, X)\n\n{line}\n")
    with pytest.raises(InputError) as raised:
        load_rules(path)
    assert str(raised.value).startswith(f"{path}:3:{column}: ")
    assert message in str(raised.value)


@given(
    st.lists(
        st.sampled_from([*"():,[]#\n X1-", "ent", "not", "and", "->", "true", "version", "ß", "²", "<->", "pad(", "="])
    ).map("".join)
)
def test_any_text_gives_rules_or_our_own_error(text):
    with contextlib.suppress(InputError):
        assert len(parse_rules(text)) > 0


def test_built_in_rules_by_name():
    assert [rule.name for rule in load_rules("r5, R2")] == ["R5", "R2"]
    with pytest.raises(InputError, match="neither a rule file nor"):
        load_rules("R2,R9")


def test_the_five_rules_need_five_pairs():
    assert compile_rules(load_rules(), LABELS).pairs == ((0, 0), (0, 1), (1, 0), (1, 2), (0, 2))


def test_built_in_names_and_rule_files_mix_between_commas(tmp_path):
    (file := tmp_path / "Mine.rules").write_text("mine: ent(X, Y) -> not neu(Y, X)")
    assert [rule.name for rule in load_rules(f"R2, {file},r3")] == ["R2", "mine", "R3"]
    with pytest.raises(InputError, match=r"^'typo\.rules' is neither"):
        load_rules("R2,typo.rules")
