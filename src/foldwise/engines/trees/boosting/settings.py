"""What a caller can choose about boosting."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BoostingSettings:
    rounds: int = 100
    learning_rate: float = 0.1
    max_leaves: int | None = 31
    max_depth: int | None = None
    min_leaf_rows: int = 20
    l1: float = 0.0
    l2: float = 0.0
    min_gain: float = 0.0  # of G_L²/(H_L + l2) + G_R²/(H_R + l2) - G²/(H + l2), not halved
    min_hessian: float = 1e-3  # in each child; in units of the mean weight
    row_share: float = 1.0  # drawn for each round
    column_share: float = 1.0  # drawn for each node
    random_thresholds: bool = False  # try one threshold of each column, drawn among those with both sides large enough
    monotonic: tuple[int, ...] | None = None  # -1, 0 or 1 for each column
    interactions: tuple[tuple[int, ...], ...] | None = None  # the columns on a path must all be in one of these sets
    max_path_columns: int | None = None  # distinct columns on a path
    start: tuple[float, ...] | None = None  # raw scores before the first tree; by default the best constant
    patience: int | None = None  # stop when none of this many rounds has gained `tolerance`
    tolerance: float = 1e-7
    tolerance_shrinks: bool = True  # with a loss that stays tiny, as on a target of tiny scale
    seed: int = 0
