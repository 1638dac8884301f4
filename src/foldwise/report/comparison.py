"""A page of regions alone, for models that the caller has fitted on one or two numbers."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from foldwise.annotations import ColumnLike, MatrixLike
from foldwise.errors import InputError
from foldwise.explain.grid import dots_of, grid_of, level_axis, number_axis, painted, winners
from foldwise.fitted.regions import MAX_CLASSES, PlotPanel, Regions
from foldwise.objectives.metrics import ACCURACY
from foldwise.report.regions import Label, regions_view
from foldwise.report.rendering import render
from foldwise.report.wording import quoted, short
from foldwise.store.output import PathLike, check_output

MAX_MODELS = 12
_MAX_QUERIES = 10
_CELLS = {1: 512, 2: 120}

type ScoreFunction = Callable[[np.ndarray], ArrayLike]
type LabelledRows = tuple[MatrixLike, ColumnLike]


def write_comparison(
    path: PathLike,
    models: Mapping[str, ScoreFunction],
    training: LabelledRows,
    validation: LabelledRows | None = None,
    *,
    columns: Sequence[str] = ("x1", "x2"),
    queries: Mapping[str, Sequence[float]] | None = None,
    title: str = "Fitted regions",
    introduction: str = "",
) -> None:
    """Write one page that switches between fitted classifiers.

    Args:
        path: The HTML file to write.
        models: For each name, a function such as `predict_proba`: from (rows, features) to (rows, classes) scores from
            0 to 1, with the classes in sorted order.
        training: The features, one or two columns of numbers, and the labels.
        validation: Likewise, the rows that the models did not learn from.
        columns: The features' names.
        queries: Points to mark by name. Each picture says what its model answers there.
        title: The page's heading.
        introduction: A paragraph under it.
    """
    check_output(path)
    features, labels, held_out = _rows(training, validation)
    classes, y = np.unique(labels, return_inverse=True)
    queries, width = queries or {}, features.shape[1]
    _require(2 <= len(classes) <= MAX_CLASSES, f"There are {len(classes)} classes", f"from 2 to {MAX_CLASSES}")
    _require(0 < len(models) <= MAX_MODELS, f"There are {len(models)} models", f"from 1 to {MAX_MODELS}")
    _require(len(columns) >= width, "A feature has no name", "a name for each in columns")
    fits = len(queries) <= _MAX_QUERIES and all(np.size(point) == width for point in queries.values())
    _require(fits, "The queries do not fit", f"up to {_MAX_QUERIES}, each with a value for every feature")
    points = np.array(list(queries.values()), float).reshape(-1, width)
    known = np.vstack([features, points])
    axes = tuple(number_axis(str(columns[k]), known[:, k], _CELLS[width]) for k in range(width))
    outcome = level_axis("class", [str(label) for label in classes.tolist()], 2)
    grid, query_of_cell = grid_of(axes)
    pictures, answers = [], []
    for name, predict in models.items():
        prediction = np.asarray(predict(np.vstack([known, grid.T])), float)
        fits = prediction.shape == (len(known) + grid.shape[1], len(classes)) and bool(np.isfinite(prediction).all())
        _require(fits, f"The scores of {name!r} do not fit", "a function that returns a finite score for each class")
        at_rows, at_points, at_grid = np.split(prediction, [len(features), len(known)])
        right = winners(at_rows) == y
        trained, validated = (
            {ACCURACY.name: float(right[part].mean()) if part.any() else None} for part in (~held_out, held_out)
        )
        pictures.append(PlotPanel(str(name), painted(at_grid, query_of_cell, outcome), trained, validated))
        said = ["undecided" if code < 0 else quoted(classes[code]) for code in winners(at_points)]
        answers.append(", ".join(f"{short(query)} is {answer}" for query, answer in zip(queries, said, strict=True)))
    dots = dots_of(axes, outcome, features.T, y, held_out, seed=0)
    regions = Regions(axes, outcome, tuple(pictures), dots, int((~held_out).sum()), int(held_out.sum()))
    positions = [axis.position(along) for axis, along in zip(axes, points.T, strict=True)] + [np.full(len(points), 0.5)]
    marked = [Label(*point) for point in zip(*positions[:2], map(short, queries), strict=True)]
    view = regions_view(regions, rows=True) | {"queries": marked, "answers": answers}
    render("comparison.html", {"regions": view, "title": title, "introduction": introduction}).save(path)


def _require(holds: bool, cause: str, wanted: str) -> None:
    if not holds:
        raise InputError(f"{cause}. Give {wanted}.")


def _rows(training: LabelledRows, validation: LabelledRows | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features and labels of both parts, and which rows are held out."""
    wanted = "the same one or two columns of numbers in both parts, and a label for each row"
    parts = [training] if validation is None else [training, validation]
    try:
        blocks = [np.asarray(features, float).reshape(len(labels), -1) for features, labels in parts]
        features = np.vstack(blocks)
    except (TypeError, ValueError) as error:
        raise InputError(f"The rows cannot be read. Give {wanted}.") from error
    _require(features.shape[1] in _CELLS, f"There are {features.shape[1]} features", wanted)
    return features, np.concatenate([labels for _, labels in parts]), np.arange(len(features)) >= len(blocks[0])
