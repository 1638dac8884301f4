"""`Model.refit`: the steps of `fit` on new rows, with no audit, no search and no test."""

from dataclasses import replace

import numpy as np

from foldwise.annotations import TableLike
from foldwise.auditing.duplicates import find_duplicates
from foldwise.auditing.entities import Entity
from foldwise.auditing.splitting import SplitStrategy
from foldwise.errors import InputError
from foldwise.families.guest import FittedExternalEstimator, Guest
from foldwise.fitted.leaderboard import NAMED, Failure, Ranking
from foldwise.fitted.options import OmittedOption
from foldwise.fitted.record import Fitted
from foldwise.folds import Split
from foldwise.models.finding import listed
from foldwise.pipeline.choosing import NO_SIGNAL, Choice, affordable_folds, blend_evidence, problem_of
from foldwise.pipeline.finishing import calibrated, diagnosed
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.intake import role_field
from foldwise.pipeline.new_data import labelled_rows
from foldwise.pipeline.recipe import Recipe
from foldwise.selection.clock import Clock
from foldwise.selection.context import CVContext
from foldwise.selection.evidence import judged
from foldwise.selection.plan import Candidate
from foldwise.selection.refit import Refitter
from foldwise.selection.trials import Trials
from foldwise.selection.validation import FOLDS, MAX_FOLDS, make_folds
from foldwise.store.records import Json
from foldwise.table.dataset import Dataset
from foldwise.table.sources import read_table

# The other options chose the schema and the candidate.
_REMEMBERED = ("effort", "split", "folds", "repeats", "device", "store_rows")


@fork_safe
def refit(fitted: Fitted, data: TableLike, candidate: str | None, given: dict[str, object]) -> Fitted:
    """`given` overrides the model's own options. The members are cross-validated again, for the decision alone."""
    recipe, objective, seed = _recipe(fitted, data, given), fitted.objective, fitted.results.setup.seed
    ranking = _with_choice(fitted, candidate)
    shares = ranking.shares(ranking.chosen)
    candidates = [_candidate(fitted, name) for name in shares]
    rows, classes, threads = _rows(fitted, recipe), fitted.target.n_classes, recipe.n_threads

    context = CVContext(rows, _folds(fitted, rows, recipe), objective, "accuracy", False, seed)
    trials = Trials(rows, context.folds, classes, seed, recipe.device)
    validated = [_unless_failed(trials.validate(one, threads)) for one in candidates]
    members = list(zip(validated, shares.values(), strict=True))
    if ranking.chosen != fitted.results.ranking.chosen:  # the search's verdict is about another model
        ranking = judged(ranking, blend_evidence(members, trials, context))
    found = Refitter(classes, seed, threads, recipe.device).fit(candidates, rows)
    models = {name: _unless_failed(model) for name, model in found.items()}
    choice = Choice(context, ranking, validated, members, models)

    setup = fitted.results.setup
    findings = tuple(finding for finding in setup.findings if finding.kind not in (NO_SIGNAL, "no_refit"))
    setup = replace(setup, training_rows=len(rows), test_rows=0, findings=findings)
    again = replace(calibrated(choice, recipe, fitted.schema, setup), weight_column=fitted.weight_column)
    options = {name: value for name, value in fitted.results.options.items() if name != "store_rows"}
    again = again.with_results(options=options | ({"store_rows": True} if recipe.store_rows else {}), is_refit=True)
    return again if fitted.insights is None else diagnosed(again, choice, Clock(None), threads)


def _recipe(fitted: Fitted, data: TableLike, given: dict[str, object]) -> Recipe:
    """The decision says what it was fitted for, also after `with_prevalence`."""
    setup, decision = fitted.results.setup, fitted.decision
    rule, calibrator = decision.rule, decision.calibrator
    options: dict[str, Json] = {
        "target": fitted.target.name,
        "group": setup.group,
        "time": setup.time,
        "seed": setup.seed,
        "costs": rule.costs,
        "min_precision": rule.required if rule.aim == "min_precision" else None,
        "min_recall": rule.required if rule.aim == "min_recall" else None,
        "prevalence": None if decision.prevalence is None else decision.prevalence.real,
        "calibration": "auto" if calibrator is None or calibrator.losses else calibrator.method,
    }
    for name, value in fitted.results.options.items():
        # A splitter is not stored, and pairs of positions are those of the old rows.
        if name in _REMEMBERED and not isinstance(value, tuple | OmittedOption):
            options[name] = value
    options |= {name: value for name, value in given.items() if value is not None}
    return Recipe(data, **options)


