"""A message's settings, spelt as the command takes them."""

import re
import shlex

from nli_jax.cli.arguments import make_parser

_SETTING = re.compile(r'`([a-z_]+)(?:=(?:"([^"`]*)"|([^`\s]+)))?`')


def as_flags(message: str) -> str:
    """
    >>> as_flags('choose with `premise_column="the text"`, `overwrite=True` or `limit`, not `this`')
    "choose with --premise-column 'the text', --overwrite or --limit, not `this`"
    """

    def flag(match: re.Match[str]) -> str:
        name, value = "--" + match[1].replace("_", "-"), match[2] or match[3]
        if not any(name in parser._option_string_actions for parser in make_parser()[1].values()):
            return match[0]
        return name if value in (None, "True") else f"{name} {shlex.quote(value)}"

    return _SETTING.sub(flag, message)
