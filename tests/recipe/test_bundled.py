"""Every bundled recipe runs, with tiny models and a few rows in place of its own."""

import re
from pathlib import Path

import datasets
import pytest
import yaml

from lightning_cohort import cli
from lightning_cohort.recipe import layering
from lightning_cohort.run.metrics_file import read_metrics
from tests import tiny, tiny_vision

ROOT = Path(__file__).parents[2]
BENCHMARKS = [name for name in layering.bundled_recipes() if name.startswith("bench-")]
RUNS_CODE = "code|comas|bench-(cosir|corl)$"
TURN_LIMITS = {"EinsteinTask": "max_turns", "MathChatTask": "rounds", "CollaborationTask": "rounds"}
WORKFLOWS = ("bench-tom", "bench-talkhier")
PICTURE = {"bytes": tiny_vision.picture(0), "path": None}
SEEN = {
    "question": "Which?",
    "query": "Hint. Which?",
    "image": "gone.jpg",
    "decoded_image": PICTURE,
}
# Rows of our own, under the columns that each data set has
ROWS = {
    "comas/train": [
        {"prompt": "1 + 1?", "answer": "2", "task": "math"},
        {"prompt": "Give 2.", "answer": "assert f() == 2", "task": "coding"},
    ],
    "comas/HumanEval": [
        {"query": "Write it.\n\ndef f():\n  ''\n\nUse a block."}
        | {"gt": {"entry_point": "f", "test": "def check(g): assert g()"}}
    ],
    "comas/MBPP": [{"query": "Give 2.", "gt": ["assert f() == 2", "assert f()"]}],
    "comas/(MMLU|GPQA)": [{"query": "Which?\n(A) x\n(B) y", "gt": "B"}],
    "comas": [{"query": "1 + 1?", "gt": "+2"}],
    "livecodebench": [
        {"question_content": "Echo.", "public_test_cases": '[{"input": "1", "output": "1"}]'}
    ],
    "mmlu": [{"question": "Which?", "choices": ["x", "y"], "answer": 1}],
    "MathVision": [SEEN | {"options": ["x", "y"], "answer": "B"}],
    "MathVerse": [{"question": "", "query_cot": "Which?", "image": PICTURE, "answer": "B"}],
    "We-Math": [
        {"question": "Which?", "option": "A. 1;B. 2", "image_path": PICTURE, "answer": "B"}
    ],
    "gsm8k": [{"question": "1 + 1?", "answer": "So\n#### 2"}],
    "MATH-|amc": [{"problem": "1 + 1?", "answer": "2", "level": 5, "unique_id": "algebra/1"}],
    "DeepMath": [{"question": "1 + 1?", "final_answer": "2", "difficulty": n} for n in (5, 8)],
    "gpqa": [
        {"Question": "Which?", "Correct Answer": "x"}
        | {f"Incorrect Answer {n}": str(n) for n in (1, 2, 3)}
    ],
    "humaneval": [
        {"prompt": "def f():\n  ''", "entry_point": "f", "test": "def check(g): assert g()"}
    ],
    "mbpp": [{"text": "Give 2.", "test_list": ["assert f() == 2"]}],
    "geometry3k|MMR1": [{"problem": "<image>Find x.", "answer": "2", "images": [PICTURE]}],
    "MathVista": [
        SEEN | {"choices": ["x", "y"], "answer": "y", "question_type": "multi_choice"},
        SEEN | {"choices": None, "answer": "1.2", "question_type": "free_form"},
    ],
    "dolly": [{"instruction": "Name a fruit.", "category": "brainstorming"}],
    "hiddenbench": [
        {"description": "Where?", "shared_information": ["s"], "hidden_information": ["h", "i"]}
        | {"possible_answers": ["Up", "Down"], "correct_answer": "Up"}
    ],
    "benchform": [
        {"parsed_inputs": f"{n}?", "multiple_choice_targets": ["x", "y"]}
        | {"multiple_choice_scores": [0, 1]}
        for n in range(6)
    ],
    "hotpot": [
        {
            "question": "Who?",
            "answer": "x",
            "type": "bridge",
            "context": {"title": ["a", "b"], "sentences": [["c"], ["d"]]},
        }
        | {"supporting_facts": {"title": ["a", "b"], "sent_id": [0, 0]}}
    ],
    "problems|heldout": [{"question": "1 + 1?", "answer": "2"}],
}


