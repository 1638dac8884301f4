"""A table that stays on a cluster: audit and search on a sample, then the final fit and the test score on all rows."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from foldwise.cluster.boosting import Job, boost_sharded
from foldwise.cluster.connection import Cluster
from foldwise.cluster.division import Division
from foldwise.cluster.keys import plain_field
from foldwise.cluster.pieces import Pieces, Reader
from foldwise.cluster.sampling import Sample, draw_sample, find_hidden_entity, is_scattered, sample_share
from foldwise.engines.trees.binning import bin_table
from foldwise.errors import InputError
from foldwise.families.base import Encoding
from foldwise.families.base import Sample as Encoded
from foldwise.families.boosting import MAX_ROUNDS, WATCHED_SHARE, bins_of, engine_settings, loss_of
from foldwise.fitted.record import Fitted
from foldwise.folds import Layout
from foldwise.models.finding import Finding
from foldwise.objectives.metrics import Outcome
from foldwise.pipeline.choosing import Choice, not_retrained, problem_of
from foldwise.pipeline.local import Local
from foldwise.pipeline.options import Brief, Request
from foldwise.pipeline.preparation import Prepared, prepare
from foldwise.pipeline.shards import Binning, Rules, bin_piece, score_piece
from foldwise.selection.encodings import Encodings
from foldwise.selection.plan import make_plan
from foldwise.selection.refit import Model
from foldwise.selection.validated import Validated
from foldwise.table.dataset import Dataset
from foldwise.table.options import Expected

MAX_ROWS = 2**31 - 1

logger = logging.getLogger(__name__)


class Sharded(Local):
    """What it inherits is about the sample."""

    def __init__(self, prepared: Prepared, request: Request, brief: Brief, pieces: Pieces, rules: Rules) -> None:
        super().__init__(prepared, request, brief)
        self.pieces, self.rules = pieces, rules

    @classmethod
    def of(cls, cluster: Cluster, request: Request, brief: Brief) -> Self | None:
        """None if the sample would be the whole table."""
        if not all(
            isinstance(role, str | None) for role in (request.target, request.group, request.time, request.weight)
        ):
            raise InputError("For a table on a cluster, the target, group, time and weight are columns. Name them.")
        logger.info("Counting the rows")
        pieces = Pieces(cluster, request.data, Reader(request.reading, Expected(request.named_columns), request.target))
        if sample_share(pieces) == 1:
            return None
        _refuse_what_needs_one_machine(request, brief, pieces.rows)
        sample, prepared = _audited_sample(pieces, request)
        target, labelled = prepared.intake.target, sample.positions[prepared.intake.labels.rows]
        problem = problem_of(prepared.rows(np.arange(1)), target, prepared.setup.metric, brief.effort)
        models = "boosting" if brief.models is None else brief.models
        plan = make_plan(models, problem)
        for entrant in plan.entrants if plan.is_named else ():
            if entrant.family not in ("baseline", "boosting"):
                raise InputError(
                    f"Only boosting can learn from all {pieces.rows:,} rows on a cluster, and {entrant.name} cannot. "
                    "Leave it out, or give a glob of the files, which is read into this machine's memory."
                )
        share, are_independent = request.test_size if request.test is None else 0, request.split == "random"
        division = Division.of(
            prepared.arrangement, prepared.layout, prepared.test_split, labelled, share, are_independent, request.seed
        )
        # From here on, a row is known by its position in the whole table.
        intake = replace(prepared.intake, labels=replace(prepared.intake.labels, rows=labelled))
        models = models if plan.is_named else ["boosting", "ensemble"]
        # A separate test table is on the client, so it cannot join the rows on the workers.
        brief = replace(brief, models=models, refit=brief.refit if request.test is None else "train")
        rules = Rules(prepared.schema, target, request.weight_column, division)
        return cls(replace(prepared, intake=intake), request, brief, pieces, rules)

    def trained(self, fitted: Fitted, choice: Choice) -> Fitted:
        boosted, rows = self._boosted(fitted, choice, with_test_rows=False)
        results, setup = boosted.results, boosted.results.setup
        standing = tuple(one for one in setup.findings if one.kind != "no_refit" or results.source == "folds")
        setup = replace(setup, training_rows=rows or len(self.training), findings=standing)
        return replace(boosted, results=replace(results, setup=setup)).noting(self._finding(rows))

    def retrained(self, fitted: Fitted, choice: Choice) -> Fitted:
        if choice.search.interrupted:
            return not_retrained(fitted)
        boosted, rows = self._boosted(fitted, choice, with_test_rows=True)
        return replace(boosted, results=replace(boosted.results, refit="all" if rows else "train"))

    def _boosted(self, fitted: Fitted, choice: Choice, with_test_rows: bool) -> tuple[Fitted, int | None]:
        """With its boosters trained on the workers, and on how many rows, if any. The encoders stay the sample's."""
        training, setup = self.training, fitted.results.setup
        encodings = Encodings(training, len(fitted.target.classes), setup.seed, "cpu")
        kinds: dict[tuple[Encoding, int], list[Validated]] = {}
        for member, _ in choice.members:
            if member.candidate.family == "boosting":
                kind = member.candidate.learner.encoder_for(member.settled)
                kinds.setdefault((kind, bins_of(member.settled)), []).append(member)
        models: dict[str, Model] = {}
        rows = None
        for (kind, bins), members in kinds.items():
            logger.info("Training %s on the cluster", ", ".join(one.candidate.name for one in members))
            encoder, sample, _ = encodings.of(kind)
            table = bin_table(
                sample.features, sample.categorical, max_bins=bins, seed=setup.seed, threads=choice.threads
            )
            binning = Binning(self.rules, encoder, table.bins, training.rows, table.columns, with_test_rows)
            jobs = [_job(member, sample, 1 / sample_share(self.pieces), setup.seed) for member in members]
            with self.pieces.cluster.sharing(binning) as shared:
                result = boost_sharded(
                    self.pieces.cluster, self.pieces.map(partial(bin_piece, shared)), table.bins, jobs
                )
            models |= {one.candidate.name: (encoder, model) for one, model in zip(members, result.models, strict=True)}
            rows = result.rows
        choice = replace(choice, refitted=choice.refitted | models)
        results = replace(fitted.results, source=choice.source, fits=fitted.results.fits + len(models))
        return replace(fitted, results=results).with_pipeline(blend=choice.blend), rows

    def _outcome(self, fitted: Fitted, test: Dataset) -> tuple[Outcome, Layout]:
        """Of all test rows. The client gets a few numbers for each, since a ranking metric needs them all at once."""
        if self.request.test is not None:
            return super()._outcome(fitted, test)
        logger.info("Scoring the test rows on the cluster")
        with self.pieces.cluster.sharing((self.rules, fitted)) as shared:
            batches = [batch for piece in self.pieces.gather(partial(score_piece, shared)) for batch in piece]
        y, weight, prediction, groups, time = (
            None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True)
        )
        assert y is not None and prediction is not None
        if groups is not None and len(np.unique(groups)) == len(groups):
            groups = None
        return fitted.outcome_of(y, prediction, weight), Layout(y, groups, time)

    def _finding(self, rows: int | None) -> Finding:
        message = (
            f"The audit, the leaderboard, the encoders, the calibration and the diagnostics come from a sample of "
            f"{len(self.rules.division.positions):,} of the {self.pieces.rows:,} rows. "
        )
        message += f"Boosting was then trained on all {rows:,} training rows." if rows else "So does the baseline."
        return Finding("sample", (), "none", message, "a glob of the files, which is read into memory")


