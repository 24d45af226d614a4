"""The recipe's keys as flags, for `--help-all` and `--model.method.help CoRL`."""

from jsonargparse import ArgumentParser

from lightning_cohort.recipe.classes import built_in_names, find_class
from lightning_cohort.recipe.sections import CLASSES
from lightning_cohort.tasks import Task


def add_recipe_keys(parser: ArgumentParser) -> None:
    for name in built_in_names(Task):  # jsonargparse lists only the classes that are imported.
        find_class(Task, name, "model.task")
    parser.add_argument("--seed_everything", type=int, default=0, help="The seed of the run.")
    for key, cls in CLASSES.items():
        parser.add_class_arguments(cls, key, fail_untyped=False)
