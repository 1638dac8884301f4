"""Results on stdout."""

import json
import shutil
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from foldwise.cli.flags import as_flags
from foldwise.fitted.leaderboard import ENSEMBLE
from foldwise.fitted.results import describe_settings
from foldwise.models.finding import listed
from foldwise.objectives.metrics import METRICS
from foldwise.store.records import Json

_NAMES_IN_FULL = 50
_ENTRIES_IN_FULL = 8
_MAX_SHOWN_CLASSES, _LABEL_WIDTH = 8, 24

type Summary = Mapping[str, Json]  # a summary of a run, or a part of one


def print_json(value: Summary) -> None:
    print(json.dumps(value, indent=2))


def print_scores(scores: Mapping[str, float | None]) -> None:
    for name, value in scores.items():
        print(f"  {name:<19}{_number(value)}")


def print_summary(summary: Summary, saved_to: Path | None, report: Path | None) -> None:
    """Names and labels from the user's table go through `repr` and plain `print`, so they stay text."""
    metric = summary["metric"]
    print_audit(summary)
    print(f"\nCross-validated {metric} ({METRICS[metric].direction}; = marks those tied for best)")
    shown = _leading(summary)
    _print_table(_leaderboard(shown, summary["held_back"]))
    if hidden := len(summary["leaderboard"]) - len(shown):
        print(f" and {hidden} more, which --json lists")
    for failure in summary["failed"]:
        print(f"Failed: {failure['name']} ({failure['reason']})")
    print()
    _print_paragraph(summary["verdict"])
    _print_choice(summary)
    _print_decision(summary)
    _print_important(summary)
    if summary["test"] is not None:
        _print_test(summary)
    _print_verdict(summary)
    _print_files(summary, saved_to, report)


def print_refit(summary: Summary, saved_to: Path, report: Path | None) -> None:
    _print_paragraph(summary["verdict"])
    _print_choice(summary)
    _print_decision(summary)
    print(f"\nIt learned from all {summary['rows']['train']:,} rows.")
    _print_verdict(summary)
    _print_files(summary, saved_to, report)


def _print_test(summary: Summary) -> None:
    print(f"\nTest scores, on {summary['rows']['test']:,} rows that played no part in the choice")
    table = _table([""], ["model", "95% interval", "baseline"])
    for name, value in summary["test"].items():
        ends = (summary["test_intervals"] or {}).get(name) or ()
        table.add_row(name, _number(value), " to ".join(map(_number, ends)), _number(summary["test_baseline"][name]))
    _print_table(table)


def _print_verdict(summary: Summary) -> None:
    """Last, so that it is what stays on the screen."""
    print()
    _print_paragraph(summary["headline"])
    _print_paragraph(summary["performance"])
    for heading, blocks in ("What to worry about", True), ("Keep in mind", False):
        if worries := [worry for worry in summary["worries"] if worry["blocks"] == blocks]:
            print(f"\n{heading}")
            for worry in worries:
                _print_entry("  -", f"{worry['title']}. {worry['evidence']}", indent=4)


def _print_important(summary: Summary) -> None:
    importances = (summary["insights"] or {}).get("importances") or {"columns": []}
    if names := [one["column"] for one in importances["columns"] if one["mean"] > 2 * one["spread"]]:
        print()
        _print_paragraph(f"It relies most on {listed(names)}. `foldwise explain` says how.")


def _print_files(summary: Summary, saved_to: Path | None, report: Path | None) -> None:
    retrained = ", retrained with the test rows," if summary["refit"] == "all" else ""
    print(f"\nSaved the model{retrained} to {saved_to}" if saved_to else "\nA run with a guest saves no model.")
    if saved_to and summary["rows_kept_by"]:
        from foldwise.families.kept_rows import describe_kept_rows

        print(describe_kept_rows(summary["rows_kept_by"], as_flag=True))
    if report:
        print(f"Wrote the report to {report}")


def _leading(summary: Summary) -> list[Summary]:
    """The first few entries, the chosen one, and the best of each family."""
    rows = summary["leaderboard"]
    families = [row["family"] for row in rows]
    return [
        row
        for index, row in enumerate(rows)
        if index < _ENTRIES_IN_FULL
        or row["name"] == summary["chosen"]
        or row["family"] == "guest"
        or row["family"] not in families[:index]
    ]


def _print_choice(summary: Summary) -> None:
    chosen = next(row for row in summary["leaderboard"] if row["name"] == summary["chosen"])
    shares: Counter[str] = Counter()
    for member in summary["members"]:
        shares[member["name"]] += member["weight"]
    mixed = ", ".join(f"{share:.1%} {name}" for name, share in shares.most_common())
    settings = mixed if chosen["family"] == ENSEMBLE else describe_settings(chosen["settings"])
    _print_paragraph(f"Chosen: {chosen['name']}" + (f" ({settings})" if settings else ""))
    corrected = f"cross-validated {summary['metric']} in the search is {_number(summary['cv_corrected'])}"
    print(f"With the luck of selection removed, its {corrected}.")


