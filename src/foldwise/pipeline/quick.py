"""One small boosted model on a sample of the training rows: what a random split would claim, and what it leans on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.auditing.arrangement import Arrangement
from foldwise.engines.trees.binning import BINS, bin_table
from foldwise.engines.trees.boosting import BoostingResult, BoostingSettings, boost
from foldwise.engines.trees.losses import BoostingLoss
from foldwise.features import Encoder, TreeEncoder
from foldwise.fitted.results import SplitComparison
from foldwise.folds import Layout, Split
from foldwise.objectives.metrics import METRICS, Outcome
from foldwise.pipeline.intake import Intake
from foldwise.runtime.threads import map_tasks
from foldwise.table.dataset import Dataset
from foldwise.table.schema import Field, inputs_of
from foldwise.table.target import Target

MAX_ROWS, MIN_ROWS = 8_000, 600
MAX_CELLS = 400_000  # rows times features times trees in a round
_TEXT_COLUMNS = 100  # what a text costs, in columns
_MIN_GROUPS = 100
_FOLDS = 3
_ROWS_FOR_ONE_FOLD = 3_000  # from here on, the last fold alone shows the gap
_SETTINGS = BoostingSettings(rounds=30, learning_rate=0.2, max_leaves=15, min_leaf_rows=5, l2=1.0)
_GAIN_ROUNDS = 10
_BINS_WHEN_WIDE = 31  # with so few rows, scanning the bins is most of the work


@dataclass(frozen=True)
class QuickModel:
    features: list[Field]  # of the sample, as are the next three
    hidden: list[Field]  # entities that a careless fit would have used
    entities: np.ndarray | None
    rows: Dataset
    target: Target
    metric: str
    seed: int
    threads: int

    @classmethod
    def on_sample(
        cls,
        arrangement: Arrangement,
        intake: Intake,
        layout: Layout,
        training: np.ndarray,
        metric: str,
        seed: int,
        threads: int,
    ) -> Self:
        target, weight = intake.target, intake.labels.weight
        columns = sum(_TEXT_COLUMNS if field.kind == "text" else 1 for field in arrangement.features)
        cost = columns * (len(target.classes) if target.task == "multiclass" else 1)
        entities = arrangement.hidden[0].groups if arrangement.hidden and layout.groups is None else None
        repeats = Layout(layout.y, layout.groups if entities is None else entities).take(training)
        sample = training[_sample(repeats, min(MAX_ROWS, max(MIN_ROWS, MAX_CELLS // cost)), seed)]
        features, part = [field.take(sample) for field in arrangement.features], layout.take(sample)
        weight = None if weight is None else weight[sample]
        rows = Dataset(inputs_of(features, len(sample)), part.y, weight, sample, part.groups, part.time)
        hidden = [entity.field.take(sample) for entity in arrangement.hidden if entity.field.kind != "identifier"]
        return cls(
            features, hidden, None if entities is None else entities[sample], rows, target, metric, seed, threads
        )

    def gains(self) -> dict[str, float]:
        """The share of all gain that each number and each category has."""
        gains = self._fit(self.rows, replace(_SETTINGS, rounds=_GAIN_ROUNDS))[1].gains
        shares = (gains / gains.sum() if 0 < gains.sum() < np.inf else np.zeros_like(gains)).tolist()
        numbers = [field.name for field in self.features if field.kind in ("number", "boolean")]
        categories = [field.name for field in self.features if field.kind == "category"]
        # `TreeEncoder` puts numbers first and codes last.
        return dict(zip(numbers, shares, strict=False)) | dict(zip(categories[::-1], shares[::-1], strict=False))

    def comparison(self) -> SplitComparison:
        careless = inputs_of([field.having(absolute=True) for field in self.features + self.hidden], len(self.rows))
        layouts = [replace(self.rows, inputs=careless, groups=None, time=None), self.rows]
        layouts += [] if self.entities is None else [replace(self.rows, groups=self.entities)]
        random, honest, *unseen = map_tasks(self._score, layouts, self.threads)
        return SplitComparison(rows=len(self.rows), random=random, honest=honest, unseen=unseen[0] if unseen else None)

    def _score(self, rows: Dataset) -> float | None:
        def score(fold: Split) -> float | None:
            encoder, result = self._fit(rows.take(fold.training), _SETTINGS)
            held = rows.take(fold.held_out)
            prediction = result.model.predict(encoder.encode(held.inputs))
            return METRICS[self.metric].score(Outcome(self.target, held.y, prediction, held.weight))

        folds = rows.layout.folds(_FOLDS, self.seed)
        found = map_tasks(score, folds[-1:] if len(rows) >= _ROWS_FOR_ONE_FOLD else folds, self.threads)
        scores = [value for value in found if value is not None]
        return sum(scores) / len(scores) if scores else None

    def _fit(self, rows: Dataset, settings: BoostingSettings) -> tuple[Encoder, BoostingResult]:
        encoder, matrix = TreeEncoder.learn(rows, self.seed)
        bins = _BINS_WHEN_WIDE if len(rows.inputs.numbers) > MAX_CELLS / MIN_ROWS else BINS - 1
        table = bin_table(matrix, encoder.categorical(matrix.shape[1]), max_bins=bins, seed=self.seed)
        classes = len(self.target.classes)
        loss = BoostingLoss("log_loss" if classes else "squared_error", classes)
        return encoder, boost(table, rows.y, rows.weight, loss, settings)


def _sample(layout: Layout, most_rows: int, seed: int) -> np.ndarray:
    """Whole groups where they fit, since thinning them would hide the very repeats that are to be shown."""
    positions = np.arange(len(layout.y))
    if layout.groups is not None and len(positions) > most_rows:
        sizes = np.bincount(layout.groups)
        order = np.random.default_rng(seed).permutation(np.flatnonzero(sizes))
        chosen = np.zeros(len(sizes), bool)
        chosen[order[: max(_MIN_GROUPS, int(np.searchsorted(np.cumsum(sizes[order]), most_rows)))]] = True
        positions = np.flatnonzero(chosen[layout.groups])
    return positions[layout.take(positions).subset(most_rows, seed)]
