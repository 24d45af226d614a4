"""Shorten jsonargparse's errors."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

_TRL_KEYS = {
    "beta": "model.loss.kl_coef",
    "epsilon": "model.loss.clip_low",
    "epsilon_high": "model.loss.clip_high",
    "num_generations": "the method's group_size",
    "max_completion_length": "model.rollout.max_new_tokens",
    "learning_rate": "model.optimizer.lr",
}


def explain(message: str, built_in: Mapping[str, Sequence[type]], known: set[str]) -> str:
    """jsonargparse lists every type that it tried. Keep only the key and the fix."""
    key = ".".join(re.findall(r"(?:Parser key \"|Group ')([\w.]+)", message))
    unknown = re.search(
        r"[Oo]ption '([^']+)' is not accepted|does not accept option '([^']+)'"
        r"|[Uu]nrecognized arguments: --([^\s=]+)",
        message,
    )
    if unknown:
        path = ".".join(filter(None, (key, *unknown.groups())))
        wrong = next((part for part in path.split(".") if part not in known), "")
        # jsonargparse leaves out the name under which a model stands.
        path = re.sub(r"^model\.(policies|assistants)\.", r"\g<0>NAME.", path)
        near = get_close_matches(wrong, known, n=1, cutoff=0.7)
        hint = f"Did you mean '{near[0]}'?" if near else "docs/recipes.md lists every key."
        if wrong in _TRL_KEYS:
            hint = f"TRL's {wrong} is {_TRL_KEYS[wrong]} here. docs/trl.md lists the others."
        return f"Unknown key {path}. {hint}"
    if key in built_in and "abstract" in message:
        return f"{key} is incomplete: a Task needs `extract`, and a Method needs `score`."
    if key in built_in and re.search("import|subclass|No module|no attribute", message):
        names = ", ".join(cls.__name__ for cls in built_in[key])
        cause = message.strip().splitlines()[-1].strip(" -")
        given = re.search(r"(?:import path string:|No module named|no attribute) (\S+)", message)
        cause = f"cannot find {given[1]}" if given else cause
        return f"{key}: {cause}. Use one of {names}, or your.module.Class."
    expected = re.findall(r"Expected an? (?:<class '(\w+)'>|typing\.Literal\[(.*?)\])", message)
    kinds = dict.fromkeys(kind or choices for kind, choices in expected if kind != "NoneType")
    values = re.findall(r"(?:Got|Given) value: (?!NestedArg)(.*)", message)
    if key.startswith("model.") and re.search("dot import path|a dict with class_path", message):
        kinds = {"a mapping of settings": None}
    if key and kinds and values:
        hint = " TRL's dapo, grpo and dr_grpo are values of `normalization`: see docs/trl.md."
        hint *= key.endswith("loss_type")
        return f"{key} is {values[0]}, but must be {' or '.join(kinds)}.{hint}"
    return " ".join(message.split())[:600]
