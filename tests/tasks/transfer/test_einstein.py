"""Einstein Puzzles, played by scripts that read nothing but their prompts."""

import json
import re
from itertools import product

import pytest

from lightning_cohort import CohortError, Problem
from lightning_cohort.data import read_problems
from lightning_cohort.tasks import EinsteinTask
from tests.tasks.playing import episodes_of, play

BINS = [f"{row}_{column}_bin" for row in ("top", "bottom") for column in ("left", "right")]
SAME = {
    "bin": (True, True),
    "row": (True, False),
    "column": (False, True),
    "diagonal": (False, False),
}
# Block 0 goes bottom right, 1 bottom left, 2 top right, 3 top left. Player 1 starts with 0 and 1.
KNOWN = Problem("4_0022_3120_0001_012")
PUZZLES = read_problems({"generator": "einstein", "size": 30})


def section(prompt, heading):
    return re.findall(r"(?m)^(?:- |\d+\. )(.*)", prompt.partition(heading)[2].partition("\n\n")[0])


def layouts(rules, count):
    """Every way to place the blocks that the rules allow."""

    def holds(goals, first, second, *rest):
        if second == "in":
            return goals[int(first[5:])] == rest[0]
        a, b = (goals[int(block[5:])].split("_") for block in (first, second))
        return (a[0] == b[0], a[1] == b[1]) == SAME[rest[1]]

    parts = [rule.strip("()").split(", ") for rule in rules]
    return [g for g in product(BINS, repeat=count) if all(holds(g, *rule) for rule in parts)]


def perfect(request):
    prompt = request.prompt
    rules, history = section(prompt, "Your rules:"), section(prompt, "The turns so far:")
    reach = re.search(r"You reach: (.*)\.", prompt)[1].split(", ")
    bins = [line.split(": ") for line in section(prompt, "The bins hold:")]
    places = {int(n): name for name, held in bins for n in re.findall(r"\d", held)}
    placed = [f"(block{n}, in, {place})" for n, place in places.items() if place in BINS]
    possible = layouts(rules + placed, len(places))
    unsettled = [n for n in places if len({goals[n] for goals in possible}) > 1]
    actions = [f"ask block{n}" for n in unsettled] if "just asked" in prompt else []
    asked = history and re.fullmatch(r"Player .: ask (.*\d)", history[-1])
    news = [r for r in rules[1:] if not any(f"share {r}" in line for line in history)]
    if "just asked" in prompt:
        news = [rule for rule in news if asked and asked[1] in rule]
        actions = sorted(actions, key=lambda action: sum(action in line for line in history))
    for block, place in places.items():
        goal = possible[0][block]
        if block not in unsettled and place in reach and place != goal:
            target = goal if goal in reach else "commonbin"
            actions = [f"move block{block} from {place} to {target}"] * (place != target) + actions
    action, *_ = [*(f"share {rule}" for rule in news), *actions, "pass"]
    return f"<THINK>Secret.</THINK><ACTION>{action}</ACTION>"


def test_each_puzzle_needs_both_players_rules():
    assert len({problem.id for problem in read_problems({"generator": "einstein"})}) == 300
    _, requests = play(EinsteinTask(max_turns=2), PUZZLES, lambda _: "")
    for number, puzzle in enumerate(PUZZLES):
        views = [section(r.prompt, "Your rules:") for r in requests if r.problem.id == puzzle.id]
        count = 4 + number % 3
        [goals] = layouts(views[0] + views[1], count)
        assert {*goals} == {*BINS} and min(len(layouts(view, count)) for view in views) > 1
        assert len({*views[0]} & {*views[1]}) > 1
        assert abs(2 * puzzle.id.split("_")[1].count("0") - count) <= 1


@pytest.mark.parametrize(
    ("mode", "problems"), [("both", PUZZLES[:9]), ("share", PUZZLES[9:12]), ("ask", [KNOWN])]
)
def test_a_perfect_pair_finishes_every_game(mode, problems):
    scores, requests = play(EinsteinTask(mode=mode), problems, perfect)
    assert (scores["accuracy"], scores["no_wrong_goal"], scores["answered"]) == (1, 1, 1)
    assert not any("Secret" in request.prompt for request in requests)
    assert {(r.policy, r.group[:8]) for r in requests} == {("a", "Player 1"), ("b", "Player 2")}


