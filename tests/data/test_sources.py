import csv
import gzip
import io
import json
import pkgutil
import subprocess
import sys
import tracemalloc
from itertools import islice

import datasets
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_cohort import CohortDataModule, CohortError
from lightning_cohort.core.hashing import fingerprint, fingerprint_of_each
from lightning_cohort.data import json_files, read_problems, sources, spool, text_files
from lightning_cohort.data.loader import endless
from lightning_cohort.tasks import ChoiceTask

ROWS = [
    {"question": "Half, of 1?", "answer": "1/2", "level": "1"},
    {"question": "Zero \N{EN DASH} padded?", "answer": "025", "level": "5"},
    {"question": "Two\nlines", "answer": "NA", "level": "8.5"},
    {"question": "Unknown?", "answer": None, "level": "9"},
]
EXPECTED = [(row["question"], row["answer"]) for row in ROWS]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = (
    'question,answer\n"Half, of 1?",1/2\nZero \N{EN DASH} padded?,025\n"Two\nlines",NA\nUnknown?,\n'
)


def read(source):
    return [(problem.question, problem.answer) for problem in read_problems(source)]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL),
        ("a.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n")),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())),
        ("a.json", JSONL),
        ("a.json", "\ufeff" + json.dumps({"data": ROWS}).replace("}, ", "},\n")),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.jsonl", json.dumps({"data": ROWS})),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": ROWS})),
        ("a.jsonl", JSONL.replace('"question"', '"problem"').replace('"answer"', '"Final Answer"')),
        ("a.csv", CSV),
        ("a.csv", "Description,Set 1\nProblem,Set A\n" + CSV),
        (
            "a.json",
            json.dumps({"instruction": "Solve.", "data": ROWS}).replace("question", "input"),
        ),
        ("a.csv", CSV.encode("cp1252")),
        ("a.csv", CSV.encode("utf-16-le")),
        ("a.txt", CSV.replace(",", "\t").replace("Half\t", "Half,")),
        ("a.csv", CSV.replace("\n", "\r\n").encode("utf-16")),
        ("a.csv", "My set\n\n" + CSV.replace("question,answer", "Question , Answer") + ",\n"),
        ("a.csv", CSV.replace(",", ";").replace("Half;", "Half,")),
        ("a.tsv", CSV.replace(",", "\t").replace("Half\t", "Half,")),
    ],
)
def test_text_formats(write, name, content):
    assert read(write(name, content)) == EXPECTED


def test_parquet_and_folders(write, tmp_path):
    table = datasets.Dataset.from_list(ROWS)
    table.to_parquet(tmp_path / "a.parquet")
    table.save_to_disk(tmp_path / "saved")
    assert read(tmp_path / "a.parquet") == read(tmp_path / "saved") == EXPECTED


def test_a_folder_laid_out_like_the_hub(write, tmp_path):
    files = "[{split: train, path: main/train-*}, {split: test, path: main/test-*}]"
    write("hub/README.md", f"---\nconfigs:\n- config_name: main\n  data_files: {files}\n---\n")
    for split, rows in (("train", ROWS), ("test", ROWS[:1])):
        datasets.Dataset.from_list(rows).to_parquet(
            tmp_path / f"hub/main/{split}-00000-of-00001.parquet"
        )
    source = {"path": str(tmp_path / "hub"), "config": "main"}
    assert read(source | {"split": "test"}) == EXPECTED[:1]
    with pytest.raises(CohortError, match="splits train, test"):
        read(source)


def test_numbers_stay_as_typed_and_zero_is_a_label(write):
    typed = ["0", "1e3", "0.10", '"x"', "12345678901234567890123"]
    path = write("a.jsonl", "".join(f'{{"question": "q", "answer": {t}}}\n' for t in typed))
    assert [answer for _, answer in read(path)] == [t.strip('"') for t in typed]


def test_gsm8k(public_data):
    problems = read_problems(public_data / "gsm8k/train.jsonl")
    assert (len(problems), problems[0].answer) == (7473, "72")
    assert all(p.answer.replace(",", "").lstrip("-").isdigit() for p in problems)


