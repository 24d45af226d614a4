import asyncio
import json
import re
from functools import partial
from statistics import fmean

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping
from trl import rewards as trl_rewards

from lightning_cohort import CohortError, CohortModule, Problem, RunReport, predict
from lightning_cohort.cli import main
from lightning_cohort.methods import GRPO, RENT, TTRL, Agon, CoRL, CoSIR
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.records import Turn
from lightning_cohort.rewards.functions import Inputs, Scored
from lightning_cohort.rewards.weighted import WeightedRewards
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import MathTask, TextTask
from tests import own, tiny

ROWS = [{"prompt": f"Say {n}.", "Max Words": n + 20, "tags": [n, "x"]} for n in range(4)]


def turns_of(batch):
    return [turn for episode in batch.episodes for turn in episode.turns]


def scored(functions, texts, row=None, weights=None):
    problem = Problem("Q", id="row 1", row=row or {"prompt": "Q"})
    turns = [Turn("a", text, token_ids=tuple(text.encode())) for text in texts]
    inputs = Inputs([Scored(turn, problem) for turn in turns], None, has_tools=False)
    WeightedRewards(functions, weights).score(inputs, None)
    return turns


def test_a_function_gets_trls_keywords_and_every_column(llama, tmp_path):
    calls = []

    def spy(**given):
        calls.append(given | {"step": given["trainer_state"].global_step})
        given["log_metric"]("mine", 3)
        given["log_extra"]("size", [*map(len, given["completions"])])
        return own.high_first(**given)

    data = {"train": ROWS, "shuffle": False}
    module, run = tiny.fit(tmp_path, {"a": llama}, method=GRPO(2, reward_funcs=spy), data=data)
    given, turns = calls[1], turns_of(run.batches[1])
    assert isinstance(module.task, TextTask)
    assert turns[0].prompt == "<s>user: Say 2.<end>assistant: "
    assert given["prompts"] == ["Say 2.", "Say 2.", "Say 3.", "Say 3."]
    assert given["completions"] == [turn.text for turn in turns]
    assert given["completion_ids"] == [list(turn.token_ids) for turn in turns]
    assert (given["Max Words"], given["tags"][-1]) == ([22, 22, 23, 23], [3, "x"])
    assert (given["step"], given["trainer_state"].max_steps) == (1, 2)
    assert [turn.reward for turn in turns] == [turn.token_ids[0] / 256 for turn in turns]
    assert run.metric("train/a/rewards/spy")[1] == pytest.approx(fmean(t.reward for t in turns))
    assert run.metric("train/mine") == [3, 3]
    assert turns[0].notes["size"] == len(turns[0].text)
    assert min(run.metric("train/a/grad_norm")) > 0


def test_none_does_not_apply_and_a_reply_with_no_reward_is_left_out():
    async def slow(completions):
        await asyncio.sleep(0)
        return [*torch.tensor([1.0, 2.0]), None]

    turns = scored([lambda **_: [10, None, None], slow], "abc", weights=[0.5, 2])
    assert [turn.reward for turn in turns] == [7, 4, None]
    assert turns[0].rewards == {"lambda": 10, "slow": 1}


def test_async_functions_run_together_also_within_a_running_loop():
    met = asyncio.Barrier(2)

    async def waits(completions, **_):
        await asyncio.wait_for(met.wait(), 30)
        return [len(completion[0]["content"]) for completion in completions]

    async def notebook():
        return scored([waits, waits], ["ab"])

    assert asyncio.run(notebook())[0].rewards == {"waits": 2, "waits_2": 2}


