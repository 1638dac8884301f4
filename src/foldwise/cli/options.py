"""Flags that several commands share. Each set is the signature of a function that turns them into keywords."""

import ast
import inspect
import re
import shlex
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from foldwise.errors import InputError

Keywords = dict[str, Any]

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A lone text is matched too, so that nothing inside one is taken for a keyword.
_KEYWORD = re.compile(rf"(\w+)=({_TEXT}|\[(?:(?:{_TEXT})(?:, )?)+\])|{_TEXT}")


def reading_flags(
    sheet: Annotated[str | None, Option(help="An Excel sheet's name, or its position from 1.")] = None,
    separator: Annotated[str | None, Option(metavar="CHAR", help="Between the cells of a CSV file, or tab.")] = None,
    encoding: Annotated[str | None, Option(help="Of a text file, such as cp1250.")] = None,
    header: Annotated[int | None, Option(metavar="LINE", help="The header's line, or 0 if there is none.")] = None,
    decimal: Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: . or ,")] = None,
    date_order: Annotated[str | None, Option(help="dmy or mdy, for dates like 01/02/2024.")] = None,
    pad_rows: Annotated[bool, Option("--pad-rows", help="Fill short rows with blanks.")] = False,
    rename_repeats: Annotated[bool, Option("--rename-repeats", help="Number columns that have one name.")] = False,
) -> Keywords:
    return locals() | {"separator": "\t" if separator in ("tab", "\\t") else separator}


def audit_flags(
    target: Annotated[str, Option(metavar="COL", help="The column to predict.")],
    task: Annotated[str | None, Option(help="binary, multiclass or regression.  [default: inferred]")] = None,
    metric: Annotated[str | None, Option(help="What to rank by.  [default: log_loss or rmse]")] = None,
    positive: Annotated[str | None, Option(metavar="LABEL", help="The positive class of a binary task.")] = None,
    types: Annotated[
        list[str] | None,
        Option(
            "--types",
            "--type",
            metavar="COL=TYPE",
            help="number, boolean, category, date, text or identifier. Repeatable.",
        ),
    ] = None,
    split: Annotated[str, Option(help="auto, group, time, or random to declare the rows independent.")] = "auto",
    folds: Annotated[str | None, Option(metavar="N", help="A count, or loo.  [default: 5; fewer if large]")] = None,
    repeats: Annotated[int | None, Option(help="Of the folds.  [default: 3 if small, or 1]")] = None,
    group: Annotated[str | None, Option(metavar="COL", help="Its values stay on one side of every split.")] = None,
    time: Annotated[str | None, Option(metavar="COL", help="Every split goes forward by it.")] = None,
    weight: Annotated[str | None, Option(metavar="COL", help="The column of row weights.")] = None,
    drop: Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out. Repeatable.")] = None,
    keep: Annotated[list[str] | None, Option(metavar="COL", help="A column that must stay. Repeatable.")] = None,
    test_size: Annotated[float, Option(help="The share of rows to hold out; 0 trains on all.")] = 0.2,
    seed: Annotated[int, Option(help="Fixes every random choice.")] = 0,
) -> Keywords:
    return locals() | {
        "types": _parse_types(types or []),
        "folds": int(folds) if folds and folds.isdecimal() else folds,
    }


def with_flags(*sets: Callable[..., Keywords]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags. It takes their keywords as its `**options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = inspect.signature(command).parameters.values()
        shared = {flags: inspect.signature(flags).parameters for flags in sets}

        @wraps(command)
        def run(**given: Any) -> None:
            for flags, names in shared.items():
                given |= flags(**{name: given.pop(name) for name in names})
            command(**given)

        everything = [*own, *(parameter for parameters in shared.values() for parameter in parameters.values())]
        everything.sort(key=lambda parameter: parameter.default is not parameter.empty)
        run.__signature__ = inspect.Signature(everything)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in everything}
        return run

    return decorate


def as_flags(advice: str) -> str:
    """Advice about `fit`'s keywords, such as keep=['a b'], as it is typed in a shell: --keep 'a b'."""

    def flags(match: re.Match[str]) -> str:
        try:
            given = ast.literal_eval(match[2] or "")
        except SyntaxError, ValueError:
            return match[0]
        values = given if isinstance(given, list) else [given]
        if not all(value.isprintable() for value in values):
            return match[0]
        return " ".join(f"--{match[1].replace('_', '-')} {shlex.quote(value)}" for value in values)

    return _KEYWORD.sub(flags, advice)


def _parse_types(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--types got {pair!r}. Write a column and its type, such as --types zip=category.")
    return {name: kind for name, _, kind in (pair.rpartition("=") for pair in pairs)}
