"""Numbers and names as a reader would say them."""

import math

from foldwise.objectives.metrics import METRICS

_LONGEST_NAME = 60
UNDEFINED = "\N{EN DASH}"


def number(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant digits."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e12:
        return signed(f"{value:.{digits - 1}e}")
    return signed(f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}")


def beside(value: float | None, typical: float) -> str:
    """With the decimals that `typical` needs, so that a column of numbers lines up."""
    if value is None or not 1e-3 <= abs(typical) < 1e9 or not abs(value) < 1e12:
        return number(value)
    decimals = max(0, 2 - math.floor(math.log10(abs(typical))))
    return signed(f"{value:z,.{decimals}f}")


def signed(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")


def percent(share: float | None) -> str:
    """Never 0% or 100% for a share that is not."""
    if share is None or not math.isfinite(share):
        return UNDEFINED
    gap = round(min(abs(share), abs(1 - share)), 9)
    return f"{share:.{max(1, -math.floor(math.log10(gap)) - 2) if gap else 0}%}"


def count(value: float) -> str:
    return f"{round(value):,}"


def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'s' * (value != 1)}"


def metric_name(metric: str) -> str:
    """Test scores also have `cost`, which is no metric."""
    return METRICS[metric].label if metric in METRICS else metric


def score(value: float | None, metric: str) -> str:
    return percent(value) if metric in METRICS and METRICS[metric].is_percentage else number(value)


def direction(metric: str) -> str:
    return METRICS[metric].direction


def short(text: object, most: int = _LONGEST_NAME) -> str:
    text = str(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def quoted(name: object) -> str:
    return f"“{short(name)}”"


def opening(text: str) -> str:
    """With a capital first letter, and the others as they are."""
    return text[:1].upper() + text[1:]
