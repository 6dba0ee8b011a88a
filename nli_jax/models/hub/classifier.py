"""Makes a `Model` of a transformer and its tokeniser."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from nli_jax.errors import InputError
from nli_jax.models.hub.family import Family
from nli_jax.models.layers import SHAPES, TokenRow
from nli_jax.models.model import Model
from nli_jax.models.network import EncodedExample, Params
from nli_jax.models.weights import Weights, adapters, convert, has_large_matrices, trace_weights
from nli_jax.text.encoding import Encoded, TextPair, pad
from nli_jax.text.labels import in_standard_order
from nli_jax.text.subwords import PairTokenizer


class CrossEncoder:
    """A transformer with its tokenizer, without its weights.

    Args:
        family: the architecture.
        tokenizer: turns a pair into token ids.
        outputs: for each label, the index of its logit, or for a generative model the id of its answer's token.
        ties: for each shared weight, the name of the one that holds its array.
    """

    def __init__(
        self, family: Family, tokenizer: PairTokenizer, outputs: Mapping[str, int], ties: Mapping[str, str]
    ) -> None:
        self.family, self.ties, self._tokenizer, self.outputs = family, ties, tokenizer, outputs
        self._labels = in_standard_order(outputs)
        self._order = np.array([list(outputs).index(label) for label in self._labels])
        self.weight_specs = trace_weights(lambda weights: self._logits(weights, {"ids": np.zeros(2, np.int32)}), ties)

    def with_weights(
        self, weights: Mapping[str, Any], frozen_layers: int = 0, rank: int = 0, dropout: float = 0.0
    ) -> Model:
        """Builds the model, with its weights sorted into the collections "params", "adapted" and "frozen".

        "frozen" has the lowest `frozen_layers`, and with any of them the embeddings. No gradient passes through it.
        With a `rank`, the other tables and large matrices go to "adapted", which gradients pass through without
        changing it, and each of those matrices gets a trainable adapter in "params".
        """
        if not 0 <= frozen_layers <= self.family.layers:
            raise InputError(f"cannot freeze {frozen_layers} layers: the model has {self.family.layers}")
        params: Params = {"params": {}, "frozen": {}}
        for name, spec in self.weight_specs.items():
            adapted = rank and len(spec.shape) == 2 and (not spec.matrix or min(spec.shape) > rank)
            collection = "frozen" if spec.depth < frozen_layers else "adapted" if adapted else "params"
            params.setdefault(collection, {})[name] = weights[name]
            if adapted and spec.matrix and spec.depth >= frozen_layers and name not in self.ties.values():
                params["params"] |= adapters(name, spec, rank)
        return Model(
            params,
            self._labels,
            self.encode,
            partial(self.apply, dropout=dropout) if dropout else self.apply,
            apply_packed=self.apply_packed if self.family.packs else None,
            convert=self._convert,
            is_large=has_large_matrices(self.weight_specs),
            drops_out=bool(dropout),
        )

    def encode(self, pairs: Sequence[TextPair]) -> Encoded:
        ids, types, truncated = self._tokenizer(pairs)
        typed = types and self._tokenizer.subwords.typed and getattr(self.family, "type_vocab_size", 0) > 1
        return Encoded({"ids": pad(ids)} | ({"types": pad(types)} if typed else {}), truncated, SHAPES)

    def apply(
        self, params: Params, example: EncodedExample, key: PRNGKeyArray | None = None, dropout: float = 0.0
    ) -> Float[Array, " labels"]:
        dropping = (dropout, key) if dropout and key is not None else None
        return self._logits(Weights(all_arrays(params), self.ties, dropout=dropping), example)[0]

    def apply_packed(self, params: Params, example: EncodedExample, key: None = None) -> Float[Array, "slots labels"]:
        return self._logits(Weights(all_arrays(params), self.ties), example)

    def _logits(self, weights: Weights, example: Mapping[str, Any]) -> Float[Array, "slots labels"]:
        pooled = weights.dropped("pooled", self._body(weights, TokenRow.of(example)))
        logits = self.family.head(weights.under(depth=self.family.layers), pooled, list(self.outputs.values()))
        return logits[:, self._order]

    def _body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        return self.family.body(weights, row)

    def _convert(self, params: Params, precision: str) -> Params:
        return {collection: convert(arrays, self.weight_specs, precision) for collection, arrays in params.items()}


def all_arrays(params: Params) -> dict[str, Any]:
    return {name: array for collection in params.values() for name, array in collection.items()}
