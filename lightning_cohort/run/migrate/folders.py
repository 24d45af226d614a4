"""Upgrade the files of a run folder."""

from collections.abc import Mapping
from typing import Any

from lightning_cohort.evaluation.caveats import picked_caveat
from lightning_cohort.evaluation.conditions import CODE
from lightning_cohort.evaluation.decoding import Decoding


def conditions(history: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """conditions.json. Code that was not fingerprinted is taken to be the first that was."""
    upgraded, later = {}, dict[str, Any]()
    for step in sorted(history, reverse=True):
        upgraded[step] = later | history[step]
        later = {key: value for key, value in upgraded[step].items() if key.endswith(CODE)}
    return {step: history[step] if _has_code(history[step]) else upgraded[step] for step in history}


def scores(stored: dict[str, Any]) -> dict[str, Any]:
    """A file of scores/."""
    if stored.get("decodings"):
        return stored
    names = dict.fromkeys(key.partition("/")[0] for key in stored["values"])
    decoding = _decoding(stored["measurement"])
    decodings = dict.fromkeys(names, decoding)
    if "ensemble" in stored["teams"]:  # Its members shared the samples, with at least one each.
        members = max(1, len(names.keys() - {*stored["teams"]}))
        replies = max(1, decoding.replies // members) * members
        decodings["ensemble"] = decoding._replace(replies=replies)
    return stored | {"decodings": decodings, "averages_samples": True}


def best_score(stored: dict[str, Any]) -> dict[str, Any]:
    """A best adapter's score.json."""
    if "caveats" in stored:
        return stored
    known = stored.get("conditions")
    return stored | {
        "metric": stored.get("metric", "accuracy"),
        "decoding": str(_decoding(known)) if known else "decoding not stored",
        "problems": known["the number of problems scored"] if known else None,
        "caveats": [picked_caveat("This adapter")],
    }


def _has_code(found: Mapping[str, Any]) -> bool:
    return any(key.endswith(CODE) for key in found)


def _decoding(measurement: Mapping[str, Any]) -> Decoding:
    of_task = (measurement.get(f"task.{kind}") or {} for kind in ("messages", "answers"))
    temperature = max(
        measurement["temperature"] if own.get("temperature") is None else own["temperature"]
        for own in of_task
    )
    top_p = measurement.get("top_p", 1.0) if temperature else 1.0
    return Decoding(float(temperature), top_p, measurement.get("samples", 1))
