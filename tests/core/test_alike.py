import pytest

from lightning_cohort.core.alike import CODE, Difference, differences, settings_of


@pytest.mark.parametrize(
    ("then", "now", "keys"),
    [
        ({"a": 1}, {"a": 1.0, "b": None}, []),
        ({"a": 1}, {"a": 2, "b": 0}, ["a", "b"]),
        ({"temperature": 0, "top_p": 1}, {"temperature": 0, "top_p": 0.5}, []),
        ({"temperature": 1, "top_p": 1}, {"temperature": 1, "top_p": 0.5}, ["top_p"]),
        ({}, {f"f{CODE}": "x"}, []),
        ({f"f{CODE}": "y"}, {f"f{CODE}": "x"}, [f"f{CODE}"]),
        ({"task.api_key": "one"}, {"task.api_key": "another"}, []),
    ],
)
def test_which_facts_matter(then, now, keys):
    assert [each.key for each in differences(then, now)] == keys
    assert sorted(each.key for each in differences(now, then)) == keys


def test_only_shared_facts():
    found = differences({"a": 1, "b": 1}, {"a": 2, "c": 1}, shared_only=True)
    assert found == [Difference("a", 1, 2)]


def test_a_recipes_facts_leave_out_where_and_how_fast_it_runs():
    recipe = {"seed_everything": 1, "trainer": {"devices": 2, "max_steps": 3}, "model": {"x": {}}}
    assert settings_of(recipe) == {"trainer.max_steps": 3, "model.x": {}}


def test_empty_init_args_are_the_same_as_none():
    task = {"class_path": "mine.Yes"}
    assert settings_of({"task": task | {"init_args": {}}}) == settings_of({"task": task})