@pytest.mark.parametrize(("reply", "read"), [("<ACTION>pass</ACTION>", 1), ("I pass.", 0)])
def test_a_pair_that_does_nothing_scores_nothing(reply, read):
    scores, requests = play(EinsteinTask(), [KNOWN], lambda _: reply)
    assert (scores.pop("answered"), scores.pop("valid_actions")) == (read, read)
    assert scores == {"accuracy": 0, "no_wrong_goal": 0, "placed": 0}
    assert len(requests) == 30 and ("(failed)" in requests[-1].prompt) != read


def outcomes(actions, **options):
    replies = (f"<ACTION>{action}</ACTION>" for action in actions)
    task = EinsteinTask(max_turns=len(actions), **options)
    [episode], _ = episodes_of(task, [KNOWN], lambda _: next(replies))
    return [turn.notes["response"] == "It worked." for turn in episode.turns], episode.scores


def test_the_rules_of_each_action():
    steps = [
        ("move block0 from player1_bin to bottom_left_bin", False),  # Not its goal
        ("move block0 from player1_bin to commonbin", False),  # Out of reach
        ("Move block 0 from player1_bin to bottom_right_bin.", True),
        ("move block2 from player2_bin to top_right_bin", True),
        ("ask block1", False),  # It follows from this player's rules.
        ("ask block1", True),
        ("share (block1, block3, same, column)", False),  # The partner's rule
        ("share (block0, block2, same, column)", False),  # Both are placed.
        ("share (block1,block0,same,row)", True),
        ("ask block1", False),
        ("share (block0, block1, same, row)", False),  # Shared before
        ("move block9 from player2_bin to commonbin", False),
    ]
    valid, scores = outcomes([action for action, _ in steps])
    assert valid == [expected for _, expected in steps] and scores["placed"] == 0.5


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("both", [1, 1, 1, 0]),
        ("share", [0, 1, 1, 0]),
        ("ask", [1, 1, 0, 0]),
        ("none", [0, 0, 0, 0]),
    ],
)
def test_the_modes(mode, expected):
    actions = ["ask block3", "share (block1, block3, same, column)"]
    actions += ["share (block0, block1, same, row)", "ask block0"]
    assert outcomes(actions, mode=mode)[0] == expected


def test_a_game_that_ends_on_the_last_turn_is_won():
    moves = zip((0, 2, 1, 3), (1, 2, 1, 2), (BINS[3], BINS[1], BINS[2], BINS[0]), strict=True)
    _, scores = outcomes([f"move block{n} from player{p}_bin to {goal}" for n, p, goal in moves])
    assert (scores["accuracy"], scores["turns"]) == (1, 4)


def test_ids_are_read_from_the_names_of_files(tmp_path):
    path, source = tmp_path / "ids.json", {"generator": "einstein_ids"}
    path.write_text(json.dumps(["6_220002_312003_000221_12022", "a/4_0022_3120_0001_012_00.pkl"]))
    first, second = read_problems(source | {"path": str(path)})
    assert EinsteinTask().prompt(second) == EinsteinTask().prompt(KNOWN)
    assert section(EinsteinTask().prompt(first), "Your rules:") == [
        "(block0, in, bottom_right_bin)",
        "(block0, block1, same, row)",
        "(block2, block3, same, row)",
    ]
    path.write_text('["4_0022_3120_0001_012", "4_0022_3120_0021_012"]')
    with pytest.raises(CohortError, match=r"row 2: .* is no game id"):
        read_problems(source | {"path": str(path)})


@pytest.mark.parametrize("nest", [lambda a, b: {"4": a, "5": b}, lambda a, b: [a, b]])
def test_no_id_is_lost_in_a_nested_file(tmp_path, nest):
    ids = [problem.question.split()[-1] for problem in PUZZLES[:6]]
    (path := tmp_path / "ids.json").write_text(json.dumps(nest(ids[:3], ids[3:])))
    assert read_problems({"generator": "einstein_ids", "path": str(path)}) == PUZZLES[:6]


def test_trial_and_error_finishes_games_and_a_second_score_shows_it():
    def guessing(request):
        home, _, *goals = re.search(r"You reach: (.*)\.", request.prompt)[1].split(", ")
        for source in (home, "commonbin"):
            held = re.findall(r"block\d", re.search(rf"- {source}: (.*)", request.prompt)[1])
            for block, target in product(held, [*goals, "commonbin"]):
                is_tried = re.search(rf"move {block} from \w+ to {target}", request.prompt)
                if not is_tried and source != target:
                    return f"<ACTION>move {block} from {source} to {target}</ACTION>"
        return "<ACTION>pass</ACTION>"

    scores, _ = play(EinsteinTask(mode="none"), PUZZLES, guessing)
    assert scores["accuracy"] == 1 and scores["no_wrong_goal"] < 0.1
