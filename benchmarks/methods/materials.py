"""The small models and the problem files that the recipes name."""

import json
from collections.abc import Callable
from dataclasses import astuple, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.methods import games, sums
from benchmarks.methods.small_models import Lessons, SmallModel
from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing
from lightning_cohort.core.hashing import fingerprint

_TERMS = {"easy": 4, "hard": 6}
_SIZES = {"train": 4000, "val": 200, "test": 500}


def _llama(widening: int) -> dict[str, int]:
    return {
        "hidden_size": 96,
        "intermediate_size": 96 * widening,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "tie_word_embeddings": True,
    }


def _textbook(seed: int, **style: bool) -> Lessons:
    """Few enough lessons that two models do not meet the same sums."""
    return cycle(islice(sums.lessons("train", seed, **style), 400))


def _exam(**style: bool) -> Callable[[], Lessons]:
    return partial(sums.lessons, "val", 0, terms=_TERMS["easy"], **style)


_GPT2 = {"n_embd": 96, "n_layer": 3, "n_head": 4}
_BACKWARDS = partial(_textbook, 1, backwards=True)
MODELS = {
    "novice": SmallModel(
        "llama", _llama(2), partial(games.lessons, "train", 0), 4000, phrases=games.PHRASES
    ),
    "player": SmallModel("llama", {}, partial(games.lessons, "train", 1), 2500, start="novice"),
    "llama": SmallModel("llama", _llama(3), partial(_textbook, 0, drafts=True), 2000, _exam(), 0.6),
    "gpt2": SmallModel("gpt2", _GPT2, _BACKWARDS, 2000, _exam(backwards=True), 0.6, seed=1),
    "weak": SmallModel("gpt2", _GPT2, _BACKWARDS, 2000, _exam(backwards=True), 0.3, seed=1),
}


def write_problems(folder: Path) -> None:
    for level, terms in _TERMS.items():
        for split, size in _SIZES.items():
            with replacing(folder / f"{level}-{split}.jsonl") as draft:
                rows = sums.problems(split, terms, size)
                draft.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def claim(folder: Path, models: dict[str, SmallModel]) -> None:
    """Refuse a folder whose models were made otherwise, as a smoke run's are."""
    digest = fingerprint(
        [
            (*astuple(replace(m, lessons=None, exam=None)), next(m.lessons()))
            for m in models.values()
        ]
    )
    stamp = folder / "models.json"
    require(
        not stamp.exists() or json.loads(stamp.read_text()) == digest,
        f"{folder} holds other models, or a smoke run. Remove it, or name another --folder.",
    )
    with replacing(stamp) as draft:
        draft.write_text(json.dumps(digest))
