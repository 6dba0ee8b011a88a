"""The scorer of a served model. It sends each pair once, and gives no prediction where a reply cannot be parsed."""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import platformdirs

from nli_jax.base.progress import progress_bar
from nli_jax.errors import InputError, StorageError
from nli_jax.scoring.scorer import Caveats, Probabilities, Scorer
from nli_jax.scoring.served.cache import ReplyCache, digest
from nli_jax.scoring.served.client import Client
from nli_jax.text.encoding import TextPair

log = logging.getLogger(__name__)

PATIENCE = 20
"""If none of this many first replies can be parsed, the job stops, so that no more are paid for."""
ASKED_TWICE = 100
"""How many pairs are sent again to a model that samples, to see how often it disagrees with itself."""

Reply = dict[str, Any]
"""What the cache keeps of a server's reply to one pair. Besides its API's fields, it may have `text` to show to users,
`truncated` if the pair was too long, `sampled` if another reply could differ, and `rejected` if the server would not
read the pair. A rejected or empty reply is not cached."""


class Api(Protocol):
    """One kind of server: how to send it pairs, and how to read its replies."""

    labels: tuple[str, ...]
    batch: int
    """The most pairs in a request."""
    advice: str
    """What to tell the user if no reply can be parsed."""

    def question(self, pair: TextPair) -> object:
        """Returns, as JSON, everything besides the URL that the reply to a pair depends on."""

    def replies(self, pairs: Sequence[TextPair]) -> Iterator[dict[TextPair, Reply]]:
        """Sends the pairs, and yields the replies of each request as it returns."""

    def parse(self, reply: Reply) -> Sequence[float] | None:
        """Returns the probability of each label, or None if the reply does not give them."""

    def changes(self, reply: Reply) -> list[str]:
        """Describes how a reply differs from the kind that was requested."""


class ServedScorer(Scorer):
    """A served model. Replies go to the user's `cache`, or else to a temporary one until the job finishes."""

    def __init__(self, client: Client, api: Api, cache: ReplyCache | None) -> None:
        self._client, self._api, self._users_cache, self.labels = client, api, cache, api.labels
        self.too_long: set[TextPair] = set()
        self._lock, self._in_job = threading.Lock(), False
        self._reset()

    def _reset(self) -> None:
        """Forgets all replies. A job reuses nothing from the one before, as the server's model may have changed."""
        self._predictions: dict[TextPair, Sequence[float]] = {}
        self._unparsed: dict[TextPair, Reply] = {}
        self.too_long.clear()
        self._second: dict[TextPair, Reply] = {}
        self._changes: set[str] = set()
        self._cache = self._users_cache
        self._samples = self._told_of_cache = self._told_of_unparsed = False

    @contextmanager
    def resumable(self, job: object) -> Iterator[None]:
        if self._in_job:
            yield
            return
        name = digest([job, self._question(("", ""))])[:32]
        folder = platformdirs.user_cache_path("nli-jax") / "unfinished" / name
        self._reset()
        try:
            self._cache = self._cache or ReplyCache(folder)
        except StorageError as error:
            log.warning("%s; so this job can be resumed only if `cache` names a folder", error)
        self._in_job = True
        try:
            yield
            shutil.rmtree(folder, ignore_errors=True)
        except BaseException:
            if self._cache and self._predictions:
                log.info("the replies so far are kept, and the same command will go on from them")
            raise
        finally:
            self._in_job, self._cache = False, self._users_cache

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        known = self._predictions, self._unparsed, self.too_long
        self._ask([pair for pair in pairs if not any(pair in seen for seen in known)], self._record)
        if not self._predictions and (self._unreadable() or len(self._unparsed) >= PATIENCE):
            raise self._nothing_parsed()
        if self._unparsed and not self._told_of_unparsed:
            self._told_of_unparsed = True
            queried = len(self._predictions) + len(self._unparsed)
            message = "%d of %d replies so far could not be parsed, and their pairs are left unanswered; one was %r"
            log.warning(message, len(self._unparsed), queried, self._example())
        unanswered = [0.0] * len(self.labels)
        return np.array([self._predictions.get(pair, unanswered) for pair in pairs], float)

    def caveats(self) -> Caveats:
        pairs = sorted(self._predictions, key=digest)[:ASKED_TWICE] if self._samples else []
        self._ask([pair for pair in pairs if pair not in self._second], self._second.update, "again")
        both = [(self._predictions[pair], again) for pair in pairs if (again := self._api.parse(self._second[pair]))]
        differing = sum(int(np.argmax(first) != np.argmax(second)) for first, second in both)
        return Caveats(tuple(sorted(self._changes)), len(both), differing)

    def _question(self, pair: TextPair, *marks: str) -> object:
        return [self._client.base, self._api.question(pair), *marks, *filter(None, [self._client.api_version])]

    def _ask(self, pairs: list[TextPair], take: Callable[[dict[TextPair, Reply]], None], *marks: str) -> None:
        """Passes the cached replies to `take`, and then requests the others and passes them as they arrive."""
        cache, size = self._cache, self._api.batch
        questions = {pair: self._question(pair, *marks) for pair in pairs} if cache else {}
        kept = {pair: reply for pair, reply in (cache.read(questions) if cache else {}).items() if _is_kept(reply)}
        if cache and kept and not self._told_of_cache:
            self._told_of_cache = True
            log.info("reusing %d replies from %s; remove it if the server's model has changed", len(kept), cache.path)
        take(kept)

        def fetch(batch: list[TextPair]) -> None:
            for replies in self._api.replies(batch):
                if cache:
                    cache.write([(questions[pair], reply) for pair, reply in replies.items() if _is_kept(reply)])
                with self._lock:
                    bar.update(len(replies))
                    take(replies)

        if pairs := [pair for pair in pairs if pair not in kept]:
            with progress_bar("asking", len(pairs), " pairs") as bar:
                self._client.for_each(fetch, [pairs[start : start + size] for start in range(0, len(pairs), size)])

    def _record(self, replies: dict[TextPair, Reply]) -> None:
        for pair, reply in replies.items():
            if reply.get("truncated"):
                self.too_long.add(pair)
            elif probabilities := self._api.parse(reply):
                self._predictions[pair] = probabilities
            else:
                self._unparsed[pair] = reply
            self._samples |= bool(reply.get("sampled"))
            for change in self._api.changes(reply):
                if change not in self._changes:
                    self._changes.add(change)
                    log.warning("%s: %s", self._client.base, change)
        if not self._predictions and len(self._unreadable()) >= PATIENCE:
            raise self._nothing_parsed()

    def _unreadable(self) -> list[TextPair]:
        return [pair for pair, reply in self._unparsed.items() if not reply.get("rejected")]

    def _example(self) -> str:
        return self._client.excerpt(next(iter(self._unparsed.values())).get("text", ""))

    def _nothing_parsed(self) -> InputError:
        """Makes the error, and drops these replies from the cache so that a retry asks the server again."""
        if self._cache:
            self._cache.clear_cache(map(self._question, self._unparsed))
        count, base = len(self._unparsed), self._client.base
        advice = f"; {self._api.advice}" if self._unreadable() else ""
        return InputError(f"no reply of {base} could be parsed ({count} tried); one was {self._example()!r}{advice}")


def _is_kept(reply: Reply) -> bool:
    return not reply.get("rejected") and reply.get("text") != ""
