"""Run folders with given scores, for comparisons whose right result is known."""

import json

import yaml

from lightning_cohort.evaluation.decoding import DecodedAs
from lightning_cohort.run.scores import Scores


def write_run(folder, scores, *, seed=0, start=None, arm=None, measurement=None, **model):
    """`scores` has, under "set/team", each problem's accuracy, or else its `metric`."""
    metric, decodings = model.pop("metric", "accuracy"), model.pop("decodings", {})
    (folder / "adapters").mkdir(parents=True)
    model = {"method": {"class_path": "x.GRPO"}, "policies": {"a": {"model": "m"}}} | model
    recipe = {"seed_everything": seed, "trainer": {"default_root_dir": str(folder)}, "model": model}
    (folder / "config.yaml").write_text(yaml.safe_dump(recipe))
    (folder / "metrics.csv").write_text("step,time/step,train/tokens\n1,60,500\n2,120,700\n")
    if arm:
        (folder / "arm.json").write_text(json.dumps(arm))
    for step, given in ((0, start or {}), (2, scores)):
        for name in dict.fromkeys(key.rpartition("/")[0] for key in given):
            own = {k.rpartition("/")[2]: v for k, v in given.items() if k.startswith(f"{name}/")}
            values = {f"{team}/{metric}": list(found) for team, found in own.items()}
            clusters = [*map(str, range(len(next(iter(values.values())))))]
            conditions = {"temperature": 0.0, "max_new_tokens": 8} | (measurement or {})
            how = dict.fromkeys(own, DecodedAs()) | decodings
            teams = [team for team in own if "+" in team]
            Scores(name, step, True, conditions, {}, clusters, values, teams, how).write(
                folder / "scores"
            )
    return str(folder)


def right(count, of=100):
    return [1.0] * count + [0.0] * (of - count)
