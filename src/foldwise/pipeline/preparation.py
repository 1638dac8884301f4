"""The audit, acted on: choose the split, hold out the test rows, and check what remains."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from foldwise.auditing import duplicates
from foldwise.auditing.arrangement import Arrangement, Wishes, arrange, with_group
from foldwise.auditing.arrays import spread
from foldwise.auditing.columns import screen
from foldwise.auditing.disguises import find_disguised
from foldwise.auditing.dominance import find_dominant
from foldwise.auditing.entities import Entity
from foldwise.auditing.leaks import find_leaks
from foldwise.auditing.notes import about_classes, about_collinearity, about_size
from foldwise.auditing.timeline import about_period
from foldwise.errors import InputError
from foldwise.fitted.results import Setup
from foldwise.folds import Layout, Split
from foldwise.models.finding import Finding, listed
from foldwise.objectives.objective import Objective
from foldwise.pipeline.intake import TypedTable, read_typed
from foldwise.pipeline.quick import AuditBooster
from foldwise.pipeline.recipe import AuditRecipe
from foldwise.selection.validation import FOLDS, fold_counts, make_folds, obey
from foldwise.table.dataset import Dataset
from foldwise.table.schema import Schema, inputs_of
from foldwise.table.target import Target

_NOTABLE_REPEATS = 0.05  # with a smaller share of repeated rows, two splits differ only by chance
# The squares of targets and weights must neither overflow nor round to 0.
_LARGEST_SCALE = 1e152

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditedTable:
    """An audited table, ready to learn from."""

    typed: TypedTable
    objective: Objective
    arrangement: Arrangement
    layout: Layout
    test_split: Split
    folds: list[Split]  # of the training rows
    schema: Schema
    setup: Setup

    def rows(self, positions: np.ndarray) -> Dataset:
        labels, layout = self.typed.labels, self.layout.take(positions)
        inputs = inputs_of([field.take(positions) for field in self.arrangement.features], len(positions))
        weight = None if labels.weight is None else labels.weight[positions]
        return Dataset(inputs, layout.y, weight, labels.rows[positions], layout.groups, layout.time)

    def without_columns(self) -> "AuditedTable":
        """Without the columns, which take as much memory again as the rows that were taken from them."""
        typed = replace(self.typed, fields=[], dropped=[])
        return replace(self, typed=typed, arrangement=Arrangement([], []))


def audit_table(recipe: AuditRecipe) -> AuditedTable:
    logger.info("Reading the table")
    typed = read_typed(recipe)
    target, y = typed.target, typed.labels.y
    objective = Objective.of(target, recipe.metric)

    logger.info("Auditing %s rows", f"{len(y):,}")
    features, screened = screen(typed.fields, recipe.kept_columns, recipe.column_types)
    test_size = recipe.held_out_share
    wishes = Wishes(recipe.split, typed.group, typed.time, recipe.kept_columns, test_size)
    arrangement = arrange(features, typed.dropped, y, wishes)
    _require_features(arrangement, screened)
    clusters, layout = _laid_out(arrangement, recipe, y)
    split = _hold_out(layout, test_size, recipe.seed)

    # From here on labels are read, but only those of training rows.
    if entity := _disguised(arrangement, typed, clusters, split, wishes, recipe.seed):
        arrangement = with_group(arrangement, [entity], wishes)
        clusters, layout = _laid_out(arrangement, recipe, y)
        split = _hold_out(layout, test_size, recipe.seed)
    _require_scales(typed, split.training)
    leaks = find_leaks(arrangement.features, split.training, y[split.training], target, recipe.kept_columns)
    if leaked := {name for finding in leaks if finding.action == "dropped" for name in finding.columns}:
        arrangement = replace(arrangement, features=[f for f in arrangement.features if f.name not in leaked])
        clusters, layout = _laid_out(arrangement, recipe, y)
        split = _rejoined(split, layout)
    folds = _folds(layout.take(split.training), typed.labels.rows[split.training], target, recipe)

    quick = AuditBooster.on_sample(arrangement, typed, layout, split.training, objective, recipe)
    findings = [*typed.findings, *screened, *arrangement.findings, *leaks]
    if clusters is not None:
        findings.append(duplicates.describe(clusters, split.training, y[split.training]))
    findings += _notes(arrangement, typed, split.training, quick.gains(), recipe)
    if not isinstance(recipe.folds, int | str | None) and not obey(folds, layout.take(split.training)):
        message = "Your folds put related rows on both sides, or train on later rows, so their scores may flatter."
        findings.insert(0, Finding("own_folds", (), "none", message, "folds=None"))
    schema = _schema(arrangement, typed, split.training)
    identifiers = {name for finding in screened if finding.kind == "identifier" for name in finding.columns}
    count, repeats = fold_counts(folds)
    setup = Setup(
        metric=objective.metric.name,
        types={field.name: "identifier" if field.name in identifiers else field.kind for field in typed.fields},
        split=arrangement.kind,
        group=None if arrangement.group is None else arrangement.group.field.name,
        time=None if arrangement.time is None else arrangement.time.name,
        folds=count,
        repeats=repeats,
        seed=int(recipe.seed),
        training_rows=len(split.training),
        test_rows=len(split.held_out),
        comparison=quick.comparison() if arrangement.kind != "random" or _are_many(clusters) else None,
        findings=tuple(findings),
    )
    return AuditedTable(typed, objective, arrangement, layout, split, folds, schema, setup)


def _require_features(arrangement: Arrangement, screened: list[Finding]) -> None:
    if not arrangement.features:
        names = [name for finding in [*screened, *arrangement.findings] for name in finding.columns]
        cause = f" once constants, identifiers, groups and times are left out ({listed(names)})" if names else ""
        raise InputError(f"There is nothing to learn from{cause}. Give another column besides the target, or keep one.")


def _require_scales(typed: TypedTable, training: np.ndarray) -> None:
    labels, target = typed.labels, typed.target
    amounts = {"weight": labels.weight, f"{target.name!r}": labels.y if target.is_regression else None}
    for name, values in amounts.items():
        largest = 0.0 if values is None else np.abs(values[training]).max()
        if largest and not 1 / _LARGEST_SCALE <= largest <= _LARGEST_SCALE:
            limits = f"from {1 / _LARGEST_SCALE:g} to {_LARGEST_SCALE:g}"
            raise InputError(f"The largest {name} has a size of {largest:.3g}. Rescale them all, to a size {limits}.")


def _laid_out(arrangement: Arrangement, recipe: AuditRecipe, y: np.ndarray) -> tuple[np.ndarray | None, Layout]:
    """The clusters of equal rows, and the layout that keeps them together."""
    clusters = None if recipe.split == "random" else duplicates.find_duplicates(arrangement.compared, len(y))
    return clusters, arrangement.layout(y, clusters)


def _are_many(clusters: np.ndarray | None) -> bool:
    return clusters is not None and np.mean(clusters != np.arange(len(clusters))) >= _NOTABLE_REPEATS


def _hold_out(layout: Layout, share: float, seed: int) -> Split:
    rows = len(layout.y)
    if not share:
        return Split(np.arange(rows), np.arange(0))
    split = layout.hold_out(share, seed)
    if not len(split.held_out):
        units = "times" if layout.time is not None else "groups" if layout.groups is not None else "rows"
        raise InputError(
            f"There are too few {units} to hold out {share:.1%} of {rows:,} rows. Add some, or hold out 0."
        )
    return split


def _disguised(
    arrangement: Arrangement, typed: TypedTable, clusters: np.ndarray | None, split: Split, wishes: Wishes, seed: int
) -> Entity | None:
    if wishes.split != "auto" or arrangement.kind != "random" or len(arrangement.features) < 2:
        return None
    y = typed.labels.y

    def training_under(entity: Entity) -> np.ndarray:
        return replace(arrangement, group=entity).layout(y, clusters).hold_out(wishes.test_size, seed).training

    # Equal rows agree in every column, so their repeats are no evidence about one.
    training = split.training if clusters is None else split.training[clusters[split.training] == split.training]
    return find_disguised([*arrangement.features, *typed.dropped], y, training, training_under)


def _rejoined(split: Split, layout: Layout) -> Split:
    """Test rows that, without a leaked column, turn out to equal training rows become training rows."""
    if layout.groups is None:
        return split
    known = np.isin(layout.groups[split.held_out], layout.groups[split.training])
    return Split(np.union1d(split.training, split.held_out[known]), split.held_out[~known])


def _folds(layout: Layout, rows: np.ndarray, target: Target, recipe: AuditRecipe) -> list[Split]:
    folds = make_folds(layout, rows, recipe.folds, recipe.repeats, recipe.seed)
    if not target.is_regression and np.count_nonzero(np.bincount(layout.y) > 1) < 2:
        raise InputError(
            f"Fewer than two classes of {target.name!r} have two training rows, so a fold would train on one class. "
            "Add rows of the rare classes."
        )
    return folds


def _notes(
    arrangement: Arrangement, typed: TypedTable, training: np.ndarray, gains: dict[str, float], recipe: AuditRecipe
) -> Iterator[Finding]:
    target, y = typed.target, typed.labels.y
    sample = training[spread(len(training))]
    sampled = [field.take(sample) for field in arrangement.features]
    yield from find_dominant(sampled, y[sample], gains)
    if arrangement.time is not None:
        yield from about_period(arrangement.time.take(training), y[training], target)
    yield from about_classes(
        target, y[training], recipe.folds if isinstance(recipe.folds, int) else FOLDS, recipe.task is None
    )
    yield from about_collinearity(sampled)
    yield from about_size(len(y), len(training), len(sampled))


def _schema(arrangement: Arrangement, typed: TypedTable, training: np.ndarray) -> Schema:
    columns = []
    for field in arrangement.features:
        missing = field.missing
        columns.append(replace(field.column, complete=not (missing.any() and missing[training].any())))
    return Schema(tuple(columns), typed.array_columns)
