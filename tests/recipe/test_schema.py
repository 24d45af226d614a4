"""Overrides and bounds, on recipes whose models and data are never opened."""

import math
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
import yaml
from annotated_types import Gt, Le
from omegaconf import OmegaConf
from pydantic import PositiveFloat, PositiveInt

from lightning_cohort import CohortError, Method
from lightning_cohort.cli import main
from lightning_cohort.core.validation import build
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.tasks import TextTask

BASE = ["--model.policies.a=some/model", "--model.method=CoRL"]


class Mine(Method):
    built = 0

    def __init__(
        self,
        tries: PositiveInt = 1,
        rate: PositiveFloat | None = None,
        share: Annotated[float, Gt(0), Le(1)] = 1.0,
        **kwargs,
    ):
        super().__init__(**kwargs)
        Mine.built += 1

    def score(self, episodes):
        pass

    def default_task(self):
        return TextTask


class MyTask(TextTask):
    def __init__(self, rounds: "PositiveInt"):
        super().__init__()


MINE = f"--model.method={__name__}.Mine"
BENCHMARK = f"{{source: x.csv, task: {{class_path: {__name__}.MyTask, init_args: {{rounds: 0}}}}}}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model.method.group_size=1"], "model.method.group_size is 1, but must be at least 2."),
        ([MINE, "--model.method.tries=0"], "model.method.tries is 0, but must be above 0."),
        ([MINE, "--model.method.rate=-1e-3"], "model.method.rate is -0.001, but must be above 0."),
        ([MINE, "--model.method.share=2"], "model.method.share is 2, but must be at most 1."),
        (
            [MINE, "--model.method.group_size=true"],
            "model.method.group_size is True, but must be a whole number.",
        ),
        ([f"--model.task={__name__}.MyTask"], "model.task.rounds is missing."),
        (
            [f"--data.benchmarks.x={BENCHMARK}"],
            "data.benchmarks.x.task.rounds is 0, but must be above 0.",
        ),
        (
            ["--model.policies.a.lora.rank=null"],
            "model.policies.a.lora.rank is None, but must be a whole number.",
        ),
        (["--seed_everything=-1"], "seed_everything is -1, but must be at least 0."),
        (
            ["--trainer.logger=CSVLogger", "--trainer.logger.save_dri=x"],
            "trainer.logger: Option 'save_dri' is not accepted",
        ),
    ],
)
def test_a_wrong_value_gets_one_line_with_its_whole_key(flags, message):
    with pytest.raises(CohortError) as error:
        Recipe([*BASE, *flags])
    assert str(error.value) == message


def test_another_class_keeps_the_shared_arguments_but_hides_no_typo():
    flags = [*BASE, "--model.method.topology=pooled", "--model.method.group_size=3"]
    arguments = Recipe([*flags, MINE]).resolved()["model"]["method"]["init_args"]
    assert arguments == {"tries": 1, "share": 1.0, "group_size": 3}
    with pytest.raises(CohortError, match="group_sise"):
        Recipe([*flags, "--model.method.group_sise=3", MINE])


def test_the_method_is_built_once_and_chooses_the_task():
    Mine.built = 0
    recipe = Recipe([*BASE, MINE, "--model.task.instruction=007"])
    task = recipe.model_arguments["task"]
    assert (type(task), task.instruction, Mine.built) == (TextTask, "007", 1)
    assert recipe.resolved()["model"]["task"]["class_path"] == "lightning_cohort.tasks.TextTask"


def test_lists_are_appended_to_and_lightnings_objects_take_flags():
    flags = ["--model.rollout.stop=[a]", "--model.rollout.stop+=b", "--trainer.logger=CSVLogger"]
    flags += ["--trainer.logger.save_dir=x", "--trainer.callbacks+=EarlyStopping"]
    flags += ["--trainer.callbacks.monitor=m", "--model.task.tools+=math.sqrt"]
    stored = Recipe([*BASE, *flags]).resolved()
    assert stored["model"]["task"]["init_args"]["tools"] == ["math.sqrt"]
    [callback] = stored["trainer"]["callbacks"]
    assert stored["model"]["rollout"]["stop"] == ["a", "b"]
    assert stored["trainer"]["logger"]["init_args"]["save_dir"] == "x"
    assert callback["init_args"]["monitor"] == "m"


def test_python_values_give_the_same_recipe_as_flags():
    overrides = {
        "model.method": {"class_path": "TTRL", "init_args": {"group_size": 3}},
        "model.policies.a.lora": {"rank": 2},
        "model.optimizer.betas": (0.8, 0.9),
        "model.loss.importance_cap": None,
        "data.train": Path("rows.csv"),
    }
    flags = ["--model.method=TTRL", "--model.method.group_size=3", "--model.policies.a.lora.rank=2"]
    flags += ["--model.optimizer.betas=[0.8, 0.9]", "--model.loss.importance_cap=null"]
    expected = Recipe([*BASE, *flags, "--data.train=rows.csv"]).resolved()
    assert Recipe(BASE, overrides).resolved() == expected


