"""Upgrade the files of a run folder, and stand in for those that an earlier release lacked."""

import codecs
import csv
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from lightning_cohort.core.console import say, warn
from lightning_cohort.core.describe import NOT_STORED
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.evaluation.caveats import picked_caveat
from lightning_cohort.evaluation.conditions import Conditions, code_facts
from lightning_cohort.evaluation.decoding import DecodedAs
from lightning_cohort.evaluation.text_tables import Table, by_score
from lightning_cohort.records import Metrics
from lightning_cohort.run.files import reading

HIDDEN = "<not shown>"
_PATHS = ("train", "val", "imitation", "source", "path", "stored", "default_root_dir", "adapter")
_NAMES = (
    *("class_path", "model", "revision", "generator", "split", "reward_funcs", "tools"),
    *("environment_factory", "target_modules", "precision", "engine", "schedule", "loss_type"),
    *("normalization", "bonus_form", "metric_for_best_model", "topology", "quantization"),
    *("strategy", "accelerator", "devices", "kl_estimator", "kl_tokens", "name", "reward"),
    *("importance_sampling_level", "protocol", "sandbox"),
)
_warn_once = cache(warn)


def csv_metrics(path: Path) -> Iterator[tuple[int, dict[str, float]]]:
    """The rows of a metrics.csv with no metrics.jsonl beside it, even if a spreadsheet saved it."""
    fix = "Correct it, or move the file away to go on without the metrics so far."
    with reading(path, fix):
        lines = _decoded(path.read_bytes()).splitlines(keepends=True) if path.exists() else []
        lines = [line for line in lines if not line.startswith("sep=")]  # Excel's hint
        if len(lines) < 2:
            return
        delimiter = max(",;\t", key=lines[0].count)
        header, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    require("step" in header, f"{path} has no `step` column in its first line. {fix}")
    if not lines[-1].endswith(("\n", "\r")):
        if len(rows[-1]) == len(header) and rows[-1][-1][-1:].isdigit():
            _warn_once(f"{path}, line {len(lines)} has no line end. Check its last number.")
        else:
            _warn_once(f"{path}, line {len(lines)} is cut short, and is left out.")
            rows.pop()
    for number, cells in enumerate(rows, 2):
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than there are columns")
            row = {k: float(x.replace(",", ".")) for k, x in zip(header, cells, strict=False) if x}
            if row:
                yield int(row.pop("step")), row
        except (ValueError, KeyError, OverflowError) as error:
            cause = "it has no step" if isinstance(error, KeyError) else error
            raise CohortError(f"{path}, line {number} is damaged: {cause}. {fix}") from None


def _decoded(raw: bytes) -> str:
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.rstrip("\0")  # A power cut can leave zeros in place of the last write.


def full_status(stored: dict[str, Any], has_adapters: bool, has_config: bool) -> dict[str, Any]:
    """status.json, with None for each fingerprint that was not stored."""
    unknown = dict.fromkeys(("data.train", "code", "environment"))
    return {"finished": has_adapters or not has_config} | unknown | stored


def without_environment(setting: Any, key: str, status: Mapping[str, Any]) -> Any:
    """A stored setting, with no text that may have come from an environment variable.

    Earlier releases stored the variables' values in config.yaml, where today it has their names.
    Of such a run's texts, only the names of models, classes and files are kept.
    """
    if status["environment"] is not None:
        return setting
    if isinstance(setting, dict):
        return {name: without_environment(item, name, status) for name, item in setting.items()}
    if isinstance(setting, list):
        return [without_environment(item, key, status) for item in setting]
    if not (isinstance(setting, str) and setting) or setting.startswith(NOT_STORED):
        return setting
    if key in _NAMES:
        return setting
    return PurePath(setting).name if key in _PATHS else HIDDEN


