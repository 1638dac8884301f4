"""The options that `fit` and `audit` share, checked before any data is read."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from foldwise.auditing.arrangement import SplitKind
from foldwise.errors import InputError
from foldwise.families.base import Device, Effort
from foldwise.fitted.options import OmittedOption, OptionValue, stored
from foldwise.selection.contest import Preference
from foldwise.selection.plan import Models
from foldwise.selection.validation import MAX_FOLDS
from foldwise.table.kinds import Kind
from foldwise.table.options import Reading
from foldwise.table.target import Task

MAX_WHOLE_NUMBER = 2**32 - 1

SplitChoice = Literal["auto"] | SplitKind


@dataclass(frozen=True)
class Request:
    """See `fit` for the fields."""

    data: Any
    target: Any
    task: Task | None
    metric: str | None
    positive: Any
    types: Mapping[str, Kind]
    split: SplitChoice
    folds: Any
    repeats: int | None
    group: Any
    time: Any
    weight: Any
    drop: tuple[str, ...]
    keep: tuple[str, ...]
    test: Any
    test_size: float
    seed: int
    threads: int
    reading: Reading

    def __post_init__(self) -> None:
        check_choice("task", self.task, (None, *get_args(Task)))
        check_choice("split", self.split, ("auto", *get_args(SplitKind)))
        if isinstance(self.folds, str | Real) and self.folds != "loo":
            _check_whole_number("folds", self.folds, 2, MAX_FOLDS, ", 'loo' or a splitter")
        if self.repeats is not None:
            _check_whole_number("repeats", self.repeats, 1, MAX_FOLDS // 2)
        _check_whole_number("seed", self.seed, 0, MAX_WHOLE_NUMBER)
        if not isinstance(self.test_size, Real) or not 0 <= float(self.test_size) < 1:
            raise InputError(f"test_size is {self.test_size!r}. Give a share from 0 up to 1, such as 0.2.")
        for name, kind in self.types.items():
            if kind not in get_args(Kind):
                raise InputError(f"Unknown type {kind!r} for column {name!r}. Choose from {', '.join(get_args(Kind))}.")
        if self.split == "random" and (self.group is not None or self.time is not None):
            raise InputError("A random split obeys no group and no time. Leave out either the split or those.")
        if both := set(self.keep) & {*self.drop, *_names(self.weight)}:
            raise InputError(f"{min(both)!r} is to be kept, and also dropped or the weight. Choose one.")
        for name in _names(self.target):
            if name in self.types:
                raise InputError(f"{name!r} is the target, so it has no column type. Set the task instead.")
            if name in (*self.keep, *_names(self.group, self.time)):
                raise InputError(f"{name!r} is the target, so it cannot be a feature, the group or the time.")

    @property
    def weight_column(self) -> str | None:
        return self.weight if isinstance(self.weight, str) else None

    @property
    def named_columns(self) -> tuple[str, ...]:
        roles = _names(self.target, self.weight, self.group, self.time)
        return tuple(dict.fromkeys([*roles, *self.drop, *self.keep, *self.types]))


@dataclass(frozen=True)
class Brief:
    """What `fit` alone is asked. See it for the fields."""

    models: Models
    effort: Effort
    time_limit: float | None
    refit: Literal["auto", "train", "all"]
    prefer: Preference
    diagnostics: bool
    device: Device

    def __post_init__(self) -> None:
        check_choice("effort", self.effort, get_args(Effort))
        check_choice("refit", self.refit, ("auto", "train", "all"))
        check_choice("preference", self.prefer, get_args(Preference))
        check_choice("device", self.device, get_args(Device))
        if self.device == "cuda":
            from foldwise.engines.device import require_device

            require_device()
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and 0 < self.time_limit < math.inf):
            raise InputError(f"time_limit is {self.time_limit!r}. Give a number of seconds above 0, or leave it out.")


def source_text(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, OptionValue]:
    defaults = {name: stored(one.default) for name, one in inspect.signature(function).parameters.items()}
    rows = [name for name in ("group", "time", "weight") if not isinstance(given[name], str | None)]
    rows += ["test"] * (given["test"] is not None)
    options = {name: OmittedOption() if name in rows else stored(value) for name, value in given.items()}
    unset = (None, False, (), stored({}))
    return {
        n: v
        for n, v in options.items()
        if v != defaults.get(n) and (n == "diagnostics" or n == "test_size" or v not in unset)
    }


def column_names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else () if given is None else tuple(map(str, given))


def check_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if value not in choices:
        raise InputError(f"There is no {name} {value!r}. Choose from {', '.join(filter(None, choices))}.")


def _check_whole_number(name: str, value: Any, least: int, most: int, others: str = "") -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} is {value!r}. Give a whole number from {least} to {most:,}{others}.")


def _names(*given: Any) -> list[str]:
    return [name for name in given if isinstance(name, str)]
