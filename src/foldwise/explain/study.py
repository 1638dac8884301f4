"""What diagnostics may read while `fit` still has the rows. The test rows are not among it."""

from collections.abc import Sequence
from dataclasses import dataclass

from foldwise.folds import Split
from foldwise.models.blend import Blend
from foldwise.table.dataset import Dataset


@dataclass(frozen=True)
class Study:
    rows: Dataset  # the training rows
    folds: Sequence[tuple[Split, Blend]]  # one fold or more, each with the chosen candidate as it was fitted there
    seed: int
    threads: int
