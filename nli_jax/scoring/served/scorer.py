"""A served model as a scorer: each pair is asked once, and what cannot be parsed is left unanswered."""

import logging
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from nli_jax.base.progress import progress_bar
from nli_jax.errors import InputError
from nli_jax.scoring.scorer import Probabilities, Scorer
from nli_jax.scoring.served.cache import ReplyCache
from nli_jax.scoring.served.client import Server
from nli_jax.text.encoding import TextPair

log = logging.getLogger(__name__)

PATIENCE = 20
"""If none of so many first replies can be parsed, no more are paid for."""

Reply = dict[str, Any]
"""What the cache keeps of a server's reply to one pair. Besides its protocol's fields it may have `text`, to show to
users; `truncated`, if the pair was cut short; and `rejected`, if the server would not read it, which is not kept."""


class Api(Protocol):
    labels: tuple[str, ...]
    batch: int
    """The most pairs in a request."""
    advice: str
    """For when no reply can be parsed."""

    def question(self, pair: TextPair) -> object:
        """As JSON, all that the pair's reply depends on besides the URL."""

    def replies(self, pairs: Sequence[TextPair]) -> Iterator[dict[TextPair, Reply]]:
        """Those of each request that these pairs take, as it returns."""

    def parse(self, reply: Reply) -> Sequence[float] | None:
        """The probability of each label, if the reply gives them."""


class ServedScorer(Scorer):
    def __init__(self, server: Server, api: Api, cache: ReplyCache | None) -> None:
        self._server, self._api, self._cache, self.labels = server, api, cache, api.labels
        self._answers: dict[TextPair, Sequence[float]] = {}
        self._unparsed: dict[TextPair, Reply] = {}
        self._cut: set[str] = set()
        self._lock = threading.Lock()
        self._told_of_cache = self._told_of_unparsed = False

    @property
    def truncated(self) -> int:
        return len(self._cut)

    def score_distinct(self, pairs: list[TextPair]) -> Probabilities:
        if self._cache:
            self._recall(self._cache, self._unasked(pairs))
        self._fetch(self._unasked(pairs))
        if not self._answers:
            raise self._nothing_parsed()
        if self._unparsed and not self._told_of_unparsed:
            self._told_of_unparsed = True
            asked = len(self._answers) + len(self._unparsed)
            message = "%d of %d replies so far could not be parsed, and their pairs are left unanswered; one was %r"
            log.warning(message, len(self._unparsed), asked, self._example())
        unanswered = [0.0] * len(self.labels)
        return np.array([self._answers.get(pair, unanswered) for pair in pairs], float)

    def _unasked(self, pairs: list[TextPair]) -> list[TextPair]:
        return [pair for pair in pairs if pair not in self._answers and pair not in self._unparsed]

    def _question(self, pair: TextPair) -> object:
        return [self._server.base, self._api.question(pair)]

    def _recall(self, cache: ReplyCache, pairs: list[TextPair]) -> None:
        kept = cache.read({pair: self._question(pair) for pair in pairs})
        if kept and not self._told_of_cache:
            self._told_of_cache = True
            log.info("reusing replies from %s; if the server's model has changed, name another --cache", cache.path)
        self._take(kept)

    def _fetch(self, pairs: list[TextPair]) -> None:
        def fetch(batch: list[TextPair]) -> None:
            for replies in self._api.replies(batch):
                if self._cache:
                    paid = {pair: reply for pair, reply in replies.items() if not reply.get("rejected")}
                    self._cache.write([(self._question(pair), reply) for pair, reply in paid.items()])
                with self._lock:
                    bar.update(len(replies))
                    self._take(replies)

        size = self._api.batch
        with progress_bar("asking", len(pairs), " pairs") as bar:
            self._server.each(fetch, [pairs[start : start + size] for start in range(0, len(pairs), size)])

    def _take(self, replies: dict[TextPair, Reply]) -> None:
        for pair, reply in replies.items():
            if probabilities := self._api.parse(reply):
                self._answers[pair] = probabilities
            else:
                self._unparsed[pair] = reply
            if reply.get("truncated"):
                self._cut.add(max(pair, key=len))  # the server cuts the longer first, and does not say how far
        if not self._answers and sum(not reply.get("rejected") for reply in self._unparsed.values()) >= PATIENCE:
            raise self._nothing_parsed()

    def _example(self) -> str:
        return self._server.excerpt(next(iter(self._unparsed.values())).get("text", ""))

    def _nothing_parsed(self) -> InputError:
        count, base = len(self._unparsed), self._server.base
        return InputError(
            f"no reply of {base} could be parsed ({count} tried); one was {self._example()!r}; {self._api.advice}"
        )
