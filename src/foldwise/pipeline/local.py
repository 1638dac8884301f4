"""An audited table in this machine's memory, and the steps of a fit that depend on where the rows are."""

from dataclasses import replace

import numpy as np

from foldwise.features.profiling import fit_profile
from foldwise.fitted.record import Fitted, validated_outcome
from foldwise.folds import Layout
from foldwise.models.finding import Finding
from foldwise.objectives.metrics import score_intervals
from foldwise.objectives.outcome import Outcome
from foldwise.pipeline.baseline import compared_with_baseline
from foldwise.pipeline.choosing import Choice, refit_members
from foldwise.pipeline.new_data import labelled_rows
from foldwise.pipeline.preparation import AuditedTable
from foldwise.pipeline.recipe import Recipe
from foldwise.selection.search import Search
from foldwise.table.cells import Table
from foldwise.table.dataset import Dataset
from foldwise.table.fields import Field, read_fields, spelled
from foldwise.table.sources import read_table


class LocalTable:
    """The search is handed `training` alone. `ShardedTable` overrides the steps that need every row."""

    def __init__(self, audited: AuditedTable, recipe: Recipe) -> None:
        retrains = recipe.refit == "all" or (recipe.refit == "auto" and audited.setup.split == "time")
        self.recipe = recipe
        self.training = audited.rows(audited.test_split.training)
        self._test = _test_rows(audited, recipe, self.training, retrains)
        self.retrains = retrains and self._test is not None
        self.audited = audited.without_columns()

    def train_on_cluster(self, fitted: Fitted, choice: Choice) -> Fitted:
        """On the rows that the search did not see. Here there are none."""
        return fitted

    def score_test_rows(self, fitted: Fitted) -> Fitted:
        if self._test is None:
            return fitted
        outcome, layout = self._test_outcome(fitted, self._test)
        validated = validated_outcome(fitted.out_of_fold, fitted.pipeline)
        scores, intervals = fitted.pipeline.scores(outcome), score_intervals(outcome, layout, validated)
        fitted = fitted.with_results(test=scores, test_intervals=intervals).with_setup(test_rows=len(outcome.y))
        return compared_with_baseline(fitted, self.training, outcome, layout)

    def retrain_with_test_rows(self, fitted: Fitted, choice: Choice, search: Search) -> Fitted:
        """Only if `retrains`. The model stays as it is, with a finding, unless every member can be fitted."""
        assert self._test is not None
        rows = self.training.followed_by(self._test)
        models, failures = refit_members(search, choice.members, rows, self.recipe.n_threads)
        if len(models) < len(choice.members):
            return not_retrained(fitted, next((failure.reason for failure in failures.values()), None))
        blend = replace(choice, refitted=models).blend()
        fitted = fitted.with_pipeline(blend=blend, profile=fit_profile(rows, blend.known_levels))
        return fitted.with_results(refit="all", source="refit", fits=fitted.results.fits + len(models))

    def _test_outcome(self, fitted: Fitted, test: Dataset) -> tuple[Outcome, Layout]:
        prediction = fitted.pipeline.predict(test.inputs, self.recipe.n_threads)
        return fitted.pipeline.outcome(test.y, prediction, test.weight), test.layout


def not_retrained(fitted: Fitted, failure: str | None = None) -> Fitted:
    message = f"The model was not retrained with the test rows: {failure or 'there was no time'}."
    return fitted.with_finding(Finding("no_refit", (), "none", message))


def _test_rows(audited: AuditedTable, recipe: Recipe, training: Dataset, retrains: bool) -> Dataset | None:
    if recipe.test is None:
        return audited.rows(audited.test_split.held_out) if len(audited.test_split.held_out) else None
    schema, target, strategy = audited.schema, audited.objective.target, audited.strategy
    data, labels = recipe.test if isinstance(recipe.test, tuple) and len(recipe.test) == 2 else (recipe.test, None)
    table = read_table(data, recipe.reading, schema.expected(target.name, recipe.weight_column))
    rows = labelled_rows(table, labels, schema, target, recipe.weight_column)[0]
    group = None if strategy.group is None else strategy.group.field
    return _with_groups_and_times(rows, table, training, group, strategy.time) if retrains else rows


def _with_groups_and_times(
    test: Dataset, table: Table, training: Dataset, group: Field | None, time: Field | None
) -> Dataset:
    """A separate test table's rows with groups and times, for the inner splits of a refit on all rows.

    `group` and `time` are those of the training rows. Without such a column, test rows are new and the latest.
    """

    def read(field: Field | None) -> Field | None:
        if field is None or field.name not in table.columns:
            return None
        return read_fields(table, spelled(table, [field.column]))[0].take(test.rows)

    if training.time is not None:
        times = read(time)
        values = np.full(len(test), np.nan) if times is None else times.values
        test = replace(test, time=np.where(np.isnan(values), np.nextafter(training.time.max(), np.inf), values))
    if training.groups is not None:
        groups = training.groups.max() + 1 + np.arange(len(test))
        if group is not None and (found := read(group)) is not None:
            known = dict(zip(_cells(group), training.groups.tolist(), strict=True))
            known.pop(None, None)
            pairs = zip(_cells(found), groups.tolist(), strict=True)
            groups = np.array([fresh if cell is None else known.setdefault(cell, fresh) for cell, fresh in pairs])
        test = replace(test, groups=groups)
    return test


def _cells(field: Field) -> list[object]:
    values = np.append(field.values.values, "")[field.values.codes] if field.kind == "category" else field.values
    return [None if missing else cell for cell, missing in zip(values, field.missing, strict=True)]
