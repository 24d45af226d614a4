"""Values as JSON, so that they can leave a program's process.

Decoding builds only the types listed here, so a value brings no code with it.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from importlib import import_module
from numbers import Integral
from typing import Any, NoReturn

Hook = Callable[[Any], Any]

_VIEWS: dict[Any, Hook] = {
    type({}.keys()): lambda items: dict.fromkeys(items).keys(),
    type({}.values()): lambda items: dict(enumerate(items)).values(),
    type({}.items()): lambda items: dict(items).items(),
}
CONTAINERS: tuple[Any, ...] = (list, tuple, set, frozenset, deque, *_VIEWS)
_MAPPINGS: tuple[Any, ...] = (Counter, OrderedDict, dict)
_SCALARS: tuple[Any, ...] = (bool, int, float, complex, str, bytes, bytearray, type(None))
_TYPES = {kind.__name__: kind for kind in (*_SCALARS, *CONTAINERS, *_MAPPINGS)}
# For each of these classes, the arguments that build an equal object.
_BUILT: dict[str, Hook] = {
    "builtins.range": lambda x: (x.start, x.stop, x.step),
    "builtins.slice": lambda x: (x.start, x.stop, x.step),
    "builtins.complex": lambda x: (x.real, x.imag),
    "array.array": lambda x: (x.typecode, x.tobytes()),
    "decimal.Decimal": lambda x: (str(x),),
    "fractions.Fraction": lambda x: (x.numerator, x.denominator),
    "datetime.date": lambda x: (x.year, x.month, x.day),
    "datetime.time": lambda x: (x.hour, x.minute, x.second, x.microsecond, x.tzinfo),
    "datetime.datetime": lambda x: (*x.timetuple()[:6], x.microsecond, _fixed_zone(x)),
    "datetime.timedelta": lambda x: (x.days, x.seconds, x.microseconds),
    "datetime.timezone": lambda x: (x.utcoffset(None),),
    "pathlib.PosixPath": lambda x: (str(x),),
    "uuid.UUID": lambda x: (x.hex,),
}


def refuse(value: Any) -> NoReturn:
    raise TypeError("not plain data")


def encode(value: Any, other: Hook = refuse, subclass: Hook | None = None) -> Any:
    """A value as JSON, such as ["tuple", "a", ["int", "0x1"]].

    Args:
        other: Encodes what is not plain data.
        subclass: Encodes a reference to an instance of a subclass, such as a named tuple. The
            reference is sent with the instance's data.
    """
    kind = type(value)
    if value is None or kind in (bool, str, float):
        return value
    if kind is int:
        return ["int", hex(value)]

    def each(items: Any) -> list[Any]:
        return [encode(item, other, subclass) for item in items]

    data: Any
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    if name in _BUILT:
        return ["built", name, *each(_BUILT[name](value))]
    if name == "numpy.ndarray":
        items = each(value.flat) if value.dtype.hasobject else value.tobytes().hex()
        return [
            "ndarray",
            value.dtype.descr if value.dtype.names else value.dtype.str,
            value.shape,
            items,
        ]
    if name.startswith("numpy.") and hasattr(value, "tolist"):
        if value.shape == () and value.dtype.kind in "biufcmM":
            return ["scalar", encode(import_module("numpy").asarray(value))]
        return encode(value.tolist(), other, subclass)
    if kind is type and value in _TYPES.values():
        return ["type", value.__name__]
    if isinstance(value, dict):
        base = next(base for base in _MAPPINGS if isinstance(value, base))
        data = [base.__name__, *map(each, value.items())]
    elif isinstance(value, CONTAINERS):
        base = next(base for base in CONTAINERS if isinstance(value, base))
        data = [base.__name__, *each(value)]
    elif isinstance(value, bytes | bytearray):
        base = bytes if isinstance(value, bytes) else bytearray
        data = [base.__name__, value.hex()]
    elif isinstance(value, Integral if subclass else int):  # SymPy's Integer is no int.
        base, data = int, ["int", hex(value)]
    elif isinstance(value, str | float):
        base, data = str if isinstance(value, str) else float, value
    else:
        return other(value)
    is_subclass = kind is not base and base not in _VIEWS
    return ["subclass", data, subclass(value)] if subclass and is_subclass else data


def decode(data: Any, other: Hook = refuse) -> Any:
    """The inverse of `encode`. `other` decodes what the hooks of `encode` wrote."""
    match data:
        case None | bool() | str() | float():
            return data
        case ["int", digits]:
            return int(digits, 16)
        case ["bytes" | "bytearray" as name, digits]:
            return _TYPES[name].fromhex(digits)
        case ["type", name]:
            return _TYPES[name]
        case ["built", name, *parts] if name in _BUILT:
            module, _, name = name.partition(".")
            return getattr(import_module(module), name)(*(decode(part, other) for part in parts))
        case ["scalar", ["ndarray", *_] as array]:
            return decode(array)[()]
        case ["ndarray", dtype, shape, items]:
            numpy = import_module("numpy")
            dtype = dtype if isinstance(dtype, str) else [tuple(field) for field in dtype]
            if isinstance(items, str):
                return numpy.frombuffer(bytearray.fromhex(items), dtype).reshape(shape)
            return numpy.fromiter((decode(item, other) for item in items), object).reshape(shape)
        case [name, *pairs] if _TYPES.get(name) in _MAPPINGS:
            return _TYPES[name]({decode(key, other): decode(item, other) for key, item in pairs})
        case [name, *items] if (kind := _TYPES.get(name)) in CONTAINERS:
            return _VIEWS.get(kind, _TYPES[name])([decode(item, other) for item in items])
    return other(data)


def _fixed_zone(moment: Any) -> Any:
    offset = moment.utcoffset()
    return None if offset is None else import_module("datetime").timezone(offset)
