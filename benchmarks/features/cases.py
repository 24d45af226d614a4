"""The features. Each sets up its inputs in a folder, and yields a small and a large case."""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

from openai import OpenAI

import lightning_cohort
from benchmarks.features import inputs, runs
from lightning_cohort import Episode, Problem, Turn
from lightning_cohort.data import read_problems
from lightning_cohort.methods import Agon, CoSIR
from lightning_cohort.records import ToolCall
from lightning_cohort.rollout.tools.toolbox import Toolbox
from lightning_cohort.tasks import CodeTask, MathTask, RatingTableTask
from tests import own, tiny
from tests.served import serving


class Case(NamedTuple):
    feature: str
    interface: str
    size: str
    work: Callable[[], object]


def data(folder):
    config = runs.config(folder, runs.agon_recipe(folder))
    no_prefix = [f"--model.policies.{name}.answer_prefix=''" for name in "ab"]
    for count in (100, 40_000):
        table, size = inputs.rows(count), f"{count:,} rows"
        for kind in ("JSONL", "CSV", "Parquet"):
            path = inputs.write_rows(folder / f"{count}.{kind.lower()}", table)
            yield Case(f"load {kind}", "Python", size, partial(read_problems, path))
            plan = partial(runs.command, "plan", config, f"--data.train={path}", *no_prefix)
            yield Case(f"load {kind}", "`plan`", size, plan)


def grading(folder):
    def grade(replies, labels):
        return [*map(task.grade, replies, labels)]

    task, rng = MathTask(), random.Random(0)
    for count in (8, 256):
        answers = [inputs.mixed_answer(rng) for _ in range(count)]
        labels = [rng.choice([answer, inputs.mixed_answer(rng)]) for answer in answers]
        replies = [inputs.boxed(rng, answer) for answer in answers]
        yield Case("grade math", "Python", f"{count} replies", partial(grade, replies, labels))


def votes(folder):
    forms = {"tuples of fractions": inputs.tuple_of_fractions, "mixed answers": inputs.mixed_answer}
    for name, form in forms.items():
        task, rng = MathTask(), random.Random(0)
        for count in (8, 64):
            replies = [inputs.boxed(rng, form(rng)) for _ in range(count)]
            yield Case(f"vote on {name}", "Python", f"{count} replies", partial(task.vote, replies))


def code(folder):
    """There is no bubblewrap here, since the CPU time inside it does not reach its parent."""

    def grade(problem, turns):
        for turn in turns:
            task.read(turn, problem)
        task.prepare([Episode(problem, turns)])
        assert [task.check(turn, problem) for turn in turns[:2]] == [True, False]
        task.tally([turn.answer for turn in turns])

    task = CodeTask(sandbox="none", workers=1)
    for kind, count in product(("function", "script"), (2, 16)):
        problem, program = inputs.code_problem(kind)
        problem.answer = task.label(problem)
        turns = [Turn("a", f"```python\n{program.format(n)}\n```") for n in range(count)]
        work = partial(grade, problem, turns)
        yield Case(f"grade and vote on {kind}s", "Python", f"{count} programs", work)


def rounds(folder):
    """A method's own work, on scripted replies that say more than random weights do."""

    def play(method, problems, reply):
        method.score(method.rollout(problems, tiny.scripted_generate(method.task, reply)))

    def solve(request, index):
        return inputs.boxed(rng, rng.randrange(4))

    def discuss(request, index):
        game = request.problem.fields["game"]
        option, attribute = rng.choice(game["options"]), rng.choice(game["attributes"])
        told = f"{option} is rated {rng.choice(['+1', '0', '-1'])} on {attribute}."
        asked = f"Agent 2, how is {rng.choice(game['options'])} on {attribute}?"
        return f"{told} Choice: {option}" if request.expects_answer else f"{told} {asked}"

    rng, agon, cosir = random.Random(0), Agon(8), CoSIR(8)
    agon.bind(["a", "b"], MathTask())
    cosir.bind(["a"], RatingTableTask())
    for count in (2, 64):
        problems = [Problem(row["question"], "1") for row in inputs.rows(count)]
        work = partial(play, agon, problems, solve)
        yield Case("Agon's round, scripted", "Python", f"{count} problems", work)
    for count in (2, 16):
        games = read_problems({"generator": "rating_table", "split": "train", "size": count})
        work = partial(play, cosir, games, discuss)
        yield Case("CoSIR's round, scripted", "Python", f"{count} games", work)


