"""The probe's findings as tables, advice and a plot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_cohort.evaluation.decoding import DecodedAs
from lightning_cohort.evaluation.intervals import Estimate
from lightning_cohort.evaluation.text_tables import aligned, format_estimate

_SHOWN = ("agreement", "kappa", "kappa_of_replies", "complementarity", "wrong_agreement")
_UNEVEN = 0.2  # A gap in self-consistency


def recommendation(found: Mapping[str, Any]) -> list[str]:
    """The pairs, best first. Any in which one model would harm the other come last."""
    judge = _with_labels if found["labeled"] else _without_labels
    ranked = sorted(judge(found, pair) for pair in found["pairs"] if len(set(pair["models"])) == 2)
    lines = [f"{rank}. {advice}" for rank, (*_, advice) in enumerate(ranked, 1)]
    if all(is_risky for is_risky, *_ in ranked):
        lines.append("No pair is safe as it stands. Try models that are nearer in strength.")
    if not found["labeled"]:
        lines.append(
            "With no labels, a model that is consistently wrong looks like a good peer. "
            "Label 200 problems and probe again."
        )
    return lines


def _with_labels(found: Mapping[str, Any], pair: Mapping[str, Any]) -> tuple[bool, float, str]:
    a, b = pair["models"]
    pooled, apart = pair["pooled_vote_accuracy"]["value"], pair["complementarity"]["value"]
    weaker, own = sorted(found["models"][name]["vote_accuracy"]["value"] for name in (a, b))
    cost = -pooled - weaker  # The pooled vote alone would not penalize a useless partner.
    advice = (
        f"{a} + {b}: their pooled vote is right on {pooled:.0%} of the problems, and the better "
        f"one's own vote on {own:.0%}. Exactly one of them is right on {apart:.0%}."
    )
    for student, peer, net in ((a, b, pair["net_for_first"]), (b, a, pair["net_for_second"])):
        if net["high"] < 0 or net["value"] <= -0.1:
            verb = "would" if net["high"] < 0 else "may"
            advice += (
                f" WARNING: {peer} {verb} drag {student} down: its vote misleads on "
                f"{-net['value']:.0%} more of the problems than it corrects. "
                f"{_remedy(student, peer)}"
            )
            return True, cost, advice
    if own < 0.1:
        return True, cost, f"{advice} WARNING: nearly every vote is wrong, or abstains."
    if apart < 0.05:
        advice += " They have little to teach each other."
    return False, cost, advice


def _without_labels(found: Mapping[str, Any], pair: Mapping[str, Any]) -> tuple[bool, float, str]:
    (low, shaky), (high, steady) = sorted(
        (found["models"][name]["self_consistency"]["value"], name) for name in pair["models"]
    )
    advice = (
        f"{steady} + {shaky}: their votes agree on {pair['agreement']['value']:.0%} of the "
        f"problems, and their commonest answers hold {high:.0%} and {low:.0%} of their replies."
    )
    if is_uneven := high - low > _UNEVEN:
        advice += (
            f" WARNING: {shaky} is far less consistent, and may drag {steady} down. "
            f"{_remedy(steady, shaky)}"
        )
    return is_uneven, -low, advice


def _remedy(strong: str, weak: str) -> str:
    return (
        f"Give `fit` a labeled data.val, so that rollback can undo any harm that {weak} does to "
        f"{strong}. A `vote_threshold` is unlikely to protect it."
    )


def text(found: Mapping[str, Any]) -> str:
    models, pairs = _rows(found)
    vote = DecodedAs(found["temperature"], found["top_p"], found["samples"], "vote")
    title = f"{found['problems']} problems, {vote}, with 95% intervals"
    return "\n\n".join([title, _table(models), _table(pairs), "\n".join(found["recommendation"])])


def plot(found: Mapping[str, Any]) -> Figure:
    models, pairs = _rows(found)
    figure = Figure(figsize=(9, 2 + 0.55 * (len(models) + len(pairs))), layout="constrained")
    panels = figure.subplots(2, sharex=True, height_ratios=[len(models), len(pairs)])
    for axes, rows in zip(panels, (models, pairs), strict=True):
        keys = list(next(iter(rows.values())))
        for number, key in enumerate(keys):
            heights = np.arange(len(rows)) + 0.7 * ((number + 0.5) / len(keys) - 0.5)
            cells = [[row[key][end] for row in rows.values()] for end in ("value", "low", "high")]
            values, low, high = np.array(cells, dtype=float)  # None becomes NaN, and is not drawn.
            axes.hlines(heights, low, high, color=f"C{number}")
            axes.plot(values, heights, "o", color=f"C{number}", label=key)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.grid(axis="x", alpha=0.3)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.suptitle(f"{found['problems']} problems, with 95% intervals")
    return figure


def _rows(found: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    pairs = {}
    for pair in found["pairs"]:
        a, b = pair["models"]
        pairs[f"{a} + {'itself' if a == b else b}"] = {k: pair[k] for k in _SHOWN if k in pair}
    return found["models"], pairs


def _table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    def cell(found: Mapping[str, Any]) -> str:
        if found["value"] is None:
            return "undefined"
        return format_estimate(Estimate(found["value"], found["low"], found["high"]), digits=2)

    header = ["", *next(iter(rows.values()))]
    return aligned([header, *([name, *map(cell, row.values())] for name, row in rows.items())])
