"""The settings under `model.rollout.vllm`."""

from dataclasses import dataclass, field

from pydantic import NonNegativeInt, PositiveFloat

from lightning_cohort.core.errors import require
from lightning_cohort.core.validation import validated
from lightning_cohort.policies.settings import require_variable_name


@validated
@dataclass(kw_only=True)
class VllmSettings:
    """The vLLM engine.

    Args:
        servers: The URL of a running `vllm serve`, by policy; one for each base is enough. With
            none, vLLM is colocated on the training GPU.
        api_key_env: The environment variable that holds those servers' key. Null sends none.
        adapter_dir: Where adapters are put for vLLM to read. A server on another machine must see
            it at the same path. Null is the temporary folder.
        timeout: Seconds to wait for an engine to start, or for the next reply to finish.
        retries: Further tries of a request after a lost connection or a server error.
        args: More `vllm serve` arguments for colocated engines.
    """

    servers: dict[str, str] = field(default_factory=dict)
    api_key_env: str | None = None
    adapter_dir: str | None = None
    timeout: PositiveFloat = 900.0
    retries: NonNegativeInt = 3
    args: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(not (self.servers and self.args), "with `servers`, pass `args` to `vllm serve`.")
        require_variable_name(self.api_key_env)
        for name, url in self.servers.items():
            require(
                url.startswith(("http://", "https://")),
                f"servers.{name} must be a URL, such as http://127.0.0.1:8000.",
            )
