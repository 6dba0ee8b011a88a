"""JAX's persistent compilation cache, which lets a command reuse the programs that an earlier one compiled."""

import logging
import os
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache as jax_cache

log = logging.getLogger(__name__)


def keep_compilations() -> None:
    """Turns the cache on. Any of JAX's cache settings that the user has chosen stay as they are."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", _default_folder())
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    _replace_damaged_entries()


def drop_compilations() -> None:
    """Turns the cache off for work on several hosts, unless the user has chosen its folder.

    Only the first host writes to the cache. On a later run that host would skip compiling, while GPU hosts with other
    disks waited for its share of the autotuning.
    """
    if jax.config.values["jax_compilation_cache_dir"] == _default_folder():
        jax.config.update("jax_compilation_cache_dir", None)


def _default_folder() -> str:
    return str(platformdirs.user_cache_path("nli-jax") / "compiled")


@cache
def _replace_damaged_entries() -> None:
    """Makes an unreadable entry count as a cache miss, so that JAX compiles the program and stores it again.

    JAX does not write entries atomically and never overwrites one, so a process that is killed while writing leaves an
    entry that fails in every later process. JAX has no public hook for this, so its private reader is wrapped.
    """
    if read_entry := getattr(jax_cache, "get_executable_and_time", None):
        jax_cache.get_executable_and_time = _deleting_on_failure(read_entry)


def _deleting_on_failure(read_entry: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(read_entry)
    def read_or_delete(cache_key: str, *arguments: Any, **keywords: Any) -> Any:
        try:
            return read_entry(cache_key, *arguments, **keywords)
        except Exception as error:  # each decompressor and each backend has its own exception types
            entry = Path(jax.config.values["jax_compilation_cache_dir"], f"{cache_key}-cache")
            if not entry.is_file():
                raise
            log.debug("deleting the damaged compilation cache entry %s (%s)", entry, error)
            entry.unlink(missing_ok=True)
            return None, None

    return read_or_delete
