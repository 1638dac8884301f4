"""`Model.refit`: a recipe from the leaderboard, on new rows."""

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from foldwise.auditing.arrangement import Arrangement
from foldwise.auditing.duplicates import find_duplicates
from foldwise.auditing.entities import Entity
from foldwise.errors import InputError
from foldwise.explain.study import Study
from foldwise.families.base import Effort, share_threads
from foldwise.families.guest import FittedExternalEstimator, Guest
from foldwise.fitted.record import Fitted
from foldwise.folds import Split
from foldwise.models.finding import listed
from foldwise.objectives.metrics import METRICS
from foldwise.pipeline.choosing import fold_blends, out_of_fold, problem_of
from foldwise.pipeline.deciding import Aims, decide
from foldwise.pipeline.diagnosing import diagnosed
from foldwise.pipeline.forked import fork_safe
from foldwise.pipeline.intake import field_for
from foldwise.pipeline.later import labelled_rows
from foldwise.selection.budget import affordable_rows
from foldwise.selection.clock import Clock
from foldwise.selection.contest import CVContext
from foldwise.selection.plan import Candidate, Failure
from foldwise.selection.ranking import Ranking
from foldwise.selection.refit import Refitter, blend_of
from foldwise.selection.standings import NAMED
from foldwise.selection.trials import Trials
from foldwise.selection.validated import Validated
from foldwise.selection.validation import FOLDS, capped, make_folds
from foldwise.table.dataset import Dataset
from foldwise.table.options import Reading
from foldwise.table.sources import read_table


@fork_safe
def refit(fitted: Fitted, data: Any, roles: dict[str, Any], name: str | None, threads: int, reading: Reading) -> Fitted:
    """`roles` may give the target, group, time and weight. The recipe is validated again, for the decision alone."""
    results, target, setup = fitted.results, fitted.target, fitted.results.setup
    ranking = _choosing(results.ranking, name, setup.metric)
    shares = ranking.shares(ranking.chosen)
    candidates = [_candidate(fitted, member) for member in shares]
    rows, classes = _rows(fitted, data, roles, reading), len(target.classes)

    folds = _folds(fitted, rows, threads)
    contest = CVContext(rows, folds, target, setup.metric, "accuracy", False, setup.seed)
    trials = Trials(rows, folds, classes, setup.seed)
    members = [(_validated(trials, one, threads), shares[one.name]) for one in candidates]
    found = Refitter(classes, setup.seed, threads).fit(candidates, rows)
    blend = blend_of([(one, shares[one.name], [_unless_failed(found[one.name])]) for one in candidates])

    record = out_of_fold(members, contest)
    decision = decide(Aims.of(fitted.decision), target, setup.metric, rows, record, setup.seed, threads)
    findings = tuple(finding for finding in setup.findings if finding.kind != "no_refit")
    setup = replace(setup, training_rows=len(rows), test_rows=0, folds=len(folds), repeats=1, findings=findings)
    results = replace(results, setup=setup, ranking=ranking, out_of_fold=record, test=None, test_intervals=None)
    results = replace(results, refit="train", source="refit", fits=len(candidates) * (len(folds) + 1), is_refit=True)
    again = Fitted(replace(fitted.pipeline, blend=blend, decision=decision), fitted.weight_column, results)
    if fitted.insights is None:
        return again
    return diagnosed(again, Study(rows, fold_blends(members, contest), setup.seed, threads), Clock(None))


def _folds(fitted: Fitted, rows: Dataset, threads: int) -> list[Split]:
    """As many as a search of these rows would validate on, at the model's effort."""
    setup, given = fitted.results.setup, fitted.results.options.get("effort")
    effort: Any = next((effort for effort in get_args(Effort) if effort == given), "standard")
    affordable = affordable_rows(problem_of(rows, fitted.target, setup.metric, effort), Clock(None), threads)
    folds = make_folds(rows.layout, rows.rows, min(FOLDS, max(2, len(rows))), 1, setup.seed)
    return capped(folds, rows.layout, effort, affordable, False, setup.seed)


def _choosing(ranking: Ranking, name: str | None, metric: str) -> Ranking:
    if name in (None, ranking.chosen):
        return ranking
    means = {standing.name: standing.cv_mean for standing in ranking.leaderboard}
    if not isinstance(name, str) or name not in means:
        raise InputError(f"There is no candidate {name!r:.60} on the leaderboard. Choose from {listed(list(means))}.")
    worse = min if METRICS[metric].higher_is_better else max
    return replace(ranking, chosen=name, cv_corrected=worse(ranking.cv_corrected, means[name]), prefer=NAMED)


def _candidate(fitted: Fitted, name: str) -> Candidate:
    standing = next(standing for standing in fitted.results.ranking.leaderboard if standing.name == name)
    if standing.family != "guest":
        return Candidate(name, standing.family, standing.settings)
    for member in fitted.blend.members:
        if member.name == name and isinstance(member.predictor, FittedExternalEstimator):
            return Candidate(name, "guest", {}, Guest(member.predictor.recipe))
    raise InputError(f"{name!r} was a guest, and only a chosen guest is kept. Give it to fit again, alone.")


def _rows(fitted: Fitted, data: Any, roles: dict[str, Any], reading: Reading) -> Dataset:
    setup, schema = fitted.results.setup, fitted.schema
    named = {"target": fitted.target.name, "group": setup.group, "time": setup.time}
    given = {role: named[role] if roles.get(role) is None else roles[role] for role in named}
    weight = roles.get("weight")
    names = [name for name in (*given.values(), weight) if isinstance(name, str)]
    table = read_table(data, reading, schema.expected(*names, fitted.weight_column))
    for role in ("group", "time"):
        if isinstance(given[role], str) and given[role] not in table.columns:
            cure = f"Add it, or give --{role} ({role}= in Python)."
            raise InputError(f"The splits obey {given[role]!r}, which the table lacks. {cure}")
    if "weight" in fitted.results.options and weight is None and fitted.weight_column not in table.columns:
        source = repr(fitted.weight_column) if fitted.weight_column else "values"
        raise InputError(
            f"The model is weighted by {source}, which the table lacks. Give --weight (weight= in Python)."
        )
    rows, fields = labelled_rows(table, given["target"], schema, fitted.target, fitted.weight_column, weight)
    group, time = (field_for(table, [], given[role], role) for role in ("group", "time"))
    arrangement = Arrangement(
        [field.take(rows.rows) for field in fields],
        [],
        None if time is None else time.take(rows.rows),
        None if group is None else Entity.of(group.take(rows.rows)),
    )
    is_independent = fitted.results.options.get("split") == "random"
    layout = arrangement.layout(rows.y, None if is_independent else find_duplicates(arrangement.compared, len(rows)))
    if fitted.target.task != "regression" and not np.ptp(rows.y):
        raise InputError(f"The rows have only one class of {fitted.target.name!r}. Give rows of at least two.")
    return replace(rows, groups=layout.groups, time=layout.time)


def _validated(trials: Trials, candidate: Candidate, threads: int) -> Validated:
    numbers = range(len(trials.folds))
    outcomes = share_threads(lambda number, share: trials.run([candidate], number, share)[0], numbers, threads)
    return _unless_failed(trials.gathered(candidate, outcomes))


def _unless_failed(outcome: Any) -> Any:
    if isinstance(outcome, Failure):
        raise InputError(f"{outcome.name} cannot be fitted to these rows: {outcome.reason}. Choose another candidate.")
    return outcome
