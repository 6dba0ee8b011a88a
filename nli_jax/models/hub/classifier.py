"""Makes a `Model` of a transformer and its tokeniser."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from tokenizers import Tokenizer

from nli_jax.errors import InputError
from nli_jax.models.hub.bert import Bert
from nli_jax.models.hub.deberta import Deberta
from nli_jax.models.layers import SHAPES, Named
from nli_jax.models.lm.language_model import Example, Params
from nli_jax.models.model import NUDGE, Model
from nli_jax.text.encoding import Encoded, TextPair, pad
from nli_jax.text.labels import in_usual_order
from nli_jax.text.subwords import PairTokenizer

NETWORKS: dict[str, Any] = {"bert": Bert, "roberta": Bert, "xlm-roberta": Bert, "deberta-v2": Deberta}
"""By `model_type`. DeBERTa-v3 is deberta-v2 with other weights."""

_LAYER = re.compile(r"\.layer\.(\d+)\.")
_HEAD = re.compile(r"(bert\.)?(pooler|classifier)\.")


class CrossEncoder:
    """A transformer classifier without its weights. `outputs` names its logits, in its own order."""

    def __init__(
        self, config: Mapping[str, Any], tokenizer: Tokenizer, outputs: Sequence[str], max_tokens: int
    ) -> None:
        network = NETWORKS[config["model_type"]]
        self._config = network.read_config(config)
        self._network = Named(network(self._config, len(outputs)), *np.zeros((2, 1), np.int32))
        self._tokenizer = PairTokenizer(tokenizer, min(max_tokens, self._config.max_tokens, SHAPES.widths[-1]))
        self._labels = in_usual_order(outputs)
        self._order = np.array([outputs.index(label) for label in self._labels])
        self.shapes = self._network.shapes
        self.layers: int = self._config.num_hidden_layers

    def with_weights(self, weights: Mapping[str, Any], frozen_layers: int = 0) -> Model:
        """Training leaves alone that many of the lowest layers, and with any of them the embeddings."""
        if not 0 <= frozen_layers <= self.layers:
            raise InputError(f"cannot freeze {frozen_layers} layers: the model has {self.layers}")
        params: Params = {"params": {}, "frozen": {}}
        for name in self.shapes:
            depth = int(found[1]) if (found := _LAYER.search(name)) else self.layers if _HEAD.match(name) else 0
            params["frozen" if depth < frozen_layers else "params"][name] = weights[name]
        return Model(self._labels, params, self.encode, self.apply, word_vectors=_word_vectors)

    def encode(self, pairs: Sequence[TextPair]) -> Encoded:
        ids, types, truncated = self._tokenizer(pairs)
        typed = self._config.type_vocab_size > 1
        return Encoded({"ids": pad(ids)} | ({"types": pad(types)} if typed else {}), truncated, SHAPES)

    def apply(self, params: Params, example: Example, key: PRNGKeyArray | None = None) -> Float[Array, " labels"]:
        """There is no dropout: a repair is short, and the network that it makes consistent is then the one in use."""
        types = example.get("types", example["ids"] * 0)
        weights = params["frozen"] | params["params"]
        return self._network(weights, example["ids"], types, example.get("ids" + NUDGE, 0))[self._order]


def _word_vectors(params: Params) -> dict[str, Float[Array, "ids hidden"]]:
    weights = params["frozen"] | params["params"]
    return {"ids": next(table for name, table in weights.items() if name.endswith("word_embeddings.weight"))}