def test_an_incomplete_recipe_is_printed_and_can_be_read_again(tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "--model.optimizer.lr=1e-4", "--print_config"])
    (path := tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
    assert yaml.safe_load(path.read_text())["model"]["method"] is None
    assert (
        Recipe(BASE, file=path).resolved()
        == Recipe([*BASE, "--model.optimizer.lr=1e-4"]).resolved()
    )


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (["--model.task.help", "QATask"], "--model.task.tools"),
        (["--help-all"], "--model.optimizer.lr"),
        (["--model.method.help", f"{__name__}.Mine"], "(type: float > 0 and <= 1, default: 1.0)"),
    ],
)
def test_help_shows_bounds_plainly(flags, shown, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["fit", *flags])
    text = " ".join(capsys.readouterr().out.split())
    assert shown in text and "Annotated" not in text


@pytest.mark.slow
def test_a_benchmark_task_is_imported_only_when_it_is_named():
    code = f"""
import sys
from lightning_cohort.recipe.parsed import Recipe

def imported():
    return {{name.rpartition(".")[2] for name in sys.modules if ".tasks.transfer." in name}}

Recipe({BASE}).model_arguments
assert not {{"hidden_bench", "bench_form"}} & imported()
stored = Recipe({[*BASE, "--model.task=HiddenBenchTask"]}).resolved()
assert stored["model"]["task"]["class_path"] == "lightning_cohort.tasks.HiddenBenchTask"
assert {{"hidden_bench", "bench_form"}} & imported() == {{"hidden_bench"}}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_class_with_no_arguments_is_stored_as_the_releases_stored_it():
    recipe = Recipe(["--config=quickstart", "--model.task=tests.tiny.FirstByte"])
    assert recipe.resolved()["model"]["task"] == {"class_path": "tests.tiny.FirstByte"}


def quickstart(*flags):
    return Recipe(["--config=quickstart", *flags])


def test_names_that_the_user_chooses_keep_their_plus_and_a_whole_mapping_replaces_them():
    mixture = "--model.task={class_path: MixtureTask, init_args: {tasks: {old: QATask}}}"
    recipe = quickstart(mixture, "--model.task.tasks={c++: QATask, c: MathTask, a.b: QATask}")
    assert list(recipe.model_arguments["task"].tasks) == ["c++", "c", "a.b"]


@pytest.mark.parametrize("section", ["model.optimizer={lr: true}", "model.loss={kl_coef: yes}"])
def test_a_boolean_is_no_number(section):
    with pytest.raises(CohortError, match="is True, but must be a number"):
        quickstart(f"--{section}")


def test_dotted_keys_yamls_infinity_appended_texts_and_nulls():
    flags = ["--model={optimizer.lr: 0.5}", "--model.loss.clip_high=.inf"]
    flags += ["--model.rollout.stop+=Question:", "--model.task.instruction=null"]
    built = quickstart(*flags, "--model.loss.scale_advantages=null").model_arguments
    assert (built["optimizer"].lr, built["loss"].clip_high) == (0.5, math.inf)
    assert built["rollout"].stop == ["\n", "Question:"]
    assert (built["task"].instruction, built["loss"].scale_advantages) == ("", False)


@dataclass(frozen=True)
class Options:
    depth: int = 1
    clean: Callable = math.floor


class Configured(TextTask):
    def __init__(self, options: Options, help: str = "", suffix: str = "x"):
        self.options, self.suffix = options, suffix


def test_a_users_own_dataclass_and_null():
    task = f"--model.task={{class_path: {__name__}.Configured, init_args: {{suffix: null}}}}"
    recipe = quickstart("--model.task=null", task, "--model.task.options.depth=3")
    built = recipe.model_arguments["task"]
    assert (built.options, built.suffix) == (Options(3), None)
    assert recipe.resolved()["model"]["task"]["init_args"]["options"]["clean"] == "math.floor"


@pytest.mark.parametrize(("lora", "alpha"), [({"alpha": 0.5}, 0.5), (None, 32)])
def test_a_policy_from_omegaconf(lora, alpha):
    given = OmegaConf.create({"model": "m", "lora": lora})
    assert build(PolicySettings, given, "a").lora.effective_alpha == alpha


def test_an_entry_that_a_whole_mapping_names_again_keeps_its_arguments():
    tasks = "{m: {class_path: MathTask, init_args: {instruction: hi}}, q: QATask}"
    flags = ["--model.task=null", "--model.task=MixtureTask", f"--model.task.tasks={tasks}"]
    recipe = quickstart(*flags, "--model.task.tasks={m: {init_args: {time_limit: 3}}}")
    [task] = recipe.model_arguments["task"].tasks.values()
    assert (task.instruction, task.time_limit) == ("hi", 3)


def test_values_that_only_look_like_yaml():
    flags = ["--model.rollout.stop+={end}", "--model.rollout.max_new_tokens=010"]
    rollout = quickstart(*flags).model_arguments["rollout"]
    assert (rollout.stop[-1], rollout.max_new_tokens) == ("{end}", 10)
    with pytest.raises(CohortError, match="must be a whole number"):
        quickstart("--trainer={val_check_interval: 1.0}")
