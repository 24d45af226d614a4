import gzip

import pytest

from lightning_cohort import CohortError
from lightning_cohort.data import read_problems, text_files


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content)
        return [p.question for p in read_problems({"path": tmp_path / name, **options})]

    return read


@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("cp1250", "Ile jabłek zjadł Paweł w środę?"),
        ("cp1251", "Сколько будет два и два?"),
        ("cp1252", "Wie groß ist die Fläche des Würfels?"),
        ("cp1252", "Is 20° ½ of it?"),
        ("cp1253", "Ποια είναι η πρωτεύουσα του Περού;"),
        ("cp932", "ペルーの首都はどこですか?"),
        ("cp936", "秘鲁的首都是哪里?"),
        ("utf-16", "Сколько будет два и два?"),
        ("utf-16-be", "Is 20° ½ of it?"),
        ("utf-8", 'Is <meta charset="windows-1251"> ½ right?'),
        ("utf-8", "What do \x01\x02\x03 mean?"),
    ],
)
def test_the_encoding_is_detected(read, capsys, encoding, question):
    content = f"question,answer\r\n{question},1\r\n".encode(encoding)
    assert read(content) == read(gzip.compress(content), "rows.csv.gz") == [question]
    assert ("is read as" in capsys.readouterr().err) == encoding.startswith("cp")


@pytest.mark.parametrize("filler", range(60, 68))
def test_utf8_is_read_wherever_the_sample_ends(read, monkeypatch, filler):
    monkeypatch.setattr(text_files, "_SAMPLE", 64)
    questions = ["x" * (filler - 3), "秘鲁?"]
    assert read("\n".join(questions).encode(), "rows.txt") == questions


def test_a_code_page_that_shows_after_the_sample_must_be_named(read, monkeypatch):
    monkeypatch.setattr(text_files, "_SAMPLE", 64)
    content = f"{'x' * 100}\nCafé or tea?\n".encode("cp1252")
    with pytest.raises(CohortError, match=r"line 2 is not utf-8 text.*encoding: \.\.\."):
        read(content, "rows.txt")
    assert read(content, "rows.txt", encoding="cp1252")[1] == "Café or tea?"


def test_a_named_encoding_overrides_detection(read, capsys):
    assert read("question\nWie groß?\n".encode("cp850"), encoding="cp850") == ["Wie groß?"]
    assert read("question\nWie groß?\n".encode("utf-8-sig"), encoding="utf-8") == ["Wie groß?"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "encoding", "message"),
    [
        ("rows.csv", "utf-8", "line 2 is not utf-8 text"),
        ("rows.csv", "utf-16", "line 1 is not utf-16 text"),
        ("rows.csv", "klingon", "data: encoding is 'klingon', which is unknown"),
        ("rows.csv", "base64", "which is unknown"),
        ("rows.csv", 1252, "data.encoding is 1252, but must be text"),
        ("rows.xlsx", "cp1252", "Remove `encoding`"),
    ],
)
def test_a_wrong_encoding_is_refused(read, name, encoding, message):
    with pytest.raises(CohortError, match=message):
        read("question\nWie groß ist es?\n".encode("cp1252"), name, encoding=encoding)
