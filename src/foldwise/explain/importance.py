"""Permutation importance: how much worse held-out rows are predicted when one column comes from other rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.explain.columns import companions, date_leaders, mixed, placed_columns
from foldwise.explain.losses import RowLoss, drawn, estimate
from foldwise.explain.screen import promising
from foldwise.explain.work import row_cost
from foldwise.fitted.insights import Importance, Importances
from foldwise.fitted.record import Fitted
from foldwise.models.blend import Blend
from foldwise.runtime.threads import map_tasks, spans
from foldwise.table.dataset import Dataset

# Columns are screened, rather than give each fewer rows than this.
_ROWS_BEFORE_COLUMNS = 240
_ALWAYS_MEASURED, _LEAST_COLUMNS = 40, 20
_LEAST_ROWS, _MOST_ROWS, _MOST_SHUFFLES = 120, 10_000, 5
_TASK_ROWS, _TASK_CELLS = 4_000, 500_000
_UNSHUFFLED = -1


@dataclass(frozen=True)
class _Trial:
    """One blend's sample of its held-out rows, once for each shuffle."""

    blend: Blend
    positions: np.ndarray
    weight: np.ndarray
    donors: np.ndarray  # (shuffles, rows): whose value each row gets


def measure_importances(
    fitted: Fitted, rows: Dataset, held_out: Sequence[tuple[np.ndarray, Blend]], work: float, seed: int, threads: int
) -> Importances:
    """`held_out` has blends, each with the positions of rows that it did not learn from."""
    columns, loss, random = placed_columns(fitted.schema), RowLoss.of(fitted), np.random.default_rng(seed)
    everyone = np.concatenate([positions for positions, _ in held_out])
    predictions = int(work / row_cost(fitted, rows.inputs))
    affordable = max(_LEAST_COLUMNS, predictions // min(len(everyone), _ROWS_BEFORE_COLUMNS))
    is_wide = len(columns) > max(affordable, _ALWAYS_MEASURED)
    measured = promising(fitted.blend, rows, affordable, seed) if is_wide else np.arange(len(columns))
    places = np.append(_UNSHUFFLED, measured)
    count = min(max(predictions // len(places), _LEAST_ROWS), _MOST_ROWS, len(everyone))
    shuffles = min(max(predictions // (len(places) * count), 1), _MOST_SHUFFLES)
    trials = []
    for among, blend in held_out:
        positions, weight = drawn(rows, among, -(-count * len(among) // len(everyone)), random)
        donors = [random.choice(everyone, len(positions), replace=False) for _ in range(shuffles)]
        trials.append(_Trial(blend, positions, weight, np.array(donors)))
    losses = _all_losses(trials, rows, places, loss, threads)
    weight = np.concatenate([trial.weight for trial in trials])
    before, found = estimate(losses[0], weight).mean, []
    for place, after in zip(measured, losses[1:], strict=True):
        rise, error = estimate(after - losses[0], weight)
        scores = [loss.score(before + step) for step in (0, rise, rise + error)]
        found.append(Importance(columns[place].name, scores[1] - scores[0], scores[2] - scores[1]))
    found.sort(key=lambda one: -one.mean)
    return Importances(loss.metric, len(weight), tuple(found), len(columns) - len(found))


def _all_losses(trials: list[_Trial], rows: Dataset, places: np.ndarray, loss: RowLoss, threads: int) -> np.ndarray:
    """(places, rows of all trials): the mean loss over the shuffles."""
    leaders = companions(rows.inputs, date_leaders(rows.inputs))

    def run(task: tuple[_Trial, np.ndarray]) -> np.ndarray:
        trial, own = task
        positions = np.broadcast_to(trial.positions, (len(own), *trial.donors.shape))
        turns = np.append(leaders, _UNSHUFFLED)[own]
        picks = {
            place: np.where((turns == leaders[place])[:, None, None], trial.donors, positions).ravel()
            for place in np.flatnonzero(np.isin(leaders, turns)).tolist()
        }
        prediction = trial.blend.predict(mixed(rows.inputs, positions.ravel(), picks), 1)
        return loss(rows.y[positions.ravel()], prediction).reshape(positions.shape).mean(axis=1)

    at_once = min(_TASK_ROWS, _TASK_CELLS // rows.inputs.columns)
    cuts = [spans(len(places), max(1, at_once // trial.donors.size)) for trial in trials]
    tasks = [(trial, places[slice(*span)]) for trial, own in zip(trials, cuts, strict=True) for span in own]
    results = iter(map_tasks(run, tasks, threads))
    return np.hstack([np.vstack([next(results) for _ in own]) for own in cuts])


def by_importance(fitted: Fitted, importances: Importances | None) -> list[int]:
    """Every place: the measured ones from the most important, then the rest."""
    ranks = {one.column: rank for rank, one in enumerate(importances.columns if importances else ())}
    columns = placed_columns(fitted.schema)
    return sorted(range(len(columns)), key=lambda place: ranks.get(columns[place].name, len(ranks)))
