"""The `serve` command."""

import os

from lightning_cohort.cli.starting import importing_torch, require_paths
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import require

_KEY_VARIABLE = "COHORT_API_KEY"


def run(
    run: str,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    max_requests: int = 256,
    overrides: list[str] | None = None,
) -> None:
    """Serve a run's policies and teams by OpenAI's API.

    Args:
        run: A run folder. Its last checkpoint is served.
        host: 127.0.0.1, or 0.0.0.0 to let other machines in.
        port: From 1024 to 65535.
        api_key: What clients must send. Null is $COHORT_API_KEY, if that is set.
        max_requests: How many may be running or waiting. One more is refused with a 429.
        overrides: Recipe keys to change, such as model.validation.temperature=0.7.
    """
    require(host in ("127.0.0.1", "0.0.0.0"), f"--host is {host}. Give 127.0.0.1 or 0.0.0.0.")
    require(1024 <= port <= 65535, "--port must be from 1024 to 65535.")
    require(max_requests >= 1, "--max_requests must be at least 1.")
    changes = {}
    for override in overrides or []:
        name, equals, value = override.lstrip("-").partition("=")
        require(equals, f"--overrides has '{name}', which must be KEY=VALUE.")
        changes[name] = value
    require_paths(run)
    key = api_key or os.environ.get(_KEY_VARIABLE)
    if host != "127.0.0.1" and not key:
        warn(f"Anyone who reaches this machine can use the models. Set a key in ${_KEY_VARIABLE}.")
    with importing_torch(f"Preparing to serve {run}"):
        from lightning_cohort.serving.server import serve

    serve(run, changes, host, port, key, max_requests)
