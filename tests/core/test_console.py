import builtins
import logging
import os
import sys
import time
from pathlib import Path

import pytest

from lightning_cohort.core import console
from lightning_cohort.core.console import say, showing, working_on
from lightning_cohort.core.masking import register_environment
from lightning_cohort.core.screens import TerminalScreen
from tests.terminal import terminal


def test_a_log_gets_lines_that_move_though_the_work_reports_nothing(monkeypatch, capsys):
    def wait_for(text):
        deadline = time.monotonic() + 30
        while text not in capsys.readouterr().err:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    monkeypatch.setattr(console, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(console, "_QUIET_SECONDS", 0.01)
    with working_on("loading"):
        wait_for("  loading: ")
        with working_on("sampling", 100_000) as progress:
            progress.read += 2048
            wait_for("  sampling: 2,048 prompt tokens read")
            progress.done += 7
            wait_for("  sampling: 7 of at most 100,000 tokens")
    capsys.readouterr()
    with showing(None), working_on("hidden"):
        time.sleep(0.1)
    assert not capsys.readouterr().err


def test_a_terminal_shows_work_on_a_line_that_is_erased():
    with terminal() as shown, working_on("sampling", 9) as progress:
        progress.done = 4
        shown.wait_for("sampling: 4 of at most 9 tokens")
    assert shown.text == ""


def test_whoever_prints_is_still_read_and_frames_do_not_pile_up():
    with terminal(30, 6) as shown:
        handler = logging.StreamHandler(sys.stderr)
        with TerminalScreen() as screen:
            writers = (
                lambda: say("ours"),
                lambda: handler.emit(logging.makeLogRecord({"msg": "a\nlogger"})),
                lambda: os.write(sys.stderr.fileno(), b"another rank\n"),
                lambda: print("[/half", end="", file=sys.stderr, flush=True),
                lambda: print(" a line]", file=sys.stderr),
            )
            for write in writers:
                screen.draw("a frame of many words " * 20)
                write()
            screen.draw("the last frame", keep=True)
        say("after")
    assert shown.text == "ours\na\nlogger\nanother rank\n[/half a line]\n\nthe last frame\n\nafter"
    assert not shown.screen.cursor.hidden


def test_half_a_line_from_a_c_library_stays():
    with terminal(30, 6) as shown, TerminalScreen() as screen:
        for part in (b"one\ntwo\nthree\nhalf ", b"a line\n"):
            os.write(sys.stderr.fileno(), part)
            screen.draw("a frame of many words " * 20)
    assert shown.text == "one\ntwo\nthree\nhalf a line"


def test_nothing_is_drawn_while_input_waits(monkeypatch):
    def typing(prompt):
        screen.draw("a frame")
        os.write(sys.stderr.fileno(), f"{prompt}12\n".encode())
        assert shown.wait_for("12") == "Score: 12"
        return "12"

    monkeypatch.setattr(builtins, "input", typing)
    with terminal() as shown, TerminalScreen() as screen:
        screen.draw("a frame")
        assert input("Score: ") == "12"
        screen.draw("again")
        shown.wait_for("Score: 12\n\nagain")
    assert builtins.input is typing


def test_a_pipe_with_no_reader_ends_nothing(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w", 1) as error, os.fdopen(os.dup(writer), "w", 1) as output:
        monkeypatch.setattr(sys, "stderr", error)
        monkeypatch.setattr(sys, "stdout", output)
        say("to nobody")
        print("the scores")
        assert os.path.samestat(os.fstat(output.fileno()), Path(os.devnull).stat())


@pytest.mark.parametrize("kind", ["xterm-256color", "xterm-color", "with wandb"])
def test_a_secret_is_printed_only_where_no_copy_is_kept(monkeypatch, kind):
    monkeypatch.setenv("KEY", "a-made-up-key")
    register_environment("${oc.env:KEY}", "a-made-up-key", "model.key")
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    if kind == "with wandb":
        monkeypatch.setitem(sys.modules, "wandb", sys)
    with terminal(kind=kind) as shown:
        say("a-made-up-key \x1b[2J")
    key = "a-made-up-key" if kind == "xterm-256color" else "${oc.env:KEY}"
    assert shown.text == key + r" \x1b[2J"
