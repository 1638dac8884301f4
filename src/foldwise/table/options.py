"""What the user says about a file, and what the caller expects to find in it."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypedDict

from foldwise.errors import InputError


class ReadOptions(TypedDict, total=False):
    """The keywords of `Reading`, which every function that takes a table accepts."""

    sheet: str | int | None
    separator: str | None
    encoding: str | None
    header: int | None
    decimal: Literal[".", ","] | None
    date_order: Literal["dmy", "mdy"] | None
    pad_rows: bool
    rename_repeats: bool


@dataclass(frozen=True)
class Reading:
    """Options that settle what a file leaves open. None means that the file decides."""

    sheet: str | int | None = None  # a name, or a position from 1
    separator: str | None = None
    encoding: str | None = None
    header: int | None = None  # the header's line, from 1; 0 if there is none
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    pad_rows: bool = False
    rename_repeats: bool = False

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and not (
            isinstance(separator, str) and re.fullmatch(r"[\x01-\t\x1c-!#-~]", separator)
        ):
            raise InputError(f"The separator is {separator!r}. Give one ASCII character that is not a quote.")
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise InputError(f"header is {self.header!r}. Give the header's line number, or 0 if there is none.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {self.decimal!r}. Give '.' or ','.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"The date order is {self.date_order!r}. Give dmy or mdy.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, TypeError):
            raise InputError(f"There is no encoding {self.encoding!r}. Give one such as utf-8 or cp1250.") from None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Reading":
        if unknown := options.keys() - ReadOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return cls(**options)


@dataclass(frozen=True)
class Expected:
    """Names that the caller will ask for. They help to find the header and the sheet."""

    names: tuple[str, ...] = ()
    positional: tuple[str, ...] = ()  # what the columns of an array or a headerless file stand for, if as many

    @cached_property
    def folded_names(self) -> frozenset[str]:
        return frozenset(map(folded, self.names))

    def matches(self, found: Iterable[str]) -> dict[str, str]:
        """For each of `found` that differs from just one expected name only in case or spacing, that name."""
        found = list(found)
        absent, unexpected = set(self.names) - set(found), set(found) - set(self.names)
        wanted, offered = (_by_folded_name(names) for names in (absent, unexpected))
        return {offered[key]: wanted[key] for key in wanted.keys() & offered.keys()}


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _by_folded_name(names: Iterable[str]) -> dict[str, str]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(folded(name), []).append(name)
    return {key: group[0] for key, group in groups.items() if len(group) == 1}
