"""The manual's `sh` commands and the README's program run as written. Long jobs, in `text` blocks, are parsed."""

import inspect
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import nli_jax
from docs.reference import FOLDER, commands_of, pages
from nli_jax.cli.commands import app
from nli_jax.cli.main import parsed
from nli_jax.logic.library import load_rules
from nli_jax.logic.syntax import parse_rules
from nli_jax.studies.runner import load_study
from nli_jax.text.default_prompts import with_default_prompt
from nli_jax.text.prompts import Judge
from nli_jax.training.config import load_config
from tests.pretrained import save_decoder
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


def documented():
    """Every command line of the manual's code blocks, the shipped configs and the commands' own help."""
    sources = [*sorted(ROOT.glob("experiments/**/*.py")), *sorted(ROOT.glob("nli_jax/cli/*.py"))]
    code = [block for page in PAGES for block in blocks(page, r"\w+")]
    text = "\n".join([*code, *(file.read_text(encoding="utf-8") for file in sources)]).replace("\\\n", " ")
    lines = re.findall(r"^[ \t]*(?:\.venv/bin/|- run: >?\s*|For example: )?nli-jax ([a-z].*)", text, re.M)
    return [shlex.split(re.split(" [>|] ", line)[0], comments=True) for line in dict.fromkeys(lines)]


def test_every_documented_command_parses_and_every_command_is_documented(monkeypatch):
    monkeypatch.setattr("nli_jax.Predictions", str)
    used = set()
    for words in documented():
        command = parsed(words)
        used.add(command.func.__name__)
        if words[0] == "run":
            load_config(command.args[0], command.keywords["overrides"])
        if words[0] == "study":
            load_study(command.args[0], getattr(command.keywords.get("settings"), "preset", None))
            load_config(command.keywords["overrides"])
    assert used == {subcommand.default_command.__name__ for _, subcommand in commands_of(app)}


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_documented_audits_run_in_python(page, after_the_demo, capsys):
    exec(blocks(ROOT / page, "python")[-1], {})
    assert "95% interval" in capsys.readouterr().out


def test_the_guide_to_judges_runs_on_its_own_files(tmp_path, monkeypatch, cli, capsys):
    """A tiny random chat model stands in for SmolLM2."""
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "judges.md"
    for name, language in {"responses.jsonl": "json", "judge.txt": "prompt"}.items():
        (tmp_path / name).write_text(blocks(page, language)[0])
    save_decoder(tmp_path / "tiny")
    lines = [block.replace("\\\n", " ") for block in blocks(page, "text") if block.startswith("nli-jax")]
    results = [cli(*shlex.split(re.sub(r"HuggingFaceTB/\S+", "tiny", line))[1:]) for line in lines]
    assert [result.status for result in results] == [0] * 4, [result.err for result in results]
    exec(blocks(page, "python")[0], {})
    assert "outcome is the same for 2 of 2 pairs" in capsys.readouterr().out


def test_the_documented_prompt_is_the_default():
    assert f"{with_default_prompt(Judge()).prompt}\n" in blocks(ROOT / "docs" / "models.md", "text")


def test_the_reference_is_current():
    assert {name: (FOLDER / name).read_text(encoding="utf-8") for name in pages()} == pages(), "run `make docs`"


def test_a_call_written_as_the_reference_shows_it_binds_to_the_function():
    shown = dict(re.findall(r"^## (\w+)\n\n`\1(\(.*\))`$", pages()["python.md"], re.M))
    assert shown["rule_loss"].startswith("(rules=None, *, tnorm=")
    for name, parameters in shown.items():
        positional = re.findall(r"(?:^\(|, )(\w+)", parameters.partition("*")[0])
        inspect.signature(getattr(nli_jax, name)).bind_partial(*positional)


def test_the_site_builds_without_a_warning_and_holds_no_code(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert not [*tmp_path.rglob("*.py"), *tmp_path.rglob("*.pyc")]
    method = (tmp_path / "method.html").read_text(encoding="utf-8")
    assert method.count("<math ") == len(blocks(ROOT / "docs" / "method.md", "math")) > 0
    assert not re.search(r"\\[a-z]+", re.sub(r"<script.*?</script>", "", method, flags=re.S))  # no LaTeX is left


def test_the_documented_ways_to_train_run(after_the_demo, cli):
    for program in blocks(ROOT / "docs" / "repair.md", "python"):
        exec(program, {"__name__": __name__})
    assert nli_jax.load("runs/repaired").lm
    (after_the_demo / "ablation.py").write_text(blocks(ROOT / "docs" / "studies.md", "python")[0])
    table = cli("study", "ablation.py", "--seeds", 0, "--config.data.limit=64", "--config.search.weight=0").out
    assert "| R3,R4 |" in table and "| λ = 0 |" in table


def test_the_documented_rules_are_the_built_in_ones():
    _, built_in, example, *_ = blocks(ROOT / "docs" / "rules.md", "text")
    assert parse_rules(built_in) == load_rules("extended")
    assert parse_rules(blocks(ROOT / "README.md", "text")[0]) == load_rules()
    assert [rule.name for rule in parse_rules(example)] == ["symmetry", "line3"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], linked
