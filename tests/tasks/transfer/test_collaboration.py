"""The six puzzles, against solvers that read only the text that an agent gets."""

import json
import re
from collections import Counter
from itertools import permutations, product

import pytest

from lightning_cohort.data import read_problems
from lightning_cohort.tasks import CollaborationTask
from tests.tasks.playing import play, text_of

PUZZLES = read_problems({"generator": "collaboration", "size": 48})


def routes(grid, passable):
    """All the paths from @ to * that enter no cell twice, up to a few hundred."""
    cells = {(r, c): mark for r, row in enumerate(grid) for c, mark in enumerate(row)}
    open_paths, found = [[next(cell for cell in cells if cells[cell] == "@")]], []
    while open_paths and len(found) < 300:
        *_, (r, c) = path = open_paths.pop()
        for step in {(r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)} - {*path}:
            if cells.get(step) == "*":
                found.append([*path, step])
            elif cells.get(step, "#") in passable:
                open_paths.append([*path, step])
    return found


def maze(text):
    rows = [row.split() for row in re.findall(r"(?:[#.?@*] ){6}[#.?@*]", text)]
    grid = [
        [min((view[c] for view in rows[r::7]), key="?".__eq__) for c in range(7)] for r in range(7)
    ]
    return [str(path) for path in routes(grid, ".?")]


def relaquery(text):
    parents = {child: parent for parent, child in re.findall(r"(\w+) is the parent of (\w+)", text)}
    names = []
    for great, name in re.findall(r"Who is the (great-)?grandparent of (\w+)", text):
        for _ in range(2 + bool(great)):
            name = parents.get(name)
        names.append(name)
    assert all(names) or not any(names)
    return [", ".join(names)] if all(names) else []


def schedule(text):
    free = {
        name: {int(hour) - int(zone) for hour in re.findall(r"(\d+):00", hours)}
        for name, zone, hours in re.findall(r"(\w+) lives in UTC(.\d)(.*)", text)
    }
    pairs = re.findall(r"needs (\w+) and (\w+)", text)
    if not all(a in free and b in free for a, b in pairs):
        return []
    return [", ".join(f"{max(free[a] & free[b])}:00" for a, b in pairs)]


def treesum(text):
    values = {node: int(n) for node, n in re.findall(r"Node (.) has the value (\d+)", text)}
    edges = set(re.findall(r"Node (.) is a child of node (.)", text))

    def total(node):
        return values[node] + sum(total(child) for child, parent in edges if parent == node)

    is_whole = len(values) == len(edges) + 1 == 9
    return [str(total(re.search(r"values of node (.)", text)[1]))] if is_whole else []


def order(text):
    names = re.findall(r"\w+", re.search(r"(?m)^(.*) ran a race", text)[1])
    pairs = re.findall(r"(\w+) finished ahead of (\w+)", text)
    fitting = (p for p in permutations(names) if all(p.index(a) < p.index(b) for a, b in pairs))
    return [*map(" > ".join, fitting)]


def logic(text):
    lists = [words.split(", ") for words in re.findall(r"The \w+s are (.*?)\.", text)]
    fixed = re.findall(r"The (\w+) house is house (\d)", text)
    tied = re.findall(r"The (\w+) house is( directly right of)? the (\w+) house", text)
    found = []
    for columns in product(*map(permutations, lists)):
        house = {word: n for column in columns for n, word in enumerate(column, 1)}
        if all(house[word] == int(n) for word, n in fixed) and all(
            house[a] - house[b] == bool(right) for a, right, b in tied
        ):
            found.append("\n".join(map(" ".join, zip(*columns, strict=True))))
    return found


def solutions(problem, text):
    return globals()[problem.fields["kind"]](text)


def sharing(request):
    """It passes on its part, and submits once all that it has read leaves one solution."""
    text = text_of(request)
    if "[other agent]:" in text or request.role == "solo":
        [answer] = solutions(request.problem, request.prompt[0]["content"])
        return f"I have it.\n**ACTI!** {answer}\n\nThanks, Ada 1."
    return text.partition("Your part:\n")[2].partition("\n\n")[0]


def test_a_pair_that_shares_solves_every_puzzle_and_so_does_one_agent_with_both_views():
    scores, _ = play(CollaborationTask(), PUZZLES[:18], sharing, team="a")
    assert (scores.pop("tax"), scores.pop("messages")) == (0, 2)
    assert set(scores.values()) == {1} and len(scores) == 10


