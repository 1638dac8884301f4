"""A table that stays on a cluster: audit and search on a sample, then the final fit and the test score on all rows."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from foldwise.cluster.boosting import Chunk, Job, boost_sharded
from foldwise.cluster.connection import Cluster
from foldwise.cluster.division import HELD_OUT, NEITHER, TRAINING, Division
from foldwise.cluster.keys import find_sorted, plain_field
from foldwise.cluster.pieces import Batches, Pieces, Reader
from foldwise.cluster.sampling import TableSample, draw_sample, find_hidden_entity, is_scattered, sample_share
from foldwise.cluster.tasks import Shared
from foldwise.engines.trees.binning import Bins, apply_bins, bin_table
from foldwise.errors import InputError
from foldwise.families import BASELINE
from foldwise.families.base import Encoding, Sample
from foldwise.families.boosting import MAX_ROUNDS, VALIDATION_SHARE, bins_of, engine_settings, loss_of, without_targets
from foldwise.features.profiling import fit_profile
from foldwise.fitted.leaderboard import ENSEMBLE
from foldwise.fitted.record import Fitted
from foldwise.folds import Layout
from foldwise.models.encoders import Encoder
from foldwise.models.finding import Finding
from foldwise.objectives.metrics import Outcome
from foldwise.pipeline.choosing import Choice, problem_of
from foldwise.pipeline.local import LocalTable, not_retrained
from foldwise.pipeline.new_data import labelled_rows
from foldwise.pipeline.preparation import AuditedTable, audit_table
from foldwise.pipeline.recipe import Recipe
from foldwise.selection.context import CVResult
from foldwise.selection.encodings import Encodings
from foldwise.selection.plan import make_plan
from foldwise.selection.refit import FittedCandidate
from foldwise.selection.search import Search
from foldwise.store.records import Json
from foldwise.table.cells import Table
from foldwise.table.dataset import Dataset
from foldwise.table.options import Expected
from foldwise.table.schema import Schema
from foldwise.table.target import Target

MAX_ROWS = 2**31 - 1
_BOOSTING = "boosting"  # the one family that can train on shards

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShardReader:
    """What the sample settled about every row."""

    schema: Schema
    target: Target
    weight_column: str | None
    division: Division

    def rows(self, batches: Batches, wanted: tuple[int, ...]) -> Iterator[Dataset]:
        """Each batch's labelled rows that are on one of these sides, if it has any."""
        for positions, table in batches:
            if self._is_labelled(table):
                rows, fields = labelled_rows(table, None, self.schema, self.target, self.weight_column)
                sides, units, time = self.division.divide(table, fields, rows.rows, positions[rows.rows])
                if len(kept := np.flatnonzero(np.isin(sides, wanted))):
                    yield replace(rows, rows=positions[rows.rows], groups=units, time=time).take(kept)

    def _is_labelled(self, table: Table) -> bool:
        """The latest files often have no labels yet, which would be a mistake in a whole table."""
        usable = ~plain_field(table, self.target.name).missing
        if self.weight_column and (weights := plain_field(table, self.weight_column)).kind == "number":
            usable &= weights.values != 0
        return bool(usable.any())


@dataclass(frozen=True)
class ShardBinning:
    reader: ShardReader
    encoder: Encoder
    bins: Bins
    # The encoder's statistics hold the labels of the rows that it learned from, so those keep their cross-fitted bins.
    learned_from: np.ndarray  # positions, ascending
    their_bins: np.ndarray  # (columns, rows)
    with_test_rows: bool


def _bin_piece(shared: Shared, batches: Batches) -> Chunk:
    binning: ShardBinning = shared.get()
    columns, labels, weights = [np.empty((len(binning.bins.counts), 0), np.uint8)], [np.empty(0)], [np.empty(0)]
    for rows in binning.reader.rows(batches, (TRAINING, HELD_OUT, NEITHER) if binning.with_test_rows else (TRAINING,)):
        binned = apply_bins(binning.encoder.transform(rows.inputs), binning.bins).columns[:, : len(rows)]
        found, indices = find_sorted(binning.learned_from, rows.rows)
        binned[:, found] = binning.their_bins[:, indices]
        columns.append(binned)
        labels.append(rows.y)
        weights += [] if rows.weight is None else [rows.weight]
    weight = np.concatenate(weights) if binning.reader.weight_column else None
    return np.concatenate(columns, axis=1), np.concatenate(labels), weight


