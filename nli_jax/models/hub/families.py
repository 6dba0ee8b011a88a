"""The registry of families."""

from nli_jax.models.hub.albert import Albert
from nli_jax.models.hub.bart import Bart
from nli_jax.models.hub.bert import Bert, Roberta
from nli_jax.models.hub.deberta import Deberta
from nli_jax.models.hub.deberta_v2 import DebertaV2
from nli_jax.models.hub.distilbert import DistilBert
from nli_jax.models.hub.family import Family
from nli_jax.models.hub.llama import Llama
from nli_jax.models.hub.modernbert import ModernBert
from nli_jax.models.hub.t5 import T5

FAMILIES: dict[str, tuple[type[Family], str]] = {
    "albert": (Albert, "AlbertTokenizer"),
    "bart": (Bart, "RobertaTokenizer"),
    "bert": (Bert, "BertTokenizer"),
    "deberta": (Deberta, "DebertaTokenizer"),
    "deberta-v2": (DebertaV2, "DebertaV2Tokenizer"),
    "distilbert": (DistilBert, "BertTokenizer"),
    "llama": (Llama, "LlamaTokenizer"),
    "mistral": (Llama, "LlamaTokenizer"),
    "modernbert": (ModernBert, "TokenizersBackend"),
    "qwen2": (Llama, "Qwen2Tokenizer"),
    "qwen3": (Llama, "Qwen2Tokenizer"),
    "roberta": (Roberta, "RobertaTokenizer"),
    "t5": (T5, "T5Tokenizer"),
    "xlm-roberta": (Roberta, "XLMRobertaTokenizer"),
}
"""For each `model_type`, the network and the tokenizer class to use if the folder names none. DeBERTa-v3 is
deberta-v2, and SmolLM2 is llama."""