@pytest.mark.parametrize("problem", PUZZLES, ids=lambda problem: problem.id)
def test_one_view_settles_nothing(problem):
    for view in problem.fields["views"]:
        assert len(solutions(problem, f"{problem.question}\n{view}")) != 1


def test_each_view_of_a_tree_holds_a_part_of_the_sum():
    for problem in read_problems({"generator": "collaboration", "kinds": "treesum", "size": 200}):
        views = problem.fields["views"]
        for view, other in (views, views[::-1]):
            text = "\n".join([problem.question, view, re.sub(r"value \d+", "value 0", other)])
            assert 0 < int(treesum(text)[0]) < json.loads(problem.fields["truth"])


def test_a_pair_that_never_submits_pays_the_whole_tax():
    def reply(request):
        return sharing(request) if request.role == "solo" else "<think>ACTI! 7</think>Say ACTI!"

    scores, requests = play(CollaborationTask(rounds=3), PUZZLES[3:4], reply, team="a")
    assert (scores["accuracy"], scores["answered"], scores["tax"]) == (0, 0, 1)
    assert [m["role"] for m in requests[5].prompt] == ["user", "assistant"] * 2 + ["user"]
    assert requests[5].prompt[-1]["content"] == "[other agent]: Say ACTI!"
    assert [request.role for request in requests] == ["message"] * 6 + ["solo"] * 2
    assert "solo" not in play(CollaborationTask(rounds=1), PUZZLES[3:4], reply, team="ab")[0]


def score(problem, answer):
    task = CollaborationTask(rounds=1, solo=False)
    return play(task, [problem], lambda _: f"ACTI! {answer}")[0]["accuracy"]


def test_partial_scores():
    _, kin, hours, tree, race, grid = PUZZLES[:6]
    truth = {id(p): json.loads(p.fields["truth"]) for p in PUZZLES[:6]}
    assert score(kin, [truth[id(kin)][0]] * 3) == pytest.approx(1 / 3, abs=1e-4)
    assert score(hours, [truth[id(hours)][0], 0, 23]) == pytest.approx(1 / 3, abs=1e-4)
    assert score(tree, truth[id(tree)] + 1) == score(tree, f"{truth[id(tree)]} or 3") == 0
    first, second, *rest = truth[id(race)]
    assert score(race, [second, first, *rest]) == pytest.approx(20 / 21, abs=1e-4)
    assert score(race, truth[id(race)][::-1]) == score(race, [first] * 7) == 0
    cells = truth[id(grid)]
    assert score(grid, cells[3:6] + cells[:3] + cells[6:]) == 0.5


def test_a_maze_is_scored_by_progress_in_any_convention():
    problem = PUZZLES[0]
    [path] = routes(json.loads(problem.fields["truth"]), ".")
    assert score(problem, [(c + 1, 7 - r) for r, c in path]) == 1
    assert score(problem, path[:5] + path[6:]) == pytest.approx(4 / (len(path) - 1), abs=1e-4)
    assert score(problem, path[:2] * 30 + path[:1]) == 0


def test_no_place_among_a_persons_free_hours_is_a_good_guess():
    places = Counter()
    for problem in read_problems({"generator": "collaboration", "kinds": "schedule"}):
        lines = problem.fields["views"][0].splitlines()
        for line, hour in zip(lines, json.loads(problem.fields["truth"]), strict=True):
            zone, *hours = map(int, re.findall(r"[-+]\d|\d+(?=:)", line))
            places[hours.index(hour + zone)] += 1
    assert len(places) == 5 and max(places.values()) < 0.25 * places.total()


def test_answers_as_models_lay_them_out():
    _, _, hours, tree, race, grid = PUZZLES[:6]
    slots, _, names, cells = (json.loads(p.fields["truth"]) for p in (hours, tree, race, grid))
    assert score(hours, "".join(f"\n{n}. {hour}" for n, hour in enumerate(slots, 1))) == 1
    assert score(hours, [f"{(h - 1) % 12 + 1}:00 {'AP'[h > 11]}M" for h in slots]) == 1
    assert score(race, f"The order is:\n\n{names}") == 1
    assert score(grid, "\n\n".join(" ".join(cells[n : n + 3]) for n in range(0, 12, 3))) == 1
    promise = "I will write ACTI! once you send me your 4 values."
    assert CollaborationTask().extract(promise, tree) is None
