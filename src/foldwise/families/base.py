"""What a family of models provides, and what it is handed.

A family names one of the encoders in `foldwise.features`, whose docstring says what its matrices hold:

    TreeEncoder     numbers with NaN, and category codes (`Sample.categorical`)
    DenseEncoder    finite, scaled and one-hot, for distances and kernels
    LinearEncoder   the same ndarray, or a CSR array with TF-IDF columns if the table has text
    BayesEncoder    `Parts`, which keeps numbers, codes and TF-IDF apart

Families with the same encoder are handed the same matrices, so they must not write to them. Any candidate may have the
setting `screen`, which narrows a wide table before the family sees it, and which the family only passes on.

An exception in `fit` or `try_out` lists the candidate under `failed`. `foldwise predict` imports every family, so
import scikit-learn and SciPy inside the functions that need them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar, get_args, runtime_checkable

import numpy as np

from foldwise.families.parameters import Parameter
from foldwise.features import Encoder, Matrix, TreeEncoder
from foldwise.features.screening import most_kept, screen
from foldwise.folds import Layout
from foldwise.runtime.threads import map_tasks
from foldwise.store.records import arrays_in
from foldwise.table.dataset import Dataset
from foldwise.table.target import Task

Setting = bool | int | float | str | None
Settings = dict[str, Setting]
Effort = Literal["quick", "standard", "thorough"]
Device = Literal["cpu", "cuda"]

_COLUMNS_PER_CATEGORY, _COLUMNS_PER_TEXT = 8, 32
_MICROSECONDS_PER_VALUE, _MICROSECONDS_PER_ROW = 1.5e-5, 0.01

Item = TypeVar("Item")
Result = TypeVar("Result")


@runtime_checkable
class Predictor(Protocol):
    """A fitted model: a frozen dataclass of arrays that validates itself."""

    def predict(self, features: Matrix, threads: int = 1) -> np.ndarray:
        """(rows, classes) probabilities, or (rows,) values. A matrix of another width raises ValueError."""


@dataclass(frozen=True)
class Problem:
    """What a family may know when it proposes candidates."""

    task: Task
    metric: str
    rows: int  # all training rows; a fold has fewer
    columns: int  # before encoding
    classes: int  # 0 for regression
    effort: Effort
    categories: int = 0  # how many of the columns are categories
    texts: int = 0  # how many are free text, which makes the matrices of `LinearEncoder` sparse
    allowance: float = math.inf  # the work that one fit of a leading candidate can be given

    @property
    def outputs(self) -> int:
        return self.classes if self.task == "multiclass" else 1

    @property
    def numbers(self) -> int:
        """Dates included."""
        return self.columns - self.categories - self.texts

    def screened(self) -> "Problem":
        """A screen is taken to keep half of what it may."""
        return replace(self, columns=self.columns - max(0, self.numbers - most_kept(self.numbers) // 2))

    @property
    def dense_columns(self) -> int:
        """About how many columns `DenseEncoder` gives."""
        return self.columns + _COLUMNS_PER_CATEGORY * self.categories + _COLUMNS_PER_TEXT * self.texts


@dataclass(frozen=True)
class Sample:
    """Encoded training rows.

    Make any inner split with `layout.hold_out` or `layout.folds`, which obey the run's groups and time order, and draw
    a capped sample with `layout.subset`. `take` gives the rows at the positions that they return.
    """

    features: Matrix
    categorical: np.ndarray  # for each column, whether it holds category codes
    y: np.ndarray  # class codes as integers, or values as floats; a rare class may have no row
    weight: np.ndarray | None  # above 0, on any scale
    classes: int  # 0 for regression
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    device: Device = "cpu"  # where the families that have a choice should work
    # What a family worked out from these rows, for its later candidates. `take` starts with none.
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, rows: Dataset, encoder: Encoder, matrix: Matrix, classes: int, device: Device = "cpu") -> Self:
        """`matrix` is what `encoder` made of `rows`."""
        categorical = encoder.categorical(matrix.shape[1])
        return cls(matrix, categorical, rows.y, rows.weight, classes, rows.groups, rows.time, device)

    @property
    def layout(self) -> Layout:
        return Layout(self.y, self.groups, self.time)

    def take(self, positions: np.ndarray) -> Self:
        """The rows at `positions`."""
        layout, weight = self.layout.take(positions), None if self.weight is None else self.weight[positions]
        features = self.features[positions]
        return replace(self, features=features, y=layout.y, weight=weight, groups=layout.groups, time=layout.time)


@dataclass(frozen=True)
class Fit:
    """One candidate, fitted."""

    predictor: Predictor
    settings: Settings  # the candidate's, plus whatever the fit chose for itself


@dataclass(frozen=True)
class Trial:
    """One candidate on one fold."""

    prediction: np.ndarray
    settings: Settings
    predictor: Predictor


class Encoding(NamedTuple):
    """What a candidate asks of the rows."""

    kind: type[Encoder]
    is_screened: bool = False

    def learn(self, rows: Dataset, seed: int) -> tuple[Encoder, Matrix]:
        return self.kind.learn(rows, seed, kept=screen(rows, seed) if self.is_screened else None)


class Family(ABC):
    """Candidates that share an encoding and can share work. A candidate is a dict of settings."""

    tasks: tuple[Task, ...] = get_args(Task)
    encoder: type[Encoder] = TreeEncoder
    shares_work = True  # if not, its candidates run as separate tasks

    @abstractmethod
    def portfolio(self, problem: Problem) -> list[Settings]:
        """The candidates to try when the user gives no grid. With none, the family sits this problem out."""

    def reserve(self, problem: Problem) -> list[Settings]:
        """Further candidates, best first, for as long as the family is winning and the plan has room."""
        return []

    def work(self, problem: Problem, settings: Settings) -> float:
        """About how many seconds one core takes to fit. It is a formula, so that a plan repeats on any machine."""
        return 1e-3 + 2e-9 * problem.rows * problem.dense_columns * problem.outputs

    def prediction_cost(self, predictor: Any) -> float:
        """About how many microseconds a row of a batch takes: by default, a multiplication for each stored value."""
        return _MICROSECONDS_PER_ROW + _MICROSECONDS_PER_VALUE * sum(array.size for array in arrays_in(predictor))

    def encoder_for(self, settings: Settings) -> Encoding:
        return Encoding(self.encoder, bool(settings.get("screen")))

    def parameters(self, task: Task) -> dict[str, Parameter]:
        """The settings that a user's grid may name."""
        return {}

    @abstractmethod
    def fit(self, sample: Sample, candidates: Sequence[Settings], seed: int, threads: int) -> list[Fit]:
        """Fit every candidate on the same rows, sharing what work can be shared."""

    def try_out(
        self, sample: Sample, candidates: Sequence[Settings], queries: Matrix, seed: int, threads: int
    ) -> list[Trial]:
        """Fit every candidate and predict `queries`. Override this where predictions share work too."""
        fits = self.fit(sample, candidates, seed, threads)
        return [Trial(fit.predictor.predict(queries, threads), fit.settings, fit.predictor) for fit in fits]

    def settle(self, by_fold: Sequence[Settings]) -> Settings:
        """The settings for the refit, from those that one candidate ended with on each fold."""
        return by_fold[0]

    def grown(self, asked: Settings, settled: Settings, growth: float) -> Settings:
        """The settled settings of the candidate `asked`, for `growth` times as many rows as its folds had."""
        return settled


def share_threads[Item, Result](
    function: Callable[[Item, int], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`function(item, its threads)` for each item. Items of a last, partial wave share the threads left idle."""
    last_wave = len(items) % threads
    shares = [1] * (len(items) - last_wave) + [threads // max(last_wave, 1)] * last_wave
    return map_tasks(lambda task: function(*task), zip(items, shares, strict=True), threads)
