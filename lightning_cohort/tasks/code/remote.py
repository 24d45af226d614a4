"""Calls between the judge, which runs the tests, and the program, which is in another process.

Plain data is copied, and any other object is reached through a proxy. The judge trusts nothing
that it receives, and makes every comparison with an expected value itself.
"""

import io
import json
import os
import sys
import threading
from collections import deque
from contextlib import nullcontext, redirect_stdout, suppress
from types import CoroutineType
from typing import Any, TextIO

from .proxy import ACTIONS, Proxy, awaited, with_attributes
from .values import decode, encode

PASSED, FAILED, BROKEN_TESTS = 40, 41, 42
TESTS_MODULE = "tests"

# A test would end early on one of these, as if it had passed.
_EARLY_ENDS = {"StopIteration", "StopAsyncIteration", "SkipTest", "_ShouldStop"}


class Channel:
    """One end of the pipes. Each end answers the other's calls while it waits for its own."""

    def __init__(self, inbox: TextIO, outbox: TextIO, is_judge: bool, limit: int = -1) -> None:
        self._inbox, self._outbox, self._is_judge, self._limit = inbox, outbox, is_judge, limit
        self.objects: list[Any] = []
        self.names: dict[str, Any] = {}
        self.calls = 0
        self._handles: dict[int, int] = {}
        self._proxies: dict[int, Proxy] = {}
        self._copies: dict[int, Any] = {}  # These are the immutable instances of subclasses.
        self._originals: dict[int, Proxy] = {}
        self._lock = threading.RLock()

    def proxy(self, handle: int) -> Proxy:
        return self._proxies.setdefault(handle, Proxy(self.ask, handle))

    def export(self, value: Any) -> int:
        """The number by which the other end knows one of this end's objects."""
        if id(value) not in self._handles:
            self._handles[id(value)] = len(self.objects)
            self.objects.append(value)
        return self._handles[id(value)]

    def ask(self, action: str, /, *args: Any, **kwargs: Any) -> Any:
        """Have the other end do one of `ACTIONS`, and return or raise what came of it."""
        self.calls += 1
        given = [*args, *kwargs.values()]
        captures = self._is_judge and sys.stdout is not sys.__stdout__
        try:
            with self._lock:
                self._send(["ask", action, list(kwargs), [*map(self._encode, given)], captures])
                outcome, data, changed, printed = self.serve()
            if captures:
                sys.stdout.write(printed)
            for index, content in changed:
                _overwrite(given[index], self._decode(content))
            if outcome == "argument":
                return given[data]
            if outcome == "return":
                return self._decode(data)
            error = self._error(data, is_next=action == "next")
        except BaseException:
            os._exit(FAILED)  # The program has ended or sent nonsense, and no test may catch that.
        raise error

    def serve(self) -> list[Any]:
        """Answer calls until a message is not one, and return that message."""
        while (message := json.loads(self._inbox.readline(self._limit)))[0] == "ask":
            self._send(self._answer(*message[1:]))
        return message

    def _answer(
        self, action: str, keywords: list[str], sent: list[Any], captures: bool
    ) -> list[Any]:
        given = [self._decode(data) for data in sent]
        before = {n: self._encode(x) for n, x in enumerate(given) if _is_mutable(x)}
        args = given[: len(given) - len(keywords)]
        kwargs, printed = dict(zip(keywords, given[len(args) :], strict=True)), io.StringIO()
        outcome: list[Any]
        try:
            if self._is_judge:
                _require_public(action, args)
            with redirect_stdout(printed) if captures else nullcontext():
                value = ACTIONS[action](*args, **kwargs)
        except Exception as error:
            outcome = ["raise", self._describe(error)]
        else:
            same = [n for n in before if given[n] is value]
            outcome = ["argument", same[0]] if same else ["return", self._encode(value)]
        with suppress(ValueError, AttributeError):  # The program may have closed or replaced it.
            sys.stdout.flush()
        after = {n: self._encode(given[n]) for n in before}
        changed = [(n, data) for n, data in after.items() if data != before[n]]
        return [*outcome, changed, printed.getvalue()]

    def _send(self, message: list[Any]) -> None:
        self._outbox.write(f"{json.dumps(message)}\n")
        self._outbox.flush()

    def _encode(self, value: Any) -> Any:
        value = self._originals.get(id(value), value)
        return encode(value, self._reference, None if self._is_judge else self._reference)

    def _reference(self, value: Any) -> Any:
        if isinstance(value, Proxy):
            return ["yours", value._handle]
        if self._is_judge and (copy := _pickled(value)):
            return ["pickle", copy.hex()]
        return ["coroutine" if isinstance(value, CoroutineType) else "mine", self.export(value)]

    def _decode(self, data: Any) -> Any:
        return decode(data, self._referent)

    def _referent(self, data: Any) -> Any:
        match data:
            case ["yours", handle]:
                return self.objects[handle]
            case ["mine", int(handle)]:
                return self.proxy(handle)
            case ["coroutine", int(handle)]:
                return awaited(self.proxy(handle))
            case ["subclass", content, ["mine", int(handle)]]:
                copy = with_attributes(self._decode(content), self.proxy(handle))
                if not _is_mutable(copy):  # An enum's member keeps its identity in both directions.
                    copy = self._copies.setdefault(handle, copy)
                    self._originals[id(copy)] = self.proxy(handle)
                return copy
            case ["pickle", digits] if not self._is_judge:
                return __import__("pickle").loads(bytes.fromhex(digits))
        raise ValueError("not a value")

    def _describe(self, error: Exception) -> list[Any]:
        classes = [(kind.__module__, kind.__name__) for kind in type(error).__mro__]
        attributes = {} if self._is_judge else vars(error)
        return [classes, str(error), self._encode((error.args, attributes))]

    def _error(self, description: list[Any], is_next: bool) -> Exception:
        """Rebuild the other end's exception, from those of its classes that this end also has."""
        classes, text, data = description
        bases: list[Any] = []
        for module, name in classes:
            known = self.names.get(name) or getattr(sys.modules.get(module), name, None)
            if isinstance(known, type) and issubclass(known, Exception):
                ends_early = _EARLY_ENDS & {kind.__name__ for kind in known.__mro__}
                if self._is_judge and ends_early and not (is_next and known is StopIteration):
                    return RuntimeError(text)
                if not any(issubclass(base, known) for base in bases):
                    bases.append(known)
        kind: Any = bases[0]
        if kind.__name__ != classes[0][1] or len(bases) > 1:
            kind = type(classes[0][1], tuple(bases), {"__str__": lambda _: text})
        args, attributes = self._decode(data)
        error = kind.__new__(kind)
        with suppress(Exception):
            error.__init__(*args)
        error.args = args
        vars(error).update({k: v for k, v in attributes.items() if not k.startswith("__")})
        return error


