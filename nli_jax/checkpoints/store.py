"""Saves and restores trees of arrays through orbax."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore

from nli_jax.checkpoints.manifest import tree_digest
from nli_jax.errors import InputError, StorageError

_DIGEST = "sha256"


class CheckpointStore:
    """The checkpoints of one series. A save is atomic, holds its own hash, and restores on any devices."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()

    def steps(self) -> list[int]:
        return sorted(ocp.utils.checkpoint_steps(self.path)) if self.path.is_dir() else []

    def latest_step(self) -> int | None:
        return max(self.steps(), default=None)

    def save(self, step: int, tree: dict[str, Any], keep: int = 1) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        tree = jax.device_get(tree)
        tree[_DIGEST] = np.frombuffer(bytes.fromhex(tree_digest(tree)), np.uint8)
        shutil.rmtree(self.path / str(step), ignore_errors=True)  # orbax would skip the save without a word
        try:
            self._check_room(sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree)))
            with self._manager(max_to_keep=keep, cleanup_tmp_directories=True) as manager:
                manager.save(step, args=ocp.args.StandardSave(tree))
        except (OSError, ValueError) as error:  # tensorstore's for a failed write
            reason = re.search(
                r"No space left on device|Disk quota exceeded|File too large|Permission denied", str(error)
            )
            raise StorageError(
                f"{self.path}: step {step} could not be saved: {reason[0] if reason else str(error)[:200]}. "
                "The checkpoint before it is whole; mend that, and run the command again"
            ) from error

    def restore(self, step: int | None = None) -> dict[str, Any] | None:
        """Returns the tree of a step, or of the latest, as NumPy arrays. It is None if there is no checkpoint."""
        step = self.latest_step() if step is None else step
        if step is None:
            return None
        try:
            _read_in_turn(self.path / str(step) / "default")
            with self._manager() as manager:
                tree = dict(manager.restore(step, args=ocp.args.StandardRestore()))
        except Exception as error:  # orbax and tensorstore raise many kinds, down to Exception itself
            raise InputError(f"{self.path / str(step)}: the checkpoint is damaged ({type(error).__name__})") from error
        recorded = tree.pop(_DIGEST, None)  # version 1 of the run folder has none
        if recorded is not None and recorded.tobytes().hex() != tree_digest(tree):
            raise InputError(f"{self.path / str(step)}: the checkpoint is damaged (its SHA-256 is not the one saved)")
        return tree

    def _check_room(self, size: int) -> None:
        """Asks the system for the space first, since a write that fails inside orbax prints tracebacks."""
        if hasattr(os, "posix_fallocate"):
            with tempfile.TemporaryFile(dir=self.path) as room:
                try:
                    os.posix_fallocate(room.fileno(), 0, size)
                except OSError as error:
                    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                        raise

    @contextmanager
    def _manager(self, **options: Any) -> Iterator[ocp.CheckpointManager]:
        """Opens a manager that waits for no other process. Each holds the whole tree, and only the first saves."""
        process = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(process, {process}, f"process-{process}")
        options |= {"create": False, "enable_async_checkpointing": False, "multiprocessing_options": alone}
        handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
        with (
            _without_wildcards(self.path) as path,
            ocp.CheckpointManager(
                path, options=ocp.CheckpointManagerOptions(**options), item_handlers=handler
            ) as manager,
        ):
            yield manager


@contextmanager
def _without_wildcards(folder: Path) -> Iterator[Path]:
    """Gives a path to `folder` that has no `[`, `*` or `?`: the folder's own, or else a temporary symbolic link.

    orbax finds the parts of a checkpoint with `glob`, and does not escape the folder's path. Under `runs/sizes=[8,8]`
    it would find no parts, and would save a checkpoint that cannot be read.
    """
    if not re.search(r"[\[*?]", str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "checkpoints")
        link.symlink_to(folder, target_is_directory=True)
        yield link


def _read_in_turn(folder: Path) -> None:
    """Reads each file once, to find damage here. In orbax's parallel read, a failure leaves threads running."""
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}).result()
    for key in store.list().result():
        store.read(key).result()
