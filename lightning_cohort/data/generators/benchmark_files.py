"""Read benchmarks whose files are not tables of questions."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import PositiveInt

from lightning_cohort.core.errors import CohortError, error_context, require
from lightning_cohort.data.readers import read_rows
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.data.typed_values import with_values
from lightning_cohort.records import Problem
from lightning_cohort.tasks.transfer.einstein.puzzle import Puzzle, ids_in


def einstein_ids(path: str) -> list[Problem]:
    """Einstein Puzzles' own games.

    Args:
        path: Its `eval_game_ids.json`, or any file with game ids in each row.
    """
    problems = []
    for place, row, *_ in read_rows(SourceSettings(path)):
        with error_context(f"{path}, {place}"):
            problems += [Puzzle.from_id(x).problem() for x in ids_in(str(row)) or [str(row)]]
    require(problems, f"{path} has no game ids.")
    return problems


def silo_bench(path: str, agents: PositiveInt | None = None) -> list[Problem]:
    """SILO-BENCH's own cases.

    Args:
        path: One of its files, or a folder of them.
        agents: Read only a folder's files for this number of agents.
    """
    given, pattern = Path(path).expanduser(), f"*_n{agents or '*'}.json"
    require(given.exists(), f"{path} does not exist. Check the path.")
    files = sorted(given.glob(pattern)) if given.is_dir() else [given]
    problems = [problem for file in files for problem in _silo_cases(file)]
    require(problems, f"{path} has no case in a file named like {pattern}.")
    return problems


def _silo_cases(file: Path) -> Iterator[Problem]:
    # A column named as the question marks an object as a row, and not a holder of rows.
    for _, row, *_ in read_rows(SourceSettings(str(file), columns={"question": "agent_configs"})):
        try:
            agents = sorted(with_values(row["agent_configs"]), key=lambda agent: agent["agent_id"])
            fields = {
                "briefings": [str(agent["user_prompt"]) for agent in agents],
                "shards": [json.dumps(agent["input_shard"]) for agent in agents],
                "expected": json.dumps([agent["expected_output"] for agent in agents]),
                "cluster": str(row["case_id"]),
            }
            question = f"{row['case_id']}, {row['case_name']}, with {len(agents)} agents"
        except (KeyError, TypeError) as error:
            raise CohortError(
                f"{file} is not a case of SILO-BENCH ({error!r}). It needs case_id, case_name and "
                "agent_configs, each with agent_id, user_prompt, input_shard and expected_output."
            ) from None
        require(len(agents) >= 2, f"{file} has fewer than two agent_configs.")
        yield Problem(question, id=f"{file.name}: {question}", fields=fields)
