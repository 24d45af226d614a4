"""What a recipe says about one policy."""

import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from annotated_types import Gt, Lt
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lightning_cohort.core.errors import require
from lightning_cohort.core.validation import validated

OPENAI_KEY_VARIABLE = "OPENAI_API_KEY"
_API_URL = re.compile(r"https?://([\w.-]+|\[[\da-f:.]+\])(:\d+)?(/[^\s@?#]*)?", re.A | re.I)
_NEED_WEIGHTS = (
    *("revision", "quantization", "lora", "adapter"),
    *("lr", "answer_prefix", "processor_kwargs"),
)


@validated
@dataclass(kw_only=True)
class LoraSettings:
    """The shape of a new adapter.

    Args:
        rank: The rank of a new adapter.
        alpha: The adapter's output is scaled by alpha / rank. Null is twice the rank.
        target_modules: Names of the layers to adapt. Null is every linear layer of the
            language model but its output layer.
    """

    rank: PositiveInt = 16
    alpha: PositiveInt | Annotated[float, Gt(0), Lt(math.inf)] | None = None
    target_modules: list[str] | None = None

    def __post_init__(self) -> None:
        require(self.target_modules != [], "target_modules is empty. Use null for every layer.")

    @property
    def effective_alpha(self) -> float:
        return self.alpha or 2 * self.rank


@validated
@dataclass(kw_only=True)
class PolicySettings:
    """One policy: a frozen base model and a LoRA adapter.

    `name: ID` is short for `name: {model: ID}`. Policies with the same model and quantization
    share one base.

    Args:
        model: A hub id or a local folder.
        revision: The hub branch, tag or commit of the model.
        quantization: Keep the frozen base in 4 or 8 bits, with bitsandbytes.
        lora: The shape of a new adapter.
        adapter: A PEFT LoRA folder or hub id to start from, in place of `lora`.
        frozen: The policy replies and votes, but is not trained.
        lr: A learning rate for this policy alone. Null is the optimizer's.
        system_prompt: The system message.
        chat_template_kwargs: Options of the chat template, such as `enable_thinking`. A
            `chat_template` replaces it.
        prompt_format: For a loaded model with no chat template. `dialogue` labels the turns `User:`
            and `Assistant:`, and stops at the next one. `plain` has no labels or stops.
        answer_prefix: Text that every reply is prefilled with. `{question}` and any `{column}` but
            the label are filled in.
        question_column: In training, read the question from this column, such as a rephrasing.
        processor_kwargs: Options of the image processor, such as `do_image_splitting`.
        api: The URL of an OpenAI-compatible server that has `model`. Nothing is then loaded, and
            the policy is frozen.
        api_key_env: The environment variable that holds the server's key. Null is
            OPENAI_API_KEY for https://api.openai.com, and no key for any other server.
        api_concurrency: The most requests under way at once.
        api_retries: Further tries after a lost connection, a time-out or a broken reply.
        api_timeout: Seconds to wait for one reply.
        api_options: More fields for each request, such as `reasoning_effort`. Null removes one.
        api_rate_limit_wait: Seconds to wait while the server answers every request with a 429.
    """

    model: str
    revision: str | None = None
    quantization: Literal["nf4", "int8"] | None = None
    lora: LoraSettings = field(default_factory=LoraSettings)
    adapter: str | None = None
    frozen: bool = False
    lr: float | Literal["auto"] | None = None
    system_prompt: str | None = None
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    prompt_format: Literal["dialogue", "plain"] = "dialogue"
    answer_prefix: str = ""
    question_column: str | None = None
    processor_kwargs: dict[str, Any] = field(default_factory=dict)
    api: str | None = None
    api_key_env: str | None = None
    api_concurrency: PositiveInt = 16
    api_retries: NonNegativeInt = 3
    api_timeout: PositiveFloat = 600.0
    api_options: dict[str, Any] = field(default_factory=dict)
    api_rate_limit_wait: NonNegativeFloat = 180.0

    def __post_init__(self) -> None:
        require(
            self.lr is None or self.lr == "auto" or self.lr > 0,
            "lr must be above 0. Use `frozen: true` for none.",
        )
        require(
            self.adapter is None or self.lora == LoraSettings(),
            "an existing adapter has its own shape. Remove either `lora` or `adapter`.",
        )
        if self.api is not None:
            self._check_api(self.api)

    def _check_api(self, api: str) -> None:
        """Errors never quote `api` or `api_key_env`, in case a secret was typed there."""
        require(
            _API_URL.fullmatch(api),
            "api must be a URL such as http://127.0.0.1:8000/v1, with no password or query. The "
            "key belongs in the environment variable that api_key_env names.",
        )
        require(_has_valid_address(api), "api needs a valid host, and a port from 1 to 65535.")
        require_variable_name(self.api_key_env)
        plain = PolicySettings(model=self.model)
        for key in _NEED_WEIGHTS:
            require(
                getattr(self, key) == getattr(plain, key),
                f"a model behind `api` is neither loaded nor trained. Remove `{key}`.",
            )


def _has_valid_address(url: str) -> bool:
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False


def require_variable_name(api_key_env: str | None) -> None:
    require(
        api_key_env is None or re.fullmatch(r"[A-Z_][A-Z\d_]*", api_key_env),
        "api_key_env must be the name of an environment variable, in capitals, and not a key.",
    )
