"""Training on a pair that scoring checks in parts: one that is too long for the model, or a generated answer.

Each sentence of the claim is tried against selections of the premise, as `evidence.scorer` does. The pair's logits are
those of the part that decides there: the best selection for each sentence, and then the weakest sentence. So a
supported claim needs only one selection to support it, and an unsupported answer only one unsupported sentence.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nli_jax.evidence.checker import shown_questions
from nli_jax.evidence.questions import Question, questions_about
from nli_jax.models.model import Model
from nli_jax.text.encoding import TextPair

Evidence: TypeAlias = Literal["auto", "check"]
Parts = list[list[TextPair]]
"""For each sentence of a claim, the queries about it. There are none for a pair that cannot be trained on."""

MOST_PARTS, MOST_DERIVED_PARTS = 64, 8
"""The most queries for a set's own pair, and for one that a rule derives from it. They bound a step's memory.

The reverse of a pair with a long premise would otherwise take a query for each sentence of that premise.
"""


def parts_of(model: Model, pairs: Sequence[TextPair], evidence: Evidence) -> list[Parts]:
    """What scoring would show the model of each pair. With "auto", a pair that fits is shown whole."""
    too_long = model.tokenise(pairs).truncated if evidence == "auto" else None
    if too_long is None:
        questions = {pair: shown_questions(pair) for pair in dict.fromkeys(pairs)}
    else:
        questions = {pair: questions_about(pair, "select") for pair in too_long}
    overflowing = _narrow_until_they_fit(model, [question for of_pair in questions.values() for question in of_pair])
    parts = {
        pair: [[query for query in question.queries if query not in overflowing] for question in of_pair]
        for pair, of_pair in questions.items()
    }
    return [[[pair]] if pair not in parts else parts[pair] if all(parts[pair]) else [] for pair in pairs]


def count_parts(parts: Parts) -> int:
    return sum(map(len, parts))


def parts_table(several: Sequence[Parts], outputs: Int[np.ndarray, " queries"]) -> Int[np.ndarray, "queries 3"]:
    """For each query: its row of the model's `outputs`, the number of its sentence, and the number of its pair."""
    sentences = [(number, len(queries)) for number, parts in enumerate(several) for queries in parts]
    owners = [(sentence, pair) for sentence, (pair, count) in enumerate(sentences) for _ in range(count)]
    return np.c_[outputs, owners].astype(np.int32)


def deciding_logits(
    logits: Float[Array, "outputs labels"], table: Int[Array, "queries 3"], labels: Sequence[str]
) -> Float[Array, "queries labels"]:
    """Gives the logits of each pair of a `parts_table`, in order. The further rows are padding."""
    output, sentence, pair = table.T
    probabilities = jax.nn.softmax(jax.lax.stop_gradient(logits[output]))
    predicted, entailment = probabilities.argmax(axis=1), labels.index("entailment")
    contradiction = labels.index("contradiction") if "contradiction" in labels else -1
    support, is_entailed, is_denied = probabilities[:, entailment], predicted == entailment, predicted == contradiction

    merit = jnp.where(is_denied, 1 + probabilities[:, contradiction], 2 * is_entailed + support)
    is_best = jnp.arange(len(table)) == _highest_in_each(merit, sentence)[sentence]
    weakness = jnp.where(is_best, 1 * is_denied - 1 * is_entailed - support, -jnp.inf)
    return logits[output[_highest_in_each(weakness, pair)]]


def _highest_in_each(scores: Float[Array, " queries"], group: Int[Array, " queries"]) -> Int[Array, " queries"]:
    """For each number of a group, the position of its highest score."""
    return jnp.where(jnp.arange(len(group))[:, None] == group, scores, -jnp.inf).argmax(axis=1)


def _narrow_until_they_fit(model: Model, questions: list[Question]) -> set[TextPair]:
    """Halves the selections that are too long, and returns the queries that even then are."""
    overflowing: set[TextPair] = set()
    while questions:
        overflowing |= model.tokenise([query for question in questions for query in question.queries]).truncated
        questions = [question for question in questions if question.narrow(overflowing)]
    return overflowing
