"""An argument parser that drops no flag's value in silence."""

import argparse
import logging
from typing import Any, NoReturn

from nli_jax.cli.flags import amount, bound, count, positive, whole

log = logging.getLogger(__name__)

GIVEN = "_given"
OVERRIDDEN = "%s is given more than once; the later value, %s, replaces the earlier"


class _Once(argparse.Action):
    """Stores a flag's value. Given a second, different one, argparse would silently keep the last.

    That is refused if it would drop a model, a file, a rule or a floor. Scripts do override a setting so, as in
    `$USUAL --steps 4`, and get a warning.
    """

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if vars(namespace).setdefault(GIVEN, {}).setdefault(self.dest, values) != values:
            if not (self.choices or self.type in (count, whole, amount, positive, bound)):
                hint = "; `nli-jax compare` takes several" if self.dest in ("model", "predictions") else ""
                parser.error(f"{option_string} is given more than once, and takes one value{hint}")
            log.warning(OVERRIDDEN, option_string, values)
        setattr(namespace, self.dest, values)


class Keyed(argparse.Action):
    """Gathers the (key, value) entries of a flag that may be repeated, and refuses two values for one key."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        gathered = dict(getattr(namespace, self.dest))
        for key, value in values:
            if gathered.setdefault(key, value) != value:
                parser.error(f"{option_string} gives {key} more than once, as {gathered[key]} and as {value}")
        setattr(namespace, self.dest, gathered)


class Parser(argparse.ArgumentParser):
    """Every command's parser is one, so every flag that takes one value is a `_Once`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")
