"""Choose the API key that a server is sent, and keep keys and URLs out of messages."""

import os
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from lightning_cohort.policies.settings import OPENAI_KEY_VARIABLE, PolicySettings

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_OPENAI = re.compile(r"https://api\.openai\.com(:443)?(/.*)?", re.ASCII | re.IGNORECASE)
_PLAIN_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host"}
_SHORTEST_SECRET = 4  # Masking anything shorter, such as /v1, would garble a message.


def key_variable(settings: PolicySettings) -> str | None:
    """The environment variable whose key this server gets, if it gets one."""
    is_openai = _OPENAI.fullmatch(settings.api or "")
    return settings.api_key_env or (OPENAI_KEY_VARIABLE if is_openai else None)


def read_key(variable: str | None) -> str:
    return os.environ.get(variable, "").strip() if variable else ""


def open_client(settings: PolicySettings, **http_options: Any) -> "AsyncOpenAI":
    """A client that sends OpenAI's ids and custom headers to OpenAI alone.

    The openai package takes those from the environment, whatever the address. So the headers of
    each request, and of each redirect, are filtered as it leaves.
    """
    import openai  # openai is slow to import.

    key = read_key(key_variable(settings))
    allowed = _PLAIN_HEADERS | {"authorization"} if key else _PLAIN_HEADERS

    async def filter_headers(request: Any) -> None:
        if not _OPENAI.fullmatch(str(request.url)):
            for name in request.headers.keys() - allowed:
                del request.headers[name]
            request.headers["user-agent"] = "lightning-cohort"

    return openai.AsyncOpenAI(
        base_url=settings.api,
        api_key=key or "none",
        # $OPENAI_CUSTOM_HEADERS could otherwise put another key in this header.
        default_headers={"Authorization": f"Bearer {key}"} if key else None,
        max_retries=0,  # openai's backoff draws from the global `random`, as users' rewards do.
        timeout=settings.api_timeout,
        http_client=openai.DefaultAsyncHttpxClient(
            event_hooks={"request": [filter_headers]}, **http_options
        ),
    )


def origin(url: str) -> str:
    """The scheme, host and port. Any other part of a URL may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def without_credentials(text: str, url: str, key: str) -> str:
    """Hide the key, and the URL's user, password, path and query, which an error may repeat."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/").removesuffix("/v1")
    text = text.replace(url, origin(url))
    for secret in (key, parts.username, parts.password, parts.query, path):
        if secret and len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[the key]" if secret == key else "[hidden]")
    return text
