"""GPT-2 (Radford et al. 2019) and its family, as a language model that measures fluency."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from nli_jax.models.configs import from_config
from nli_jax.models.layers import ACTIVATIONS, SHAPES, TokenRow, attend, split_heads
from nli_jax.models.lm.language_model import LanguageModel
from nli_jax.models.network import EncodedExample, Params
from nli_jax.models.weights import Weights, convert, has_large_matrices, trace_weights
from nli_jax.text.encoding import Encoded, pad
from nli_jax.text.subwords import Subwords

_SUPPORTED = {
    "activation_function": ACTIVATIONS,
    "is_causal": [True],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "tie_word_embeddings": [True],
}
_TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
"""The matrices that GPT-2 stores transposed, compared with PyTorch's linear layers."""


@dataclass(frozen=True)
class Gpt2Config:
    """The keys of config.json, with the defaults of `transformers`."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int = 0
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    bos_token_id: int = 50256


class Gpt2:
    """GPT-2 without its weights. It scores a sentence as the start of a document, with no end-of-text token."""

    def __init__(self, config: Mapping[str, Any], subwords: Subwords) -> None:
        self._config, self._subwords = from_config(Gpt2Config, config, _SUPPORTED), subwords
        self.weight_specs = trace_weights(
            lambda weights: self._losses(weights, TokenRow.of({"ids": np.zeros(2, np.int32)}))
        )

    @staticmethod
    def arranged(stored: Mapping[str, Any]) -> dict[str, Any]:
        """Renames and transposes a checkpoint's weights into the form that this network takes."""
        weights = {
            name.removeprefix("transformer."): w.T if name.endswith(_TRANSPOSED) else w for name, w in stored.items()
        }
        return weights | ({"lm_head.weight": weights["wte.weight"]} if "wte.weight" in weights else {})

    def with_weights(self, weights: Mapping[str, Any]) -> LanguageModel:
        return LanguageModel(
            {"params": dict(weights)},
            self.encode,
            self.apply,
            apply_packed=self.apply_packed,
            convert=self._convert,
            is_large=has_large_matrices(self.weight_specs),
        )

    def encode(self, texts: Sequence[str]) -> Encoded:
        ids, limit = self._subwords.ids(texts), min(self._config.n_positions, SHAPES.widths[-1])
        truncated = frozenset(text for text, row in zip(texts, ids, strict=True) if len(row) > limit)
        return Encoded({"ids": pad([row[:limit] for row in ids])}, truncated, SHAPES)

    def apply(
        self, params: Params, example: EncodedExample, key: PRNGKeyArray | None = None
    ) -> tuple[Float[Array, ""], Float[Array, ""]]:
        losses, tokens = self.apply_packed(params, example)
        return losses[0], tokens[0]

    def apply_packed(
        self, params: Params, example: EncodedExample, key: None = None
    ) -> tuple[Float[Array, " slots"], Float[Array, " slots"]]:
        row = TokenRow.of(example)
        losses = self._losses(Weights(params["params"]), row)
        return jnp.where(row.members, losses, 0).sum(axis=1), row.members.sum(axis=1, dtype=jnp.float32)

    def _losses(self, weights: Weights, row: TokenRow) -> Float[Array, " tokens"]:
        config, size, epsilon = self._config, self._config.n_embd, self._config.layer_norm_epsilon
        x = weights.table("wte", config.vocab_size, size)[row.shifted(config.bos_token_id)]
        x += weights.table("wpe", config.n_positions, size)[row.positions]
        for w in (weights.under(f"h.{depth}") for depth in range(config.n_layer)):
            projected = w.linear("attn.c_attn", w.norm("ln_1", x, epsilon), 3 * size)
            queries, keys, values = (split_heads(part, config.n_head) for part in jnp.split(projected, 3, axis=-1))
            x += w.linear("attn.c_proj", attend(queries, keys, values, row.causal_mask), size)
            inner = w.linear("mlp.c_fc", w.norm("ln_2", x, epsilon), config.n_inner or 4 * size)
            x += w.linear("mlp.c_proj", ACTIVATIONS[config.activation_function](inner), size)
        logits = weights.linear("lm_head", weights.norm("ln_f", x, epsilon), config.vocab_size, bias=False)
        return jax.nn.logsumexp(logits, axis=-1) - logits[jnp.arange(len(x)), row.ids]

    def _convert(self, params: Params, precision: str) -> Params:
        return {"params": convert(params["params"], self.weight_specs, precision)}