@pytest.mark.parametrize("prompt", ["Q", [{"role": "user", "content": "Q"}]])
def test_trls_own_functions_run_unchanged(prompt):
    texts = ["<think>so</think> \\boxed{\\frac{1}{2}}", "it is is is is \\boxed{3}"]
    functions = [
        trl_rewards.accuracy_reward,
        trl_rewards.reasoning_accuracy_reward,
        trl_rewards.think_format_reward,
        trl_rewards.get_cosine_scaled_reward(40),
        trl_rewards.get_repetition_penalty_reward(2),
        trl_rewards.get_soft_overlong_punishment(40, 20),
    ]
    turns = scored(functions, texts, {"prompt": prompt, "solution": "$0.5$"})
    given = {
        "completions": [[{"role": "assistant", "content": text}] for text in texts],
        "completion_ids": [list(text.encode()) for text in texts],
        "solution": ["$0.5$"] * 2,
    }
    for function in functions:
        assert [turn.rewards[function.__name__] for turn in turns] == function(**given)
    assert [turn.rewards["accuracy_reward"] for turn in turns] == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda n: [float("nan")] * n, "returned nan for a reply to data.train, row"),
        (lambda n: [10**5000] * n, r"returned 1.00e\+5000 for a reply"),
        (lambda n: [1e308] * n, r"returned 1e\+308 for a reply"),
        (lambda n: ["1"] * n, "returned '1' for a reply"),
        (lambda n: [1.0], "returned 1 rewards for 8 completions"),
        (lambda n: 1.0, "returned 1.0. Return a list"),
        (lambda n: 1 / 0, r"raised ZeroDivisionError: .*test_functions.py, line \d+"),
    ],
)
def test_a_faulty_function_is_named_and_the_last_step_saved(llama, tmp_path, returned, message):
    def faulty(completions, trainer_state, **given):
        return returned(len(completions)) if trainer_state.global_step else own.high_first(**given)

    with pytest.raises(CohortError, match=f"The reward function 'faulty' {message}"):
        tiny.fit(tmp_path, {"a": llama}, method=GRPO(4, reward_funcs=[faulty]))
    assert tiny.checkpoint(tmp_path)["global_step"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_funcs": "tests.own.hihg"}, "cannot import 'tests.own.hihg'"),
        ({"reward_funcs": "tests.own.high_frist"}, "Did you mean 'high_first'"),
        ({"reward_funcs": "tests.own.CALL"}, "which is no function"),
        ({"reward_funcs": torch.nn.Linear(1, 1)}, "a class or a model"),
        ({"reward_funcs": own.high_first, "reward_weights": [1, 2]}, "each of the 1 reward_funcs"),
        ({"reward_funcs": own.high_first, "reward_weights": ["one"]}, "a number"),
        ({"reward_funcs": own.high_first, "reward_weights": [float("nan")]}, "needs a number"),
        ({"reward_funcs": {"class_path": "io.open", "init_args": {"file": "no/"}}}, "FileNotFound"),
        ({"reward_funcs": lambda tag, **_: []}, "needs the column 'tag'.*Did you mean 'tags'"),
    ],
)
def test_bad_settings_are_refused_before_any_weights_load(llama, tmp_path, options, message):
    with pytest.raises(CohortError, match=message):
        tiny.fit(tmp_path / "run", {"a": llama}, method=GRPO(**options), data={"train": ROWS})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "method",
    [CoRL, TTRL, RENT, partial(Agon, challenge_prompt="{summary}|{problem}")],
    ids=["CoRL", "TTRL", "RENT", "Agon"],
)
def test_functions_add_to_a_methods_reward(pair, tmp_path, method):
    def rewards(name, **options):
        given = {"method": method(4, **options), "task": tiny.FirstByte(), "steps": 1}
        return turns_of(tiny.fit(tmp_path / name, pair, **given)[1].batches[0])

    plain, added = rewards("plain"), rewards("add", reward_funcs=own.high_first, reward_weights=[2])
    assert [t.reward for t in added] == pytest.approx(
        [t.reward + t.token_ids[0] / 128 for t in plain]
    )


def test_functions_train_cosirs_groups_that_its_own_rewards_do_not(roomy, tmp_path):
    method = CoSIR(2, demonstrations=0, reward_funcs=own.high_first)
    _, run = tiny.fit(tmp_path, {"a": roomy}, method=method, data={"train": tiny.GAMES}, steps=1)
    assert all(turn.spans and turn.rewards for turn in turns_of(run.batches[0]))
    assert run.metric("train/a/signal")[0] > 0.9


def labeled_rows(shift):
    def label(n):
        return str(100 + (n + shift) % 6)

    return [
        {"problem": f"Why {n}?", "level": n, "answer": label(n), "gt_value": label(n)}
        | {"Solution": f"So {label(n)}", "working": f"We get {label(n)}.", "extra_info": [label(n)]}
        for n in range(6)
    ]


def test_scrambling_the_withheld_columns_changes_nothing(pair, tmp_path, capsys):
    seen = set()

    def greedy(completion_ids, **given):
        columns = {k: v for k, v in given.items() if isinstance(v, list)}
        seen.update(columns)
        salt = sum(json.dumps(columns).encode())
        return [(salt + sum(ids)) % 7 for ids in completion_ids]

    for shift in (0, 1):
        data = {"train": labeled_rows(shift), "val": labeled_rows(shift + 2)}
        method = CoRL(4, reward_funcs=greedy)
        tiny.fit(tmp_path / str(shift), pair, method=method, task=tiny.FirstByte(), data=data)
    tiny.assert_identical(*(tiny.checkpoint(tmp_path / n)["state_dict"] for n in "01"))
    assert seen == {"prompts", "completions", "problem", "level"}
    assert "columns problem, level, and not answer, gt_value, Solution" in capsys.readouterr().err


