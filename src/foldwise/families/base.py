"""What a family of models provides, and what it is handed.

A family names one of the encoders in `foldwise.models.encoders`, whose docstring says what its matrices hold:

    TreeEncoder     numbers with NaN, and category codes (`Sample.categorical`)
    DenseEncoder    finite, scaled and one-hot, for distances and kernels
    LinearEncoder   the same ndarray, or a CSR array with TF-IDF columns if the table has text
    BayesEncoder    `MixedMatrix`, which keeps numbers, codes and TF-IDF apart

Families with the same encoder are handed the same matrices, so they must not write to them. Any candidate may have the
setting `screen`, which narrows a wide table before the family sees it, and which the family only passes on.

An exception in `fit` or `try_out` lists the candidate under `failed`. Every fit imports every family, so
import scikit-learn and SciPy inside the functions that need them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from foldwise.choices import MIN_COUNT, Device, Effort, Task
from foldwise.families.parameters import Parameter
from foldwise.features.fitting import fit_encoder
from foldwise.features.screening import most_kept
from foldwise.fitted.insights import Diagnosis
from foldwise.folds import Layout
from foldwise.models.encoders import Encoder, Matrix, TreeEncoder
from foldwise.models.graph import Block, Obstacle
from foldwise.models.predictor import Predictor
from foldwise.models.trees.ensemble import TreeEnsemble
from foldwise.objectives.links import IDENTITY, Link
from foldwise.objectives.objective import Objective
from foldwise.objectives.tasks import ALL_TASKS
from foldwise.store.records import arrays_in
from foldwise.table.dataset import Dataset

Setting = bool | int | float | str | None
Settings = dict[str, Setting]
ExportFormat = Literal["ONNX", "SQL"]
type OwnPredictor = Any  # the class that a family's `fit` returns, which its overrides name
type OwnBlocks = Any  # its encoder's output in a graph: a `Block`, or `MixedBlocks` from `BayesEncoder`

WORTHWHILE_GAIN = 0.02  # the least share of the loss for which a diagnosis advises more rows or trees
MORE_COLUMNS = "Add columns that bear on the target."

_COLUMNS_PER_CATEGORY, _COLUMNS_PER_TEXT = 8, 32
_MICROSECONDS_PER_VALUE, _MICROSECONDS_PER_ROW = 1.5e-5, 0.01


@dataclass(frozen=True)
class Problem:
    """What a family may know when it proposes candidates."""

    objective: Objective
    rows: int  # all training rows; a fold has fewer
    columns: int  # before encoding
    effort: Effort
    categories: int = 0  # how many of the columns are categories
    texts: int = 0  # how many are free text, which makes the matrices of `LinearEncoder` sparse
    allowance: float = math.inf  # the work that one fit of a leading candidate can be given

    @property
    def task(self) -> Task:
        return self.objective.task

    @property
    def classes(self) -> int:
        """0 for regression."""
        return self.objective.target.n_classes

    @property
    def outputs(self) -> int:
        return self.objective.target.n_outputs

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
    min_count: int = MIN_COUNT  # the fewest rows that anything in a predictor may describe
    # What a family worked out from these rows, for its later candidates. `take` starts with none.
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, rows: Dataset, encoder: Encoder, matrix: Matrix, classes: int, device: Device = "cpu") -> Self:
        """`matrix` is what `encoder` made of `rows`."""
        categorical = encoder.categorical(matrix.shape[1])
        return cls(matrix, categorical, rows.y, rows.weight, classes, rows.groups, rows.time, device, rows.min_count)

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
        return fit_encoder(self.kind, rows, seed, self.is_screened)


@dataclass(frozen=True)
class LinearScores:
    """A predictor that is the inverse link of `features @ coefficients.T + intercepts`."""

    coefficients: np.ndarray
    intercepts: np.ndarray
    link: Link

    def translate(self, features: Block) -> Block:
        return features.graph.linear(features, self.coefficients, self.intercepts)


@dataclass(frozen=True)
class TreeScores:
    """A predictor that is the inverse link of `trees.predict(features) / divisor`."""

    trees: TreeEnsemble
    link: Link
    divisor: float = 1.0

    def translate(self, features: Block) -> Block:
        graph, trees = features.graph, self.trees
        is_pair = self.link is IDENTITY and len(trees.start) == 2
        if is_pair:  # Two classes' probabilities add up to 1, so half of the work will do.
            trees = replace(trees, start=trees.start[1:], values=trees.values[:, 1:].copy())
        sums = graph.tree_sums(features, trees)
        scores = sums if self.divisor == 1 else sums / self.divisor
        return graph.join([1 - scores, scores]) if is_pair else scores


class FoldModel[P](NamedTuple):
    """A member of the blend as one fold fitted it, for `Family.diagnose`."""

    name: str
    settings: Settings
    predictor: P
    training_rows: int
    classes: int  # 0 for regression
    held_out: Callable[[int], Sample]  # draws about that many validation rows, with weights


class Family(ABC):
    """Candidates that share an encoding and can share work. A candidate is a dict of settings.

    Only `portfolio` and `fit` are required. A method that takes a predictor gets one of this family's own.
    """

    # For the search:
    tasks: tuple[Task, ...] = ALL_TASKS
    encoder: type[Encoder] = TreeEncoder
    shares_work = True  # if not, its candidates run as separate tasks
    complexity = 100  # between equal scores the lower wins, and prefer="simple" takes the lowest of the tied
    priority: int | None = None  # under a time limit the lowest starts first; those with none follow, cheapest first
    unscreened_at: tuple[Effort, ...] = ()  # the efforts at which it also gets every column of a very wide table

    # For the model file and export:
    keeps_rows = False  # whether its predictors hold training rows, so that they ship only when asked for
    export_formats: tuple[ExportFormat, ...] = ()  # those that `translate` serves
    may_be_large = False  # whether its exports can pass a database's limits

    # For explanations and the report:
    title: str | None = None  # as in "Ship the forest"; by default the candidate's name
    caption = ""  # under its picture
    overfitting_remedy = "Make the model smaller, or penalise it more."
    is_rule_set = False  # whether the report's rules are the model itself, and so are shown unfolded
    is_flexible = False  # whether its failing to fit suggests that the columns hold no more
    defining_settings: tuple[str, ...] = ()  # those that make it the kind of model that it is, on any table
    subsample_overrun = 1.0  # on a learning curve's samples, a fit takes this many times `work`
    has_wide_solver = False  # whether more columns than rows take other kernels, which would need compiling
    wide_kernel_columns = 0  # from this many columns on it takes other kernels; columns of zeros must be harmless

    @abstractmethod
    def portfolio(self, problem: Problem) -> list[Settings]:
        """The candidates to try when the user gives no grid. With none, the family sits this problem out."""

    def reserve(self, problem: Problem) -> list[Settings]:
        """Further candidates, best first, for as long as the family is winning and the plan has room."""
        return []

    def work(self, problem: Problem, settings: Settings) -> float:
        """About how many seconds one core takes to fit. It is a formula, so that a plan repeats on any machine."""
        return 1e-3 + 2e-9 * problem.rows * problem.dense_columns * problem.outputs

    def prediction_cost(self, predictor: OwnPredictor) -> float:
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

    def additive_form(self, predictor: OwnPredictor) -> LinearScores | TreeScores | None:
        """With one, contributions are exact and not sampled, and `translate` needs no override."""
        return None

    def translate(self, predictor: OwnPredictor, features: OwnBlocks) -> Block:
        """`predictor.predict` as operations of a graph: a column for each class, or one of values."""
        if (form := self.additive_form(predictor)) is None:
            raise Obstacle(f"{type(predictor).__name__} has no translation")
        return form.link.inverse_block(form.translate(features))

    def inexact_export(self, settings: Settings) -> str | None:
        """What to call this candidate in a refusal, if no export would reproduce it exactly."""
        return None

    def subsample_settings(self, settings: Settings, share: float) -> Settings:
        """A candidate's settings for a learning curve, whose largest sample has this share of the rows."""
        return settings

    def picture_settings(self, settings: Settings, problem: Problem) -> Settings:
        """A candidate's settings for the small `problem` of a picture: the middling quick ones bound the work."""
        candidates = self.portfolio(problem)
        kept = {name: value for name, value in settings.items() if name in self.defining_settings}
        return (candidates[len(candidates) // 2] if candidates else {}) | kept

    def raw_votes(self, predictor: OwnPredictor, predict: Callable[[], np.ndarray]) -> tuple[np.ndarray, str] | None:
        """If smoothing hides ties: what `predict` gives without it, and why a row is undecided when those are level."""
        return None

    def diagnose(self, model: FoldModel[OwnPredictor]) -> Diagnosis | None:
        """Asked about the family's heaviest member, if the family matters to the blend."""
        return None
