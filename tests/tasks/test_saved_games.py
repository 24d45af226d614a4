"""Generated games that were saved to a data file are played as the generator's own are."""

import json

import pytest

from lightning_cohort.data import read_problems
from lightning_cohort.tasks import (
    CollaborationTask,
    EinsteinTask,
    RatingTableTask,
    Seating,
    ShardsTask,
)
from tests import tiny


@pytest.mark.parametrize(
    ("task", "source"),
    [
        (RatingTableTask(), {"generator": "rating_table", "split": "val"}),
        (RatingTableTask(), {"generator": "rating_table", "split": "val", "families": ["B", "D"]}),
        (ShardsTask(), {"generator": "shards", "kinds": "all"}),
        (EinsteinTask(max_turns=2), {"generator": "einstein"}),
        (CollaborationTask(rounds=1), {"generator": "collaboration"}),
    ],
)
def test_a_saved_game_has_the_same_prompts_and_scores(task, source, tmp_path):
    made, path = read_problems(source | {"size": 10}), tmp_path / "games.jsonl"
    rows = ({"question": p.question, "answer": p.answer, **p.fields} for p in made)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def played(problems):
        generate = tiny.scripted_generate(task, lambda r, _: f"Answer: {r.problem.answer}")
        episodes = task.play_games([Seating(p, ["a"]) for p in problems], generate)
        return [r.prompt for r in generate.requests], [episode.scores for episode in episodes]

    assert played(read_problems(path)) == played(made)
