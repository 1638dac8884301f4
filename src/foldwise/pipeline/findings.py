"""What a run tells the user about their data and its result. Labels are read from training rows only."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.fitted import Finding
from foldwise.pipeline.intake import Intake
from foldwise.selection.ranking import Ranking
from foldwise.table.dataset import Dataset
from foldwise.table.target import Target

_NAMES_SHOWN = 5


def about_rows(intake: Intake, training: Dataset, folds: int, declared_independent: bool) -> list[Finding]:
    """Findings that are known before the search."""
    return [
        *_left_out(intake),
        *_about_classes(intake.target, training, folds, intake.task_was_inferred),
        *_about_features(intake, training, declared_independent),
    ]


def about_ranking(ranking: Ranking) -> Iterator[Finding]:
    """Findings from the search."""
    if ranking.leaderboard[0].family == "baseline" and len(ranking.leaderboard) > 1:
        yield Finding("no_signal", (), "none", "No model beats the baseline, which ignores the features.")


def _left_out(intake: Intake) -> Iterator[Finding]:
    if intake.rows_left_out:
        cause = "no target" if intake.rows.weight is None else "no target or a weight of 0"
        message = f"Rows left out for having {cause}: {intake.rows_left_out:,}."
        yield Finding("unlabelled", (intake.target.name,), "dropped", message)
    if names := intake.columns_left_out:
        yield Finding("empty", names, "dropped", f"Columns left out for having no values or no name: {_listed(names)}.")


def _about_classes(target: Target, training: Dataset, folds: int, task_was_inferred: bool) -> Iterator[Finding]:
    if target.task == "regression":
        return
    if task_was_inferred and target.task == "multiclass" and target.classes.dtype.kind != "U":
        message = (
            f"{target.name!r} has only {len(target.classes)} whole numbers, so they are classes. "
            "Set the task to regression if they are amounts."
        )
        yield Finding("task", (target.name,), "none", message)
    labels = target.classes.tolist()
    folded = [str(label).casefold() for label in labels]
    if twins := [label for label, key in zip(labels, folded, strict=True) if folded.count(key) > 1]:
        message = (
            f"Classes that differ only in letter case are kept apart: {_listed(twins)}. Respell them if they are one."
        )
        yield Finding("spelling", (target.name,), "none", message)
    if rare := target.classes[np.bincount(training.truth, minlength=len(labels)) < folds].tolist():
        message = f"Classes with fewer training rows than folds, whose scores mean little: {_listed(rare)}."
        yield Finding("imbalance", (target.name,), "kept", message)


def _about_features(intake: Intake, training: Dataset, declared_independent: bool) -> Iterator[Finding]:
    columns = intake.schema.columns
    if not declared_independent and (names := tuple(column.name for column in columns if column.kind == "date")):
        message = f"The split is random although there are dates ({_listed(names)}): later rows may score worse."
        yield Finding("time", names, "kept", message)


def _listed(values: Sequence[object]) -> str:
    more = f" and {len(values) - _NAMES_SHOWN} more" if len(values) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, values[:_NAMES_SHOWN])) + more
