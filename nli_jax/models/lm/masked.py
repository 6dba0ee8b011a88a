"""BERT or RoBERTa with its masked-language-model head, which predicts the words that could fill a gap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nli_jax.models.hub.bert import Bert, Roberta
from nli_jax.models.layers import ACTIVATIONS, SHAPES, TokenRow
from nli_jax.models.network import EncodedExample, Params
from nli_jax.models.weights import Weights, convert, trace_weights
from nli_jax.text.encoding import Encoded, pad
from nli_jax.text.subwords import Subwords

TOP_K = 24
"""How many tokens are returned for a gap."""
_CONTEXT = 48
"""The most tokens that the model reads around a gap."""

Gapped = tuple[str, ...]
"""The pieces of a text, with a gap of one token between each two."""


@dataclass(frozen=True)
class _Head:
    dense: str
    norm: str
    decoder: str
    bias: str


_BERT = _Head(*(f"cls.predictions.{name}" for name in ("transform.dense", "transform.LayerNorm", "decoder", "bias")))
_ROBERTA = _Head(*(f"lm_head.{name}" for name in ("dense", "layer_norm", "decoder", "bias")))


class MaskedModel:
    """A masked language model. `stored` has a checkpoint's weights, and `mask` is the id of the mask token."""

    def __init__(self, family: Bert, subwords: Subwords, mask: int, stored: Mapping[str, Any]) -> None:
        self._family, self._subwords, self._mask = family, subwords, mask
        self._head = _ROBERTA if isinstance(family, Roberta) else _BERT
        originals = {"weight": f"{family.BASE}.embeddings.word_embeddings.weight", "bias": self._head.bias}
        tied = {f"{self._head.decoder}.{part}": original for part, original in originals.items()}
        self.weight_specs = trace_weights(
            lambda weights: self._log_probs(weights, TokenRow.of({"ids": np.zeros(2, np.int32)}))
        )
        sources = {name: name if name in stored else tied.get(name, name) for name in self.weight_specs}
        self.params: Params = {"params": {name: stored[source] for name, source in sources.items() if source in stored}}
        sample = subwords.tokenizer.encode("a")
        words = [index for index, special in enumerate(sample.special_tokens_mask) if not special]
        self._before, self._after = sample.ids[: words[0]], sample.ids[words[-1] + 1 :]
        self.word = lru_cache(maxsize=None)(self._word)

    def params_in(self, precision: str) -> Params:
        return {"params": convert(self.params["params"], self.weight_specs, precision)}

    def encode(self, texts: Sequence[Gapped]) -> Encoded:
        """Tokenises texts with gaps. A gap absorbs the space before it, and a long text is cut around its first gap."""
        pieces = iter(self._subwords.ids([piece.rstrip() for text in texts for piece in text]))
        room = min(self._subwords.max_tokens, _CONTEXT) - len(self._before + self._after)
        rows = []
        for text in texts:
            ids = [token for _ in text for token in (self._mask, *next(pieces))][1:]
            start = max(min(ids.index(self._mask) - room // 2, len(ids) - room), 0)
            rows.append(self._before + ids[start : start + room] + self._after)
        return Encoded({"ids": pad(rows)}, shapes=SHAPES)

    def apply_packed(self, params: Params, example: EncodedExample) -> Float[Array, "slots 2 guesses"]:
        """Returns the ids of the likeliest tokens for each text's first gap, and their log-probabilities."""
        logs, ids = jax.lax.top_k(self._log_probs(Weights(params["params"]), TokenRow.of(example)), TOP_K)
        return jnp.stack([ids.astype(logs.dtype), logs], axis=1)

    def _log_probs(self, weights: Weights, row: TokenRow) -> Float[Array, "slots vocabulary"]:
        """Runs the model. The last layer and the output projection, half of the work, run only at the gaps."""
        family, head = self._family, self._head
        gaps = jnp.argmax(row.members & (row.ids == self._mask), axis=1)
        *_, x = family.states(weights, row, family.layers - 1)
        last = weights.under(f"{family.BASE}.encoder.layer.{family.layers - 1}")
        x = family.block.feed_forward(last, family.block.attention(last, x[gaps], x, row.members))
        activation = ACTIVATIONS["gelu" if head is _ROBERTA else family.hidden_act]
        x = weights.norm(head.norm, activation(weights.linear(head.dense, x, x.shape[1])), family.layer_norm_eps)
        return jax.nn.log_softmax(weights.linear(head.decoder, x, family.vocab_size))

    def _word(self, token: int, after_space: bool) -> str:
        """Returns a token's text if it is a whole word in that position, and otherwise an empty text."""
        text = (self._subwords.tokenizer.id_to_token(token) or "").lstrip("Ġ▁")  # the marks of a space before it
        return text if text.isalpha() and self._subwords.ids([f" {text}" if after_space else text]) == [[token]] else ""
