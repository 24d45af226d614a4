"""Which policy or team to deploy, and how sure that choice is."""

from dataclasses import dataclass
from math import comb
from statistics import fmean

from lightning_cohort.analysis.phrases import counted
from lightning_cohort.evaluation.caveats import picked_caveat
from lightning_cohort.evaluation.differences import gain
from lightning_cohort.evaluation.text_tables import format_gain
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.scores import Scores


@dataclass(frozen=True)
class Recommendation:
    """`ranking` has each policy and team with the metric that ranks it, the best first."""

    scores: Scores
    ranking: list[tuple[str, str]]

    @property
    def team(self) -> str:
        return self.ranking[0][0]

    def __str__(self) -> str:
        scores, (team, metric) = self.scores, self.ranking[0]
        values = scores.by_problem(team, metric)
        text = (
            f"{team}, whose {metric} is {fmean(values.values()):.3f} on "
            f"{counted(len(values), 'problem')} of data.val at step {scores.step} "
            f"({scores.decoding(team, metric)})."
        )
        if unscored := ", ".join(scores.unscored_teams):
            text += (
                f" That validation left out {unscored}, which `validate --ckpt_path last` scores."
            )
        if len(self.ranking) == 1:
            return text
        second, theirs = self.ranking[1][0], scores.by_problem(*self.ranking[1])
        lead = gain({0: values}, {0: theirs}, scores.scale(metric, [values, theirs]))
        # Any pair of the candidates might have come first and second.
        is_clear = lead and lead.is_clear(comb(len(self.ranking), 2))
        sureness = "is a clear lead" if is_clear else "may be chance"
        if lead and not is_clear and lead.is_clear(1):
            sureness += f": its interval does not allow for picking the best of {len(self.ranking)}"
        margin = f"The gap to {second}, {format_gain(lead)}, {sureness}."
        return f"{text} {margin} {picked_caveat('The winner')}"


def recommend(scores: Scores | None, metric: str | None = None) -> Recommendation | None:
    """Rank by `metric`, or else by the run's own. A policy costs less, so it wins a tie."""
    if scores is None:
        return None
    metric = metric or scores.best_metric
    # Means over samples do not say how a team's answer compares with a policy's.
    names = (scores.averages_samples and scores.teams) or scores.names
    candidates = [
        (team, scores.main_metric(team) if metric in (None, "accuracy") else str(metric))
        for team in names
    ]

    def rank(candidate: tuple[str, str]) -> tuple[float, bool]:
        sign = scores.sign(candidate[1])
        return -sign * fmean(scores.by_problem(*candidate).values()), candidate[0] in scores.teams

    ranking = sorted((each for each in candidates if scores.by_problem(*each)), key=rank)
    return Recommendation(scores, ranking) if ranking else None


def deployment_advice(folder: RunFolder) -> Recommendation | None:
    """The run's recommendation, if it has more than one policy or team to choose from."""
    choice = recommend(folder.latest_scores())
    return choice if choice and len(choice.ranking) > 1 else None
