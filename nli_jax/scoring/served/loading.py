"""From `--model URL` and its flags to a scorer."""

import logging
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import httpx2

from nli_jax.errors import InputError
from nli_jax.scoring.scorer import Scorer
from nli_jax.scoring.served.cache import ReplyCache
from nli_jax.scoring.served.chat import Chat
from nli_jax.scoring.served.client import KEY_VARIABLE, Server
from nli_jax.scoring.served.scorer import Api, ServedScorer
from nli_jax.scoring.served.tei import Tei
from nli_jax.text.prompts import Judge

log = logging.getLogger(__name__)

CONCURRENCY, TIMEOUT = 4, 60.0
_ROUTES = {"tei": "/predict", "openai": "/chat/completions"}


def connect(
    url: str,
    api: str | None,
    api_model: str | None,
    labels: Sequence[str] | None,
    judge: Judge,
    cache: str | os.PathLike[str] | None,
    concurrency: int | None,
    timeout: float | None,
) -> Scorer:
    """The model that is served at `url`. No pair is put to it yet."""
    base, api = locate(url, api)
    concurrency, timeout = CONCURRENCY if concurrency is None else concurrency, TIMEOUT if timeout is None else timeout
    if concurrency < 1 or not 0 < timeout < math.inf:
        raise InputError("the concurrency must be at least 1, and the timeout a number of seconds above 0")
    if api == "tei" and judge:
        raise InputError("--prompt and --answers are for a chat model, and --api tei serves a classifier")
    if api == "openai" and labels:
        raise InputError("--model-labels is for a classifier; say what a chat model's words mean with --answers")
    server = Server(base, concurrency, timeout)
    replies = None if cache is None else ReplyCache(Path(cache).expanduser())
    speaker: Api = Tei(server, api_model, labels) if api == "tei" else Chat(server, api_model, judge)
    if replies is None:
        log.info("the server's replies are not kept; with --cache DIR, a rerun asks nothing twice")
    return ServedScorer(server, speaker, replies)


def locate(url: str, api: str | None) -> tuple[str, str]:
    """The URL that the API's routes are under, and the API, which the URL's end may show.

    >>> locate("http://localhost:8080/predict", None), locate("http://localhost:8080", "openai")
    (('http://localhost:8080', 'tei'), ('http://localhost:8080/v1', 'openai'))
    """
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if re.search(r"[@?#]", url) or (len(key) >= 8 and key in url):
        raise InputError(f"reports show the URL, so it may hold no user, password, query or key; set {KEY_VARIABLE}")
    try:
        parsed = httpx2.URL(url.strip())
        is_whole = parsed.host and 0 < (parsed.port or 1) < 2**16
    except (httpx2.InvalidURL, ValueError):
        is_whole = False
    if not is_whole:
        raise InputError("the model's URL must have the form http://HOST:PORT/PATH; the port and path are optional")
    base = str(parsed).rstrip("/")
    shown = next((name for name, route in _ROUTES.items() if parsed.path.rstrip("/").endswith(route)), None)
    api = api or shown or ("openai" if parsed.path.rstrip("/").endswith("/v1") else None)
    if api not in _ROUTES:
        raise InputError(f"say what {base} speaks: --api tei or --api openai (`api=` in Python)")
    if shown not in (None, api):
        raise InputError(f"{base} is a route of --api {shown}, not of {api}")
    is_bare = api == "openai" and parsed.path == "/"
    return (f"{base}/v1" if is_bare else base.removesuffix(_ROUTES[api])), api
