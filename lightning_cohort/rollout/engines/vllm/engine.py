"""Sampling with vLLM: one server for each base, and each policy a LoRA adapter on it."""

import shutil
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from lightning_cohort.core import event_loop, ranks
from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError, PromptTooLong, require
from lightning_cohort.core.files import remove, replacing
from lightning_cohort.core.images import ImagePrompt, data_url
from lightning_cohort.core.progress import Progress
from lightning_cohort.policies.policy import Policy, by_base
from lightning_cohort.rollout.engines.base import Completion, Engine, Job, Listener, Sampling
from lightning_cohort.rollout.engines.vllm.client import Client, RequestRefused
from lightning_cohort.rollout.engines.vllm.counting import count_tokens
from lightning_cohort.rollout.engines.vllm.dequantized import save_dequantized
from lightning_cohort.rollout.engines.vllm.process import (
    CHAT_TEMPLATE,
    ServerProcess,
    server_arguments,
    serving_dtype,
)
from lightning_cohort.rollout.engines.vllm.settings import VllmSettings
from lightning_cohort.rollout.engines.vllm.streams import StreamedResponse


@lru_cache(maxsize=1)  # A group's jobs come one after another.
def _chat_request(prompt: ImagePrompt) -> dict[str, Any]:
    """A request with images, which only the chat route takes. `CHAT_TEMPLATE` keeps its text."""
    images = [{"type": "image_url", "image_url": {"url": data_url(x)}} for x in prompt.images]
    return {
        "messages": [{"role": "user", "content": images}],
        "chat_template_kwargs": {"cohort_prompt": prompt.text},
        "mm_processor_kwargs": prompt.options,
        "add_special_tokens": False,
        "logprobs": True,
    }


