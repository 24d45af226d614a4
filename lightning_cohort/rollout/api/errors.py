"""Read a server's error: whether one request's text caused it, and whether to try again."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import openai

from lightning_cohort.rollout.api.response import BrokenResponse

FILTERED = re.compile(
    r"content_filter|content_policy_violation|invalid_prompt|data_inspection_failed"
    r"|content exists risk|input was flagged",
    re.IGNORECASE,
)
MALFORMED_CALL = re.compile(
    r"tool_use_failed|output_parse_failed|(error parsing|failed to parse) tool call", re.IGNORECASE
)


def text_of(error: Exception) -> str:
    """An error's status and whole body. openai's message omits a body that has another form."""
    if isinstance(error, openai.APIStatusError):
        return f"{error.status_code}: {error.body}"
    return str(error) or type(error).__name__


def is_out_of_credit(error: Exception) -> bool:
    return getattr(error, "code", None) == "insufficient_quota"


def is_transient(error: Exception) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code in (408, 409) or error.status_code >= 500
    return isinstance(error, openai.APIConnectionError | BrokenResponse)


def retry_after(error: Exception) -> float:
    """The seconds that the server asks to wait, or 0."""
    headers = error.response.headers if hasattr(error, "response") else {}
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
