"""Reading a report's page in tests, and made-up runs with held-out transcripts."""

import json
import re
from pathlib import Path

from lightning_cohort.analysis.report.page import page_text
from lightning_cohort.evaluation.decoding import DecodedAs
from tests.fake_runs import write_run


def page_data(*runs, transcript_bytes=1 << 24):
    text = page_text([*map(Path, runs)], transcript_bytes)
    return json.loads(re.search("^const data = (.*);$", text, re.MULTILINE)[1])


def run_with_replies(folder, before, after, padding="", **options):
    """Policy a answers "What is N?" with N where its score is 1, and otherwise with "no"."""
    write_run(folder, {"val/a": after}, start={"val/a": before}, **options)
    (folder / "transcripts").mkdir()
    for step, scores in ((0, before), (2, after)):
        with (folder / f"transcripts/val-{step:06d}.jsonl").open("w") as file:
            for n, score in enumerate(scores):
                answer = str(n) if score else "no"
                turn = {"step": step, "episode": n, "problem": f"p{n}", "label": str(n)}
                turn |= {"question": f"What is {n}?", "prompt": "", "episode_notes": {}}
                turn |= {"policy": "a", "role": "solver", "teams": ["a"], "notes": {}, "spans": []}
                turn |= {"text": padding + answer, "answer": answer, "correct": bool(score)}
                print(json.dumps(turn), file=file)
    return folder


def run_with_voters(folder, answers, score):
    """One problem, whose label is 0. After training, these answers vote on it."""
    run_with_replies(
        folder, [0.0], [score], decodings={"a": DecodedAs(1.0, 1.0, len(answers), "vote")}
    )
    path = folder / "transcripts/val-000002.jsonl"
    turn = json.loads(path.read_text())
    votes = [turn | {"answer": x, "correct": x in ("0", "0.0", "-0")} for x in answers]
    path.write_text("\n".join(map(json.dumps, votes)))
    return folder
