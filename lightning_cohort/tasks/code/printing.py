"""Run a program for a model, and tell it what the program printed."""

from concurrent.futures import Future
from typing import NamedTuple

from lightning_cohort.tasks.base import GradingError
from lightning_cohort.tasks.code.sandbox import Sandbox
from lightning_cohort.toolkit import CohortError

_MEMORY_BYTES, _OUTPUT_BYTES = 1 << 30, 16 << 20


class Printed(NamedTuple):
    """What a program printed. If it failed, the text ends with the error."""

    text: str
    succeeded: bool


class ProgramRunner:
    """Runs programs in the sandbox. Errors name the task `user`, and `key`, its sandbox setting."""

    def __init__(self, is_isolated: bool, seconds: float, user: str, key: str) -> None:
        self._sandbox = Sandbox(is_isolated, seconds, _MEMORY_BYTES, _OUTPUT_BYTES)
        self._sandbox.check(user, key)
        self._user = user

    def run(self, source: str, abandoned: Future[None] | None = None) -> Printed:
        try:
            report = self._sandbox.run({"mode": "show", "source": source}, abandoned=abandoned)
        except GradingError as error:
            raise CohortError(f"{self._user} cannot start its sandbox ({error}).") from None
        match report:
            case [str(printed), bool(succeeded)]:
                return Printed(printed.rstrip(), succeeded)
            case "timed_out":
                return Printed(f"The program took over {self._sandbox.seconds:g} seconds.", False)
        return Printed("The program crashed, or passed its limit of memory or output.", False)
