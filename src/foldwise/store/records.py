"""Frozen dataclasses to and from a JSON tree plus a list of arrays.

Decoding follows the annotations of the fields, and builds only the types that it is handed. A record checks its own
invariants in `__post_init__`, so nothing that was decoded is unchecked.
"""

import dataclasses
import math
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

MAX_DEPTH = 16  # of records inside records
MAX_USES = 16  # of one array. With no limit, a small file could cause any amount of work.

field_hints = cache(get_type_hints)


def fields_of(record: Any) -> dict[str, Any]:
    """What is saved of a record."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}


def records_in(value: Any) -> Iterator[Any]:
    """`value` if it is a record, and every record inside it."""
    if dataclasses.is_dataclass(value):
        yield value
        value = fields_of(value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ():
        if not isinstance(item, str | float):  # there can be very many
            yield from records_in(item)


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return `value` as a JSON tree, moving its arrays to `arrays`."""

    def store(array: np.ndarray) -> int:
        arrays.append(array)
        return len(arrays) - 1

    return as_tree(value, store)


def as_tree(value: Any, store: Callable[[np.ndarray], int]) -> Any:
    """Return `value` as a JSON tree, with the position that `store` gives in place of each array."""
    if value is None or type(value) in (str, int, float, bool):  # there can be very many
        return value
    if isinstance(value, np.ndarray):
        return {"array": store(value)}
    if dataclasses.is_dataclass(value):
        fields = fields_of(value)
        return {"type": type(value).__name__, "fields": {name: as_tree(item, store) for name, item in fields.items()}}
    if isinstance(value, dict):
        return {"mapping": {key: as_tree(item, store) for key, item in value.items()}}
    if isinstance(value, tuple):
        return [as_tree(item, store) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def are_equal(first: Any, second: Any) -> bool:
    """Whether two records, or parts of records, hold the same values."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return first is second or np.array_equal(first, second)
    if dataclasses.is_dataclass(first):
        return type(first) is type(second) and all(
            map(are_equal, fields_of(first).values(), fields_of(second).values())
        )
    if isinstance(first, tuple) and first and not isinstance(first[0], str):
        return len(first) == len(second) and all(map(are_equal, first, second))
    return first == second


def decode(tree: Any, root: type, arrays: Sequence[np.ndarray], allowed: Iterable[type]) -> Any:
    """Rebuild what `encode` took apart, or raise. Records of different types may share a name: the field decides."""
    decoder = _Decoder(arrays, allowed)
    record = decoder.build(tree, root, "the root", 0)
    if not all(decoder.uses):
        raise ValueError("an array belongs to no record")
    return record


class _Decoder:
    def __init__(self, arrays: Sequence[np.ndarray], allowed: Iterable[type]) -> None:
        self._arrays, self.uses = arrays, [0] * len(arrays)
        self._types: dict[str, list[type]] = {}
        for record_type in allowed:
            self._types.setdefault(record_type.__name__, []).append(record_type)

    def build(self, node: Any, hint: Any, place: str, depth: int) -> Any:
        for kind, arguments in _options(hint):
            match node:
                case None | str() | bool() | int() | float() if _is_scalar(node, kind, arguments):
                    return node
                case list() if kind is tuple and (hints := _item_hints(arguments, len(node))) is not None:
                    if arguments == (str, ...) and set(map(type, node)) <= {str}:  # levels can be many
                        return tuple(node)
                    return tuple(self.build(*pair, place, depth) for pair in zip(node, hints, strict=True))
                case {"mapping": dict(items)} if kind is dict:
                    return {key: self.build(item, arguments[1], place, depth) for key, item in items.items()}
                case {"array": int(index)} if kind is np.ndarray and 0 <= index < len(self.uses):
                    self.uses[index] += 1
                    if self.uses[index] <= MAX_USES:
                        return self._arrays[index]
                case {"type": str(name), "fields": dict(fields)} if kind is not Literal:
                    if name not in self._types:
                        raise ValueError(f"it holds an unknown type, {name!r:.60}")
                    for record_type in self._types[name]:
                        if issubclass(record_type, kind):
                            return self._record(record_type, fields, depth + 1)
        raise ValueError(f"{place} has a wrong type or value")

    def _record(self, record_type: type, fields: dict[str, Any], depth: int) -> Any:
        name, hints = record_type.__name__, field_hints(record_type)
        if depth > MAX_DEPTH:
            raise ValueError("its records are nested too deeply")
        for key in fields.keys() - hints.keys():
            raise ValueError(f"{name} has an unknown field, {key!r:.60}")
        return record_type(
            **{key: self.build(item, hints[key], f"{name}.{key}", depth) for key, item in fields.items()}
        )


@cache
def _options(hint: Any) -> list[tuple[Any, tuple[Any, ...]]]:
    """The class and the arguments of each alternative."""
    options = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
    return [(get_origin(option) or option, get_args(option)) for option in options]


def _item_hints(arguments: tuple[Any, ...], count: int) -> tuple[Any, ...] | None:
    if arguments[-1] is ...:
        return arguments[:1] * count
    return arguments if len(arguments) == count else None


def _is_scalar(node: Any, kind: Any, arguments: tuple[Any, ...]) -> bool:
    if kind is Literal:
        return any(type(node) is type(option) and node == option for option in arguments)
    if kind is float:
        return type(node) in (int, float) and math.isfinite(node)
    return type(node) is kind
