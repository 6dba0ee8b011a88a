"""Requests to a server: a few at once, each within a time limit and tried again, with a key that stays secret."""

import json
import logging
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
import tenacity

from nli_jax.errors import InputError, NliJaxError

log = logging.getLogger(__name__)

KEY_VARIABLE = "NLI_JAX_API_KEY"
ATTEMPTS, ATTEMPTS_IN_TIME = 8, 3
"""At one request; fewer if it runs out of time, as the server may charge for each."""
FIRST_WAIT, LONGEST_WAIT = 0.5, 600.0
"""In seconds. Waits double, so that the attempts outlast a limit on requests per minute."""
_PASSING = (408, 429, 500, 502, 503, 504, 529)
_EXCERPT = 300

T = TypeVar("T")


class ServerError(NliJaxError):
    """The server could not be asked, or refused with this `status` and these words."""

    def __init__(self, message: str, status: int | None = None, said: str = "") -> None:
        super().__init__(message)
        self.status, self.said = status, said


class _PassingError(ServerError):
    """A fault that another attempt may not meet, after the `wait` that the server asked for."""

    def __init__(self, message: str, attempts: int = ATTEMPTS, wait: float = 0.0) -> None:
        super().__init__(message)
        self.attempts, self.wait = attempts, wait


class Server:
    """What listens under `base`. Redirects are never followed, so the key and the sentences go nowhere else."""

    def __init__(self, base: str, concurrency: int, timeout: float) -> None:
        self.base, self._concurrency, self._timeout = base, concurrency, timeout
        self._key = _key()
        self._client = httpx2.Client(
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=timeout,
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=concurrency),
        )
        weakref.finalize(self, self._client.close)
        self._reached = False
        self._quiet_until = 0.0
        self._thread = threading.local()

    def ask(self, route: str, body: object = None) -> Any:
        """The JSON that answers a POST of `body`, or a GET if there is none."""
        backoff = tenacity.wait_exponential(FIRST_WAIT) + tenacity.wait_random(0, FIRST_WAIT)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_PassingError),
            stop=lambda state: state.attempt_number >= _fault(state).attempts,
            wait=lambda state: max(_fault(state).wait, backoff(state)),
            sleep=self._sleep,
            before_sleep=_tell_of_wait,
            retry_error_callback=_give_up,
        )
        return retrying(self._attempt, f"{self.base}/{route}", body)

    def each(self, work: Callable[[T], None], items: Sequence[T]) -> None:
        """Does `work`, which may `ask`, on a few items at once.

        After a fault, requests that are under way may finish, as they are paid for. Ctrl-C waits for none: an
        executor's threads would hold the process until they did.
        """
        waiting, stopped = iter(items), threading.Event()
        faults: list[Exception] = []

        def take_turns() -> None:
            self._thread.stopped = stopped
            try:
                for item in waiting:
                    work(item)
            except Exception as fault:
                faults.append(fault)
                stopped.set()

        threads = [threading.Thread(target=take_turns, daemon=True) for _ in items[: self._concurrency]]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            stopped.set()
        if faults:
            raise faults[0]

    def without_key(self, text: str) -> str:
        """For whatever a server says, before it is shown or stored: some repeat the key."""
        if not self._key:
            return text
        forms = {self._key, json.dumps(self._key)[1:-1], self._key.replace("/", r"\/"), quote(self._key, safe="")}
        pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
        is_placeholder = len(self._key) < 8  # such as "x", which servers without keys are often given
        return re.sub(rf"(?<![^\W_])(?:{pattern})(?![^\W_])" if is_placeholder else pattern, "[key]", text)

    def excerpt(self, said: object) -> str:
        """The start of a text or of some JSON, on one printable line and without the key."""
        text = self.without_key(said if isinstance(said, str) else json.dumps(said, ensure_ascii=False))
        return "".join(filter(str.isprintable, " ".join(text.split())[:_EXCERPT]))

    def _sleep(self, seconds: float) -> None:
        if getattr(self._thread, "stopped", threading.Event()).wait(seconds):
            raise ServerError("stopped")

    def _attempt(self, url: str, body: object) -> Any:
        self._sleep(max(self._quiet_until - time.monotonic(), 0))
        response, content = self._exchange(url, body)
        try:
            said = json.loads(content)
        except ValueError:
            said = content.decode(errors="replace")
        if not response.is_success:
            raise self._refusal(url, response, self.excerpt(said))
        return said

    def _exchange(self, url: str, body: object) -> tuple[httpx2.Response, bytes]:
        method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
        deadline, content = time.monotonic() + self._timeout, bytearray()
        try:
            with self._client.stream(method, url, content=payload) as response:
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
                message = f"{url} gave no reply in {self._timeout:g} s; --timeout allows more"
                raise _PassingError(message, ATTEMPTS_IN_TIME) from None
            raise _PassingError(f"the connection to {url} failed ({reason})") from None
        return response, bytes(content)

    def _refusal(self, url: str, response: httpx2.Response, said: str) -> ServerError:
        status = response.status_code
        message = f"{url} answered {status}: {said}"
        if status in _PASSING:
            wait = retry_after(response.headers.get("Retry-After", ""))
            if wait > LONGEST_WAIT:
                return ServerError(f"{message}; it asks for a wait of {wait / 60:,.0f} minutes, so try again then")
            self._quiet_until = max(self._quiet_until, time.monotonic() + wait)  # the limit is on all the threads
            return _PassingError(message + ("; a lower --concurrency may help" if status == 429 else ""), wait=wait)
        if response.has_redirect_location:
            target = self.excerpt(response.headers["Location"].partition("?")[0])
            return ServerError(f"{url} redirects to {target}; if you trust that address, name it in --model")
        if status == 401:  # its words often hold a part of the key
            advice = f"it refuses the key in {KEY_VARIABLE}" if self._key else f"put its key in {KEY_VARIABLE}"
            return ServerError(f"{url} answered 401; {advice}")
        return ServerError(message + ("; check the URL, --api and --api-model" if status == 404 else ""), status, said)


def retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for, as a number or as a date.

    >>> retry_after("7"), retry_after("Wed, 21 Oct 2015 07:28:00 GMT"), retry_after("soon")
    (7.0, 0.0, 0.0)
    """
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    date = parsedate_tz(header)
    return max(mktime_tz(date) - time.time(), 0.0) if date else 0.0


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(f"{KEY_VARIABLE} must hold the key alone: no spaces, line breaks or letters beyond ASCII")
    return key


def _fault(state: tenacity.RetryCallState) -> _PassingError:
    fault = state.outcome.exception() if state.outcome else None
    assert isinstance(fault, _PassingError)
    return fault


def _tell_of_wait(state: tenacity.RetryCallState) -> None:
    if state.upcoming_sleep >= 4:
        log.info("waiting %.0f s, as %s", state.upcoming_sleep, _fault(state))


def _give_up(state: tenacity.RetryCallState) -> None:
    raise ServerError(f"after {state.attempt_number} attempts, {_fault(state)}")
