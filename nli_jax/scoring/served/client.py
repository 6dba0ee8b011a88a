"""An HTTP client with concurrency, rate limiting, timeouts and retries."""

import json
import logging
import re
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import httpx2
import tenacity

from nli_jax.scoring.served import faults
from nli_jax.scoring.served.faults import PairError, ServerError, TransientError
from nli_jax.scoring.served.keys import KEY_VARIABLE, read_key, without_key
from nli_jax.scoring.served.pace import Pace

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0
"""The waits between the attempts of one request double from the first to the longest, in seconds."""
PATIENCE, LONGEST_ASKED = 300.0, 600.0
"""The seconds after which the client gives up if no request succeeds, and the longest wait that a server may ask
for."""
PAID_ATTEMPTS = 3
"""How often a request that times out is tried. The server may charge for each attempt."""
CHECK_EVERY = 8
"""After this many server errors on one request, an earlier successful one is repeated, to tell whether the server is
down or only this request fails."""
_EXCERPT, _READ = 300, 1000

T = TypeVar("T")


class Client:
    """Sends requests to the routes under `base`. It follows no redirect, so the key and the texts go nowhere else.

    An `api_version` means Azure, which takes a key in a header of its own and only an Entra token as a bearer token.
    """

    def __init__(self, base: str, concurrency: int, timeout: float, api_version: str | None = None) -> None:
        self.base, self.concurrency, self.api_version, self._timeout = base, concurrency, api_version, timeout
        self._key = key = read_key()
        keyed = {"api-key": key} if api_version and not key.startswith("eyJ") else {"Authorization": f"Bearer {key}"}
        self._http = httpx2.Client(
            headers={"Content-Type": "application/json"} | (keyed if key else {}),
            params={"api-version": api_version} if api_version else None,
            timeout=timeout,
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=concurrency),
        )
        weakref.finalize(self, self._http.close)
        self._reached = False
        self._answered: tuple[str, object] | None = None
        self._pace, self._thread = Pace(), threading.local()

    def ask(self, route: str, body: object = None, divisible: bool = False) -> Any:
        """Posts `body` to a route, or sends a GET if there is none, and returns the JSON of the reply.

        A `divisible` request is not retried when the server is overloaded, because the caller can split it.
        """
        stalled, limited = self._pace.stopwatch(), list[TransientError]()

        def is_hopeless(state: tenacity.RetryCallState) -> bool:
            if attempts := (fault := _error_of(state)).attempts:
                limited.append(fault)
                return len(limited) >= attempts
            if fault.status in (500, 502) and state.attempt_number % CHECK_EVERY == 0 and self._still_answers(body):
                raise PairError(str(fault), 422, str(fault))
            return stalled() > PATIENCE

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=is_hopeless,
            wait=tenacity.wait_exponential(FIRST_WAIT, LONGEST_WAIT) + tenacity.wait_random(0, FIRST_WAIT),
            sleep=self._sleep,
            before_sleep=_log_wait,
            retry_error_callback=_give_up,
        )
        return retrying(self._attempt, f"{self.base}/{route}", body, divisible)

    def for_each(self, work: Callable[[T], None], items: Sequence[T]) -> None:
        """Calls `work` on each item, in several threads.

        After an error, the requests in flight may finish, since they are paid for. Ctrl-C waits for none of them, which
        is why this does not use an executor: its threads would keep the process alive.
        """
        waiting, stopped = iter(items), threading.Event()
        errors: list[Exception] = []

        def take_turns() -> None:
            self._thread.stopped = stopped
            try:
                for item in waiting:
                    work(item)
            except Exception as fault:
                errors.append(fault)
                stopped.set()

        threads = [threading.Thread(target=take_turns, daemon=True) for _ in items[: self.concurrency]]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            stopped.set()
        if errors:
            raise errors[0]

    def without_key(self, text: str) -> str:
        return without_key(text, self._key)

    def excerpt(self, content: object, length: int = _EXCERPT) -> str:
        """Returns the start of a text or of some JSON, on one printable line and without the API key."""
        text = self.without_key(content if isinstance(content, str) else json.dumps(content, ensure_ascii=False))
        return "".join(filter(str.isprintable, " ".join(text.split())[:length]))

    def _sleep(self, seconds: float) -> None:
        if getattr(self._thread, "stopped", threading.Event()).wait(seconds):
            raise ServerError("stopped")

    def _still_answers(self, failing: object) -> bool:
        try:
            return bool(self._answered and self._answered[1] != failing and self._attempt(*self._answered))
        except ServerError:
            return False

    def _attempt(self, url: str, body: object, divisible: bool = False) -> Any:
        self._sleep(self._pace.wait())
        response, content = self._exchange(url, body)
        try:
            reply = json.loads(content)
        except ValueError:
            reply = content.decode(errors="replace")
        if not response.is_success:
            raise self._refusal(url, response, response.status_code, reply, divisible)
        if body is not None and (error := faults.error_within(reply)):
            raise self._refusal(url, response, *error, divisible)
        self._answered = self._answered if body is None else (url, body)
        self._pace.passed()
        return reply

    def _exchange(self, url: str, body: object) -> tuple[httpx2.Response, bytes]:
        method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
        deadline, content = time.monotonic() + self._timeout, bytearray()
        try:
            with self._http.stream(method, url, content=payload) as response:
                self._reached = True
                for chunk in response.iter_bytes():
                    if time.monotonic() > deadline:  # the client's limit is on silence, and busy servers send blanks
                        raise httpx2.ReadTimeout("")
                    content += chunk
        except httpx2.HTTPError as error:
            late, reason = isinstance(error, httpx2.TimeoutException), self.excerpt(str(error))
            if not self._reached and isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise ServerError(f"cannot reach {url} ({reason}); check the URL, and that its server runs") from None
            if late:
                message = f"{url} gave no reply in {self._timeout:g} s; `timeout` allows more"
                raise TransientError(message, PAID_ATTEMPTS) from None
            raise TransientError(f"the connection to {url} failed ({reason})") from None
        return response, bytes(content)

    def _refusal(
        self, url: str, response: httpx2.Response, status: int | None, error: Any, divisible: bool
    ) -> ServerError:
        """Turns an error reply into an exception. `status` is None for an error inside a 200 reply that names none."""
        error_text, message = (
            self.excerpt(error, _READ),
            f"{url} answered {status or 'an error'}: {self.excerpt(error)}",
        )
        if status is None:
            if (
                faults.TOO_LONG.search(error_text)
                or faults.FILTERED.search(error_text)
                or not faults.is_transient(500, error_text)
            ):
                return ServerError(message, 400, error_text)
            return TransientError(message, None if self._answered else PAID_ATTEMPTS, 500)  # or a wrong route
        if faults.is_transient(status, error_text) and not (divisible and status == 429 and "overloaded" in error_text):
            wait = faults.retry_after(response.headers.get("Retry-After", ""))
            if wait > LONGEST_ASKED:
                return ServerError(f"{message}; it asks for a wait of {wait / 60:,.0f} minutes, so try again then")
            self._pace.refused(status == 429, wait)
            return TransientError(message, status=status)
        if response.has_redirect_location:
            target = self.excerpt(re.sub(r"[?#].*|(?<=//)[^/]*@", "", response.headers["Location"]))
            return ServerError(f"{url} redirects to {target}; if you trust that address, give it as the model's URL")
        if status == 401:  # its words often hold a part of the key
            advice = f"it refuses the key in {KEY_VARIABLE}" if self._key else f"put its key in {KEY_VARIABLE}"
            return ServerError(f"{url} answered 401; {advice}")
        return ServerError(
            message + ("; check the URL, `api` and `api_model`" if status == 404 else ""), status, error_text
        )


def _error_of(state: tenacity.RetryCallState) -> TransientError:
    fault = state.outcome.exception() if state.outcome else None
    assert isinstance(fault, TransientError)
    return fault


def _log_wait(state: tenacity.RetryCallState) -> None:
    if state.upcoming_sleep >= 4:
        log.info("waiting %.0f s, as %s", state.upcoming_sleep, _error_of(state))


def _give_up(state: tenacity.RetryCallState) -> None:
    raise ServerError(f"after {state.attempt_number} attempts, {_error_of(state)}")
