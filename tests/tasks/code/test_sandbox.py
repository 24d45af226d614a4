"""What a program can and cannot do. All are harmless, and aim only at what the test made."""

import socket
import sys
import tempfile

import psutil
import pytest

from lightning_cohort import CohortError
from lightning_cohort.tasks import CodeTask
from lightning_cohort.tasks.code.sandbox import Sandbox


@pytest.fixture(
    scope="module", params=[pytest.param("bubblewrap", marks=pytest.mark.bubblewrap), "none"]
)
def task(request):
    return CodeTask(sandbox=request.param, time_limit=0.5, memory_mb=256, output_mb=1)


def succeeds(task, code):
    body = "".join(f"    {line}\n" for line in code.splitlines())
    return task.grade(f"```python\ndef f():\n{body}    return 1\n```", "assert f() == 1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("within", "beyond"),
    [
        ("sum(range(1000))", "while True: pass"),
        ("import time; time.sleep(0.1)", "import time; time.sleep(60)"),
        ("bytearray(50 << 20)", "bytearray(300 << 20)"),
        ("print('x' * 1000)", "print('x' * (2 << 20))"),
        ("open('f', 'w').write('x' * 1000)", "open('f', 'w').write('x' * (2 << 20))"),
        ("import threading; threading.Thread().start()", "import os; os.fork() or os._exit(0)"),
        ("import subprocess", "import subprocess; subprocess.run(['/bin/true'])"),
    ],
)
def test_limits(task, within, beyond):
    assert (succeeds(task, within), succeeds(task, beyond)) == (True, False)


def test_the_users_variables_are_not_passed_on(task, monkeypatch):
    monkeypatch.setenv("MADE_UP_TOKEN", "1")
    assert succeeds(task, "import os\nassert 'MADE_UP_TOKEN' not in os.environ")


def test_each_program_has_a_new_scratch_folder_and_leaves_nothing(task, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = psutil.Process().children(recursive=True)
    for _ in range(2):
        assert succeeds(task, "open('mine', 'x').close()")
    assert not list(tmp_path.iterdir())
    assert psutil.Process().children(recursive=True) == before


def test_only_bubblewrap_hides_files_and_the_network(task, tmp_path):
    (tmp_path / "given").write_text("1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = [
            f"open({str(tmp_path / 'given')!r}).read()",
            f"open({str(tmp_path / 'written')!r}, 'w').close()",
            f"import socket; socket.create_connection({server.getsockname()}, 1).close()",
        ]
        is_open = task.sandbox == "none"
        assert [succeeds(task, code) for code in attempts] == [is_open] * 3
    assert (tmp_path / "written").exists() == is_open


@pytest.mark.bubblewrap
def test_under_bubblewrap_only_the_scratch_folder_is_writable():
    paths = "'/', '/usr', '/dev', '/dev/shm', '..', sys.prefix, sys.base_prefix, '.'"
    code = f"import os, sys\nassert [p for p in ({paths}) if os.access(p, os.W_OK)] == ['.']"
    assert succeeds(CodeTask(), code)


def test_without_bubblewrap_the_recipe_must_say_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CohortError, match="sandbox: none"):
        CodeTask()
    assert succeeds(CodeTask(sandbox="none"), "pass")


@pytest.mark.bubblewrap
def test_a_python_that_is_reached_through_links_runs(tmp_path, monkeypatch):
    (tmp_path / "python3").symlink_to(sys.executable)
    (tmp_path / "python").symlink_to("python3")
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    Sandbox(True, 5, 2**30, 1000).check("CodeTask", "sandbox")
