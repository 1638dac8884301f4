"""Results on stdout."""

import json
import shutil
import textwrap
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from foldwise.cli.deciding import print_decision
from foldwise.cli.options import as_flags
from foldwise.fitted.summary import describe_kept_rows, describe_settings
from foldwise.models.finding import listed
from foldwise.objectives.metrics import METRICS

_NAMES_IN_FULL = 50
_ENTRIES_IN_FULL = 8


def print_json(value: Mapping[str, Any]) -> None:
    print(json.dumps(value, indent=2))


def print_scores(scores: Mapping[str, float | None], intervals: Mapping[str, Any] | None = None) -> None:
    for name, value in scores.items():
        ends = (intervals or {}).get(name)
        print(f"  {name:<19}{_number(value)}" + (f"  ({_number(ends[0])} to {_number(ends[1])})" if ends else ""))


def print_summary(summary: Mapping[str, Any], saved_to: Path | None, report: Path | None) -> None:
    """Names and labels from the user's table go through `repr` and plain `print`, so they stay text."""
    metric = summary["metric"]
    if not summary["beats_baseline"] and len(summary["leaderboard"]) > 1:
        _print_paragraph(summary["verdict"])
        print()
    print_audit(summary)
    direction = "higher" if METRICS[metric].higher_is_better else "lower"
    print(f"\nCross-validated {metric} ({direction} is better; = marks those tied for best)")
    shown = _leading(summary)
    Console(markup=False, highlight=False, emoji=False).print(_leaderboard(shown))
    if hidden := len(summary["leaderboard"]) - len(shown):
        print(f" and {hidden} more, which --json lists")
    for failure in summary["failed"]:
        print(f"Failed: {failure['name']} ({failure['reason']})")
    print()
    _print_paragraph(summary["verdict"])
    _print_choice(summary)
    print_decision(summary)
    _print_important(summary)
    if summary["test"] is None:
        print("\nNo rows were held out, so there is no test score.")
    else:
        print(
            f"\nTest scores with 95% intervals, on {summary['rows']['test']:,} rows that played no part in the choice"
        )
        print_scores(summary["test"], summary["test_intervals"])
    _print_files(summary, saved_to, report)


def print_refit(summary: Mapping[str, Any], saved_to: Path, report: Path | None) -> None:
    _print_paragraph(summary["verdict"])
    _print_choice(summary)
    print_decision(summary)
    print(f"\nIt learned from all {summary['rows']['train']:,} rows, so there is no test score.")
    _print_files(summary, saved_to, report)


def _print_important(summary: Mapping[str, Any]) -> None:
    importances = (summary["insights"] or {}).get("importances") or {"columns": []}
    if names := [one["column"] for one in importances["columns"] if one["mean"] > 2 * one["spread"]]:
        print()
        _print_paragraph(f"It relies most on {listed(names)}. `foldwise explain` says how.")


def _print_files(summary: Mapping[str, Any], saved_to: Path | None, report: Path | None) -> None:
    retrained = ", retrained with the test rows," if summary["refit"] == "all" else ""
    print(f"\nSaved the model{retrained} to {saved_to}" if saved_to else "\nA run with a guest saves no model.")
    if saved_to and summary["rows_kept_by"]:
        print(describe_kept_rows(summary["rows_kept_by"], as_flag=True))
    if report:
        print(f"Wrote the report to {report}")


def _leading(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The first few entries, the chosen one, and the best of each family."""
    board = summary["leaderboard"]
    families = [standing["family"] for standing in board]
    return [
        standing
        for place, standing in enumerate(board)
        if place < _ENTRIES_IN_FULL
        or standing["name"] == summary["chosen"]
        or standing["family"] == "guest"
        or standing["family"] not in families[:place]
    ]


def _print_choice(summary: Mapping[str, Any]) -> None:
    chosen = next(standing for standing in summary["leaderboard"] if standing["name"] == summary["chosen"])
    shares: Counter[str] = Counter()
    for member in summary["members"]:
        shares[member["name"]] += member["weight"]
    mixed = ", ".join(f"{share:.1%} {name}" for name, share in shares.most_common())
    settings = mixed if chosen["family"] == "ensemble" else describe_settings(chosen["settings"])
    _print_paragraph(f"Chosen: {chosen['name']}" + (f" ({settings})" if settings else ""))
    print(f"With the luck of selection removed, its {summary['metric']} is {_number(summary['cv_corrected'])}.")


def print_audit(summary: Mapping[str, Any]) -> None:
    task = summary["task"]
    if task == "binary":
        task += f", positive class {summary['positive']!r}"
    elif task == "multiclass":
        task += f", {len(summary['classes'])} classes"
    rows, split = summary["rows"], summary["split"]
    columns = " and ".join(map(repr, dict.fromkeys(filter(None, (split["column"], split["group"])))))
    _print_entry("Target", f"{summary['target']!r} ({task})")
    _print_entry("Split", split["kind"] + (f", by {columns}" if columns else ""))
    folds = f"{split['folds']} fold{'s' * (split['folds'] > 1)}" + f", {split['repeats']} times" * (
        split["repeats"] > 1
    )
    _print_entry("Rows", f"{rows['train']:,} to train in {folds}, {rows['test']:,} to test")
    print(f"\nColumns ({len(summary['columns']):,} of {len(summary['types']):,} are features)")
    for kind in sorted(set(summary["types"].values())):
        names = [name for name, found in summary["types"].items() if found == kind]
        _print_entry(f"  {kind}", ", ".join(map(repr, names)) if len(names) <= _NAMES_IN_FULL else listed(names))
    print("\nFindings" if summary["findings"] else "\nThe audit found nothing.")
    for finding in summary["findings"]:
        action = {"dropped": " Dropped.", "kept": " Kept."}.get(finding["action"], "") if finding["overrule"] else ""
        overrule = f" To overrule: {as_flags(finding['overrule'])}." if finding["overrule"] else ""
        _print_entry(f"  {finding['kind']}", finding["message"] + action * (finding["kind"] != "imbalance") + overrule)
    if comparison := split["comparison"]:
        print(f"\nThe {summary['metric']} of one quick model on {comparison['rows']:,} training rows")
        shown = {"a random split would claim": "random", "with this split": "honest", "on unseen entities": "unseen"}
        for label, key in shown.items():
            if comparison[key] is not None:
                print(f"  {label:<28}{_number(comparison[key])}")


def _print_paragraph(text: str) -> None:
    _print_entry("", text, indent=0)


def _print_entry(label: str, text: str, indent: int = 14) -> None:
    width = max(60, shutil.get_terminal_size((120, 0)).columns)
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    print(textwrap.fill(text, width, initial_indent=label.ljust(indent), subsequent_indent=" " * indent, **options))


def _leaderboard(standings: list[dict[str, Any]]) -> Table:
    table = Table("", "model", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("mean", "standard error", "on training rows", "µs a row"):
        table.add_column(heading, justify="right")
    for standing in standings:
        scores = (_number(standing[key]) for key in ("cv_mean", "cv_se", "train_score"))
        table.add_row("=" * standing["tied"], standing["name"], *scores, f"{standing['prediction_cost']:.3g}")
    return table


def _number(value: float | None) -> str:
    if value is None:
        return "undefined"
    if value == 0 or 0.001 <= abs(value) < 100:
        return f"{value:.4f}"
    return f"{value:,.1f}" if 100 <= abs(value) < 1e12 else f"{value:.3e}"
