"""The warnings that training printed, except for rollbacks, which a page shows beside its gains.

Those that the folder does not store are recomputed.
"""

from lightning_cohort.evaluation.conditions import changes
from lightning_cohort.evaluation.health import HealthMonitor, declines, lack_of_signal
from lightning_cohort.records import Metrics
from lightning_cohort.run.folder import RunFolder, validated
from lightning_cohort.run.transcripts import read_turns


def run_warnings(folder: RunFolder, metrics: Metrics) -> list[str]:
    health, history = HealthMonitor(), folder.conditions()
    found: list[str] = []
    for step, path in folder.training_transcripts().items():
        answers = [(turn["policy"], turn["episode"], turn["answer"]) for turn in read_turns(path)]
        found += health.warnings(step, metrics.get(step, {}), answers)
    found += [message for _, message in declines(metrics, health.policies, history)]
    found += folder.method_warnings()
    found += changes(validated(metrics), history)
    return found + lack_of_signal(metrics, health.policies)
