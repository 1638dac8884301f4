"""`fit`: the whole job, in the order that data flows. `audit` is its first half."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from foldwise.cluster import cluster_for
from foldwise.models.finding import Finding
from foldwise.pipeline.choosing import choose, plan_search
from foldwise.pipeline.finishing import calibrated, check_decision_options, diagnosed
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.local import LocalTable
from foldwise.pipeline.model import Audit, Model
from foldwise.pipeline.notebook import cell_progress
from foldwise.pipeline.options import takes
from foldwise.pipeline.preparation import audit_table
from foldwise.pipeline.recipe import AuditRecipe, Recipe
from foldwise.report.reproduce import file_names
from foldwise.selection.clock import Clock
from foldwise.table.sources import is_dask_frame, is_folder

if TYPE_CHECKING:
    from foldwise.cluster.connection import Cluster

_INTERRUPTED = "The run was interrupted, so it may lack a better model or diagnoses."


# Callers pass the fields of `Recipe` as arguments, and `takes` gathers them.
@fork_safe
@takes(Recipe)
def fit(recipe: Recipe) -> Model:
    """Audit the table, hold out test rows, search on the rest, refit and calibrate the best, and score it once.

    Without a time limit, the same rows, options and seed give the same model, on any threads or workers.

    Returns:
        The chosen model, with its leaderboard and its test scores.

    Raises:
        InputError: For a mistake in the data or the options.

    Examples:
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> model = fw.fit(X, y, models="linear", effort="quick", diagnostics=False)
        >>> model.predict(X[[0, 70, 170]]).tolist()
        [0, 1, 2]
        >>> model.summary()["test"]["accuracy"] > 0.9
        True
    """
    recipe.check_columns()
    with (
        cell_progress(),
        Clock(recipe.time_limit).running() as clock,
        cluster_for(recipe.scheduler, recipe.n_threads, recipe.data) as cluster,
    ):
        # Read the table, type its columns, choose the split, hold out the test rows, and audit the others.
        table = _open_table(recipe, cluster)
        check_decision_options(recipe, table.audited.objective)

        # Cross-validate candidates, encoding inside each fold. Rank them, and refit the best on the training rows.
        refits = 2 if table.retrains else 1
        search = plan_search(table.audited, table.training, table.recipe, clock, refits, cluster)
        search.run()
        choice = _despite_ctrl_c(clock, lambda: choose(search, recipe.n_threads))

        # Calibrate and set the decision rule, from out-of-fold predictions.
        fitted = _despite_ctrl_c(clock, lambda: calibrated(choice, recipe, table.audited.schema, table.audited.setup))

        # Only for a table that stays on a cluster: boost again, on the rows that the search did not see.
        fitted = table.train_on_cluster(fitted, choice)

        # Score the test rows once.
        fitted = _despite_ctrl_c(clock, lambda: table.score_test_rows(fitted))
        if recipe.diagnostics:
            with clock.interruptible():
                fitted = diagnosed(fitted, choice, clock, recipe.n_threads)
        if table.retrains:
            fitted = _despite_ctrl_c(clock, lambda: table.retrain_with_test_rows(fitted, choice, search))
    if clock.interrupted:
        fitted = fitted.with_finding(Finding("interrupted", (), "none", _INTERRUPTED))
    return Model(fitted, file_names(data=recipe.data, test=recipe.test))


@fork_safe
@takes(AuditRecipe)
def audit(recipe: AuditRecipe) -> Audit:
    """What `fit` would find and do with the same arguments, short of searching for a model.

    Returns:
        The columns' types, the split and the findings.

    Raises:
        InputError: For a mistake in the data or the options.

    Examples:
        >>> import foldwise as fw
        >>> import polars as pl
        >>> table = pl.DataFrame({"id": range(100), "size": [7 * row % 11 for row in range(100)], "y": [0, 1] * 50})
        >>> fw.audit(table, "y").summary()["types"]
        {'id': 'identifier', 'size': 'number'}
    """
    recipe.check_columns()
    audited = audit_table(recipe)
    return Audit(audited.objective.target, audited.schema, audited.setup)


def _open_table(recipe: Recipe, cluster: "Cluster | None") -> LocalTable:
    """A table that is too large for one machine stays on the cluster, and the search sees a sample of it."""
    if cluster is not None and (is_folder(recipe.data) or is_dask_frame(recipe.data)):
        from foldwise.pipeline.sharded import ShardedTable

        if sharded := ShardedTable.of(cluster, recipe):
            return sharded
    return LocalTable(audit_table(recipe), recipe)


def _despite_ctrl_c[Result](clock: Clock, step: Callable[[], Result]) -> Result:
    """For a step that cannot be left out. After the first Ctrl-C it starts again, with no time for any fitting."""
    with clock.interruptible():
        return step()
    return step()
