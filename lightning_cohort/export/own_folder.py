"""Tell whether the folder round a checkpoint is its own run's, and which recipe there is its own.

A checkpoint can be copied anywhere, and another run's scores must never go on its card.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from lightning_cohort.core.describe import NOT_STORED
from lightning_cohort.core.secrets import FROM_ENVIRONMENT
from lightning_cohort.evaluation.conditions import Conditions, hashed
from lightning_cohort.run.folder import RunFolder, read_mapping
from lightning_cohort.run.identity import stored_record
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.training.rollback import CHECKPOINT_KEY as ROLLBACK_KEY

Checkpoint = Mapping[str, Any]


def rollbacks_in(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    return list(checkpoint.get(ROLLBACK_KEY, {}).get("events", ()))


def is_own_folder(folder: RunFolder, checkpoint: Checkpoint, path: Path) -> bool:
    """Whether the folder's final adapters, or else its recipe and rewards, are the checkpoint's."""
    if not folder.has_metrics:
        return False
    step, record = checkpoint["global_step"], stored_record(checkpoint)
    metrics, status = read_metrics(folder.metrics), folder.read_status()
    if status["finished"] and step >= max(metrics, default=0):
        has_adapters = _has_adapters(folder, checkpoint)
        if has_adapters is not None:
            return has_adapters and len(folder.rollbacks()) == len(rollbacks_in(checkpoint))
    if not (config := own_config(folder, checkpoint)):
        return False
    has_other_data = status["data.train"] not in (None, record["identity"].get("data.train"))
    if has_other_data and config == folder.config:  # The status is of the latest recipe alone.
        return False
    matches = []
    for name, watch in checkpoint.get("callbacks", {}).get("StopIfStalled", {}).items():
        key = f"train/{name}/reward"
        logged = [row[key] for n, row in sorted(metrics.items()) if n <= step and key in row]
        stored = [each["reward"] for each in watch["steps"] if each.get("reward") is not None]
        if stored:
            matches.append(_ends_alike(logged, stored))
    # With no rewards to compare, as under SFT, only the checkpoint's place ties it to the run.
    return any(matches) if matches else path.resolve() == folder.checkpoint.resolve()


def changed_since(conditions: Conditions, identity: Mapping[str, Any], name: str) -> list[str]:
    """Of data.val and the parts of a policy's prompt, those that a score had otherwise."""
    now = {key: hashed(identity.get(key, "")) for key in ("data.val", f"{name}.prompt")}
    now |= {key: identity[key] for key in ("task", "task.instruction") if key in identity}
    return [key for key, value in now.items() if conditions.get(key) not in (None, value)]


def own_config(folder: RunFolder, checkpoint: Checkpoint, step: float = math.inf) -> Path | None:
    """The recipe that agrees with the checkpoint, or the earlier one under which `step` ran."""
    earlier = {
        int(number): path
        for path in folder.root.glob("config-until-step-*.yaml")
        if (number := path.stem.rpartition("-")[2]).isdecimal()
    }
    last, record = checkpoint["global_step"], stored_record(checkpoint)
    known = {
        "seed_everything": record["identity"].get("seed_everything"),
        "model": checkpoint.get("hyper_parameters")
        or {"policies": {name: {"model": model} for name, model in record["models"].items()}},
        "data": checkpoint.get("datamodule_hyper_parameters"),
    }
    for path in [*(earlier[n] for n in sorted(earlier) if n >= last), folder.config]:
        recipe = read_mapping(path)
        policies = (recipe.get("model") or {}).get("policies") or {}
        if policies.keys() == record["models"].keys() and _agree(known, recipe):
            return next((earlier[n] for n in sorted(earlier) if step <= n <= last), path)
    return None


def _agree(stored: Any, written: Any) -> bool:
    """Whether no setting differs. A file may have moved, and a secret may have been filled in."""
    if isinstance(stored, dict) and isinstance(written, dict):
        return all(_agree(stored[key], written[key]) for key in stored.keys() & written.keys())
    if isinstance(stored, list) and isinstance(written, list):
        return len(stored) == len(written) and all(map(_agree, stored, written))
    if isinstance(stored, str) and isinstance(written, str):
        is_masked = any(mark in stored + written for mark in (NOT_STORED, FROM_ENVIRONMENT))
        return is_masked or PurePath(stored).name == PurePath(written).name
    # The two store an object, and a setting that the run resolves, in different forms.
    is_comparable = all(isinstance(each, int | float | str) for each in (stored, written))
    return not is_comparable or stored == written


def _has_adapters(folder: RunFolder, checkpoint: Checkpoint) -> bool | None:
    """Whether adapters/ has the checkpoint's weights. None if it cannot be read."""
    by_policy: dict[str, list[Tensor]] = {}
    for key, tensor in checkpoint["state_dict"].items():
        name, is_adapter, _ = key.partition("/adapter/")
        if is_adapter:
            by_policy.setdefault(PurePath(name).name, []).append(tensor)
    try:
        return all(
            _digests(load_file(folder.adapters / name / "adapter_model.safetensors").values())
            == _digests(tensors)
            for name, tensors in by_policy.items()
        )
    except (OSError, SafetensorError):
        return None


def _digests(tensors: Iterable[Tensor]) -> set[bytes]:
    """Without their names, which a checkpoint and PEFT spell differently."""
    return {hashlib.sha256(each.float().cpu().numpy().tobytes()).digest() for each in tensors}


def _ends_alike(logged: list[float], stored: list[float]) -> bool:
    """Metrics are logged to seven digits."""
    return len(logged) >= len(stored) and all(
        math.isclose(first, second, rel_tol=1e-5, abs_tol=1e-6)
        for first, second in zip(logged[-len(stored) :], stored, strict=True)
    )
