"""Frozen dataclasses to and from a JSON tree plus a list of arrays.

Decoding follows the annotations of the fields, and builds only the types that it is handed. A record checks its own
invariants in `__post_init__`, so nothing that was decoded is unchecked.
"""

import dataclasses
import types
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

_field_hints = cache(get_type_hints)


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return `value` as a JSON tree, moving its arrays to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
        return {"type": type(value).__name__, "fields": {name: encode(item, arrays) for name, item in fields.items()}}
    if isinstance(value, dict):
        return {"mapping": {key: encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple):
        return [encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def are_equal(first: Any, second: Any) -> bool:
    """Whether two records, or parts of records, hold the same values."""
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    if dataclasses.is_dataclass(first):
        names = [field.name for field in dataclasses.fields(first) if field.init]
        return type(first) is type(second) and all(are_equal(getattr(first, n), getattr(second, n)) for n in names)
    if isinstance(first, tuple) and first and not isinstance(first[0], str):
        return len(first) == len(second) and all(map(are_equal, first, second))
    return first == second


def decode(tree: Any, arrays: Sequence[np.ndarray], allowed: Iterable[type]) -> Any:
    """Rebuild what `encode` took apart. A malformed tree raises ValueError, TypeError or LookupError."""
    by_name = {record_type.__name__: record_type for record_type in allowed}

    def build(node: Any) -> Any:
        match node:
            case {"array": int(index)}:
                return arrays[index]
            case {"type": str(name), "fields": dict(fields)} if name in by_name:
                return _checked_record(by_name[name], {key: build(item) for key, item in fields.items()})
            case {"mapping": dict(items)}:
                return {key: build(item) for key, item in items.items()}
            case dict():
                raise ValueError(f"it holds an unknown type, {node.get('type')!r}")
            case list():
                return tuple(build(item) for item in node)
        return node

    return build(tree)


def _checked_record(record_type: type, fields: dict[str, Any]) -> Any:
    hints = _field_hints(record_type)
    for name, value in fields.items():
        if name not in hints or not _matches(value, hints[name]):
            raise ValueError(f"{record_type.__name__} has a wrong field, {name!r}")
    return record_type(**fields)


def _matches(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, types.UnionType):
        return any(_matches(value, option) for option in arguments)
    if origin is Literal:
        return isinstance(value, str | int) and value in arguments
    if origin is tuple:
        return isinstance(value, tuple) and all(_matches(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_matches(item, arguments[1]) for item in value.values())
    return isinstance(value, int | float if origin is float else origin)
