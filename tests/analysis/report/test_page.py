"""The report, in headless Chromium."""

import json
import re
import shutil
import tarfile
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import expect, sync_playwright

from lightning_cohort import Problem, RunReport
from lightning_cohort.analysis.report.page import page_text
from lightning_cohort.cli import main
from lightning_cohort.methods import CoRL, CoSIR
from lightning_cohort.objective.advantages import group_advantages
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.transcripts import read_turns
from tests import tiny
from tests.fake_runs import right, write_run
from tests.reports import run_with_replies, run_with_voters

pytestmark = [pytest.mark.chromium, pytest.mark.slow]

MARKUP = '</script><img src=x onerror="document.title=1"><b id="made">x</b><!-- "DATA"'
FAVOURED = "above its group's mean"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


class Constant(tiny.FirstByte):
    def read(self, turn, problem):
        turn.answer = "1"


@pytest.fixture(scope="module")
def page(tmp_path_factory, roomy):
    chromium = shutil.which("chromium")
    root, pair = tmp_path_factory.mktemp("report"), {"a": roomy, "b": roomy}
    data = {"train": [Problem(f"{n} {MARKUP}", "1") for n in range(8)], "batch_size": 8}
    tiny.fit(
        root / "votes", pair, method=CoRL(2), task=Constant(), data=data | {"val": tiny.problems(2)}
    )
    tiny.fit(root / "duels", pair, method=tiny.short_agon(), task=tiny.FirstByte(), data=data)
    expert = CoSIR(2, warmup_steps=1)  # A random model makes no statements.
    tiny.fit(root / "games", {"a": roomy}, method=expert, data={"train": tiny.GAMES}, steps=1)
    path = root / "votes/transcripts/train-000001.jsonl"
    turns = [json.loads(line) | {"text": MARKUP} for line in path.read_bytes().splitlines()]
    path.write_text("\n".join(map(json.dumps, turns)))
    main(["report", *(str(root / name) for name in ("votes", "duels", "games"))])
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=QUIET).new_context().new_page()
        faults, fetched = [], []
        page.context.on("weberror", lambda fault: faults.append(fault.error))
        page.context.on("request", lambda request: fetched.append(request.url[:5]))
        page.goto((root / "votes/report.html").as_uri())
        yield page
        assert not faults
        assert set(fetched) <= {"file:", "data:"}


@pytest.fixture
def opened(page, tmp_path):
    """Opens the report of some runs in a tab of its own."""
    tab = page.context.new_page()

    def open_report(*runs, transcript_bytes=1 << 24, address=""):
        path = tmp_path / f"{len([*tmp_path.glob('*.html')])}.html"
        path.write_text(page_text(runs, transcript_bytes), encoding="utf-8")
        tab.goto(path.as_uri() + address)
        return tab

    yield open_report
    tab.close()