def _folds(fitted: Fitted, rows: Dataset, recipe: Recipe) -> list[Split]:
    """Those that the fit was asked for, as far as these rows allow."""
    count = min(recipe.folds if isinstance(recipe.folds, int) else FOLDS, max(2, len(rows)))
    units = len(rows) if rows.groups is None else len(np.unique(rows.groups))
    is_loo = recipe.folds == "loo" and rows.time is None and units <= MAX_FOLDS
    repeats = recipe.repeats if recipe.repeats and rows.time is None else 1
    folds = make_folds(rows.layout, rows.rows, "loo" if is_loo else count, repeats, recipe.seed)
    problem = problem_of(rows, fitted.objective, recipe.effort)
    return affordable_folds(folds, rows, problem, recipe, Clock(None), recipe.n_threads)


def _with_choice(fitted: Fitted, name: str | None) -> Ranking:
    ranking = fitted.results.ranking
    if name in (None, ranking.chosen):
        return ranking
    means = {row.name: row.cv_mean for row in ranking.leaderboard}
    if not isinstance(name, str) or name not in means:
        raise InputError(f"There is no candidate {name!r:.60} on the leaderboard. Choose from {listed(list(means))}.")
    worse = min if fitted.objective.metric.higher_is_better else max
    return replace(ranking, chosen=name, cv_corrected=worse(ranking.cv_corrected, means[name]), prefer=NAMED)


def _candidate(fitted: Fitted, name: str) -> Candidate:
    row = next(row for row in fitted.results.ranking.leaderboard if row.name == name)
    if row.family != "guest":
        return Candidate(name, row.family, row.settings)
    for member in fitted.blend.members:
        if member.name == name and isinstance(member.predictor, FittedExternalEstimator):
            return Candidate(name, row.family, {}, Guest(member.predictor.recipe))
    raise InputError(f"{name!r} was a guest, and only a chosen guest is kept. Give it to fit again, alone.")


def _rows(fitted: Fitted, recipe: Recipe) -> Dataset:
    """Read by the model's schema, with groups and times as the audit would lay them out."""
    schema, roles = fitted.schema, {"group": recipe.group, "time": recipe.time}
    table = read_table(recipe.data, recipe.reading, schema.expected(*recipe.named_columns, fitted.weight_column))
    for role, column in roles.items():
        if isinstance(column, str) and column not in table.columns:
            cure = f"Add it, or give --{role} ({role}= in Python)."
            raise InputError(f"The splits obey {column!r}, which the table lacks. {cure}")
    if "weight" in fitted.results.options and recipe.weight is None and fitted.weight_column not in table.columns:
        source = repr(fitted.weight_column) if fitted.weight_column else "values"
        cure = "Give --weight (weight= in Python)."
        raise InputError(f"The model is weighted by {source}, which the table lacks. {cure}")
    rows, fields = labelled_rows(table, recipe.target, schema, fitted.target, fitted.weight_column, recipe.weight)
    group, time = (role_field(table, [], column, role) for role, column in roles.items())
    strategy = SplitStrategy(
        [field.take(rows.rows) for field in fields],
        [],
        None if time is None else time.take(rows.rows),
        None if group is None else Entity.of(group.take(rows.rows)),
    )
    duplicates = None if recipe.split == "random" else find_duplicates(strategy.compared, len(rows))
    layout = strategy.layout(rows.y, duplicates)
    if not fitted.target.is_regression and not np.ptp(rows.y):
        raise InputError(f"The rows have only one class of {fitted.target.name!r}. Give rows of at least two.")
    return replace(rows, groups=layout.groups, time=layout.time, min_count=recipe.min_count)


def _unless_failed[Result](result: Result | Failure) -> Result:
    if isinstance(result, Failure):
        raise InputError(f"{result.name} cannot be fitted to these rows: {result.reason}. Choose another candidate.")
    return result