def stand_in(source, folder):
    source = {"path": source} if isinstance(source, str) else source
    if source.get("generator") == "split_qa":
        return source | {"source": stand_in(source["source"], folder), "bridge": 1, "comparison": 0}
    if "generator" in source:
        return source | {"size": 2}
    name = next(pattern for pattern in ROWS if re.search(pattern, source["path"]))
    datasets.Dataset.from_list(ROWS[name]).to_parquet(
        path := folder / f"{list(ROWS).index(name)}.parquet"
    )
    kept = {key: value for key, value in source.items() if key in ("columns", "filter")}
    return kept | {"path": str(path), "limit": 6 if name == "benchform" else 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.bubblewrap] if re.search(RUNS_CODE, name) else [])
        for name in (*layering.bundled_recipes(), "README.md")
        if name not in WORKFLOWS
    ],
)
def test_it_runs(roomy, tmp_path, name):
    if name == "README.md":
        name = str(tmp_path / "readme.yaml")
        Path(name).write_text(
            re.search(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
        )
    given = layering.layer(["corl-16gb", name] if name in BENCHMARKS else [name], {})
    model = tiny_vision.save_model(tmp_path / "seeing", "idefics3") if "vision" in name else roomy
    named = given["model"]["policies"] | given["model"].get("assistants", {})
    for policy in filter(None, named.values()):
        policy.update(model=model, chat_template_kwargs={}, processor_kwargs={})
        if "adapter" in policy:
            policy["adapter"] = str(tiny.save_adapter(tmp_path / "start", roomy))
    given["trainer"] |= {"max_steps": 1, "default_root_dir": str(tmp_path / "run")}
    given["trainer"] |= {"accelerator": "cpu", "strategy": "auto", "precision": "32-true"}
    given["model"]["rollout"] |= {"max_new_tokens": 2, "engine": "transformers"}
    if name == "cosir-paper":
        given["model"]["method"]["init_args"] |= {"group_size": 2, "answer_group_size": 2}
        given["model"]["rollout"]["imitation_prompts"] = 2
    data = given["data"] = given["data"] | {"batch_size": 1}
    for key in data.keys() & {"train", "val", "imitation"}:
        data[key] = stand_in(data[key], tmp_path)
    for benchmark in data.get("benchmarks", {}).values():
        benchmark.update(
            source=stand_in(benchmark["source"], tmp_path), max_new_tokens=2, samples=1
        )
        options = benchmark["task"].get("init_args", {}) if name == "bench-cosir" else {}
        for key in options.keys() & {"messages", "answers"}:
            options[key] = options[key] | {"max_new_tokens": 2}
        if options and (limit := TURN_LIMITS.get(benchmark["task"]["class_path"])):
            options[limit] = 1
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(given))
    cli.main(
        ["validate" if name in BENCHMARKS else "fit", "--config", str(tmp_path / "small.yaml")]
    )
    if name in BENCHMARKS:
        scores = read_metrics(next(tmp_path.glob("run/validations/*/metrics.csv")))[0]
        assert {f"bench/{key}/qwen/accuracy" for key in data["benchmarks"]} < scores.keys()
    else:
        policies = {name for name, policy in given["model"]["policies"].items() if policy}
        assert {p.name for p in tmp_path.glob("run/best/*")} == policies


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmarks_recipe_leaves_training_as_it_is(name):
    recipe = layering.layer([name], {})
    assert {*recipe.get("model", ())} <= {"validation"} and {*recipe["data"]} == {"benchmarks"}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflows_recipe_changes_nothing_else(name):
    expected = layering.layer(["bench-cosir"], {})
    for benchmark in expected["data"]["benchmarks"].values():
        benchmark["task"]["init_args"]["workflow"] = name.removeprefix("bench-")
    assert layering.layer([name], {}) == expected


def test_one_is_copied_out_and_never_over_another(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cli.main(["recipes"])
    assert all(line.endswith(".") for line in capsys.readouterr().out.splitlines())
    cli.main(["recipes", "corl-3b"])
    assert layering.layer(["corl-3b.yaml"], {}) == layering.layer(["corl-3b"], {})
    with pytest.raises(SystemExit):
        cli.main(["recipes", "corl-3b"])


@pytest.mark.parametrize(
    "row", re.findall(r"\| `(--model.*)` \|", (ROOT / "docs/agon.md").read_text())
)
def test_agons_controls_run_as_written(roomy, tmp_path, row):
    small = [f"--model.policies.{name}.model={roomy}" for name in "ab"]
    small += ["--trainer.max_steps=1", f"--trainer.default_root_dir={tmp_path}", "--data.val=null"]
    cli.main(["fit", "--config=agon-cpu", "--model.rollout.max_new_tokens=2", *small, *row.split()])
    assert len((tmp_path / "transcripts/train-000001.jsonl").read_bytes().splitlines()) == 4 * 16
