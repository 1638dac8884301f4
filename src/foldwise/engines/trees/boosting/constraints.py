"""Which columns a node may split on: interaction constraints, then column sampling."""

from typing import Any

import numpy as np

from foldwise.engines.trees.boosting.state import LANES
from foldwise.runtime.kernels import kernel
from foldwise.runtime.randomness import below, derive


@kernel(inner=True)
def allow_columns(
    rules: Any,
    about: np.ndarray,
    interactions: np.ndarray,
    nodes: np.ndarray,
    node: int,
    listed: np.ndarray,
    allowed: np.ndarray,
) -> None:
    """Fill `allowed`, a byte for each lane. `listed` is scratch for a list of columns."""
    for index in range(len(allowed)):
        allowed[index] = 0
    on_path, ancestor = 0, nodes[node].parent
    while ancestor >= 0:
        column = nodes[ancestor].split.column
        place = about[column].group * LANES + about[column].lane
        if not allowed[place]:
            allowed[place], listed[on_path] = 1, column
            on_path += 1
        ancestor = nodes[ancestor].parent
    may_grow = on_path < rules.max_path_columns
    for members in range(len(interactions) * may_grow):
        holds_path = True
        for index in range(on_path):
            holds_path &= interactions[members, listed[index]]
        for column in range(len(about) * holds_path):
            allowed[about[column].group * LANES + about[column].lane] |= interactions[members, column]

    count = 0
    for column in range(len(about)):
        listed[count] = about[column].group * LANES + about[column].lane
        count += allowed[listed[count]]
    key = derive(nodes[node].key, 2)
    for remaining in range(count, max(1, int(np.ceil(rules.column_share * count))), -1):
        dropped = below(derive(key, remaining), remaining)
        allowed[listed[dropped]] = 0
        listed[dropped] = listed[remaining - 1]
