"""The manual's `sh` commands and the README's program run as written. Long jobs, in `text` blocks, are parsed."""

import doctest
import re
import shlex
import shutil

import pytest

import nli_jax
from nli_jax.cli.arguments import parse_arguments
from nli_jax.logic.library import load_rules
from nli_jax.logic.syntax import parse_rules
from nli_jax.studies.runner import load_study
from nli_jax.training.config import configure, load_config
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TESTED_ELSEWHERE = ("nli-jax run", "nli-jax study", "nli-jax train-parser")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands(page):
    lines = (line.removeprefix(".venv/bin/") for block in blocks(page, "sh") for line in block.splitlines())
    return [line for line in lines if line.startswith("nli-jax") and not line.startswith(TESTED_ELSEWHERE)]


@pytest.fixture
def after_the_demo(tiny_run, tmp_path, monkeypatch):
    shutil.copytree(tiny_run, tmp_path / "runs" / "quickstart")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_documented_commands_run(page, after_the_demo, cli):
    for line in commands(page):
        command, _, target = line.partition(" > ")
        brief = ["--limit", 2] if "--model cross-encoder/" in command else []
        result = cli(*shlex.split(command, comments=True)[1:], *brief)
        assert result.status == 0 and result.out, f"{line}\n{result.err}"
        if target:
            (after_the_demo / target).write_text(result.out)


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("experiments/**/*.py"))], ids=lambda page: page.name)
def test_every_documented_command_parses(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    for command in re.findall(r"^[ \t]*(?:\.venv/bin/|- run: )?nli-jax (?!is\b)([a-z].*)", text, re.M):
        arguments = parse_arguments(shlex.split(re.split(" [>|] ", command)[0], comments=True))
        if arguments.command == "run":
            load_config(arguments.config, arguments.overrides)
        if arguments.command == "study":
            load_study(arguments.study, arguments.preset)
            configure(arguments.overrides)


@pytest.mark.parametrize("page", ["README.md", "docs/models.md", "docs/evidence.md"])
def test_documented_programs_run(page, after_the_demo, capsys):
    exec(blocks(ROOT / page, "python")[0], {})
    assert "95% interval" in capsys.readouterr().out


def test_the_python_reference_names_everything_and_its_examples_hold():
    page = ROOT / "docs" / "python.md"
    assert [name for name in nli_jax.__all__ if not re.search(rf"`{name}\b", page.read_text(encoding="utf-8"))] == []
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert failed == 0 < attempted


def test_the_documented_ways_to_train_run(after_the_demo, cli):
    for program in blocks(ROOT / "docs" / "repair.md", "python"):
        exec(program, {"__name__": __name__})
    assert nli_jax.load("runs/mended").lm
    (after_the_demo / "ablation.py").write_text(blocks(ROOT / "docs" / "runs.md", "python")[0])
    assert "| R3,R4 |" in cli("study", "ablation.py", "--preset", "synthetic").out


def test_the_documented_rules_are_the_built_in_ones():
    built_in, example = blocks(ROOT / "docs" / "rules.md", "text")
    assert parse_rules(built_in) == load_rules("extended")
    assert [rule.name for rule in parse_rules(example)] == ["symmetry", "line3"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], linked