class VllmEngine(Engine):
    def __init__(self, policies: Mapping[str, Policy], settings: VllmSettings) -> None:
        self._policies = policies
        self._settings = settings
        self._clients: dict[str, Client] = {}
        self._clients_with_sleep: list[Client] = []
        self._asleep = False
        self._served: dict[str, str] = {}
        self._sync_count = 0
        self._run = ranks.on_first(lambda: uuid.uuid4().hex[:8])
        # All ranks share the user's servers, so only rank 0 sends adapters to them.
        self._sends_adapters = not settings.servers or ranks.index() == 0
        self._cleanup = ExitStack()
        knob = "its --max-model-len" if settings.servers else "model.rollout.kv_cache_gb"
        self._length_advice = f"Raise {knob}."

    def start(self, device: torch.device, cache_bytes: int, dequantize: bool) -> None:
        """With `dequantize`, the engines on the training device get nf4 bases in 16 bits."""
        settings = self._settings
        self._scratch = self._folder = self._make_folder(None)
        if settings.adapter_dir:
            self._folder = self._make_folder(Path(settings.adapter_dir).expanduser().resolve())
        groups = by_base(self._policies)
        for number, group in enumerate(groups):
            limits = (settings.timeout, settings.retries)
            if settings.servers:
                url = next(settings.servers[p.name] for p in group if p.name in settings.servers)
                client = Client(
                    f"The vLLM server at {url}", url, *limits, key_env=settings.api_key_env
                )
            else:
                base, copy = group[0].base, None
                if dequantize and base.quantization == "nf4":
                    copy = self._scratch / f"base{number}"
                    say(f"  {group[0].settings.model} is served with its nf4 weights in 16 bits.")
                    save_dequantized(base, serving_dtype(group[0], base.dtype), copy)
                arguments = server_arguments(group, device, cache_bytes // len(groups), copy)
                process = ServerProcess(
                    [*arguments, *settings.args], device, self._scratch, f"engine{number}"
                )
                self._cleanup.callback(process.close)
                process.wait_until_listening(settings.timeout)
                name = f"The vLLM engine for {group[0].settings.model}"
                client = Client(name, process.address, *limits, process.diagnosis)
                if device.type == "cuda":
                    self._clients_with_sleep.append(client)
            self._cleanup.callback(client.close)
            client.call("/health", method="GET")
            self._clients |= {policy.name: client for policy in group}

    def sync(self) -> None:
        self._sync_count += 1
        ranks.on_each(self._send_adapters)

    def sample(
        self, jobs: Sequence[Job], sampling: Sampling, progress: Progress
    ) -> list[Completion]:
        self._wake()
        futures = {
            self._clients[job.policy].submit(*self._request(job, sampling)): job for job in jobs
        }
        pending, completions, drawn = set(futures), {}, 0
        counting = event_loop.submit(count_tokens({*self._clients.values()}, progress))
        try:
            while pending:
                done, pending = wait(pending, self._settings.timeout, FIRST_COMPLETED)
                if not done:
                    raise self._clients[futures[next(iter(pending))].policy].timeout_error()
                for future in done:
                    reply = completions[future] = self._completion(futures[future], future.result())
                    drawn += len(reply.ids)
                    progress.total -= futures[future].max_new_tokens - len(reply.ids)
                    progress.done = min(max(progress.done, drawn), progress.total)
        except RequestRefused as error:
            raise self._with_advice(error) from None
        finally:
            for future in (counting, *pending):
                future.cancel()
        return [completions[future] for future in futures]

    def start_serving(self, max_new_tokens: int) -> None:
        self._clients_with_sleep = []

    async def join(self, job: Job, sampling: Sampling, listener: Listener | None) -> Completion:
        """vLLM drops a request whose connection has closed."""
        client, stream = self._clients[job.policy], StreamedResponse(listener) if listener else None
        try:
            response = await client.ask(
                *self._request(job, sampling), stream.add if stream else None
            )
        except RequestRefused as error:
            raise self._with_advice(error) from None
        return self._completion(job, stream.whole if stream else response)

    def _with_advice(self, error: RequestRefused) -> CohortError:
        is_length = "context length" in str(error)
        return PromptTooLong(f"{error}\n{self._length_advice}") if is_length else error

    def sleep(self) -> None:
        if not self._asleep:
            for client in self._clients_with_sleep:
                client.call("/sleep?level=1")  # Level 2 would discard the base's weights.
        self._asleep = True

    def close(self) -> None:
        if self._settings.servers and self._sends_adapters:
            for policy, name in self._served.items():
                with suppress(CohortError):
                    self._clients[policy].call(
                        "/v1/unload_lora_adapter", {"lora_name": name}, timeout=5
                    )
        self._served = {}
        self._cleanup.close()

    def _make_folder(self, parent: Path | None) -> Path:
        try:
            if parent:
                parent.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="cohort-", dir=parent))
            if parent:
                folder.chmod(0o755)  # The server may run as another user.
        except OSError as error:
            raise CohortError(f"Cannot make a folder for vLLM's adapters: {error}") from None
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _wake(self) -> None:
        if self._asleep and self._clients_with_sleep:
            torch.cuda.empty_cache()
            for client in self._clients_with_sleep:
                client.call("/wake_up")
        self._asleep = False

    def _send_adapters(self) -> None:
        self._wake()
        for policy in self._policies.values():
            # A new name each time: vLLM keys its caches by name, and would serve the old weights.
            name = f"{self._run}-{policy.name}-{self._sync_count}"
            old = self._served.get(policy.name)
            if self._sends_adapters:
                with replacing(self._folder / name) as draft:
                    policy.save_adapter(draft)
                self._load(self._clients[policy.name], name)
            self._served[policy.name] = name
            if self._sends_adapters and old:
                with suppress(RequestRefused):  # A retried call finds it already unloaded.
                    self._clients[policy.name].call("/v1/unload_lora_adapter", {"lora_name": old})
                remove(self._folder / old)

    def _load(self, client: Client, name: str) -> None:
        body = {"lora_name": name, "lora_path": str(self._folder / name)}
        try:
            client.call("/v1/load_lora_adapter", body)
        except RequestRefused as error:
            if "already been loaded" in str(error):  # An earlier try's response was lost.
                return
            if not self._settings.servers:
                raise
            raise CohortError(
                f"{error}\nStart it with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora and a "
                f"large enough --max-lora-rank. It must be able to read {self._folder}; see "
                "model.rollout.vllm.adapter_dir."
            ) from None

    def _request(self, job: Job, sampling: Sampling) -> tuple[str, dict[str, Any]]:
        if isinstance(job.prompt, ImagePrompt):
            path, prompt = "/v1/chat/completions", _chat_request(job.prompt)
        else:
            path, prompt = "/v1/completions", {"prompt": [job.prompt], "logprobs": 0}
        return path, prompt | {
            "model": self._served[job.policy],
            "max_tokens": job.max_new_tokens,
            "seed": job.seed,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "stop": sampling.stop,
            "stop_token_ids": sorted(self._policies[job.policy].chat.end_ids),
            "ignore_eos": True,  # An export's generation_config lists its stop texts as end tokens.
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            # If omitted, these would come from the model's generation_config.
            "top_k": 0,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
        }

    def _completion(self, job: Job, response: Any) -> Completion:
        server, expected = self._clients[job.policy].name, self._served[job.policy]
        require(
            response["model"] == expected,
            f"{server} answered with '{response['model']}' in place of the adapter '{expected}', "
            "so its replies are not the current policy's.",
        )
        [choice] = response["choices"]
        if isinstance(job.prompt, ImagePrompt):
            logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
            require(
                tuple(response["prompt_token_ids"]) == tuple(job.prompt),
                f"{server} tokenized a prompt with images differently from the trainer. Start "
                f"it with --chat-template '{CHAT_TEMPLATE}', or remove processor_kwargs.",
            )
        else:
            logprobs = choice["logprobs"]["token_logprobs"]
        ids = choice["token_ids"]
        require(
            choice["finish_reason"] in ("stop", "length")
            and ids
            and len(ids) == len(logprobs)
            and tuple(choice.get("prompt_token_ids") or response["prompt_token_ids"])
            == tuple(job.prompt),
            f"{server} changed a prompt or gave up on a reply ({choice['finish_reason']}). "
            "Check its log.",
        )
        truncated = choice["finish_reason"] == "length"
        require(
            not truncated or len(ids) == job.max_new_tokens,
            f"{server} cut a reply short, at {len(job.prompt) + len(ids)} tokens with its prompt. "
            + self._length_advice,
        )
        return Completion(ids, logprobs, truncated)
