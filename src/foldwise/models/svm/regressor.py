"""Support vector regression: a kernel expansion with one output."""

import numpy as np

from foldwise.models.svm.expansion import KernelExpansion
from foldwise.store.checks import require
from foldwise.store.records import record


@record("kernel_regressor", eq=False)
class KernelRegression:
    expansion: KernelExpansion

    def __post_init__(self) -> None:
        require(self, "expansion", len(self.expansion.intercepts) == 1)

    def predict(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return self.expansion.predict(features, threads)[:, 0]
