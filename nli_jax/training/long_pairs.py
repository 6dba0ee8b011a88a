"""Training on a pair that scoring checks in parts: one that is too long for the model, or a generated answer.

Each sentence of the claim is tried against selections of the premise, as `evidence.scorer` does, and takes the
probabilities of its best selection. The pair is entailed if all its sentences are, and contradicted if any is. So a
supported claim needs only one selection to support it, and an unsupported answer only one unsupported sentence.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from nli_jax.evidence.checker import first_checker_questions
from nli_jax.evidence.questions import Question, questions_about
from nli_jax.models.model import Model
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import is_nli

Parts = list[list[TextPair]]
"""For each sentence of a claim, the queries about it. There are none for a pair that cannot be trained on."""

MOST_PARTS, MOST_DERIVED_PARTS = 64, 8
"""The most queries for a set's own pair, and for one that a rule derives from it. They bound a step's memory.

The reverse of a pair with a long premise would otherwise take a query for each sentence of that premise.
"""
_IMPOSSIBLE = -1e4
"""A log-probability that counts as minus infinity, and keeps the gradients of padding finite."""


def parts_of(model: Model, pairs: Sequence[TextPair], context_words: int | None) -> list[Parts]:
    """Splits each pair into the queries that scoring would make.

    Args:
        model: the model that will read them.
        pairs: the pairs.
        context_words: if given, each pair is (contexts, answer), and is shown as `check` shows it, with at most this
            many words of the contexts. With None, a pair that fits the model is one query.

    Returns:
        The queries of each pair. Only entailment can be decided from parts, so for another task a pair that is too long
        gets none.
    """
    if context_words is not None:
        questions = {pair: first_checker_questions(pair, context_words) for pair in dict.fromkeys(pairs)}
    else:
        too_long = model.tokenise(pairs).truncated
        if not is_nli(model.labels):
            return [[] if pair in too_long else [[pair]] for pair in pairs]
        questions = {pair: questions_about(pair, "select") for pair in too_long}
    overflowing = _narrow_until_they_fit(model, [question for of_pair in questions.values() for question in of_pair])
    parts = {
        pair: [[query for query in question.queries if query not in overflowing] for question in of_pair]
        for pair, of_pair in questions.items()
    }
    usable_parts = {pair: of_pair if all(of_pair) else [] for pair, of_pair in parts.items()}
    return [usable_parts.get(pair, [[pair]]) for pair in pairs]


def count_parts(parts: Parts) -> int:
    return sum(map(len, parts))


def parts_table(several: Sequence[Parts], outputs: Int[np.ndarray, " queries"]) -> Int[np.ndarray, "queries 3"]:
    """Lists each query's row in the model's `outputs`, the index of its sentence, and the index of its pair."""
    sentences = [(number, len(queries)) for number, parts in enumerate(several) for queries in parts]
    owners = [(sentence, pair) for sentence, (pair, count) in enumerate(sentences) for _ in range(count)]
    return np.c_[outputs, owners].astype(np.int32)


def combined_logits(
    logits: Float[Array, "outputs labels"], table: Int[Array, "queries 3"], labels: Sequence[str]
) -> Float[Array, "queries labels"]:
    """Gives the log-probabilities of each pair of a `parts_table`, in order. The further rows are padding.

    The sentences count as independent. Taking the weakest alone would give no gradient to the others, and training
    would never find out which sentence of an unsupported answer is at fault.
    """
    output, sentence, pair = table.T
    log_probs, position = jax.nn.log_softmax(logits[output]), jnp.arange(len(table))
    is_best = _is_best_selection(jnp.exp(log_probs), sentence, labels)
    members, siblings = (position[:, None] == pair) & is_best, (pair[:, None] == pair) & is_best
    before, after = siblings & (position < position[:, None]), siblings & (position > position[:, None])
    entailed = log_probs[:, labels.index("entailment")]
    uncontradicted = jax.nn.logsumexp(log_probs, axis=1, where=np.array(labels) != "contradiction")

    def of_label(column: int) -> Float[Array, " queries"]:
        """Sums over which sentence is the first with this label, which unlike 1 - ∏ cannot round to zero."""
        if labels[column] == "entailment":
            return members @ entailed
        is_contradiction = labels[column] == "contradiction"
        others = before @ uncontradicted if is_contradiction else before @ entailed + after @ uncontradicted
        return jax.nn.logsumexp(jnp.where(members, log_probs[:, column] + others, _IMPOSSIBLE), axis=1)

    return jnp.stack([*map(of_label, range(len(labels)))], axis=1)


def _is_best_selection(
    probabilities: Float[Array, "queries labels"], sentence: Int[Array, " queries"], labels: Sequence[str]
) -> Bool[Array, " queries"]:
    """Marks each sentence's best selection. As in scoring, entailment comes first, and then contradiction."""
    predicted, entailment = probabilities.argmax(axis=1), labels.index("entailment")
    merit = 2 * (predicted == entailment) + probabilities[:, entailment]
    if "contradiction" in labels:
        contradiction = labels.index("contradiction")
        merit = jnp.where(predicted == contradiction, 1 + probabilities[:, contradiction], merit)
    return jnp.where(sentence[:, None] == sentence, merit, -1).argmax(axis=1) == jnp.arange(len(sentence))


def _narrow_until_they_fit(model: Model, questions: list[Question]) -> set[TextPair]:
    """Halves the selections that are too long, and returns the queries that even then are."""
    overflowing: set[TextPair] = set()
    while questions:
        overflowing |= model.tokenise([query for question in questions for query in question.queries]).truncated
        questions = [question for question in questions if question.narrow(overflowing)]
    return overflowing
