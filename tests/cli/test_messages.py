"""Every setting that a message tells the user to pass must exist, and must accept the value that is suggested."""

import ast
import re

import pytest
from pydantic import TypeAdapter

from docs.reference import commands_of
from nli_jax.cli.commands import app
from nli_jax.cli.main import as_flags
from nli_jax.settings.base import Settings, dotted
from nli_jax.settings.run import RunSettings
from tests.support import ROOT

CONFIG_KEYS = set(dotted(RunSettings().stored()))
NOT_SETTINGS = {"sentences", "load", "default", "plain"}
"""Other names that messages put in backquotes: a column, a function and two values."""


def messages():
    """The place and the text of each string in the package that is prose and not a docstring."""
    for file in sorted((ROOT / "nli_jax").rglob("*.py")):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield f"{file.name}:{node.lineno}", node.value


def settings_classes(parent=Settings):
    for child in parent.__subclasses__():
        yield child
        yield from settings_classes(child)


def accepts(settings_class, name, value):
    field = settings_class.model_fields[name]
    try:
        TypeAdapter(field.rebuild_annotation()).validate_python(value)
    except ValueError:
        return False
    return True


def test_each_suggested_setting_exists_and_takes_the_suggested_value():
    suggestions = [
        (place, name, value.strip('"'))
        for place, text in messages()
        for name, value in re.findall(r"`([a-z_.]+)(?:=([^`]+))?`", text)
        if name not in NOT_SETTINGS
    ]
    assert len(suggestions) > 100
    for place, name, value in suggestions:
        assert "." not in name or name in CONFIG_KEYS, f"{place}: there is no config key {name}"
        field_name = name.rpartition(".")[2]
        owners = [kind for kind in settings_classes() if field_name in kind.model_fields]
        assert owners, f"{place}: there is no setting {name}"
        assert not value or any(accepts(kind, field_name, value) for kind in owners), f"{place}: {name}={value}"


def test_each_flag_or_config_key_that_a_message_spells_out_exists():
    flags = {
        flag for _, command in commands_of(app) for a in command.assemble_argument_collection() for flag in a.names
    }
    prose = [(place, text) for place, text in messages() if " " in text]
    for place, text in prose:
        if not place.startswith("parser_training.py"):  # which passes flags to stanza
            assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text)) <= flags, place
        keys = re.findall(r"(?<![\w./])(?:data|lm|train|regularise|search|in_batch|model)\.[a-z_]+(?==)", text)
        assert set(keys) <= CONFIG_KEYS, place


@pytest.mark.parametrize("command", ["run", "study"])
def test_a_setting_becomes_the_config_key_with_the_same_meaning(command):
    assert as_flags("`label_order`", [command]) == "--config.data.label_order"
    assert as_flags('`mlm` or `edits="negation"`', [command]) == "--config.search.mlm or --config.search.edits=negation"
    assert "data.labels" not in as_flags("name the outputs with `labels`", [command])  # that key is a count