def _score_piece(shared: Shared, batches: Batches) -> list[tuple[np.ndarray | None, ...]]:
    """For each batch of test rows: labels, weights, predictions, groups and times."""
    reader, pipeline = shared.get()
    return [
        (rows.y, rows.weight, pipeline.predict(rows.inputs, 1), rows.groups, rows.time)
        for rows in reader.rows(batches, (HELD_OUT,))
    ]


class ShardedTable(LocalTable):
    """What it inherits is about the sample."""

    def __init__(self, audited: AuditedTable, recipe: Recipe, pieces: Pieces, reader: ShardReader) -> None:
        super().__init__(audited, recipe)
        self.pieces, self.reader = pieces, reader

    @classmethod
    def of(cls, cluster: Cluster, recipe: Recipe) -> Self | None:
        """None if the sample would be the whole table."""
        if not all(isinstance(role, str | None) for role in (recipe.target, recipe.group, recipe.time, recipe.weight)):
            raise InputError("For a table on a cluster, the target, group, time and weight are columns. Name them.")
        logger.info("Counting the rows")
        pieces = Pieces(cluster, recipe.data, Reader(recipe.reading, Expected(recipe.named_columns), recipe.target))
        if sample_share(pieces) == 1:
            return None
        _refuse_what_needs_one_machine(recipe, pieces.rows)
        sample, audited = _audited_sample(pieces, recipe)
        target, labelled = audited.typed.target, sample.positions[audited.typed.labels.rows]
        problem = problem_of(audited.rows(np.arange(1)), audited.objective, recipe.effort)
        models = _BOOSTING if recipe.models is None else recipe.models
        plan = make_plan(models, problem)
        for spec in plan.specs if plan.is_named else ():
            if spec.family not in (BASELINE, _BOOSTING):
                raise InputError(
                    f"Only boosting can learn from all {pieces.rows:,} rows on a cluster, and {spec.name} cannot. "
                    "Leave it out, or give a glob of the files, which is read into this machine's memory."
                )
        share, are_independent = recipe.held_out_share, recipe.split == "random"
        division = Division.of(
            audited.strategy, audited.layout, audited.test_split, labelled, share, are_independent, recipe.seed
        )
        # From here on, a row is known by its position in the whole table.
        typed = replace(audited.typed, labels=replace(audited.typed.labels, rows=labelled))
        models = models if plan.is_named else [_BOOSTING, ENSEMBLE]
        # A separate test table is on the client, so it cannot join the rows on the workers.
        recipe = replace(recipe, models=models, refit=recipe.refit if recipe.test is None else "train")
        reader = ShardReader(audited.schema, target, recipe.weight_column, division)
        return cls(replace(audited, typed=typed), recipe, pieces, reader)

    def train_on_cluster(self, fitted: Fitted, choice: Choice) -> Fitted:
        boosted, rows = self._boosted(fitted, choice, with_test_rows=False)
        results = boosted.results
        findings = [one for one in results.setup.findings if one.kind != "no_refit" or results.source == "folds"]
        return boosted.with_setup(training_rows=rows or len(self.training), findings=(self._finding(rows), *findings))

    def retrain_with_test_rows(self, fitted: Fitted, choice: Choice, search: Search) -> Fitted:
        if search.interrupted:
            return not_retrained(fitted)
        boosted, rows = self._boosted(fitted, choice, with_test_rows=True)
        if not rows:
            return boosted.with_results(refit="train")
        assert self._test is not None
        profile = fit_profile(self.training.followed_by(self._test), boosted.blend.known_levels)
        return boosted.with_pipeline(profile=profile).with_results(refit="all")

    def _boosted(self, fitted: Fitted, choice: Choice, with_test_rows: bool) -> tuple[Fitted, int | None]:
        """With its boosters trained on the workers, and on how many rows, if any. The encoders stay the sample's."""
        training, cluster, seed = self.training, self.pieces.cluster, fitted.results.setup.seed
        encodings = Encodings(training, fitted.target.n_classes, seed, "cpu")
        kinds: dict[tuple[Encoding, int], list[CVResult]] = {}
        for member, _ in choice.members:
            if member.candidate.family == _BOOSTING:
                kind = member.candidate.learner.encoder_for(member.settled)
                kinds.setdefault((kind, bins_of(member.settled)), []).append(member)
        models: dict[str, FittedCandidate] = {}
        rows = None
        for (kind, bins), members in kinds.items():
            logger.info("Training %s on the cluster", ", ".join(one.candidate.name for one in members))
            encoder, sample, _ = encodings.of(kind)
            table = bin_table(
                sample.features, sample.categorical, max_bins=bins, seed=seed, threads=self.recipe.n_threads
            )
            binning = ShardBinning(self.reader, encoder, table.bins, training.rows, table.columns, with_test_rows)
            jobs = [_job(member, sample, 1 / sample_share(self.pieces), seed) for member in members]
            with cluster.sharing(binning) as shared:
                result = boost_sharded(cluster, self.pieces.map(partial(_bin_piece, shared)), table.bins, jobs)
            for member, model in zip(members, result.models, strict=True):
                models[member.candidate.name] = encoder, without_targets(model, sample)
            rows = result.rows
        choice = replace(choice, refitted=choice.refitted | models)
        fitted = fitted.with_results(source=choice.source, fits=fitted.results.fits + len(models))
        return fitted.with_pipeline(blend=choice.blend()), rows

    def _test_outcome(self, fitted: Fitted, test: Dataset) -> tuple[Outcome, Layout]:
        """Of all test rows. The client gets a few numbers for each, since a ranking metric needs them all at once."""
        if self.recipe.test is not None:
            return super()._test_outcome(fitted, test)
        logger.info("Scoring the test rows on the cluster")
        with self.pieces.cluster.sharing((self.reader, fitted.pipeline)) as shared:
            batches = [batch for piece in self.pieces.gather(partial(_score_piece, shared)) for batch in piece]
        y, weight, prediction, groups, time = (
            None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True)
        )
        assert y is not None and prediction is not None
        if groups is not None and len(np.unique(groups)) == len(groups):
            groups = None
        return fitted.pipeline.outcome(y, prediction, weight), Layout(y, groups, time)

    def _finding(self, rows: int | None) -> Finding:
        message = (
            f"The audit, the leaderboard, the encoders, the calibration and the diagnostics come from a sample of "
            f"{len(self.reader.division.positions):,} of the {self.pieces.rows:,} rows. "
        )
        message += f"Boosting was then trained on all {rows:,} training rows." if rows else "So does the baseline."
        return Finding("sample", (), "none", message, "a glob of the files, which is read into memory")


