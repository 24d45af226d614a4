"""What this process is working on, and how many tokens of that are done."""

import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Progress:
    """The counters of one piece of work. The worker adds to them, and a display's thread reads.

    Attributes:
        total: The most tokens that there can be. It falls when a reply ends before its limit.
        done: The tokens sampled or trained on so far.
        read: The prompt tokens read so far, which is all that moves before a reply's first token.
    """

    label: str = ""
    total: int = 0
    done: int = 0
    read: int = 0
    started: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        done = f"{self.done:,} of at most {self.total:,} tokens, " if self.done else ""
        read = f"{self.read:,} prompt tokens read, " if self.read else ""
        return f"{self.label}: {done}{read}{time.monotonic() - self.started:.0f} s"
