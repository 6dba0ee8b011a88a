"""Saves an attack's progress. A search is determined by the model's predictions, so replaying those resumes it."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from nli_jax.base.folders import appending
from nli_jax.checkpoints.migrations import attack_settings
from nli_jax.errors import InputError
from nli_jax.jobs.resuming import differences
from nli_jax.scoring.scorer import Probabilities, Scorer, Wrapper
from nli_jax.scoring.violation import Violation, violation_from
from nli_jax.text.encoding import TextPair

log = logging.getLogger(__name__)

PARTIAL_EXAMPLES_FILE, PREDICTIONS_FILE = "violations.partial.jsonl", ".answers.jsonl"
FORMAT_VERSION = 2
"""The version of the file of predictions. It has a header, and then one line for each batch, keyed by hashes of
pairs."""


class AttackProgress:
    """The saved examples and predictions of an attack. The files stay open for as long as `stack` does.

    Another attack's progress in the folder is refused, or dropped if `restart` is true.
    """

    def __init__(
        self, folder: Path, fingerprint: Mapping[str, Any], scorer: Scorer, restart: bool, stack: ExitStack
    ) -> None:
        finds, lines = (_rows(folder / name) for name in (PARTIAL_EXAMPLES_FILE, PREDICTIONS_FILE))
        if lines:
            changed = differences(attack_settings(lines[0]), fingerprint)
        else:
            changed = "its settings were not kept" if finds else ""
        if changed and finds and not restart:
            raise InputError(
                f"{folder} holds an unfinished attack with {len(finds):,} examples, and not this one ({changed}); "
                "choose another `out`, or pass `overwrite=True`"
            )
        if changed:
            finds, lines = [], []
        elif lines:
            log.info("resuming the attack in %s, which has %d adversarial examples", folder, len(finds))
        header = lines[:1] or [{"version": FORMAT_VERSION, "settings": fingerprint}]
        known = {key: row for batch in lines[1:] for key, row in batch.items()}
        self.finds = list(map(violation_from, finds))
        self._known = {(find.seed, find.rule) for find in self.finds}
        self._append = stack.enter_context(appending(folder / PARTIAL_EXAMPLES_FILE, finds))
        self.scorer = _ReplayingScorer(
            scorer, known, stack.enter_context(appending(folder / PREDICTIONS_FILE, header + lines[1:]))
        )

        stack.callback(_drop_if_empty, folder / PARTIAL_EXAMPLES_FILE)

    def add(self, find: Violation) -> None:
        if (find.seed, find.rule) not in self._known:
            self._append(find.to_dict())


class _ReplayingScorer(Wrapper):
    def __init__(self, inner: Scorer, known: dict[str, list[float]], append: Callable[[Any], None]) -> None:
        super().__init__(inner)
        self._known, self._append = known, append

    def around(self, inner: Scorer) -> Scorer:
        return inner

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        keys = [hashlib.blake2b(ascii(pair).encode(), digest_size=10).hexdigest() for pair in pairs]
        new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in self._known}
        predictions = dict(zip(new, self.inner(list(new.values())).tolist(), strict=True))
        if predictions:
            self._append(predictions)
        return np.array([predictions.get(key) or self._known[key] for key in keys])


def _drop_if_empty(path: Path) -> None:
    if not path.stat().st_size:
        path.unlink()


def _rows(path: Path) -> list[Any]:
    """Reads a JSON Lines file, without a last line that a kill left incomplete."""
    try:
        return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); move it away, or choose another `out`") from error
