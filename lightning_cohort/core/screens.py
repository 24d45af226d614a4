"""The places where a rich renderable can be drawn again and again: a terminal, and a notebook."""

import builtins
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:  # rich is imported late, so that `doctor` starts with no package installed.
    from rich.console import Console, RenderableType

ERASE_BELOW = "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_SAVE_CURSOR, _RESTORE_CURSOR, _DOWN_OR_SCROLL = "\x1b7", "\x1b8", "\x1bD"
_NOTEBOOK_COLUMNS = 100
_NOTEBOOK_HTML = '<pre style="white-space:pre;overflow-x:auto;line-height:normal">{code}</pre>'


def is_terminal() -> bool:
    """Whether stderr is a terminal that can move its cursor.

    A notebook's `!command` gets a pseudo-terminal that cannot. The kernel calls it xterm-color.
    """
    return sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "xterm-color")


def live_screen() -> "Screen | None":
    """None where the output is a log."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return NotebookScreen()
    return TerminalScreen() if is_terminal() else None


class Screen:
    """Use it as a context manager, and call `draw` from any thread."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def draw(self, frame: "RenderableType", keep: bool = False) -> None:
        """Replace the last frame. With `keep`, this one stays after the block."""
        raise NotImplementedError


class TerminalScreen(Screen):
    """Draws below the cursor, and erases the frame before Python prints or asks anything.

    rich's Live draws above the cursor. It would erase what a logging handler, another rank or a
    C library prints, break long paths across lines, and leave the cursor hidden after a kill.
    """

    def __enter__(self) -> Self:
        self._lock, self._process = threading.RLock(), os.getpid()
        self._is_drawn = self._is_mid_line = self._is_asking = False
        # Frames bypass sys.stderr, of which W&B keeps a copy.
        options: dict[str, Any] = {"encoding": sys.stderr.encoding, "errors": "replace"}
        self._file = os.fdopen(os.dup(sys.stderr.fileno()), "w", **options)
        self._writers = {}
        for stream in {sys.stderr, sys.stdout}:
            if stream.isatty():  # Logging handlers hold these objects, so they are not replaced.
                self._writers[stream] = vars(stream).get("write"), stream.write
                vars(stream)["write"] = partial(self._write, stream.write)
        self._input = builtins.input
        builtins.input = self._paused_input  # pdb reads its commands with it.
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._erase()
            self._process = 0
        builtins.input = self._input
        for stream, (own, write) in self._writers.items():
            if getattr(stream.write, "func", None) == self._write:  # W&B may have wrapped ours.
                vars(stream)["write"] = own or write
        with suppress(OSError):
            self._file.close()

    def draw(self, frame: "RenderableType", keep: bool = False) -> None:
        with suppress(OSError):  # A terminal that has gone must not end the run.
            columns, rows = os.get_terminal_size(self._file.fileno())
            console = _console(self._file, columns or 80, force_terminal=True)
            with console.capture() as captured:
                console.print(frame)
            lines = captured.get().split("\n")[:-1][: max(1, (rows or 24) - 2)]
            text = "\n".join([f"{ERASE_BELOW}{_NO_WRAP}", *lines]) + _WRAP
            # The cursor goes back to its row and column, where other programs' output lands.
            room = f"{_DOWN_OR_SCROLL * len(lines)}\x1b[{len(lines)}A"
            text = f"{text}\n\n" if keep else f"{room}{_SAVE_CURSOR}{text}{_RESTORE_CURSOR}"
            with self._lock:
                if keep or not (self._is_mid_line or self._is_asking):
                    print("\n" * self._is_mid_line + text, end="", file=self._file, flush=True)
                    self._is_drawn = not keep

    def _paused_input(self, prompt: object = "", /) -> str:
        with self._lock:
            self._erase()
            self._is_asking = True
        try:
            return self._input(prompt)
        finally:
            self._is_asking = self._is_mid_line = False

    def _write(self, write: Callable[[str], int], text: str) -> int:
        if os.getpid() != self._process:  # The block has ended, or this is a fork.
            return write(text)
        with self._lock:
            self._erase()
            if text:
                self._is_mid_line = not text.endswith(("\n", "\r", "\x1b[A"))  # As tqdm ends
            return write(text)

    def _erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            with suppress(OSError):
                print(ERASE_BELOW, end="", file=self._file, flush=True)


class NotebookScreen(Screen):
    """Updates one output of the cell. It is no widget, so a saved notebook has the last frame."""

    _output: Any = None
    _shown = ""

    def draw(self, frame: "RenderableType", keep: bool = False) -> None:
        from IPython.display import display

        console = _console(io.StringIO(), _NOTEBOOK_COLUMNS, record=True)
        console.print(frame)
        text = console.export_text(clear=False)
        html = console.export_html(code_format=_NOTEBOOK_HTML, inline_styles=True)
        data = {"text/plain": text, "text/html": html}
        if self._output is None:
            self._output = display(data, raw=True, display_id=True)
        elif text != self._shown:
            self._output.update(data, raw=True)
        self._shown = text


def _console(file: Any, width: int, **options: Any) -> "Console":
    """A console that takes a string as it is, with no markup."""
    from rich.console import Console

    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    return Console(file=file, width=width, height=25, force_jupyter=False, **plain, **options)
