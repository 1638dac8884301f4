"""An audited table in this machine's memory, and the steps of a fit that depend on where the rows are."""

from dataclasses import replace

from foldwise.fitted.record import Fitted
from foldwise.folds import Layout
from foldwise.objectives.metrics import Outcome
from foldwise.pipeline.choosing import Choice
from foldwise.pipeline.later import labelled_rows, placed_after
from foldwise.pipeline.options import Brief, Request
from foldwise.pipeline.preparation import Prepared
from foldwise.selection.intervals import score_intervals
from foldwise.table.dataset import Dataset
from foldwise.table.sources import read_table


class Local:
    """The search is handed `training` alone. `Sharded` overrides the steps that need every row."""

    def __init__(self, prepared: Prepared, request: Request, brief: Brief) -> None:
        retrains = brief.refit == "all" or (brief.refit == "auto" and prepared.setup.split == "time")
        self.request, self.brief = request, brief
        self.training = prepared.rows(prepared.test_split.training)
        self._test = _test_rows(prepared, request, self.training, retrains)
        self.retrains = retrains and self._test is not None
        self.prepared = prepared.emptied()

    def trained(self, fitted: Fitted, choice: Choice) -> Fitted:
        """On all training rows, which here the refit has already seen."""
        return fitted

    def tested(self, fitted: Fitted) -> Fitted:
        """With its scores on the test rows, if there are any."""
        if self._test is None:
            return fitted
        outcome, layout = self._outcome(fitted, self._test)
        results = replace(
            fitted.results, test=fitted.pipeline.scores(outcome), test_intervals=score_intervals(outcome, layout)
        )
        return replace(fitted, results=replace(results, setup=replace(results.setup, test_rows=len(outcome.y))))

    def retrained(self, fitted: Fitted, choice: Choice) -> Fitted:
        """On the test rows too. Only if `retrains`."""
        assert self._test is not None
        return choice.retrained(fitted, self.training.followed_by(self._test))

    def _outcome(self, fitted: Fitted, test: Dataset) -> tuple[Outcome, Layout]:
        return fitted.outcome_of(test.y, fitted.predict(test.inputs, self.request.threads), test.weight), test.layout


def _test_rows(prepared: Prepared, request: Request, training: Dataset, retrains: bool) -> Dataset | None:
    if request.test is None:
        return prepared.rows(prepared.test_split.held_out) if len(prepared.test_split.held_out) else None
    schema, target, arrangement = prepared.schema, prepared.intake.target, prepared.arrangement
    data, labels = request.test if isinstance(request.test, tuple) and len(request.test) == 2 else (request.test, None)
    table = read_table(data, request.reading, schema.expected(target.name, request.weight_column))
    rows = labelled_rows(table, labels, schema, target, request.weight_column)[0]
    group = None if arrangement.group is None else arrangement.group.field
    return placed_after(rows, table, training, group, arrangement.time) if retrains else rows