@pytest.mark.parametrize("answer", ["answer", None])
@pytest.mark.parametrize(
    "function", [trl_rewards.accuracy_reward, lambda completions, solution=None: []]
)
def test_a_label_free_method_refuses_a_function_that_reads_a_label(
    pair, tmp_path, function, answer
):
    (tmp_path / "math.csv").write_text("problem,solution,answer\nWhy?,So 1,1\nHow?,So 2,2\n")
    data = {"train": {"path": tmp_path / "math.csv", "columns": {"answer": answer}}}
    with pytest.raises(CohortError, match="reads the column 'solution', which could hold a label"):
        tiny.fit(tmp_path / "run", pair, method=CoRL(reward_funcs=function), data=data)


def by_step(*values):
    def peak(completions, trainer_state, **_):
        return [values[trainer_state.global_step]] * len(completions)

    return peak


@pytest.mark.parametrize(
    ("metric", "weight", "step"), [(None, 1, 1), ("peak", 1, 1), ("peak", -1, 2)]
)
def test_a_function_picks_the_best_adapter(llama, tmp_path, metric, weight, step):
    method = GRPO(
        2, reward_funcs=[by_step(2, 9, -5, 3), own.high_first], reward_weights=[weight, 1]
    )
    options = {"trainer": {"val_check_interval": 1}, "data": {"train": ROWS, "val": ROWS[:2]}}
    validation = {"metric_for_best_model": metric}
    tiny.fit(tmp_path, {"a": llama}, method=method, validation=validation, steps=3, **options)
    assert json.loads((tmp_path / "best/a/score.json").read_text())["step"] == step
    row = read_metrics(tmp_path / "metrics.csv")[1]
    assert row["val/a/reward"] == pytest.approx(9 * weight + row["val/a/rewards/high_first"])
    assert row["val/a/rewards/high_first_low"] < row["val/a/rewards/high_first"]
    assert "rewards/peak" in RunReport(tmp_path).summary()
    with pytest.raises(CohortError, match=r"is 'peek'. Did you mean 'peak'"):
        CohortModule({"a": llama}, method, validation={"metric_for_best_model": "peek"})


def test_early_stopping_watches_a_function(llama, tmp_path, capsys):
    stop = EarlyStopping("val/a/rewards/peak", mode="max", patience=2)
    method = GRPO(2, reward_funcs=by_step(0, 1, 5, 4, 3, 9, 9))
    options = {"val_check_interval": 1, "callbacks": [stop]}
    data = {"train": ROWS, "val": ROWS[:1]}
    tiny.fit(tmp_path, {"a": llama}, method=method, steps=6, trainer=options, data=data)
    assert tiny.checkpoint(tmp_path)["global_step"] == 4
    assert json.loads((tmp_path / "best/a/score.json").read_text())["step"] == 2
    assert (tmp_path / "adapters/a/adapter_config.json").exists()
    assert "EarlyStopping ended the run after step 4" in capsys.readouterr().err
    options = {"callbacks": [EarlyStopping("val/a/rewards/peak/mean")]}
    with pytest.raises(CohortError, match="Did you mean 'val/a/rewards/peak"):
        tiny.fit(tmp_path / "typo", {"a": llama}, method=method, trainer=options, data=data)


def test_a_function_that_never_varies_is_named(llama, tmp_path, capsys):
    def absent(completions):
        return [None] * len(completions)

    method = GRPO(2, reward_funcs=[own.high_first, absent, by_step(0, 0)])
    tiny.fit(tmp_path, {"a": llama}, method=method, data={"train": ROWS})
    found = re.findall(r"function '(\w+)' has only given (\S+)", capsys.readouterr().err)
    assert found == [("absent", "None"), ("peak", "0.0")]


