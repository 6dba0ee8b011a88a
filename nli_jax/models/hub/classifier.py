"""Makes a `Model` of a transformer and its tokeniser."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from nli_jax.errors import InputError
from nli_jax.models.hub.family import Family
from nli_jax.models.layers import SHAPES, Row
from nli_jax.models.model import Model
from nli_jax.models.network import Example, Params
from nli_jax.models.weights import Weights, adapters, convert, is_large, needs_of
from nli_jax.text.encoding import Encoded, TextPair, pad
from nli_jax.text.labels import in_usual_order
from nli_jax.text.subwords import PairTokenizer


class CrossEncoder:
    """A transformer without its weights. `outputs` gives each label's logit, or a judge's token for it.

    `ties` maps a weight's name to that of another which is the same array.
    """

    def __init__(
        self, family: Family, tokenizer: PairTokenizer, outputs: Mapping[str, int], ties: Mapping[str, str]
    ) -> None:
        self.family, self.ties, self._tokenizer, self.outputs = family, ties, tokenizer, outputs
        self._labels = in_usual_order(outputs)
        self._order = np.array([list(outputs).index(label) for label in self._labels])
        self.needs = needs_of(lambda weights: self._logits(weights, {"ids": np.zeros(2, np.int32)}), ties)

    def with_weights(
        self, weights: Mapping[str, Any], frozen_layers: int = 0, rank: int = 0, dropout: float = 0.0
    ) -> Model:
        """Training leaves alone that many of the lowest layers, and with any of them the embeddings.

        With a `rank`, it leaves alone all tables and large matrices, and trains an adapter beside each of those.
        They go in the collection "adapted", as gradients pass through them. None passes through "frozen".
        """
        if not 0 <= frozen_layers <= self.family.layers:
            raise InputError(f"cannot freeze {frozen_layers} layers: the model has {self.family.layers}")
        params: Params = {"params": {}, "frozen": {}}
        for name, need in self.needs.items():
            adapted = rank and len(need.shape) == 2 and (not need.matrix or min(need.shape) > rank)
            collection = "frozen" if need.depth < frozen_layers else "adapted" if adapted else "params"
            params.setdefault(collection, {})[name] = weights[name]
            if adapted and need.matrix and need.depth >= frozen_layers and name not in self.ties.values():
                params["params"] |= adapters(name, need, rank)
        return Model(
            params,
            self._labels,
            self.encode,
            partial(self.apply, dropout=dropout) if dropout else self.apply,
            apply_packed=self.apply_packed if self.family.packs else None,
            convert=self._convert,
            gains=is_large(self.needs),
            drops_out=bool(dropout),
        )

    def encode(self, pairs: Sequence[TextPair]) -> Encoded:
        ids, types, truncated = self._tokenizer(pairs)
        typed = types and self._tokenizer.subwords.typed and getattr(self.family, "type_vocab_size", 0) > 1
        return Encoded({"ids": pad(ids)} | ({"types": pad(types)} if typed else {}), truncated, SHAPES)

    def apply(
        self, params: Params, example: Example, key: PRNGKeyArray | None = None, dropout: float = 0.0
    ) -> Float[Array, " labels"]:
        dropping = (dropout, key) if dropout and key is not None else None
        return self._logits(Weights(all_arrays(params), self.ties, dropout=dropping), example)[0]

    def apply_packed(self, params: Params, example: Example, key: None = None) -> Float[Array, "slots labels"]:
        return self._logits(Weights(all_arrays(params), self.ties), example)

    def _logits(self, weights: Weights, example: Mapping[str, Any]) -> Float[Array, "slots labels"]:
        pooled = weights.dropped("pooled", self.family.body(weights, Row.of(example)))
        logits = self.family.head(weights.under(depth=self.family.layers), pooled, list(self.outputs.values()))
        return logits[:, self._order]

    def _convert(self, params: Params, precision: str) -> Params:
        return {collection: convert(arrays, self.needs, precision) for collection, arrays in params.items()}


def all_arrays(params: Params) -> dict[str, Any]:
    return {name: array for collection in params.values() for name, array in collection.items()}
