"""Opens a job's model, rules and data from its arguments and settings, and describes them for its result."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from itertools import count
from os import PathLike
from typing import Any, TypeVar

from nli_jax.auditing.sample import AuditData
from nli_jax.checkpoints.names import Name
from nli_jax.data.in_memory import Pairs
from nli_jax.data.pair_files import UnknownLabelError
from nli_jax.data.sets import SentenceSet, as_sets
from nli_jax.errors import InputError, NliJaxError
from nli_jax.evidence.scorer import with_evidence
from nli_jax.logic.library import load_rules
from nli_jax.logic.plugins import digest_of
from nli_jax.logic.rules import RuleSet
from nli_jax.models.model import Model, StoredModel
from nli_jax.scoring.callables import AnyModel, as_scorer
from nli_jax.scoring.decoding import consistent
from nli_jax.scoring.loading import load
from nli_jax.scoring.scorer import Predictions, Scorer
from nli_jax.scoring.violation import Violation
from nli_jax.settings.base import Settings, plain
from nli_jax.settings.shared import (
    DecodingConfig,
    LoadSettings,
    ReaderConfig,
    RuleConfig,
    ScoringConfig,
)
from nli_jax.text.contexts import context_of
from nli_jax.text.encoding import TextPair
from nli_jax.text.labels import LabelSet, check_agreement, describe_labels

log = logging.getLogger(__name__)

ModelArgument = AnyModel | Name
"""A name for `load`, a model from `load` or `wrap`, or a function from pairs to their probabilities by label."""


R = TypeVar("R")
_JOIN_JOB = ContextVar[Callable[[Scorer, object], None]]("join_job")


def resumable(function: Callable[..., R]) -> Callable[..., R]:
    """Decorates a job, so that its served models keep their replies until it returns, for a rerun to use."""

    @wraps(function)
    def run(*arguments: Any, settings: Settings, **keywords: Any) -> R:
        same = settings.stored() | {"concurrency": None, "timeout": None}
        name, numbers = [function.__name__, [*map(plain, arguments)], plain(keywords), same], count()

        def join(scorer: Scorer, details: object) -> None:
            stack.enter_context(scorer.resumable([name, next(numbers), details]))

        with ExitStack() as stack:
            stack.callback(_JOIN_JOB.reset, _JOIN_JOB.set(join))
            return function(*arguments, settings=settings, **keywords)

    return run


def open_model(model: ModelArgument, settings: Settings) -> AnyModel:
    """Loads a model that is given by name, for the task of the job's rules, and returns any other as it is."""
    options, rules = settings.part(LoadSettings), rules_of(settings) if isinstance(settings, RuleConfig) else None
    if isinstance(model, str | PathLike):
        return load(model, rules, **options)
    if isinstance(model, Predictions) and rules:
        return model.for_label_set(rules.label_set)
    options.pop("transforms", None)
    if options and not isinstance(model, Predictions):
        raise InputError(f"`{min(options)}` is for a model that is given by its name; this one is loaded already")
    return model


def open_trainable(model: ModelArgument, settings: Settings) -> tuple[Model, StoredModel]:
    """Opens a model, and returns it with its stored form. It refuses one that does not run in JAX."""
    loaded = open_model(model, settings)
    if not isinstance(loaded, Model):
        raise InputError("only a model from nli_jax.load, with the backend jax, or from nli_jax.wrap can be trained")
    return loaded, loaded.as_stored()


def build_scorer(
    model: ModelArgument, settings: ScoringConfig, rules: RuleSet, first: TextPair, examples: Sequence[SentenceSet]
) -> Scorer:
    """Opens a model, checks that it suits the rules and the data, and adds the wrappers that the settings ask for.

    Args:
        model: the job's argument.
        settings: the job's settings.
        rules: its rules. If they are empty, the model may be for any task.
        first: a pair that will be scored.
        examples: the data, whose labels and contexts are checked.
    """
    loaded = open_model(model, settings)
    if not isinstance(loaded, Predictions):
        loaded = with_evidence(loaded, settings.evidence)
    scorer = as_scorer(loaded, first)
    check_agreement(rules.label_set if rules else None, (example.label for example in examples), scorer.labels)
    check_contexts(scorer.origin.get("prompt"), (example.sentences for example in examples))
    if isinstance(settings, DecodingConfig) and settings.consistent:
        scorer = as_scorer(consistent(scorer, rules=rules, method=settings.decoding))
    return join_job(scorer, [first, str(rules)])


