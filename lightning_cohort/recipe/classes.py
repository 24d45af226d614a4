"""Find the method or task that a recipe names."""

import inspect
import pkgutil
import sys
from itertools import accumulate

from lightning_cohort import methods, tasks
from lightning_cohort.core.errors import CohortError, first_line, require


def built_in_names(base: type) -> list[str]:
    """The short names of our methods, or of our tasks. Listing them imports no benchmark task."""
    if issubclass(base, tasks.Task):
        return [x for x in tasks.__all__ if x.endswith("Task") and x not in ("Task", "TeamTask")]
    classes = {name: getattr(methods, name) for name in methods.__all__}
    return [x for x, cls in classes.items() if _is_a(cls, base) and not inspect.isabstract(cls)]


def find_class(base: type, name: str, key: str) -> type:
    """The subclass of `base` with this short name or import path."""
    names = built_in_names(base)
    advice = f"Use one of {', '.join(names)}, or your.module.Class."
    if name in names:
        cls = getattr(tasks if issubclass(base, tasks.Task) else methods, name)
    else:
        require("." in name, f"{key}: cannot find {name}. {advice}")
        try:
            cls = pkgutil.resolve_name(name)
        except Exception as error:  # Importing the user's module may raise anything.
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise CohortError(f"{key}: cannot import {name} ({cause}). {advice}") from None
    require(_is_a(cls, base), f"{key}: {name} is not a {base.__name__}. {advice}")
    missing = ", ".join(f"`{hook}`" for hook in sorted(cls.__abstractmethods__))
    require(not missing, f"{key} is incomplete: {name} needs {missing}.")
    return cls


def class_path(cls: type) -> str:
    """The shortest import path of a class, such as lightning_cohort.tasks.MathTask."""
    for module in accumulate(cls.__module__.split("."), "{}.{}".format):
        if getattr(sys.modules.get(module), cls.__qualname__, None) is cls:
            return f"{module}.{cls.__qualname__}"
    return f"{cls.__module__}.{cls.__qualname__}"


def _is_a(found: object, base: type) -> bool:
    return inspect.isclass(found) and issubclass(found, base)