def test_a_recipe_names_functions_and_a_run_from_python_stores_them(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    penalty = {"class_path": "trl.rewards.get_repetition_penalty_reward", "init_args": {}}
    functions = {"group_size": 2, "reward_funcs": ["tests.own.high_first", penalty]}
    recipe = {
        "trainer": {"max_steps": 1, "default_root_dir": "cli", "accelerator": "cpu"},
        "model": {"policies": {"a": llama}, "rollout": {"max_new_tokens": 4}}
        | {"method": {"class_path": "GRPO", "init_args": functions}},
        "data": {"train": ROWS, "val": ROWS[:1], "batch_size": 2},
    }
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    main(["fit", "-c", "r.yaml"])
    main(["fit", "-c", "r.yaml", "--model.task=MathTask", "--trainer.default_root_dir=math"])
    assert (
        "val/a/rewards/repetition_penalty_reward" in read_metrics(tmp_path / "cli/metrics.csv")[1]
    )
    for folder, task in (("cli", TextTask), ("math", MathTask)):
        stored = yaml.safe_load((tmp_path / folder / "config.yaml").read_text())
        assert stored["model"]["task"]["class_path"].endswith(task.__name__)
    main(["export", "cli", "--best", "--output=best"])
    tiny.fit("py", {"a": llama}, method=GRPO(2, reward_funcs=own.high_first), data={"train": ROWS})
    assert len(predict("py", ["Hello?"])) == 1
    with pytest.raises(CohortError, match=r"reward_funcs was {'high_first': 1.0}"):
        tiny.fit("py", {"a": llama}, method=GRPO(2, reward_funcs=by_step()), ckpt_path="last")


def test_a_held_out_reward_does_not_rise_by_leaving_replies_out(llama, tmp_path):
    def picky(completions, trainer_state, **_):
        return [1] + [None if trainer_state.global_step else 0] * (len(completions) - 1)

    options = {"data": {"train": ROWS, "val": ROWS[:1] * 4}}
    tiny.fit(tmp_path, {"a": llama}, method=GRPO(2, reward_funcs=picky), steps=1, **options)
    before, after = (read_metrics(tmp_path / "metrics.csv")[step] for step in (0, 1))
    assert before["val/a/reward"] == after["val/a/reward"] == 0.25
    assert (after["val/a/rewards/picky"], after["val/a/rewards/picky_applied"]) == (1, 0.25)
    assert json.loads((tmp_path / "best/a/score.json").read_text())["step"] == 0


def test_a_type_hint_asks_for_messages_so_an_empty_reply_is_no_fault():
    turns = scored([trl_rewards.think_format_reward], ["", "<think>a</think>b"])
    assert [turn.reward for turn in turns] == [0, 1]


def test_equal_names_are_numbered():
    def step(**_): ...
    def step_3(**_): ...

    assert [*WeightedRewards([step, step_3, step, step]).weights] == [
        *("step", "step_3", "step_2", "step_4")
    ]


def test_a_functions_arguments_bind_a_resume_and_its_key_is_not_stored(llama, tmp_path):
    def fit(**given):
        entry = {"class_path": "tests.own.scaled", "init_args": given}
        options = {"method": GRPO(2, reward_funcs=[entry]), "data": {"train": ROWS}}
        tiny.fit(tmp_path, {"a": llama}, ckpt_path="last", **options)

    fit(scale=1, api_key="sk-made-up")
    assert not any(b"sk-made-up" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    fit(scale=1, api_key="sk-another")
    with pytest.raises(CohortError, match=r"reward_funcs\.init_args"):
        fit(scale=2)


def test_a_subclass_keeps_its_own_attributes(llama, tmp_path):
    class Mine(tiny.HighFirst):
        def bind(self, policies, task):
            self.policies, self._rewards, self._all_rewards = policies, [], []

    task = tiny.FirstByte()
    task._scores = {}
    _, run = tiny.fit(tmp_path, {"a": llama}, method=Mine(2), task=task, steps=1)
    assert run.metric("train/a/grad_norm")[0] > 0


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({}, "TextTask"),
        ({"task": "MathTask"}, "MathTask"),
        ({"task": {"class_path": "ChoiceTask"}}, "ChoiceTask"),
    ],
)
def test_a_task_that_any_layer_names_is_kept(llama, tmp_path, section, expected):
    method = {"class_path": "GRPO", "init_args": {"reward_funcs": ["tests.own.high_first"]}}
    recipe = {"model": {"policies": {"a": llama}, "method": method}, "data": {"train": ROWS}}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(section | {"micro_batch_tokens": 99}))
    args = [f"--config={tmp_path / 'r.yaml'}", f"--model={tmp_path / 'm.yaml'}"]
    assert type(Recipe(args).module().task).__name__ == expected
