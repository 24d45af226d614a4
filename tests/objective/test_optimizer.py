import pytest

from lightning_cohort.objective.optimizer_settings import OptimizerSettings, hyperparameters


@pytest.mark.parametrize(
    ("schedule", "after_warmup"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 0.8, 0.6, 0.4]),
        ("cosine", [1, 0.882843, 0.6, 0.317157]),
    ],
)
def test_warm_up_then_decay(schedule, after_warmup):
    settings = OptimizerSettings(warmup_ratio=0.2, schedule=schedule, final_lr_ratio=0.2)
    rates = [hyperparameters(settings, 1.0, step, 5)["lr"] for step in range(5)]
    assert rates == pytest.approx([0.5, *after_warmup], rel=1e-5)
