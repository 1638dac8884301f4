"""How a classifier does on validated rows: curves, the confusion matrix, and the steps of the threshold slider."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from foldwise.decision.thresholds import ThresholdSweep
from foldwise.fitted.record import Fitted
from foldwise.objectives.metrics import AVERAGE_PRECISION, ROC_AUC, Outcome
from foldwise.report.charts import Chart, Mark, Scale, line, markers
from foldwise.report.rendering import Context
from foldwise.report.wording import count, number, percent, short

_FEW_CLASSES = 4  # so many curves can be told apart, and so many long labels fit over a matrix
_MAX_MATRIX_CLASSES, _MAX_MATRIX_LETTERS = 10, 40  # of all labels together
_MAX_MIX_UPS = 10
_PRINTED_THRESHOLDS = (0.05, 0.1, 0.3, 0.5, 0.7, 0.9)
_MAX_BINS, _ROWS_PER_BIN = 10, 40
_CURVE_POINTS = 400


def classes_view(fitted: Fitted, outcome: Outcome, rows: int) -> Context:
    shares, positive = _confusion_shares(fitted, outcome), fitted.target.positive
    present = np.flatnonzero(shares.sum(axis=1))
    if positive is None:
        missed = (shares.sum(axis=1) - shares.diagonal())[present]
        codes = np.sort(present[np.argsort(-missed, kind="stable")[:_FEW_CLASSES]])
        view: Context = {"confusion": _confusion(fitted.target.classes, rows * shares, present)}
    else:
        codes, view = np.array([positive]), {"slider": _slider(fitted, outcome, shares, rows)}
    charts = _ranking_charts(fitted, outcome, codes) if len(present) > 1 else []
    return view | {"charts": [*charts, _calibration_chart(fitted, outcome)]}


def _confusion_shares(fitted: Fitted, outcome: Outcome) -> np.ndarray:
    """(true class, answer) under the rule in use. `outcome` may be pooled, so the decision's own count comes first."""
    expected, classes = fitted.decision.expected, fitted.target.n_classes
    if expected is not None and expected.confusion is not None:
        return expected.confusion
    return np.bincount(outcome.y * classes + outcome.decisions, outcome.shares, classes**2).reshape(classes, -1)


def _ranking_charts(fitted: Fitted, outcome: Outcome, codes: np.ndarray) -> list[Chart]:
    """ROC and precision-recall curves, each class against the rest."""
    unit, is_binary = Scale.of_shares(""), outcome.target.positive is not None

    def curve(across: ArrayLike, up: ArrayLike, style: str, label: str = "") -> Mark:
        return Mark(line(unit.position(across), unit.position(up)), style, label)

    def chart(title: str, across: str, up: str, marks: list[Mark], note: str) -> Chart:
        return Chart(title, replace(unit, title=across), replace(unit, title=up), marks, note)

    weight, roc, precision_recall = np.asarray(outcome.weight), [curve([0, 1], [0, 1], "guide")], []
    for shape, code in enumerate(codes):
        cuts, is_class = ThresholdSweep.of(outcome.prediction[:, code]), outcome.y == code
        tp, fp = cuts.total(weight * is_class), cuts.total(weight * ~is_class)
        tpr, fpr = tp / tp[-1], fp / fp[-1]
        # Evenly along the ROC curve, so that its length on the page is bounded.
        kept = np.unique(np.searchsorted(tpr + fpr, np.linspace(0, 2, _CURVE_POINTS)).clip(max=len(tpr) - 1))
        recall, precision = np.append(0, tpr[kept]), (tp / (tp + fp))[kept]
        style = "line accent" if is_binary else f"line c{shape} d{shape}"
        label = "" if is_binary else short(outcome.target.classes[code])
        if is_binary:
            precision_recall.append(curve([0, 1], [tp[-1] / weight.sum()] * 2, "guide"))
        roc.append(curve(np.append(0, fpr[kept]), recall, style, label))
        precision_recall.append(curve(recall, np.append(precision[0], precision), style, label))
    areas = [number(fitted.validated_scores.get(metric.name)) for metric in (ROC_AUC, AVERAGE_PRECISION)]
    mean = "" if is_binary else ", as a mean over all classes"
    is_whole = is_binary or len(codes) == len(outcome.target.classes)
    shown = "" if is_whole else f" The {len(codes)} classes with the most misses are drawn."
    roc_note = f"The nearer the top left corner, the better. Area {areas[0]}{mean}; guessing gives 0.5.{shown}"
    note = f"Catching more cases brings more false alarms. Average precision {areas[1]}{mean}."
    return [
        chart("ROC curve", "false alarm rate", "cases caught", roc, roc_note),
        chart("Precision and recall", "cases caught", "flags that are right", precision_recall, note),
    ]


def _calibration_chart(fitted: Fitted, outcome: Outcome) -> Chart:
    calibrator, positive = fitted.decision.calibrator, fitted.target.positive
    curves = [(_reliability_curve(outcome), "accent", "")]
    note = "On the dashed line, a probability means what it says."
    if calibrator is not None and calibrator.method != "none" and fitted.decision.shift is None:
        before = _reliability_curve(replace(outcome, prediction=fitted.validated.prediction))
        curves = [(before, "faint d2", "before calibration"), (curves[0][0], "accent", f"{calibrator.method}, in use")]
        note += " The calibration was fitted on these rows."
    top = min(1.0, 1.2 * max(float(np.max(points)) for points, _, _ in curves)) or 1.0
    subject = "the likeliest class" if positive is None else short(fitted.target.classes[positive], 24)
    across = Scale.of_shares(f"probability of {subject}", top)
    marks = [Mark(line(across.position([0, top]), across.position([0, top])), "guide")]
    for points, style, label in curves:
        predicted, found = across.position(points)
        marks += [
            Mark(line(predicted, found), f"line {style}", label),
            Mark(markers(predicted, found, 9), f"dot {style}"),
        ]
    return Chart("Calibration", across, replace(across, title="how often it is true"), marks, note)


