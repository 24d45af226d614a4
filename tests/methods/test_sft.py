"""SFT against TRL's trainer, its start-up checks, and its adapter as the next run's start."""

import json
from pathlib import Path
from statistics import fmean

import datasets
import pytest
import transformers
import yaml
from lightning import Callback
from trl import SFTConfig, SFTTrainer

from lightning_cohort import CohortDataModule, CohortError, CohortModule, CohortTrainer
from lightning_cohort.cli import main
from lightning_cohort.methods import SFT
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.tasks import MathTask, TextTask
from tests import tiny
from tests.data.test_columns import said
from tests.in_process import sweeps_in_process

PAIRS = [("What is 1 + 2?", "It is 3."), ("Spell cab.", "c, a, b: cab."), ("Why?", "So.")]
ROWS = [{"prompt": question, "completion": reply} for question, reply in PAIRS]
EARLIER = [said("system", "Be brief."), said("user", "Hi."), said("assistant", "Hello.")]
PROMPTS = [[said("user", question)] for question, _ in PAIRS]
REPLIES = [[said("assistant", reply)] for _, reply in PAIRS]


def fit(folder, policies, train=ROWS, val=None, **options):
    data = {"train": train, "val": val, "batch_size": len(train), "shuffle": False}
    options = {"method": SFT(), "task": TextTask(), "steps": 1} | options
    return tiny.fit(folder, policies, data=data, **options)


def trls_loss_and_gradient(model, adapter, rows, folder):
    peft = tiny.plain_peft(model, adapter)
    trainer = SFTTrainer(
        peft,
        SFTConfig(str(folder), use_cpu=True, bf16=False),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=transformers.AutoTokenizer.from_pretrained(model),
    )
    loss = trainer.compute_loss(peft, trainer.data_collator(list(trainer.train_dataset)))
    loss.backward()
    return loss.item(), tiny.plain_gradients(peft)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["text", "text with no template", "conversational", "messages"])
def test_the_loss_and_the_gradient_are_trls(llama, adapter, tmp_path, layout):
    earlier = [] if layout.startswith("text") else EARLIER
    theirs = [
        {"prompt": earlier + prompt, "completion": reply}
        for prompt, reply in zip(PROMPTS, REPLIES, strict=True)
    ]
    ours = {
        "conversational": theirs,
        "messages": [{"messages": row["prompt"] + row["completion"]} for row in theirs],
    }.get(layout, ROWS)
    if layout == "text with no template":
        llama = tiny.save_model(tmp_path / "base", template=None)
        theirs = [
            {
                "prompt": f"User: {row['prompt']}\n\nAssistant:",
                "completion": f" {row['completion']}",
            }
            for row in ROWS
        ]
    gradients = tiny.Gradients()
    _, run = fit(
        tmp_path / "ours",
        {"a": {"model": llama, "adapter": adapter}},
        ours,
        rollout={"temperature": 0.5, "top_p": 0.8},  # Neither may change the loss.
        micro_batch_tokens=64,
        trainer={"callbacks": [gradients]},
    )
    loss, gradient = trls_loss_and_gradient(llama, adapter, theirs, tmp_path / "trl")
    assert run.metric("train/a/loss") == [pytest.approx(loss, rel=1e-5)]
    tiny.assert_near(gradients.raw[0]["a"], gradient)