def _job(member: Validated, sample: Encoded, growth: float, seed: int) -> Job:
    """Rounds that the user did not fix grow with the rows, as in any refit."""
    settled: Any = member.settled  # which already allows for the watched rows
    grown: Any = member.candidate.learner.grown(member.candidate.settings, settled, growth * (1 - WATCHED_SHARE))
    settings = grown | {"rounds": min(grown["rounds"], max(settled["rounds"], MAX_ROUNDS))}
    return loss_of(settings, sample), engine_settings(settings, sample, seed)


def _refuse_what_needs_one_machine(request: Request, brief: Brief, rows: int) -> None:
    obstacles = {
        "time_limit": brief.time_limit is not None,
        "device='cuda'": brief.device != "cpu",
        "folds as row positions": not isinstance(request.folds, int | str | None)
        and not hasattr(request.folds, "split"),
        "refit='all' with a separate test table": brief.refit == "all" and request.test is not None,
    }
    for option in filter(obstacles.get, obstacles):
        raise InputError(f"A fit on all {rows:,} rows of a table on a cluster cannot take {option}. Leave it out.")
    if rows > MAX_ROWS:
        raise InputError(f"The table has {rows:,} rows, and the limit on a cluster is {MAX_ROWS:,}. Give fewer.")


def _audited_sample(pieces: Pieces, request: Request) -> tuple[Sample, Prepared]:
    """Single rows, unless the groups are so small that those would hide them."""
    logger.info("Sampling %s rows", f"{pieces.rows:,}")
    sample, group = draw_sample(pieces, request.seed), request.group
    if group is None or not is_scattered(plain_field(sample.table, group)):
        prepared = prepare(replace(request, data=sample.frame))
        if prepared.arrangement.kind != "random" or request.split == "random":
            return sample, prepared
        group = find_hidden_entity(pieces, sample, (request.target, request.weight), request.types, request.seed)
        if group is None:
            return sample, prepared
    sample = draw_sample(pieces, request.seed, group)
    return sample, prepare(replace(request, data=sample.frame, group=group))
