"""Results on stdout."""

import json
import shutil
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from foldwise.auditing.finding import listed
from foldwise.cli.deciding import print_decision
from foldwise.fitted.summary import describe_settings
from foldwise.metrics import METRICS

_NAMES_IN_FULL = 50


def print_json(value: Mapping[str, Any]) -> None:
    print(json.dumps(value, indent=2))


def print_scores(scores: Mapping[str, float | None]) -> None:
    for name, value in scores.items():
        print(f"  {name:<19}{_number(value)}")


def print_summary(summary: Mapping[str, Any], saved_to: Path) -> None:
    """Names and labels from the user's table go through `repr` and plain `print`, so they stay text."""
    print_audit(summary)
    direction = "higher" if METRICS[summary["metric"]].higher_is_better else "lower"
    print(f"\nCross-validated {summary['metric']} ({direction} is better)")
    Console(markup=False, highlight=False, emoji=False).print(_leaderboard(summary["leaderboard"]))
    for failure in summary["failed"]:
        print(f"Failed: {failure['name']} ({failure['reason']})")
    settings = describe_settings(summary["leaderboard"][0]["settings"])
    print(f"\nChosen: {summary['chosen']}" + (f" ({settings})" if settings else ""))
    print_decision(summary)
    if summary["test"] is None:
        print("No rows were held out, so there is no test score.")
    else:
        print(f"\nTest scores, on {summary['rows']['test']:,} rows that played no part in the choice")
        print_scores(summary["test"])
    retrained = ", retrained with the test rows," if summary["refit"] == "all" else ""
    print(f"\nSaved the model{retrained} to {saved_to}")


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
    _print_entry("Rows", f"{rows['train']:,} to train in {split['folds']} folds, {rows['test']:,} to test")
    print(f"\nColumns ({len(summary['columns']):,} of {len(summary['types']):,} are features)")
    for kind in sorted(set(summary["types"].values())):
        names = [name for name, found in summary["types"].items() if found == kind]
        _print_entry(f"  {kind}", ", ".join(map(repr, names)) if len(names) <= _NAMES_IN_FULL else listed(names))
    print("\nFindings" if summary["findings"] else "\nThe audit found nothing.")
    for finding in summary["findings"]:
        action = {"dropped": " Dropped.", "kept": " Kept."}.get(finding["action"], "") if finding["overrule"] else ""
        overrule = f" To overrule: {finding['overrule']}." if finding["overrule"] else ""
        _print_entry(f"  {finding['kind']}", finding["message"] + action * (finding["kind"] != "imbalance") + overrule)
    if comparison := split["comparison"]:
        print(f"\nThe {summary['metric']} of one quick model on {comparison['rows']:,} training rows")
        shown = {"a random split would claim": "random", "with this split": "honest", "on unseen entities": "unseen"}
        for label, key in shown.items():
            if comparison[key] is not None:
                print(f"  {label:<28}{_number(comparison[key])}")


def _print_entry(label: str, text: str) -> None:
    width = max(60, shutil.get_terminal_size((120, 0)).columns)
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    print(textwrap.fill(text, width, initial_indent=f"{label:<14}", subsequent_indent=" " * 14, **options))


def _leaderboard(standings: list[dict[str, Any]]) -> Table:
    table = Table("model", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("mean", "standard error", "on training rows"):
        table.add_column(heading, justify="right")
    for standing in standings:
        table.add_row(standing["name"], *(_number(standing[key]) for key in ("cv_mean", "cv_se", "train_score")))
    return table


def _number(value: float | None) -> str:
    if value is None:
        return "undefined"
    if value == 0 or 0.001 <= abs(value) < 100:
        return f"{value:.4f}"
    return f"{value:,.1f}" if 100 <= abs(value) < 1e12 else f"{value:.3e}"
