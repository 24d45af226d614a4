"""What `fit` and `validate` print at their end: the tables of held-out scores."""

from collections.abc import Mapping, Sequence

from lightning_cohort.analysis.recommendation import deployment_advice
from lightning_cohort.analysis.summary import run_summary, summarize
from lightning_cohort.core.console import warn
from lightning_cohort.evaluation.caveats import picked_caveat, unproven_caveat
from lightning_cohort.evaluation.conditions import changes
from lightning_cohort.evaluation.health import lack_of_signal
from lightning_cohort.evaluation.held_out import Estimates, flat, transfer_sums
from lightning_cohort.evaluation.text_tables import aligned, by_score
from lightning_cohort.records import Metrics
from lightning_cohort.run.folder import RunFolder, validated
from lightning_cohort.run.scores import Scores
from lightning_cohort.training.loggers import log_metrics
from lightning_cohort.training.module import CohortModule


def print_outcome(module: CohortModule, folder: RunFolder, rows: Metrics) -> None:
    """Print the held-out scores and gains, what to deploy, and where the adapters are."""
    names = list(module.teams)
    if module.trainer.datamodule.val_problems:  # type: ignore[attr-defined]
        if summary := str(run_summary(folder)):
            print(f"{summary}\n")
        if choice := deployment_advice(folder):
            print(f"To deploy: {choice}")
    for sentence in folder.rollbacks():
        print(sentence)
    print(f"Final adapters: {folder.adapters}")
    for name in names:
        if best := folder.best_score(name):
            key = best["metric"]
            size = f", {best['problems']} problems" if best["problems"] else ""
            print(
                f"Best of {name}: {key} {best[key]:.3f} ({best['decoding']}{size}) at step "
                f"{best['step']}, in {folder.best / name}. {picked_caveat('It')}"
            )
            if module.method.requirements.supervised and not best["step"]:
                warn(
                    f"{folder.best / name} holds none of this run's training, since no validation "
                    f"was as good as the start's, so it is no warm start. {folder.adapters / name} "
                    "has the final adapter. Read the transcripts of the last validation."
                )
    has_accuracy = any(f"val/{names[0]}/accuracy" in row for row in rows.values())
    if not folder.best.exists() or not (has_accuracy or module.collector.scoring.replaces_score):
        print(f"Accuracy is unknown: no labeled validation ran. {unproven_caveat(rows)}")
    changed = changes(validated(rows), folder.conditions())
    for message in (*changed, *lack_of_signal(rows, module.cohort.local_policies)):
        warn(message)


def print_validation(module: CohortModule, validations: Sequence[Mapping[str, Scores]]) -> None:
    """Print each set's tables. Given two validations, also print and log the gains."""
    *earlier, last = validations
    summary = summarize([(earlier[0][k] if earlier else None, last[k]) for k in last])
    print(summary)
    sums = {f"step {next(iter(each.values())).step}": _sums(module, each) for each in validations}
    if earlier:
        gains = {
            name: {
                (x.team, x.metric): x.gain.estimate
                for x in summary.lines
                if x.gain and x.after is scores
            }
            for name, scores in last.items()
        }
        sums["gain"] = logged = _transfer_metrics(module, gains)
        for name, scores in last.items():
            logged = logged | flat(scores.set, gains[name])
        metrics = {f"gain/{key}": value for key, value in logged.items()}
        log_metrics(module.loggers, metrics, module.completed_steps)
    if kinds := {type(x.held.task) for x in module.scores.values() if x.held.task.is_transfer}:
        print(
            f"\nThe accuracies above in percent, summed over {len(kinds)} of the 7 transfer tasks\n"
            f"{aligned(by_score('transfer', sums, list(module.teams)))}\n"
            "The prompts and some problems are ours, so this is not the CoSIR paper's SUM. "
            "docs/transfer.md lists the differences."
        )


def _sums(module: CohortModule, validation: Mapping[str, Scores]) -> dict[str, float]:
    accuracies = {
        name: {
            (team, "accuracy"): scores.estimate(team, "accuracy")
            for team in scores.names
            if "accuracy" in scores.metrics(team)
        }
        for name, scores in validation.items()
    }
    return _transfer_metrics(module, accuracies)


def _transfer_metrics(module: CohortModule, by_set: Mapping[str, Estimates]) -> dict[str, float]:
    return flat("transfer", transfer_sums((module.scores[k].held, v) for k, v in by_set.items()))
