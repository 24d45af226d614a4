import json
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest
import yaml

from lightning_cohort import CohortError
from lightning_cohort.cli import main
from lightning_cohort.policies import base_model as base
from lightning_cohort.recipe.layering import layer, resolve
from lightning_cohort.run.metrics_file import read_metrics
from tests import tiny

PROMPT = "Solve ${x}$ or \\${y}, in \\boxed{}."


@pytest.fixture
def recipe(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [json.dumps({"question": p.question, "answer": p.answer}) for p in tiny.problems()]
    (tmp_path / "labeled.jsonl").write_text("\n".join(rows))
    (tmp_path / "bare.csv").write_text("question\nOne?\nTwo?\n")
    (tmp_path / "recipe.yaml").write_text(f"""
trainer: {{max_steps: 2, default_root_dir: run, accelerator: cpu}}
model:
  policies:
    b: {{model: {llama}, system_prompt: '{PROMPT}'}}
    a: {{model: '${{model.policies.b.model}}', lora: {{rank: 2}}}}
  method: {{class_path: CoRL, init_args: {{group_size: 4}}}}
  task: {{class_path: MathTask, init_args: {{instruction: ''}}}}
  rollout: {{max_new_tokens: 6}}
  optimizer: {{lr: 1e-2}}
data: {{train: bare.csv, val: labeled.jsonl, batch_size: 2}}
""")
    return ["--config", "recipe.yaml"]


@pytest.mark.slow
def test_a_real_process_trains_with_the_users_own_task_and_a_quiet_console(recipe, tmp_path):
    (tmp_path / "mine.py").write_text("""
from lightning_cohort.tasks import Task

class Odd(Task):
    def extract(self, text, problem):
        return str(ord(text[0]) % 2)
    extract_unfinished = extract
""")
    command = [sys.executable, "-m", "lightning_cohort", "fit", *recipe, "--model.task=mine.Odd"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    ours = (
        "Preparing to train",
        "Run folder",
        "Loading",
        "Sampling with",
        "step ",
        "validation at",
    )
    ours += (
        "warning: step",
        "The first prompt of data.train:",
        "  | ",
        "This problem has no label.",
    )
    assert [line for line in done.stderr.splitlines() if not line.startswith(ours)] == []
    assert "Scores on data.val, 6 problems" in done.stdout
    assert read_metrics(tmp_path / "run/metrics.csv")[1]["train/a/answered"] > 0.5


def test_the_saved_recipe_repeats_the_run(recipe, tmp_path):
    main(["fit", *recipe, "--model.method=RENT", "--seed_everything=3"])
    main(["fit", "--config", "run/config.yaml", "--trainer.default_root_dir=again"])
    tiny.assert_identical(*(tiny.checkpoint(name)["state_dict"] for name in ("run", "again")))
    saved = yaml.safe_load((tmp_path / "again/config.yaml").read_text())["model"]
    assert list(saved["policies"]) == ["b", "a"]
    assert saved["policies"]["b"]["system_prompt"] == PROMPT
    assert saved["loss"]["clip_low"] == 0.2


def test_recipes_layer_key_by_key(recipe, tmp_path, llama):
    layer = {"policies": {"a": {"lr": 0.5}, "b": {"system_prompt": None}, "c": {"model": llama}}}
    (tmp_path / "more.yaml").write_text(yaml.safe_dump({"model": layer}))
    (tmp_path / "less.yaml").write_text("model: {policies: {c: null}, method: {class_path: TTRL}}")
    main(
        ["fit", *recipe, "-c", "more.yaml", "--config=less.yaml", "--model.policies.a.lora.alpha=7"]
    )
    saved = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["model"]
    a = saved["policies"]["a"]
    assert (list(saved["policies"]), a["lr"], a["lora"]["rank"], a["lora"]["alpha"]) == (
        ["b", "a"],
        0.5,
        2,
        7,
    )
    assert saved["method"]["init_args"]["group_size"] == 4


def test_overrides_reach_into_policies_and_sources(recipe, tmp_path):
    changes = {
        "data.val.limit": "2",
        "model.method": "TTRL",
        "model.policies.a": "null",
        "model.policies.b.system_prompt": "Rule: be brief",
        "model.policies.b.chat_template_kwargs.think": "true",
        "model.policies.b.lr": "1e-3",
    }
    main(["fit", *recipe, *(part for key, text in changes.items() for part in (f"--{key}", text))])
    saved = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    [policy] = saved["model"]["policies"].values()
    assert saved["data"]["val"] == {"path": "labeled.jsonl", "limit": 2}
    assert (policy["system_prompt"], policy["lr"]) == ("Rule: be brief", 0.001)
    assert policy["chat_template_kwargs"] == {"think": True}
    assert "barebones" not in saved["trainer"]


def test_empty_values_and_dates_are_text(recipe, capsys):
    changes = ["--model.task.instruction", "", "--model.policies.b.system_prompt", ""]
    for folder in ("2026-12-26", "2026-31-12"):
        with pytest.raises(SystemExit, match="0"):
            main(["fit", *recipe, *changes, "--trainer.default_root_dir", folder, "--print_config"])
        printed = yaml.safe_load(capsys.readouterr().out)
        assert str(printed["trainer"]["default_root_dir"]) == folder
        assert printed["model"]["policies"]["b"]["system_prompt"] == ""


@pytest.mark.slow
def test_validate_scores_the_start_or_a_checkpoint_as_fit_did(recipe, tmp_path):
    main(["fit", *recipe, "--model.method=RENT"])
    for step, more in ((0, []), (2, ["--ckpt_path=last"])):
        main(["validate", *recipe, "--model.method=RENT", *more])
        [ours] = tmp_path.glob(f"run/validations/*/transcripts/val-00000{step}.jsonl")
        assert ours.read_text() == (tmp_path / "run/transcripts" / ours.name).read_text()


def test_a_resume_keeps_the_earlier_recipe(recipe, tmp_path):
    main(["fit", *recipe])
    main(
        [
            "fit",
            *recipe,
            "--ckpt_path=last",
            "--trainer.max_steps=3",
            "--model.allow_changes=[max_steps]",
        ]
    )
    names = ("config-until-step-2.yaml", "config.yaml")
    saved = [yaml.safe_load((tmp_path / "run" / name).read_text()) for name in names]
    assert [config["trainer"]["max_steps"] for config in saved] == [2, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            "model: {rollout: {temperatur: 1}}",
            "model.rollout.temperatur. Did you mean 'temperature'?",
        ),
        (
            "model: {policies: {a: {lora: {rnak: 1}}}}",
            "model.policies.a.lora.rnak. Did you mean 'rank'?",
        ),
        ("model: {method: {init_args: {group_sise: 2}}}", "Did you mean 'group_size'?"),
        ("modle: {}", "Did you mean 'model'?"),
        ("--trainer.max_step=3", "Did you mean 'max_steps'?"),
        ("--model.optimizer.lr=fast", "model.optimizer.lr is 'fast', but must be a number"),
        ("--modle.method=TTRL", "Did you mean 'model'?"),
        ("--model.method=null", "model.method is missing."),
        ("--model.task=TeamTask", "cannot find TeamTask"),
        ("--model.loss=5", "model.loss is 5, but must be a mapping of settings."),
        (
            "--model.task={class_path: RatingTableTask, init_args: {messages: 5}}",
            "model.task.messages is 5, but must be a mapping of settings.",
        ),
        ("--model.loss.normalization=tok", "must be 'token', 'sequence' or 'constant'"),
        ("--model.rollout.temperature=0", "must be above 0"),
        ("--model.method=CoRl", "cannot find CoRl. Use one of GRPO"),
        ("--model.task=nowhere.Task", "nowhere"),
        ("--model.policies.a.model=./absent", "model.policies.a: the model folder './absent'"),
        ("--model.policies.a.model=no such/model", "cannot find the model 'no such/model'"),
        ("--model.policies.a.adapter=./absent", "model.policies.a: an existing adapter has"),
        ("--model.policies.b.adapter=./absent", "model.policies.b: cannot read the adapter"),
        ("model: {policies: {a: null}}", "CoRL needs at least 2 policies"),
        ("model: {policies: {a: {frozen: true}, b: {frozen: true}}}", "nothing to train"),
        ("--model.method=GRPO", "GRPO needs labels"),
        ("--model.rollout.max_new_tokens=250", "bare.csv, line 2 has"),
        ("--data.train=absent.jsonl", "absent.jsonl does not exist"),
        ("data: {train: {path: bare.csv, columns: {question: text}}}", "no column 'text'"),
        ("data: {train: {generator: arithmetic, split: dev}}", "data.train.split is 'dev'"),
        ("--model.task=lightning_cohort.tasks.Task", "extract"),
        ("--trainer.accelerator=cudaa", "Did you mean 'cuda'?"),
        ("--trainer.strategy=ddp_spawn", "Use auto, ddp or fsdp"),
        ("trainer: {strategy: fsdp, precision: 16-mixed}", "fsdp cannot run with precision"),
        (
            "{trainer: {strategy: fsdp}, model: {policies: {a: {quantization: nf4}}}}",
            "quantized base of a",
        ),
        ("--model.rollout.vllm.servers.c=http://127.0.0.1:1", "names 'c', no policy"),
        ("--model.rollout.vllm.timout=3", "Did you mean 'timeout'"),
        ("extends: change.yaml", "extends itself"),
        ("--model.torch_compile=1", "model.torch_compile must be true or false"),
        ("--data.train=3", "data.train must be a path"),
        ("--data.train=null", "data.train is missing"),
        ("--trainer.max_steps=-1", "One pass over data.train is 1 steps"),
        ("--trainer.accumulate_grad_batches=2", "data.batch_size"),
        ("--trainer.precision=bf16-true", "bf16-true is not supported"),
        ("--ckpt_path=absent.ckpt", "no checkpoint at absent.ckpt"),
        ("--ckpt_path=bare.csv", "bare.csv is damaged"),
        ("--config=quickstar", "Did you mean 'quickstart'?"),
        ("data: {train: '${data.tran}'}", "data.tran"),
        ("model: {policies: {a: {lr: 1}, a: {lr: 2}}}", "line 1 is not valid YAML: the key 'a'"),
        ('model: {policies: {a: {answer_prefix: "\\boxed{"}}}', "single quotes"),
    ],
)
def test_a_mistake_gets_a_short_error_before_any_weights_load(
    recipe, tmp_path, monkeypatch, capsys, change, message
):
    monkeypatch.setattr(base, "load_model", lambda *_: pytest.fail("weights were loaded"))
    if not change.startswith("--"):
        (tmp_path / "change.yaml").write_text(change)
        change = "--config=change.yaml"
    with pytest.raises(SystemExit) as exit_:
        main(["fit", *recipe, change])
    printed = capsys.readouterr().err
    assert exit_.value.code == 1
    assert message in printed
    assert len(re.sub("^Preparing to train .*\n", "", printed)) < 500
    assert not list(tmp_path.glob("run/[!.]*"))