def test_it_trains_on_validations_prompts_and_logs_both_losses(llama, adapter, tmp_path, capsys):
    own = {"model": llama, "adapter": adapter, "chat_template_kwargs": {"think": True}}
    policies = {"a": own | {"answer_prefix": "So"}, "b": {"model": llama, "frozen": True}}
    rows = [{"prompt": q, "completion": f"<think>So {a}</think>{a}"} for q, a in PAIRS]
    options = {"task": TextTask(instruction="Be exact."), "rollout": {"max_new_tokens": 8}}
    _, run = fit(tmp_path, policies, rows, rows, **options)
    turns = [episode.by("a")[0] for episode in run.batches[0].episodes]
    lines = (tmp_path / "transcripts/val-000000.jsonl").read_text().splitlines()
    validated = [line["prompt"] for line in map(json.loads, lines) if line["policy"] == "a"]
    assert [turn.prompt for turn in turns] == validated
    assert validated[2] == "<s>user: Why?\n\nBe exact.<end>assistant: <think>So"
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    assert tokenizer.decode(turns[2].token_ids) == " So.</think>So.<end>"
    peft = tiny.plain_peft(llama, adapter)
    losses = [-tiny.plain_logprobs(peft, t.prompt_ids, t.token_ids).mean().item() for t in turns]
    metrics = read_metrics(tmp_path / "metrics.csv")
    assert metrics[0]["val/a/loss"] == pytest.approx(fmean(losses), rel=1e-5)
    assert metrics[1]["val/a/loss"] < metrics[0]["val/a/loss"]
    assert not [key for key in metrics[1] if key.startswith(("train/b/", "val/b/loss"))]
    shown = capsys.readouterr().err
    assert f"| a: loss {metrics[1]['train/a/loss']:.3f}\n" in shown
    assert f"| a: loss {metrics[0]['val/a/loss']:.3f}, " in shown
    assert "Its completion, which is trained on:" in shown and "leave out" not in shown
    assert "3 completions of data.train are longer than" in shown


def test_minibatches_are_steps_on_parts_of_the_batch(llama, adapter, tmp_path):
    found, policies = [], {"a": {"model": llama, "adapter": adapter}}
    for rows, steps, size in ((ROWS[:1] * 2, 1, 1), (ROWS[:1], 2, None)):
        found.append(tiny.Gradients())
        options = {"optimizer": {"lr": 0.05, "minibatch_size": size}, "steps": steps}
        fit(tmp_path / str(steps), policies, rows, trainer={"callbacks": found[-1:]}, **options)
    tiny.assert_near(found[0].raw[1]["a"], found[1].raw[1]["a"])


THINKS = {"chat_template_kwargs": {"think": True}}
CLOSED = {"chat_template_kwargs": {"chat_template": "{{ messages[-1].content }}</think>\n"}}


@pytest.mark.parametrize(
    ("completion", "policy", "task", "message"),
    [
        (None, {}, TextTask, "row 4 has an empty completion"),
        ("x" * 250, {}, TextTask, "row 4 has a prompt of 22 tokens and a completion of 251"),
        ("So.<end>", {}, TextTask, "row 4 has a completion that ends with <end>"),
        ("So.", THINKS, TextTask, "row 1 has a completion with no </think>"),
        ("<think>Hm.</think>So.", CLOSED, TextTask, "row 4 .* closed its thinking already"),
        ("So.", {"answer_prefix": "{completion}"}, TextTask, "answer_prefix puts the completion"),
        ("So.", {"question_column": "Completion"}, TextTask, "column puts the completion"),
        ("So it goes on.", {}, MathTask, "reads no answer in 3 of the 4 .*TextTask"),
        ("So.", {}, lambda: TextTask(tools=[json.loads]), "cannot teach the use of tools"),
    ],
)
def test_refusals_before_a_model_loads(llama, completion, policy, task, message):
    data = CohortDataModule([*ROWS, {"prompt": "Go.", "completion": completion}])
    with pytest.raises(CohortError, match=message):
        module = CohortModule(
            {"a": {"model": llama} | policy}, SFT(), task=task(), rollout={"max_new_tokens": 6}
        )
        CohortTrainer(max_steps=1, accelerator="cpu").plan(module, data)


class Unanswerable(tiny.FirstByte):
    def matches(self, answer, label):
        return False


def test_best_is_the_trained_adapter_where_accuracy_stays_at_zero(llama, tmp_path):
    rows = [row | {"answer": "1"} for row in ROWS]
    fit(tmp_path, {"a": llama}, rows, rows, task=Unanswerable(), steps=2)
    assert RunFolder(tmp_path).best_score("a")["step"] == 2
    best, last = (tmp_path / x / "a/adapter_model.safetensors" for x in ("best", "adapters"))
    assert best.read_bytes() == last.read_bytes()


