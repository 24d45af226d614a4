"""Excel workbooks, as people keep them."""

import zipfile
from datetime import date, time

import openpyxl
import pytest
import xlsxwriter

from lightning_cohort import CohortError
from lightning_cohort.data import read_problems, workbooks

HEADER = ["Question", "Answer"]


@pytest.fixture
def book():
    return openpyxl.Workbook()


@pytest.fixture
def read(book, tmp_path):
    def read(*rows, edit=(b"", b""), **options):
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / "saved")
        with (
            zipfile.ZipFile(tmp_path / "saved") as saved,
            zipfile.ZipFile(tmp_path / "a.xlsx", "w") as edited,
        ):
            assert any(edit[0] in saved.read(name) for name in saved.namelist())
            for name in saved.namelist():
                edited.writestr(name, saved.read(name).replace(*edit))
        return read_problems({"path": str(tmp_path / "a.xlsx"), **options})

    return read


def pairs(problems):
    return [(problem.question, problem.answer) for problem in problems]


def test_a_table_below_a_title_and_beside_a_margin(read, capsys):
    rows = [["Week 1"], [], [None, *HEADER, "Added"], [None, "a_x000D_\nb", 1, date.today()], []]
    problems = read(*rows, [None, "c"])
    assert pairs(problems) == [("a\nb", "1"), ("c", None)]
    assert problems[1].id == "a.xlsx, row 6"
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("value", "style", "label"),
    [
        ("025", "@", "025"),
        (25, "000", "025"),
        (3.0, "General", "3"),
        (1.1 * 3, "General", "3.3"),
        (1250.125, "#,##0.0", "1250.125"),
        (0.07, "0%", "7%"),
        (7, '0"%"', "7"),
        (4 / 3, "# ?/?", "4/3"),
        (True, "General", "TRUE"),
    ],
)
def test_a_label_is_what_was_typed(book, read, value, style, label):
    book.active.append(HEADER)
    book.active.append(["q", value])
    book.active["B2"].number_format = style
    assert pairs(read()) == [("q", label)]


@pytest.mark.parametrize("column", ["answer", "b"])
@pytest.mark.parametrize("value", [date(2026, 1, 2), time(3, 4)])
def test_a_fraction_that_became_a_date_is_refused(read, column, value):
    with pytest.raises(CohortError, match=f"row 2 has the date or time {value} under '{column}'"):
        read(["question", column], ["q", value])


def test_a_date_in_an_unused_column_is_plain_text(read):
    [problem] = read([*HEADER, "Added"], ["When?", "2026-01-02", date(2026, 1, 2)])
    assert problem.answer == problem.fields["added"] == "2026-01-02"
    assert type(problem.fields["added"]) is type(problem.row["Added"]) is str


def test_superscripts_and_results_as_excel_stores_them(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet, raised = book.add_worksheet(), book.add_format({"font_script": 1})
        sheet.write_row(0, 0, HEADER)
        sheet.write_rich_string(1, 0, "5% of 10", raised, "3", "?")
        sheet.write_formula(1, 1, "=5%*10^3", value=50)
    assert pairs(read_problems(tmp_path / "a.xlsx")) == [("5% of 10^{3}?", "50")]


def test_a_formula_needs_its_stored_result(read):
    with pytest.raises(CohortError, match="cell B2 has a formula with no stored result"):
        read(HEADER, ["q", "=1+1"])


def test_a_merged_passage_opens_each_of_its_questions(book, read):
    for row in (["Passage", *HEADER], ["P.", "a", 1], [None, "b", 2], [None, "c", 3]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    assert [problem.question for problem in read()] == ["P.\n\na", "P.\n\nb", "c"]


def test_a_heading_merged_across_columns_is_no_question(book, read, capsys):
    for row in (HEADER, ["Fractions"], ["a", 1], ["b"]):
        book.active.append(row)
    book.active.merge_cells("A2:B2")
    assert pairs(read()) == [("a", "1"), ("b", None)]
    assert "headings and left out (1, first on row 2)" in capsys.readouterr().err


def test_questions_in_a_wide_merged_column_are_no_headings(book, read):
    for number, row in enumerate((["Question", None, "Answer"], ["a"], ["b", None, 2]), 1):
        book.active.append(row)
        book.active.merge_cells(f"A{number}:B{number}")
    assert pairs(read()) == [("a", None), ("b", "2")]


def test_a_wrong_stored_size_hides_no_rows(read):
    assert len(read(HEADER, ["a", 1], ["b", 2], edit=(b'"A1:B3"', b'"A1:A2"'))) == 2


def test_a_sheet_is_never_guessed(book, read):
    book.active.append(["Read me first"])
    for name in ("train", "old", "test"):
        sheet = book.create_sheet(name)
        sheet.append(HEADER)
        sheet.append([name, 1])
    book["old"].sheet_state = "hidden"
    with pytest.raises(CohortError, match=r"sheets train, test\..*split: 'train'"):
        read()
    assert pairs(read(split="test")) == [("test", "1")]
    del book["test"]
    assert pairs(read()) == [("train", "1")]


def test_a_sheet_with_no_header(read):
    with pytest.raises(CohortError, match="header: "):
        read(["a", 1], ["b", 2])
    assert pairs(read(header=["question", "answer"])) == [("a", "1"), ("b", "2")]


def test_damage_and_size_are_refused(read, monkeypatch):
    with pytest.raises(CohortError, match="cannot be read as an Excel workbook"):
        read(HEADER, ["a", 1], edit=(b"</sheetData>", b""))
    monkeypatch.setattr(workbooks, "_MAX_UNPACKED", 1000)
    with pytest.raises(CohortError, match="Save it as CSV"):
        read()
