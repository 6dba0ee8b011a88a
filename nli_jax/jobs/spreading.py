"""Runs one job on several hosts. Process 0 runs the job, and all processes share its scoring."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from nli_jax.errors import InputError
from nli_jax.jobs.inputs import ModelArgument, open_model
from nli_jax.models.model import Model
from nli_jax.runtime import hosts
from nli_jax.runtime.buckets import chunk_tokens
from nli_jax.scoring.local import ModelScorer
from nli_jax.settings.shared import HostConfig

R = TypeVar("R")


def over_hosts(function: Callable[..., R]) -> Callable[..., R]:
    """Decorates a job of one model. The other processes read no data, write nothing, and return None."""

    @wraps(function)
    def run(model: ModelArgument, *arguments: Any, settings: HostConfig, **keywords: Any) -> R:
        with chunk_tokens(settings.chunk_tokens):
            return on_this_host(model, *arguments, settings=settings, **keywords)

    def on_this_host(model: ModelArgument, *arguments: Any, settings: HostConfig, **keywords: Any) -> R:
        if not settings.coordinator:
            return function(model, *arguments, settings=settings, **keywords)
        hosts.connect(settings.coordinator, settings.processes, settings.process_id)
        if hosts.is_first():
            with hosts.leading():
                _local(model, settings)
                return function(model, *arguments, settings=settings, **keywords)
        loaded = cache(lambda: _local(model, settings))
        scorer = cache(lambda precision: ModelScorer(loaded(), precision=precision))
        hosts.follow(lambda task: scorer(task["precision"]).share(task["pairs"]))
        return cast(R, None)

    return run


def _local(model: ModelArgument, settings: HostConfig) -> Model:
    if not isinstance(loaded := open_model(model, settings), Model):
        raise InputError("`coordinator` is for a model that runs in JAX, given by its name or as `load` gives it")
    return loaded
