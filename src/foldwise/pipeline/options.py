"""How an option is declared: once, as a field of a dataclass.

    seed: Annotated[int, Option("Fixes every random choice.", check=whole_number(0))] = 0

That line gives the keyword with its type and default, its check, its entry in the docstring, its flag and its place in
the model file. Nothing here or in `recipe.py` imports NumPy at the top, since `foldwise --help` reads both.
"""

import inspect
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from numbers import Integral
from typing import Concatenate, Literal, NamedTuple, Union, get_args, get_origin

from foldwise.errors import InputError
from foldwise.table.options import Reading

type Check = Callable[[str, object], None]  # takes the option's name and value, and raises `InputError`
type Names = str | Iterable[str] | None  # of columns


@dataclass(frozen=True)
class Option:
    help: str  # for the flag and the docstring
    python: str = ""  # more help, for what only Python can pass
    metavar: str | None = None
    check: Check | None = None  # by default, a `Literal` must be one of its values
    is_stored: bool = True  # false if the model does not depend on it


class DeclaredOption(NamedTuple):
    name: str
    hint: object
    default: object  # `MISSING` if it is required
    option: Option


def declared_options(group: type) -> dict[str, DeclaredOption]:
    """The options of a dataclass by name, the positional ones first and those for reading a file last."""
    declared = {}
    for field in sorted(fields(group), key=lambda field: (bool(field.kw_only), hasattr(Reading, field.name))):
        hint, option = get_args(field.type)
        declared[field.name] = DeclaredOption(field.name, hint, field.default, option)
    return declared


def check_options(options: object) -> None:
    """Run the check of each option that is not at its default."""
    for name, hint, default, option in declared_options(type(options)).values():
        if (value := getattr(options, name)) is not default:
            if option.check:
                option.check(name, value)
            elif choices := _literal_values(hint):
                check_choice(name, value, choices)


def _literal_values(hint: object) -> list[object]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    alternatives = get_args(hint) if get_origin(hint) is Union else ()
    return [value for alternative in alternatives for value in _literal_values(alternative)]


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise InputError(f"There is no {name} {value!r}. Choose from {', '.join(map(str, choices))}.")


def whole_number(least: int, most: float = math.inf, others: str = "") -> Check:
    def check(name: str, value: object) -> None:
        if not isinstance(value, Integral) or not least <= int(value) <= most:
            limit = f" to {most:,}" if most < math.inf else ""
            raise InputError(f"{name} is {value!r}. Give a whole number from {least}{limit}{others}.")

    return check


def column_names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else () if given is None else tuple(map(str, given))


def takes[**Fields, Group, Result](
    group: Callable[Fields, Group],
) -> Callable[[Callable[[Group], Result]], Callable[Fields, Result]]:
    """Let a function of a dataclass of options be called with those options as its own arguments."""
    return lambda function: _described(
        wraps(function)(lambda *values, **keywords: function(group(*values, **keywords))), group
    )


def method_takes[**Fields, Owner, Group, Result](
    group: Callable[Fields, Group],
) -> Callable[[Callable[[Owner, Group], Result]], Callable[Concatenate[Owner, Fields], Result]]:
    """`takes`, for a method."""
    return lambda method: _described(
        wraps(method)(lambda self, *values, **keywords: method(self, group(*values, **keywords))), group
    )


def _described[Result](function: Callable[..., Result], group: object) -> Callable[..., Result]:
    """With the options in its signature, in place of the last parameter, and in its docstring, before `Returns:`."""
    assert isinstance(group, type)
    signature, entries = inspect.signature(function), ["Args:"]
    parameters = list(signature.parameters.values())[:-1]
    keywords = inspect.signature(group).parameters
    for name, hint, _, option in declared_options(group).values():
        parameters.append(keywords[name].replace(annotation=hint))
        entry = f"{name}: {option.help} {option.python}"
        entries.append(textwrap.fill(entry, 116, initial_indent=" " * 4, subsequent_indent=" " * 8))
    function.__dict__["__signature__"] = signature.replace(parameters=parameters)
    function.__doc__ = (inspect.getdoc(function) or "").replace("Returns:", "\n".join([*entries, "", "Returns:"]), 1)
    return function
