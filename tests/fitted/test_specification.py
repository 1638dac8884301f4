"""The docs list every record that a file may hold. To rewrite the list: `python tests/fitted/test_specification.py`."""

import dataclasses
import types
from collections import Counter
from pathlib import Path
from typing import Literal, Union, get_args, get_origin

from foldwise.fitted.file import RECORD_TYPES
from foldwise.store.records import field_hints

PAGE = Path(__file__).parents[2] / "docs" / "model-file.md"
MARK = "<!-- Written by tests/fitted/test_specification.py from here on. -->"
NAMES = Counter(record.__name__ for record in RECORD_TYPES)


def spelled(hint):
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, types.UnionType):
        return " or ".join(map(spelled, arguments))
    if kind is Literal:
        return " or ".join(f'"{value}"' for value in arguments)
    if kind is tuple:
        return f"[{', '.join('...' if item is ... else spelled(item) for item in arguments)}]"
    if kind is dict:
        return f"{{{spelled(arguments[1])}}}"
    if NAMES[kind.__name__] > 1:
        return f"{kind.__name__} ({kind.__module__.split('.')[-1]})"
    return {"ndarray": "array", "NoneType": "null"}.get(kind.__name__, kind.__name__)


def listing():
    lines = ["| record | defined in | fields |", "|---|---|---|"]
    for record in RECORD_TYPES:
        fields = []
        for field in filter(lambda field: field.init, dataclasses.fields(record)):
            is_required = field.default is field.default_factory is dataclasses.MISSING
            fields.append(f"`{field.name}{'' if is_required else '?'}`: {spelled(field_hints(record)[field.name])}")
        lines.append(f"| `{record.__name__}` | `{record.__module__.removeprefix('foldwise.')}` | {'; '.join(fields)} |")
    return "\n\n" + "\n".join(lines) + "\n"


def test_the_docs_list_every_record_and_field():
    assert PAGE.read_text("utf-8").partition(MARK)[2] == listing()


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + MARK + listing(), "utf-8")