def print_audit(summary: Summary) -> None:
    task = summary["task"]
    if summary["positive"] is not None:
        task += f", positive class {summary['positive']!r}"
    elif summary["classes"]:
        task += f", {len(summary['classes'])} classes"
    rows, split = summary["rows"], summary["split"]
    columns = " and ".join(map(repr, dict.fromkeys(filter(None, (split["column"], split["group"])))))
    _print_entry("Target", f"{summary['target']!r} ({task})")
    _print_entry("Split", split["kind"] + (f", by {columns}" if columns else ""))
    folds = f"{split['folds']} fold{'s' * (split['folds'] > 1)}"
    if split["repeats"] > 1:
        folds += f", {split['repeats']} times"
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


def _print_decision(summary: Summary) -> None:
    """Comes after the leaderboard. Labels go through `repr`, so they stay text."""
    decision = summary["decision"]
    if decision["expected"] is not None:
        labels = [f"{label!r:.{_LABEL_WIDTH}}" for label in summary["classes"]]
        print(f"\nCalibration: {_calibration(decision['calibration'])}")
        if real := decision["prevalence"]["real"]:
            moves = zip(labels, decision["prevalence"]["trained"], real, strict=True)
            print("Prevalence: " + ", ".join(f"{label} from {old:.4g} to {new:.4g}" for label, old, new in moves))
        print(f"Rule: {_rule(decision['rule'], summary['positive'])}")
        _print_expected(decision["expected"], labels, decision["rule"]["costs"] is not None)
    if (conformal := decision["conformal"]) and not summary["classes"]:
        width = "wider where errors are larger" if conformal["varies"] else "one width for all rows"
        print(f"Intervals: {width}; give --coverage 0.9 to predict or export")
        if conformal["caveat"]:
            print(conformal["caveat"])


def _calibration(calibration: Summary) -> str:
    method, losses = calibration["method"], calibration["log_loss"]
    if not losses:
        return method
    if method == "none":
        return "none, as no method clearly helps"
    return f"{method}, which takes the validated log loss from {losses['none']:.4g} to {losses[method]:.4g}"


def _rule(rule: Summary, positive: object) -> str:
    aim = rule["aim"]
    if aim == "likeliest":
        return "the likeliest class"
    if rule["required"] is not None:
        purpose = f"for a {aim.removeprefix('min_')} of at least {rule['required']:g}"
    else:
        purpose = "for the least expected cost" if aim == "costs" else f"for the best {aim}"
    if rule["threshold"] is None:
        return f"classes are weighed {purpose}"
    return f"{positive!r} if its probability is above {rule['threshold']:.4g}, {purpose}"


def _print_expected(expected: Summary, labels: Sequence[str], has_costs: bool) -> None:
    if len(labels) <= _MAX_SHOWN_CLASSES:
        width = 2 + max(8, *map(len, labels))
        print("\nShare of the validated rows, by true class (down) and answer (across)")
        print(" " * (width + 2) + "".join(label.rjust(width) for label in labels))
        for label, shares in zip(labels, expected["confusion"], strict=True):
            print(f"  {label:<{width}}" + "".join(f"{share:>{width}.3%}" for share in shares))
    if None not in (expected["precision"], expected["recall"]):
        print(f"  Precision {expected['precision']:.3f}, recall {expected['recall']:.3f}")
    constants = sorted(zip(expected["constant_costs"], labels, strict=True))[:_MAX_SHOWN_CLASSES]
    print(f"\n{'Cost for each row' if has_costs else 'Share of mistakes'}, on the validated rows")
    for cost, name in [(expected["cost"], "this rule"), *((cost, f"always {label}") for cost, label in constants)]:
        print(f"  {name:<{_LABEL_WIDTH + 9}}{cost:.4g}")


def _print_paragraph(text: str) -> None:
    _print_entry("", text, indent=0)


def _print_entry(label: str, text: str, indent: int = 14) -> None:
    width = max(60, shutil.get_terminal_size((120, 0)).columns)
    wrapper = textwrap.TextWrapper(
        width, label.ljust(indent), " " * indent, break_long_words=False, break_on_hyphens=False
    )
    # The verdict quotes labels as they are, and a terminal would obey their control characters.
    print(wrapper.fill("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)))


def _table(names: Sequence[str], numbers: Sequence[str]) -> Table:
    """From the headings of its columns of each kind."""
    table = Table(*names, box=box.SIMPLE_HEAD, show_edge=False)
    for heading in numbers:
        table.add_column(heading, justify="right")
    return table


def _print_table(table: Table) -> None:
    Console(markup=False, highlight=False, emoji=False).print(table)


def _leaderboard(rows: list[Summary], held_back: Sequence[str]) -> Table:
    table = _table(["", "model"], ["mean", "standard error", "on training rows", "µs a row"])
    for row in rows:
        scores = (_number(row[key]) for key in ("cv_mean", "cv_se", "train_score"))
        mark, name = (
            ("", f"{row['name']} (held back)") if row["name"] in held_back else ("=" * row["tied"], row["name"])
        )
        table.add_row(mark, name, *scores, f"{row['prediction_cost']:.3g}")
    return table


def _number(value: float | None) -> str:
    if value is None:
        return "undefined"
    if value == 0 or 0.001 <= abs(value) < 100:
        return f"{value:.4f}"
    return f"{value:,.1f}" if 100 <= abs(value) < 1e12 else f"{value:.3e}"