def model_labels_getter(model: ModelArgument, settings: Settings) -> Callable[[TextPair], Sequence[str]]:
    """Returns a function that opens a model and gives its labels. A user's function is called on the given pair."""
    return lambda pair: as_scorer(open_model(model, settings), pair).labels


@contextmanager
def naming_model_labels(label_set: LabelSet, model_labels: Callable[[TextPair], Sequence[str]]) -> Iterator[None]:
    """If the block reads a label that is not in the rules' `label_set`, this adds the model's labels to the error."""
    try:
        yield
    except UnknownLabelError as error:
        labels: Sequence[str] = ()
        with suppress(NliJaxError):  # the fault in the data is then reported alone
            labels = model_labels(error.pair)
        if not labels:
            raise
        raise InputError(f"{error}. Here {describe_labels(label_set, error.labels, labels)}") from None


def check_contexts(prompt: str | None, examples: Iterable[Sequence[str]]) -> None:
    """Compares a model's prompt with the data, so that no context is silently missing or silently ignored."""
    if not prompt:
        return
    has_contexts = any(map(context_of, examples))
    if "{context}" in prompt and not has_contexts:
        raise InputError(
            "the prompt has {context}, but no row has one; name the column of the question with `context_column`, "
            "or give a `prompt` without it"
        )
    if has_contexts and "{context}" not in prompt:
        log.warning("the rows have a context, which the model does not see, as the prompt has no {context}")


def join_job(scorer: Scorer, details: object) -> Scorer:
    """Registers a scorer with the `resumable` job that is running. `details` tell that job from others."""
    if join := _JOIN_JOB.get(None):
        join(scorer, details)
    return scorer


def check_evidence(settings: ScoringConfig, models: Iterable[ModelArgument]) -> None:
    if "evidence" in settings.given() and all(isinstance(model, Predictions) for model in models):
        raise InputError("`evidence` needs a model to ask; for saved predictions, pass it when scoring")


def rules_of(settings: RuleConfig) -> RuleSet:
    return load_rules(settings.rules, settings.transforms, map(str.upper, getattr(settings, "bind", ())))


def read_audit_data(pairs: Pairs, settings: ReaderConfig, rules: RuleSet) -> AuditData:
    sample = AuditData(as_sets(pairs, settings, rules.label_set))
    sample.advise(rules)
    return sample


def logged_rows(examples: Iterable[SentenceSet]) -> Callable[[Violation], dict[str, Any]]:
    """Makes a function that gives the id and the question of the logged answer which a violation is about.

    An answer without an id gets its index among the examples. The function gives an empty dict for other data.
    """
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for index, example in enumerate(examples):
        if fields := example.log_fields:
            row = {**fields, "id": index if fields["id"] is None else fields["id"]}
            contexts, answer = example.sentences[:2]
            for texts in (contexts, answer), (contexts,), (answer,):
                rows.setdefault(texts, row)

    def row_of(violation: Violation) -> dict[str, Any]:
        texts = (violation.seed_sentences or violation.sentences)[:2]
        return rows.get(texts) or rows.get(texts[::-1], {})

    return row_of


def settings_record(settings: Settings, rules: RuleSet | None = None, model: Any = None, **data: Any) -> dict[str, Any]:
    """Returns what a result stores as its `settings`, with the names of the data and the text of the rules."""
    named = {role: plain(source) if is_named(source) else None for role, source in data.items()}
    record = {**settings.stored(), **named, **getattr(model, "origin", {})}
    if rules is not None:
        record |= {"rule_text": str(rules), "transforms_sha256": digest_of(getattr(settings, "transforms", None))}
    return record


def is_named(value: object) -> bool:
    """Tells whether a value is a name or a path, or a list of those."""
    names = value if isinstance(value, list | tuple) else [value]
    return bool(names) and all(isinstance(name, str | PathLike) for name in names)
