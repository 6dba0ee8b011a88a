"""Rewrites the settings that a message names into the flags of the command that is running."""

import re
import shlex
from collections.abc import Sequence

from nli_jax.cli.commands import app
from nli_jax.settings.base import Settings, dotted
from nli_jax.settings.run import RunSettings
from nli_jax.settings.search import AttackSettings
from nli_jax.settings.shared import LabelReaderConfig, ModelSourceConfig

OVERRIDE = "--config."
TAKE_OVERRIDES = "run", "study"
_SETTING = re.compile(r'`([a-z_.]+)(?:=(?:"([^"`]*)"|([^`\s]+)))?`')
_SECTIONS: dict[str, type[Settings]] = {"data": LabelReaderConfig, "model": ModelSourceConfig, "search": AttackSettings}
"""A run shares code with other commands. These sections of its config hold the settings that those messages name."""


def as_flags(message: str, argv: Sequence[str]) -> str:
    """Replaces each backquoted setting by its flag. One that this command does not have stays as it is.

    >>> as_flags('pass `premise_column="the text"`, `overwrite=True` or `labels`, not `this`', ["audit"])
    "pass --premise-column 'the text', --overwrite or --model-labels, not `this`"
    >>> as_flags('pass `label_order="e,n,c"` or `search.weight`', ["run"])
    'pass --config.data.label_order=e,n,c or --config.search.weight'
    """
    if "`" not in message:
        return message
    chain, (*_, command), _ = app.parse_commands(list(argv))
    arguments = command.assemble_argument_collection() if command.default_command else ()
    flags = {
        (argument.keys or [argument.field_info.name])[-1]: argument.name
        for argument in arguments
        if argument.name[0] == "-"
    }
    keys = dotted(RunSettings().stored()) if chain and chain[0] in TAKE_OVERRIDES else {}

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or match[3]
        if name in flags:
            return flags[name] if value in (None, "True") else f"{flags[name]} {shlex.quote(value)}"
        in_sections = (f"{section}.{name}" for section, kind in _SECTIONS.items() if name in kind.model_fields)
        key = next((key for key in (name, *in_sections) if key in keys), None)
        return match[0] if key is None else OVERRIDE + key + (f"={shlex.quote(value)}" if value else "")

    return _SETTING.sub(flag, message)
