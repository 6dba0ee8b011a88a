import json

import pytest

import nli_jax
from tests.support import STORED_MODEL, python, read_json_lines, write_json_lines

DATA = ("--data", "synthetic:test", "--limit", 30)


def test_help_loads_no_heavy_library():
    check = "from nli_jax.cli.main import main; import sys; main(['repair', '--help']); print(*sys.modules)"
    *shown, modules = python("-c", check).splitlines()
    assert "--learning-rate" in "".join(shown) and not {"jax", "numpy", "torch"} & set(modules.split())


def test_a_second_run_reuses_the_compiled_network(tmp_path):
    """JAX itself reports each use of its cache. All programs are kept, so the processor's speed is no matter."""
    script = """if True:
        import sys, jax
        from nli_jax.cli.main import main
        jax.monitoring.register_event_listener(lambda event, **_: print(event))
        main(sys.argv[1:])
    """
    command = ("score", "--model", STORED_MODEL, *DATA)
    settings = {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    first, second = (python("-c", script, *command, **settings) for _ in range(2))
    assert "cache_hits" not in first
    assert second.count("cache_hits") == first.count("cache_misses") > 0


def test_score_keeps_the_input_order_and_repeats(cli, tmp_path):
    pairs = [
        ("A dog is running in the park.", "A dog is eating."),
        ("x", "y"),
        ("A boy is eating.", "A child is eating."),
    ]
    data = write_json_lines(tmp_path / "a.jsonl", ({"premise": p, "hypothesis": h} for p, h in [*pairs, pairs[0]]))
    rows = cli("score", "--model", STORED_MODEL, "--data", data).rows
    assert [(row["premise"], row["hypothesis"]) for row in rows] == [*pairs, pairs[0]]
    assert list(rows[0]) == ["premise", "hypothesis", "entailment", "neutral", "contradiction"]
    assert rows[0] == rows[3]
    model = nli_jax.load(STORED_MODEL)
    assert rows[:3] == [pytest.approx(nli_jax.score(model, [pair])[0], abs=1e-6) for pair in pairs]
    assert abs(rows[0]["neutral"] - rows[2]["neutral"]) > 1e-4


def test_an_audit_of_saved_scores_equals_an_audit_of_the_model(cli, tiny_run, tmp_path):
    needed = write_json_lines(tmp_path / "needed.jsonl", cli("pairs", *DATA).rows)
    rows = cli("score", "--model", tiny_run, "--data", needed).rows
    (direct,) = cli("audit", "--model", tiny_run, *DATA, "--json", "--out", tmp_path).rows
    saved = write_json_lines(tmp_path / "saved.jsonl", rows)
    (again,) = cli("audit", "--predictions", saved, *DATA, "--json").rows
    assert again == direct | {"precision": None, "settings": again["settings"]}
    assert json.loads((tmp_path / "audit.json").read_text()) == direct
    assert list(direct["rules"]["R5"]) == [
        "groundings",
        "body",
        "violations",
        "rate",
        "ci95",
        "mean_loss",
        "not_applicable",
        "sampled",
        "confident_violations",
    ]
    write_json_lines(saved, rows[2:])
    assert f"lacks 2 of the {len(rows)} pairs" in cli("audit", "--predictions", saved, *DATA).error


def test_fail_above_sets_the_exit_status(cli, tmp_path):
    answers = {"ab": 1, "ba": 0, "cd": 1, "dc": 1}
    rows = [
        {"premise": p, "hypothesis": h, "entailment": 0, "neutral": 1 - c, "contradiction": c}
        for (p, h), c in answers.items()
    ]
    saved, data = write_json_lines(tmp_path / "saved.jsonl", rows), write_json_lines(tmp_path / "data.jsonl", rows[::2])
    command = ("audit", "--predictions", saved, "--data", data, "--rules", "R2,R3", "--fail-above")
    assert [cli(*command, limit).status for limit in ("R2=0.49", "r2=0.5", "R2=5", "R9=0.1")] == [1, 0, 2, 2]
    untested = cli(*command, "R3=1")
    assert untested.status == 1 and "R3 was not tested" in untested.err


def test_an_attacks_examples_score_again_as_violations(cli, tiny_run, tmp_path):
    command = ("attack", "--model", tiny_run, *DATA, "--out", tmp_path, "--budget", 700, "--json")
    (summary,) = cli(*command).rows
    finds = read_json_lines(tmp_path / "violations.jsonl")
    assert len(finds) == sum(rule["finds"] for rule in summary["rules"].values()) > 0
    assert {"rule", "sentences", "seed_sentences", "edits", "loss", "seed_loss", "probabilities", "perplexity"} <= set(
        finds[0]
    )
    scored = cli(
        "score", "--model", tiny_run, "--data", tmp_path / "violations.jsonl", "--rules", "R1,R2,R3,R4,R5"
    ).rows
    for find, row in zip(finds, scored, strict=True):
        assert row["rules"][find["rule"]] == {
            "loss": pytest.approx(find["loss"], abs=1e-5),
            "body": True,
            "violated": True,
        }
        assert (row["rules"]["R5"] is None) == (len(find["sentences"]) < 3)

    assert "--overwrite" in cli(*command).error
    assert cli(*command, "--overwrite").rows == [summary]


def test_an_attack_on_sampled_seeds_prints_marked_edits(cli, tiny_run, tmp_path):
    result = cli("attack", "--model", tiny_run, "--sample", 20, "--preset", "paper", "--budget", 600, "--out", tmp_path)
    find = read_json_lines(tmp_path / "violations.jsonl")[0]
    assert find["edits"]
    for edit in find["edits"]:
        assert f"[-{edit['old']}-]{{+{edit['new']}+}}" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("audit", "--model", "absent", *DATA), "absent does not exist"),
        (("audit", *DATA), "--model requires"),
        (("audit", "--model", "MODEL", "--limit", "0"), "--limit should be greater than 0"),
        (("audit", "--model", "MODEL", *DATA, "--rule", "R2"), "Unknown option: --rule"),
        (("score", "--model", "MODEL", *DATA, "--rules", "R5"), "no row has enough sentences"),
        (("attack", "--model", "MODEL", *DATA, "--out", "OUT", "--budget", "3"), "a budget of at least 10"),
        (("attack", "--model", "MODEL", *DATA, "--out", "OUT", "--parser", "stanza"), "stanza.download"),
        (("audit", "--model", "MODEL", *DATA, "--bind", "N"), "--bind should be NAME=VALUE"),
        (("audit", "--model", "MODEL", *DATA, "--bind", "Y=other"), "no further columns"),
        (("audit", "--model", "MODEL", *DATA, "--transforms", "absent.py"), "absent.py: No such file"),
        (("run", "slowstart"), "neither a config file nor one of"),
    ],
)
def test_bad_input_is_one_line_and_status_2(cli, tmp_path, arguments, message):
    result = cli(*({"MODEL": STORED_MODEL, "OUT": tmp_path}.get(word, word) for word in arguments))
    assert message in result.error
    assert (result.out, result.err.count("\n")) == ("", 1)


