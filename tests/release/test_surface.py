"""A program written against a release keeps working. These tests use public names only."""

import json
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from tests.release import surface

RELEASES = sorted(Path(__file__).parent.glob("*.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
# None is still 2 GB on a CPU. On a GPU it is what the card has to spare, which changes only speed.
NEW_DEFAULTS = {"lightning_cohort:RolloutCallback: the default of kv_cache_gb was 2.0"}
# None is sized from the device, which changes only memory, speed and rounding.
NEW_DEFAULTS |= {"lightning_cohort:CohortModule: the default of micro_batch_tokens was 1024"}
# The changelog has the upgrade step for each of these.
BREAKS = {f"lightning_cohort.{x}:CoSIR: discount is gone" for x in ("methods", "methods.cosir")}


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text())


def breaks(then, now):
    """Why some call that suited the parameters `then` would fail, or mean something else, now."""
    old, new = ({parameter["name"]: parameter for parameter in each} for each in (then, now))
    old_order, new_order = (
        [name for name, parameter in each.items() if parameter["kind"] in POSITIONAL]
        for each in (old, new)
    )
    if new_order[: len(old_order)] != old_order:
        yield f"its positional parameters were {old_order}"
    for name, parameter in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif "default" in parameter and new[name].get("default", ...) != parameter["default"]:
            yield f"the default of {name} was {parameter['default']!r}"
    for name, parameter in new.items():
        is_needed = parameter["required"] and not parameter["kind"].startswith("VAR_")
        if is_needed and not old.get(name, {}).get("required"):
            yield f"{name} is now required"


def test_the_comparison_of_signatures_finds_each_kind_of_break():
    def found(function):
        return list(breaks(surface.parameters(lambda a, b=1: 0), surface.parameters(function)))

    assert not found(lambda a, b=1, c=2, *, d=3: 0)
    broken = [lambda b=1, a=0: 0, lambda a: 0, lambda a, b=2: 0, lambda a, b=1, *, c: 0]
    assert all(map(found, [*broken, lambda a, *, b=1: 0]))


def test_python_names_and_signatures(released):
    faults = []
    for key, then in released["python"].items():
        module, name = key.split(":")
        value = reduce(getattr, name.split("."), import_module(module))
        if then is not None:
            faults += [f"{key}: {fault}" for fault in breaks(then, surface.parameters(value))]
    assert set(faults) <= NEW_DEFAULTS | BREAKS


def test_commands_and_flags(released):
    now = surface.flags()
    for command, flags in released["flags"].items():
        assert set(flags) <= set(now[command]), command


def test_every_recipe_key_is_accepted_and_keeps_its_value(released, tmp_path):
    (tmp_path / "all.yaml").write_text(yaml.safe_dump(released["settings"], sort_keys=False))
    printed = surface.command("fit", "--config", tmp_path / "all.yaml", "--print_config")
    now = surface.leaves(yaml.safe_load(printed))
    changed = [k for k, v in surface.leaves(released["settings"]).items() if now.get(k, ...) != v]
    assert [key for key in changed if "api_key_env" not in key] == []  # Its old default is removed.


@pytest.mark.slow
def test_bundled_recipes_keep_their_models_and_data(released):
    for name, then in released["recipes"].items():
        if name == "quickstart":  # The changelog has its upgrade step.
            continue
        # Those releases printed the texts of this filter as booleans.
        texts = '["yes", "no", "true", "false"]'
        then = json.loads(json.dumps(then).replace("[true, false, true, false]", texts))
        now = surface.models_and_data(surface.resolved(name))
        assert list(now["policies"]) == list(then["policies"]), name
        assert now["data"] == then["data"], name
        # The default of api_key_env was OPENAI_API_KEY, which sent that key to any server.
        kept = {k: v for k, v in surface.leaves(then).items() if not k.endswith(".api_key_env")}
        assert kept.items() <= surface.leaves(now).items(), name
