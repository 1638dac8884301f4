"""How a regression does on validated rows."""

import numpy as np
from numpy.typing import ArrayLike

from foldwise.choices import MIN_COUNT
from foldwise.explain.density import density_of
from foldwise.explain.grid import MAX_DOTS, number_axis
from foldwise.fitted.record import Fitted
from foldwise.fitted.regions import MAX_CELLS, PlotAxis
from foldwise.objectives.metrics import Outcome
from foldwise.report.bubbles import discs, radii_of
from foldwise.report.charts import Chart, Mark, Scale, band, line, markers
from foldwise.report.rendering import Context
from foldwise.report.wording import number

_COVERAGES = (0.5, 0.8, 0.9, 0.95, 0.99)
_MAX_BINS, _ROWS_PER_BIN = 12, 30
_BARS = 30


def residuals_view(fitted: Fitted, outcome: Outcome, rows: bool) -> Context:
    errors = outcome.y - outcome.prediction
    dots = np.random.default_rng(0).permutation(len(errors))[: MAX_DOTS * (rows and fitted.keeps_rows)]

    def scale(title: str, values: ArrayLike) -> Scale:
        axis = number_axis(title, np.ravel(values), 2, 1 if len(dots) else MIN_COUNT)
        return Scale.of(title, axis.low, axis.high)

    both, error_scale = np.append(outcome.y, outcome.prediction), scale("true less predicted", [errors, -errors])
    across = scale("predicted", both)
    diagonal = Mark(line([0, 1], [0, 1]), "guide")
    level = Mark(line([0, 1], error_scale.position([0, 0])), "guide")
    charts = [
        _against_predictions("True and predicted", across, scale("true", both), outcome.y, outcome, dots),
        _against_predictions("Residuals", scale("predicted", outcome.prediction), error_scale, errors, outcome, dots),
    ]
    for chart, guide in zip(charts, (diagonal, level), strict=True):
        chart.marks.append(guide)
    return {
        "charts": [*charts, _histogram(errors, np.asarray(outcome.weight), error_scale)],
        "dots": len(dots),
        "intervals": _intervals(fitted, outcome),
    }


def _quantiles(values: np.ndarray, shares: float | list[float], weight: np.ndarray) -> np.ndarray:
    return np.quantile(values, shares, weights=weight, method="inverted_cdf")


def _against_predictions(
    title: str, across: Scale, up: Scale, values: np.ndarray, outcome: Outcome, dots: np.ndarray
) -> Chart:
    """Some rows or their density, and the spread of all rows that have about the same prediction."""
    weight, bins, marks = np.asarray(outcome.weight), min(len(values) // _ROWS_PER_BIN, _MAX_BINS), []
    if bins >= 2:
        groups = np.array_split(np.argsort(outcome.prediction, kind="stable"), bins)
        middles = across.position([np.median(outcome.prediction[group]) for group in groups])
        quantiles = [_quantiles(values[group], [0.05, 0.5, 0.95], weight[group]) for group in groups]
        low, median, high = up.position(quantiles).T
        marks += [Mark(band(middles, low, high), "area accent", "90% of rows")]
        marks += [Mark(line(middles, median), "line accent", "median")]
    if len(dots):
        rows = markers(across.position(outcome.prediction[dots]), up.position(values[dots]), 5)
    else:
        axes = tuple(PlotAxis("", "number", scale.low, scale.high, MAX_CELLS) for scale in (across, up))
        density = density_of(axes, axes[1], np.array([outcome.prediction, values]), values, weight)
        sideways, height = density.cells / MAX_CELLS
        rows = discs(sideways, height, radii_of(density))
    return Chart(title, across, up, [Mark(rows, "speck" if len(dots) else "crowd"), *marks])


def _histogram(errors: np.ndarray, weight: np.ndarray, across: Scale) -> Chart:
    shares, edges = np.histogram(across.position(errors), _BARS, (0, 1), weights=weight / weight.sum())
    up = Scale.of_shares("share of rows", 1.1 * shares.max() or 1.0, margin=0)
    outline = line(np.repeat(edges, 2), up.position(np.concatenate([[0], np.repeat(shares, 2), [0]])), closed=True)
    note = f"Half of the errors are within ±{number(float(_quantiles(np.abs(errors), 0.5, weight)))}."
    if beyond := np.count_nonzero((errors < across.low) | (errors > across.high)):
        note += f" Rows with errors too large for these charts: {beyond:,}."
    return Chart("Sizes of the errors", across, up, [Mark(outline, "bars accent")], note)


def _intervals(fitted: Fitted, outcome: Outcome) -> list[tuple[float, float]]:
    """Coverages, each with the reach of the interval. Where widths vary, the reach that one width would need."""
    conformal = fitted.decision.conformal
    if conformal is None:
        return []
    coverages = [coverage for coverage in _COVERAGES if coverage <= conformal.coverages[-1]]
    if conformal.spread is None:
        return [(coverage, conformal.bound(coverage)) for coverage in coverages]
    reaches = _quantiles(np.abs(outcome.y - outcome.prediction), coverages, np.asarray(outcome.weight))
    return list(zip(coverages, reaches.tolist(), strict=True))