@pytest.mark.skipif(find_spec("comet_ml") is not None, reason="The package must be missing.")
def test_a_logger_whose_package_is_missing_gets_one_line(recipe, capsys):
    with pytest.raises(SystemExit):
        main(["fit", *recipe, "--trainer.logger=CometLogger"])
    _, line = capsys.readouterr().err.splitlines()
    assert "not installed" in line and "pip install" in line


def test_unreadable_labels_are_reported_with_their_rows(recipe, tmp_path, capsys):
    (tmp_path / "odd.csv").write_text("question,answer\nOne?,1\nTwo?,??\n")
    main(["validate", *recipe, "--data.val=odd.csv"])
    assert "cannot read 1 of the 2 labels checked in data.val" in (
        printed := capsys.readouterr().err
    )
    assert "odd.csv, line 3: '??'" in printed


@pytest.mark.parametrize("command", [[], ["fit"], ["probe"]])
def test_help_is_short_and_imports_nothing_heavy(command):
    python = [sys.executable, "-X", "importtime", "-m", "lightning_cohort"]
    done = subprocess.run([*python, *command, "--help"], capture_output=True, text=True, check=True)
    assert 8 < len(done.stdout.splitlines()) < 30
    assert "torch" not in done.stderr


def test_a_policy_on_one_line_a_home_folder_and_cleared_arguments(
    recipe, tmp_path, llama, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    layer = {"policies": {"c": llama}, "method": {"class_path": "RENT", "init_args": None}}
    (tmp_path / "more.yaml").write_text(yaml.safe_dump({"model": layer}))
    paths = ["--data.train=~/bare.csv", "--trainer.default_root_dir=~/there"]
    main(["fit", *recipe, "--config=~/more.yaml", *paths])
    saved = yaml.safe_load((tmp_path / "there/config.yaml").read_text())["model"]
    assert (saved["policies"]["c"]["model"], saved["method"]["init_args"]["group_size"]) == (
        llama,
        8,
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--model.method.init_args", "null", "--model.method", "RENT"],
        ["--model.method", "{class_path: RENT, init_args: null}"],
    ],
)
def test_a_flag_clears_arguments_too(recipe, tmp_path, flags):
    main(["fit", *recipe, *flags, "--model.task.init_args=null"])
    saved = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["model"]
    assert saved["method"]["class_path"].endswith("RENT")
    assert saved["method"]["init_args"]["group_size"] == 8
    assert "step by step" in saved["task"]["init_args"]["instruction"]


def test_a_chat_template_in_a_flag_stays_text():
    key = "model.policies.a.chat_template_kwargs.chat_template"
    [change], _ = resolve([(key, "Answer:")], [])
    assert change.value["model"]["policies"]["a"]["chat_template_kwargs"] == {
        "chat_template": "Answer:"
    }


def test_a_recipe_written_as_json_keeps_its_emoji(tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_text(json.dumps({"model": {"policies": {"a": {"system_prompt": "Hi 😀"}}}}))
    assert layer([str(path)], {})["model"]["policies"]["a"]["system_prompt"] == "Hi 😀"
    path.write_text(path.read_text().replace("\\ude00", ""))
    with pytest.raises(CohortError, match=r"line 1.*half of a character"):
        layer([str(path)], {})
