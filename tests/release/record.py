"""Record a release: its public surface, and run folders that it wrote with tiny random models.

Run it as `python -m tests.release.record COMMIT` in a checkout of that release. The tests in this
folder then hold every later version to `COMMIT.json` and `COMMIT.tar.gz`.
"""

import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
import transformers
import yaml

from tests import tiny
from tests.release import surface

HERE = Path(__file__).parent.resolve()
ROOT = HERE.parents[1]

PARITY = '''"""A task that random weights can solve: the answer is 0 or 1."""

from lightning_cohort.tasks import MathTask


class Parity(MathTask):
    def extract(self, text, problem):
        return str(ord(text[0]) % 2)

    extract_unfinished = extract

    def label(self, problem):
        return problem.answer and str(int(problem.answer) % 2)

    def matches(self, answer, label):
        return answer == label
'''
REWARDS = """def high_first(completion_ids, **_):
    return [ids[0] / 256 for ids in completion_ids]


def length(completions, **_):
    return [len(text) for text in completions]
"""
SUMS = {"generator": "arithmetic", "size": 8}
GAMES = {"generator": "rating_table", "options": 2, "attributes": 2, "agents": 2, "turns": 2}
LLAMA = {"model": "models/llama", "lora": {"rank": 2}}
AGON = {"group_size": 4, "challenge_prompt": "{summary}|{problem}"}
ON_SUMS = {"train": SUMS | {"split": "train"}, "val": SUMS | {"split": "val", "size": 4}}
RUNS = {
    "co-rl": (
        {"a": LLAMA, "b": LLAMA | {"system_prompt": "Be brief."}},
        {"class_path": "CoRL", "init_args": {"group_size": 5}},
        {"train": "problems.jsonl", "val": {"path": "problems.jsonl", "skip": 4}},
    ),
    "agon": ({"a": LLAMA, "b": LLAMA}, {"class_path": "Agon", "init_args": AGON}, ON_SUMS),
    "cosir": (
        {"a": LLAMA},
        {"class_path": "CoSIR", "init_args": {"group_size": 2, "warmup_steps": 1}},
        {"train": GAMES | {"split": "train", "size": 4}, "batch_size": 1}
        | {"val": GAMES | {"split": "val", "size": 1}, "imitation": "problems.jsonl"}
        | {"benchmarks": {"shards": {"source": {"generator": "shards", "size": 1}}}},
    ),
    "qwen3.5": (
        {"a": {"model": "models/qwen3.5", "adapter": "models/sft"}}
        | {"b": LLAMA | {"model": "models/qwen3.5"}},
        {"class_path": "Agon", "init_args": AGON},
        ON_SUMS,
    ),
    "rewards": (
        {"a": LLAMA},
        {
            "class_path": "GRPO",
            "init_args": {
                "reward_funcs": ["released_rewards.high_first", "released_rewards.length"],
                "reward_weights": [1, -0.1],
            },
        },
        ON_SUMS,
    ),
}
SWEEP = ("sweep", "--config=recipes/sweep.yaml", "--vary=model.method=TTRL,CoRL")
LONGER = ("--ckpt_path=last", "--trainer.max_steps=4", "--model.allow_changes=[max_steps]")


def save_models():
    tiny.save_model("models/llama", max_position_embeddings=8192)
    text = tiny._DECODER | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"]}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "max_position_embeddings": 512}
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
    text["rope_parameters"] = rope | {"mrope_section": [2, 1, 1]}
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
    vision |= {"out_hidden_size": 32, "patch_size": 2, "num_position_embeddings": 4}
    config = transformers.AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained("models/qwen3.5")
    tiny.save_tokenizer("models/qwen3.5")
    tiny.save_adapter("models/sft", "models/qwen3.5")


def write_runs():
    save_models()
    Path("parity.py").write_text(PARITY)
    Path("released_rewards.py").write_text(REWARDS)
    Path("recipes").mkdir()
    rows = [{"question": f"What is {n} + 7?", "answer": str(n + 7)} for n in range(8)]
    Path("problems.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    shutil.copytree(ROOT / "examples", "released_examples")
    for name, (policies, method, data) in RUNS.items():
        model = {"policies": policies, "method": method, "loss": {"kl_coef": 0.01}}
        model |= {"rollout": {"max_new_tokens": 6}, "optimizer": {"lr": 0.02}}
        model["task"] = {"class_path": "RatingTableTask" if name == "cosir" else "parity.Parity"}
        for held in data.get("benchmarks", {}).values():
            held["task"] = {"class_path": "ShardsTask"}
        trainer = {"max_steps": 2, "default_root_dir": f"runs/{name}", "accelerator": "cpu"}
        recipe = {"trainer": trainer, "model": model, "data": {"batch_size": 4} | data}
        Path(f"recipes/{name}.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
        surface.command("fit", f"--config=recipes/{name}.yaml")
        greedy = ["--ckpt_path=last", "--compare=true", "--model.validation.temperature=0"]
        surface.command("validate", f"--config=recipes/{name}.yaml", *greedy)
    write_sweep()
    write_sequels()
    for log in list(Path().rglob("events.out.tfevents.*")):  # Their names hold the host's.
        log.rename(log.with_name("events.out.tfevents.0"))


def write_sweep():
    recipe = yaml.safe_load(Path("recipes/co-rl.yaml").read_text())
    recipe["trainer"]["default_root_dir"] = "runs/sweep"
    recipe["data"]["benchmarks"] = {"test": {"source": SUMS | {"split": "test"}}}
    Path("recipes/sweep.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    surface.command(*SWEEP, "--seeds=2")
    Path("runs/sweep/report.html").unlink()  # It holds all of plotly.


def write_sequels():
    """What the release itself gives when its runs answer questions, and are resumed."""
    Path("sequels").mkdir()
    for name in ("co-rl", "agon", "rewards"):
        copy = shutil.copytree(f"runs/{name}", "copy")
        asked = ["--questions=problems.jsonl", "--team=a", f"--output=sequels/{name}.jsonl"]
        surface.command("predict", f"--config={copy}/config.yaml", "--ckpt_path=last", *asked)
        surface.command("fit", f"--config={copy}/config.yaml", *LONGER)
        shutil.copyfile(f"{copy}/metrics.csv", f"sequels/{name}.csv")
        shutil.rmtree(copy)


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if Path(member.name).name in ("__pycache__", "log.txt") else member


def main(commit):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    recipes = {name: surface.resolved(name) for name in surface.bundled_recipes()}
    settings = surface.resolved("quickstart")
    vllm = surface.command(
        "fit", "--config=quickstart", "--model.rollout.vllm={}", "--print_config"
    )
    settings["model"]["rollout"] = yaml.safe_load(vllm)["model"]["rollout"]
    settings["data"]["benchmarks"] = recipes["bench-transfer"]["data"]["benchmarks"]
    found = {
        "python": surface.python_names("".join(page.read_text() for page in pages)),
        "flags": surface.flags(),
        "settings": settings,
        "recipes": {name: surface.models_and_data(recipe) for name, recipe in recipes.items()},
    }
    lines = [
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in items.items())
        + "\n}"
        for part, items in found.items()
    ]
    (HERE / f"{commit}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_runs()
        with tarfile.open(HERE / f"{commit}.tar.gz", "w:gz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
