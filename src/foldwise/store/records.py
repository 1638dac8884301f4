"""Records, which are frozen dataclasses with a name in the model file, to and from a JSON tree plus a list of arrays.

Decoding follows the annotations of the fields, and builds nothing but records. A record checks its own invariants in
`__post_init__`, so nothing that was decoded is unchecked.
"""

import dataclasses
import math
import types
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Literal, TypeAliasType, Union, cast, dataclass_transform, get_args, get_origin, get_type_hints

import numpy as np

MAX_DEPTH = 16  # of records inside records
MAX_USES = 16  # of one array. With no limit, a small file could cause any amount of work.

type Json = Any  # what `json.loads` gives
type Annotation = Any  # a class, a union, an alias or another of `typing`'s forms

RECORD_TYPES: dict[str, type] = {}  # by their name in the file
RECORD_NAMES: dict[type, str] = {}


class UnknownRecordError(ValueError):
    """The file names a record that no imported module defines."""


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record[T](name: str, *, eq: bool = True) -> Callable[[type[T]], type[T]]:
    """Make a frozen dataclass that a model file may hold as `name`.

    The name belongs to the format, so the class is free to move or be renamed. So is a field, if it keeps its key in
    the file with `field(metadata={"key": ...})`. Any other change needs a step in `upgrades.py`.
    """

    def register(cls: type[T]) -> type[T]:
        if RECORD_TYPES.setdefault(name, cls) is not cls:
            raise TypeError(f"{cls} and {RECORD_TYPES[name]} are both the record {name!r}")
        RECORD_NAMES[cls] = name
        return dataclasses.dataclass(frozen=True, eq=eq)(cls)

    return register


def stored_fields(record_type: type) -> dict[str, dataclasses.Field[object]]:
    """The fields that are saved, by their keys in the file."""
    return {field.metadata.get("key", field.name): field for field in dataclasses.fields(record_type) if field.init}


field_hints = cache(get_type_hints)


def fields_of(instance: object) -> dict[str, Any]:
    """What is saved of a record."""
    return {field.name: getattr(instance, field.name) for field in stored_fields(type(instance)).values()}


def records_in(value: object) -> Iterator[object]:
    """`value` if it is a record, and every record inside it."""
    if dataclasses.is_dataclass(value):
        yield value
        value = fields_of(value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ():
        if not isinstance(item, str | float):  # there can be very many
            yield from records_in(item)


def arrays_in(value: object) -> list[np.ndarray]:
    """Every array that saving `value` would store."""
    arrays: list[np.ndarray] = []

    def store(array: np.ndarray) -> int:
        arrays.append(array)
        return len(arrays) - 1

    as_tree(value, store)
    return arrays


def as_tree(value: object, store: Callable[[np.ndarray], int]) -> Json:
    """Return `value` as a JSON tree, with the position that `store` gives in place of each array."""
    if value is None or type(value) in (str, int, float, bool):  # there can be very many
        return value
    if isinstance(value, np.ndarray):
        return {"array": store(value)}
    if dataclasses.is_dataclass(value):
        fields = {key: getattr(value, field.name) for key, field in stored_fields(type(value)).items()}
        return {
            "type": RECORD_NAMES[type(value)],
            "fields": {key: as_tree(item, store) for key, item in fields.items()},
        }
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


def decode[T](tree: Json, root: type[T], arrays: Sequence[np.ndarray]) -> T:
    """Rebuild what `as_tree` took apart, or raise."""
    decoder = _Decoder(arrays)
    decoded = decoder.build(tree, root, "the root", 0)
    if not all(decoder.uses):
        raise ValueError("an array belongs to no record")
    return cast(T, decoded)


class _Decoder:
    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays, self.uses = arrays, [0] * len(arrays)

    def build(self, node: Json, hint: Annotation, where: str, depth: int) -> object:
        for kind, arguments in alternatives(hint):
            match node:
                case None | str() | bool() | int() | float() if _is_scalar(node, kind, arguments):
                    return node
                case list() if kind is tuple and (hints := _item_hints(arguments, len(node))) is not None:
                    if arguments == (str, ...) and set(map(type, node)) <= {str}:  # levels can be many
                        return tuple(node)
                    return tuple(self.build(*pair, where, depth) for pair in zip(node, hints, strict=True))
                case {"mapping": dict(items)} if kind is dict:
                    return {key: self.build(item, arguments[1], where, depth) for key, item in items.items()}
                case {"array": int(index)} if kind is np.ndarray and 0 <= index < len(self.uses):
                    self.uses[index] += 1
                    if self.uses[index] <= MAX_USES:
                        return self._arrays[index]
                case {"type": str(name), "fields": dict(fields)} if kind is not Literal:
                    if name not in RECORD_TYPES:
                        raise UnknownRecordError(f"it holds an unknown type, {name!r:.60}")
                    if issubclass(RECORD_TYPES[name], kind):
                        return self._record(name, fields, depth + 1)
        raise ValueError(f"{where} has a wrong type or value")

    def _record(self, name: str, items: dict[str, Json], depth: int) -> object:
        record_type = RECORD_TYPES[name]
        fields, hints = stored_fields(record_type), field_hints(record_type)
        if depth > MAX_DEPTH:
            raise ValueError("its records are nested too deeply")
        arguments = {}
        for key, item in items.items():
            if key not in fields:
                raise ValueError(f"{name} has an unknown field, {key!r:.60}")
            arguments[fields[key].name] = self.build(item, hints[fields[key].name], f"{name}.{key}", depth)
        return record_type(**arguments)


@cache
def alternatives(hint: Annotation) -> list[tuple[Annotation, tuple[Annotation, ...]]]:
    """The class and the arguments of each alternative, looking through unions and `type` aliases."""
    origin = get_origin(hint)
    if isinstance(alias := origin or hint, TypeAliasType):
        return alternatives(alias.__value__)
    if origin in (Union, types.UnionType):
        return [alternative for option in get_args(hint) for alternative in alternatives(option)]
    return [(origin or hint, get_args(hint))]


def _item_hints(arguments: tuple[Annotation, ...], count: int) -> tuple[Annotation, ...] | None:
    if arguments[-1] is ...:
        return arguments[:1] * count
    return arguments if len(arguments) == count else None


def _is_scalar(node: Json, kind: Annotation, arguments: tuple[Annotation, ...]) -> bool:
    if kind is Literal:
        return any(type(node) is type(option) and node == option for option in arguments)
    if kind is float:
        return type(node) in (int, float) and math.isfinite(node)
    return type(node) is kind
