"""The `probe` command."""

import json
import re
from pathlib import Path

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing
from lightning_cohort.recipe.parsed import Recipe

DEFAULTS = {"policies": {}, "method": {"class_path": "TTRL"}}  # With --models, neither is needed.


def run(
    recipe: Recipe,
    *,
    models: list[str] | None = None,
    problems: int = 200,
    samples: int = 8,
    output: str | None = None,
) -> None:
    """Find out which models would make a useful pair.

    Args:
        models: Candidates, beside the recipe's policies.
        problems: How many to take from data.train.
        samples: Replies in a vote.
        output: The folder for probe.json and probe.png. Null makes one in runs/probes.
    """
    from lightning_cohort.core.quiet import quiet
    from lightning_cohort.evaluation import probe, probe_summary
    from lightning_cohort.methods import TTRL
    from lightning_cohort.planning.prepare import prepare
    from lightning_cohort.run.folder import fresh_folder

    require(problems >= 2 and samples >= 1, "--problems starts at 2, and --samples at 1.")
    added = {re.sub(r"[^\w-]", "_", Path(model).name): model for model in models or ()}
    require(len(added) == len(models or ()), "Two of --models have one name. Use a recipe.")
    policies = recipe.config.model.as_dict()["policies"] | added
    require(len(policies) >= 2, "probe needs two models or more. Add --models.")
    # The recipe's own method might refuse this many policies.
    module = recipe.module(policies=policies, method=TTRL())
    collector = module.collector
    hardware = recipe.hardware()
    chosen = probe.choose_problems(collector.task, recipe.data, problems)
    module.use(prepare(module, hardware, questions={"data": chosen}))
    folder = Path(output).expanduser() if output else fresh_folder(Path("runs/probes"))
    with replacing(folder / "probe.json") as draft, draft.open("w", encoding="utf-8") as file:
        with quiet():  # The file is opened first, to find out at once if it can be written.
            found = probe.probe(collector, hardware, chosen, samples)
        print(json.dumps(found, indent=1), file=file)
    with replacing(folder / "probe.png") as draft:
        probe_summary.plot(found).savefig(draft, format="png", dpi=130)
    print(probe_summary.text(found))
    say(f"Figures and plot: {folder}")