def steps(folder):
    """A whole run of one step, with its checks, its loading and its files."""
    for count in (1, 8):
        for name, recipe_in in {"Agon": runs.agon_recipe, "CoSIR": runs.cosir_recipe}.items():
            feature, size = f"a run of one {name} step", f"batch of {count}"
            recipe = recipe_in(folder / f"{name}-{count}-python", count)
            yield Case(feature, "Python", size, partial(runs.fit, recipe))
            config = runs.config(folder, recipe_in(folder / f"{name}-{count}-command", count))
            yield Case(feature, "`fit`", size, partial(runs.command, "fit", config))


def tools(folder):
    toolbox = Toolbox(MathTask(tools=[own.multiply, "python"], tool_sandbox="none"))
    calls = {
        "a function": (ToolCall("multiply", {"a": 6, "b": 7}), (10, 2000)),
        "`python`": (ToolCall("python", {"code": "6 * 7"}), (2, 16)),
    }
    for name, (call, counts) in calls.items():
        for count in counts:
            work = partial(toolbox.run, [(None, [call])] * count)
            yield Case(f"call {name} as a tool", "Python", f"{count:,} calls", work)


def validation(folder):
    recipe = runs.trained(folder)
    for count in (4, 64):
        recipe["data"]["val"] = runs.write_questions(folder, count)
        size = f"{count} problems"
        yield Case("validate", "Python", size, partial(runs.validate, recipe))
        flags = [runs.config(folder, recipe), "--ckpt_path=last"]
        yield Case("validate", "`validate`", size, partial(runs.command, "validate", *flags))


def checkpoints(folder):
    for size, options in {"2 layers": {}, "8 layers": runs.LARGE_MODEL | {"rank": 64}}.items():
        place = folder / size.replace(" ", "-")
        recipe = runs.agon_recipe(place, batch_size=1, **options)
        save = partial(runs.fit(recipe).save_checkpoint, place / "copy.ckpt")
        yield Case("save a checkpoint", "Python", size, save)
        flags = [runs.config(place, recipe), "--ckpt_path=last", "--trainer.max_steps=2"]
        flags.append("--model.allow_changes=[max_steps]")
        yield Case("resume for a step", "`fit`", size, partial(runs.command, "fit", *flags))
        export = partial(runs.command, "export", place / "run", "--policy=a")
        yield Case("export an adapter", "`export`", size, partial(export, f"--output={place}/a"))
        merge = partial(export, f"--output={place}/merged", "--merge")
        yield Case("export a merged model", "`export`", size, merge)


# What is asked of a run: the team, the replies to vote over, and the text that opens each reply.
_WAYS = {
    "answer by a cascade": ("a+b", 1, "So"),
    "answer by a vote of 8": ("a", 8, "So"),
    "answer with a tool call": ("a", 1, own.CALL),
}


def predict(folder):
    config, run = runs.config(folder, runs.trained(folder)), folder / "run"
    for (feature, (team, samples, opening)), count in product(_WAYS.items(), (1, 64)):
        path, size = runs.write_questions(folder, count, opening), f"{count} asked"
        work = partial(lightning_cohort.predict, run, path, team=team, samples=samples)
        yield Case(feature, "Python", size, work)
        flags = [config, f"--questions={path}", f"--team={team}", f"--samples={samples}"]
        yield Case(feature, "`predict`", size, partial(runs.command, "predict", *flags))


def serve(folder):
    """The server has started. The figures include its client, which asks 32 questions at once."""

    def ask(row, team, samples):
        messages = [{"role": "user", "content": row["question"]}]
        body = {"fields": {"opening": row["opening"]}, "samples": samples}
        client.chat.completions.create(model=team, messages=messages, extra_body=body)

    def ask_all(rows, team, samples):
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(partial(ask, team=team, samples=samples), rows))

    runs.trained(folder)
    port = tiny.free_port()
    client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
    with serving(["serve", str(folder / "run"), f"--port={port}"], port, folder / "serve.txt"):
        for (feature, (team, samples, opening)), count in product(_WAYS.items(), (1, 64)):
            work = partial(ask_all, runs.questions(count, opening), team, samples)
            yield Case(feature, "`serve`", f"{count} asked", work)


def sweep(folder):
    """Each run is a new process, so these figures do include its imports."""
    for seeds, size in {1: "1 run", 2: "2 runs"}.items():
        place = folder / str(seeds)
        recipe = runs.agon_recipe(place)
        recipe["data"]["val"] = runs.write_questions(place, 4)
        flags = [runs.config(place, recipe), "--vary=data.batch_size=2", f"--seeds={seeds}"]
        yield Case("sweep", "`sweep`", size, partial(runs.command, "sweep", *flags))


FEATURES = {
    feature.__name__: feature
    for feature in (
        *(data, grading, votes, code, rounds, steps, tools),
        *(validation, checkpoints, predict, serve, sweep),
    )
}
