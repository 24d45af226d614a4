"""The report, in headless Chromium."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import expect, sync_playwright

from lightning_cohort import Problem, RunReport
from lightning_cohort.cli import main
from lightning_cohort.methods import CoRL, CoSIR
from lightning_cohort.run.metrics_file import read_metrics
from tests import tiny
from tests.fake_runs import right, write_run

pytestmark = [pytest.mark.chromium, pytest.mark.slow]

MARKUP = '</script><img src=x onerror="document.title=1"><b id="made">x</b><!-- "DATA"'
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
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: fetched.append(request.url[:5]))
        page.goto((root / "votes/report.html").as_uri())
        yield page
        assert not faults
        assert set(fetched) <= {"file:", "data:"}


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
    assert page.locator(".turn .text").first.inner_text() == MARKUP
    assert (page.locator("#made").count(), page.title()) == (0, "lightning_cohort report")
    left, right = (vote.bounding_box() for vote in page.locator(".vote").all()[:2])
    assert left["y"] == right["y"] and left["x"] < right["x"]


def test_filters(page):
    page.select_option("#run", "duels")
    page.select_option("#step", "train-000002")
    heads = page.locator(".columns").first.locator(".turn > .meta").all_inner_texts()
    assert [head.split(" · ")[:2] for head in heads] == [["b", "drafter"], ["a", "challenger"]]
    page.select_option("#policy", "a")
    page.fill("#low", "3")
    heads = page.locator(".turn:last-child > .meta").all_inner_texts()
    assert 0 < len(heads) < 32
    assert all("reward 3" in head for head in heads)
    page.locator("#low").blur()

    def filters():
        return [page.input_value(f"#{name}") for name in ("run", "step", "policy", "low")]

    page.reload()
    assert filters() == ["duels", "train-000002", "a", "3"]
    page.click("#clear")
    assert filters() == ["votes", "train-000001", "", ""]
    page.go_back()
    assert filters() == ["duels", "train-000002", "a", "3"]
    assert page.locator(".turn:last-child > .meta").all_inner_texts() == heads
    page.click("#clear")


def test_statements_show_their_bits(page):
    page.select_option("#run", "games")
    assert page.locator("mark").count() == page.locator("sup").count() > 0
    assert page.locator("sup").first.text_content().startswith("new, ")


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
    cells = r"new\ta\t3\tgreedy\t0.500\t0.810\t\+0.310 \[.*\]\tbetter\t0:.0.800, 1:.0.820, 2:.0.810"
    assert re.fullmatch(cells, row.inner_text())
    assert other.locator("#comparison .better").bounding_box()["y"] < other.viewport_size["height"]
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
    frame.locator("#policy").select_option("b")
    expect(frame.locator(".turn > .meta").first).to_contain_text("b · ")
