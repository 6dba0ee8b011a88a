"""A cache of a server's replies on disk. The key of a reply is a hash of everything that it depends on."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from nli_jax.errors import InputError, StorageError

VERSION = 1
FILE = "replies.sqlite"
_TABLE = "CREATE TABLE IF NOT EXISTS replies (digest TEXT PRIMARY KEY, reply TEXT) WITHOUT ROWID"

T = TypeVar("T")


class ReplyCache:
    """An SQLite table of replies, which threads and processes may share. Questions and replies are any JSON."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"`cache` must be a folder, and {folder} is a file")
        self.path = folder.absolute() / FILE
        with self._opened() as database:
            database.execute("BEGIN IMMEDIATE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise InputError(f"{self.path} is of format {version}, and this nli-jax reads {VERSION}; upgrade it")
            database.execute(f"PRAGMA user_version = {VERSION}")  # so a cache that cannot be written fails now

    def read(self, questions: Mapping[T, object]) -> dict[T, Any]:
        """Returns the cached replies, under the same keys as their questions."""
        with self._opened() as database:
            return {
                name: json.loads(reply)
                for name, question in questions.items()
                for (reply,) in database.execute("SELECT reply FROM replies WHERE digest = ?", (digest(question),))
            }

    def write(self, replies: list[tuple[object, Any]]) -> None:
        """Stores (question, reply) pairs in one transaction."""
        rows = [(digest(question), json.dumps(reply, separators=(",", ":"))) for question, reply in replies]
        with self._opened() as database:
            database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)

    def clear_cache(self, questions: Iterable[object]) -> None:
        with self._opened() as database:
            database.executemany("DELETE FROM replies WHERE digest = ?", ([digest(question)] for question in questions))

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """Opens the database, and creates it again if another process finished the same job and removed it."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute(_TABLE)
                yield database
        except (sqlite3.Error, OSError) as error:
            raise StorageError(f"cannot use the cache {self.path}: {error}") from None


def digest(question: object) -> str:
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()
