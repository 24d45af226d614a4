"""Which packages are installed, and whether they work. This module imports none of them itself."""

import re
from contextlib import suppress
from importlib import import_module, metadata

from lightning_cohort.core.errors import first_line

# What each required package must be able to import. Those that others import come first.
REQUIRED = {
    "packaging": "packaging.requirements",
    "torch": "torch",
    "pillow": "PIL.Image",
    "tqdm": "tqdm",
    "rich": "rich.console",
    "psutil": "psutil",
    "filelock": "filelock",
    "chardet": "chardet",
    "greenlet": "greenlet",
    "openpyxl": "openpyxl",
    "scipy": "scipy.stats",
    "aiohttp": "aiohttp",
    "annotated-types": "annotated_types",
    "pydantic": "pydantic",
    "openai": "openai",
    "matplotlib": "matplotlib.figure",
    "tensorboard": "tensorboard",
    "omegaconf": "omegaconf",
    "jsonargparse": "jsonargparse",
    "math-verify": "math_verify",
    "datasets": "datasets",
    "transformers": "transformers.modeling_utils",
    "torchmetrics": "torchmetrics",
    "lightning": "lightning",
    "peft": "peft",
}
_OPTIONAL = ("bitsandbytes", "fla-core", "vllm")
_REPORTED = ("torch", "torchvision", "transformers", "peft", "lightning", *_OPTIONAL)


def version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in _REPORTED if version(name))


def faults() -> dict[str, str]:
    """What is wrong with each package, and the remedy. A cause that several share is given once."""
    found: dict[str, str] = {}
    causes = set()
    # torchvision is optional, but lightning and transformers import it if it is there.
    modules = {"torchvision": "torchvision"} if version("torchvision") else {}
    for name, module in (modules | REQUIRED).items():
        try:
            import_module(module)
        except Exception as error:
            if (cause := _root_cause(error)) not in causes:
                causes.add(cause)
                found[name] = f"It cannot be imported ({cause}). {_remedy(name, error)}"
    for name in (*REQUIRED, *_OPTIONAL):
        if not found.keys() & {"packaging", name} and not _is_supported(name):
            found[name] = f"Version {version(name)} is not supported. {_remedy(name)}"
    return found


def is_already_reported(faults: dict[str, str], error: Exception) -> bool:
    """Whether an error only repeats that of a package that cannot be imported."""
    failed = [text for text in faults.values() if text.startswith("It cannot be imported")]
    return any(isinstance(error, ImportError) or _root_cause(error) in text for text in failed)


def install_command(package: str) -> str:
    return f"pip install '{_requirement(package)}'"


def _remedy(package: str, error: Exception | None = None) -> str:
    if package == "torchvision":
        return (
            f"It must be the build made for torch {version('torch')}. Install the two together, "
            "or run: pip uninstall torchvision"
        )
    if error is None or isinstance(error, ModuleNotFoundError):
        return f"Run: {install_command(package)}"
    return f"Run: {install_command(package)} --force-reinstall --no-deps"


def _requirement(package: str) -> str:
    """With its range of versions, which a source folder that was never installed does not know."""
    with suppress(metadata.PackageNotFoundError):
        for line in metadata.requires("lightning-cohort") or ():
            if re.match(rf"{package}(?![\w-])", line):
                return line.partition(";")[0].strip()
    return package


def _is_supported(package: str) -> bool:
    from packaging.requirements import Requirement

    installed, wanted = version(package), Requirement(_requirement(package)).specifier
    return installed is None or wanted.contains(installed, prereleases=True)


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {first_line(error)}"
