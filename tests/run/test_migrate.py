import pytest
import yaml

from lightning_cohort import CohortError
from lightning_cohort.core.alike import differences, settings_of
from lightning_cohort.core.describe import describe
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.run import migrate

PEER = {"model": "x", "api": "http://127.0.0.1:8000/v1"}


def migrated(policy):
    return migrate.recipe({"model": {"assistants": {"a": policy}}})["model"]["assistants"]["a"]


def test_a_policy_with_the_old_default_key_becomes_what_is_written_today():
    flags = ["--config=quickstart", f"--model.assistants={ {'a': PEER} }"]
    by_command = Recipe(flags).resolved()["model"]["assistants"]["a"]
    for today in (by_command, describe(PolicySettings(**PEER))):
        old = {key: value for key, value in today.items() if key != "api_rate_limit_wait"}
        assert migrated(old | {"api_key_env": "OPENAI_API_KEY"}) == today
        assert migrated(old | {"api_key_env": "MY_KEY"}) == today | {"api_key_env": "MY_KEY"}


@pytest.mark.parametrize("policy", [PEER, describe(PolicySettings(**PEER))])
def test_a_key_that_the_user_named_stays(policy):
    named = policy | {"api_key_env": "OPENAI_API_KEY"}
    assert migrated(named) == named | {"prompt_format": "dialogue"}


def test_a_cosir_recipe_with_no_ending_weight_is_like_a_new_one_with_a_weight_of_0():
    flags = ["--model.policies.a=x", "--model.validation.average_samples=false"]
    flags += ["--model.method=CoSIR"]
    old = Recipe(flags).resolved()
    for key in ("evaluator", "ending_weight"):
        old["model"]["method"]["init_args"].pop(key, None)

    def changed(*own):
        both = migrate.recipe(old), Recipe([*flags, *own]).resolved()
        return [each.key for each in differences(*map(settings_of, both))]

    assert changed("--model.method.ending_weight=0") == []
    assert changed() == ["model.method.init_args.ending_weight"]


def test_a_stored_cosir_recipe_equals_a_new_one_and_a_users_own_is_refused(tmp_path):
    flags = ["--model.policies.a=x", "--model.validation.average_samples=false"]
    today = Recipe([*flags, "--model.method=CoSIR"]).resolved()
    old = Recipe([*flags, "--model.method=CoSIR", "--model.task=MathTask"]).resolved()
    old["model"]["method"]["init_args"]["discount"] = 0.9
    assert migrate.recipe(old) == today == migrate.recipe(today)
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(old))
    with pytest.raises(CohortError, match=r"Unknown key model\.method\.discount"):
        Recipe(file=tmp_path / "mine.yaml")
