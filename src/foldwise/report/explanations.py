"""The stored insights as charts."""

import numpy as np

from foldwise.fitted.insights import Insights, LearningCurve, PartialDependence
from foldwise.fitted.regions import MAX_CLASSES
from foldwise.report.charts import Chart, Mark, Scale, level_ticks, line, markers
from foldwise.report.rendering import Context
from foldwise.report.wording import direction, metric_name, short
from foldwise.table.target import Target

_MAX_IMPORTANCES = 12
_MAX_DEPENDENCES = 6
_MAX_LEVELS = 8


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
        "learning": _learning_chart(curve) if curve and curve.rows else None,
    }


def _dependence_chart(dependence: PartialDependence, responses: list[float], target: Target) -> Chart:
    is_single = len(dependence.outputs) == 1
    if target.is_regression:
        up = Scale.around(f"mean predicted {short(target.name, 24)}", responses)
    else:
        title = f"probability of {short(dependence.outputs[0], 24)}" if is_single else "probability"
        up = Scale.of_shares(title, min(1, 1.1 * max(responses)) or 1.0)
    if dependence.positions:
        positions, across = np.array(dependence.positions), Scale.around("", dependence.positions)
    else:
        positions, labels = level_ticks(dependence.labels[:_MAX_LEVELS])
        across = Scale("", -0.5, len(labels) - 0.5, list(zip((positions + 0.5) / len(labels), labels, strict=True)))
    marks = []
    for shape, (output, values) in enumerate(zip(dependence.outputs[:MAX_CLASSES], dependence.responses, strict=False)):
        points = across.position(positions), up.position(values[: len(positions)])
        style, label = ("accent", "") if is_single else (f"c{shape} d{shape}", short(output, 24))
        if len(dependence.positions) > 1:
            marks.append(Mark(line(*points), f"line {style}", label))
        else:
            marks += [Mark(line(*points), f"line thin {style}", label)] * (not is_single)
            marks.append(Mark(markers(*points, 12, shape), f"dot {style}"))
    more = len(dependence.labels) - len(positions)
    return Chart(dependence.column, across, up, marks, f"{more:,} more values are not drawn." if more else "")


def _learning_chart(curve: LearningCurve) -> Chart:
    across = Scale.around("training rows", [0, *curve.rows])
    up = Scale.around(metric_name(curve.metric), [*curve.training, *curve.validation])
    marks = []
    for scores, style, label in ((curve.training, "faint d1", "training"), (curve.validation, "accent", "validation")):
        points = across.position(curve.rows), up.position(scores)
        marks += [Mark(line(*points), f"line {style}", label), Mark(markers(*points, 8), f"dot {style}")]
    note = f"{short(curve.model)} on more and more rows; {direction(curve.metric)}."
    return Chart("Would more rows help?", across, up, marks, note)
