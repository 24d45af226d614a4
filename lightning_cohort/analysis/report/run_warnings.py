"""The warnings that training printed, recomputed from a run's metrics and transcripts."""

from collections import defaultdict

from lightning_cohort.evaluation.conditions import changes
from lightning_cohort.evaluation.health import HealthMonitor, declines, lack_of_signal
from lightning_cohort.records import AVERAGE, Metrics
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.transcripts import read_turns


def run_warnings(folder: RunFolder, metrics: Metrics) -> list[str]:
    health, policies, found = HealthMonitor(), dict[str, None](), list[str]()
    for path in sorted(folder.transcripts.glob("train-*.jsonl")):
        answers: dict[str, dict[int, list[str | None]]] = defaultdict(lambda: defaultdict(list))
        for turn in read_turns(path):
            if not turn["policy"].endswith(AVERAGE):
                answers[turn["policy"]][turn["episode"]].append(turn["answer"])
        for name, groups in answers.items():
            row = metrics.get(turn["step"], {})
            found += health.warnings(turn["step"], name, row, [*groups.values()])
        policies |= dict.fromkeys(answers)
    history = folder.conditions()
    scored = [step for step, row in metrics.items() if any(k.startswith("val/") for k in row)]
    found += [message for _, message in declines(metrics, policies, history)]
    return [*found, *changes(scored, history), *lack_of_signal(metrics, policies)]
