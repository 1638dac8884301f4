"""The stored insights as charts."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from foldwise.fitted.insights import Insights, Keywords, LearningCurve, PartialDependence
from foldwise.fitted.regions import MAX_CLASSES
from foldwise.report.charts import Chart, Mark, Scale, line, markers
from foldwise.report.regions import level_labels
from foldwise.report.rendering import Context
from foldwise.report.wording import direction, metric_name, number, opening, percent, quoted, short
from foldwise.table.target import Target

_MAX_IMPORTANCES = 12
_MAX_DEPENDENCES = 6
_MAX_VALUES = 15
_LINES_OF_MANY = 3  # where the classes outnumber the colours


@dataclass(frozen=True)
class Bars:
    """Lines of a name, a length from 0 to 1, a figure and a remark."""

    title: str
    style: str
    lines: list[tuple[str, float, str, str]]


def explanations_view(insights: Insights, target: Target) -> Context:
    columns = insights.importances.columns[:_MAX_IMPORTANCES] if insights.importances else ()
    ends = [one.mean + side * 2 * one.spread for one in columns for side in (-1, 1)]
    dependences = [one for one in insights.dependence if one.labels and one.outputs][:_MAX_DEPENDENCES]
    # One scale for all, so that a flat curve looks flat.
    responses = [value for one in dependences for curve in one.responses[:MAX_CLASSES] for value in curve]
    curve = insights.learning_curve
    return {
        "importances": columns,
        "scale": Scale.around("", [0, *ends]),
        "dependence": [_dependence_chart(one, responses, target) for one in dependences],
        "keywords": _keyword_bars(insights.keywords, target) if insights.keywords else [],
        "learning": _learning_chart(curve) if curve and curve.rows else None,
    }


def _keyword_bars(keywords: Keywords, target: Target) -> list[Bars]:
    largest, lists = max((abs(one.effect) for one in keywords.words), default=0) or 1, []
    has_many = len({one.column for one in keywords.words}) > 1
    for (column, output, raises), words in groupby(
        keywords.words, lambda one: (one.column, one.output, one.effect > 0)
    ):
        if target.is_regression:
            title, style = f"{'Raise' if raises else 'Lower'} {short(output)}", f"c{int(raises)}"
        elif target.positive is None:
            title, style = f"Towards {quoted(output)}", _colour(output, target)
        else:
            title, style = (
                f"Towards {quoted(target.classes[target.positive if raises else 1 - target.positive])}",
                f"c{int(raises)}",
            )
        lines = []
        for one in words:
            effect = number(abs(one.effect) * (1 if target.is_regression else 100), 2)
            lines.append(
                (one.word, abs(one.effect) / largest, effect, f"in {percent(one.rows / max(keywords.rows, 1))}")
            )
        lists.append(Bars(title + f", in {short(column)}" * has_many, style, lines))
    return lists


def _colour(output: str, target: Target) -> str:
    """A class has the same colour all over the page, or none."""
    names = [str(label) for label in target.classes.tolist()]
    return f"c{names.index(output)}" if output in names and len(names) <= MAX_CLASSES else "faint"


def _dependence_chart(dependence: PartialDependence, responses: list[float], target: Target) -> Chart | Bars:
    is_single = len(dependence.outputs) == 1
    if target.is_regression:
        up = Scale.around("mean prediction", responses)
    else:
        up = Scale.of_shares("mean chance", min(1, 1.1 * max(responses)) or 1.0)
    notes = []
    if dependence.positions:
        positions, across = np.array(dependence.positions), Scale.around("", dependence.positions)
    elif is_single:
        written = number if target.is_regression else percent
        points = zip(dependence.labels[:_MAX_VALUES], dependence.responses[0], strict=False)
        low, high = min(0, *responses), max(0, *responses)
        lines = [(label, (value - low) / (high - low or 1), written(value), "") for label, value in points]
        return Bars(dependence.column, "accent", lines)
    else:
        labels, key = level_labels(dependence.labels[:_MAX_VALUES])
        positions, notes = np.arange(len(labels)), [key]
        across = Scale("", -0.5, len(labels) - 0.5, list(zip((positions + 0.5) / len(labels), labels, strict=True)))
    curves = sorted(zip(dependence.outputs, dependence.responses, strict=True), key=lambda one: -np.ptp(one[1]))
    marks = []
    for shape, (output, values) in enumerate(
        curves[: MAX_CLASSES if target.n_classes <= MAX_CLASSES else _LINES_OF_MANY]
    ):
        spots = across.position(positions), up.position(values[: len(positions)])
        style, label = ("accent", "") if is_single else (f"{_colour(output, target)} d{shape}", short(output))
        if len(dependence.positions) > 1:
            marks.append(Mark(line(*spots), f"line {style}", label))
        else:
            marks += [Mark(line(*spots), f"line thin {style}", label)] * (not is_single)
            marks.append(Mark(markers(*spots, 12, shape), f"dot {style}"))
    return Chart(dependence.column, across, up, marks, " ".join(notes))


def _learning_chart(curve: LearningCurve) -> Chart:
    across = Scale.around("training rows", [0, *curve.rows])
    up = Scale.around(metric_name(curve.metric), [*curve.training, *curve.validation])
    marks = []
    for scores, style, label in ((curve.training, "faint d1", "training"), (curve.validation, "accent", "validation")):
        points = across.position(curve.rows), up.position(scores)
        marks += [Mark(line(*points), f"line {style}", label), Mark(markers(*points, 8), f"dot {style}")]
    note = curve.source or (
        f"The curve is of {short(curve.model)}, on the held-out rows of the last folds that there was time for. "
        "Those can be easier or harder than the others, so its scores are not the leaderboard\u2019s."
    )
    return Chart("Would more rows help?", across, up, marks, f"{opening(direction(curve.metric))}. {note}")
