"""What the audit tells the user."""

from collections.abc import Sequence

from foldwise.store.records import record

_NAMES_SHOWN = 5


@record("finding")
class Finding:
    """Something that the user should know about the data or the result."""

    kind: str
    columns: tuple[str, ...]
    action: str  # dropped, split, kept or none
    message: str  # the evidence, and what follows from it
    overrule: str = ""  # the option that decides otherwise


def listed(values: Sequence[object]) -> str:
    more = f" and {len(values) - _NAMES_SHOWN:,} more" if len(values) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, values[:_NAMES_SHOWN])) + more


def keeping(*names: str) -> str:
    return f"keep=[{listed(names)}]"


def dropping(*names: str) -> str:
    return f"drop=[{listed(names)}]"
