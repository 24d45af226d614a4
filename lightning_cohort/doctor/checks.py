"""The list of checks. Each imports what it needs as it runs, so that no other fails with it."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from lightning_cohort.core.errors import require
from lightning_cohort.doctor.packages import install_command


class Skipped(Exception):
    """The check does not apply to this machine, for the reason given."""


class Machine:
    """What the checks share. Each method returns what it found, or raises."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="doctor-")))
        self._running = cleanup.enter_context(ExitStack())
        self._engines: dict[tuple[bool, str | None], Any] = {}

    def device(self) -> str:
        import torch

        if not torch.cuda.is_available():
            listed = shutil.which("nvidia-smi") and subprocess.run(
                ["nvidia-smi", "--list-gpus"], capture_output=True, check=False
            )
            require(
                not (listed and listed.stdout.startswith(b"GPU")),
                f"nvidia-smi lists a GPU, but torch {torch.__version__} cannot use it.",
            )
            kind = "Apple's GPU" if torch.backends.mps.is_available() else "the CPU"
            raise Skipped(f"There is no CUDA GPU, so the checks below run on {kind}.")
        square = torch.ones(64, 64, device="cuda")
        require((square @ square).eq(64).all(), "A matrix product on the GPU is wrong.")
        card, free = torch.cuda.get_device_properties(0), torch.cuda.mem_get_info()[0]
        return (
            f"{card.name} (1 of {torch.cuda.device_count()}), compute capability {card.major}."
            f"{card.minor}, CUDA {torch.version.cuda}, {free / 2**30:.0f} of "
            f"{card.total_memory / 2**30:.0f} GB free"
        )

    def update(self, **settings: str) -> str:
        if settings.keys() & {"quantization", "optimizer"}:
            _need("bitsandbytes")
        return _load("training").check_update(self._model, self._folder(), **settings)

    def resuming(self) -> str:
        return _load("training").check_resuming(self._model, self._folder())

    def hybrid_kernels(self) -> str:
        if not find_spec("fla"):
            raise Skipped(
                "Only hybrids such as Qwen3.5 use them, on a GPU. To add the `hybrid` extra: "
                f"{install_command('fla-core')}"
            )
        _need_a_gpu("fla-core, of the `hybrid` extra, is used only on a CUDA GPU.")
        return _load("hybrids").check_kernels(self._folder())

    def engine(self, check: str, use_vllm: bool = False, quantization: str | None = None) -> str:
        if use_vllm:
            _need("vllm")
        if quantization:
            _need("bitsandbytes")
        if check == "sleep_and_wake":
            _need_a_gpu("vLLM sleeps only on a CUDA GPU.")
        if (key := (use_vllm, quantization)) not in self._engines:
            self._engines[key] = None
            self._engines[key] = _load("engines").EngineChecks(self._running, self._model, *key)
        if self._engines[key] is None:
            raise Skipped("The engine did not start.")
        return getattr(self._engines[key], check)()

    def math(self) -> str:
        from lightning_cohort.tasks import MathTask

        import_module("math_verify")  # Fail here, and not in the grader's child process.
        task = MathTask()
        verdicts = [task.matches(answer, r"2\sqrt{2}") for answer in (r"\sqrt{8}", "3")]
        require(verdicts == [True, False], "math-verify gives wrong verdicts.")
        return "it tells an equal answer from a different one"

    def sandbox(self) -> str:
        from lightning_cohort.tasks import CodeTask

        if not shutil.which("bwrap"):
            raise Skipped("Only CodeTask needs it. For that, run: sudo apt install bubblewrap")
        (private := self.scratch / "private").touch()
        task, reply = CodeTask(), "```python\nfrom os.path import exists\nf = exists\n```"
        require(task.grade(reply, "assert f('/')"), "A correct program fails its test.")
        require(
            task.grade(reply, f"assert not f({str(private)!r})"),
            "A program can see files outside its sandbox.",
        )
        return "a program runs under bubblewrap, and sees none of your files"

    def speed(self, engine: str, is_plain: bool = False) -> str:
        if engine == "vllm":
            _need("vllm")
            _need_a_gpu("vLLM is timed only on a CUDA GPU.")
        if is_plain:
            _need_a_gpu("A CPU has only the plain path.")
        self._running.close()
        self._engines.clear()
        return _load("speed").measure(self._folder(), engine, is_plain)

    @cached_property
    def _model(self) -> str:
        models = _load("random_models")
        return models.save_random_model(self.scratch / "model", models.SHAPES["tiny"])

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


