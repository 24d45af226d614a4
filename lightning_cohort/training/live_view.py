"""The live view of a run, as a rich renderable."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from lightning_cohort.training.reply_sample import Row, shortened

_BAR_CELLS = 20
_REPLY_LINES = 3


@dataclass(frozen=True)
class LiveView:
    """Give it to a console that reads no markup.

    Attributes:
        figures: The time left, the speed and the memory, as far as they are known.
        work: What the run is doing now.
        teams: For each policy and team, its figures by column.
        reply: A row of `sample_replies`, from the step or validation that `reply_of` names.
    """

    step: int
    max_steps: int
    figures: tuple[str, ...] = ()
    work: str = ""
    teams: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    reply: Row | None = None
    reply_of: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        head = Text.assemble((f"step {self.step}/{self.max_steps}", "bold"), "  ")
        figures = ", ".join(self.figures)
        if len(head) + _BAR_CELLS + 2 + len(figures) <= options.max_width:
            full = _BAR_CELLS * min(self.step, self.max_steps) // self.max_steps
            done, rest = "#-" if options.ascii_only else "━─"
            head += Text.assemble((done * full, "green"), rest * (_BAR_CELLS - full), "  ")
        yield head + Text(figures)
        if self.work:
            yield Text(self.work)
        if self.teams:
            yield from self._teams(console, options)
        if self.reply:
            yield from self._reply(self.reply, console, options)

    def _teams(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """A table, or where that would cut its numbers short, a sentence for each policy."""
        columns = dict.fromkeys(key for cells in self.teams.values() for key in cells)
        table = Table("policy", *columns, box=None, pad_edge=False)
        for name, cells in self.teams.items():
            table.add_row(Text(name), *(Text(cells.get(key, "")) for key in columns))
        if console.measure(table, options=options.update_width(1000)).maximum <= options.max_width:
            yield table
            return
        for name, cells in self.teams.items():
            figures = ", ".join(f"{key} {value}" for key, value in cells.items())
            yield Text.assemble((name, "bold"), f": {figures}")

    def _reply(self, row: Row, console: Console, options: ConsoleOptions) -> RenderResult:
        width = options.max_width
        earned = "" if row["reward"] is None else f", reward {row['reward']:.3g}"
        question = " ".join((row["question"] or "").split())
        head = Text.assemble((f"{row['policy']}, {self.reply_of}{earned}", "bold"), f": {question}")
        head.truncate(width, overflow="ellipsis")
        yield head
        limit, text = _REPLY_LINES * width, " ".join(row["reply"].split())
        while True:  # Words and wide characters fill fewer cells than the limit allows.
            lines = Text(shortened(text, limit)).wrap(console, max(2, width - 2))
            if len(lines) <= _REPLY_LINES or limit < 20:
                break
            limit = limit * 9 // 10
        yield from (Text("  ") + line for line in lines)
