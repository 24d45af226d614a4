"""How the judge and the program each see an object that is in the other's process."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_COMPARISONS = ("eq", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_OTHER_OPERATORS = ("call", "getitem", "setitem", "delitem", "neg", "index")
_TO_NUMBER = ("int", "float", "abs", "index")
_FORWARDED: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (bool, len, iter, next, reversed, str, repr, int, float, abs, hash)},
    **{x: getattr(operator, f"__{x}__") for x in (*_COMPARISONS, *_ARITHMETIC, *_OTHER_OPERATORS)},
    "enter": lambda target: target.__enter__(),
    "setattr": setattr,
}
ACTIONS: dict[str, Callable[..., Any]] = _FORWARDED | {
    "getattr": getattr,
    "isinstance": isinstance,
    "exit": lambda target: target.__exit__(None, None, None),
    "await": lambda coroutine: __import__("asyncio").run(coroutine),
    "holds_for_anything": lambda name, target: _FORWARDED[name](target, object()) is True,
}
"""What one process can ask the other to do with its objects."""


class Proxy:
    """An object of the other process.

    It can be compared with another proxy. It is never shown plain data to compare, subtract or
    look for, so it cannot claim to equal, be close to or contain an expected value.
    """

    def __init__(self, ask: Callable[..., Any], handle: int) -> None:
        self.__dict__.update(_ask=ask, _handle=handle, _is_scaled=False)

    def __getattr__(self, name: str) -> Any:
        # Libraries act on special attributes: numpy would read memory at `__array_interface__`.
        if name.startswith("__") and name not in ("__name__", "__qualname__"):
            raise AttributeError(name)
        return self._ask("getattr", self, name)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, Proxy) and bool(self._ask("isinstance", value, self))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __exit__(self, *details: Any) -> None:
        """The result is dropped, since a true one would swallow a failed assertion."""
        self._ask("exit", self)

    def __rmul__(self, other: Any) -> Any:
        return _scaled(self, "mul", other, self) if type(other) in (int, float) else NotImplemented


def _forwarded(action: str) -> Callable[..., Any]:
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        if action in _TO_NUMBER and self._is_scaled:
            raise TypeError("a scaled object cannot become a number")
        if action in (*_COMPARISONS, *_ARITHMETIC) and not isinstance(args[0], Proxy):
            scales = action in ("mul", "truediv") and type(args[0]) in (int, float)
            return _scaled(self, action, self, args[0]) if scales else NotImplemented
        if action in _COMPARISONS:
            with suppress(Exception):
                if self._ask("holds_for_anything", action, self):
                    return False
        return self._ask(action, self, *args, **kwargs)

    return method


for _action in _FORWARDED:
    setattr(Proxy, f"__{_action}__", _forwarded(_action))


def _scaled(proxy: Proxy, action: str, *operands: Any) -> Any:
    """A vector times a number is an object. As a number, it could fake a ratio of 1."""
    if not isinstance(result := proxy._ask(action, *operands), Proxy):
        return NotImplemented
    vars(result)["_is_scaled"] = True
    return result


def with_attributes(plain: Any, original: Proxy) -> Any:
    """A copy that compares as plain data, and has the original's further attributes and keys."""
    if type(plain).__module__ not in ("builtins", "collections") or isinstance(plain, type):
        raise TypeError("not plain data")
    methods: dict[str, Any] = {
        "__getattr__": lambda _, name: getattr(original, name),
        "__str__": lambda _: str(original),
        "__repr__": lambda _: repr(original),
    }
    if type(plain) is dict:  # A Counter would ask for the expected keys when it is compared.
        methods["__missing__"] = lambda _, key: original._ask("getitem", original, key)
    if isinstance(plain, tuple):  # A named tuple's field may hide one of the tuple's methods.
        methods["count"] = property(lambda _: original.count)
        methods["index"] = property(lambda _: original.index)
    return type(type(plain).__name__, (type(plain),), methods)(plain)


async def awaited(coroutine: Proxy) -> Any:
    return coroutine._ask("await", coroutine)