def conditions(history: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """conditions.json. A step with no fingerprints of code takes those of the next that has any."""
    upgraded: dict[int, dict[str, Any]] = {}
    code: dict[str, Any] = {}
    for step in sorted(history, reverse=True):
        own = code_facts(history[step])
        upgraded[step] = history[step] if own else code | history[step]
        code |= own
    return dict(sorted(upgraded.items()))


def score_conditions(stored: Conditions, of_run: Conditions) -> Conditions:
    """The conditions of a file of scores/. If it has no fingerprints of code, the run's apply."""
    return {**code_facts(of_run), **stored}


def scores(stored: dict[str, Any]) -> dict[str, Any]:
    """A file of scores/."""
    if stored.get("decodings"):
        return stored
    names = dict.fromkeys(key.partition("/")[0] for key in stored["values"])
    decoding = _decoding(stored["measurement"])
    decodings = dict.fromkeys(names, decoding)
    if "ensemble" in stored["teams"]:  # The members shared the samples, with at least one each.
        members = max(1, len(names.keys() - {*stored["teams"]}))
        replies = max(1, decoding.replies // members) * members
        decodings["ensemble"] = decoding._replace(replies=replies)
    return stored | {"decodings": decodings, "averages_samples": True}


def turn(stored: dict[str, Any]) -> dict[str, Any]:
    """A line of a transcript. In CoSIR's warm-up, a message's span had its weight as its reward."""
    spans, notes = stored["spans"], stored.get("notes") or {}
    if stored.get("demonstration") and len(spans) == 1 and spans[0].get("advantage") is None:
        with suppress(KeyError, TypeError):  # It is another method's, or its parts have no rewards.
            earned = sum(part["reward"] for part in [*notes["statements"], notes["request"]])
            span = spans[0] | {"reward": earned, "advantage": spans[0]["reward"]}
            return stored | {"spans": [span]}
    return stored


def logged_summary(
    rows: Metrics, teams: Collection[str] | None
) -> tuple[list[tuple[str, Table]], list[str]]:
    """For a run with no scores/: the tables and notes of a summary, from its logged means."""
    logged = dict.fromkeys(key.split("/")[1] for key in rows[max(rows)] if key.startswith("val/"))
    table = by_score("val", {f"step {n}": row for n, row in rows.items()}, teams or logged)
    note = (
        "The run has no scores by problem, so their number, their decoding and the gain are "
        "unknown. `validate --compare true` gives them."
    )
    return [("Scores on data.val, with 95% intervals", table)], [note]


def best_logged_team(
    validated: Metrics, step: int, teams: Iterable[str], key: str, sign: int
) -> str | None:
    """For a run with no scores/: announce the team with the best logged mean, as of `step`."""
    last = validated.get(max((n for n in validated if n <= step), default=0), {})
    scored = [team for team in teams if f"val/{team}/{key}" in last]
    if best := max(scored, key=lambda team: sign * last[f"val/{team}/{key}"], default=None):
        say(f"Answering with {best}, by the logged {key} on data.val. Choose another with --team.")
    return best


def best_score(stored: dict[str, Any]) -> dict[str, Any]:
    """A best adapter's score.json."""
    if "caveats" in stored:
        return stored
    known = stored.get("conditions", {})
    return stored | {
        "metric": stored.get("metric", "accuracy"),
        "decoding": str(_decoding(known)) if known else "decoding not stored",
        "problems": known["the number of problems scored"] if known else None,
        "caveats": [picked_caveat("This adapter")],
        "conditions": known,
    }


def best_conditions(
    best: Mapping[str, Any], now: Conditions, temperature: float | None, averages_samples: bool
) -> Conditions:
    """The conditions of a best adapter's score, for a comparison with those of `now`.

    The first release stored only `measured_on`, a hash of data.val and validation.temperature.
    If that still holds, and samples are still averaged, the score is taken to be measured as now.
    """
    measured_on = fingerprint(now["data.val"]["hash"], temperature)
    is_unchanged = averages_samples and best.get("measured_on") == measured_on
    return now if is_unchanged else best["conditions"]


def _decoding(measurement: Mapping[str, Any]) -> DecodedAs:
    of_task = (measurement.get(f"task.{kind}") or {} for kind in ("messages", "answers"))
    temperature = max(
        measurement["temperature"] if own.get("temperature") is None else own["temperature"]
        for own in of_task
    )
    top_p = measurement.get("top_p", 1.0) if temperature else 1.0
    return DecodedAs(float(temperature), top_p, measurement.get("samples", 1))


def arm_inputs(stored: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """A sweep's stored fingerprints. Earlier releases had none of the adapters to start from."""
    return {key: value for key, value in now.items() if key.endswith(".adapter")} | stored