class RightOnlyAtFirst(tiny.FirstByte):
    is_right = True

    def matches(self, answer, label):
        return self.is_right


class Spoil(Callback):
    def on_train_start(self, trainer, pl_module):
        pl_module.task.is_right = False


def test_a_best_that_holds_no_training_is_named(llama, tmp_path, capsys):
    rows = [row | {"answer": "1"} for row in ROWS] * 8
    options = {"task": RightOnlyAtFirst(), "trainer": {"callbacks": [Spoil()]}}
    fit(tmp_path, {"a": llama}, rows[:3], rows, **options)
    assert RunFolder(tmp_path).best_score("a")["step"] == 0
    shown = capsys.readouterr().err
    assert "went back to its start" in shown and "lr auto" not in shown
    assert "holds none of this run's training" in shown


@pytest.mark.slow
def test_best_starts_the_next_run_and_a_sweep(llama, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [{"question": f"Say {n}.", "answer": "1", "reply": "1" * 3} for n in range(4)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source = {"path": "rows.jsonl", "columns": {"completion": "reply"}}
    model = {"policies": {"a": {"model": llama}}, "method": "SFT", "task": "tests.tiny.FirstByte"}
    recipe = {
        "trainer": {"max_steps": 1, "accelerator": "cpu"},
        "model": model | {"rollout": {"max_new_tokens": 4}},
        "data": {"train": source, "val": source, "batch_size": 2},
    }
    Path("r.yaml").write_text(yaml.safe_dump(recipe))

    def run(command, folder, *flags):
        main([command, "--config=r.yaml", f"--trainer.default_root_dir={folder}", *flags])

    def replies(folder, step):
        lines = Path(f"{folder}/transcripts/val-{step:06d}.jsonl").read_text().splitlines()
        return [json.loads(line)["text"] for line in lines]

    run("fit", "sft", "--trainer.max_steps=8", "--model.optimizer.lr=0.01")
    assert replies("sft", 8) != replies("sft", 0)
    warm = ["--model.policies.a.adapter=sft/best/a", "--model.method=GRPO"]
    run("fit", "next", *warm, "--model.loss.kl_coef=0.1")
    assert replies("next", 0) == replies("sft", 8)
    assert read_metrics(Path("next/metrics.csv"))[1]["train/a/kl"] == pytest.approx(0, abs=1e-8)
    with sweeps_in_process():
        run("sweep", "sweep", warm[0], "--vary=model.method=GRPO,SFT", "--seeds=1")
    assert replies("sweep/GRPO/seed-0", 0) == replies("sweep/SFT/seed-0", 0) == replies("sft", 8)
    assert "starting from the adapter" in Path("sweep/report.html").read_text()
    tiny.save_adapter("sft/best/a", llama)
    with pytest.raises(SystemExit):
        run("sweep", "sweep", warm[0], "--vary=model.method=GRPO,SFT", "--seeds=2")
    assert "since the sweep began, in model.policies.a.adapter" in capsys.readouterr().err


def test_with_no_labels_the_held_out_loss_picks_the_best(llama, tmp_path, capsys):
    fit(tmp_path / "loss", {"a": llama}, val=ROWS, steps=2)
    best = RunFolder(tmp_path / "loss").best_score("a")
    assert (best["metric"], best["step"]) == ("loss", 2)
    assert "A falling loss is no proof" in capsys.readouterr().out
    fit(tmp_path / "none", {"a": llama}, val=tiny.problems(2, labeled=False))
    shown = capsys.readouterr().err
    assert "no best adapter can be picked" in shown and "Rollback will" not in shown


def test_settings_for_sampled_replies_are_refused_by_name(llama):
    with pytest.raises(CohortError, match=r"model.loss.kl_coef, model.rollout.max_resample_times"):
        CohortModule({"a": llama}, SFT(), loss={"kl_coef": 0.1}, rollout={"max_resample_times": 1})
