"""ALBERT (Lan et al. 2020): BERT with narrow embeddings, and layers that share their weights."""

from dataclasses import dataclass

from jaxtyping import Array, Float

from nli_jax.models.hub.bert import Bert
from nli_jax.models.hub.blocks import AttentionNames, FeedForwardNames
from nli_jax.models.layers import TokenRow
from nli_jax.models.weights import Weights


@dataclass(frozen=True)
class Albert(Bert):
    BASE = "albert"
    HEAD = "albert.pooler", "classifier"
    ATTENTION = AttentionNames(*(f"attention.{name}" for name in ("query", "key", "value", "dense", "LayerNorm")))
    FEED_FORWARD = FeedForwardNames("ffn", "ffn_output", "full_layer_layer_norm")

    vocab_size: int = 30000
    embedding_size: int = 128
    hidden_size: int = 4096
    num_hidden_groups: int = 1
    inner_group_num: int = 1
    num_attention_heads: int = 64
    intermediate_size: int = 16384
    hidden_act: str = "gelu_new"

    @property
    def layers(self) -> int:
        """The number of groups of layers that share weights, as those freeze together. Published models have one."""
        return self.num_hidden_groups

    def body(self, weights: Weights, row: TokenRow) -> Float[Array, "slots hidden"]:
        encoder = weights.under("albert.encoder")
        x = encoder.linear(
            "embedding_hidden_mapping_in", self.embed(weights, row, self.embedding_size), self.hidden_size
        )
        groups = [layer * self.num_hidden_groups // self.num_hidden_layers for layer in range(self.num_hidden_layers)]
        passes = [(group, inner) for group in groups for inner in range(self.inner_group_num)]
        for number, (group, inner) in enumerate(passes, 1):
            w = encoder.under(f"albert_layer_groups.{group}.albert_layers.{inner}", group)
            x = self.block.encode(w, x, row, last=number == len(passes))
        return x