def test_columns_filter_and_limit(write):
    path = write("a.jsonl", JSONL)
    assert read({"path": path, "filter": {"level": {"min": 5, "max": 8.5}}}) == EXPECTED[1:3]
    assert read({"path": path, "filter": {"level": [1.0, 9]}, "limit": 1}) == EXPECTED[:1]
    assert read({"path": path, "columns": {"answer": "level"}})[0] == ("Half, of 1?", "1")
    assert read({"path": path, "columns": {"answer": None}})[0] == ("Half, of 1?", None)
    for source in (path, {"path": path, "columns": {"answer": None}}):
        assert read_problems(source)[0].fields == {"level": "1"}


def test_an_instruction_keeps_its_input(write):
    path = write("a.jsonl", '{"instruction": "Add these.", "input": "3 and 4"}')
    assert read(path) == [("Add these.\n\n3 and 4", None)]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.jsonl", JSONL + '{"question": "cut\n', {}, "line 5 is not valid JSON"),
        ("a.jsonl", '{"question": "open"\n' + JSONL, {}, "line 1 is not valid JSON"),
        ("a.jsonl", JSONL + '{"answer": "1"}', {}, "line 5 has nothing under 'question'"),
        ("a.jsonl", JSONL + "[1]", {}, "line 5 must be like"),
        ("a.jsonl", '{"question": "q", "answer": "\\ud800"}', {}, "half of a character under"),
        ("a.jsonl", '{"body": "q"}', {}, "no question column: it has body"),
        ("a.jsonl", "[" * 100_000, {}, "nested too deeply"),
        ("a.jsonl", "", {}, "no rows"),
        ("a.jsonl", JSONL, {"columns": {"answer": "anser"}}, "Did you mean 'answer'"),
        ("a.jsonl", JSONL, {"filter": {"level": 3}}, "passes the filter"),
        ("a.jsonl", JSONL, {"limt": 3}, "Did you mean 'limit'"),
        ("a.csv", "question,answer\nq,1,000\n", {}, "line 2 has 3 cells"),
        ("a.csv", 'question,answer\n"q,1\nr,2\n', {}, "line 2: unexpected end"),
        ("a.txt", "Capital of Peru?\tLima\n", {}, "labels could end up in the questions"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), {}, "under train and test"),
        ("a.json", json.dumps(ROWS)[:-1], {}, "not valid JSON"),
        ("a.json", json.dumps(ROWS) + "\n[]", {}, "line 2 is not valid JSON: Extra data"),
        (
            "a.json",
            JSONL + "{oops}",
            {},
            r"line 5 is not valid JSON.*column 2.*one row on each line",
        ),
        ("a.jsonl", JSONL, {"limit": 0}, "data.limit is 0, but must be above 0"),
        ("a.jsonl", JSONL, {"skip": 4}, "is left after `skip: 4`"),
        ("a.jsonl", f'{{"question": "q", "x": {"[" * 150}{"]" * 150}}}', {}, "over 100 levels"),
        ("a.jsonl", '{"question": "\\ud83d"}', {}, "half of a character"),
        (
            "a.jsonl",
            '{"prompt": [{"role": "user"}, {"role": "assistant"}]}',
            {},
            "line 1 ends with the role assistant",
        ),
        ("a.txt", JSONL, {}, "holds JSON"),
        ("a.parquet", "text", {}, "not a Parquet file"),
        ("a.xls", "text", {}, "must end in"),
        ("a.xlsx", "text", {}, "cannot be read as an Excel workbook"),
    ],
)
def test_bad_input_names_its_place(write, name, content, options, message):
    with pytest.raises(CohortError, match=message):
        read({"path": write(name, content), **options})


def test_each_pass_holds_every_problem_once_in_a_new_order():
    def stream(position, count):
        return list(islice(endless(range(10), position, 0), 4 * count))

    order = stream(0, 5)
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]
    assert stream(8, 3) == order[8:]


