"""The audit, acted on: choose the split, hold out the test rows, and check what remains."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from foldwise.auditing import duplicates
from foldwise.auditing.columns import screen
from foldwise.auditing.entities import Entity
from foldwise.auditing.group_effects import find_group_effect
from foldwise.auditing.leaks import find_dominant, find_leaks
from foldwise.auditing.notes import about_classes, about_collinearity, about_size
from foldwise.auditing.splitting import SplitOptions, SplitStrategy, choose_split, with_group
from foldwise.auditing.statistics import sample_positions
from foldwise.auditing.timeline import about_period
from foldwise.errors import InputError
from foldwise.fitted.results import Setup
from foldwise.folds import Layout, Split
from foldwise.models.finding import Finding, listed
from foldwise.objectives.objective import Objective
from foldwise.pipeline.intake import TypedTable, read_typed
from foldwise.pipeline.quick import AuditBooster
from foldwise.pipeline.recipe import AuditRecipe
from foldwise.selection.regrouping import Deal, regrouped_hold_out
from foldwise.selection.validation import FOLDS, fold_counts, make_folds, obey
from foldwise.table.dataset import Dataset
from foldwise.table.fields import inputs_of
from foldwise.table.schema import Schema
from foldwise.table.target import Target

_NOTABLE_REPEATS = 0.05  # with a smaller share of repeated rows, two splits differ only by chance
# The squares of targets and weights must neither overflow nor round to 0.
_LARGEST_SCALE = 1e152

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditedTable:
    """A table with its split chosen and its findings made, ready to learn from."""

    typed: TypedTable
    objective: Objective
    strategy: SplitStrategy
    layout: Layout
    test_split: Split
    folds: list[Split]  # of the training rows
    schema: Schema
    setup: Setup
    min_count: int

    def rows(self, positions: np.ndarray) -> Dataset:
        labels, layout = self.typed.labels, self.layout.take(positions)
        inputs = inputs_of([field.take(positions) for field in self.strategy.features], len(positions))
        weight = None if labels.weight is None else labels.weight[positions]
        return Dataset(inputs, layout.y, weight, labels.rows[positions], layout.groups, layout.time, self.min_count)

    def without_columns(self) -> "AuditedTable":
        """The columns take as much memory again as the rows that were taken from them."""
        typed = replace(self.typed, fields=[], dropped=[])
        return replace(self, typed=typed, strategy=SplitStrategy([], []))


def audit_table(recipe: AuditRecipe) -> AuditedTable:
    logger.info("Reading the table")
    typed = read_typed(recipe)
    target, y = typed.target, typed.labels.y
    objective = Objective.of(target, recipe.metric)

    # Choose the split and hold out the test rows. Labels serve only to stratify.
    logger.info("Auditing %s rows", f"{len(y):,}")
    features, screened = screen(typed.fields, recipe.kept_columns, recipe.column_types)
    test_size = recipe.held_out_share
    options = SplitOptions(recipe.split, typed.group, typed.time, recipe.kept_columns, test_size)
    strategy = choose_split(features, typed.with_dropped(features), y, options)
    _require_features(strategy, screened)
    clusters, layout = _laid_out(strategy, recipe, y)
    dealt, split = _hold_out(strategy, y, clusters, test_size, recipe.seed)

    # From here on labels are read, but only those of training rows.
    if entity := _hidden_group(strategy, typed, clusters, split, options, recipe.seed):
        strategy = with_group(strategy, [entity], options)
        clusters, layout = _laid_out(strategy, recipe, y)
        dealt, split = _hold_out(strategy, y, clusters, test_size, recipe.seed)
    _require_scales(typed, split.training)
    leaks = find_leaks(strategy.features, split.training, y[split.training], target, recipe.kept_columns)
    if leaked := {name for finding in leaks if finding.action == "dropped" for name in finding.columns}:
        strategy = replace(strategy, features=[f for f in strategy.features if f.name not in leaked])
        clusters, layout = _laid_out(strategy, recipe, y)
        split = _rejoined(split, layout)
    is_as_dealt = strategy.time is not None or (clusters is None and np.array_equal(split.held_out, dealt.held_out))
    deal = None if is_as_dealt else Deal.of(strategy.layout(y), dealt, split)
    folds = _folds(layout.take(split.training), typed.labels.rows[split.training], deal, target, recipe)

    booster = AuditBooster.on_sample(strategy, typed, layout, split.training, objective, recipe)
    findings = [*typed.findings, *screened, *strategy.findings, *leaks]
    if clusters is not None:
        findings.append(duplicates.describe(clusters, split.training, y[split.training]))
    findings += _notes(strategy, typed, split.training, booster.gains(), recipe)
    if not isinstance(recipe.folds, int | str | None) and not obey(folds, layout.take(split.training)):
        message = "Your folds put related rows on both sides, or train on later rows, so their scores may flatter."
        findings.insert(0, Finding("own_folds", (), "none", message, "folds=None"))
    schema = _schema(strategy, typed, split.training)
    identifiers = {name for finding in screened if finding.kind == "identifier" for name in finding.columns}
    count, repeats = fold_counts(folds)
    setup = Setup(
        metric=objective.metric.name,
        types={field.name: "identifier" if field.name in identifiers else field.kind for field in typed.fields},
        split=strategy.kind,
        group=None if strategy.group is None else strategy.group.field.name,
        time=None if strategy.time is None else strategy.time.name,
        folds=count,
        repeats=repeats,
        seed=int(recipe.seed),
        training_rows=len(split.training),
        test_rows=len(split.held_out),
        comparison=booster.comparison() if strategy.kind != "random" or _are_many(clusters) else None,
        findings=tuple(findings),
    )
    return AuditedTable(typed, objective, strategy, layout, split, folds, schema, setup, recipe.min_count)


def _require_features(strategy: SplitStrategy, screened: list[Finding]) -> None:
    if not strategy.features:
        names = [name for finding in [*screened, *strategy.findings] for name in finding.columns]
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


def _laid_out(strategy: SplitStrategy, recipe: AuditRecipe, y: np.ndarray) -> tuple[np.ndarray | None, Layout]:
    """The clusters of equal rows, and the layout that keeps them together."""
    clusters = None if recipe.split == "random" else duplicates.find_duplicates(strategy.compared, len(y))
    return clusters, strategy.layout(y, clusters)


def _are_many(clusters: np.ndarray | None) -> bool:
    return clusters is not None and np.mean(clusters != np.arange(len(clusters))) >= _NOTABLE_REPEATS


def _hold_out(
    strategy: SplitStrategy, y: np.ndarray, clusters: np.ndarray | None, share: float, seed: int
) -> tuple[Split, Split]:
    """The test split as it is dealt, and with equal rows kept together."""
    rows, layout = len(y), strategy.layout(y)
    if not share:
        return (Split(np.arange(rows), np.arange(0)),) * 2
    dealt = split = layout.hold_out(share, seed)
    if clusters is not None and strategy.time is None:
        layout = strategy.layout(y, clusters)
        split = regrouped_hold_out(layout, dealt)
        if not len(split.held_out):  # the few rows that were dealt all had to follow others
            split = layout.hold_out(share, seed)
    if not len(split.held_out):
        units = "times" if layout.time is not None else "groups" if layout.groups is not None else "rows"
        raise InputError(
            f"There are too few {units} to hold out {share:.1%} of {rows:,} rows. Add some, or hold out 0."
        )
    return dealt, split


def _hidden_group(
    strategy: SplitStrategy,
    typed: TypedTable,
    clusters: np.ndarray | None,
    split: Split,
    options: SplitOptions,
    seed: int,
) -> Entity | None:
    """A column whose values the training labels show to be entities, though nothing else says so."""
    if options.split != "auto" or strategy.kind != "random" or len(strategy.features) < 2:
        return None
    y = typed.labels.y

    def training_under(entity: Entity) -> np.ndarray:
        return _hold_out(replace(strategy, group=entity), y, clusters, options.test_size, seed)[1].training

    # Equal rows agree in every column, so their repeats are no evidence about one.
    training = split.training if clusters is None else split.training[clusters[split.training] == split.training]
    return find_group_effect(typed.with_dropped(strategy.features), y, training, training_under)


def _rejoined(split: Split, layout: Layout) -> Split:
    """Test rows that, without a leaked column, turn out to equal training rows become training rows."""
    if layout.groups is None:
        return split
    known = np.isin(layout.groups[split.held_out], layout.groups[split.training])
    return Split(np.union1d(split.training, split.held_out[known]), split.held_out[~known])


def _folds(layout: Layout, rows: np.ndarray, deal: Deal | None, target: Target, recipe: AuditRecipe) -> list[Split]:
    folds = make_folds(layout, rows, recipe.folds, recipe.repeats, recipe.seed, deal)
    if not target.is_regression and np.count_nonzero(np.bincount(layout.y) > 1) < 2:
        raise InputError(
            f"Fewer than two classes of {target.name!r} have two training rows, so a fold would train on one class. "
            "Add rows of the rare classes."
        )
    return folds


def _notes(
    strategy: SplitStrategy, typed: TypedTable, training: np.ndarray, gains: dict[str, float], recipe: AuditRecipe
) -> Iterator[Finding]:
    target, y = typed.target, typed.labels.y
    sample = training[sample_positions(len(training))]
    sampled = [field.take(sample) for field in strategy.features]
    yield from find_dominant(sampled, y[sample], gains)
    if strategy.time is not None:
        yield from about_period(strategy.time.take(training), y[training], target)
    folds = recipe.folds if isinstance(recipe.folds, int) else FOLDS
    yield from about_classes(target, y[training], folds, recipe.task is None)
    yield from about_collinearity(sampled)
    yield from about_size(len(y), len(training), len(sampled))


def _schema(strategy: SplitStrategy, typed: TypedTable, training: np.ndarray) -> Schema:
    columns = []
    for field in strategy.features:
        missing = field.missing
        columns.append(replace(field.column, complete=not (missing.any() and missing[training].any())))
    return Schema(tuple(columns), typed.array_columns)
