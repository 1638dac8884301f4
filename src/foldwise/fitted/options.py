"""The options of a run as data that a model file can hold."""

import math

import numpy as np

from foldwise.store.records import record

_MAX_ITEMS = 1_000  # a longer sequence is data, not a setting

type OptionScalar = bool | int | float | str | None
type OptionValue = OptionScalar | tuple[OptionValue, ...] | OptionMapping | OmittedOption


@record("option_mapping")
class OptionMapping:
    """A dict, whose keys may be class labels of any type."""

    items: tuple[tuple[OptionScalar, OptionValue], ...]


@record("omitted_option")
class OmittedOption:
    """Stands for a value that held rows or code."""


def stored(value: object) -> OptionValue:
    """`value` as data. It is omitted as a whole if any part of it is not a plain value."""
    try:
        return _as_data(value)
    except TypeError:
        return OmittedOption()


def _as_data(value: object) -> OptionValue:
    if isinstance(value, dict) and len(value) <= _MAX_ITEMS:
        return OptionMapping(tuple((_as_scalar(key), _as_data(item)) for key, item in value.items()))
    if isinstance(value, list | tuple | range) and len(value) <= _MAX_ITEMS:
        return tuple(map(_as_data, value))
    return _as_scalar(value)


def _as_scalar(value: object) -> OptionScalar:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise TypeError


def restored(value: OptionValue) -> object:
    """The inverse of `stored`, with a list for every sequence. An `OmittedOption` stays as it is."""
    if isinstance(value, OptionMapping):
        return {key: restored(item) for key, item in value.items}
    return list(map(restored, value)) if isinstance(value, tuple) else value
