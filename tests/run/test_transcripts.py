import json

import pytest

from lightning_cohort import CohortError
from lightning_cohort.run.transcripts import read_turns

TURN = {
    **{"step": 1, "episode": 0, "problem": "p", "question": "Why?", "label": None},
    **{"episode_notes": {}, "policy": "a", "prompt": "", "answer": None, "spans": []},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_turns_are_read_as_json_reads_them(tmp_path, encoding):
    values = [float("nan"), float("-inf"), 0.1 + 0.2, 5e-324, -0.0, 10**400, "é😀\0\u2028\n"]
    line = json.dumps(TURN | {"notes": values}, ensure_ascii=False)
    (path := tmp_path / "train-000001.jsonl").write_text(f"{line}\n{line}\n", encoding=encoding)
    assert repr(list(read_turns(path))) == repr([json.loads(line)] * 2)


@pytest.mark.parametrize("line", [b'{"step": 1, "epi', b'{"step": 1}', b"[]", b"\xff", b"\n"])
def test_a_damaged_line_is_named(tmp_path, line):
    (path := tmp_path / "train-000001.jsonl").write_bytes(json.dumps(TURN).encode() + b"\n" + line)
    with pytest.raises(CohortError, match="line 2 is damaged"):
        list(read_turns(path))
