"""Flags, made from the options that `pipeline/recipe.py` declares. Only a spelling of their own is given here."""

import ast
import inspect
import json
import re
import shlex
from collections.abc import Callable
from dataclasses import MISSING
from functools import partial, wraps
from operator import getitem
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, get_args

import typer

from foldwise.annotations import ColumnLike, TableLike
from foldwise.errors import InputError
from foldwise.pipeline.options import DeclaredOption, Names, declared_options

type Command = Callable[..., None]

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A lone text is matched too, so that nothing inside one is taken for a keyword.
_KEYWORD = re.compile(rf"(\w+)=({_TEXT}|\[(?:(?:{_TEXT})(?:, )?)+\])|{_TEXT}")


def _parse_types(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--types got {pair!r}. Write a column and its type, such as --types zip=category.")
    return {name: kind for name, _, kind in (pair.rpartition("=") for pair in pairs)}


def _parse_json(flag: str, example: str, text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{flag} got {text!r:.60}. Write JSON, such as {example}.") from error


def _parse_prevalence(text: str) -> object:
    try:
        return float(text)
    except ValueError:
        return _parse_json("--prevalence", '0.02 or {"a": 0.7, "b": 0.2, "c": 0.1}', text)


def _parse_models(text: str) -> object:
    """A name with a dot is a guest's class, and in JSON its value holds the class's arguments."""
    if not text.lstrip().startswith(("{", "[")):
        return [_guest(name, {}) if "." in name else name for name in map(str.strip, text.split(","))]
    try:
        models = json.loads(text)
    except json.JSONDecodeError as error:
        example = '{"boosting": {"max_leaves": [7, 31]}}'
        raise InputError(f"--models is not valid JSON: {error}. Write a grid like '{example}'.") from error
    if not isinstance(models, dict):
        return models
    return [_guest(name, value or {}) if "." in name else {name: value} for name, value in models.items()]


def _guest(name: str, arguments: dict[str, object]) -> object:
    try:
        found = resolve_name(name)
        if not (isinstance(found, type) and hasattr(found, "__sklearn_tags__")):
            raise TypeError("it is not a scikit-learn estimator")
        return found(**arguments)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        cure = "Write one like lightgbm.LGBMClassifier."
        raise InputError(f"The guest {name!r} cannot be made: {error}. {cure}") from error


_SPELLINGS = {"types": ["--types", "--type"], "costs": ["--cost-matrix"], "columns": ["--column"]}
_PARSERS: dict[str, Callable[..., object]] = {
    "types": _parse_types,
    "folds": lambda text: int(text) if text.isdecimal() else text,
    "models": _parse_models,
    "costs": partial(_parse_json, "--cost-matrix", "[[0, 1], [10, 0]]"),
    "prevalence": _parse_prevalence,
    "separator": lambda text: "\t" if text in ("tab", "\\t") else text,
}


def with_flags(group: type, *names: str) -> Callable[[Command], Command]:
    """Give a command a flag for these options of `group`, or else for all. It takes them as its `**options`."""

    def decorate(command: Command) -> Command:
        own = dict(list(inspect.signature(command).parameters.items())[:-1])
        declared = declared_options(group)
        flags = {name: _flag(declared[name]) for name in names or declared if name not in own}

        @wraps(command)
        def run(**given: object) -> None:
            for name in filter(_PARSERS.__contains__, flags):
                given[name] = None if given[name] is None else _PARSERS[name](given[name])
            command(**given)

        parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (own | flags).values()]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag(declared: DeclaredOption) -> inspect.Parameter:
    """A number or a switch keeps its type. Anything else is text, which the option's own check refuses or takes."""
    name, hint, default, option = declared
    spellings, help, metavar = _SPELLINGS.get(name, []), option.help, option.metavar
    kind: object = str
    if hint is Names or name == "types":
        kind, default, help, metavar = list[str], None, f"{help} Repeatable.", metavar or "COL"
    elif hint is ColumnLike:
        metavar = "COL"
    elif hint is TableLike:
        kind = Path
    elif (kinds := {*(get_args(hint) or [hint])} - {type(None)}) in ({int}, {float}, {bool}):
        (kind,) = kinds
    if default is False:  # a switch with no opposite
        spellings = [f"--{name.replace('_', '-')}"]
    annotation: object = getitem(
        Annotated, (kind, typer.Option(*spellings, help=help, metavar=metavar, readable=False))
    )
    default = inspect.Parameter.empty if default is MISSING else default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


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


def check_destination(out: Path, inputs: list[Path]) -> None:
    from foldwise.store.output import check_output
    from foldwise.table.sources import paths_of

    check_output(out, [path for given in inputs for path in paths_of(given)])
