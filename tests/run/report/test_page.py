"""The report, in headless Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from lightning_cohort import Problem
from lightning_cohort.cli import main
from lightning_cohort.methods import CoRL, CoSIR
from tests import tiny

pytestmark = pytest.mark.chromium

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
        page = driver.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        faults, fetched = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: fetched.append(request.url[:5]))
        page.goto((root / "votes/report.html").as_uri())
        yield page
        assert not faults
        assert set(fetched) <= {"file:", "data:"}


def test_curves_and_warnings(page):
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert "step 2: policy 'a' may have collapsed" in page.inner_text("#runs")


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
    page.fill("#low", "")


def test_statements_show_their_bits(page):
    page.select_option("#run", "games")
    assert page.locator("mark").count() == page.locator("sup").count() > 0
    assert page.locator("sup").first.text_content().startswith("new, ")
