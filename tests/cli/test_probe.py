import json
import weakref

import pytest
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

from lightning_cohort import Problem
from lightning_cohort.cli import main
from lightning_cohort.evaluation.diversity import Diversity
from lightning_cohort.evaluation.probe_summary import recommendation
from lightning_cohort.policies import base_model as base
from lightning_cohort.tasks import MathTask


def test_the_measures_on_a_worked_case():
    first = [["1", "1"], ["1", "1"], ["2", "2"], ["2", "2"], ["1", None], [None, None]]
    second = [["1", "1"], ["3", "3"], ["2", "2.0"], ["1", "1"], ["1", "2"], [None, None]]
    measure = Diversity(MathTask(), [Problem("?", "1")] * 6)
    found = {
        k: v["value"] for k, v in (measure.together(first, second) | measure.alone(first)).items()
    }
    expected = {"agreement": 2, "complementarity": 3, "wrong_agreement": 1, "net_for_first": 0}
    expected |= {"net_for_second": 1, "pooled_vote_accuracy": 2, "vote_accuracy": 3}
    expected |= {"pass_at_1": 2.5, "self_consistency": 4.5}
    assert {key: 6 * found[key] for key in expected} == pytest.approx(expected)
    assert measure.together([["2"]] * 6, [["3"]] * 6)["kappa"]["value"] is None


@pytest.mark.parametrize("answers", [["2"] * 10, ["1"] * 5 + ["2"] * 5])
def test_no_interval_has_zero_width(answers):
    measure, groups = Diversity(MathTask(), [Problem("?", "1")] * 10), [[x] for x in answers]
    found = measure.together(groups, groups) | measure.alone(groups)
    assert all(x["value"] is None or x["high"] - x["low"] > 0.2 for x in found.values())
    if "1" not in answers:
        wilson = binomtest(0, 10).proportion_ci(method="wilson")
        assert [found["pass_at_1"][end] for end in ("low", "high")] == pytest.approx([*wilson])


def test_a_weak_peer_is_warned_of_and_ranked_last():
    measure = Diversity(MathTask(), [Problem("?", "1")] * 100)
    right = {"weak": range(30), "good": range(80), "fine": range(20, 100)}
    answers = {k: [["1" if n in known else "2"] for n in range(100)] for k, known in right.items()}
    pairs = [("weak", "good"), ("good", "fine")]
    found = {"labeled": True, "models": {name: measure.alone(x) for name, x in answers.items()}}
    found["pairs"] = [{"models": p} | measure.together(*map(answers.get, p)) for p in pairs]
    best, worst = recommendation(found)
    assert best.startswith("1. good + fine") and "WARNING" not in best
    assert "weak would drag good down" in worst
    assert "rollback can undo any harm that weak does to good." in worst


@pytest.mark.parametrize(("peer", "is_warned_of"), [("2345", True), ("2222", False)])
def test_without_labels_only_an_unsure_peer_is_seen_and_the_advice_says_so(peer, is_warned_of):
    measure = Diversity(MathTask(), [Problem("?")] * 20)
    answers = {"peer": [list(peer)] * 20, "good": [list("1111")] * 20}
    found = {"labeled": False, "models": {name: measure.alone(x) for name, x in answers.items()}}
    found["pairs"] = [{"models": list(answers)} | measure.together(*answers.values())]
    pair, *_, caveat = recommendation(found)
    assert ("rollback can undo any harm that peer does to good." in pair) == is_warned_of
    assert "consistently wrong looks like a good peer" in caveat


@pytest.mark.slow
@pytest.mark.parametrize("labeled", [True, False])
def test_the_command_loads_one_model_at_a_time(tiny_model, tmp_path, monkeypatch, capsys, labeled):
    monkeypatch.chdir(tmp_path)
    rows = [{"question": f"{n}?", "answer": n % 2 if labeled else None} for n in range(40)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    loaded, load = [], base.load_model

    def watched(*arguments):
        assert not any(model() for model in loaded)
        model = load(*arguments)
        loaded.append(weakref.ref(model))
        return model

    monkeypatch.setattr(base, "load_model", watched)
    options = ["--data.train=rows.jsonl", "--model.task=tests.tiny.FirstByte", "--samples=3"]
    options += ["--model.rollout.max_new_tokens=2", "--output=out"]
    main(["probe", "--models", *map(tiny_model, ("llama", "gpt2", "qwen3")), *options])
    found = json.loads((tmp_path / "out/probe.json").read_text())
    kept = {}
    for row in map(json.loads, (tmp_path / "out/replies.jsonl").read_bytes().splitlines()):
        assert row["reply"] or row["answer"] is None
        draws = kept.setdefault(row["id"], {}).setdefault(row["team"], [[], []])
        draws[row["draw"]].append(row["answer"])
    assert kept == {each["id"]: each["draws"] for each in found["answers"]}
    assert (len(loaded), len(found["pairs"])) == (3, 6)
    assert (tmp_path / "out/probe.png").read_bytes().startswith(b"\x89PNG")
    assert ("kappa" in capsys.readouterr().out) == labeled

    def right(name, draw):
        groups = [(row["draws"][name][draw], row["label"]) for row in found["answers"]]
        return [2 * g.count(label) > len(g) - g.count(None) for g, label in groups]

    for pair in found["pairs"] * labeled:
        a, b = pair["models"]
        kappa = pair["kappa"]
        assert kappa["value"] == pytest.approx(
            cohen_kappa_score(right(a, 0), right(b, int(a == b)))
        )
        assert kappa["low"] < kappa["value"] < kappa["high"] < 1
