"""The mistakes that the author of a method is likely to make."""

import pytest

from lightning_cohort import CohortDataModule, CohortError, CohortModule, CohortTrainer, Episode
from lightning_cohort.methods import GRPO, CoRewarding, Requirements
from tests import tiny


class OnlyA(tiny.HighFirst):
    def rollout(self, problems, generate):
        return self.sample_groups(["a"], problems, generate)


class Unscored(tiny.HighFirst):
    def score(self, episodes):
        super().score([Episode(e.problem, e.by("a")) for e in episodes])


class Ungrouped(tiny.HighFirst):
    def rollout(self, problems, generate):
        episodes = super().rollout(problems, generate)
        alone = [Episode(e.problem, [turn]) for e in episodes for turn in e.by("b")]
        return [Episode(e.problem, e.by("a")) for e in episodes] + alone


@pytest.mark.parametrize(
    ("method", "cause"),
    [(OnlyA, "no turn in any"), (Unscored, "no turn with a reward"), (Ungrouped, "only groups of")],
)
def test_a_policy_that_cannot_learn_is_named_with_the_cause(pair, tmp_path, capsys, method, cause):
    tiny.fit(tmp_path, pair, method=method(), steps=1)
    [line] = [x for x in capsys.readouterr().err.splitlines() if "is not learning" in x]
    assert f"policy 'b' is not learning: it has had {cause}" in line


class Percent(CoRewarding):
    def ema_decay(self, progress):
        return 99


class NoAverage(CoRewarding):
    requirements = Requirements()


class Plural(tiny.HighFirst):
    def score(self, episodes):
        episodes[0].turns[0].rewards = 1.0


@pytest.mark.parametrize(
    ("method", "fix"),
    [(Percent, "from 0 to 1"), (NoAverage, "ema=True"), (Plural, "not turn.rewards")],
)
def test_a_mistake_stops_the_run_before_its_first_update(llama, tmp_path, method, fix):
    with pytest.raises(CohortError, match=fix):
        tiny.fit(tmp_path, {"a": llama}, method=method(2))
    assert tiny.checkpoint(tmp_path)["global_step"] == 0


def test_functions_replace_only_grpos_own_score_whatever_a_subclass_requires(llama):
    class Quoting(GRPO):
        requirements = Requirements(quoted_replies=1)

    class Scoring(Quoting):
        def score(self, episodes):
            pass

    modules = [
        CohortModule({"a": llama}, cls(reward_funcs=lambda **_: [0])) for cls in (Quoting, Scoring)
    ]
    assert [module.collector.scoring.replaces_score for module in modules] == [True, False]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CohortDataModule(batch_size=2.5), "data.batch_size is 2.5, but must be a whole"),
        (lambda: CohortDataModule(shuffle="false"), "data.shuffle is the text"),
        (lambda: CohortTrainer(checkpoint_every_minutes=None), "trainer.checkpoint_every_minutes"),
        (lambda: CohortModule({}, GRPO(), micro_batch_tokens="8"), "model.micro_batch_tokens"),
        (lambda: CohortModule({}, GRPO(), task="MathTask"), "such as MathTask"),
    ],
)
def test_the_three_main_classes_check_their_arguments(make, message):
    with pytest.raises(CohortError, match=message):
        make()