def _require_public(action: str, args: list[Any]) -> None:
    """Refuse attributes that could lead to the tests' globals, and so to the expected values."""
    if action in ("getattr", "setattr"):
        target, name = args[:2]
        is_own = type(target).__module__ == TESTS_MODULE
        if not is_own or type(name) is not str or name.startswith(("_", "assert", "fail")):
            raise AttributeError(name)


def _pickled(value: Any) -> bytes | None:
    """A library's object, such as a compiled pattern. Only the program ever unpickles."""
    if hasattr(type(value), "__next__") and not hasattr(value, "getvalue"):
        return None  # The test must see how far the program has advanced an iterator.
    with suppress(Exception):
        return __import__("pickle").dumps(value)  # It fails for what the tests define.
    return None


def _is_mutable(value: Any) -> bool:
    is_array = type(value).__name__ == "ndarray"
    return is_array or isinstance(value, list | dict | set | deque | bytearray)


def _overwrite(mine: Any, theirs: Any) -> None:
    """Repeat a change that the other end made to an argument in place."""
    if isinstance(mine, dict | set):
        mine.clear()
        mine.update(theirs)
    elif isinstance(mine, deque):
        mine.clear()
        mine.extend(theirs)
    elif _is_mutable(mine):
        mine[:] = theirs
