"""Start a vLLM server on the training device.

vLLM needs its own process: it reseeds torch, takes over torch.distributed, and lets only one engine
in a process sleep. The server listens on a Unix socket in a private folder, and on no port.
"""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.quantization import is_prequantized

CHAT_TEMPLATE = "{{ cohort_prompt }}"
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_NOT_INHERITED = re.compile(
    r"(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_\w+|TORCHELASTIC_\w+"
    r"|PYTORCH_(CUDA_)?ALLOC_CONF"  # Expandable segments break sleep mode.
)

# After the process's name and the logger's prefix, as in "(Core pid=1) ERROR 01-01 [core.py:9] "
_EXCEPTION_LINE = re.compile(
    r"^(?:\(.*?\) )?(?:ERROR .*?\] )?(?:\w+\.)*(\w+(?:Error|Exception)(?::.*|$)|\S+: error: .*)",
    re.M,
)


def is_served_quantized(policy: Policy, dequantize: bool = False) -> bool:
    """Whether vLLM runs the base quantized. It can quantize to nf4 as it loads, but not to int8."""
    if policy.quantization == "nf4":
        return not dequantize
    return is_prequantized(policy.source.config)


def serving_dtype(policy: Policy, dtype: torch.dtype) -> torch.dtype:
    """A quantized base is served in 16 bits: vLLM's bitsandbytes loader fails on an fp32 model."""
    return torch.bfloat16 if is_served_quantized(policy) and dtype == torch.float32 else dtype


def server_arguments(
    policies: Sequence[Policy], device: torch.device, cache_bytes: int, copy: Path | None = None
) -> list[str]:
    """The arguments of a server for policies that share a base, or for its dequantized `copy`."""
    base, is_quantized = policies[0].base, is_served_quantized(policies[0], copy is not None)
    rank = max(policy.rank for policy in policies)
    require(rank <= _LORA_RANKS[-1], f"vLLM serves LoRA ranks up to {_LORA_RANKS[-1]}.")
    # vLLM refuses to start unless one sequence of the longest length fits in its cache.
    length = int(0.9 * cache_bytes / base.source.cache_bytes_per_token(base.dtype))
    length = min(length, base.source.context_length or length)
    options = {
        "model": copy or base.source.name,
        "revision": None if copy else base.source.commit,
        "dtype": str(serving_dtype(policies[0], base.dtype)).removeprefix("torch."),
        "quantization": "bitsandbytes" if is_quantized else None,
        "max-model-len": length,
        "max-loras": len(policies),
        "max-lora-rank": next(size for size in _LORA_RANKS if size >= rank),
        "logprobs-mode": "processed_logprobs",
        "generation-config": "vllm",
        "chat-template": CHAT_TEMPLATE if base.source.has_vision else None,
        "kv-cache-memory-bytes": cache_bytes,
        # With the cache's size given, this is only the free memory that vLLM checks for.
        "gpu-memory-utilization": 0.05,
    }
    arguments = [f"--{key}={value}" for key, value in options.items() if value is not None]
    arguments += ["--enable-lora", "--disable-uvicorn-access-log"]
    if any(policy.settings.processor_kwargs for policy in policies):
        arguments.append("--trust-request-mm-kwargs")  # Only we can reach its socket.
    if device.type == "cuda":
        return [*arguments, "--enable-sleep-mode"]
    # The CPU build crashes on a seeded request whose prompt is fed in chunks.
    return [*arguments, "--enforce-eager", "--block-size=32", "--no-enable-chunked-prefill"]


class ServerProcess:
    def __init__(
        self, arguments: list[str], device: torch.device, scratch: Path, name: str
    ) -> None:
        self.address = str(scratch / f"{name}.sock")
        self._log = scratch / f"{name}.log"
        supervisor = Path(__file__).with_name("supervisor.py")
        command = [sys.executable, "-P", str(supervisor), str(scratch)]
        command += [sys.executable, "-P", "-m", "vllm.entrypoints.launchers.api_server.entry"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*command, f"--uds={self.address}", *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=_environment(device),
                start_new_session=True,  # Ctrl-C must not reach it, so that the step can finish.
            )

    def wait_until_listening(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(self.address) == 0:
                    return
            time.sleep(0.2)
        late = f" within {timeout:g} seconds" if self._process.poll() is None else ""
        raise CohortError(f"vLLM did not start{late}. {self.diagnosis()}")

    def diagnosis(self) -> str:
        lines = causes(self._log.read_text(errors="replace"))
        shown = "".join(f"\n  {line[:400]}" for line in lines)
        state = "Its process has ended. " if self._process.poll() is not None else ""
        memory = "out of memory" in shown.lower()
        advice = "\nLower model.rollout.kv_cache_gb, or set quantization: nf4." if memory else ""
        return f"{state}From its log:{shown}{advice}"

    def close(self) -> None:
        with self._process:  # Closing the supervisor's stdin ends the server.
            pass


def causes(log: str) -> list[str]:
    """The exceptions that end the log's tracebacks, or else its last lines.

    vLLM wraps a cause in several errors of its own, before or after it, so both ends are kept.
    """
    errors = list(dict.fromkeys(_EXCEPTION_LINE.findall(log)))
    return errors[:4] + errors[4:][-2:] or log.splitlines()[-3:]


def _environment(device: torch.device) -> dict[str, str]:
    environment = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_MAX_STOP_STRINGS": "64"}
    environment |= {k: v for k, v in os.environ.items() if not _NOT_INHERITED.fullmatch(k)}
    environment |= {
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
    }
    if device.type == "cuda":
        number = device.index or 0
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[number] if visible else str(number)
        environment["VLLM_SERVER_DEV_MODE"] = "1"  # For /sleep and /wake_up.
    return environment