@pytest.fixture
def real(tmp_path):
    """SmolLM2-135M-Instruct under Agon, and granite-4.0-350m under CoSIR.

    The archive's README has the commands that made them.
    """
    with tarfile.open(Path(__file__).with_name("real_runs.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def facts_in(page, place):
    return [x.split(" · ") for x in page.locator(f"{place} .turn > .facts").all_text_contents()]


def key_of(page, place):
    return page.locator(f"{place} dt").all_text_contents()


def test_curves_show_their_values_on_hover(page):
    assert "step 2: policy 'a' may have collapsed" in page.text_content("#runs")
    panel = page.locator("figure", has=page.get_by_text("accuracy", exact=True)).first
    panel.scroll_into_view_if_needed()
    point = panel.locator(".point").first.bounding_box()
    page.mouse.move(point["x"] + 4, point["y"] + 3)
    rows = read_metrics(Path(unquote(urlparse(page.url).path)).parent / "metrics.csv")
    expect(panel.locator(".hoverlayer")).to_contain_text(f" : {rows[0]['val/a/accuracy']:.4g}")


def test_markup_stays_text_and_votes_stand_side_by_side(page):
    page.select_option("#run", "votes")
    assert page.locator("#episodes .turn .text").first.inner_text() == MARKUP
    assert (page.locator("#made").count(), page.title()) == (0, "lightning_cohort report")
    left, right = (vote.bounding_box() for vote in page.locator(".vote").all()[:2])
    assert left["y"] == right["y"] and left["x"] < right["x"]
    assert page.locator(".vote").all_inner_texts()[:2] == [
        f" votes 1. Its target is 1, the vote of {teacher}." for teacher in "ba"
    ]
    assert page.locator("#episodes .favoured").count() == 0  # Every reply earns 1.
    assert page.locator("#step option").all_inner_texts() == [
        *("training, step 1", "training, step 2"),
        *("held out, before training", "held out, after step 2"),
    ]
    assert page.inner_text("#count") == "8 problems."


def test_filters(page):
    page.select_option("#run", "duels")
    page.select_option("#step", "train-000002")
    heads = page.locator("#episodes .columns").first.locator(".facts").all_inner_texts()
    assert [head.split(" · ")[:2] for head in heads] == [["b", "drafter"], ["a", "challenger"]]
    page.select_option("#policy", "a")
    page.fill("#low", "3")
    heads = page.locator("#episodes .turn:last-child > .facts").all_inner_texts()
    assert 0 < len(heads) < 32
    assert all("reward 3" in head for head in heads)

    def filters():
        return [page.input_value(f"#{name}") for name in ("run", "step", "policy", "low")]

    page.reload()  # The box still has the focus.
    assert filters() == ["duels", "train-000002", "a", "3"]
    page.click("#clear")
    assert filters() == ["votes", "train-000001", "", ""]
    page.go_back()
    assert filters() == ["duels", "train-000002", "a", "3"]
    assert page.locator("#episodes .turn:last-child > .facts").all_inner_texts() == heads
    page.click("#clear")


def test_statements_show_their_bits(page):
    page.select_option("#run", "games")
    assert page.locator("mark").count() == page.locator("sup").count() > 0
    assert page.locator("sup").first.text_content().startswith("new, ")
    # A scripted message is imitated with a weight of 1, which is no reward.
    run = Path(unquote(urlparse(page.url).path)).parents[1] / "games"
    turns = read_turns(run / "transcripts/train-000001.jsonl")
    for turn, facts in zip(turns, facts_in(page, "#episodes"), strict=True):
        shown = [float(fact.split()[1]) for fact in facts if fact.startswith("reward ")]
        if notes := turn["role"] == "message" and turn["notes"]:
            earned = sum(part["reward"] for part in [*notes["statements"], notes["request"]])
            assert shown == [pytest.approx(earned, abs=6e-4)]
        else:
            assert shown == []


@pytest.mark.parametrize("width", [1280, 375])
def test_the_table_links_to_the_problems_that_became_right_and_wrong(opened, tmp_path, width):
    run = run_with_replies(tmp_path / "run", right(10), [0.0] * 3 + right(37, 97), padding=MARKUP)
    tab = opened(run)
    tab.set_viewport_size({"width": width, "height": 667})
    assert tab.evaluate("document.documentElement.scrollWidth") == width
    for cell in tab.locator("#answer td").all():
        expect(cell).to_be_in_viewport(ratio=1)
    kinds = tab.locator("#problems .episode > .meta > b")
    assert kinds.all_inner_texts() == ["became right", "became wrong"] * 2
    for text, first, replies in [
        ("30 became right", 10, ["no", "10"]),
        ("3 became wrong", 0, ["0", "no"]),
    ]:
        tab.get_by_role("link", name=text).click()
        problem = tab.locator("#problems .episode").first
        expect(problem).to_be_in_viewport()
        expect(problem).to_contain_text(f"What is {first}?")
        assert problem.locator(".turn .text").all_inner_texts() == [MARKUP + x for x in replies]
    tab.reload()
    expect(problem).to_be_in_viewport()
    assert kinds.all_inner_texts() == ["became wrong"] * 3
    tab.go_back()
    tab.click("#more")
    assert kinds.all_inner_texts() == ["became right"] * 30
    tab.get_by_role("button", name="7 stayed right").click()
    assert kinds.all_inner_texts() == ["stayed right"] * 7
    assert (tab.inner_text("#left-out"), tab.locator("#made").count()) == ("", 0)


def test_a_page_says_what_it_leaves_out(opened, tmp_path):
    runs = [run_with_replies(tmp_path / str(n), right(10), right(40 - n), seed=n) for n in (0, 1)]
    (runs[1] / "transcripts/val-000000.jsonl").unlink()
    tab = opened(*runs, transcript_bytes=0)
    tab.get_by_role("link", name="59 became right").click()
    notes = tab.locator("#left-out p").all_inner_texts()
    assert "29 of these problems of seed 0 are left out, to keep the page small" in notes[0]
    assert "29 of these problems of seed 1 are left out, since transcripts/val-0" in notes[1]
    tab.select_option("#seed", "0")
    expect(tab.locator("#kinds [aria-pressed=true]")).to_have_text("30 became right")
    assert tab.text_content("#left-out pre").split() == [f"p{n}" for n in range(11, 40)]
    assert "only the first 1 of this step's 100" in tab.inner_text("#count")


def test_a_link_with_filters_lands_on_the_transcripts(opened, real):
    tab = opened(real / "agon", address="#step=train-000002&policy=a&low=2")
    expect(tab.locator("#episodes .episode")).to_be_in_viewport()
    expect(tab.locator("#episodes .episode")).to_contain_text("What is 78 + 87?")
    tab.fill("#low", "")
    tab.locator("#high").press_sequentially("-0.25")
    tab.reload()
    assert [tab.input_value(box) for box in ("#low", "#high")] == ["", "-0.25"]
    expect(tab.locator("#high")).to_be_in_viewport()
    tab.go_back()
    assert tab.input_value("#high") == ""


def test_a_real_models_duels(opened, real):
    tab = opened(real / "agon")
    assert not re.search(r"data\.val|val|seeds|null", tab.inner_text("#answer"))
    tab.locator("#answer tr", has_text="b+a").get_by_text("1 became right").click()
    before, after = tab.locator("#problems .side").all()
    assert after.locator(".text").all_inner_texts() == ["15 + 54 = 79", "15 + 54 = 69."]
    expect(before.locator(".why").last).to_contain_text("cut off by the token limit before it gave")
    assert after.locator(".why").count() == 0
    tab.select_option("#step", "train-000002")
    turns = list(read_turns(real / "agon/transcripts/train-000002.jsonl"))
    favoured = tab.locator("#episodes .turn", has=tab.locator(".favoured")).locator(".text")
    groups = defaultdict(list)
    for turn in turns:
        groups[turn["episode"], turn["policy"], turn["role"], turn["group"]].append(turn)
    ahead = [
        turn["text"]
        for group in groups.values()
        for turn, value in zip(group, group_advantages([t["reward"] for t in group]), strict=True)
        if value > 0
    ]
    assert ahead and sorted(favoured.all_text_contents()) == sorted(ahead)
    assert tab.locator("#episodes .why", has_text="cut off").count() == sum(
        t["truncated"] for t in turns
    )
    assert {"drafter", "challenger", "bonus"} <= {*key_of(tab, "#key")}
    tab.select_option("#step", "val-000002")
    assert tab.locator("#episodes .turn").count() == 24
    assert key_of(tab, "#key") == ["challenger"]


def test_a_real_models_games(opened, real):
    tab = opened(real / "cosir")
    facts = facts_in(tab, "#episodes")
    assert {"reward 1.87", "played"} <= {*facts[4]}
    assert {"reward -0.1", "action earns -0.1"} <= {*facts[1]}
    assert not any(FAVOURED in each for each in facts)  # Training compares parts, and not sums.
    assert tab.locator("#episodes mark.loss + sup").text_content().startswith("fabricated, ")
    key = {*key_of(tab, "#key")}
    assert {"bits", "new", "fabricated", "request invalid", "surprisal_turn_N", "played"} <= key
    assert not key & {"echoed", "request open"}
    tab.get_by_role("link", name="2 fell in accuracy").click()
    assert "2 fell in accuracy (-1.5 in all). The gain is -1.5 ÷ 2 = -0.750" in tab.inner_text(
        "#sum"
    )
    assert tab.locator("#problems .side > b").all_inner_texts() == [
        *("Before training: score 0.5", "After step 1: score 0"),
        *("Before training: score 1", "After step 1: score 0"),
    ]
    assert [each[1] for each in facts_in(tab, "#problems")[:4]] == ["message"] * 2 + ["answer"] * 2


def test_a_users_own_notes_may_have_any_name(opened, tmp_path):
    run = run_with_replies(tmp_path / "run", [0.0], [1.0])
    path = run / "transcripts/val-000002.jsonl"
    notes = {"request": MARKUP, "statements": 3, "heard_by": "all"}
    own = {"notes": notes, "episode_notes": {"votes": {"a": 1}}}
    path.write_text(json.dumps(json.loads(path.read_text()) | own))
    tab = opened(run, address="#step=val-000002")
    assert "statements 3" in facts_in(tab, "#episodes")[0]
    assert f"request: {MARKUP}" in tab.text_content("#problems")


def write_step(run, changes):
    """A training step of one problem, with a turn for each of `changes`."""
    turn = json.loads((run / "transcripts/val-000002.jsonl").read_text().splitlines()[0])
    lines = (json.dumps(turn | {"teams": []} | each) for each in changes)
    (run / "transcripts/train-000001.jsonl").write_text("\n".join(lines))
    return run


def test_a_reply_is_favoured_by_its_place_in_its_group(opened, tmp_path):
    rewards = {"below 0": [-1, -2], "above 0": [2, 1], "equal": [0.1, 0.1, 0.1]}
    turns = [{"group": name, "reward": x} for name, own in rewards.items() for x in own]
    turns.append({"group": "above 0", "reward": 9, "trainable": False})
    tab = opened(write_step(run_with_replies(tmp_path / "run", [0.0], [1.0]), turns))
    marked = [n for n, facts in enumerate(facts_in(tab, "#episodes")) if FAVOURED in facts]
    assert (marked, key_of(tab, "#key")) == ([0, 2], [FAVOURED])


@pytest.mark.parametrize("is_vote", [False, True])
def test_with_no_label_only_a_vote_leaves_a_cut_off_reply_unanswered(opened, tmp_path, is_vote):
    notes = {"votes": {"a": "1"}, "targets": {"a": "2"}, "teachers": {"a": ["a.ema"]}}
    turn = {"truncated": True, "answer": None, "correct": None, "reward": 0}
    turn["episode_notes"] = notes if is_vote else {}
    tab = opened(write_step(run_with_replies(tmp_path / "run", [0.0], [1.0]), [turn]))
    for text in ("counts as unanswered", "the vote of a.ema (the moving average of a)."):
        assert (text in tab.inner_text("#episodes")) == is_vote


@pytest.mark.parametrize("marks", ["\u202e", "\u2069\u202e"])
def test_a_models_answer_cannot_reverse_the_words_beside_it(opened, tmp_path, marks):
    tab = opened(run_with_voters(tmp_path / "run", [f"{marks}ab", "0"], 0.0), address="#show=wrong")
    side = tab.locator("#problems .side").last
    assert side.locator("> p").first.text_content().endswith(" 1. The vote is a tie.")
    is_left_to_right = """(root, word) => {
      const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
      while (walker.nextNode() && !walker.currentNode.data.includes(word));
      const node = walker.currentNode, [first, second] = [0, 1].map(n => {
        range.setStart(node, node.data.indexOf(word) + n);
        range.setEnd(node, range.startOffset + 1);
        return range.getBoundingClientRect().x;
      });
      return first < second;
    }"""
    assert side.locator(".facts").first.evaluate(is_left_to_right, "wrong")
    assert side.locator("> p").first.evaluate(is_left_to_right, "right")


def test_a_long_question_leaves_room_for_its_replies_on_a_phone(opened, tmp_path):
    run = run_with_replies(tmp_path / "run", [0.0], [1.0])
    for path in run.glob("transcripts/*"):
        path.write_text(path.read_text().replace("What", "W" * 900))
    tab = opened(run)
    tab.set_viewport_size({"width": 375, "height": 667})
    for place in ("#problems", "#episodes"):
        question = tab.locator(f"{place} .episode > .text")
        assert question.bounding_box()["height"] < 150
        question.hover()
        tab.mouse.wheel(0, 100)
        tab.wait_for_function("node => node.scrollTop > 0", arg=question.element_handle())


def test_the_first_screen_has_the_answer_and_a_band_spans_the_seeds(page, tmp_path):
    runs = []
    for name, counts in {MARKUP: [50, 51, 49], "new": [80, 82, 81]}.items():
        for seed, count in enumerate(counts):
            folder, start = tmp_path / str(len(runs)), {"val/a": right(50)}
            options = {"seed": seed, "start": start, "arm": {"name": name}, "rate": count // 10 > 5}
            runs.append(write_run(folder, {"val/a": right(count)}, **options))
            (folder / "metrics.csv").write_text(f"step,val/a/accuracy\n0,0.5\n2,{count / 100}\n")
    main(["report", *runs])
    other = page.context.new_page()
    other.goto((tmp_path / "0/report.html").as_uri())
    row = other.locator("#answer tr").last
    cells = r"new\ta\t3\tgreedy\t0.500\t0.810\t\+0.310 \[.*\]\tbetter\t"
    cells += r"93 became right 0 became wrong\t0:.0.800, 1:.0.820, 2:.0.810"
    assert re.fullmatch(cells, row.inner_text())
    expect(other.get_by_text(f"Held out, 100 problems: new leads {MARKUP}.")).to_be_in_viewport()
    assert "model.rate\tfalse\ttrue" in other.inner_text("#comparison")
    plot = other.locator(".plot").first
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".legendtext").first).to_have_text(f"{MARKUP} a")
    lines = plot.evaluate("node => node.data.slice(3).map(trace => trace.y[1])")
    assert (lines, other.locator("#made").count()) == ([0.8, 0.82, 0.81], 0)


def test_it_shows_inside_a_notebook(page):
    report = RunReport(Path(unquote(urlparse(page.url).path)).parent)
    notebook = page.context.new_page()
    notebook.set_content(report._repr_html_())
    frame = notebook.frame_locator("iframe")
    expect(frame.locator("#answer")).to_contain_text("CoRL trained a (")
    frame.get_by_role("link", name="became wrong").first.click()
    expect(frame.locator("#kinds [aria-pressed=true]")).to_have_text("0 became wrong")
    frame.locator("#policy").select_option("b")
    expect(frame.locator("#episodes .turn > .facts").first).to_contain_text("b · ")
