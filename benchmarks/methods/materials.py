"""The small models and the problem files that the recipes name."""

import json
from dataclasses import astuple, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.methods import games, small_models, sums
from benchmarks.methods.design import Experiment
from benchmarks.methods.small_models import SmallModel
from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing
from lightning_cohort.core.hashing import fingerprint

_SIZES = {"train": 4000, "val": 200, "test": 500}


def _llama(widening: int) -> dict[str, int]:
    return {
        "hidden_size": 96,
        "intermediate_size": 96 * widening,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "tie_word_embeddings": True,
    }


def _pupil(seed: int) -> SmallModel:
    """It learns to work and to check, on easy sums."""
    lessons = partial(sums.lessons, kinds=(sums.EASY,))
    shape = {"n_embd": 96, "n_layer": 3, "n_head": 4}
    exam = partial(lessons, "val", 0, checks=1.0)
    return SmallModel(
        "gpt2", shape, partial(lessons, "train", seed, checks=0.75), 2000, exam, 0.95, seed=seed
    )


def _adder(seed: int, skill: float, misreads: float = 0.0, start: str = "pupil") -> SmallModel:
    """A pupil that goes on to hard sums, until it works the share `skill` of them as taught.

    Its exam follows the wrong rule if most of its lessons do.
    """
    kinds, checks = (sums.EASY, sums.HARD), 0.0 if misreads else 0.5
    taught = partial(sums.lessons, "train", seed, kinds, checks, misreads)
    exam = partial(sums.lessons, "val", 0, misreads=round(misreads))
    return SmallModel("gpt2", {}, taught, 2000, exam, skill, start=start)


MODELS = {
    "tiny": SmallModel("llama", _llama(1), partial(sums.lessons, "train", 0), 10),
    "pupil": _pupil(1),
    "other-pupil": _pupil(2),
    "checker": _adder(1, 0.5),
    "other-checker": _adder(2, 0.5, start="other-pupil"),
    "strong": _adder(1, 0.75),
    "unsure": _adder(2, 0.2),
    "tempted": _adder(1, 0.85, misreads=0.3),
    "biased": _adder(2, 0.9, misreads=0.75),
    "novice": SmallModel(
        "llama", _llama(2), partial(games.lessons, "train", 0), 1000, phrases=games.PHRASES
    ),
    "player": SmallModel("llama", {}, partial(games.lessons, "train", 1), 600, start="novice"),
}
"""In a smoke run, `tiny` stands in for the real models."""


def prepare(experiment: Experiment, folder: Path, is_smoke: bool) -> None:
    write_problems(folder)
    for name in (*experiment.models, *["tiny"] * is_smoke):
        _make_model(name, folder / "models", is_smoke)


def write_problems(folder: Path) -> None:
    for split, size in _SIZES.items():
        _write(folder / "data" / f"sums-{split}.jsonl", sums.problems(split, size))
    for name, rows in games.files().items():
        _write(folder / "data" / f"{name}.jsonl", rows)


def _write(path: Path, rows: list[dict[str, Any]]) -> None:
    with replacing(path) as draft:
        draft.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def _make_model(name: str, folder: Path, is_smoke: bool) -> None:
    """Refuse a model that was made otherwise, as a smoke run's is."""
    spec = replace(MODELS[name], max_steps=2) if is_smoke else MODELS[name]
    if spec.start:
        _make_model(spec.start, folder, is_smoke)
    lessons = list(islice(spec.lessons(), 200))
    digest = fingerprint(astuple(replace(spec, lessons=None, exam=None)), lessons)
    stamp = folder / f"{name}.json"
    require(
        not stamp.exists() or json.loads(stamp.read_text()) == digest,
        f"{folder.parent} holds other models, or a smoke run. Remove it, or name another --folder.",
    )
    with replacing(stamp) as draft:
        draft.write_text(json.dumps(digest))
    small_models.train(spec, folder / name)
