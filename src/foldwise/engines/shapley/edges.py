"""TreeSHAP (Lundberg, Erion and Lee, 2018) as an integral, which takes one pass down a tree and one back up.

On the way to a leaf of value v, let column j's splits pass a share p_j of the training weight, and let s_j be 1 if they
all pass the row, else 0. With g_j(t) = t·s_j + (1 - t)·p_j, the leaf gives column i

    ∫ v · Π_j g_j(t) · (s_i - p_i) / g_i(t) dt    over t from 0 to 1,

a polynomial that Gauss-Legendre points integrate exactly. Going down an edge updates the *product* Π g_j at each point.
Coming back up, the *sum* of v · Π g_j over the leaves below is credited to the edge's column, less what the last edge
on that column will credit for the same leaves.

Below, p is `before` above an edge and `share` under it, and `t` is one point or a vector of them. The two factors are
for a row that passes the edge, and for one that fails its column here first.
"""

from typing import Any

import numpy as np

from foldwise.engines.shapley.forest import Forest
from foldwise.runtime.kernels import kernel
from foldwise.runtime.memory import get


@kernel(inline=True)
def product_factors(t: Any, before: float, share: float) -> tuple[Any, Any]:
    inverse = 1 / (t + (1 - t) * before)
    return (t + (1 - t) * share) * inverse, (1 - t) * share * inverse


@kernel(inline=True)
def credit_factors(t: Any, weight: Any, before: float, share: float) -> tuple[Any, Any]:
    credited = (1 - before) / (t + (1 - t) * before)
    return weight * ((1 - share) / (t + (1 - t) * share) - credited), weight * (1 / (t - 1) - credited)


@kernel(inline=True)
def level_goes_right(forest: Forest, split: int, value: float) -> bool:
    level_set, level = np.int64(get(forest.thresholds, split)) * forest.level_sets.shape[1], np.int64(value)
    return get(forest.level_sets, level_set + (level >> 3)) >> (level & 7) & 1 != 0
