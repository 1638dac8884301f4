"""One small boosted model on a sample of the training rows: its gains, and what a random split would claim."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.auditing.splitting import SplitStrategy
from foldwise.engines.trees.boosting import BoostingResult, BoostingSettings, fit_small
from foldwise.features.fitting import fit_encoder
from foldwise.fitted.results import SplitComparison
from foldwise.folds import Layout, Split
from foldwise.models.encoders import Encoder, TreeEncoder
from foldwise.models.trees.search import BINS
from foldwise.objectives.objective import Objective
from foldwise.pipeline.intake import TypedTable
from foldwise.pipeline.recipe import AuditRecipe
from foldwise.runtime.threads import map_tasks
from foldwise.table.dataset import Dataset
from foldwise.table.fields import Field, inputs_of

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
class AuditBooster:
    features: list[Field]  # of the sample, as are the next three
    hidden: list[Field]  # entities that a careless fit would have used
    entities: np.ndarray | None
    rows: Dataset
    objective: Objective
    seed: int
    threads: int

    @classmethod
    def on_sample(
        cls,
        strategy: SplitStrategy,
        typed: TypedTable,
        layout: Layout,
        training: np.ndarray,
        objective: Objective,
        recipe: AuditRecipe,
    ) -> Self:
        seed, weight = recipe.seed, typed.labels.weight
        columns = sum(_TEXT_COLUMNS if field.kind == "text" else 1 for field in strategy.features)
        cost = columns * objective.target.n_outputs
        entities = strategy.hidden[0].groups if strategy.hidden and layout.groups is None else None
        repeats = Layout(layout.y, layout.groups if entities is None else entities).take(training)
        sample = training[_sample(repeats, min(MAX_ROWS, max(MIN_ROWS, MAX_CELLS // cost)), seed)]
        features, part = [field.take(sample) for field in strategy.features], layout.take(sample)
        weight = None if weight is None else weight[sample]
        inputs = inputs_of(features, len(sample))
        rows = Dataset(inputs, part.y, weight, sample, part.groups, part.time, recipe.min_count)
        hidden = [entity.field.take(sample) for entity in strategy.hidden if entity.field.kind != "identifier"]
        entities = None if entities is None else entities[sample]
        return cls(features, hidden, entities, rows, objective, seed, recipe.n_threads)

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
            prediction = result.model.predict(encoder.transform(held.inputs))
            return self.objective.score(held.y, prediction, held.weight)

        folds = rows.layout.folds(_FOLDS, self.seed)
        found = map_tasks(score, folds[-1:] if len(rows) >= _ROWS_FOR_ONE_FOLD else folds, self.threads)
        scores = [value for value in found if value is not None]
        return sum(scores) / len(scores) if scores else None

    def _fit(self, rows: Dataset, settings: BoostingSettings) -> tuple[Encoder, BoostingResult]:
        encoder, matrix = fit_encoder(TreeEncoder, rows, self.seed)
        bins = _BINS_WHEN_WIDE if len(rows.inputs.numbers) > MAX_CELLS / MIN_ROWS else BINS - 1
        categorical, classes = encoder.categorical(matrix.shape[1]), self.objective.target.n_classes
        return encoder, fit_small(matrix, categorical, rows.y, rows.weight, settings, classes=classes, max_bins=bins)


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
