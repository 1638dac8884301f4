"""Newton boosting on histograms.

In the order that data flows: `gradients`, then for each batch of nodes `histogram` (per shard, then summed),
`splitting` and `partition`, then `leaves`. `grower` orders these steps; `leader` and `rounds` drive it from Python,
and `parts` does so on each of several machines.
"""

from foldwise.engines.trees.boosting.rounds import BoostingResult, boost, fit_small
from foldwise.engines.trees.boosting.settings import BoostingSettings
from foldwise.models.trees.boosted import BoostedTrees as BoostedTrees  # forward

__all__ = ["BoostingResult", "BoostingSettings", "boost", "fit_small"]
