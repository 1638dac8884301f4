"""Results on stdout."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from foldwise.pipeline.model import describe_settings
from foldwise.selection.metrics import METRICS


def print_json(value: Mapping[str, Any]) -> None:
    print(json.dumps(value, indent=2))


def print_scores(scores: Mapping[str, float | None]) -> None:
    for name, value in scores.items():
        print(f"  {name:<19}{_number(value)}")


def print_summary(summary: Mapping[str, Any], saved_to: Path) -> None:
    """Names and labels from the user's table go through `repr` and plain `print`, so they stay text."""
    _print_setup(summary)
    for finding in summary["findings"]:
        print(f"Note: {finding['message']}")
    direction = "higher" if METRICS[summary["metric"]].higher_is_better else "lower"
    print(f"\nCross-validated {summary['metric']} ({direction} is better)")
    Console(markup=False, highlight=False, emoji=False).print(_leaderboard(summary["leaderboard"]))
    for failure in summary["failed"]:
        print(f"Failed: {failure['name']}, because {failure['reason']}.")
    settings = describe_settings(summary["leaderboard"][0]["settings"])
    print(f"\nChosen: {summary['chosen']}" + (f" ({settings})" if settings else ""))
    if summary["test"] is None:
        print("No rows were held out, so there is no test score.")
    else:
        print(f"\nTest scores, on {summary['rows']['test']:,} rows that played no part in the choice")
        print_scores(summary["test"])
    retrained = ", retrained with the test rows," if summary["refit"] == "all" else ""
    print(f"\nSaved the model{retrained} to {saved_to}")


def _print_setup(summary: Mapping[str, Any]) -> None:
    task = summary["task"]
    if task == "binary":
        task += f", positive class {summary['positive']!r}"
    elif task == "multiclass":
        task += f", {len(summary['classes'])} classes"
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(Counter(summary["columns"].values()).items()))
    rows, split = summary["rows"], summary["split"]
    print(f"Target:   {summary['target']!r} ({task})")
    print(f"Features: {kinds}")
    print(f"Rows:     {rows['train']:,} to train in {split['folds']} {split['kind']} folds, {rows['test']:,} to test")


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
