"""Digests of models, which tell whether unfinished work was done with the model at hand."""

from nli_jax.checkpoints.manifest import model_digest
from nli_jax.models.model import Model
from nli_jax.models.trees import as_dicts


def digest_of_model(model: Model) -> str:
    """Hashes a model's weights, architecture and tokenizer, and the weights of its language model."""
    arrays = {"classifier": model.params} | ({"lm": model.lm.params} if model.lm else {})
    return model_digest([model.labels, model.stored and model.stored.describe()], as_dicts(arrays))
