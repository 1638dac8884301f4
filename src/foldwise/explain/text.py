"""An explanation's summary as plain text."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from foldwise.explain.words import roughly
from foldwise.store.records import Json

_WIDTH, _BAR = 116, 20
_LINES, _OUTPUTS = 15, 3

Summary = Mapping[str, Json]


def as_text(summary: Summary, rows: int) -> str:
    """`rows` were explained, of which the summary may hold only the first."""
    parts = [_importances(summary), _dependence(summary), _coefficients(summary), _rules(summary), _diagnoses(summary)]
    sections = ["\n".join(_printable(line).rstrip() for line in lines) for lines in (*parts, _rows(summary, rows))]
    return "\n\n".join(filter(None, sections)) or "This model holds no insights. Give rows to explain."


def _printable(line: str) -> str:
    """Names from the user's table must not steer a terminal."""
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in line)


def _wrapped(text: str, indent: int = 2) -> list[str]:
    lines = textwrap.wrap(_printable(text), _WIDTH - indent, break_long_words=False, break_on_hyphens=False)
    return [" " * indent + line for line in lines]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first and the last cells are text, and the rest are numbers."""
    rows = [[*map(_printable, row)] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for first, *numbers, last in rows:
        yield "  " + "  ".join([first.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), last])


def _importances(summary: Summary) -> Iterator[str]:
    if not (found := summary["importances"]):
        return
    whose = "of the given rows" if summary["importances_from"] == "data" else "held-out rows"
    yield f"Importance: the rise in {found['metric']} when a column is shuffled, on {found['rows']:,} {whose}"
    shown = found["columns"][:_LINES]
    unit = max((one["mean"] for one in shown), default=0)
    bars = ["#" * round(_BAR * one["mean"] / unit) if unit > 0 else "" for one in shown]
    yield from _table(
        [
            (one["column"], roughly(one["mean"]), "+/-", roughly(one["spread"]), bar)
            for one, bar in zip(shown, bars, strict=True)
        ]
    )
    yield "  Each is +/- one standard error. A mean within two of them of 0 may be luck."
    if more := len(found["columns"]) - len(shown):
        yield f"  {more:,} more columns matter less."
    if found["unmeasured"]:
        yield f"  {found['unmeasured']:,} more did not pass a screen, and were not measured."


def _dependence(summary: Summary) -> Iterator[str]:
    if summary["dependence"]:
        yield "Partial dependence: the mean prediction when every row is given each value"
    for curve in summary["dependence"]:
        lines = sorted(
            zip(curve["outputs"], curve["responses"], strict=True), key=lambda one: min(one[1]) - max(one[1])
        )
        points = [(f"  {output!r}", *map(roughly, line), "") for output, line in lines[:_OUTPUTS]]
        yield from _table([(curve["column"], *curve["labels"], ""), *points])


def _coefficients(summary: Summary) -> Iterator[str]:
    if not (found := summary["coefficients"]) or not found["terms"]:
        return
    yield "Coefficients"
    yield from _wrapped(f"{found['source']} {found['held_fixed']}")
    shown = found["terms"][:_LINES]
    headings = {"value": "value", "standardised": "per deviation", "odds_ratio": "odds ratio", "vif": "VIF"}
    keys = [key for key in headings if any(term[key] is not None for term in shown)]
    notes = list(dict.fromkeys(term["note"] for term in shown if term["note"]))
    has_many = len({term["output"] for term in found["terms"]}) > 1
    rows = [("", *(headings[key] for key in keys), "")]
    for term in shown:
        numbers = ("" if term[key] is None else f"{term[key]:.4g}" for key in keys)
        mark = f"[{notes.index(term['note']) + 1}]" if term["note"] else ""
        rows.append((f"{term['output']!r}: " * has_many + term["term"], *numbers, mark))
    yield from _table(rows)
    if more := len(found["terms"]) - len(shown) + found["omitted"]:
        yield f"  {more:,} more terms are smaller."
    for number, note in enumerate(notes, 1):
        yield from _wrapped(f"[{number}] {note}")


def _rules(summary: Summary) -> Iterator[str]:
    if not (found := summary["rules"]):
        return
    yield "Rules"
    yield from _wrapped(found["source"])
    for leaf in found["leaves"]:
        condition = f"If {' and '.join(leaf['conditions'])}" if leaf["conditions"] else "Always"
        yield f"  {condition}: {leaf['output']!r} at {roughly(leaf['value'])} ({leaf['share']:.0%} of rows)"


def _diagnoses(summary: Summary) -> Iterator[str]:
    if summary["diagnoses"]:
        yield "Diagnoses"
    for diagnosis in summary["diagnoses"]:
        yield from _wrapped(diagnosis["headline"])
        yield from _wrapped(diagnosis["evidence"], 4)
        for number, remedy in enumerate(diagnosis["remedies"], 1):
            yield from _wrapped(f"{number}. {remedy}", 4)


def _rows(summary: Summary, count: int) -> Iterator[str]:
    if not summary["rows"]:
        return
    scale = {"target": "the target's units", "probability": "probability", "log_odds": "log odds"}[summary["scale"]]
    share = summary["sampled_share"]
    yield f"Reasons, in {scale} from a base ({f'sampled for {share:.0%} of the model' if share else 'exact'})"
    for number, row in enumerate(summary["rows"]):
        change = f"{roughly(row['value'])}, from a base of {roughly(row['base'])}"
        if summary["scale"] != "target":
            change = f"{row['prediction']!r}, with {row['output']!r} at {change}"
        yield f"  Row {number}: {change}"
        yield from (f"    {reason}" for reason in row["reasons"])
    if more := count - len(summary["rows"]):
        yield f"  {more:,} more rows were explained."
