"""The parts of adversarial regularisation (Minervini & Riedel 2018), for a training loop of your own.

`run` and `repair` are built from these same functions. The manual's page "Write your own training loop" has a whole
example.

| In the paper | Here |
|---|---|
| Eq. 4, the inconsistency loss | `rule_losses` |
| Eq. 5, the bound on perplexity | `fluency_bound` |
| Eq. 6, the objective | `loss_fn` |
| Algorithm 1, training | `train` |
| Algorithm 2, the search | `perturb` and `rerank` |
"""

from nli_jax.logic.library import load_rules
from nli_jax.logic.losses import godel, lukasiewicz, product, rule_losses
from nli_jax.logic.plan import TrainingPlan, training_plan
from nli_jax.logic.projection import project
from nli_jax.runtime.buckets import chunk_tokens
from nli_jax.search.bound import fluency_bound
from nli_jax.search.candidates import Candidates
from nli_jax.search.kinds import make_edits
from nli_jax.search.reranking import AdversarialExample, Ranking, perturb, rerank
from nli_jax.training.adversaries import reuse
from nli_jax.training.batch import Batch, collate
from nli_jax.training.batch_shapes import ShapeCache
from nli_jax.training.fine_tuning import for_fine_tuning
from nli_jax.training.loop import Adversary, train
from nli_jax.training.losses import LossTerm, Teacher, loss_fn, rule_teacher
from nli_jax.training.model_inputs import make_apply_fn
from nli_jax.training.sampling import shuffled_batches
from nli_jax.training.step import Mean, TrainState, init_state, make_train_step
from nli_jax.training.weighted_sets import WeightedSet

__all__ = [
    "AdversarialExample",
    "Adversary",
    "Batch",
    "Candidates",
    "LossTerm",
    "Mean",
    "Ranking",
    "ShapeCache",
    "Teacher",
    "TrainState",
    "TrainingPlan",
    "WeightedSet",
    "chunk_tokens",
    "collate",
    "fluency_bound",
    "for_fine_tuning",
    "godel",
    "init_state",
    "load_rules",
    "loss_fn",
    "lukasiewicz",
    "make_apply_fn",
    "make_edits",
    "make_train_step",
    "perturb",
    "product",
    "project",
    "rerank",
    "reuse",
    "rule_losses",
    "rule_teacher",
    "shuffled_batches",
    "train",
    "training_plan",
]