def test_skip_and_a_negated_filter_part_one_file_in_two(tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\na,1\nb,Yes\nc,3\nd,no\ne,5\n")
    source = {"path": tmp_path / "rows.csv", "filter": {"answer": {"not": ["yes", "no"]}}}
    parts = [read_problems(source | part) for part in ({"limit": 1}, {"skip": 1, "limit": 5})]
    assert [[problem.question for problem in part] for part in parts] == [["a"], ["c", "e"]]


@pytest.mark.parametrize("blank", [None, ""])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.xlsx"])
def test_a_filter_parts_unlabeled_rows_from_labeled_ones(tmp_path, name, blank):
    rows = [["a", None], ["b", 0], ["c", " "], ["d", "None"], ["e"]]
    header, path = ["Question", "Answer"], tmp_path / name
    if name == "a.xlsx":
        book = openpyxl.Workbook()
        for row in [header, *rows]:
            book.active.append(row)
        book.save(path)
    elif name == "a.csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
    else:
        path.write_text("\n".join(json.dumps(dict(zip(header, x, strict=False))) for x in rows))
    assert read({"path": path, "filter": {"answer": blank}}) == [(x, None) for x in "ace"]
    assert read({"path": path, "filter": {"answer": {"not": blank}}}) == [("b", "0"), ("d", "None")]


def test_labels_that_begin_late_are_found(write):
    assert read(write("a.jsonl", '{"question": "q"}\n' * 500 + JSONL))[500:] == EXPECTED
    short_rows = write("a.csv", "question,answer\n" + "q\n" * 500 + "last,7\n")
    assert read(short_rows)[499:] == [("q", None), ("last", "7")]


def test_a_short_row_has_no_field_for_its_missing_cell(write):
    """A stored run's fingerprint of its data covers the fields."""
    problems = read_problems(write("a.csv", "question,answer,note\na,1,x\nb,2\n"))
    assert [problem.fields for problem in problems] == [{"note": "x"}, {}]


def test_a_question_per_line(write):
    assert read(write("a.txt", "\ufeffOne, two?\r\n\r\n Three? \r\n")) == [
        ("One, two?", None),
        ("Three?", None),
    ]


def test_data_made_for_trl_and_verl(write, tmp_path):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    verl = {"prompt": chat, "reward_model": {"style": "rule", "ground_truth": "025"}}
    datasets.Dataset.from_list([verl]).to_parquet(tmp_path / "verl.parquet")
    trl = write("trl.jsonl", json.dumps({"prompt": chat, "solution": "025"}))
    for source in (tmp_path / "verl.parquet", trl):
        [problem] = read_problems(source)
        found = problem.question, problem.answer, problem.system, ChoiceTask().hide(problem).fields
        assert found == ("Why?", "025", "Be brief.", {})


def test_images_in_messages_and_the_fingerprint_of_verls_rows(write, tmp_path):
    parts = [
        {"type": "image", "image": "a.png"},
        {"type": "image_url", "image_url": {"url": "b.png"}},
    ]
    chat = [{"role": "user", "content": [*parts, {"type": "text", "text": "Why?"}]}]
    [problem] = read_problems(write("a.jsonl", json.dumps({"messages": chat})))
    assert problem.images == (str(tmp_path / "a.png"), str(tmp_path / "b.png"))
    fields = {"reward_model": {"ground_truth": "4"}}
    data = CohortDataModule(write("b.jsonl", json.dumps({"prompt": "Why?"} | fields)))
    assert data.identity["data.train"] == fingerprint([fingerprint("Why?", None, fields)])


def test_wrong_answers_become_shuffled_choices(write):
    path = write(
        "a.csv",
        "Question,Correct Answer,Other 1,Other 2\n" + "".join(f"q{n},x,y,z\n" for n in range(30)),
    )
    problems = read_problems({"path": path, "columns": {"wrong_answers": ["Other 1", "Other 2"]}})
    assert {ChoiceTask(label_format="text").label(problem) for problem in problems} == set("ABC")
    assert all(sorted(problem.fields["choices"]) == list("xyz") for problem in problems)


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\r\0#\ufeff"), min_size=1).map(
    str.strip
)
ANSWERS = st.sampled_from(["025", "1e3", "1/2", "NA", "None", "0", None]) | TEXTS.filter(bool)


