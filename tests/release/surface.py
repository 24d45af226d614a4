"""Describe the public surface of the installed package, through public names alone."""

import inspect
import io
import re
from contextlib import redirect_stdout, suppress
from importlib import import_module
from importlib.metadata import entry_points

import yaml

MODULES = ("", ".methods", ".methods.cosir", ".rewards", ".tasks", ".data")
EXAMPLES = ("examples.brevity", "examples.tutoring")
# The docs list no other class's members.
_WITH_MEMBERS = ("CohortTrainer", "Episode", "Method", "RunReport", "Task", "Turn")
_PLAIN = (bool, int, float, str, type(None))


def command(*arguments):
    """Run the `lightning-cohort` command in this process, and return what it prints."""
    [script] = entry_points(group="console_scripts", name="lightning-cohort")
    with redirect_stdout(io.StringIO()) as printed:
        try:
            script.load()([str(argument) for argument in arguments])
        except SystemExit as stop:
            assert not stop.code, f"{arguments} ended with the status {stop.code}"
    return printed.getvalue()


def parameters(function):
    """Each parameter's name and kind, with its default where that is plain data."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        found.append({"name": parameter.name, "kind": parameter.kind.name})
        found[-1]["required"] = parameter.default is parameter.empty
        if isinstance(parameter.default, _PLAIN):
            found[-1]["default"] = parameter.default
    return found


def python_names(documented):
    """The parameters of each name and member that the docs show. None if it takes no call."""
    found = {}
    for path in (*(f"lightning_cohort{name}" for name in MODULES), *EXAMPLES):
        module = import_module(path)
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", None) == path]
        for name in getattr(module, "__all__", own):
            if not _is_shown(name, documented):
                continue
            value = getattr(module, name)
            found[f"{path}:{name}"] = _shown_parameters(value, documented)
            for member in _members(value, documented) if inspect.isclass(value) else ():
                found[f"{path}:{name}.{member}"] = _described(getattr(value, member))
    return found


def _is_shown(name, documented):
    code = re.findall(r"```.*?```|`[^`\n]+`", documented, re.DOTALL)
    return any(re.search(rf"\b{name}\b", part) for part in code)


def _shown_parameters(value, documented):
    found = _described(value)
    return found and [
        each
        for each in found
        if each["kind"] != "KEYWORD_ONLY" or _is_shown(each["name"], documented)
    ]


def _members(cls, documented):
    if cls.__name__ not in _WITH_MEMBERS:
        return []
    ours = [base for base in cls.__mro__ if base.__module__.startswith("lightning_cohort")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    if cls.__module__ == "lightning_cohort.records":  # Its fields are the constructor's parameters.
        names -= inspect.signature(cls).parameters.keys()
    return sorted(name for name in names if re.search(rf"[`.]{name}[`(]", documented))


def _described(value):
    if inspect.isclass(value) or inspect.isfunction(value):
        with suppress(ValueError):  # An exception has no signature.
            return parameters(value)
    return None


def flags():
    """Each command's flags."""
    names = re.findall(r"^    (\w+) ", command("--help"), re.MULTILINE)
    flag = re.compile(r"(?:^  |, )(--?[a-z][\w-]*)", re.MULTILINE)
    return {name: sorted(flag.findall(command(name, "--help"))) for name in names}


def bundled_recipes():
    return [line.split()[0] for line in command("recipes").splitlines()]


def resolved(name):
    """A bundled recipe with every key. A `bench-` recipe is a layer, and needs one beneath it."""
    layers = ["--config=corl-16gb"] * name.startswith("bench-") + [f"--config={name}"]
    return yaml.safe_load(command("fit", *layers, "--print_config"))


def models_and_data(recipe):
    """What a bundled recipe's runs need in order to resume."""
    data = {key: recipe["data"][key] for key in ("train", "val", "imitation", "shuffle")}
    sets = {name: held["source"] for name, held in (recipe["data"]["benchmarks"] or {}).items()}
    return {"policies": recipe["model"]["policies"], "data": data, "benchmarks": sets}


def leaves(mapping, prefix=""):
    """A nested mapping's values by dotted key."""
    found = {}
    for key, value in mapping.items():
        nested = isinstance(value, dict) and value
        found |= leaves(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return found