def _job(member: CVResult, sample: Sample, growth: float, seed: int) -> Job:
    """Rounds that the user did not fix grow with the rows, as in any refit."""
    settled: dict[str, Json] = member.settled  # which already allows for the early-stopping rows
    candidate = member.candidate
    grown: dict[str, Json] = candidate.learner.grown(candidate.settings, settled, growth * (1 - VALIDATION_SHARE))
    settings = grown | {"rounds": min(grown["rounds"], max(settled["rounds"], MAX_ROUNDS))}
    return loss_of(settings, sample), engine_settings(settings, sample, seed)


def _refuse_what_needs_one_machine(recipe: Recipe, rows: int) -> None:
    obstacles = {
        "time_limit": recipe.time_limit is not None,
        "device='cuda'": recipe.device != "cpu",
        "folds as row positions": not isinstance(recipe.folds, int | str | None) and not hasattr(recipe.folds, "split"),
        "refit='all' with a separate test table": recipe.refit == "all" and recipe.test is not None,
    }
    for option in filter(obstacles.get, obstacles):
        raise InputError(f"A fit on all {rows:,} rows of a table on a cluster cannot take {option}. Leave it out.")
    if rows > MAX_ROWS:
        raise InputError(f"The table has {rows:,} rows, and the limit on a cluster is {MAX_ROWS:,}. Give fewer.")


def _audited_sample(pieces: Pieces, recipe: Recipe) -> tuple[TableSample, AuditedTable]:
    """Single rows, unless the groups are so small that those would hide them."""
    logger.info("Sampling %s rows", f"{pieces.rows:,}")
    sample, group = draw_sample(pieces, recipe.seed), recipe.group
    if group is None or not is_scattered(plain_field(sample.table, group)):
        audited = audit_table(replace(recipe, data=sample.frame))
        if audited.strategy.kind != "random" or recipe.split == "random":
            return sample, audited
        group = find_hidden_entity(pieces, sample, (recipe.target, recipe.weight), recipe.column_types, recipe.seed)
        if group is None:
            return sample, audited
    sample = draw_sample(pieces, recipe.seed, group)
    return sample, audit_table(replace(recipe, data=sample.frame, group=group))