class Check(NamedTuple):
    run: Callable[[Machine], str]
    remedy: str


def _load(module: str) -> Any:
    return import_module(f"lightning_cohort.doctor.{module}")


def _need_a_gpu(reason: str) -> None:
    if not import_module("torch").cuda.is_available():
        raise Skipped(reason)


def _need(package: str) -> None:
    if not find_spec(package):
        remark = " (it replaces torch)" if package == "vllm" else ""
        raise Skipped(f"{package} is not installed. To add it{remark}: {install_command(package)}")


_TORCH = "Install the build of torch for your driver's CUDA version, as pytorch.org explains."
_OTHER_PRECISION = "Set trainer.precision to one that passes."
_BITSANDBYTES = (
    "`python -m bitsandbytes` checks its build. Until it passes, do without this setting."
)
_REPORT = "Do not train on this installation. Reinstall it, and if that fails, report this output."
_HYBRID = f"Hybrids still train, more slowly. Try: {install_command('fla-core')} --force-reinstall"
_VLLM = "Reinstall vLLM in a new environment, or set model.rollout.engine to transformers."
_update, _engine = Machine.update, Machine.engine
_vllm = partial(_engine, use_vllm=True)

CHECKS = {
    "device": Check(Machine.device, f"Check CUDA_VISIBLE_DEVICES. {_TORCH}"),
    "32-true": Check(partial(_update, precision="32-true"), _REPORT),
    "bf16-mixed": Check(partial(_update, precision="bf16-mixed"), _OTHER_PRECISION),
    "16-mixed": Check(partial(_update, precision="16-mixed"), _OTHER_PRECISION),
    "nf4": Check(partial(_update, quantization="nf4"), _BITSANDBYTES),
    "int8": Check(partial(_update, quantization="int8"), _BITSANDBYTES),
    "adamw_8bit": Check(partial(_update, optimizer="adamw_8bit"), _BITSANDBYTES),
    "resuming": Check(Machine.resuming, _REPORT),
    "hybrid kernels": Check(Machine.hybrid_kernels, _HYBRID),
    "sampler": Check(partial(_engine, check="sampler_gap"), _REPORT),
    "adapter sync": Check(partial(_engine, check="adapter_sync"), _REPORT),
    "vLLM sampler": Check(partial(_vllm, check="sampler_gap"), _VLLM),
    "vLLM adapter sync": Check(partial(_vllm, check="adapter_sync"), _VLLM),
    "vLLM sleep": Check(partial(_vllm, check="sleep_and_wake"), _VLLM),
    "vLLM nf4": Check(partial(_vllm, check="adapter_sync", quantization="nf4"), _VLLM),
    "math grader": Check(Machine.math, f"Run: {install_command('math-verify')} --force-reinstall"),
    "sandbox": Check(
        Machine.sandbox, "Reinstall bubblewrap, and allow unprivileged user namespaces."
    ),
}
_FREE = "Free the device's memory."
SPEED_CHECKS = {
    "speed": Check(partial(Machine.speed, engine="transformers"), _FREE),
    "plain speed": Check(partial(Machine.speed, engine="transformers", is_plain=True), _FREE),
    "vLLM speed": Check(partial(Machine.speed, engine="vllm"), _VLLM),
}
