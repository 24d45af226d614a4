"""Precision and recall of CoSIR's rule parser, on labelled messages of real models.

python benchmarks/cosir_parser.py                       score benchmarks/cosir_messages.jsonl
python benchmarks/cosir_parser.py MODEL COUNT SEED      print new messages, to be labelled

A row has the game's `options` and `attributes`, the message's `text`, and its `statements`, each
as [option, attribute, rating].
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from lightning_cohort import Turn
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.methods.cosir.expert import expert_message
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.tasks import RatingTableTask
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.generator import rating_table
from lightning_cohort.tasks.rating.state import State
from lightning_cohort.tasks.teams.base import Seating

PARSER = RatingTableTask.parser


def sample(model, count, seed):
    """First messages, and in every other game the reply to the expert's first."""
    states = []
    for number, problem in enumerate(rating_table("test", count, 3, 3, 2, seed=seed)):
        state = State.opening(Seating(problem, "a"), PARSER)
        states.append(
            state.after(Turn("a", expert_message(state.evidence))) if number % 2 else state
        )
    sampler = Sampler(Cohort({"a": model}), RolloutSettings(temperature=0.8, max_new_tokens=80))
    with sampler.running(Hardware.choose()):
        replies = sampler.generate([state.message_request() for state in states])
    for state, [turn] in zip(states, replies, strict=True):
        row = {"model": model, "options": state.game.options, "attributes": state.game.attributes}
        print(json.dumps(row | {"text": turn.text, "truncated": turn.truncated}))


def parsed(row):
    game = Game(tuple(row["options"]), tuple(row["attributes"]), (), (), 0)
    return {
        (game.options[s.cell[0]], game.attributes[s.cell[1]], s.value)
        for s in PARSER.message(row["text"], game).statements
        if not (row["truncated"] and s.end == len(row["text"]))
    }


def score(path):
    counts = defaultdict(Counter)
    for row in map(json.loads, path.read_bytes().splitlines()):
        found, labels = parsed(row), {tuple(statement) for statement in row["statements"]}
        for key in (row["model"], "all"):
            counts[key].update(messages=1, found=len(found), labels=len(labels))
            counts[key].update(right=len(found & labels))
    for key, n in sorted(counts.items()):
        print(
            f"{key}: {n['messages']} messages, precision {n['right']}/{n['found']} = "
            f"{n['right'] / n['found']:.3f}, recall {n['right']}/{n['labels']} = "
            f"{n['right'] / n['labels']:.3f}"
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sample(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    else:
        score(Path(__file__).with_name("cosir_messages.jsonl"))
