"""Histogram-based gradient boosting with leaf-wise growth, as in LightGBM (Ke et al., 2017).

`gradient_boosting` starts and stops a fit, and `grower._run_phase` has the steps of a round, in the order of the data:

1. `gradients` of the `losses`, which `quantization` turns into integers;
2. for each batch of nodes, which `frontier` picks: a `histogram` for each shard of rows, the sum of those, the best
   split (`splitting`, by the formulas of `gain`), and the `partition` of the rows;
3. the values of the `leaves`, and the update of the raw scores.

`state` defines the terms and the memory, which `workspace` allocates from the `settings` and the chosen `parallelism`.
`driver` runs the grower from Python, and `distributed` does so on each of several machines.
"""

from foldwise.engines.trees.boosting.gradient_boosting import BoostingResult, boost, fit_many, fit_small, shared_fits
from foldwise.engines.trees.boosting.settings import BoostingProblem, BoostingSettings

__all__ = ["BoostingProblem", "BoostingResult", "BoostingSettings", "boost", "fit_many", "fit_small", "shared_fits"]
