"""The pairs of a step's substitution sets, as arrays that a gradient can flow through."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from nli_jax.models.model import Model
from nli_jax.models.network import Params
from nli_jax.runtime import buckets, packing
from nli_jax.runtime.precision import FLOAT32, computing_in
from nli_jax.text.encoding import PAD, Encoded, TextPair
from nli_jax.training.step import Rows

Wanted = Sequence[TextPair | None]
"""A set's pair for each place, or None where no rule needs it."""


class Runs:
    """Runs `model` once on each pair that is wanted, and on no other.

    A transformer's pairs are packed end to end. With dropout, a set's pairs share their key, so that a rule compares
    the answers of one thinned network; they are then not packed, nor shared between sets.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._packed = model, None if model.drops_out else model.apply_packed

    def encode(self, pairs: Sequence[TextPair]) -> Encoded:
        """With the widths that the rows will have, so that short pairs which are packed need not be sorted."""
        encoded = self._model.tokenise(pairs)
        return encoded._replace(shapes=packing.SHAPES) if self._packed else encoded

    def rows(self, sets: Sequence[Wanted], keys: UInt32[np.ndarray, "sets 2"], same_width: bool = False) -> Rows:
        """The sets must divide evenly among the devices. Each device gets the runs of its own."""
        size = len(sets) // jax.device_count()
        parts = [self._part(sets[at : at + size], keys[at : at + size]) for at in range(0, len(sets), size)]
        count = _bucket(max(len(own_keys) for _, own_keys, _ in parts))
        batch = {}
        for name in parts[0][0].batch:
            arrays = [encoded.batch[name] for encoded, _, _ in parts]
            width = max(ids.shape[1] for ids in arrays)
            widened = [np.pad(ids, ((0, 0), (0, width - ids.shape[1])), constant_values=PAD) for ids in arrays]
            batch[name] = np.concatenate([_repeated(ids, count) for ids in widened])
        return {
            "ids": buckets.take(Encoded(batch, shapes=parts[0][0].shapes), same_width=same_width),
            "key": np.concatenate([_repeated(own_keys, count) for _, own_keys, _ in parts]),
            "at": np.concatenate([at for _, _, at in parts]),
        }

    def log_probabilities(self, params: Params, rows: Rows, dropout: bool) -> Float[Array, "sets places labels"]:
        """On one device. A place that is not wanted has some other pair's answer."""
        model = self._model
        apply = computing_in(self._packed or model.apply_both or model.apply_one, model.precision or FLOAT32)
        keys = jax.random.wrap_key_data(rows["key"]) if dropout and not self._packed else None
        logits = jax.vmap(apply, (None, 0, 0))(params, rows["ids"], keys)
        return jax.nn.log_softmax(logits.reshape(-1, len(model.labels)))[rows["at"]]

    def _part(
        self, sets: Sequence[Wanted], keys: UInt32[np.ndarray, "sets 2"]
    ) -> tuple[Encoded, UInt32[np.ndarray, "runs 2"], Int[np.ndarray, "sets places"]]:
        """The runs, their keys, and where each answer is among their outputs."""
        ways = 2 if self._model.apply_both else 1
        runs: list[tuple[int, TextPair]] = []
        outputs: dict[tuple[int, TextPair], int] = {}
        at = np.zeros((len(sets), len(sets[0])), np.int32)
        for number, wanted in enumerate(sets):
            owner = 0 if self._packed else number
            for place, pair in enumerate(wanted):
                if pair and (owner, pair) not in outputs:
                    for way, each in enumerate((pair, (pair[1], pair[0]))[:ways]):
                        outputs.setdefault((owner, each), ways * len(runs) + way)
                    runs.append((owner, pair))
                at[number, place] = outputs[owner, pair] if pair else 0
        runs = runs or [(0, (".", "."))]  # a device that has only padding
        encoded = self._model.tokenise([pair for _, pair in runs])
        if not self._packed:
            return encoded, keys[[owner for owner, _ in runs]], at
        encoded, row, slot = packing.pack(encoded, same_width=True)
        return encoded, np.zeros((row.max() + 1, 2), np.uint32), (row * packing.SLOTS + slot)[at].astype(np.int32)


def _bucket(count: int) -> int:
    """One of four sizes in each doubling, since each is compiled.

    >>> [_bucket(count) for count in (3, 9, 16, 17, 100)]
    [3, 10, 16, 20, 112]
    """
    return count + -count % (1 << max(count.bit_length() - 3, 0))


def _repeated(rows: np.ndarray, count: int) -> np.ndarray:
    return np.pad(rows, ((0, count - len(rows)), (0, 0)), "edge")