@pytest.mark.slow
@settings(deadline=None, derandomize=True, max_examples=300)
@given(
    st.lists(st.tuples(TEXTS.filter(bool), ANSWERS), min_size=1, max_size=5),
    st.sampled_from([",", ";", "\t", "lines", "array", "wrapped"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_any_rows_in_any_form_are_read_as_written(tmp_path_factory, rows, form, encoding, packed):
    records, text = [{"Question ": q, "ANSWER": a} for q, a in rows], io.StringIO()
    if len(form) == 1:
        csv.writer(text, delimiter=form).writerows([list(records[0]), (), *rows])
    else:
        values = {"lines": records, "array": [records], "wrapped": [{"v": 1, "data": records}]}[
            form
        ]
        text.writelines(json.dumps(value, ensure_ascii=False) + "\r\n" for value in values)
    path = (
        tmp_path_factory.getbasetemp()
        / f"rows.{'csv' if len(form) == 1 else 'json'}{'.gz' * packed}"
    )
    path.write_bytes((gzip.compress if packed else bytes)(text.getvalue().encode(encoding)))
    assert read(path) == rows


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jsonl", "lines.json", "list.json", "a.csv"])
def test_a_large_file_is_streamed_to_disk(write, monkeypatch, name):
    rows = [{"question": f"{n} " + "x" * 500, "answer": str(n)} for n in range(8000)]
    text = {
        "a.jsonl": "\n".join(map(json.dumps, rows)),
        "lines.json": "\n".join(map(json.dumps, rows)),
        "list.json": json.dumps({"version": 1, "data": rows}),
        "a.csv": "question,answer\n"
        + "".join("{question},{answer}\n".format(**row) for row in rows),
    }
    path = write(name, text[name])
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 1 << 16)
    monkeypatch.setattr(text_files, "_SAMPLE", 1 << 16)
    tracemalloc.start()
    problems = read_problems(path)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (kept if name == "list.json" else peak) < len(text[name]) / 2
    assert [problem.answer for problem in (*problems[:2], problems[-1])] == ["0", "1", "7999"]
    assert len(list(problems)) == 8000


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl", '{"question": "'), ("a.csv", "question\n")]
)
def test_an_endless_row_is_refused(write, monkeypatch, name, start):
    for module in (text_files, json_files):
        monkeypatch.setattr(module, "MAX_ROW", 1 << 20)
    with pytest.raises(CohortError, match="begins a row of over 1 MB"):
        read(write(name, start + "x" * (3 << 20)))


def test_the_fingerprint_of_a_stream_is_the_one_in_checkpoints():
    for rows in ([], [("a", None, {})], [("a", "1", {"b": 2}), ("c", "3", {})]):
        assert fingerprint_of_each(iter(rows)) == fingerprint([fingerprint(*row) for row in rows])


def test_column_names_may_be_numbers(write):
    source = {"path": write("a.csv", "q,x\nr,y\n"), "header": ["question", 2024]}
    assert read(source | {"filter": {2024: "y"}}) == [("r", None)]


def test_only_fields_keep_a_subclass_of_str(write):
    chat = [{"role": "assistant", "content": 5, "weight": 1}, {"role": "user", "content": 7}]
    text = json.dumps({"prompt": chat, "answer": 1.5, "long": 1}).replace("1}", "9" * 5000 + "}")
    [problem] = read_problems(write("a.jsonl", text))
    texts = [problem.question, problem.answer, problem.row["long"], *problem.history[0].values()]
    [problem] = read_problems(write("a.csv", "question;share\nq;2,5\n"))
    texts += [problem.fields["share"], problem.row["share"]]
    assert {type(text) for text in texts} == {str}


def test_a_generator_is_imported_only_when_it_is_named():
    program = """
import sys
from lightning_cohort.data import read_problems
read_problems({"generator": "arithmetic", "split": "val", "size": 1})
print([name for name in sys.modules if "transfer" in name or "benchmark_files" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
    for name, module in sources.GENERATORS.items():
        assert callable(pkgutil.resolve_name(f"lightning_cohort.{module}:{name}"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generator": "arithmetic", "split": "val", "digits": 0}, "data.digits is 0, but must"),
        ({"generator": "shapes", "split": "val", "others": -1}, "data.others is -1, but must"),
        ({"generator": "split_qa", "source": "a.json", "bridge": -1}, "data.bridge is -1, but"),
        ({"generator": "shape"}, "Did you mean 'shapes'"),
    ],
)
def test_a_generators_options_are_checked(options, message):
    with pytest.raises(CohortError, match=message):
        read_problems(options)
