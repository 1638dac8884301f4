"""Every option of `fit`, `audit` and `explain`. See `options.py` for what a declaration gives.

The groups are apart so that `audit` and the Auto estimators can inherit only theirs. Nothing changes a recipe once it
is made; the classes are not frozen only because scikit-learn sets an estimator's parameters.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from foldwise.annotations import ColumnLike, TableLike
from foldwise.choices import MIN_COUNT, Device, Effort, Kind, Preference, SplitKind, Task
from foldwise.errors import InputError
from foldwise.pipeline.options import (
    Names,
    Option,
    check_choice,
    check_options,
    column_names,
    declared_options,
    whole_number,
)
from foldwise.table.options import Reading

if TYPE_CHECKING:
    from distributed import Client
    from numpy.typing import ArrayLike
    from sklearn.base import BaseEstimator
    from sklearn.model_selection import BaseCrossValidator

    from foldwise.fitted.options import OptionValue

type Label = str | int | float | bool
type ModelChoice = str | BaseEstimator | Mapping[str, object] | Iterable[ModelChoice] | None
type FoldChoice = int | Literal["loo"] | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]] | None
type Costs = Mapping[str, object] | Mapping[int, object] | ArrayLike | None
type BaseRates = float | Mapping[str, float] | Mapping[int, float] | ArrayLike | None
type Scheduler = str | Client | None

_OR_VALUES = "Or one value for each row."


def _check_folds(name: str, folds: object) -> None:
    from foldwise.selection.validation import MAX_FOLDS

    if isinstance(folds, str | Real) and folds != "loo":
        whole_number(2, MAX_FOLDS, ", 'loo' or a splitter")(name, folds)


def _check_repeats(name: str, repeats: object) -> None:
    from foldwise.selection.validation import MAX_FOLDS

    whole_number(1, MAX_FOLDS // 2)(name, repeats)


def _check_share(name: str, share: object) -> None:
    if not isinstance(share, Real) or not 0 <= float(share) < 1:
        raise InputError(f"{name} is {share!r}. Give a share from 0 up to 1, such as 0.2.")


def _check_seconds(name: str, seconds: object) -> None:
    if not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
        raise InputError(f"{name} is {seconds!r}. Give a number of seconds above 0, or leave it out.")


def _check_switch(name: str, switch: object) -> None:
    if switch not in (True, False):  # the text "false" would count as true
        raise InputError(f"{name} is {switch!r:.60}. Give True or False.")


def _check_preference(_: str, preference: object) -> None:
    check_choice("preference", preference, get_args(Preference))


def _check_device(name: str, device: object) -> None:
    check_choice(name, device, get_args(Device))
    if device == "cuda":
        from foldwise.engines.device import require_device

        require_device()


@dataclass(kw_only=True, eq=False, repr=False)
class TableOptions:
    """What every function that reads a table takes."""

    threads: Annotated[int | None, Option("Every allowed core by default.", is_stored=False)] = None
    sheet: Annotated[str | int | None, Option("An Excel sheet's name, or its position from 1.")] = None
    separator: Annotated[str | None, Option("Between the cells of a CSV file. A flag may say tab.", metavar="CHAR")] = (
        None
    )
    encoding: Annotated[str | None, Option("Of a text file, such as cp1250.")] = None
    header: Annotated[int | None, Option("The header's line, or 0 if there is none.", metavar="LINE")] = None
    decimal: Annotated[Literal[".", ","] | None, Option("The decimal mark: . or ,", metavar="CHAR")] = None
    date_order: Annotated[Literal["dmy", "mdy"] | None, Option("dmy or mdy, for dates like 01/02/2024.")] = None
    pad_rows: Annotated[bool, Option("Fill short rows with blanks.")] = False
    rename_repeats: Annotated[bool, Option("Number columns that have one name.")] = False

    def __post_init__(self) -> None:
        from foldwise.runtime.threads import thread_count

        self.reading = Reading(**{name: getattr(self, name) for name in Reading.__dataclass_fields__})
        self.n_threads = thread_count(self.threads)
        check_options(self)


@dataclass(kw_only=True, eq=False, repr=False)
class ValidationOptions:
    """Which columns and levels are features, how the rows are split, and what is scored."""

    metric: Annotated[str | None, Option("What candidates are ranked by; log_loss or rmse by default.")] = None
    types: Annotated[
        Mapping[str, Kind] | None,
        Option(
            "Sets a column's type: number, boolean, category, date, text or identifier.",
            "As {column: type}.",
            metavar="COL=TYPE",
        ),
    ] = None
    drop: Annotated[Names, Option("Columns that must not be features.")] = ()
    keep: Annotated[Names, Option("Columns that stay features whatever the audit finds.")] = ()
    split: Annotated[
        Literal["auto"] | SplitKind,
        Option("auto follows the audit; group and time insist; random declares the rows independent."),
    ] = "auto"
    group: Annotated[ColumnLike, Option("A column whose values stay on one side of every split.", _OR_VALUES)] = None
    time: Annotated[ColumnLike, Option("A column by which every split goes forward.", _OR_VALUES)] = None
    folds: Annotated[
        FoldChoice,
        Option(
            "A count, or loo. By default five, of which a large table uses only as many as it needs.",
            "Or a scikit-learn splitter, or (training, validation) pairs of row positions.",
            metavar="N",
            check=_check_folds,
        ),
    ] = None
    repeats: Annotated[
        int | None, Option("Of the folds; by default 3 on a small table, and else 1.", check=_check_repeats)
    ] = None
    test_size: Annotated[float, Option("The share of rows held out; 0 trains on all.", check=_check_share)] = 0.2
    store_rows: Annotated[
        bool,
        Option(
            "Let the model hold training rows: rare levels and words, out-of-fold rows, and k-NN or SVM members.",
            check=_check_switch,
        ),
    ] = False

    @property
    def min_count(self) -> int:
        return 1 if self.store_rows else MIN_COUNT


@dataclass(kw_only=True, eq=False, repr=False)
class SearchOptions:
    """Which models compete, for how long, and which of them ships."""

    models: Annotated[
        ModelChoice,
        Option("Family names, {family: {setting: values}} or scikit-learn estimators. The baseline always runs."),
    ] = None
    effort: Annotated[Effort, Option("How much work the search plans: quick, standard or thorough.")] = "standard"
    time_limit: Annotated[
        float | None,
        Option("Seconds for the whole fit. The plan is cut or extended, so runs may differ.", check=_check_seconds),
    ] = None
    prefer: Annotated[
        Preference, Option("What ships among tied models: accuracy, simple or fast.", check=_check_preference)
    ] = "accuracy"
    diagnostics: Annotated[bool, Option("Whether to store the importances and diagnoses that the report shows.")] = True


@dataclass(kw_only=True, eq=False, repr=False)
class DecisionOptions:
    """How probabilities are calibrated and turned into labels. These are checked once the target is known."""

    costs: Annotated[
        Costs,
        Option(
            "A row of costs for each true class, or {true: {decided: cost}}. The rule then minimises cost.",
            'Or {"fp": cost, "fn": cost}.',
            metavar="JSON",
        ),
    ] = None
    min_precision: Annotated[float | None, Option("In place of costs: the precision that the rule must reach.")] = None
    min_recall: Annotated[float | None, Option("In place of costs: the recall that the rule must reach.")] = None
    prevalence: Annotated[
        BaseRates, Option("The real share of the positive class, or a list or mapping of all.", metavar="SHARE")
    ] = None
    calibration: Annotated[
        str, Option("auto calibrates only where that helps; or none, temperature, sigmoid or isotonic.")
    ] = "auto"


@dataclass(eq=False, repr=False)
class AuditRecipe(TableOptions, ValidationOptions):
    """The arguments of `audit`, checked before any data is read."""

    data: Annotated[
        TableLike,
        Option("A path or a glob; an array; or a pandas, Polars, Arrow or Dask table.", is_stored=False),
    ]
    target: Annotated[ColumnLike, Option("The column to predict.", _OR_VALUES, is_stored=False)]
    _: KW_ONLY
    task: Annotated[Task | None, Option("binary, multiclass or regression; inferred by default.")] = None
    positive: Annotated[
        Label | None,
        Option("The positive class: by default true, 1 or yes, or else the rarer of the two.", metavar="LABEL"),
    ] = None
    weight: Annotated[ColumnLike, Option("A column of weights, for fitting and for scoring.", _OR_VALUES)] = None
    seed: Annotated[int, Option("Fixes every random choice.", check=whole_number(0, 2**32 - 1))] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.drop = self.dropped_columns = column_names(self.drop)
        self.keep = self.kept_columns = column_names(self.keep)
        self.column_types = dict(self.types or {})
        self.types = self.column_types or None
        self.weight_column = self.weight if isinstance(self.weight, str) else None

    @property
    def held_out_share(self) -> float:
        return self.test_size

    @cached_property
    def named_columns(self) -> tuple[str, ...]:
        roles = _names(self.target, self.weight, self.group, self.time)
        return tuple(dict.fromkeys([*roles, *self.dropped_columns, *self.kept_columns, *self.column_types]))

    def check_columns(self) -> None:
        """Refuse options that contradict each other about a column."""
        for name, kind in self.column_types.items():
            if kind not in get_args(Kind):
                raise InputError(f"Unknown type {kind!r} for column {name!r}. Choose from {', '.join(get_args(Kind))}.")
        if self.split == "random" and (self.group is not None or self.time is not None):
            raise InputError("A random split obeys no group and no time. Leave out either the split or those.")
        if both := set(self.kept_columns) & {*self.dropped_columns, *_names(self.weight)}:
            raise InputError(f"{min(both)!r} is to be kept, and also dropped or the weight. Choose one.")
        for name in _names(self.target):
            if name in self.column_types:
                raise InputError(f"{name!r} is the target, so it has no column type. Set the task instead.")
            if name in (*self.kept_columns, *_names(self.group, self.time)):
                raise InputError(f"{name!r} is the target, so it cannot be a feature, the group or the time.")


@dataclass(kw_only=True, eq=False, repr=False)
class Recipe(DecisionOptions, SearchOptions, AuditRecipe):
    """The arguments of `fit`, and what `refit` remembers of them."""

    test: Annotated[TableLike, Option("A test table, in place of held-out rows.", "Or (table, target values).")] = None
    refit: Annotated[
        Literal["auto", "train", "all"],
        Option("train ships the tested model; all then retrains it with the test rows, as auto does in time."),
    ] = "auto"
    device: Annotated[Device, Option("cpu, or cuda for boosting and k-NN on a GPU.", check=_check_device)] = "cpu"
    scheduler: Annotated[
        Scheduler,
        Option("local, or a Dask scheduler's address, to work on a cluster.", "Or a `Client`.", is_stored=False),
    ] = None

    @property
    def held_out_share(self) -> float:
        return self.test_size if self.test is None else 0

    def stored(self) -> "dict[str, OptionValue]":
        """The options that are not at their defaults, as data. Rows are left out."""
        from foldwise.fitted.options import OmittedOption, stored

        options = {}
        for name, hint, default, option in declared_options(type(self)).values():
            if option.is_stored and (value := getattr(self, name)) is not None:
                holds_rows = hint is TableLike or (hint is ColumnLike and not isinstance(value, str))
                if (data := OmittedOption() if holds_rows else stored(value)) != stored(default):
                    options[name] = data
        if not isinstance(self.target, str):
            options["target"] = OmittedOption()
        return options


@dataclass(eq=False, repr=False)
class ExplainOptions(TableOptions):
    """The arguments of `Model.explain`."""

    data: Annotated[TableLike, Option("The rows to explain. With labels, they also give the importances.")] = None
    _: KW_ONLY
    target: Annotated[ColumnLike, Option("The column of labels, if it has another name.", _OR_VALUES)] = None
    rows: Annotated[
        int | None,
        Option("Explain only this many of the first rows.", "Importances still read all.", check=whole_number(0)),
    ] = None
    reasons: Annotated[int, Option("The most reasons for each row.", check=whole_number(0))] = 3
    direction: Annotated[Literal["raises", "lowers"] | None, Option("raises or lowers: only such reasons.")] = None
    carry: Annotated[Names, Option("Columns to copy into the output, such as a key.")] = ()
    label: Annotated[Label | None, Option("The class to explain: by default the positive or the predicted one.")] = None
    scale: Annotated[Literal["prediction", "log_odds"], Option("prediction, or for classes log_odds.")] = "prediction"
    columns: Annotated[Names, Option("Columns whose partial dependence to trace on these rows.")] = ()
    samples: Annotated[
        int,
        Option("Permutations of the columns, for members that are sampled.", check=whole_number(1, 1_024)),
    ] = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        self.carry, self.columns = column_names(self.carry), column_names(self.columns)


def _names(*given: object) -> list[str]:
    return [name for name in given if isinstance(name, str)]