def _reliability_curve(outcome: Outcome) -> np.ndarray:
    """(2, bins): the mean probability, and the share of rows for which it came true."""
    positive, weight = outcome.target.positive, np.asarray(outcome.weight)
    codes = outcome.prediction.argmax(axis=1) if positive is None else np.full(len(weight), positive)
    predicted = outcome.prediction[np.arange(len(weight)), codes]
    order = np.argsort(predicted, kind="stable")
    predicted, weight, is_correct = predicted[order], weight[order], (codes == outcome.y)[order]
    # Bins of equal rows alone would put every bin of a rare class near 0.
    mass = weight / weight.sum() + weight * predicted / max((weight * predicted).sum(), 1e-300)
    before = (np.cumsum(mass) - mass)[np.searchsorted(predicted, predicted)]
    bins = (before / 2 * np.clip(len(predicted) // _ROWS_PER_BIN, 2, _MAX_BINS)).astype(int)
    totals = np.array([np.bincount(bins, weight * values) for values in (1, predicted, is_correct)])
    return totals[1:, totals[0] > 0] / totals[0, totals[0] > 0]


def _slider(fitted: Fitted, outcome: Outcome, confusion: np.ndarray, rows: int) -> Context:
    """Every figure at each threshold, as text, so that the script only has to show it."""
    rule, positive = fitted.decision.rule, int(fitted.target.positive or 0)
    own, weight = outcome.prediction[:, positive], np.asarray(outcome.weight)
    in_use = 0.5 if rule.threshold is None else rule.threshold
    seen = np.quantile(own, np.append(np.linspace(0, 0.95, 20), 1 - np.geomspace(0.04, 1e-4, 20)))
    rounded = [float(f"{value:.2g}") for value in seen if 1e-6 <= value < 0.05]
    thresholds = np.unique([*np.arange(101) / 100, *rounded, in_use])
    order = np.array([positive, 1 - positive])
    # (thresholds, true class, answer), with the positive class first.
    shares = np.empty((len(thresholds), 2, 2))
    passed = np.searchsorted(thresholds, own)
    for row, code in enumerate(order):
        below = np.cumsum(np.bincount(passed, weight * (outcome.y == code), len(thresholds) + 1))
        shares[:, row] = np.c_[below[-1] - below[:-1], below[:-1]] / weight.sum()
    start = int(np.searchsorted(thresholds, in_use))
    shares[start] = confusion[np.ix_(order, order)]
    costs = 1 - np.eye(2) if rule.costs is None else rule.costs[np.ix_(order, order)]
    show_cost = percent if rule.costs is None else number
    steps = [
        _step(cells, rows) | {"threshold": f"{threshold:.3g}", "cost": show_cost((cells * costs).sum())}
        for threshold, cells in zip(thresholds, shares, strict=True)
    ]
    return {
        "steps": steps,
        "start": start,
        "printed": sorted({start, *np.searchsorted(thresholds, _PRINTED_THRESHOLDS).tolist()}),
        "classes": fitted.target.classes[order].tolist(),
        "costs": None if rule.costs is None else costs,
        "constant_costs": [show_cost(cost) for cost in shares[0].sum(axis=1) @ costs],
    }


def _step(cells: np.ndarray, rows: int) -> Context:
    (tp, fn), (fp, tn) = cells
    with np.errstate(invalid="ignore"):
        recall, precision, fpr = tp / (tp + fn), tp / (tp + fp), fp / (fp + tn)
    at_fpr, at_recall, at_precision = Scale.of_shares("").position(np.nan_to_num([fpr, recall, precision]))
    return {
        **dict(zip(("hits", "misses", "alarms", "passes"), map(count, rows * cells.ravel()), strict=True)),
        "recall": percent(recall),
        "precision": percent(precision),
        "positions": [markers(at_fpr, at_recall, 13), markers(at_recall, at_precision, 13) if tp + fp else ""],
    }


def _confusion(labels: np.ndarray, counts: np.ndarray, present: np.ndarray) -> Context:
    """The commonest mistakes, and the whole matrix if it can be read."""
    mistakes, totals = (counts - np.diag(counts.diagonal())).ravel(), counts.sum(axis=1)
    worst = [pair for pair in np.argsort(-mistakes, kind="stable")[:_MAX_MIX_UPS] if mistakes[pair] >= 0.5]
    pairs = [divmod(pair, len(labels)) for pair in worst]
    letters = sum(len(str(label)) for label in labels)
    fits = len(labels) <= _FEW_CLASSES or (len(labels) <= _MAX_MATRIX_CLASSES and letters <= _MAX_MATRIX_LETTERS)
    return {
        "labels": labels.tolist() if fits else [],
        "counts": counts.tolist() if fits else [],
        "mix_ups": [(labels[true], labels[answer], counts[true, answer], totals[true]) for true, answer in pairs],
        "mistakes": mistakes.sum(),
        "listed": mistakes[worst].sum(),
        "never_missed": np.count_nonzero(counts.diagonal()[present] >= totals[present]),
        "never_caught": labels[present[counts.diagonal()[present] == 0]].tolist(),
    }
