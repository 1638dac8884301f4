"""The decision on the command line: its flags, and its part of the summary."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from typer import Option

from foldwise.errors import InputError

PrevalenceFlag = Annotated[
    str | None, Option(metavar="SHARE", help="The positive class's real share, or every class's as JSON.")
]

_MAX_SHOWN_CLASSES, _LABEL_WIDTH = 8, 24


def decision_flags(
    cost_fp: Annotated[float | None, Option(metavar="COST", help="Of a false positive.  [default: 1]")] = None,
    cost_fn: Annotated[float | None, Option(metavar="COST", help="Of a false negative.  [default: 1]")] = None,
    cost_matrix: Annotated[
        str | None, Option(metavar="JSON", help="A row of costs for each true class, or {true: {decided: cost}}.")
    ] = None,
    min_precision: Annotated[float | None, Option(metavar="SHARE", help="The precision that the rule needs.")] = None,
    min_recall: Annotated[float | None, Option(metavar="SHARE", help="The recall that the rule needs.")] = None,
    prevalence: PrevalenceFlag = None,
    calibration: Annotated[str, Option(help="auto, none, temperature, sigmoid or isotonic.")] = "auto",
) -> dict[str, Any]:
    """Keywords for `fit`."""
    costs = {name: cost for name, cost in (("fp", cost_fp), ("fn", cost_fn)) if cost is not None}
    if costs and cost_matrix is not None:
        raise InputError("--cost-matrix already holds every cost. Leave out --cost-fp and --cost-fn.")
    return {
        "costs": costs or _parsed("--cost-matrix", cost_matrix, "[[0, 1], [10, 0]]"),
        "min_precision": min_precision,
        "min_recall": min_recall,
        "prevalence": parsed_prevalence(prevalence),
        "calibration": calibration,
    }


def parsed_prevalence(text: str | None) -> Any:
    try:
        return None if text is None else float(text)
    except ValueError:
        return _parsed("--prevalence", text, '0.02 or {"a": 0.7, "b": 0.2, "c": 0.1}')


def _parsed(flag: str, text: str | None, example: str) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{flag} got {text!r:.60}. Write JSON, such as {example}.") from error


def print_decision(summary: Mapping[str, Any]) -> None:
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
    if (conformal := decision["conformal"]) and summary["task"] == "regression":
        width = "wider where errors are larger" if conformal["varies"] else "one width for all rows"
        print(f"Intervals: {width}; give --coverage 0.9 to predict or export")
        if conformal["caveat"]:
            print(conformal["caveat"])


def _calibration(calibration: Mapping[str, Any]) -> str:
    method, losses = calibration["method"], calibration["log_loss"]
    if not losses:
        return method
    if method == "none":
        return "none, as no method clearly helps"
    return f"{method}, which takes the log loss from {losses['none']:.4g} to {losses[method]:.4g}"


def _rule(rule: Mapping[str, Any], positive: Any) -> str:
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


def _print_expected(expected: Mapping[str, Any], labels: Sequence[str], has_costs: bool) -> None:
    if len(labels) <= _MAX_SHOWN_CLASSES:
        width = 2 + max(8, *map(len, labels))
        print("\nExpected share of rows, by true class (down) and answer (across)")
        print(" " * (width + 2) + "".join(label.rjust(width) for label in labels))
        for label, shares in zip(labels, expected["confusion"], strict=True):
            print(f"  {label:<{width}}" + "".join(f"{share:>{width}.3%}" for share in shares))
    if None not in (expected["precision"], expected["recall"]):
        print(f"  Precision {expected['precision']:.3f}, recall {expected['recall']:.3f}")
    constants = sorted(zip(expected["constant_costs"], labels, strict=True))[:_MAX_SHOWN_CLASSES]
    print("\nExpected cost for each row" if has_costs else "\nExpected share of mistakes")
    for cost, name in [(expected["cost"], "this rule"), *((cost, f"always {label}") for cost, label in constants)]:
        print(f"  {name:<{_LABEL_WIDTH + 9}}{cost:.4g}")
