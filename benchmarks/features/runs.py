"""Recipes for tiny models, and the calls that run them by the command or from Python."""

import yaml
from lightning import seed_everything

from benchmarks.features import inputs
from lightning_cohort import CohortDataModule, CohortModule, CohortTrainer, cli, methods, tasks
from lightning_cohort.toolkit import fingerprint
from tests import own, tiny

LARGE_MODEL = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 8}


def command(*arguments):
    cli.main([str(argument) for argument in arguments])


def questions(count, opening="So"):
    """Rows whose `opening` starts each reply. It can be a tool call."""
    return [row | {"opening": opening} for row in inputs.rows(count, words=4)]


def write_questions(folder, count, opening="So"):
    path = folder / f"questions-{count}-{fingerprint(opening)}.jsonl"
    return inputs.write_rows(path, questions(count, opening))


def agon_recipe(folder, batch_size=2, rank=16, **shape):
    """Two policies that can call a tool, on math. A reward function gives them a signal."""
    policy = {
        "model": own.save_caller(folder / "model", **shape),
        "answer_prefix": "{opening}",
        "lora": {"rank": rank},
    }
    method = {
        "group_size": 4,
        "challenge_prompt": "{summary}|{problem}",
        "reward_funcs": "tests.own.high_first",
    }
    return {
        "trainer": {"max_steps": 1, "accelerator": "cpu", "default_root_dir": str(folder / "run")},
        "model": {
            "policies": {"a": policy, "b": dict(policy)},
            "method": {"class_path": "Agon", "init_args": method},
            "task": {
                "class_path": "MathTask",
                "init_args": {"instruction": "", "tools": ["tests.own.multiply"]},
            },
            "rollout": {"max_new_tokens": 48},
            "optimizer": {"lr": 1e-3},
        },
        "data": {"train": write_questions(folder, 40), "batch_size": batch_size},
    }


def cosir_recipe(folder, batch_size):
    model = tiny.save_model(folder / "model", max_position_embeddings=4096)
    return {
        "trainer": {"max_steps": 1, "accelerator": "cpu", "default_root_dir": str(folder / "run")},
        "model": {
            "policies": {"agent": model},
            "method": {"class_path": "CoSIR", "init_args": {"group_size": 4}},
            "task": {"class_path": "RatingTableTask", "init_args": {}},
            "rollout": {"max_new_tokens": 8},
            "optimizer": {"lr": 1e-3},
        },
        "data": {"train": tiny.GAMES | {"size": 16}, "batch_size": batch_size},
    }


def config(folder, recipe):
    """Write the recipe, and return the flag that names it."""
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump(recipe))
    return f"--config={path}"


def objects(recipe):
    """The trainer, the module and the data module, built as a script would build them."""
    seed_everything(0, verbose=False)
    model = dict(recipe["model"])
    for key, package in {"method": methods, "task": tasks}.items():
        model[key] = getattr(package, model[key]["class_path"])(**model[key]["init_args"])
    trainer = CohortTrainer(**recipe["trainer"])
    return trainer, CohortModule(**model), CohortDataModule(**recipe["data"])


def fit(recipe):
    trainer, module, data = objects(recipe)
    trainer.fit(module, data)
    return trainer


def validate(recipe):
    trainer, module, data = objects(recipe)
    trainer.validate(module, data, "last")


def trained(folder, **options):
    """The recipe of a run that has taken its step."""
    recipe = agon_recipe(folder, **options)
    fit(recipe)
    return recipe


def warm_up(folder):
    """Import what a run imports, much of which is loaded only on first use."""
    command("fit", config(folder, agon_recipe(folder)))
