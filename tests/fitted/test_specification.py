"""The docs list every record that a file may hold. To rewrite the list: `python tests/fitted/test_specification.py`."""

import dataclasses
from pathlib import Path
from typing import Literal

import foldwise.pipeline.flow  # noqa: F401, defines every record
from foldwise.fitted.options import OptionValue
from foldwise.store.records import RECORD_NAMES, RECORD_TYPES, alternatives, field_hints, stored_fields

PAGE = Path(__file__).parents[2] / "docs" / "model-file.md"
MARK = "<!-- Written by tests/fitted/test_specification.py from here on. -->"


def spelled(hint):
    if hint is OptionValue:  # which holds itself
        return "option"
    return " or ".join(spelled_alternative(*alternative) for alternative in alternatives(hint))


def spelled_alternative(kind, arguments):
    if kind is Literal:
        return " or ".join(f'"{value}"' for value in arguments)
    if kind is tuple:
        return f"[{', '.join('...' if item is ... else spelled(item) for item in arguments)}]"
    if kind is dict:
        return f"{{{spelled(arguments[1])}}}"
    return RECORD_NAMES.get(kind) or {"ndarray": "array", "NoneType": "null"}.get(kind.__name__, kind.__name__.lower())


def listing():
    lines = ["| record | fields |", "|---|---|"]
    for name, record in sorted(RECORD_TYPES.items()):
        if record.__module__.startswith("foldwise."):
            fields = []
            for key, field in stored_fields(record).items():
                is_required = field.default is field.default_factory is dataclasses.MISSING
                fields.append(f"`{key}{'' if is_required else '?'}`: {spelled(field_hints(record)[field.name])}")
            lines.append(f"| `{name}` | {'; '.join(fields)} |")
    return "\n\n" + "\n".join(lines) + "\n"


def test_the_docs_list_every_record_and_field():
    assert PAGE.read_text("utf-8").partition(MARK)[2] == listing()


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + MARK + listing(), "utf-8")