def test_python_takes_what_the_command_takes_and_both_record_it(cli, tmp_path):
    (tmp_path / "a.csv").write_text("doc,said,n\nA dog runs.,It moves.,1\nA cat sits.,It flies.,0\n")
    options = {"premise_column": "doc", "hypothesis_column": "said", "label_column": "n", "label_order": "c,e,n"}
    options |= {"rules": "R2", "precision": "float32", "decoding": "joint"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    (printed,) = cli(
        "audit", "--model", STORED_MODEL, "--data", tmp_path / "a.csv", "--consistent", "--json", *flags
    ).rows
    result = nli_jax.audit(STORED_MODEL, tmp_path / "a.csv", consistent=True, **options)
    assert printed == json.loads(json.dumps(result.to_dict())) and printed["labelled"] == 2
    stored = printed["settings"]
    assert (stored["label_order"], stored["model"]) == (["c", "e", "n"], str(STORED_MODEL))
    assert printed["versions"]["nli-jax"] == nli_jax.__version__
    again = {name: value for name, value in stored.items() if name in nli_jax.AuditSettings.model_fields}
    assert nli_jax.audit(stored["model"], stored["data"], **again) == result
    (row, _) = nli_jax.score(STORED_MODEL, tmp_path / "a.csv", columns={"premise": "said", "hypothesis": "doc"})
    assert row["premise"] == "It moves."
    with pytest.raises(nli_jax.InputError, match="`premise_column`"):
        nli_jax.score(STORED_MODEL, tmp_path / "a.csv")
    with pytest.raises(nli_jax.InputError, match="`precision` is for a model that is given by its name"):
        nli_jax.score(nli_jax.load(STORED_MODEL), [("a", "b")], precision="int8")


def test_score_finds_a_list_of_a_groups_sentences_by_itself(cli, tmp_path):
    data = write_json_lines(tmp_path / "a.jsonl", [{"group": ["A dog runs.", "A dog is running."]}])
    assert len(cli("score", "--model", STORED_MODEL, "--data", data, "--consistent").rows[0]["labels"]) == 2


def test_a_terminal_without_a_letter_gets_an_escape_not_a_traceback(tmp_path):
    (tmp_path / "a.rules").write_text("réflexive: true -> ent(X, X)", encoding="utf-8")
    assert python("-m", "nli_jax", "rules", tmp_path / "a.rules", PYTHONIOENCODING="ascii").startswith(r"r\xe9flexive")
